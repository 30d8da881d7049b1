import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, sparse, special
from scipy.spatial.transform import Rotation

import steadysvd as ss

SEEDS, SIDES = st.integers(0, 10**6), st.integers(1, 6)
#: One matrix, a batch for BLAS and a batch for the kernel.
BATCH_SHAPES = st.sampled_from([(), (2, 3), (40,)])


def create_gaussian(*shape, is_complex=False, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0)


def create_unitary(*shape, is_complex=False, seed=0):
    return np.linalg.qr(create_gaussian(*shape, is_complex=is_complex, seed=seed)).Q


def adjoint(a):
    return a.conj().mT


@st.composite
def draw_factors(draw):
    """Draw ``U, S, Vh`` with no zero in ``S``, which may repeat and may be short or empty."""
    batch, m, n, seed = draw(BATCH_SHAPES), draw(SIDES), draw(SIDES), draw(SEEDS)
    rank, is_complex = draw(st.integers(0, min(m, n))), draw(st.booleans())
    U = create_unitary(*batch, m, rank, is_complex=is_complex, seed=seed)
    V = create_unitary(*batch, n, rank, is_complex=is_complex, seed=seed + 1)
    return U, np.random.default_rng(seed).choice([4, 1, 0.01], (*batch, 1, rank)), adjoint(V)


@given(draw_factors())
def test_pinv_inverts_the_nonzero_values(factors):
    U, S, Vh = factors
    assert_allclose(ss.pinv(U * S @ Vh), adjoint(U / S @ Vh), atol=1e-10)
    truncated = adjoint(U * ((0.1 * S.max(-1, keepdims=True, initial=0) < S) / S) @ Vh)
    assert_allclose(ss.pinv(U * S @ Vh, rtol=0.1), truncated, atol=1e-10)


@given(draw_factors(), st.integers(0, 3), st.booleans())
def test_lstsq_gives_the_minimum_norm_solution(factors, column_count, is_complex):
    U, S, Vh = factors
    a, b = U * S @ Vh, create_gaussian(*U.shape[:-1], column_count, is_complex=is_complex)
    x, residuals, rank, values = ss.lstsq(a, b)
    assert_allclose(x, adjoint(U / S @ Vh) @ b, atol=1e-9)
    assert_allclose(residuals, np.sum(abs(b - U @ adjoint(U) @ b) ** 2, axis=-2), atol=1e-11)
    assert_array_equal(rank, np.full(a.shape[:-2], S.shape[-1]))
    assert_allclose(values, np.linalg.svdvals(a), atol=1e-14)


@given(draw_factors())
def test_null_space_is_the_canonical_complement(factors):
    U, S, Vh = factors
    basis = ss.null_space(a := U * S @ Vh)
    assert basis.shape[-1] == a.shape[-1] - S.shape[-1]
    assert_allclose(basis @ adjoint(basis), np.eye(a.shape[-1]) - adjoint(Vh) @ Vh, atol=1e-12)
    assert_allclose(ss.null_space(U @ Vh), basis, atol=1e-11)
    full_V = adjoint(ss.svd(a, full_matrices=True).Vh)
    assert_allclose(basis, full_V[..., S.shape[-1] :], atol=1e-11)


@given(draw_factors(), st.sampled_from(["right", "left"]))
def test_polar_factors(factors, side):
    U, S, Vh = factors
    unitary, positive = ss.polar(a := U * S @ Vh, side)
    vectors = U if side == "left" else adjoint(Vh)
    assert_allclose(positive, vectors * S @ adjoint(vectors), atol=1e-13)
    assert_allclose(positive @ unitary if side == "left" else unitary @ positive, a, atol=1e-12)
    assert_allclose(np.linalg.svdvals(unitary), 1, atol=1e-13)
    assert_allclose(ss.polar(U @ Vh, side)[0], unitary, atol=1e-10)


