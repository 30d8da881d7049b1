"""Badly scaled input, round-off in single precision, and large smooth subspaces."""

import dask.array as da
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import steadysvd as ss
from tests import reference_convention
from tests.accuracy import measure_orthogonality
from tests.hard_matrices import draw_gaussian, draw_orthonormal, draw_scales, get_svd_builders

ENGINES = ("jacobi", "qr", "gram", "lapack", "tall", "lanczos")
EPS = np.finfo(float).eps


def build_dollar_regression(rng):
    return np.c_[2e13 * (1 + rng.random(200)), rng.standard_normal((200, 2)) * [3, 1]]


def solve_from_factors(factors, b):
    U, S, Vh = map(np.asarray, factors)
    return Vh.conj().T @ (U.conj().T @ b / S)


def compute_exact_values(a):
    with mpmath.workdps(80):
        values = mpmath.svd(mpmath.matrix(a.tolist()), compute_uv=False)
        return np.array([float(value) for value in values])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0]])
def test_a_column_of_dollars_leaves_the_other_coefficients_right(engine, order):
    a, x = build_dollar_regression(np.random.default_rng(0))[:, order], np.array([1e-13, 2, -1])
    result = ss.svd(a, engine=engine)
    np.testing.assert_allclose(solve_from_factors(result, a @ x[order]), x[order], 1e-12)
    assert not result.diagnostics.fragile.any()


def test_dask_streaming_and_tracking_keep_the_small_components():
    a = build_dollar_regression(np.random.default_rng(0))
    expected = ss.svd(a)
    np.testing.assert_allclose(expected.S, compute_exact_values(a), 1e-13)
    for result in (ss.svd(da.from_array(a, (64, 3))), ss.track([a, a]).part(1)):
        for factor, expected_factor in zip(result, expected, strict=True):
            np.testing.assert_allclose(np.asarray(factor), expected_factor, 1e-11, 1e-13)
    streamed = ss.StreamingSVD().update(a[:77]).update(a[77:]).result()
    np.testing.assert_allclose(streamed.S, expected.S, 1e-13)
    np.testing.assert_allclose(abs(streamed.Vh), abs(expected.Vh), 1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["scaled_columns", "scaled_complex_columns", "dominant_rows"])
def test_small_values_have_full_relative_accuracy(engine, name):
    a = get_svd_builders(14, 9)[name]()
    expected = compute_exact_values(a)
    for matrix in (a, a.T):
        np.testing.assert_allclose(ss.svd(matrix, engine=engine).S, expected, 1e-11)
        np.testing.assert_allclose(ss.svdvals(matrix, engine=engine), expected, 1e-11)


@given(st.integers(0, 10_000), st.integers(2, 40), st.sampled_from(ENGINES[:4]), st.booleans())
def test_each_row_or_column_is_reconstructed_at_its_own_scale(seed, n, engine, is_square):
    rng = np.random.default_rng(seed)
    a = draw_gaussian(rng, (n if is_square else n + 7, n), seed % 2)
    # The extra rows of a tall matrix belong to no component, so only a square one is row-scaled.
    scales = draw_scales(rng, n)[:, None] if is_square and seed % 3 else draw_scales(rng, n)
    error = (ss.svd(a * scales, engine=engine).reconstruct() - a * scales) / scales
    assert np.abs(error).max() < 1e-10


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("increasing", [False, True])
def test_a_cubic_fit_in_calendar_years(engine, increasing):
    years = np.arange(1990.0, 2025)
    a, b = np.vander(years, 4, increasing), np.polyval([1e-3, 0.1, -1, 5], years - 2000)
    assert np.abs(a @ solve_from_factors(ss.svd(a, engine=engine), b) - b).max() < 1e-7


