"""Covariances of a whole recording: from a noise sample, from a mask, or blind."""

import math
from collections.abc import Sequence

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd.audio import presence
from steadysvd.audio.covariances import (
    CovarianceAccumulator,
    Covariances,
    compute_covariance,
    compute_traces,
    divide_or_fill,
    select_frames,
)
from steadysvd.audio.framing import Framing
from steadysvd.audio.muting import MuteStatus
from steadysvd.audio.mvdr import BLIND_OVERSUBTRACTION, OFFLINE_OVERSUBTRACTION
from steadysvd.audio.spectrogram import Spectrogram

#: A blind estimate has full confidence if this fraction of the windows shows a noise floor.
_MIN_CONFIDENT_FRACTION = 0.125
#: Below this standard deviation of the broadband level (0.55 dB), the recording has no target.
_MIN_MODULATION = 0.125


class ResampledMask:
    """A user's mask, whose columns are spread evenly over the recording, read at our frames."""

    def __init__(self, values: Array, framing: Framing, sample_count: int) -> None:
        self._values = values
        frame_count, last_column = framing.count_frames(sample_count), values.shape[1] - 1
        positions = framing.compute_frame_centres(frame_count) * last_column / sample_count
        nearest = np.rint(positions).clip(0, last_column).astype(int)
        self._columns = np.arange(frame_count) if frame_count == last_column + 1 else nearest

    def __getitem__(self, frames: slice) -> Array:
        return self._values[:, self._columns[frames]].astype(float, copy=False)


def compute_mean_covariance(
    spectrograms: Sequence[Spectrogram], selections: Sequence[Array]
) -> Array:
    """Return the covariance of the frames of each spectrogram at which its selection is true."""
    accumulator = _create_accumulator(spectrograms[0])
    for spectrogram, selected in zip(spectrograms, selections, strict=True):
        for frames, spectra in spectrogram.iter_segments("measuring"):
            accumulator.add_selected_frames(spectra, selected[frames])
    return accumulator.compute_mean()


def estimate_from_mask(
    spectrogram: Spectrogram, status: MuteStatus, mask: ResampledMask
) -> Covariances:
    target, noise = _create_accumulator(spectrogram), _create_accumulator(spectrogram)
    for frames, spectra in spectrogram.iter_segments("measuring"):
        fractions, is_valid = mask[frames], status.valid_frames[frames]
        target.add_frames(spectra, fractions * is_valid)
        noise.add_frames(spectra, (1 - fractions) * is_valid)
    return Covariances(
        target.compute_mean(), noise.compute_mean(), status.dead_channels, OFFLINE_OVERSUBTRACTION
    )


def count_window_frames(spectrogram: Spectrogram) -> int:
    """Return the length of the equal windows in which :func:`estimate_blind` works."""
    max_length = spectrogram.framing.count_hops(presence.WINDOW_SECONDS)
    return math.ceil(spectrogram.frame_count / math.ceil(spectrogram.frame_count / max_length))


def estimate_blind(spectrogram: Spectrogram, status: MuteStatus) -> Covariances:
    """Average the noise estimates of consecutive windows, weighted by their confidence."""
    bin_count, mic_count = spectrogram.framing.bin_count, spectrogram.mic_count
    mixture, noise = np.zeros((2, bin_count, mic_count, mic_count), complex)
    confidence, power_bounds = np.zeros((2, bin_count))
    frame_count, window_size, modulation = 0, 0, 0.0
    for frames, spectra in spectrogram.iter_segments("measuring", count_window_frames(spectrogram)):
        selected = status.valid_frames[frames] & spectrogram.is_interior[frames]
        spectra = select_frames(spectra, selected)
        if not (weight := spectra.shape[2]):
            continue
        window_mixture = compute_covariance(spectra)
        window = presence.SpeechPresence(spectra, spectrogram.framing)
        estimate = window.estimate_noise()
        window_noise = window.refine_noise(estimate.covariance, window_mixture)
        mixture += weight * window_mixture
        noise += (weight * estimate.confidence)[:, None, None] * window_noise
        confidence += weight * estimate.confidence
        power_bounds += weight * compute_traces(window_noise)
        frame_count, window_size = frame_count + weight, max(window_size, weight)
        modulation = max(modulation, window.modulation)

    if modulation < _MIN_MODULATION:
        confidence[:] = 0
    # A window without a noise floor still bounds the noise, which may be absent there.
    noise_powers = compute_traces(noise)
    mean_powers = np.minimum(
        divide_or_fill(noise_powers, confidence, np.inf), power_bounds / max(frame_count, 1)
    )
    noise *= divide_or_fill(mean_powers, noise_powers)[:, None, None]
    target = mixture / max(frame_count, 1) - noise
    confidence /= max(window_size, _MIN_CONFIDENT_FRACTION * frame_count, 1)
    return Covariances(
        target, noise, status.dead_channels, BLIND_OVERSUBTRACTION, np.minimum(confidence, 1)
    )


def _create_accumulator(spectrogram: Spectrogram) -> CovarianceAccumulator:
    return CovarianceAccumulator(spectrogram.framing.bin_count, spectrogram.mic_count)
