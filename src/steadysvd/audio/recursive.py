"""Covariances of the recent past, for online beamforming."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array, adjoint, iter_slices
from steadysvd.audio import presence
from steadysvd.audio.covariances import (
    CovarianceAccumulator,
    Covariances,
    compute_traces,
    divide_or_fill,
    select_frames,
)
from steadysvd.audio.framing import Framing
from steadysvd.audio.muting import MuteStatus, detect_muting
from steadysvd.audio.mvdr import (
    ONLINE_OVERSUBTRACTION,
    solve_channel_regression,
)
from steadysvd.audio.noise_sample import MeasuredNoise
from steadysvd.audio.presence import NoiseEstimate
from steadysvd.audio.spectrogram import FrameBlock

DEFAULT_MEMORY, DEFAULT_LOOKAHEAD = 1.0, 0.5
FRAMES_PER_UPDATE = 2
#: The lookahead, in updates, from which consecutive updates share their covariances.
_MIN_SHARING_LOOKAHEAD = 3
#: Time constants in seconds: of the noise covariance from a mask, and of the confidence in a
#: blind estimate that is held while the talker does not pause.
_NOISE_MEMORY, _HOLD_MEMORY = 10.0, 30.0
#: A level this far (1.3 dB) below a held noise floor shows that it was not the floor.
_HOLD_TOLERANCE = 0.3
#: The blind estimate is repeated when this fraction of the window is new, and at most this often.
_ESTIMATION_FRACTION, _MIN_ESTIMATION_SECONDS = 0.2, 0.25


class Update(NamedTuple):
    """Consecutive frames, and the covariances from which to compute their weights."""

    spectra: Array
    #: ``(frames, microphones)``: see :class:`MuteStatus`.
    dropouts: Array
    #: The same object as in the previous update, if they have not been recomputed.
    covariances: Covariances


def compute_latency(framing: Framing, lookahead: float) -> float:
    """Return the maximum delay in seconds from an input sample to its output."""
    hop_count = (_count_lookahead_updates(framing, lookahead) + 1) * FRAMES_PER_UPDATE
    return (framing.overlap_length + hop_count * framing.hop) / framing.sample_rate


def _count_lookahead_updates(framing: Framing, lookahead: float) -> int:
    return round(lookahead / (FRAMES_PER_UPDATE * framing.hop_seconds))


class RecursiveEstimator:
    """Covariances that decay over ``memory`` seconds and include ``lookahead`` seconds ahead."""

    def __init__(
        self,
        framing: Framing,
        mic_count: int,
        noise: MeasuredNoise | None,
        memory: float,
        lookahead: float,
    ) -> None:
        self._framing, self._memory, self._measured_noise = framing, memory, noise
        self._lookahead_count = _count_lookahead_updates(framing, lookahead)
        # With enough lookahead, an onset is in the covariances long before it is filtered, and
        # two updates can share them. That halves the number of eigendecompositions.
        self._updates_per_estimate = 2 if self._lookahead_count >= _MIN_SHARING_LOOKAHEAD else 1
        self._update_count = 0
        self._pending: deque[tuple[Array, Array]] = deque()
        self._window_size = max(framing.count_hops(presence.WINDOW_SECONDS), 2 * FRAMES_PER_UPDATE)
        self._amplitudes, self._is_interior = np.empty((0, mic_count)), np.empty(0, bool)
        self._dead_channels = np.zeros(mic_count, bool)
        self._signal = CovarianceAccumulator(framing.bin_count, mic_count)
        self._masked_noise: CovarianceAccumulator | None = None
        self._tracker = _NoiseTracker(framing, mic_count, self._window_size)

    def add_frames(self, block: FrameBlock, mask: Array | None = None) -> Iterator[Update]:
        """Add the next frames, and yield the updates whose lookahead is complete."""
        for frames in iter_slices(len(block.amplitudes), FRAMES_PER_UPDATE):
            spectra, window = block.spectra[..., frames], slice(-self._window_size, None)
            self._amplitudes = np.vstack([self._amplitudes, block.amplitudes[frames]])[window]
            self._is_interior = np.r_[self._is_interior, block.is_interior[frames]][window]
            status = detect_muting(self._amplitudes)
            self._update_statistics(spectra, status, None if mask is None else mask[:, frames])
            self._pending.append((spectra, status.dropouts[-spectra.shape[2] :]))
            if len(self._pending) > self._lookahead_count:
                if self._update_count % self._updates_per_estimate == 0:
                    self._covariances = self._compute_covariances()
                self._update_count += 1
                yield Update(*self._pending.popleft(), self._covariances)

    def flush_updates(self) -> Iterator[Update]:
        """Yield the frames whose lookahead extends past the end of the stream."""
        if self._pending:
            spectra, dropouts = zip(*self._pending, strict=True)
            yield Update(np.dstack(spectra), np.vstack(dropouts), self._compute_covariances())

    def _update_statistics(self, spectra: Array, status: MuteStatus, mask: Array | None) -> None:
        valid_frames = status.valid_frames & self._is_interior
        was_valid, is_valid = np.split(valid_frames, [-spectra.shape[2]])
        if mask is not None and self._masked_noise is None:
            self._masked_noise = CovarianceAccumulator(*spectra.shape[:2])
        if mask is None and self._measured_noise is None:
            self._tracker.add_frames(spectra, valid_frames)
        if mask is None and was_valid.any() and not is_valid.all():
            spectra, is_valid = self._fill_dropouts(spectra, status, is_valid)
        if not is_valid.any():
            return
        self._dead_channels = status.dead_channels
        seconds = is_valid.sum() * self._framing.hop_seconds
        # Dither at the start of a stream is recognised only when the signal begins.
        self._signal.scale_weights(math.exp(-seconds / self._memory) if was_valid.any() else 0)
        if mask is None or self._masked_noise is None:
            self._signal.add_frames(select_frames(spectra, is_valid))
        else:
            self._signal.add_frames(spectra, mask * is_valid)
            self._masked_noise.scale_weights(math.exp(-seconds / _NOISE_MEMORY))
            self._masked_noise.add_frames(spectra, (1 - mask) * is_valid)

    def _fill_dropouts(
        self, spectra: Array, status: MuteStatus, is_valid: Array
    ) -> tuple[Array, Array]:
        """Predict muted channels, so that the others' covariance keeps tracking the talker."""
        dropouts = status.dropouts[-len(is_valid) :].any(axis=0)
        channels = np.flatnonzero(~dropouts & ~status.dead_channels)
        if not dropouts.any() or not len(channels):
            return spectra, is_valid
        regression = solve_channel_regression(self._signal.compute_mean(), channels)
        predicted = (adjoint(regression) @ spectra).astype(spectra.dtype)
        return np.where(dropouts[:, None], predicted, spectra), np.ones_like(is_valid)

    def _compute_covariances(self) -> Covariances:
        signal, dead_channels = self._signal.compute_mean(), self._dead_channels
        if self._masked_noise is not None:
            noise = self._masked_noise.compute_mean()
            return Covariances(signal, noise, dead_channels, ONLINE_OVERSUBTRACTION)
        if self._measured_noise is not None:
            return self._measured_noise.subtract_from_mixture(
                signal, dead_channels, ONLINE_OVERSUBTRACTION
            )
        noise, confidence, _ = self._tracker.estimate
        signal -= noise
        return Covariances(signal, noise, dead_channels, ONLINE_OVERSUBTRACTION, confidence)


