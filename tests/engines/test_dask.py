"""Dask input: any chunking, a lazy U, and a real cluster on loopback."""

import os

import numpy as np
import pytest

import steadysvd as ss
from tests.agreement import assert_accurate, assert_same, compute_reference_svd
from tests.engines.test_tall import SPECTRA, build_with_spectrum

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.mark.parametrize("chunks", [(1000, -1), (777, 5), ((5, 0, 2995), -1), (-1, -1)])
@pytest.mark.parametrize("spectrum", ["flat", "graded", "repeated"])
def test_the_answer_does_not_depend_on_the_chunks(chunks, spectrum):
    a = build_with_spectrum(3000, SPECTRA[spectrum], dtype=complex)
    lazy, expected = da.from_array(a, chunks=chunks), compute_reference_svd(a)
    result = ss.svd(lazy)
    assert isinstance(result.U, da.Array)
    assert result.engine == "tall"
    assert_same(result, expected)
    assert_accurate(a, result)
    assert_same(ss.svd(lazy, k=2), expected)
    assert_same(ss.svd(lazy.T, k=5), compute_reference_svd(a.T))
    np.testing.assert_allclose(ss.svdvals(lazy), SPECTRA[spectrum], 0, 2e-14)


def test_top_k_of_a_square_array_chunked_both_ways():
    a = build_with_spectrum(400, 0.9 ** np.arange(400))
    result = ss.svd(da.from_array(a, chunks=(150, 130)), k=4)
    assert isinstance(result.U, da.Array)
    np.testing.assert_allclose(result.U, compute_reference_svd(a).U[:, :4], 0, 1e-9)


def test_small_batched_integer_and_filtered_arrays():
    a = np.arange(24).reshape(2, 4, 3)
    assert isinstance(ss.svd(da.from_array(a)).U, da.Array)
    lazy = da.from_array(a.reshape(8, 3), chunks=(3, 3))
    assert_same(
        ss.svd(lazy[lazy[:, 0] > 0]), compute_reference_svd(a.reshape(8, 3)[1:].astype(float))
    )


def test_u_can_be_written_out():
    a = build_with_spectrum(3000, SPECTRA["mild"])
    out = np.empty(a.shape)
    ss.svd(da.from_array(a, chunks=(700, -1)), out=out)
    np.testing.assert_allclose(out, compute_reference_svd(a).U, 0, 1e-12)


def test_an_infinity_is_named():
    a = np.ones((5000, 4))
    a[4321, 2] = np.inf
    with pytest.raises(ValueError, match=r"\(4321, 2\) is inf"):
        ss.svd(da.from_array(a, chunks=(1000, 2)))


def test_a_cluster_that_loses_a_worker_gives_the_same_answer(tmp_path):
    a = build_with_spectrum(8000, SPECTRA["past the rank"])
    marker = tmp_path / "worker-lost"

    def die_once(block, block_id=None):
        if block_id == (5, 0) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    lazy = da.from_array(a, chunks=(1000, -1)).map_blocks(die_once, meta=np.empty((0, 0)))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        result = ss.svd(lazy)
        assert marker.exists()
        assert_same(result, compute_reference_svd(a))
