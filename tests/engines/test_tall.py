"""Long matrices block by block: in memory, on disk and streamed."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

import steadysvd as ss
from steadysvd._engines.tall.row_summary import summarize_rows
from tests.agreement import adjoint, assert_accurate, assert_same, compute_reference_svd
from tests.families import iter_families


def build_with_spectrum(height, values, seed=0, dtype=float):
    rng = np.random.default_rng(seed)

    def draw_basis(m, n):
        x = rng.standard_normal((m, n))
        return np.linalg.qr(x + 1j * rng.standard_normal((m, n)) if dtype is complex else x)[0]

    return draw_basis(height, len(values)) * values @ draw_basis(len(values), len(values))


SPECTRA = {
    "flat": np.linspace(2, 1, 12),
    "mild": np.logspace(0, -1.4, 12),
    "graded": np.logspace(0, -11, 12),
    "past the rank": np.r_[np.logspace(0, -6, 7), np.zeros(5)],
    "repeated": np.array([3, 3, 3, 2, 1, 1, 1e-5, 1e-5, 1e-5, 0, 0, 0]),
}


def test_families_stretched_to_many_rows_match_the_dense_result():
    engines = []
    for name, a in iter_families(0):
        if max(a.shape) <= 36:
            long = np.tile(a, (9000 // a.size + 40, 1))
            result = ss.svd(long, engine="tall")
            assert_same(result, compute_reference_svd(long), name)
            assert_accurate(long, result, name)
            engines.append(result.engine)
    assert engines.count("tall") > 0.95 * len(engines)


def test_families_as_they_are_match_the_dense_result():
    for name, a in iter_families(1):
        k = (min(a.shape) + 1) // 2
        assert_same(ss.svd(a, k=k, engine="tall"), compute_reference_svd(a), name)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("wide", [False, True])
def test_known_spectra_at_every_k(spectrum, dtype, wide):
    a = build_with_spectrum(9000, SPECTRA[spectrum], dtype=dtype)
    a = a.T if wide else a
    expected = compute_reference_svd(a)
    assert_accurate(a, ss.svd(a))
    assert_accurate(a, ss.svd(a, engine="tall"))
    for k in (1, 2, 5, 7, 10, 12):
        result = ss.svd(a, k=k)
        assert result.engine == "tall"
        assert_same(result, expected, k)
        np.testing.assert_allclose(ss.svdvals(a, k=k), SPECTRA[spectrum][:k], 0, 2e-14)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e170, 1e300])
def test_extreme_scales(scale):
    a = build_with_spectrum(9000, SPECTRA["mild"])
    result, expected = ss.svd(a * scale, engine="tall"), compute_reference_svd(a)
    assert result.engine == "tall"
    np.testing.assert_allclose(result.S / scale, SPECTRA["mild"], 1e-12)
    np.testing.assert_allclose(result.U, expected.U, 0, 1e-12)


def test_small_values_of_badly_scaled_columns_keep_their_digits():
    a = np.vander(np.linspace(1, 40, 50), 7)
    with mpmath.workdps(60):
        exact = [float(value) for value in mpmath.svd_r(mpmath.matrix(a), compute_uv=False)]
    np.testing.assert_allclose(ss.svdvals(np.tile(a, (400, 1))) / 20, exact, 1e-9)


def test_single_precision_gets_the_decisions_of_double():
    a = np.eye(8, dtype=np.float32)[np.arange(40_000) % 8]
    result = ss.svd(a, engine="tall")
    assert result.U.dtype == result.S.dtype == np.float32
    np.testing.assert_allclose(result.Vh, np.eye(8), 0, 1e-6)
    assert set(result.diagnostics.kind) == {"cluster"}


def test_the_thread_count_changes_no_bit():
    a = build_with_spectrum(30_000, SPECTRA["graded"])
    for one, many in zip(*(ss.svd(a, engine="tall", workers=n) for n in (1, 3)), strict=True):
        np.testing.assert_array_equal(one, many)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_nan_is_named(transposed):
    a = np.ones((20_000, 8))
    a[12_345, 3] = np.nan
    with pytest.raises(ValueError, match=r"\(3, 12345\)" if transposed else r"\(12345, 3\)"):
        ss.svd(a.T if transposed else a, engine="tall")


def test_a_file_is_decomposed_to_disk_without_being_held(tmp_path):
    a = build_with_spectrum(300_000, SPECTRA["past the rank"])
    np.save(tmp_path / "a.npy", a)
    expected = ss.svd(a, engine="tall")
    out = np.lib.format.open_memmap(tmp_path / "U.npy", "w+", float, a.shape)
    tracemalloc.start()
    result = ss.svd(np.load(tmp_path / "a.npy", mmap_mode="r"), out=out, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 5
    assert result.U is out
    np.testing.assert_array_equal(out, expected.U)


def test_out_is_checked(tmp_path):
    a = np.arange(12.0).reshape(4, 3)
    np.testing.assert_array_equal(ss.svd(a, k=2, out=np.empty((4, 2))).U, ss.svd(a, k=2).U)
    with pytest.raises(ValueError, match=r"shape \(4, 3\)"):
        ss.svd(a, out=np.empty((4, 2)))
    with pytest.raises(ValueError, match="overlaps"):
        ss.svd(a, out=a)
    np.save(tmp_path / "a.npy", a)
    first, second = (np.load(tmp_path / "a.npy", mmap_mode=mode) for mode in ("r", "r+"))
    with pytest.raises(ValueError, match="overlaps"):
        ss.svd(first, out=second)


@pytest.mark.parametrize("repeats", [2, 5000])
def test_centring_survives_a_huge_mean_a_trend_and_merging(repeats):
    signs = np.repeat(linalg.hadamard(4)[:, 1:], repeats, axis=0)
    a = np.c_[signs * [3, 2, 2.0**-20] + 1e9, np.full(len(signs), 0.1)]
    cut = len(a) // 3
    parts = [summarize_rows(part, centred=True) for part in (a[:cut], a[cut:])]
    for summary in (summarize_rows(a, centred=True), parts[0].merge(parts[1])):
        lengths = np.linalg.norm(summary.factor, axis=0) / np.sqrt(len(a))
        np.testing.assert_allclose(lengths, [3, 2, 2.0**-20, 0], 1e-13)
        np.testing.assert_array_equal(summary.mean, [1e9, 1e9, 1e9, 0.1])


@pytest.mark.parametrize("spectrum", ["graded", "repeated"])
@pytest.mark.parametrize("dtype", [float, complex])
@given(cuts=st.lists(st.integers(0, 2000), max_size=6))
def test_streaming_is_exact_however_the_rows_are_cut(spectrum, dtype, cuts):
    a = build_with_spectrum(2000, SPECTRA[spectrum], dtype=dtype)
    streams = ss.StreamingSVD(), ss.StreamingSVD()
    for index, block in enumerate(np.split(a, sorted(cuts))):
        streams[index % 2].update(block)
    result = streams[0].merge(streams[1]).result()
    assert result.U is None
    np.testing.assert_allclose(result.S, SPECTRA[spectrum], 0, 2e-14)
    np.testing.assert_allclose(result.Vh, ss.StreamingSVD().update(a).result().Vh, 0, 1e-3)


def test_streaming_orients_v_as_eigh_does():
    a = build_with_spectrum(50, np.arange(6.0, 0, -1), dtype=complex)
    stream = ss.StreamingSVD(k=4)
    for row in a:
        stream.update(row)
    vectors = ss.eigh(adjoint(a) @ a, k=4).eigenvectors
    np.testing.assert_allclose(stream.result().Vh, adjoint(vectors[:, ::-1]), 0, 1e-12)
    assert stream.count == 50


def test_streaming_rejects_bad_rows_and_keeps_its_state():
    stream = ss.StreamingSVD().update(sparse.eye_array(2, dtype=np.float32))
    with pytest.raises(ValueError, match="3 columns"):
        stream.update(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"\(0, 1\) is inf"):
        stream.update([1, np.inf])
    assert stream.result().S.tolist() == [1, 1]
    assert stream.result().Vh.dtype == np.float32
    with pytest.raises(ValueError, match="no rows"):
        ss.StreamingSVD().result()
    with pytest.raises(ValueError, match="k is 2"):
        ss.StreamingSVD(k=2).update([1, 2, 3]).result()


@pytest.mark.parametrize("repeats", [1, 4, 1600])
def test_the_longley_values_keep_their_digits(shared_data, repeats):
    table = np.loadtxt(next(shared_data.rglob("longley.csv")), delimiter=",", skiprows=1)
    design = np.tile(np.c_[np.ones(16), table[:, -6:]], (repeats, 1))
    exact = [1.663668227889e6, 8.389957794622e4, 3.407197376096e3, 1.582643681004e3]
    exact += [41.69360109707, 3.648093794806, 3.423709062102e-4]
    for values in (ss.svdvals(design), ss.svd(design).S):
        np.testing.assert_allclose(values / np.sqrt(repeats), exact, 2e-11)
