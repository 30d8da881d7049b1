import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import steadysvd as ss
from steadysvd._core import rules
from tests.linalg.test_norms import build_matrix

VALUES = np.array([8.0, 4.0, 2.0, 1.0])
TOOLS = {
    "k": (lambda a, unit=1: ss.low_rank(a, k=2), [8, 4, 0, 0]),
    "energy": (lambda a, unit=1: ss.low_rank(a, energy=0.95), [8, 4, 2, 0]),
    "error": (lambda a, unit=1: ss.low_rank(a, error=0.5), [8, 0, 0, 0]),
    "shrink": (lambda a, unit=1: ss.shrink(a, 1.5 * unit), [6.5, 2.5, 0.5, 0]),
    "denoise": (
        lambda a, unit=1: ss.denoise(a, noise=1.5 * unit / math.sqrt(max(a.shape[-2:]))),
        [8, 4, 0, 0],
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("shape", [(4, 4), (9, 5), (6, 11), (100, 70), (50, 300)])
@pytest.mark.parametrize("dtype", "fdFD")
def test_known_values(tool, shape, dtype):
    call, retained = TOOLS[tool]
    kind = complex if dtype in "FD" else float
    a, expected = (
        build_matrix(*shape, kind, VALUES).astype(dtype),
        build_matrix(*shape, kind, retained),
    )
    for given_, expected_value in ((a, expected), (np.array([[a, 0 * a]]), [[expected, 0 * a]])):
        result = call(given_)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected_value, atol=3e-6 if dtype in "fF" else 1e-13)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("wrap", [sparse.csr_array, aslinearoperator, pd.DataFrame, "dask"])
def test_every_kind_of_input(tool, wrap):
    call, retained = TOOLS[tool]
    a = build_matrix(40, 6, float, VALUES)
    wrapped = pytest.importorskip("dask.array").from_array(a, (9, 6)) if wrap == "dask" else wrap(a)
    np.testing.assert_allclose(call(wrapped), build_matrix(40, 6, float, retained), atol=1e-13)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("dtype", "unit"), [("d", 3e307), ("D", 1e-305), ("f", 6e37), ("F", 1e-36)]
)
def test_no_overflow_or_underflow(tool, dtype, unit):
    call, retained = TOOLS[tool]
    result = call((build_matrix(20, 12, float, VALUES) * unit).astype(dtype), unit)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.real / unit, build_matrix(20, 12, float, retained), atol=3e-6)


def test_an_operator_is_scaled_and_checked_once_densified():
    a = build_matrix(50, 40, float, VALUES)
    result = ss.shrink(aslinearoperator(a * 1e200), 3e200)
    np.testing.assert_allclose(
        result / 1e200, build_matrix(50, 40, float, [5, 1, 0, 0]), atol=1e-13
    )
    with pytest.raises(ValueError, match="not finite"):
        ss.denoise(aslinearoperator(a * math.nan))


def test_single_precision_gets_the_decisions_of_double():
    a = np.array([[1, 0], [1, 0], [0, 1]], "f")
    for result in (ss.low_rank(a, energy=2 / 3), ss.low_rank([a, a], energy=2 / 3)[1]):
        np.testing.assert_allclose(result, a * [1, 0], atol=1e-7)
    assert not ss.shrink([a, a], 1e300).any()
    assert not ss.denoise([a, a], noise=1e308).any()


def test_labels_are_kept():
    frame = pd.DataFrame([[3, 0], [0, 1]], ["x", "y"], ["a", "b"])
    pd.testing.assert_frame_equal(ss.low_rank(frame, k=1), frame * [1.0, 0.0])


@pytest.mark.parametrize("size", [3, 30_000])
def test_each_matrix_of_a_batch_gets_its_own_rank(size):
    stack = np.tile([np.diag([9.0, 1, 1]), np.diag([2.0, 2, 1])], (size, 1, 1))
    expected = np.tile([np.diag([9.0, 0, 0]), np.diag([2.0, 2, 0])], (size, 1, 1))
    np.testing.assert_allclose(ss.low_rank(stack, energy=8 / 9), expected, atol=1e-14)
    np.testing.assert_allclose(ss.low_rank(stack, error=1 / 3), expected, atol=1e-14)


