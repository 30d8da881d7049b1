import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

import steadysvd as ss

VALUES = np.array([12.0, 4.0, 3.0])
NORMS = {
    0: 3,
    0.5: (12**0.5 + 2 + 3**0.5) ** 2,
    1: 19,
    2: 13,
    3: 1819 ** (1 / 3),
    4: 21073**0.25,
    math.inf: 12,
}


def build_matrix(m, n, kind=float, values=VALUES, seed=0):
    random = np.random.default_rng(seed)
    draw = [random.standard_normal((size, len(values), 2)) @ [1, 1j] for size in (m, n)]
    U, V = (np.linalg.qr(x if kind is complex else x.real)[0] for x in draw)
    return U * values @ V.conj().T


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("shape", [(3, 3), (7, 4), (4, 9), (90, 70), (50, 400)])
@pytest.mark.parametrize("dtype", "fdFD")
def test_norms_of_known_values(p, shape, dtype):
    a = build_matrix(*shape, complex if dtype in "FD" else float).astype(dtype)
    tolerance = 1e-6 if dtype in "fF" else 1e-13
    for layout in (a, np.asfortranarray(a), a[::-1]):
        norm = ss.schatten_norm(layout, p)
        assert norm == pytest.approx(NORMS[p], rel=tolerance)
        assert norm.dtype == (np.intp if p == 0 else a.real.dtype)
    stack = np.array([[a, 0 * a], [2 * a, a]])
    expected = NORMS[p] * np.array([[1, 0], [2 if p else 1, 1]])
    np.testing.assert_allclose(ss.schatten_norm(stack, p), expected, rtol=tolerance)


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("wrap", [sparse.coo_array, aslinearoperator, pd.DataFrame, "dask"])
def test_every_kind_of_input(p, wrap):
    a = build_matrix(40, 6)
    wrapped = pytest.importorskip("dask.array").from_array(a, (7, 6)) if wrap == "dask" else wrap(a)
    assert ss.schatten_norm(wrapped, p) == pytest.approx(NORMS[p], rel=1e-13)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, 4, math.inf])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("d", 1e306), ("D", 1e-300), ("f", 1e36), ("F", 1e-36)]
)
def test_no_overflow_or_underflow(p, dtype, scale):
    a = (build_matrix(5, 4) * scale).astype(dtype)
    for matrix in (a, sparse.csr_array(a)):
        assert float(ss.schatten_norm(matrix, p)) / scale == pytest.approx(NORMS[p], rel=1e-6)
    both = ss.schatten_norm(np.stack([a, build_matrix(5, 4).astype(dtype)]), p)
    np.testing.assert_allclose(both, [NORMS[p] * scale, NORMS[p]], rtol=1e-6)


def test_extreme_orders():
    assert ss.schatten_norm(np.diag([3.0, 2.0]), 1e6) == pytest.approx(3)
    assert ss.schatten_norm(np.ones((3, 3)), 1e-3) == pytest.approx(3)
    assert ss.schatten_norm(np.eye(2) * 2.0**-600, 1 / 1100) == pytest.approx(2.0**500, rel=1e-9)


def test_a_norm_that_the_type_cannot_hold_raises():
    huge = np.full((3, 3), 1e308)
    assert ss.schatten_norm(huge, 0) == 1
    for a, p in ((huge, 2), (huge, math.inf), (np.eye(3), 1e-3), (np.full((2, 2), 3e38, "f"), 1)):
        with pytest.raises(ValueError, match="too large"):
            ss.schatten_norm(a, p)


def test_rank_follows_the_precision_of_the_input():
    a = build_matrix(30, 20)
    assert [ss.schatten_norm(a.astype(dtype), 0) for dtype in "efd"] == [3, 3, 3]
    assert ss.schatten_norm(a.astype("f").astype("d"), 0) == 20


def test_integers_do_not_wrap():
    assert ss.schatten_norm(np.full((2, 2), 200, np.uint8), 2) == 400
    twice = sparse.coo_array((np.array([200, 100], np.uint8), ([0, 0], [1, 1])), shape=(2, 2))
    assert ss.schatten_norm(twice, 2) == 300
    assert twice.nnz == 2


