"""``svd``, ``svdvals`` and ``canonicalize``: what they take, what they refuse, and how they run."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import steadysvd as ss
from tests.agreement import assert_accurate, assert_same, compute_reference_svd
from tests.engines.test_tall import build_with_spectrum
from tests.families import DRINKS, iter_families

STACK = np.random.default_rng(0).standard_normal((3, 5000, 4, 3))


def assert_equal_factors(first, second, tolerance=0.0):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one, other, 0, tolerance)


@pytest.mark.parametrize("engine", ["jacobi", "qr", "lapack", "gram"])
def test_values_match_high_precision(engine):
    a = np.random.default_rng(1).standard_normal((7, 10)).view(complex)
    with mpmath.workdps(40):
        exact = [float(value) for value in mpmath.svd_c(mpmath.matrix(a), compute_uv=False)]
    np.testing.assert_allclose(ss.svd(a, engine=engine).S, exact, 1e-14)
    np.testing.assert_allclose(ss.svdvals(a, engine=engine), exact, 1e-14)


@pytest.mark.parametrize("engine", ["auto", "jacobi", "qr", "gram"])
def test_svdvals_on_the_families(engine):
    for name, a in iter_families(0):
        expected = linalg.svdvals(a)
        values = ss.svdvals(a, engine=engine)
        np.testing.assert_allclose(values, expected, 0, 2e-14 * expected[0], err_msg=name)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "values",
    [
        np.linspace(1, 0.1, 300),
        np.linspace(1, 0, 300),
        np.r_[np.ones(280), np.logspace(-2, -15, 20)],
    ],
)
def test_larger_matrices_by_the_gram_engine(values, dtype):
    a = build_with_spectrum(380, values, dtype=dtype)
    for matrix in (a, a.T):
        result = ss.svd(matrix)
        assert result.engine == "gram"
        assert_same(result, compute_reference_svd(matrix))
        assert_accurate(matrix, result)
        expected = np.where(values > 380 * np.finfo(float).eps, values, 0)
        np.testing.assert_allclose(ss.svdvals(matrix), expected, 0, 2e-14)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("top", [[1], [1, 1, 0.2], [1, 0.1, 0.05]], ids=str)
@pytest.mark.parametrize("level", [3e-3, 1e-7, 0])
def test_a_few_values_that_dominate(top, level, dtype):
    values = np.r_[top, np.linspace(level, 0, 260 - len(top))]
    a = build_with_spectrum(270, values, dtype=dtype)
    for matrix in (a, a.T):
        result = ss.svd(matrix, engine="gram")
        assert result.engine == "gram"
        np.testing.assert_allclose(result.S, values, 0, 2e-14)
        assert_same(result, compute_reference_svd(matrix))
        assert_accurate(matrix, result)


@pytest.mark.parametrize("size", [1e4, 1e300])
def test_a_larger_value_that_a_sample_of_the_rows_misses(size):
    a = np.ones((256, 260))
    a[5], a[:, 7] = 0, 0
    a[5, 7] = size
    assert pytest.approx([size, (255 * 259) ** 0.5], abs=1e-14 * size) == ss.svd(a).S[:2]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.longdouble),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.broadcast_to(a, a.shape),
        np.ma.masked_array,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: [[Decimal(entry) for entry in row] for row in a],
        lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 78.0)),
        sparse.coo_array,
    ],
)
def test_every_form_of_a_matrix_gives_one_result(form):
    assert_equal_factors(ss.svd(form(DRINKS)), ss.svd(DRINKS))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_integers_become_double(dtype):
    U, S, _ = ss.svd(np.ones((2, 2), dtype))
    assert U.dtype == S.dtype == np.float64
    np.testing.assert_allclose(S, [2, 0], 0, 1e-15)


def test_a_strided_batch_is_decomposed_matrix_by_matrix_and_not_modified():
    a = STACK.transpose(1, 0, 3, 2)
    before = a.copy()
    result = ss.svd(a)
    assert result.engine == "jacobi"
    np.testing.assert_array_equal(a, before)
    np.testing.assert_allclose(result.reconstruct(), a, 0, 1e-14)
    assert_equal_factors([part[4321, 2] for part in result], ss.svd(a[4321, 2]))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (0, 3, 2), (2, 0, 4), (1, 1)])
@pytest.mark.parametrize("full", [False, True])
def test_empty_input_has_numpys_shapes(shape, full):
    a = np.ones(shape)
    result, expected = ss.svd(a, full_matrices=full), np.linalg.svd(a, full_matrices=full)
    assert [part.shape for part in result] == [part.shape for part in expected]
    assert result.diagnostics.kind.shape == ss.svdvals(a).shape == expected.S.shape
    assert_equal_factors(ss.canonicalize(*expected), result)


@pytest.mark.parametrize("engine", ["jacobi", "qr", "lapack", "gram"])
def test_each_matrix_of_a_batch_has_its_own_scale(engine):
    scales = np.array([1e-300, 1e-160, 1, 1e160, 1e300])
    U, S, _ = ss.svd(DRINKS * scales[:, None, None], engine=engine)
    expected = compute_reference_svd(DRINKS)
    np.testing.assert_allclose(S / scales[:, None] / expected.S, 1, 1e-12)
    np.testing.assert_allclose(U - expected.U, 0, 0, 1e-12)


def test_energy_keeps_the_fewest_components():
    a = np.diag(np.arange(1.0, 9))
    counts = [len(ss.svd(a, energy=fraction).S) for fraction in (0.01, 64 / 204, 0.85, 0.9, 1)]
    assert counts == [1, 1, 4, 5, 8]
    assert ss.svd([a, np.diag([1.0] + [0] * 7)], energy=0.9).U.shape == (2, 8, 5)


def test_energy_counts_before_rounding_to_single_precision():
    for rows in range(2, 30):
        a = np.kron(np.ones((rows, 1)), [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
        S = ss.svd(a.astype(np.float32), energy=0.5).S
        assert (S.shape, S.dtype) == ((1,), np.float32)


def test_the_diagnostics_of_a_large_batch_equal_those_of_its_parts():
    a = np.round(np.tile(STACK, (2, 1, 1, 1)))
    full_result, part = ss.svd(a).diagnostics, ss.svd(a[1, :500]).diagnostics
    assert set(part.kind.ravel()) == {"data", "tie", "cluster", "null"}
    np.testing.assert_array_equal(full_result.kind[1, :500], part.kind)
    np.testing.assert_allclose(full_result.margin[1, :500], part.margin, 0, 1e-14)


def test_a_result_can_be_sent_to_another_process():
    result = pickle.loads(pickle.dumps(ss.svd(DRINKS)))
    assert (result.engine, result.diagnostics.kind[0]) == (ss.svd(DRINKS).engine, "data")


def test_nonfinite_entries_are_named():
    with pytest.raises(ValueError, match=r"a is not finite: entry \(0, 0\) is inf"):
        ss.svd(np.diag([np.inf, 2.0, 3.0]) + 1)
    a = STACK.copy()
    a[2, 17, 3, 1] = np.nan
    with pytest.raises(ValueError, match=r"matrix \(2, 17\) of a .* entry \(3, 1\) is nan"):
        ss.svdvals(a)


@pytest.mark.parametrize("engine", ["jacobi", "lapack"])
def test_nonfinite_nan_affects_only_its_own_matrix(engine):
    a = np.stack([np.eye(3), np.full((3, 3), np.nan), 2 * np.eye(3)])
    result = ss.svd(a, nonfinite="nan", engine=engine)
    np.testing.assert_array_equal(result.reconstruct(), a)
    assert result.diagnostics.kind[:, 0].tolist() == ["cluster", "nonfinite", "cluster"]


@pytest.mark.parametrize(
    ("a", "options", "error", "words"),
    [
        ([1.0, 2.0], {}, ValueError, "must be a matrix"),
        ([[1, 2], [3]], {}, ValueError, "ragged"),
        ([["1", "2"]], {}, TypeError, "not text"),
        ([[1, None]], {}, TypeError, r"entry \(0, 1\) is None"),
        (None, {}, TypeError, "NoneType"),
        (pd.DataFrame({"x": [1], "name": ["a"]}), {}, TypeError, "'name'"),
        (np.ma.masked_equal(DRINKS, 78), {}, ValueError, "masked"),
        (np.full((3, 3), 1e308), {}, ValueError, "too large"),
        (np.full((3, 3), 3e38, np.float32), {}, ValueError, "too large"),
        (np.ones((10**6, 1)), {"full_matrices": True}, ValueError, "GB of memory"),
        (np.broadcast_to(1.0, (10**6, 10**6)), {}, ValueError, "GB of memory"),
        (np.broadcast_to(1.0, (10**11, 3, 3)), {}, ValueError, "GB of memory"),
        (np.broadcast_to(1.0, (10**11, 3)), {}, ValueError, "GB of memory"),
        (DRINKS, {"k": 0}, ValueError, "k must be at least 1"),
        (DRINKS, {"k": 6}, ValueError, "only 5 components"),
        (DRINKS, {"k": 2.0}, TypeError, "whole number"),
        (DRINKS, {"k": 2, "energy": 0.5}, ValueError, "not both"),
        (DRINKS, {"energy": 90}, ValueError, "energy must be"),
        (DRINKS, {"k": 2, "full_matrices": True}, ValueError, "full_matrices"),
        (DRINKS, {"engine": "fast"}, ValueError, "engine must be"),
    ],
)
def test_bad_input_is_named(a, options, error, words):
    with pytest.raises(error, match=words):
        ss.svd(a, **options)


def test_canonicalize_sorts_and_rejects_invalid_factors():
    U, S, Vh = np.linalg.svd(DRINKS, full_matrices=False)
    assert_equal_factors(ss.canonicalize(U[:, ::-1], S[::-1], Vh[::-1]), ss.svd(DRINKS), 1e-12)
    with pytest.raises(ValueError, match="U must hold unit vectors"):
        ss.canonicalize(U * S, S, Vh)
    with pytest.raises(ValueError, match="pass Vh"):
        ss.canonicalize(U[:, :2], S[:2], Vh[:2].T)
    with pytest.raises(ValueError, match="not negative"):
        ss.canonicalize(U, -S, Vh)


def test_gesvd_is_the_fallback_where_gesdd_fails(monkeypatch):
    expected = ss.svd(STACK[0, :3], engine="lapack")

    def fail(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr(np.linalg, "svd", fail)
    monkeypatch.setattr(np.linalg, "svdvals", fail)
    assert_equal_factors(ss.svd(STACK[0, :3], engine="lapack"), expected, 1e-13)
    np.testing.assert_allclose(ss.svdvals(STACK[0, :3], engine="lapack"), expected.S)


@pytest.mark.parametrize("engine", ["jacobi", "lapack"])
def test_threads_change_no_bit(engine):
    expected = ss.svd(STACK, engine=engine, workers=1)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda n: ss.svd(STACK, engine=engine, workers=n), range(1, 5)):
            assert_equal_factors(result, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_the_pool():
    expected = ss.svd(STACK, workers=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_equal_factors(pool.apply_async(ss.svd, (STACK,), {"workers": 2}).get(60), expected)


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "scipy", "sklearn", "pandas", "matplotlib", "dask", "torch"}
    code = "import sys, steadysvd; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "steadysvd" in loaded.split()
    assert not heavy & set(loaded.split())


class TestFaultsReportedOfOtherTools:
    def test_v_outweighs_u(self):
        _, S, Vh = ss.svd([[-6.0, -8], [3, 4], [3, 4], [-0.8, 0.6], [0.8, -0.6]])
        np.testing.assert_allclose(S**2, [150, 2])
        np.testing.assert_allclose(Vh[0], [0.6, 0.8])

    def test_a_positive_matrix_has_a_positive_first_pair(self):
        U, _, Vh = ss.svd([[2.0, 2, 1], [1, 2, 0]])
        np.testing.assert_allclose(Vh[0], [0.6047, 0.7648, 0.2222], 0, 1e-4)
        assert (U[:, 0] > 0).all()

    @pytest.mark.parametrize("shape", [(3, 5), (40, 40), (60, 30)])
    def test_drivers_agree(self, shape):
        for a in np.random.default_rng(0).standard_normal((20, *shape)):
            assert_same(ss.svd(a), compute_reference_svd(a))

    def test_a_repeated_value_has_one_basis(self):
        left, right = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 6, 6))).Q
        a = left * [5.0, 2, 2, 2, 1, 0.5] @ right.T
        U = ss.svd(a).U
        np.testing.assert_allclose(U[:, 1:4] @ U[:, 1:4].T, left[:, 1:4] @ left[:, 1:4].T, 0, 1e-14)
        np.testing.assert_allclose(U, compute_reference_svd(a).U, 0, 1e-13)

    def test_two_standardised_columns_always_give_the_same_axes(self):
        x = np.random.default_rng(11).standard_normal((200, 50, 2))
        Vh = ss.svd((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)).Vh
        np.testing.assert_allclose(abs(Vh), 0.5**0.5)
        raw = np.linalg.svd((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), False)
        np.testing.assert_allclose(ss.canonicalize(*raw).Vh, Vh, 0, 1e-9)