@pytest.mark.parametrize("digits", [2, 6, 10])
def test_small_error_bounds_are_met_by_the_least_rank(digits):
    a = build_matrix(80, 70, float, 0.1 ** np.arange(14))
    error = np.linalg.norm(a - ss.low_rank(a, error=2 * 0.1**digits)) / np.linalg.norm(a)
    assert error == pytest.approx(0.1**digits, rel=1e-3)


@pytest.mark.parametrize("shape", [(7, 6), (90, 80)])
def test_truncation_inside_equal_values_follows_the_convention(shape):
    a = build_matrix(*shape, float, [5.0, 2, 2, 2, 1])
    np.testing.assert_allclose(ss.low_rank(a, k=2), ss.svd(a, k=2).reconstruct(), atol=1e-12)
    np.testing.assert_allclose(ss.low_rank(a[::-1], k=2)[::-1], ss.low_rank(a, k=2), atol=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_eckart_young(seed, k):
    values = np.sort(np.random.default_rng(seed).uniform(0, 1, 5))[::-1]
    a = build_matrix(7, 6, complex, values, seed)
    remainder = a - ss.low_rank(a, k=k)
    assert np.linalg.norm(remainder, 2) == pytest.approx(values[k], abs=1e-14)
    assert np.linalg.norm(remainder) == pytest.approx(math.hypot(*values[k:]), abs=1e-14)


@given(st.integers(0, 10**6), st.integers(1, 3), st.floats(1e-4, 10))
def test_projection_beats_every_other_subspace(seed, k, step):
    a = build_matrix(9, 5, float, VALUES, seed)
    coordinates, basis = ss.project(a, k)
    np.testing.assert_allclose(coordinates, a @ basis.T, atol=1e-13)
    np.testing.assert_allclose(coordinates @ basis, ss.low_rank(a, k=k), atol=1e-13)
    assert np.sum(coordinates**2) == pytest.approx(np.sum(VALUES[:k] ** 2))
    other = np.linalg.qr(basis.T + step * np.random.default_rng(seed).standard_normal((5, k)))[0]
    assert np.sum((a @ other) ** 2) < np.sum(coordinates**2)


@given(st.integers(0, 10**6), st.floats(0, 4))
def test_shrinking_minimises_its_objective(seed, threshold):
    a, step = np.random.default_rng(seed).standard_normal((2, 5, 4))

    def cost(x):
        return threshold * np.linalg.norm(x, "nuc") + np.sum((x - a) ** 2) / 2

    best = ss.shrink(a, threshold)
    assert cost(best) < cost(best + 1e-3 * step)


def test_thresholds_have_their_known_values():
    assert rules.compute_noise_threshold(None, (100, 100), 0.1) == pytest.approx(4 / math.sqrt(3))
    assert rules.compute_noise_threshold(np.ones(100), (100, 100)) == pytest.approx(2.858, abs=1e-3)
    assert rules.compute_noise_threshold(np.ones(1), (1, 10**8)) == pytest.approx(math.sqrt(2))


@pytest.mark.parametrize("shape", [(300, 300), (600, 150), (100, 1000)])
def test_the_estimated_threshold_is_the_known_one_on_pure_noise(shape):
    values = np.linalg.svdvals(np.random.default_rng(0).normal(0, 0.3, shape))
    known = rules.compute_noise_threshold(values, shape, 0.3)
    assert rules.compute_noise_threshold(values, shape) == pytest.approx(known, rel=0.02)


@pytest.mark.parametrize("noise", [None, 0.1])
@pytest.mark.parametrize("kind", [float, complex])
def test_denoising_finds_the_planted_rank(noise, kind):
    signal = build_matrix(150, 100, kind, [30.0, 20, 10, 5])
    draws = np.random.default_rng(1).normal(0, 0.1, (150, 100, 2))
    hiss = draws @ [1, 1j] / math.sqrt(2) if kind is complex else draws[..., 0]
    cleaned = ss.denoise(signal + hiss, noise=noise)
    assert np.linalg.matrix_rank(cleaned, 1e-9) == 4
    assert np.linalg.norm(cleaned - signal) < np.linalg.norm(hiss) / 3
    assert not ss.denoise(hiss, noise=noise).any()


@pytest.mark.parametrize("shape", [(0, 3), (0, 2, 2), (2, 3, 0), (3, 2), (70, 70)])
def test_empty_and_zero_matrices(shape):
    a = np.zeros(shape)
    for result in (
        ss.low_rank(a, energy=0.5),
        ss.low_rank(a, error=1e-9),
        ss.denoise(a, noise=1 if 0 < min(shape[-2:]) < 3 else None),
        ss.shrink(a, 1),
    ):
        np.testing.assert_array_equal(result, a)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ss.low_rank(a), "exactly one"),
        (lambda a: ss.low_rank(a, k=1, error=0.1), "exactly one"),
        (lambda a: ss.low_rank(a, k=4), "k is 4"),
        (lambda a: ss.low_rank(a, energy=90), "energy must"),
        (lambda a: ss.low_rank(a, error=2), "fraction of the Frobenius norm"),
        (lambda a: ss.project(a, 0), "k must"),
        (lambda a: ss.denoise(a, noise=-1), "noise must"),
        (lambda a: ss.denoise(a[:2]), "cannot be estimated"),
        (lambda a: ss.shrink(a, math.nan), "threshold must"),
        (lambda a: ss.shrink([a, a * math.nan], 1), "matrix 1 of a is not finite"),
        (lambda a: ss.low_rank(sparse.eye_array(10**6), k=1), "GB of memory"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(3))


