"""Each drop-in function is compared with the function that it replaces."""

import inspect

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import steadysvd as ss
from steadysvd.compat import numpy_linalg, scipy_linalg, scipy_sparse_linalg

PEERS = {
    numpy_linalg: np.linalg,
    scipy_linalg: scipy.linalg,
    scipy_sparse_linalg: scipy.sparse.linalg,
}
RNG = np.random.default_rng(0)
TALL, OTHER = RNG.standard_normal((2, 6, 4))
BATCH = RNG.standard_normal((3, 4, 4, 2)) @ [1, 1j]
DEFINITE, GRADED = TALL.T @ TALL, TALL * [1, 1e-2, 1e-4, 0]


def get_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(x.name, x.kind, x.default) for x in parameters if x.name != "random_state"]


def assert_equal_up_to_phase(actual, expected):
    if not isinstance(expected, tuple | list):
        actual, expected = [actual], [expected]
    for x, y in zip(actual, expected, strict=True):
        assert (type(x), np.shape(x), np.result_type(x)) == (
            type(y),
            np.shape(y),
            np.result_type(y),
        )
        assert_allclose(abs(x), abs(y), atol=1e-5 if np.result_type(y).char in "fF" else 1e-9)


@pytest.mark.parametrize(
    ("module", "name"), [(x, name) for x in PEERS for name in x.__all__ if name.islower()]
)
def test_signature_is_the_peers(module, name):
    assert get_parameters(getattr(module, name)) == get_parameters(getattr(PEERS[module], name))


@pytest.mark.parametrize(
    ("module", "name", "args", "options"),
    [
        (numpy_linalg, "svd", [BATCH], {}),
        (numpy_linalg, "svd", [BATCH], {"hermitian": True}),
        (numpy_linalg, "svd", [np.float32(TALL), False], {}),
        (numpy_linalg, "svd", [TALL.view(np.matrix), False], {}),
        (numpy_linalg, "svdvals", [np.int8(9 * TALL)], {}),
        (numpy_linalg, "eigh", [BATCH, "u"], {}),
        (numpy_linalg, "eigvalsh", [BATCH], {}),
        (numpy_linalg, "pinv", [BATCH, [0.01, 0.3, 0.6]], {}),
        (numpy_linalg, "pinv", [GRADED], {"rtol": None}),
        (numpy_linalg, "lstsq", [TALL, OTHER[:, 0]], {}),
        (numpy_linalg, "lstsq", [GRADED, OTHER, 1e-3], {}),
        (numpy_linalg, "lstsq", [TALL.T, DEFINITE, -1], {}),
        (numpy_linalg, "matrix_rank", [GRADED], {}),
        (numpy_linalg, "matrix_rank", [BATCH, [1, 2, 3]], {}),
        (numpy_linalg, "cond", [BATCH], {}),
        (numpy_linalg, "cond", [TALL, -2], {}),
        (numpy_linalg, "cond", [np.zeros((2, 2))], {}),
        (numpy_linalg, "cond", [BATCH, 1], {}),
        (scipy_linalg, "svd", [TALL, False], {"lapack_driver": "gesvd", "overwrite_a": False}),
        (scipy_linalg, "svdvals", [np.int8(3 * TALL)], {}),
        (scipy_linalg, "eigh", [BATCH], {"lower": False, "subset_by_index": [1, 2]}),
        (scipy_linalg, "eigh", [BATCH[0]], {"subset_by_index": [0, 1], "eigvals_only": True}),
        (scipy_linalg, "eigh", [BATCH[0]], {"subset_by_value": [-1, np.inf]}),
        *((scipy_linalg, "eigh", [BATCH[0], DEFINITE], {"type": i}) for i in (1, 2, 3)),
        (scipy_linalg, "pinv", [GRADED], {"atol": 1e-3, "return_rank": True}),
        (scipy_linalg, "polar", [TALL, "left"], {}),
        (scipy_linalg, "null_space", [GRADED, 1e-3], {}),
        (scipy_linalg, "orth", [GRADED], {}),
        (scipy_linalg, "orthogonal_procrustes", [TALL, OTHER], {}),
        (scipy_sparse_linalg, "svds", [sparse.csr_array(TALL), 2], {"rng": 0}),
        (scipy_sparse_linalg, "svds", [TALL, 2], {"which": "SM", "rng": 0}),
    ],
)
def test_result_is_the_peers(module, name, args, options):
    actual, expected = (getattr(x, name)(*args, **options) for x in (module, PEERS[module]))
    assert_equal_up_to_phase(actual, expected)


