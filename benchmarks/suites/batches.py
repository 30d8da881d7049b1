"""Batches of small matrices."""

from functools import partial
from pathlib import Path

import numpy as np

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, measure_peak_megabytes
from benchmarks.peers import create_dense_peers, create_gaussian

RECORDING_PATH = Path(__file__).parents[3] / "shared/data/audio/real_kinect4/mixture.wav"

SVD_TARGETS = [
    ((100_000, 2, 2), "float64", 10),
    ((100_000, 3, 3), "float64", 10),
    ((1_000_000, 3, 3), "float64", 10),
    ((50_000, 4, 4), "float64", 8),
    ((10_000, 8, 8), "float64", 4),
    ((2_000, 16, 16), "float64", 2),
    ((500, 32, 32), "float64", 1),
    ((400, 33, 33), "float64", 1),
    ((100, 64, 64), "float64", 1),
    ((30, 128, 128), "float64", 1),
    ((100_000, 3, 3), "float32", 12),
    ((10_000, 8, 8), "float32", 5),
    ((20_000, 4, 4), "complex128", 8),
    ((5_000, 8, 8), "complex128", 3),
    ((20_000, 4, 4), "complex64", 1),
    ((50_000, 5, 3), "float64", 8),
    ((50_000, 3, 7), "float64", 8),
    ((5_000, 20, 8), "float64", 4),
    ((5_000, 100, 3), "float64", 2),
    ((513, 4, 200), "complex128", 2),
    ((2, 3, 3), "float64", 1),
    ((50, 3, 3), "float64", 1),
    ((2, 20, 20), "float64", 1),
    ((50, 20, 20), "float64", 1),
]


def _create_svd_case(name, create_input, target):
    def prepare_contenders():
        a = create_input()
        return partial(ss.svd, a), partial(create_dense_peers, "svd", a, full_matrices=False)

    return LazyCase(name, prepare_contenders, target)


def _create_function_case(function, shape, dtype, target):
    def prepare_contenders():
        a = create_gaussian(*shape, dtype=dtype)
        a = a + a.conj().mT if function == "eigh" else a
        return partial(getattr(ss, function), a), partial(create_dense_peers, function, a)

    return LazyCase(f"{function}, {_format_shape(shape)} {dtype}", prepare_contenders, target)


def _format_shape(shape):
    return f"{shape[0]:,} of {shape[1]} x {shape[2]}"


def _create_low_rank_batch(batch_size, n):
    return create_gaussian(batch_size, n, n // 2 + 1) @ create_gaussian(
        batch_size, n // 2 + 1, n, seed=1
    )


def _create_symmetric_batch(batch_size, n):
    a = create_gaussian(batch_size, n, n)
    return a + a.mT


def _compute_recorded_covariances():
    """Return the covariance of each segment of 16 frames, in each frequency bin."""
    import soundfile

    spectra = ss.audio.stft(soundfile.read(RECORDING_PATH)[0], 1024).astype(complex)
    bin_count, channel_count, frame_count = spectra.shape
    segments = (
        spectra[..., : frame_count - frame_count % 16]
        .reshape(bin_count, channel_count, -1, 16)
        .swapaxes(1, 2)
    )
    return segments @ segments.conj().mT


def _measure_memory():
    a = create_gaussian(1_000_000, 3, 3)
    output_megabytes = sum(part.nbytes for part in ss.svd(a)) / 1e6
    return f"{measure_peak_megabytes(partial(ss.svd, a)) - output_megabytes:.1f} MB"


def iter_cases():
    for shape, dtype, target in SVD_TARGETS:
        yield _create_svd_case(
            f"{_format_shape(shape)} {dtype}", partial(create_gaussian, *shape, dtype=dtype), target
        )
    for batch_size, n in ((50_000, 3), (10_000, 8)):
        yield _create_svd_case(
            f"{_format_shape((batch_size, n, n))} rank-deficient",
            partial(_create_low_rank_batch, batch_size, n),
            3,
        )
        yield _create_svd_case(
            f"{_format_shape((batch_size, n, n))} symmetric",
            partial(_create_symmetric_batch, batch_size, n),
            3,
        )
    yield _create_svd_case(
        "50,000 of 4 x 4 orthogonal", lambda: np.linalg.qr(create_gaussian(50_000, 4, 4)).Q, 3
    )
    yield _create_svd_case(
        "50,000 of 4 x 4 in Fortran order",
        lambda: np.asfortranarray(create_gaussian(50_000, 4, 4)),
        8,
    )
    if RECORDING_PATH.exists():
        yield _create_svd_case(
            "4 x 4 complex covariances of a recording", _compute_recorded_covariances, 8
        )
    yield _create_function_case("svdvals", (100_000, 3, 3), "float64", 2)
    yield _create_function_case("svdvals", (2_000, 16, 16), "float64", 1)
    yield _create_function_case("svdvals", (500, 32, 32), "float64", 1)
    yield _create_function_case("eigh", (100_000, 3, 3), "float64", 5)
    yield _create_function_case("eigh", (50_000, 4, 4), "float64", 5)
    yield _create_function_case("eigh", (5_000, 8, 8), "complex128", 2)
    yield _create_function_case("eigh", (2_000, 16, 16), "float64", 1)
    yield _create_function_case("eigh", (500, 32, 32), "float64", 1)
    yield Metric("memory beyond the outputs, 1,000,000 of 3 x 3", _measure_memory)