@pytest.mark.parametrize("row_count", [5, 200, 30_000])
def test_a_column_in_dollars_is_not_rank_deficiency(row_count):
    rng = np.random.default_rng(0)
    a = np.c_[2e13 * (1 + rng.random(row_count)), rng.standard_normal((row_count, 2)) * [3, 1]]
    expected = np.array([1e-13, 2, -1])
    assert_allclose(ss.lstsq(a, a @ expected).solution, expected, rtol=1e-11)
    assert_allclose(ss.pinv(a) @ (a @ expected), expected, rtol=1e-11)
    assert ss.null_space(a).shape == (3, 0)
    collinear = np.c_[a, a[:, 0] / 3]
    assert ss.lstsq(collinear, a @ expected).rank == 3
    # The fourth column has round-off of 1e-3, which changes the others' weights to second order.
    assert_allclose(ss.lstsq(collinear, a @ expected).solution[1:3], [2, -1], rtol=1e-5)


def test_a_large_square_pinv_is_not_spoiled_by_elimination():
    n = 100
    growth = np.eye(n) - np.tri(n, k=-1)  # partial pivoting doubles the last column at each step
    growth[:, -1] = np.random.default_rng(0).uniform(0.5, 1, n)
    assert_allclose(ss.pinv(growth) @ growth, np.eye(n), atol=1e-12)
    U, V = create_unitary(2, n, n, is_complex=True)
    for last, rtol, dtype in [(0, None, "D"), (0, None, "F"), (1e-3, 1e-2, "D"), (1e-3, 1e-5, "D")]:
        S, is_dropped = np.r_[np.ones(n - 1), last], last <= (rtol or 0)
        expected = V * np.r_[np.ones(n - 1), 0 if is_dropped else 1 / last] @ adjoint(U)
        assert_allclose(ss.pinv((U * S @ adjoint(V)).astype(dtype), rtol=rtol), expected, atol=1e-6)


def test_single_precision_round_off_is_not_inverted():
    left, right = create_gaussian(60, 4), create_gaussian(4, 30, seed=1)
    inverse = ss.pinv(np.float32(left @ right))
    assert inverse.dtype == np.float32
    assert_allclose(inverse, np.linalg.pinv(right) @ np.linalg.pinv(left), atol=1e-7)


@pytest.mark.parametrize(
    "shape", [(30_000, 3, 3), (3000, 2, 5), (20, 40, 40), (300, 200), (150, 150)]
)
def test_chunked_and_large_inputs_match_numpy(shape):
    a, b = create_gaussian(*shape), create_gaussian(*shape[:-1], 2, seed=1)
    U, S, Vh = np.linalg.svd(a, full_matrices=False)
    inverse, tolerances = np.linalg.pinv(a), 1e-13 * S[..., :1, None] / S[..., -1:, None] ** 2
    assert (abs(ss.pinv(a) - inverse) <= tolerances).all()
    assert (abs(ss.lstsq(a, b).solution - inverse @ b) <= 10 * tolerances).all()
    assert_allclose(ss.polar(a)[0], U @ Vh, atol=1e-11)
    root = ss.apply_matrix_function(a.mT @ a, "sqrt")
    assert_allclose(root, Vh.mT * S[..., None, :] @ Vh, atol=1e-6)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "expected_shape"),
    [
        ((5, 3), (5,), (3,)),
        ((5, 3), (4, 2, 5, 1), (4, 2, 3, 1)),
        ((4, 5, 3), (5,), (4, 3)),
        ((4, 5, 3), (4, 5), (4, 3)),
        ((4, 5, 3), (5, 2), (4, 3, 2)),
        ((4, 1, 5, 3), (2, 5, 6), (4, 2, 3, 6)),
        ((0, 5, 3), (5,), (0, 3)),
        ((0, 3), (0,), (3,)),
        ((5, 0), (5, 2), (0, 2)),
    ],
)
def test_lstsq_broadcasts(a_shape, b_shape, expected_shape):
    a, b = create_gaussian(*a_shape), create_gaussian(*b_shape, seed=1)
    is_vector = b.ndim == 1 or b_shape == a_shape[:-1]
    columns = b[..., None] if is_vector else b
    expected = np.linalg.pinv(a) @ columns
    x, residuals, rank, _ = ss.lstsq(a, b)
    assert x.shape == expected_shape
    assert rank.shape == expected.shape[:-2]
    assert_allclose(x.ravel(), expected.ravel(), atol=1e-13)
    assert_allclose(residuals.ravel(), np.sum((a @ expected - columns) ** 2, axis=-2).ravel())


