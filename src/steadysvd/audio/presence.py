"""Blind noise estimation: which cells of a few seconds of spectra hold no speech.

1. Each band of each channel has a level in each frame. Channels count in proportion to the
   variance of their level, so a hissing or dead channel has no influence.
2. In each band, the quietest frames give the noise covariance.
3. Those frames are a noise floor only if their levels are nearly equal. Otherwise they are weak
   speech or reverberation, and the confidence of the estimate falls to zero, except at tones.
4. Offline, a spatial pass adds every cell that a filter from that estimate rejects.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from steadysvd._kernels.beams import compute_band_powers
from steadysvd._utils.arrays import Array
from steadysvd.audio import mvdr
from steadysvd.audio.covariances import (
    as_frame_major,
    compute_covariance,
    divide_or_fill,
    select_frames,
)
from steadysvd.audio.framing import Framing

#: The noise floor is estimated in windows of at most this duration.
WINDOW_SECONDS = 6.0

#: The bands start above the fundamental of mains hum.
_BAND_COUNT, _MIN_FREQUENCY, _MAX_FREQUENCY = 10, 85.0, 8000.0
#: Levels are natural logarithms of the mean power over at least this duration.
_LEVEL_SECONDS = 0.064
#: A band's level is interpolated by this fraction towards the mean over all bands.
_BROADBAND_FRACTION = 0.4
#: The quietest frames are this fraction of a window, and last at least this long.
_QUIET_FRACTION, _MIN_QUIET_SECONDS = 0.125, 0.35
#: The weight of a louder frame falls with its power to this exponent.
_WEIGHT_EXPONENT = 6
#: The confidence is 1/2 when the quietest frames span this range of levels (2.6 dB), or when the
#: quietest frames of the single bands span the second range on average (3 dB).
_MAX_SPREAD, _MAX_MEAN_SPREAD, _CONFIDENCE_EXPONENT = 0.6, 0.7, 10
#: It is also 1/2 when their levels differ from the nearer neighbour's by this much (2.4 dB).
_MAX_STEP = 0.55
_SHORT_WINDOW_EXPONENT = 0.75
#: The spread of one band counts by this fraction, and the broadband spread by the remainder.
_BAND_SPREAD_FRACTION = 0.3
#: A cell is noise if the first filter passes less than this fraction of its power.
_MAX_PASSED_FRACTION, _SMOOTHING_BINS = 0.15, 9
#: A tone's amplitude is steady (its lowest sextile over its median), and exceeds the neighbours'.
_MIN_TONE_STEADINESS, _MIN_TONE_PROMINENCE = 0.8, 5.0
_MAX_TONE_FREQUENCY, _MIN_TONE_SECONDS, _MIN_TONE_FRAMES = 1000.0, 0.9, 12
_MIN_FRAME_WEIGHT, _MIN_POWER = 0.01, 1e-15


class NoiseEstimate(NamedTuple):
    covariance: Array
    #: ``(bins,)``, from 0 to 1.
    confidence: Array
    #: ``(bins,)``: the minimum broadband level in the window from which the estimate came.
    min_level: Array


class SpeechPresence:
    """The noise weights of the frames in ``spectra``, none of which may be muted."""

    def __init__(self, spectra: Array, framing: Framing) -> None:
        self._spectra = spectra
        edges = compute_band_edges(framing)
        band_levels, channel_weights = compute_band_levels(spectra, edges, framing)
        self._clearest_channel = int(channel_weights.sum(axis=0).argmax())
        self._bands = np.searchsorted(edges[1:-1], np.arange(len(spectra)), side="right")

        broadband_levels = band_levels.mean(axis=1, keepdims=True)
        #: The standard deviation of the broadband level: small if nothing rises above the noise.
        self.modulation = float(broadband_levels.std())
        self._min_level = np.full(len(spectra), broadband_levels.min())
        levels = band_levels + _BROADBAND_FRACTION * (broadband_levels - band_levels)
        min_fraction = _MIN_QUIET_SECONDS / (framing.hop_seconds * max(len(levels) - 1, 1))
        fraction = min(max(_QUIET_FRACTION, min_fraction), 1)
        excess = levels - _compute_quantiles(levels, fraction)
        self._band_weights = np.exp(-_WEIGHT_EXPONENT * np.maximum(excess, 0))
        confidence = _compute_confidence(levels, band_levels, self._band_weights, fraction)
        self._confidence = confidence[self._bands]
        if len(levels) >= max(framing.count_hops(_MIN_TONE_SECONDS), _MIN_TONE_FRAMES):
            bins = framing.get_bin_slice(0, _MAX_TONE_FREQUENCY)
            self._confidence[bins][_detect_tones(spectra[bins, self._clearest_channel])] = 1

    def estimate_noise(self) -> NoiseEstimate:
        """Return the covariance of the quietest frames of each band."""
        selected = self._band_weights.max(axis=1) > _MIN_FRAME_WEIGHT
        weights = self._band_weights[selected].take(self._bands, axis=1).T
        covariance = compute_covariance(select_frames(self._spectra, selected), weights)
        return NoiseEstimate(covariance, self._confidence, self._min_level)

    def refine_noise(self, noise: Array, mixture: Array) -> Array:
        """Return the covariance of the quietest frames and of cells from the noise's directions.

        These cells add the noise that occurs during speech, and transients such as clatter.
        """
        channel = self._clearest_channel
        filter_weights = mvdr.solve_weights(
            "wiener",
            mixture - noise,
            noise,
            channel,
            mvdr.DEFAULT_LOADING,
            mvdr.BLIND_OVERSUBTRACTION,
        )
        scales = divide_or_fill(np.ones(len(noise)), noise[:, channel, channel].real)
        output_powers, input_powers = (
            _smooth_powers(cells.T, scales)
            for cells in (
                mvdr.filter_spectra(filter_weights, self._spectra),
                self._spectra[:, channel],
            )
        )
        ratios = divide_or_fill(output_powers, _MAX_PASSED_FRACTION * input_powers)
        weights = 1 / (1 + np.square(np.square(ratios)))
        np.maximum(weights, self._band_weights.take(self._bands, axis=1), out=weights)
        return compute_covariance(self._spectra, weights.T)


def _compute_confidence(
    levels: Array, band_levels: Array, band_weights: Array, fraction: float
) -> Array:
    """Return each band's confidence that the quietest ``fraction`` of frames is a noise floor."""
    spreads, broadband_spread, band_spreads = (
        _compute_quantiles(each, fraction) - each.min(axis=0)
        for each in (levels, band_levels.mean(axis=1), band_levels)
    )
    spreads = broadband_spread + _BAND_SPREAD_FRACTION * (spreads - broadband_spread)
    # The broadband level can be steady by chance while the single bands are not.
    ratios = np.maximum(spreads / _MAX_SPREAD, band_spreads.mean() / _MAX_MEAN_SPREAD)
    # In a short window, a sustained vowel can be as steady as a loosely defined floor.
    ratios *= (fraction / _QUIET_FRACTION) ** _SHORT_WINDOW_EXPONENT
    if fraction == 1:
        return np.zeros_like(ratios)
    # Equal but isolated minima, as between rhythmic syllables, are not pauses.
    steps = abs(np.diff(band_levels, axis=0))
    nearest_steps = np.minimum(np.vstack([steps[:1], steps]), np.vstack([steps, steps[-1:]]))
    mean_steps = (nearest_steps * band_weights).sum(axis=0) / band_weights.sum(axis=0)
    ratios = np.maximum(ratios, mean_steps.mean() / _MAX_STEP)
    return 1 / (1 + ratios**_CONFIDENCE_EXPONENT)