@pytest.mark.parametrize("engine", ENGINES)
def test_collinear_large_columns_are_null_beside_small_ones_that_are_not(engine):
    a = get_svd_builders(200, 6)["collinear_dollars"]()
    result = ss.svd(a, engine=engine)
    assert result.diagnostics.kind.tolist() == ["data"] * 5 + ["null"]
    assert result.S[5] == ss.svdvals(a, engine=engine)[5] == 0
    np.testing.assert_allclose(result.Vh[5], np.array([1, 1, 0, 0, 0, -1]) / 3**0.5, 0, 1e-6)


def test_a_tiny_value_keeps_its_sign():
    a = np.diag([1, -1e-13])
    np.testing.assert_array_equal(ss.svd(a).reconstruct(), a)


def test_canonicalize_keeps_small_components_only_given_the_matrix():
    a = build_dollar_regression(np.random.default_rng(0))[:, ::-1] * [0.1, 0.1, 1]
    factors = np.linalg.svd(a, full_matrices=False)
    for factor, expected in zip(ss.canonicalize(*factors, a=a), ss.svd(a), strict=True):
        np.testing.assert_allclose(factor, expected, 1e-10, 1e-13)
    assert ss.canonicalize(*factors).S[1:].tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"a has shape \(3, 200\), but the factors' product"):
        ss.canonicalize(*factors, a=a.T)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("m", [60, 4000])
def test_round_off_in_single_precision_is_not_rank(engine, m):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((m, 4), np.float32), rng.standard_normal((4, 30), np.float32)
    terms = [np.outer(column, row) for column, row in zip(left.T, right, strict=True)]
    first, second = (ss.svd(sum(order), engine=engine) for order in (terms, terms[::-1]))
    assert first.diagnostics.kind.tolist() == ["data"] * 4 + ["null"] * 26
    assert not first.S[4:].any() and not ss.svdvals(sum(terms), engine=engine)[4:].any()  # noqa: PT018
    np.testing.assert_allclose(first.U, second.U, 0, 1e-5)
    np.testing.assert_allclose(first.Vh, second.Vh, 0, 1e-5)


def test_a_value_at_the_rank_threshold_is_fragile():
    rotation = draw_orthonormal(np.random.default_rng(0), 64, 64)
    for multiple, kind, is_fragile in [
        (0.1, "null", False),
        (0.9, "null", True),
        (1.1, "tie", True),
    ]:
        values = np.r_[np.linspace(1, 0.5, 63), multiple * 64 * EPS]
        diagnostics = ss.svd(rotation * values @ rotation.T).diagnostics
        assert (diagnostics.kind[-1], diagnostics.fragile[-1]) == (kind, is_fragile)


@pytest.mark.parametrize("engine", ["auto", "jacobi", "qr", "lapack"])
@pytest.mark.parametrize("penalty", [1e8, 1e12, -1e12, 1e20])
def test_a_penalty_leaves_the_other_modes_right(engine, penalty):
    a = 2 * np.eye(50) - np.eye(50, k=1) - np.eye(50, k=-1)
    a[0, 0] += penalty
    values, vectors = ss.eigh(a, engine=engine)
    angle, lowest = np.pi / 50, int(penalty < 0)
    assert values[lowest] == pytest.approx(2 - 2 * np.cos(angle), 1e-6)
    np.testing.assert_allclose(vectors[:, lowest], np.sin(angle * np.arange(50)) / 5, 0, 1e-7)


@pytest.mark.parametrize("n", [6, 30, 60])
@pytest.mark.parametrize("is_rotated", [False, True])
def test_an_ill_conditioned_b_leaves_residuals_like_scipys(n, is_rotated):
    rng = np.random.default_rng(n)
    rotation = draw_orthonormal(rng, n, n) if is_rotated else np.eye(n)[rng.permutation(n)]
    a, b = rng.standard_normal((n, n)), rotation * np.logspace(0, -13, n) @ rotation.T
    a, b = a + a.T, (b + b.T) / 2

    def measure_residual(w, X):
        scales = (np.linalg.norm(a, 2) + abs(w)) * np.linalg.norm(X, axis=0)
        return (np.linalg.norm(a @ X - b @ X * w, axis=0) / scales).max()

    limit = max(10 * measure_residual(*linalg.eigh(a, b)), 1e-12)
    assert measure_residual(*ss.eigh(a, b)) < min(limit, 1e-4)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e5), (np.complex64, 1e5), (float, 1e13)])