def test_rtol_for_each_matrix():
    inverses = ss.pinv([np.diag([1, 0.1])] * 2, rtol=[0.01, 0.5])
    assert_allclose(inverses, [np.diag([1, 10]), np.diag([1, 0])])


def test_null_space_by_rtol_and_by_nullity():
    a = np.diag([3, 1e-5, 2])
    assert ss.null_space(a).shape == (3, 0)
    assert_array_equal(ss.null_space(a, rtol=1e-3), [[0], [1], [0]])
    assert_array_equal(ss.null_space([a, np.diag([0, 1, 1])], nullity=1)[..., 0], np.eye(3)[[1, 0]])


@pytest.mark.parametrize("seed", range(5))
def test_weighted_rotations_match_scipy(seed):
    a, b = create_gaussian(2, 40, 7, 3, seed=seed)
    weights = np.random.default_rng(seed).random((40, 7))
    R, scale = ss.orthogonal_procrustes(a, b, proper=True, weights=weights)
    expected = [
        Rotation.align_vectors(*args)[0].as_matrix().T for args in zip(b, a, weights, strict=True)
    ]
    assert_allclose(R, expected, atol=1e-12)
    assert_allclose(scale, np.einsum("bij,bij,bi->b", a @ R, b, weights))


@given(SEEDS, SIDES, st.booleans())
def test_unconstrained_fit_matches_scipy(seed, n, is_complex):
    a, b = create_gaussian(2, 8, n, is_complex=is_complex, seed=seed)
    expected = linalg.orthogonal_procrustes(a, b)
    for actual, reference in zip(ss.orthogonal_procrustes(a, b), expected, strict=True):
        assert_allclose(actual, reference, atol=1e-11)


