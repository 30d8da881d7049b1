"""Spatial covariances ``(bins, microphones, microphones)`` and their accumulation."""

from typing import NamedTuple

import numpy as np

from steadysvd._core.validation import get_result_dtype
from steadysvd._kernels.beams import add_outer_products
from steadysvd._kernels.lanes import SIMD_WIDTH
from steadysvd._utils import parallel
from steadysvd._utils.arrays import (
    COMPLEX64,
    COMPLEX128,
    FLOAT64,
    Array,
    as_kernel_array,
    iter_slices,
)

ENTRIES_PER_TASK = 1 << 15


class Covariances(NamedTuple):
    """The statistics from which one set of weights is computed."""

    target: Array
    noise: Array
    #: ``(microphones,)``: channels that the weights must not use.
    dead_channels: Array
    #: The maximum factor by which the Wiener filter multiplies ``noise``.
    oversubtraction: float
    #: ``(bins,)``: for a blind estimate, the confidence from 0 to 1 that ``noise`` is not speech.
    confidence: Array | None = None


class CovarianceAccumulator:
    """A weighted mean of ``y y^H`` to which frames are added incrementally."""

    def __init__(self, bin_count: int, mic_count: int) -> None:
        self._sums = np.zeros((bin_count, mic_count, mic_count), COMPLEX128)
        self.total_weights = np.zeros(bin_count)

    def add_frames(self, spectra: Array, weights: Array | None = None) -> None:
        """Add ``spectra`` (bins, microphones, frames) with ``weights`` (bins, frames) or 1."""
        frames = as_frame_major(spectra)
        cells = np.empty((0, 0)) if weights is None else as_kernel_array(weights.T, FLOAT64)
        parallel.map_threads(
            lambda bins: add_outer_products(frames, cells, bins.start, self._sums[bins]),
            split_bins(len(spectra), frames.size // 4),
        )
        self.total_weights += len(frames) if weights is None else cells.sum(axis=0)

    def add_selected_frames(self, spectra: Array, selected: Array) -> None:
        """Add the frames at which the boolean array ``selected`` is true, without copying them."""
        padded = np.concatenate([[False], selected, [False]])
        boundaries = np.flatnonzero(padded[1:] != padded[:-1])
        for start, stop in boundaries.reshape(-1, 2):
            self.add_frames(spectra[..., start:stop])

    def scale_weights(self, factor: float) -> None:
        """Multiply the weights of all frames added so far by ``factor``."""
        self.total_weights *= factor
        self._sums.view(FLOAT64)[...] *= factor

    def compute_mean(self) -> Array:
        """Return the covariances; they are zero in bins without weight."""
        divisors = np.where(self.total_weights > 0, self.total_weights, 1)
        return (self._sums.view(FLOAT64) / divisors[:, None, None]).view(COMPLEX128)


def compute_covariance(spectra: Array, weights: Array | None = None) -> Array:
    """Return the mean of ``y y^H`` over the frames, with ``weights`` (bins, frames) or 1."""
    accumulator = CovarianceAccumulator(*spectra.shape[:2])
    accumulator.add_frames(spectra, weights)
    return accumulator.compute_mean()


def get_channel_powers(covariances: Array) -> Array:
    """Return a view ``(bins, microphones)`` of the diagonals."""
    return np.einsum("kii->ki", covariances).real


def compute_traces(covariances: Array) -> Array:
    return np.einsum("kii->k", covariances).real


def divide_or_fill(numerator: Array, denominator: Array, fill_value: float = 0.0) -> Array:
    """Return the quotient where ``denominator`` is positive, and ``fill_value`` elsewhere."""
    is_positive = denominator > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), fill_value)


def select_frames(spectra: Array, selected: Array) -> Array:
    """Return the frames at which ``selected`` is true, in the layout that kernels read."""
    indices = np.flatnonzero(selected)
    if len(indices) and indices[-1] - indices[0] < len(indices):  # consecutive: no copy
        return spectra[..., indices[0] : indices[-1] + 1]
    return spectra.T[indices].T


def as_frame_major(spectra: Array) -> Array:
    """Return ``spectra`` as a contiguous complex array ``(frames, microphones, bins)``."""
    return as_kernel_array(spectra.T, np.result_type(get_result_dtype(spectra.dtype), COMPLEX64))


def split_bins(bin_count: int, entry_count: int) -> list[slice]:
    """Return an even number of equal slices of bins, or one if ``entry_count`` is small."""
    task_count = 2 * round(entry_count / ENTRIES_PER_TASK / 2 + 0.25) or 1
    chunk_size = max(1, -(-bin_count // task_count))
    return list(iter_slices(bin_count, chunk_size + -chunk_size % SIMD_WIDTH))