def test_frobenius_norm_of_a_matrix_too_large_to_densify():
    assert ss.schatten_norm(sparse.eye_array(10**6), 2) == 1000
    with pytest.raises(ValueError, match="only the orders 2 and infinity"):
        ss.schatten_norm(sparse.eye_array(10**6), 1)


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (0, 2, 2), (2, 0, 3), (70, 80)])
def test_empty_and_zero_matrices(p, shape):
    np.testing.assert_array_equal(ss.schatten_norm(np.zeros(shape), p), np.zeros(shape[:-2]))
    np.testing.assert_array_equal(ss.spectral_normalize(np.zeros(shape)), np.zeros(shape))


@pytest.mark.parametrize(
    ("p", "error"),
    [(-1, ValueError), (-math.inf, ValueError), (math.nan, ValueError), ("nuc", TypeError)],
)
def test_bad_order(p, error):
    with pytest.raises(error, match="p must be"):
        ss.schatten_norm(np.eye(2), p)


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("wrap", [np.array, sparse.csc_array, np.float32])
def test_nonfinite_entry_is_named(p, wrap):
    with pytest.raises(ValueError, match=r"entry \(1, 0\) is inf"):
        ss.schatten_norm(wrap([[0, 2], [math.inf, 1]]), p)


@given(st.integers(0, 10**6), st.floats(1, 50))
def test_triangle_inequality_and_unitary_invariance(seed, p):
    a, b = np.random.default_rng(seed).standard_normal((2, 4, 3))
    norm_a, norm_b, norm_sum = ss.schatten_norm([a, b, a + b], p)
    assert norm_sum <= (norm_a + norm_b) * (1 + 1e-14)
    assert ss.schatten_norm(linalg.hadamard(4) / 2 @ a, p) == pytest.approx(norm_a, rel=1e-13)


def test_normalising_is_exact_where_power_iteration_is_not():
    a = np.diag(np.linspace(1, 2, 128))
    np.testing.assert_allclose(ss.spectral_normalize(a), a / 2, rtol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "entry"), [("d", 1e308), ("D", 5e-324), ("f", 3e38), ("f", 1e-45), ("b", 7)]
)
def test_normalising_at_the_ends_of_the_range(dtype, entry):
    result = ss.spectral_normalize(np.full((4, 4), entry, dtype))
    assert result.dtype == (dtype if dtype != "b" else "d")
    np.testing.assert_allclose(result, 0.25, rtol=1e-6)


def test_normalising_keeps_the_kind_of_input_and_does_not_modify_it():
    a = build_matrix(6, 4)
    frame = pd.DataFrame(a, list("uvwxyz"), list("abcd"))
    pd.testing.assert_frame_equal(ss.spectral_normalize(frame), frame / 12)
    for matrix in (sparse.csr_array(a), sparse.coo_matrix(a)):
        result = ss.spectral_normalize(matrix)
        assert type(result) is type(matrix)
        np.testing.assert_allclose(result.toarray(), a / 12)
        np.testing.assert_array_equal(matrix.toarray(), a)
    np.testing.assert_allclose(ss.spectral_normalize(aslinearoperator(a)) @ np.eye(4), a / 12)
    np.testing.assert_allclose(ss.spectral_normalize([a, 0 * a]), [a / 12, 0 * a])


@pytest.mark.parametrize("decades", [1, 3, 5, 7, 10])
@pytest.mark.parametrize("p", [1, 1.5, 2.01, 3, 4, math.inf])
def test_squaring_never_shows_in_the_norm(decades, p):
    for values in (np.logspace(0, -decades, 60), np.r_[1, np.full(59, 0.1**decades)]):
        a = build_matrix(60, 90, float, values)
        assert ss.schatten_norm(a, p) == pytest.approx(np.linalg.norm(values, p), rel=2e-13, abs=0)
        assert ss.schatten_norm(a, 0) == 60


def test_one_missing_direction_lowers_the_rank():
    for seed in range(20):
        a = build_matrix(60, 2000, float, np.ones(59), seed)
        assert ss.schatten_norm(a, 0) == ss.schatten_norm(a.astype("f"), 0) == 59


def test_nonfinite_entry_of_an_operator_or_a_dask_array():
    a = np.array([[0, 2], [math.nan, 1]])
    for wrapped in (aslinearoperator(a), pytest.importorskip("dask.array").from_array(a, 1)):
        with pytest.raises(ValueError, match="not finite"):
            ss.schatten_norm(wrapped, 2)