@pytest.mark.parametrize("proper", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("point_count", [2, 10, 5000])
def test_planar_points_give_the_rotation(proper, dtype, point_count):
    tilts, rotations = Rotation.random(80, rng=0).as_matrix().reshape(2, 40, 3, 3)
    flat = create_gaussian(40, point_count, 3) * [1, 1, 0]
    for a in (flat, flat @ tilts, flat @ tilts @ tilts.mT):
        R, _ = ss.orthogonal_procrustes(dtype(a), dtype(a @ rotations), proper=proper)
        assert R.dtype == dtype
        assert_allclose(R, rotations, atol=1e-10 if dtype is np.float64 else 1e-5)


@pytest.mark.parametrize("proper", [False, True])
@pytest.mark.parametrize("point_count", [3, 3000])
def test_collinear_points_give_one_answer_in_any_order(proper, point_count):
    a = create_gaussian(40, point_count, 1) * create_gaussian(40, 1, 3, seed=1)
    b = a @ Rotation.random(40, rng=0).as_matrix()
    R, _ = ss.orthogonal_procrustes(a, b, proper=proper)
    assert_allclose(a @ R, b, atol=1e-12)
    assert_allclose(np.linalg.det(R), 1)
    assert_allclose(
        ss.orthogonal_procrustes(a[:, ::-1], b[:, ::-1], proper=proper)[0], R, atol=1e-12
    )
    assert_allclose(ss.orthogonal_procrustes(a, a, proper=proper)[0] - np.eye(3), 0, atol=1e-12)


def test_a_reflected_symmetric_set_gives_one_rotation():
    mirror = -Rotation.random(rng=0).as_matrix()
    points = create_unitary(20, 6, 3)
    R, scale = ss.orthogonal_procrustes(points, points @ mirror, proper=True)
    assert_allclose(R - R[0], 0, atol=1e-13)
    assert_allclose(scale, 1)


@pytest.mark.parametrize("values", [[3, 2, 1], [1, 1, 1], [2, 1.01, 1], [2, 1, 0]])
@pytest.mark.parametrize("angle", [0, 0.5, -2, 3.1, np.pi])
def test_complex_proper_fit_is_optimal(values, angle):
    U, V = (x / np.linalg.det(x) ** (1 / 3) for x in create_unitary(2, 3, 3, is_complex=True))
    b = U * values * [1, 1, np.exp(1j * angle)] @ V
    R, scale = ss.orthogonal_procrustes(np.eye(3), b, proper=True)

    def compute_loss(angles):
        return -np.dot(values, np.cos([*angles, angle - sum(angles)]))

    minimum = min(optimize.minimize(compute_loss, start).fun for start in create_gaussian(4, 2))
    assert_allclose(np.linalg.det(R), 1, atol=1e-13)
    assert_allclose(R @ adjoint(R), np.eye(3), atol=1e-13)
    assert_allclose([scale, np.vdot(R, b).real], -minimum, rtol=1e-8)


@pytest.mark.parametrize("factor", [1e-200, 1e150])
def test_extreme_units(factor):
    a, rotation = create_gaussian(5, 3), Rotation.random(rng=0).as_matrix()
    assert_allclose(ss.orthogonal_procrustes(a * factor, a @ rotation * factor)[0], rotation)
    assert_allclose(ss.pinv(a * factor) * factor, np.linalg.pinv(a))
    assert_allclose(ss.polar(a * factor)[1] / factor, linalg.polar(a)[1])


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        ("sqrt", np.sqrt),
        ("inverse_sqrt", lambda w: w**-0.5),
        ("log", np.log),
        ("exp", np.exp),
        (special.erf, special.erf),
        (lambda w: np.exp(1j * w), lambda w: np.exp(1j * w)),
    ],
)
@pytest.mark.parametrize("batch_shape", [(), (5000,)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_matrix_functions_at_a_repeated_eigenvalue(function, reference, batch_shape, is_complex):
    V, w = create_unitary(*batch_shape, 4, 4, is_complex=is_complex), np.array([0.1, 2, 2, 3])
    result = ss.apply_matrix_function(V * w @ adjoint(V), function)
    assert_allclose(result, V * reference(w) @ adjoint(V), atol=2e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 1e-6)])
def test_sqrt_of_a_singular_matrix_keeps_all_digits(dtype, tolerance):
    basis = create_unitary(100, 5, 2)
    root = ss.apply_matrix_function(dtype(4 * basis @ basis.mT), "sqrt")
    assert root.dtype == dtype
    assert_allclose(root, 2 * basis @ basis.mT, atol=tolerance)


def test_whitening_a_badly_scaled_covariance():
    units = np.array([1e9, 1, 1e-1])
    covariance = linalg.toeplitz([1, 0.5, 0.2]) * units * units[:, None]
    with mpmath.workdps(60):
        w, V = mpmath.eigsy(mpmath.matrix(covariance))
        expected = np.array((V * mpmath.diag([x**-0.5 for x in w]) * V.T).tolist(), float)
    assert_allclose(ss.apply_matrix_function(covariance, "inverse_sqrt"), expected, rtol=1e-10)


def test_eigvalsh():
    a, expected = linalg.toeplitz([2.0, -1, 0, 0]), 2 - 2 * np.cos(np.arange(1, 5) * np.pi / 5)
    assert_allclose(ss.eigvalsh(a), expected)
    assert_allclose(ss.eigvalsh(sparse.csr_array(a), k=2), expected[2:])
    assert_allclose(ss.eigvalsh([a, 2 * a], 2 * np.eye(4), k=1), [expected[3:] / 2, expected[3:]])


