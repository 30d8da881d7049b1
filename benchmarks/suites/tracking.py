"""Tracking against NumPy's SVD without alignment, and rolling PCA against a loop."""

from functools import partial

import numpy as np

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, measure_peak_megabytes
from benchmarks.peers import create_gaussian

SEQUENCE_SHAPES = (
    (20, 4, 4),
    (20_000, 2, 2),
    (2000, 16, 16),
    (60, 64, 64),
    (4, 300, 300),
    (20, 2000, 20),
)
WINDOW_SHAPES = (1000, 250, 10), (500, 60, 5), (300, 500, 30), (100, 500, 100), (50, 60, 500)


def create_smooth_sequence(frame_count, m, n, dtype=float):
    """Return a sequence of matrices that changes by 1% per frame."""
    angles = 0.01 * np.arange(frame_count)[:, None, None]
    first, second = create_gaussian(2, m, n, dtype=dtype)
    return (np.cos(angles) * first + np.sin(angles) * second).astype(dtype)


def create_low_rank_sequence(frame_count, n, rank):
    left = create_smooth_sequence(frame_count, n, rank)
    return left @ create_smooth_sequence(frame_count, rank, n)


def create_clustered_sequence(frame_count, n):
    """Return a sequence with two singular values, each of multiplicity ``n / 2``."""
    sequence = create_smooth_sequence(frame_count, n, n)
    left, right = (np.linalg.qr(np.eye(n) * 3 * n**0.5 + a).Q for a in (sequence, sequence.mT))
    return left * np.repeat([2.0, 1.0], n // 2) @ right


def _prepare_track(create_input, **options):
    sequence = create_input()
    numpy_call = partial(np.linalg.svd, sequence, full_matrices=False)
    return partial(ss.track, sequence, **options), {"NumPy": numpy_call}


def _prepare_tracker(*shape, dtype=float):
    frames = create_smooth_sequence(50, shape[0] * shape[1], shape[2], dtype).reshape(50, *shape)
    frames = frames if shape[0] > 1 else frames[:, 0]
    tracker = ss.Tracker()

    def run_numpy_with_sign_alignment():
        previous = None
        for frame in frames:
            U, _, Vh = np.linalg.svd(frame, full_matrices=False)
            if previous is not None:
                phases = np.sign(np.vecdot(Vh, previous))
                U, Vh = U * phases.conj()[..., None, :], Vh * phases[..., None]
            previous = Vh

    peers = {"NumPy, then signs": run_numpy_with_sign_alignment}
    return lambda: [tracker.update(frame) for frame in frames], peers


def _create_factor_model(row_count, column_count):
    signal = create_gaussian(row_count, 3, seed=1) @ create_gaussian(3, column_count, seed=2)
    return signal + 0.3 * create_gaussian(row_count, column_count)


def _prepare_rolling_pca(window_count, window, column_count, expanding=False):
    from sklearn.decomposition import PCA

    x = _create_factor_model(window_count + window - 1, column_count)

    def fit_each_window():
        stops = range(window, len(x) + 1)
        return [
            PCA(3).fit(x[0 if expanding else stop - window : stop]).components_ for stop in stops
        ]

    our_call = partial(ss.rolling_pca, x, window, k=3, expanding=expanding)
    return our_call, {"scikit-learn loop": fit_each_window}


def _measure_rolling_memory():
    x = _create_factor_model(100_000, 10)
    return f"{measure_peak_megabytes(partial(ss.rolling_pca, x, 1000, k=1)):.0f} MB"


def iter_cases():
    for dtype in (float, complex):
        kind = "complex" if dtype is complex else "real"
        create_input = partial(create_smooth_sequence, 20_000, 4, 4, dtype)
        yield LazyCase(f"track 20,000 of 4 x 4, {kind}", partial(_prepare_track, create_input), 3)
        yield LazyCase(
            f"track 20,000 of 4 x 4, {kind}, match",
            partial(_prepare_track, create_input, match=True),
            3,
        )
    for frame_count, m, n in SEQUENCE_SHAPES:
        yield LazyCase(
            f"track {frame_count:,} of {m} x {n}",
            partial(_prepare_track, partial(create_smooth_sequence, frame_count, m, n)),
        )
    create_input = partial(create_smooth_sequence, 4, 300, 300)
    yield LazyCase("track 4 of 300 x 300, match", partial(_prepare_track, create_input, match=True))
    for frame_count, n in ((3000, 8), (300, 32), (10, 200)):
        prefix = f"track {frame_count:,} of {n} x {n}"
        yield LazyCase(
            f"{prefix}, rank 2",
            partial(_prepare_track, partial(create_low_rank_sequence, frame_count, n, 2)),
        )
        yield LazyCase(
            f"{prefix}, two clusters",
            partial(_prepare_track, partial(create_clustered_sequence, frame_count, n)),
        )

    yield LazyCase("Tracker, 50 updates of 4 x 4", partial(_prepare_tracker, 1, 4, 4))
    prepare_bins = partial(_prepare_tracker, 257, 4, 4, dtype=complex)
    yield LazyCase("Tracker, 50 updates of 257 bins of 4 x 4, complex", prepare_bins)

    for window_count, window, column_count in WINDOW_SHAPES:
        name = f"rolling PCA, {window_count:,} windows of {window} x {column_count}"
        yield LazyCase(name, partial(_prepare_rolling_pca, window_count, window, column_count), 20)
    expanding = partial(_prepare_rolling_pca, 1000, 250, 10, expanding=True)
    yield LazyCase("expanding PCA, 1,000 windows from 250 x 10", expanding, 20)
    yield Metric("rolling PCA of 100,000 x 10 (8 MB), k = 1: peak memory", _measure_rolling_memory)
