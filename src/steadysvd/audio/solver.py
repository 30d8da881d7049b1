"""The beamformer's filter: one method's weights, and the safeguards around them."""

from typing import Any

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd.audio import mvdr
from steadysvd.audio.covariances import (
    Covariances,
    compute_covariance,
    divide_or_fill,
    select_frames,
)
from steadysvd.audio.framing import Framing
from steadysvd.audio.reference import ReferenceSelector
from steadysvd.audio.validation import validate_loading

#: Below this frequency in hertz, speech has little power compared with ``_SPEECH_BAND``.
_RUMBLE_FREQUENCY, _SPEECH_BAND = 80.0, (100.0, 1000.0)
#: A low bin holds rumble, hum or drift if it has more than this fraction of the speech band's mean
#: power. The lower limit applies to bins whose power is within ``_MAX_STEADY_RATIO`` of the noise.
_STEADY_RUMBLE_FRACTION, _TRANSIENT_RUMBLE_FRACTION, _MAX_STEADY_RATIO = 0.25, 3.0, 8.0


class WeightSolver:
    """Filters spectra by one method's weights, for one reference microphone."""

    def __init__(
        self, method: Any, reference_mic: Any, loading: Any, mic_count: int, framing: Framing
    ) -> None:
        self.method, self.loading = mvdr.validate_method(method), validate_loading(loading)
        self.reference = ReferenceSelector(reference_mic, mic_count, framing)
        self._covariances: Covariances | None = None
        self._speech_bins = framing.get_bin_slice(*_SPEECH_BAND)
        # The window's main lobe spreads speech into the next lower bin.
        bin_count = round(_RUMBLE_FREQUENCY * framing.frame_length / framing.sample_rate) - 1
        has_speech_band = framing.sample_rate >= 2 * _SPEECH_BAND[1]
        attenuates_rumble = self.method == "wiener" and has_speech_band
        self._rumble_bins = slice(max(bin_count, 0) if attenuates_rumble else 0)

    def filter_frames(self, spectra: Array, dropouts: Array, covariances: Covariances) -> Array:
        """Return the output ``(bins, frames)``; ``dropouts`` is ``(frames, microphones)``.

        The weights are reused while ``covariances`` is the same object.
        """
        if covariances is not self._covariances:
            self._covariances = covariances
            self.reference.select_reference(covariances)
            self._weights = self._compute_weights(covariances)
        out = mvdr.filter_spectra(self._weights, spectra)
        if not dropouts.any():
            return out
        for pattern in np.unique(dropouts[dropouts.any(axis=1)], axis=0):
            selected = (dropouts == pattern).all(axis=1)
            muted_channels = pattern | covariances.dead_channels
            if not muted_channels.all():
                frames = select_frames(spectra, selected)
                weights = self._compute_dropout_weights(frames, muted_channels, covariances)
                out[:, selected] = mvdr.filter_spectra(weights, frames)
            elif (self._compute_rumble_gains(covariances) == 1).all():
                # Filtering the lowest bins would spread the step to a stuck value into the speech.
                bins = self._rumble_bins
                out[bins, selected] = spectra[bins, self.reference.index, selected]
        return out

    def _compute_weights(self, covariances: Covariances) -> Array:
        reference = self.reference.index
        target, noise, dead_channels, factor, confidence = covariances
        if dead_channels.any():
            is_live_pair = np.outer(~dead_channels, ~dead_channels)
            target, noise = target * is_live_pair, noise * is_live_pair
        weights = mvdr.solve_weights(self.method, target, noise, reference, self.loading, factor)
        if confidence is not None:  # without confidence, the reference microphone passes through
            weights *= confidence[:, None]
            weights[:, reference] += 1 - confidence
        weights[self._rumble_bins] *= self._compute_rumble_gains(covariances)[:, None]
        return weights

    def _compute_dropout_weights(
        self, frames: Array, muted_channels: Array, covariances: Covariances
    ) -> Array:
        """Return weights for ``frames`` that do not use ``muted_channels``."""
        mixture = covariances.target + covariances.noise
        if muted_channels[self.reference.index]:
            regression = mvdr.solve_channel_regression(mixture, np.flatnonzero(~muted_channels))
            return np.matvec(regression, self._weights)
        # These frames were excluded from the covariances, which may lack their harmonics.
        target = (mixture + compute_covariance(frames)) / 2 - covariances.noise
        return self._compute_weights(
            covariances._replace(target=target, dead_channels=muted_channels)
        )

    def _compute_rumble_gains(self, covariances: Covariances) -> Array:
        index = self.reference.index
        noise_powers = covariances.noise[:, index, index].real
        powers = covariances.target[:, index, index].real + noise_powers
        low_powers = powers[self._rumble_bins]
        is_steady = low_powers < _MAX_STEADY_RATIO * noise_powers[self._rumble_bins]
        fractions = np.where(is_steady, _STEADY_RUMBLE_FRACTION, _TRANSIENT_RUMBLE_FRACTION)
        limits = fractions * powers[self._speech_bins].mean()
        return np.minimum(divide_or_fill(limits, low_powers, 1.0), 1) ** 2