def test_a_large_entry_does_not_hide_a_skew_block(dtype, size):
    a = np.array([[size, 0, 0], [0, 1, 5], [0, -5, 1]], dtype)
    with pytest.raises(ValueError, match=r"a is not Hermitian: entry \(1, 2\)"):
        ss.eigh(a)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("length", "rank"), [(39, 6), (70, 0), (300, 6), (300, 149), (300, 150)])
def test_smooth_null_spaces_follow_the_rule_as_written(length, rank, is_complex):
    grid = np.linspace(-1, 1, length)
    columns = np.linalg.qr(np.polynomial.legendre.legvander(grid, rank)).Q[:, :rank]
    a = np.c_[columns * np.linspace(2, 1, rank), np.zeros(length)]
    a = a * np.exp(3j * grid)[:, None] if is_complex else a
    result = ss.svd(a, full_matrices=True)
    assert measure_orthogonality(result.U) < 1e-14
    np.testing.assert_allclose(
        result.U, reference_convention.apply_to_svd(*linalg.svd(a), a)[0], 0, 1e-9
    )


@pytest.mark.parametrize("n", [128 + 6, 129 + 6, 400])
def test_a_cluster_with_a_smooth_complement_is_reproducible(n):
    columns = np.linalg.qr(np.vander(np.linspace(0, 1, n), 6)).Q
    projector = np.eye(n) - columns @ columns.T
    values, vectors = ss.eigh(projector)
    other = ss.canonicalize(*linalg.svd(projector, lapack_driver="gesvd"))
    assert measure_orthogonality(vectors) < 1e-14
    np.testing.assert_allclose(projector @ vectors, vectors * values, 0, 1e-13)
    is_stable = ~other.diagnostics.fragile[: n - 6]
    assert is_stable.all() or n - 6 <= reference_convention.MAX_PIVOTED_CLUSTER
    np.testing.assert_allclose(
        vectors[:, 6:][:, is_stable], other.U[:, : n - 6][:, is_stable], 0, 1e-8
    )


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("rank", [0, 7])
def test_many_null_vectors_by_blocks_of_rows_equal_the_dense_ones(rank, is_complex):
    rng = np.random.default_rng(rank)
    a = draw_gaussian(rng, (3000, rank), is_complex) @ draw_gaussian(rng, (rank, 50), is_complex)
    expected = ss.svd(a, engine="lapack")
    for result in (ss.svd(a, engine="tall"), ss.svd(da.from_array(a, (1000, 50)))):
        assert result.engine == "tall"
        np.testing.assert_allclose(np.asarray(result.U), expected.U, 0, 1e-12)


def test_half_precision_is_counted_at_its_own_epsilon():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    rng = np.random.default_rng(0)
    left, right = draw_orthonormal(rng, 200, 200), draw_orthonormal(rng, 200, 200)
    for dtype in (bfloat16, np.float16):
        decaying = left * np.arange(1, 201) ** -0.75 @ right
        assert ss.schatten_norm(decaying.astype(dtype), 0) == 200
        assert ss.schatten_norm((left[:, :9] @ right[:9]).astype(dtype), 0) == 9


def test_a_half_precision_dask_array_is_normalised_without_overflow():
    a = np.random.default_rng(0).integers(0, 256, (600, 600)).astype(np.float16)
    normalised = np.asarray(ss.spectral_normalize(da.from_array(a, 300)))
    assert np.linalg.norm(normalised.astype(float), 2) == pytest.approx(1, 1e-6)
