"""Detection of frames in which a channel is muted, stuck at one value, or only dither.

Such frames hold neither the noise nor the target, so they are excluded from every covariance.
"""

from typing import NamedTuple

import numpy as np

from steadysvd._core.validation import get_result_dtype
from steadysvd._kernels.beams import compute_min_peak_to_peak
from steadysvd._utils.arrays import Array, as_kernel_array
from steadysvd.audio.framing import Framing

_PROBE_COUNT, _PROBE_SECONDS, _MIN_PROBE_LENGTH = 5, 0.002, 24
#: An amplitude this far below the channel's maximum (60 dB) is always muted.
MUTED_RATIO = 1e-3
#: An amplitude 35 dB below the maximum is muted if no frame lies in the 20 dB above it. A real
#: noise floor has no such gap, because reverberation decays through every level.
_ISOLATED_RATIO, _GAP_RATIO = 10 ** (-35 / 20), 10.0


class MuteStatus(NamedTuple):
    #: ``(microphones,)``: channels that are muted in most frames in which another is not.
    dead_channels: Array
    #: ``(frames, microphones)``: temporary muting, of channels that are not dead.
    dropouts: Array
    #: ``(frames,)``: frames without a dropout.
    valid_frames: Array


def measure_amplitudes(
    samples: Array, framing: Framing, first_index: int, frame_count: int
) -> Array:
    """Return the amplitude of the quietest part of each frame, ``(frames, microphones)``.

    Frame 0 starts at ``samples[first_index]``. The minimum over short probes also detects a frame
    that is only partly muted, and peak-to-peak amplitudes ignore constant offsets.
    """
    length = max(round(_PROBE_SECONDS * framing.sample_rate), _MIN_PROBE_LENGTH)
    offsets = np.arange(_PROBE_COUNT) * (framing.frame_length - length) // (_PROBE_COUNT - 1)
    starts = first_index + framing.hop * np.arange(frame_count)[:, None] + offsets
    starts = starts.clip(0, max(len(samples) - length, 0))
    out = np.empty((frame_count, samples.shape[1]))
    samples = as_kernel_array(samples, get_result_dtype(samples.dtype))
    compute_min_peak_to_peak(samples, starts, length, out)
    return out


def detect_muting(amplitudes: Array, min_thresholds: Array | float = 0.0) -> MuteStatus:
    """Classify the ``amplitudes`` of :func:`measure_amplitudes`."""
    ascending = np.sort(amplitudes, axis=0)
    lower, upper, maximum = ascending[:-1], ascending[1:], ascending[-1]
    is_isolated = (lower <= upper / _GAP_RATIO) & (lower <= _ISOLATED_RATIO * maximum)
    thresholds = np.maximum(lower.max(axis=0, where=is_isolated, initial=0), MUTED_RATIO * maximum)
    muted = amplitudes <= np.maximum(thresholds, min_thresholds)

    active_frames = ~muted.all(axis=1)
    dead_channels = 2 * muted[active_frames].sum(axis=0) > active_frames.sum()
    if dead_channels.all():
        dead_channels[:] = False
    dropouts = muted & ~dead_channels
    return MuteStatus(dead_channels, dropouts, ~dropouts.any(axis=1))