def test_sparse_and_integer_inputs():
    a = np.array([[1, 2], [3, 4], [5, 7]], np.uint8)
    for matrix in (a, a.tolist(), sparse.csr_array(a)):
        assert_allclose(ss.pinv(matrix), np.linalg.pinv(a), atol=1e-14)
        assert_allclose(ss.lstsq(matrix, [1, 3, 5]).solution, [1, 0], atol=1e-13)
        assert_allclose(ss.orthogonal_procrustes(matrix, a * 30)[1], 30 * 104)


@pytest.mark.parametrize("shape", [(0, 3, 3), (0, 0), (2, 0, 0)])
def test_empty_inputs(shape):
    a = np.empty(shape)
    results = ss.pinv(a), *ss.polar(a), ss.orthogonal_procrustes(a, a, proper=True)[0]
    results += ss.apply_matrix_function(a, "log"), ss.apply_matrix_function(a, np.sin)
    assert [x.shape for x in results] == [shape] * 6


def create_long_batch(last):
    return np.concatenate([np.tile(np.eye(2), (40_000, 1, 1)), [last]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ss.pinv(create_long_batch([[1, np.nan], [0, 1]])),
            r"matrix 40000 of a .*\(0, 1\)",
        ),
        (lambda: ss.pinv(np.float32([[1e-40]])), "too large for float32"),
        (lambda: ss.pinv(np.eye(2), rtol=-1), "rtol must be"),
        (lambda: ss.pinv(np.eye(2), rtol=[1, 2]), "rtol has shape"),
        (lambda: ss.pinv([1, 2]), "must be a matrix"),
        (lambda: ss.lstsq(np.eye(2), [1, np.inf]), "b is not finite"),
        (lambda: ss.lstsq(np.eye(2), [1, 2, 3]), "b must have 2 rows"),
        (lambda: ss.lstsq(np.ones((3, 2, 2)), np.ones((4, 2, 2))), "do not broadcast"),
        (lambda: ss.null_space([np.eye(2), np.ones((2, 2))]), "range from 1 to 2"),
        (lambda: ss.null_space(np.eye(2), nullity=3), "only 2 columns"),
        (lambda: ss.polar(np.eye(2), "top"), "side must be"),
        (lambda: ss.orthogonal_procrustes(np.eye(2), np.eye(3)), "shapes of a and b differ"),
        (lambda: ss.orthogonal_procrustes([[1]], [[np.nan]]), "b is not finite"),
        (lambda: ss.orthogonal_procrustes([[1]], [[1]], weights=[-1]), "must not be negative"),
        (lambda: ss.orthogonal_procrustes([[1]], [[1]], weights=[1, 2]), "each of the 1 rows"),
        (
            lambda: ss.apply_matrix_function(create_long_batch(np.eye(2, k=1)), "exp"),
            "40000 of a is not Hermitian",
        ),
        (
            lambda: ss.apply_matrix_function(create_long_batch(-np.eye(2)), "sqrt"),
            "40000 of a has the eigenvalue -1",
        ),
        (lambda: ss.apply_matrix_function(np.diag([1, -1e-10]), "sqrt"), "semidefinite"),
        (lambda: ss.apply_matrix_function(np.ones((3, 3)), "log"), "positive definite"),
        (lambda: ss.apply_matrix_function(np.ones((3, 3)), "inverse_sqrt"), "positive definite"),
        (lambda: ss.apply_matrix_function([[1000]], "exp"), "too large for float64"),
        (lambda: ss.apply_matrix_function([[1]], "sin"), "function must be"),
        (lambda: ss.apply_matrix_function([[1]], np.sum), "one value for each"),
        (lambda: ss.apply_matrix_function([[1]], lambda w: w * np.inf), "gives inf"),
    ],
)
def test_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