@pytest.mark.parametrize(
    ("module", "name", "args", "options"),
    [
        (numpy_linalg, "svd", [[1.0]], {}),
        (numpy_linalg, "svd", [[[np.nan, 1], [1, 1]]], {}),
        (numpy_linalg, "svd", [np.float16(TALL)], {}),
        (numpy_linalg, "eigh", [TALL], {}),
        (numpy_linalg, "eigh", [DEFINITE, "x"], {}),
        (numpy_linalg, "lstsq", [TALL, DEFINITE], {}),
        (numpy_linalg, "lstsq", [BATCH, BATCH], {}),
        (numpy_linalg, "pinv", [TALL, 0.1], {"rtol": 0.1}),
        (numpy_linalg, "cond", [np.empty((0, 0))], {}),
        (scipy_linalg, "svd", [sparse.csr_array(TALL)], {}),
        (scipy_linalg, "svd", [TALL], {"lapack_driver": 1}),
        (scipy_linalg, "eigh", [DEFINITE, -DEFINITE], {}),
        (scipy_linalg, "eigh", [DEFINITE], {"subset_by_index": [2, 4]}),
        (scipy_linalg, "eigh", [DEFINITE], {"driver": "gv"}),
        (scipy_linalg, "pinv", [TALL], {"atol": -1}),
        (scipy_sparse_linalg, "svds", [TALL, 4], {}),
        (scipy_sparse_linalg, "eigsh", [TALL, 1], {}),
    ],
)
def test_exception_is_the_peers(module, name, args, options):
    with pytest.raises((ValueError, TypeError)) as expected:
        getattr(PEERS[module], name)(*args, **options)
    with pytest.raises(expected.type):
        getattr(module, name)(*args, **options)


def test_hints_change_nothing_and_the_convention_applies():
    a = sparse.random_array((300, 200), density=0.05, rng=0)
    U, S, Vh = ss.svd(a.toarray(), k=3)
    actual = scipy_sparse_linalg.svds(a, 3, tol=0.5, maxiter=1, ncv=4, v0=np.ones(200))
    for x, expected in zip(actual, (U[:, ::-1], S[::-1], Vh[::-1]), strict=True):
        assert_allclose(x, expected, atol=1e-10)
    assert_array_equal(numpy_linalg.svd(TALL).U, ss.svd(TALL, full_matrices=True).U)


def create_tridiagonal(diagonal, off_diagonal):
    return sparse.diags_array(
        [off_diagonal, diagonal, off_diagonal], offsets=[-1, 0, 1], shape=(len(diagonal),) * 2
    ).tocsr()


@pytest.mark.parametrize(("order", "has_mass"), [(30, True), (130, False), (130, True)])
@pytest.mark.parametrize(
    ("shift", "options"),
    [
        *((-0.52, {"which": which}) for which in ("LM", "SM", "LA", "SA", "BE")),
        *((-0.52, {"which": which, "sigma": 3.0}) for which in ("LM", "LA", "SA")),
        (0.1, {"sigma": 0.0}),
        (0.1, {"sigma": 9.0, "mode": "buckling"}),
        (0.1, {"sigma": 9.0, "mode": "cayley"}),
    ],
)
def test_eigsh_selects_and_orders_as_arpack_does(order, has_mass, shift, options):
    a = create_tridiagonal(np.arange(order) + shift * order, 0.3)
    mass = create_tridiagonal(np.ones(order), 0.1) if has_mass else None
    options = options | {"ncv": order // 2}  # with its default, ARPACK can miss an interior value
    solvers = scipy_sparse_linalg.eigsh, scipy.sparse.linalg.eigsh
    assert_equal_up_to_phase(*(eigsh(a, 3, mass, rng=0, **options) for eigsh in solvers))
    assert_allclose(
        *(eigsh(a, 3, mass, rng=0, return_eigenvectors=False, **options) for eigsh in solvers)
    )


def test_eigsh_separates_eigenvalues_of_opposite_sign():
    couplings = sparse.diags_array(np.arange(1.0, 101))
    a = sparse.block_array([[None, couplings], [couplings, None]]).tocsr()
    w, V = scipy_sparse_linalg.eigsh(scipy.sparse.linalg.LinearOperator(a.shape, a.dot), 4)
    assert_allclose(w, [-100, -99, 99, 100])
    assert_allclose(a @ V, V * w, atol=1e-9)


def test_eigsh_with_a_shift_at_a_singular_matrix():
    a = create_tridiagonal(np.r_[1.0, [2] * 198, 1], -1.0)
    expected = 2 - 2 * np.cos(np.pi * np.arange(3) / 200)
    for options in ({"sigma": 0}, {"which": "SM"}):
        assert_allclose(scipy_sparse_linalg.eigsh(a, 3, **options)[0], expected, atol=1e-13)
