"""Selection of the reference microphone."""

import warnings
from typing import Any

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd.audio.covariances import Covariances, divide_or_fill, get_channel_powers
from steadysvd.audio.framing import Framing
from steadysvd.audio.validation import validate_reference_mic

#: Channels are compared in about ``_BIN_COUNT`` bins of this band, in hertz.
_SPEECH_BAND, _BIN_COUNT = (150.0, 2000.0), 64
#: A microphone this far below the median one (30 dB) is dead.
_DEAD_LOG_RATIO = np.log(1e-3)
#: A channel is incoherent if its squared coherence with every other channel is below this in
#: three quarters of the bins.
_MIN_COHERENCE = 0.4
#: An incoherent channel holds only its own noise if its log SNR is below this fraction of the best.
_MIN_SNR_FRACTION = 0.25
#: That comparison needs a target: a best log SNR above this.
_MIN_BEST_SNR = 1.0
#: Whatever its SNR, a channel holds only its own noise at this fraction of the best coherence.
_MIN_COHERENCE_FRACTION = 0.2
#: Online, ``"auto"`` changes the reference only for a gain in SNR of 3 dB.
_SWITCH_MARGIN = np.log(2)


class ReferenceSelector:
    """Tracks the reference microphone, and replaces one that does not receive the target."""

    def __init__(self, reference_mic: Any, mic_count: int, framing: Framing) -> None:
        if isinstance(reference_mic, str) and reference_mic != "auto":
            raise ValueError(f"reference_mic must be an index or 'auto', not {reference_mic!r}")
        is_auto = isinstance(reference_mic, str)
        self._requested = None if is_auto else validate_reference_mic(reference_mic, mic_count)
        self.index = self._requested or 0
        self._has_selected = False
        self._reported: set[int] = set()
        bins = framing.get_bin_slice(*_SPEECH_BAND)
        self._bins = slice(bins.start, bins.stop, max((bins.stop - bins.start) // _BIN_COUNT, 1))

    def select_reference(self, covariances: Covariances) -> int:
        """Return the reference for ``covariances``, and warn if it is not the requested one."""
        noise = covariances.noise[self._bins]
        mixture = covariances.target[self._bins] + noise
        powers = get_channel_powers(mixture)
        levels = _compute_mean_log(powers)
        snrs = levels - _compute_mean_log(get_channel_powers(noise))
        lower_median = np.sort(levels)[(len(levels) - 1) // 2]
        is_dead = covariances.dead_channels | (levels < lower_median + _DEAD_LOG_RATIO)
        is_usable = ~is_dead & ~_detect_noise_only_channels(mixture, snrs, is_dead)
        if not is_usable.any():
            return self.index

        if self._requested is None:
            snrs[self.index] += _SWITCH_MARGIN * self._has_selected
            self.index = int(np.where(is_usable, snrs, -np.inf).argmax())
        elif is_usable[self._requested]:
            self.index = self._requested
        else:
            self.index = int(is_usable.argmax())
            self._report_replacement("is dead" if is_dead[self._requested] else "holds only noise")
        self._has_selected = True
        return self.index

    def _report_replacement(self, fault: str) -> None:
        if self.index not in self._reported:
            self._reported.add(self.index)
            consequence = f"microphone {self.index} is the reference"
            warnings.warn(f"microphone {self._requested} {fault}, so {consequence}", stacklevel=2)


def _compute_mean_log(powers: Array) -> Array:
    """Return each channel's mean log power, which narrowband hum does not dominate."""
    return np.log(np.maximum(powers, np.finfo(float).tiny)).mean(axis=0)


def _detect_noise_only_channels(mixture: Array, snrs: Array, is_dead: Array) -> Array:
    scales = np.sqrt(np.maximum(get_channel_powers(mixture), 0)) * ~is_dead
    coherence = divide_or_fill(abs(mixture), scales[:, :, None] * scales[:, None]) ** 2
    np.einsum("kii->ki", coherence)[...] = 0
    scores = np.sort(coherence.max(axis=1), axis=0)[3 * len(coherence) // 4]
    best_snr = snrs.max(where=~is_dead, initial=0)
    lacks_target = (snrs < _MIN_SNR_FRACTION * best_snr) & (best_snr > _MIN_BEST_SNR)
    is_isolated = scores < _MIN_COHERENCE_FRACTION * scores.max()
    return is_isolated | (lacks_target & (scores < _MIN_COHERENCE))