def _compute_quantiles(levels: Array, fraction: float) -> Array:
    """Return ``np.quantile(levels, fraction, axis=0)``, without most of its overhead."""
    ascending, position = np.sort(levels, axis=0), fraction * (len(levels) - 1)
    lower, upper = ascending[math.floor(position)], ascending[math.ceil(position)]
    return lower + position % 1 * (upper - lower)


def _detect_tones(cells: Array) -> Array:
    """Return which bins of ``cells`` (bins, frames) hold a steady tone, such as mains hum."""
    ascending = np.sort(abs(cells), axis=1)
    low, median = ascending[:, cells.shape[1] // 6], ascending[:, cells.shape[1] // 2]
    is_steady = low > _MIN_TONE_STEADINESS * median
    is_peak = is_steady & (low > _MIN_TONE_PROMINENCE * minimum_filter1d(median, _SMOOTHING_BINS))
    return is_steady & maximum_filter1d(is_peak, 5)  # with the window's first side lobes


def _smooth_powers(cells: Array, scales: Array) -> Array:
    return uniform_filter1d(np.square(abs(cells), dtype=float) * scales, _SMOOTHING_BINS)


def compute_band_edges(framing: Framing) -> Array:
    """Return the bin indices that delimit the bands, which widen with frequency."""
    bins = framing.get_bin_slice(_MIN_FREQUENCY, _MAX_FREQUENCY)
    edges = bins.start + (bins.stop - bins.start) * np.linspace(0, 1, _BAND_COUNT + 1) ** 2
    return np.unique(np.rint(edges).astype(np.int64))


def compute_band_levels(spectra: Array, edges: Array, framing: Framing) -> tuple[Array, Array]:
    """Return the levels ``(frames, bands)``, and the channels' weights ``(bands, microphones)``."""
    powers = np.empty((spectra.shape[2], len(edges) - 1, spectra.shape[1]))
    compute_band_powers(as_frame_major(spectra), edges, powers)
    if (width := framing.count_hops(_LEVEL_SECONDS)) > 1:
        powers = uniform_filter1d(powers, width, axis=0)
    levels = np.log(np.maximum(powers, _MIN_POWER))
    variances = levels.var(axis=0)
    channel_weights = divide_or_fill(variances, variances.sum(axis=1, keepdims=True))
    return np.vecdot(levels, channel_weights), channel_weights