class _NoiseTracker:
    """The blind noise estimate of a sliding window of ``window_size`` frames."""

    def __init__(self, framing: Framing, mic_count: int, window_size: int) -> None:
        self._framing = framing
        self._frames: deque[Array] = deque(maxlen=window_size)
        self._elapsed_seconds = 0.0
        covariance = np.zeros((framing.bin_count, mic_count, mic_count), complex)
        self.estimate = NoiseEstimate(covariance, *np.zeros((2, framing.bin_count)))

    def add_frames(self, spectra: Array, valid_frames: Array) -> None:
        """Add ``spectra``; ``valid_frames`` covers the whole window, which ends with them."""
        self._frames.extend(spectra.T.copy())
        self._elapsed_seconds += spectra.shape[2] * self._framing.hop_seconds
        window_seconds = valid_frames.sum() * self._framing.hop_seconds
        interval = max(_ESTIMATION_FRACTION * window_seconds, _MIN_ESTIMATION_SECONDS)
        if self._elapsed_seconds >= interval and valid_frames[-1]:
            window = np.array([self._frames[index] for index in np.flatnonzero(valid_frames)]).T
            self._merge_estimate(presence.SpeechPresence(window, self._framing).estimate_noise())
            self._elapsed_seconds = 0.0

    def _merge_estimate(self, current: NoiseEstimate) -> None:
        """Adopt ``current``, except in bins where the previous estimate is far more confident."""
        held_noise, held_confidence, held_level = self.estimate
        held_confidence = held_confidence * math.exp(-self._elapsed_seconds / _HOLD_MEMORY)
        is_held = current.confidence < held_confidence / 2
        is_held &= current.min_level > held_level - _HOLD_TOLERANCE
        # Even without a pause, the quietest frames are an upper bound on the noise.
        held_noise, noise = held_noise[is_held], current.covariance
        scales = divide_or_fill(compute_traces(noise[is_held]), compute_traces(held_noise))
        noise[is_held] = held_noise * np.minimum(scales, 1)[:, None, None]
        self.estimate = NoiseEstimate(
            noise,
            np.where(is_held, held_confidence, current.confidence),
            np.where(is_held, held_level, current.min_level),
        )
