"""Noise that the user identifies: ranges of the recording, or a separate recording."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import as_numeric_array, check_finite
from steadysvd._utils.arrays import Array
from steadysvd.audio import presence
from steadysvd.audio.covariances import Covariances, compute_traces, select_frames
from steadysvd.audio.framing import Framing
from steadysvd.audio.muting import detect_muting
from steadysvd.audio.offline import compute_mean_covariance
from steadysvd.audio.spectrogram import Spectrogram
from steadysvd.audio.validation import SampleSource, as_recording, is_sound_file

_MIN_SECONDS = 0.01
#: The band in hertz in which a noise sample is compared with the recording.
_COMPARISON_BAND = (300.0, 4000.0)
#: A sample whose level has this standard deviation (0.9 dB) is modulated, as speech is.
_MIN_MODULATION = 0.2
#: Natural logarithms of the recording's power over the sample's. Below the first, the sample
#: is too loud to be the recording's noise. Below the second it may hold the target, and below
#: the third it does if the directions also agree.
_MIN_CONTRAST, _SUSPECT_CONTRAST, _SAFE_CONTRAST = -1.4, 0.4, 1.5
#: Covariances come from one source if their cosine distance is below this, for a large array.
_MIN_DISTANCE = 0.048


class NoiseSample(NamedTuple):
    """The samples ``source[s]``, for each ``s`` in the disjoint ``slices``, hold only noise."""

    source: SampleSource
    slices: list[slice]

    @property
    def sample_count(self) -> int:
        return sum(each.stop - each.start for each in self.slices)


class MeasuredNoise(NamedTuple):
    covariance: Array
    dead_channels: Array
    #: Whether the level varies as that of speech does.
    is_modulated: bool

    def subtract_from_mixture(
        self, mixture: Array, dead_channels: Array, oversubtraction: float
    ) -> Covariances:
        """Return the covariances of target and noise. ``mixture`` is overwritten."""
        mixture -= self.covariance
        # A channel that is muted only in the sample would appear to be free of noise.
        combined = dead_channels | self.dead_channels
        dead_channels = dead_channels if combined.all() else combined
        return Covariances(mixture, self.covariance, dead_channels, oversubtraction)


def validate_noise(
    noise: Any, sample_rate: float, mic_count: int, x: SampleSource | None = None
) -> NoiseSample | None:
    """Return the sample that ``noise`` denotes: a recording, or ranges of seconds within ``x``."""
    if noise is None:
        return None
    values = noise if is_sound_file(noise) else as_numeric_array(noise, "noise")
    min_count = _MIN_SECONDS * sample_rate
    # An array of pairs is too short to be a recording by two microphones.
    is_pairs = values.shape[1:] == (2,) and (
        values.shape[0] < min_count or (isinstance(noise, list | tuple) and type(noise[0]) is tuple)
    )
    if x is not None and not is_sound_file(noise) and (values.ndim < 2 or is_pairs):
        sample = NoiseSample(x, _convert_ranges(values, sample_rate, x.shape[0]))
    else:
        sample = NoiseSample(as_recording(values, "noise"), [slice(0, values.shape[0])])
        if isinstance(values, np.ndarray):
            check_finite(values, "noise")
        if values.shape[1] != mic_count:
            raise ValueError(
                f"noise has {values.shape[1]} channels, and the recording has {mic_count}"
            )
    if any(each.stop - each.start < min_count for each in sample.slices):
        raise ValueError(f"noise must last at least {_MIN_SECONDS} s; 1 s is recommended")
    return sample


def _convert_ranges(seconds: Array, sample_rate: float, sample_count: int) -> list[slice]:
    """Return ascending, disjoint slices that cover the ranges ``seconds``."""
    if seconds.shape[-1:] != (2,) or not seconds.size or seconds.dtype.kind == "c":
        raise ValueError(
            "noise must be (start, end) in seconds, a list of such pairs, or a recording "
            f"(samples, microphones), but its shape is {seconds.shape}"
        )
    slices: list[slice] = []
    for start, end in sorted(seconds.reshape(-1, 2).tolist()):
        description = f"the noise range {start:g} to {end:g} s"
        if not start < end:
            raise ValueError(f"{description} must end after it starts")
        if start < 0 or end * sample_rate > sample_count + 0.5:
            duration = sample_count / sample_rate
            raise ValueError(f"{description} is outside the recording, which lasts {duration:g} s")
        first, stop = round(start * sample_rate), min(round(end * sample_rate), sample_count)
        if slices and first <= slices[-1].stop:
            previous = slices.pop()
            first, stop = previous.start, max(previous.stop, stop)
        slices.append(slice(first, stop))
    if slices == [slice(0, sample_count)]:
        raise ValueError("the noise range is the whole recording: it must exclude the target")
    return slices


def measure_noise(
    sample: NoiseSample, framing: Framing, mute_thresholds: Array | float = 0.0
) -> MeasuredNoise | None:
    """Return the statistics of ``sample``; or warn and return ``None`` if all of it is muted."""
    spectrograms = [
        Spectrogram(sample.source, framing, each, use_cache=len(sample.slices) == 1)
        for each in sample.slices
    ]
    status = detect_muting(np.vstack([each.amplitudes for each in spectrograms]), mute_thresholds)
    if not status.valid_frames.any():
        _warn_about_fallback("is muted or digital silence")
        return None
    boundaries = np.cumsum([each.frame_count for each in spectrograms[:-1]], dtype=int)
    selections = np.split(status.valid_frames, boundaries)
    covariance = compute_mean_covariance(spectrograms, selections)
    is_modulated = any(map(_is_modulated, spectrograms, selections))
    return MeasuredNoise(covariance, status.dead_channels, is_modulated)


def _is_modulated(spectrogram: Spectrogram, valid_frames: Array) -> bool:
    framing = spectrogram.framing
    edges = presence.compute_band_edges(framing)
    for frames, spectra in spectrogram.iter_segments("measuring"):
        if valid_frames[frames].any():
            spectra = select_frames(spectra, valid_frames[frames])
            levels, _ = presence.compute_band_levels(spectra, edges, framing)
            if levels.mean(axis=1).std() > _MIN_MODULATION:
                return True
    return False


def check_noise_sample(
    noise: MeasuredNoise, mixture: Array, framing: Framing, has_noise_floor: Callable[[], bool]
) -> bool:
    """Return whether ``noise`` is usable as the noise in ``mixture``, and warn if in doubt.

    ``has_noise_floor`` tells whether the recording's pauses show a steady noise. They do not if
    the noise is a second talker, the one case in which a sample of speech is right.
    """
    bins = framing.get_bin_slice(*_COMPARISON_BAND)
    noise_powers, mixture_powers = (compute_traces(c[bins]) for c in (noise.covariance, mixture))
    if not (is_nonzero := (noise_powers > 0) & (mixture_powers > 0)).any():
        return True
    contrasts = np.log(mixture_powers[is_nonzero]) - np.log(noise_powers[is_nonzero])
    if (contrast := contrasts.mean()) < _MIN_CONTRAST:
        _warn_about_fallback("is much louder than the rest of the recording")
        return False
    if not noise.is_modulated or contrast > _SAFE_CONTRAST:
        return True

    # The target dominates the bins of greatest contrast, so they show its direction.
    indices = bins.start + np.flatnonzero(is_nonzero)[contrasts >= np.quantile(contrasts, 0.8)]
    first, second = (
        (c[indices] / compute_traces(c[indices])[:, None, None]).reshape(len(indices), -1)
        for c in (noise.covariance, mixture)
    )
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    distance = 1 - np.median(np.vecdot(first, second).real / norms)
    is_same_source = distance < _MIN_DISTANCE * (1 - 1 / mixture.shape[1])
    if is_same_source or (contrast < _SUSPECT_CONTRAST and has_noise_floor()):
        _warn_about_fallback("seems to contain the talker")
        return False
    if contrast < _SUSPECT_CONTRAST:
        warnings.warn(
            "the noise sample is modulated like speech and as loud as the rest of the recording: "
            "if it contains the talker, the talker is suppressed",
            stacklevel=2,
        )
    return True


def _warn_about_fallback(reason: str) -> None:
    message = f"the noise sample {reason}, so the noise is estimated from the recording's pauses"
    warnings.warn(message, stacklevel=3)