@pytest.mark.parametrize("decades", [1, 2.9, 4, 7, 9, 11])
@pytest.mark.parametrize("shape", [(70, 70), (50, 200)])
def test_squaring_never_shows_in_the_result(decades, shape):
    values = np.logspace(0, -decades, 50)
    a = build_matrix(*shape, float, values)
    for k in (1, 10, 25, 49):
        threshold = (values[k - 1] + values[k]) / 2
        shrunk = build_matrix(*shape, float, np.maximum(values - threshold, 0))
        np.testing.assert_allclose(ss.shrink(a, threshold), shrunk, rtol=0, atol=1e-13)
        cut = build_matrix(*shape, float, values * (values > threshold))
        np.testing.assert_allclose(ss.low_rank(a, k=k), cut, rtol=0, atol=5e-13)


def test_an_energy_that_is_met_exactly_needs_no_further_component():
    a = build_matrix(90, 50, float, [3.0, 1.0])
    np.testing.assert_allclose(
        ss.low_rank(a, energy=0.9), build_matrix(90, 50, float, [3.0, 0]), atol=1e-14
    )


@pytest.mark.parametrize("wrap", [np.array, sparse.csr_array])
def test_few_components_of_a_large_matrix(wrap):
    a = build_matrix(900, 800, float, VALUES)
    for goal in ({"k": 2}, {"energy": 0.9}, {"error": 0.3}):
        result = ss.low_rank(wrap(a), **goal)
        np.testing.assert_allclose(result, build_matrix(900, 800, float, [8, 4, 0, 0]), atol=1e-13)


@pytest.mark.parametrize("shape", [(200, 201), (60, 300)])
@pytest.mark.parametrize("noise", [None, 1.0])
def test_a_hankel_or_toeplitz_matrix_of_noise_has_rank_zero(shape, noise):
    series = np.random.default_rng(0).standard_normal((40, sum(shape) - 1))
    hankel = np.lib.stride_tricks.sliding_window_view(series, shape[1], axis=1)
    assert not ss.denoise(hankel, noise=noise).any()
    assert not ss.denoise(hankel[:, ::-1], noise=noise).any()


def test_a_sinusoid_in_a_hankel_matrix_is_kept_and_other_matrices_keep_their_threshold():
    rng = np.random.default_rng(0)
    series = np.sin(0.3 * np.arange(400)) + rng.standard_normal(400)
    hankel = np.lib.stride_tricks.sliding_window_view(series, 201)
    # This value lies between the two thresholds, 32.7 and 43.8.
    other = rng.standard_normal(hankel.shape) + 32 / np.sqrt(hankel.size)
    batch = np.array([hankel, other])
    assert ss.schatten_norm(ss.denoise(batch), 0).tolist() == [2, 1]
    tensor = pytest.importorskip("torch").tensor(batch, requires_grad=True)
    np.testing.assert_allclose(ss.denoise(tensor).detach(), ss.denoise(batch), 0, 1e-12)
