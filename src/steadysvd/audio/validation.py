"""Validation of the beamformer's arguments."""

import math
from typing import Any, Protocol

import numpy as np
from scipy.fft import next_fast_len

from steadysvd._core.options import validate_integer, validate_real
from steadysvd._core.validation import as_numeric_array, check_finite
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, DType, iter_slices

MAX_MIC_COUNT = 256
_SAMPLES_PER_TASK = 1 << 16


class SampleSource(Protocol):
    """An array ``(samples, microphones)``, or an open sound file that is sliced like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    def __getitem__(self, sample_slice: slice, /) -> Array: ...


def is_sound_file(value: Any) -> bool:
    """Return whether ``value`` is an open sound file, which checks its samples as it reads."""
    return hasattr(value, "sample_rate")


def as_signal(value: Any, name: str) -> Array:
    """Return ``value`` as real samples of one or more channels. They may be NaN or infinite."""
    signal = as_numeric_array(value, name)
    if signal.dtype.kind == "c":
        raise TypeError(f"{name} must hold real samples, not {signal.dtype}")
    if signal.ndim not in (1, 2):
        raise ValueError(f"{name} must have the shape (samples, microphones), not {signal.shape}")
    return signal


def as_recording(value: Any, name: str) -> SampleSource:
    """Return ``value`` as the samples of two or more microphones."""
    recording: SampleSource = value if is_sound_file(value) else as_signal(value, name)
    sample_count, mic_count = (*recording.shape, 1)[:2]
    if mic_count > MAX_MIC_COUNT or 0 < sample_count < mic_count:
        hint = ": its axes seem to be swapped" if sample_count < mic_count else ""
        raise ValueError(
            f"{name} has shape {recording.shape}, but must be (samples, microphones) "
            f"with at most {MAX_MIC_COUNT} microphones{hint}"
        )
    if mic_count < 2:
        raise ValueError(f"{name} is mono, and beamforming needs at least two microphones")
    if not sample_count:
        raise ValueError(f"{name} has no samples")
    return recording


def compute_finite_peak(signal: Array, name: str) -> float:
    """Return the maximum absolute sample. Raise ``ValueError`` if a sample is not finite."""
    chunks = (signal[chunk_slice] for chunk_slice in iter_slices(len(signal), _SAMPLES_PER_TASK))
    extremes = parallel.map_threads(lambda chunk: (chunk.min(), chunk.max()), chunks)
    peak = float(abs(np.array(extremes, float)).max(initial=0))
    if not math.isfinite(peak):
        check_finite(signal, name)
    return peak


def validate_sample_rate(sample_rate: Any) -> float:
    if not 100 <= validate_real(sample_rate, "sample_rate") <= 1e6:
        raise ValueError(f"sample_rate must be from 100 to 1,000,000 Hz, not {sample_rate}")
    return float(sample_rate)


def validate_time_constants(memory: Any, lookahead: Any) -> tuple[float, float]:
    if not validate_real(memory, "memory") >= 0.01:
        raise ValueError(f"memory must be at least 0.01 seconds, not {memory}")
    if not 0 <= validate_real(lookahead, "lookahead") <= 10:
        raise ValueError(f"lookahead must be from 0 to 10 seconds, not {lookahead}")
    return float(memory), float(lookahead)


def validate_reference_mic(reference_mic: Any, mic_count: int) -> int:
    if validate_integer(reference_mic, "reference_mic", 0) >= mic_count:
        raise ValueError(
            f"reference_mic is {reference_mic}, but the microphones are 0 to {mic_count - 1}"
        )
    return int(reference_mic)


def validate_loading(loading: Any) -> float:
    if not 0 <= validate_real(loading, "loading") <= 1e6:
        raise ValueError(f"loading must be from 0 to 1e6, not {loading}")
    return float(loading)


def validate_mask(mask: Any, frame_length: int | None) -> Array:
    mask = as_numeric_array(mask, "mask")
    if mask.ndim != 2 or len(mask) < 2 or not mask.size:
        raise ValueError(f"mask must have the shape (bins, frames), not {mask.shape}")
    implied_length = 2 * len(mask) - 2
    if implied_length != (next_fast_len(implied_length) if frame_length is None else frame_length):
        raise ValueError(
            f"mask has shape {mask.shape}, and {len(mask)} bins imply frames of {implied_length} "
            f"samples: it must be (bins, frames); if it is, pass frame={implied_length}"
        )
    if mask.dtype.kind == "c" or not 0 <= mask.min() <= mask.max() <= 1:
        raise ValueError("mask must hold the target's fraction of each cell, from 0 to 1")
    return mask
