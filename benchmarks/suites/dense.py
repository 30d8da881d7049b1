"""One dense matrix, from tiny to larger than memory."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, measure_peak_megabytes
from benchmarks.peers import create_dense_peers, create_gaussian


def _create_svd_flip_peer(a):
    from sklearn.utils.extmath import svd_flip

    def run_svd_flip():
        U, S, Vh = np.linalg.svd(a, full_matrices=False)
        return svd_flip(U, Vh), S

    return run_svd_flip


def _create_small_case(m, n):
    def prepare_contenders():
        a = create_gaussian(m, n)
        return partial(ss.svd, a), {"NumPy, svd_flip": _create_svd_flip_peer(a)}

    return LazyCase(f"{m} x {n}", prepare_contenders)


def _create_large_case(name, create_input, target, function="svd"):
    def prepare_contenders():
        a = create_input()
        options = {"full_matrices": False} if function == "svd" else {}
        return partial(getattr(ss, function), a), partial(
            create_dense_peers, function, a, **options
        )

    return LazyCase(
        name if function == "svd" else f"{function}, {name}", prepare_contenders, target
    )


def _create_decaying_matrix(m, n, decades):
    rotation = np.linalg.qr(create_gaussian(n, n, seed=1)).Q
    return create_gaussian(m, n) * np.logspace(0, -decades, n) @ rotation


def _create_low_rank_matrix(n, rank):
    return create_gaussian(n, rank) @ create_gaussian(rank, n, seed=1)


def _create_noisy_matrix(n, rank):
    return _create_low_rank_matrix(n, rank) + 0.1 * create_gaussian(n, n, seed=2)


def _prepare_full_svd(m, n):
    a = create_gaussian(m, n)
    return partial(ss.svd, a, full_matrices=True), partial(
        create_dense_peers, "svd", a, full_matrices=True
    )


def _create_symmetric_matrix(n):
    a = create_gaussian(n, n)
    return a + a.T


def _prepare_dask():
    import dask.array

    lazy = dask.array.from_array(create_gaussian(400_000, 50), chunks=(50_000, -1))
    peers = {"Dask": lambda: dask.compute(*dask.array.linalg.svd(lazy))}
    return lambda: ss.svd(lazy).U.compute(), peers


def _prepare_streaming():
    from sklearn.decomposition import IncrementalPCA

    blocks = np.split(create_gaussian(100_000, 50), 100)

    def run_streaming_svd():
        stream = ss.StreamingSVD()
        for block in blocks:
            stream.update(block)
        return stream.result()

    def run_incremental_pca():
        model = IncrementalPCA()
        for block in blocks:
            model.partial_fit(block)

    return run_streaming_svd, {"IncrementalPCA": run_incremental_pca}


def _measure_out_of_core(row_count):
    with tempfile.TemporaryDirectory() as directory:
        a, out = (
            np.lib.format.open_memmap(Path(directory, name), "w+", float, (row_count, 100))
            for name in ("a.npy", "U.npy")
        )
        block = create_gaussian(50_000, 100)
        for start in range(0, row_count, len(block)):
            a[start : start + len(block)] = block + start / row_count
        start = time.perf_counter()
        peak = measure_peak_megabytes(partial(ss.svd, a, out=out))
        return f"{time.perf_counter() - start:.1f} s, {peak:.0f} MB allocated"


def iter_cases():
    for m, n in (
        (3, 3),
        (5, 5),
        (10, 5),
        (8, 8),
        (12, 12),
        (20, 20),
        (30, 30),
        (50, 50),
        (200, 10),
    ):
        yield _create_small_case(m, n)
    yield _create_large_case("1,000,000 x 16", partial(create_gaussian, 1_000_000, 16), 3)
    yield _create_large_case("200,000 x 100", partial(create_gaussian, 200_000, 100), 2.5)
    yield _create_large_case(
        "100,000 x 100 over 8 decades", partial(_create_decaying_matrix, 100_000, 100, 8), 1
    )
    yield _create_large_case(
        "100,000 x 50 float32", partial(create_gaussian, 100_000, 50, dtype="f4"), 1
    )
    yield _create_large_case(
        "30 x 100,000 complex", partial(create_gaussian, 30, 100_000, dtype=complex), 1
    )
    yield _create_large_case("2,000 x 16", partial(create_gaussian, 2_000, 16), 1)
    yield _create_large_case("2,100 x 16", partial(create_gaussian, 2_100, 16), 1)
    yield _create_large_case("4,000 x 500", partial(create_gaussian, 4_000, 500), 1)
    yield _create_large_case("150 x 150", partial(create_gaussian, 150, 150), 1.4)
    yield _create_large_case("1,000 x 1,000", partial(create_gaussian, 1_000, 1_000), 1.4)
    yield _create_large_case(
        "1,000 x 1,000 over 8 decades", partial(_create_decaying_matrix, 1_000, 1_000, 8), 0.9
    )
    yield _create_large_case(
        "1,000 x 1,000 positive", lambda: np.abs(create_gaussian(1_000, 1_000)), 0.9
    )
    yield _create_large_case(
        "1,000 x 1,000 float32", partial(create_gaussian, 1_000, 1_000, dtype="f4"), 0.9
    )
    yield _create_large_case(
        "600 x 600 complex", partial(create_gaussian, 600, 600, dtype=complex), 1.4
    )
    for rank in (10, 100, 500):
        yield _create_large_case(
            f"1,000 x 1,000 of rank {rank}", partial(_create_low_rank_matrix, 1_000, rank), 0.9
        )
    yield _create_large_case(
        "1,000 x 1,000, rank 10 plus noise", partial(_create_noisy_matrix, 1_000, 10), 0.9
    )
    yield LazyCase("4,000 x 20 with full_matrices", partial(_prepare_full_svd, 4_000, 20), 0.9)
    yield LazyCase("1,500 x 400 with full_matrices", partial(_prepare_full_svd, 1_500, 400), 0.9)
    yield _create_large_case(
        "200,000 x 100", partial(create_gaussian, 200_000, 100), 2.5, "svdvals"
    )
    yield _create_large_case(
        "1,000 x 1,000", partial(create_gaussian, 1_000, 1_000), 1.4, "svdvals"
    )
    yield _create_large_case("1,000 x 1,000", partial(_create_symmetric_matrix, 1_000), 0.9, "eigh")
    yield LazyCase("Dask, 400,000 x 50 with U computed", _prepare_dask)
    yield LazyCase("StreamingSVD, 100 blocks of 1,000 x 50", _prepare_streaming)
    yield Metric("0.4 GB file to disk, 500,000 x 100", partial(_measure_out_of_core, 500_000))
    yield Metric("4 GB file to disk, 5,000,000 x 100", partial(_measure_out_of_core, 5_000_000))
