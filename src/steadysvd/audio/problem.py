"""A recording and the options for beamforming it, validated once."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from steadysvd._core.options import validate_bool
from steadysvd._core.validation import get_result_dtype
from steadysvd._utils import progress
from steadysvd._utils.arrays import Array, iter_slices
from steadysvd._utils.memory import check_memory
from steadysvd.audio import offline, validation
from steadysvd.audio.covariances import Covariances
from steadysvd.audio.framing import Framing
from steadysvd.audio.muting import MUTED_RATIO, MuteStatus, detect_muting
from steadysvd.audio.mvdr import OFFLINE_OVERSUBTRACTION
from steadysvd.audio.noise_sample import (
    MeasuredNoise,
    NoiseSample,
    check_noise_sample,
    measure_noise,
    validate_noise,
)
from steadysvd.audio.quality import si_sdr
from steadysvd.audio.recursive import (
    DEFAULT_LOOKAHEAD,
    DEFAULT_MEMORY,
    FRAMES_PER_UPDATE,
    RecursiveEstimator,
    Update,
)
from steadysvd.audio.spectrogram import (
    FrameBlock,
    Spectrogram,
    StreamingSpectrogram,
    estimate_offsets,
)
from steadysvd.audio.validation import SampleSource

#: Long frames contain more of a room's impulse response. Short frames have less latency, and
#: fit into the pauses between words.
LONG_FRAME_SECONDS, SHORT_FRAME_SECONDS = 0.24, 0.128
#: Default frames are shortened until the noise sample and the recording are this many frames long.
_MIN_NOISE_FRAMES, _MIN_RECORDING_FRAMES = 4, 12
_READ_BLOCK_SIZE = 1 << 16


class BeamformingProblem:
    """The input to :func:`beamform` and :func:`sign_study`, and the statistics that they need.

    The arguments are those of :func:`beamform`; ``max_frame_seconds`` limits the default frame.
    """

    def __init__(
        self,
        x: Any,
        sample_rate: float,
        noise: Any = None,
        mask: Any = None,
        online: bool = False,
        frame: Any = None,
        hop: Any = None,
        memory: float = DEFAULT_MEMORY,
        lookahead: float = DEFAULT_LOOKAHEAD,
        max_frame_seconds: float = math.inf,
    ) -> None:
        self.x, self.is_online = validation.as_recording(x, "x"), validate_bool(online, "online")
        self.sample_count, self.mic_count = self.x.shape
        self.sample_rate = sample_rate = validation.validate_sample_rate(sample_rate)
        self._memory, self.lookahead = validation.validate_time_constants(memory, lookahead)
        if noise is not None and mask is not None:
            raise ValueError("pass noise or mask, not both")
        self._sample = sample = validate_noise(noise, sample_rate, self.mic_count, self.x)
        #: The noise ranges within ``x``, in samples.
        self.noise_slices = sample.slices if sample and sample.source is self.x else []
        if mask is not None:
            mask = validation.validate_mask(mask, frame)
            frame = 2 * len(mask) - 2
        if frame is None:
            seconds = LONG_FRAME_SECONDS if sample and not online else SHORT_FRAME_SECONDS
            max_length = math.inf if online else self.sample_count / _MIN_RECORDING_FRAMES
            length = min(min(seconds, max_frame_seconds) * sample_rate, max_length)
            frame = select_frame_length(length, hop, sample)
        scale_factor = _compute_scale_factor(self.x)
        self.framing = create_framing(frame, hop, sample_rate, self.mic_count, scale_factor)
        # A mask describes the frames of :func:`stft`, which pads with zeros.
        self._spectrogram = Spectrogram(
            self.x, self.framing, use_cache=not online, pad_with_zeros=mask is not None
        )
        self._mask = (
            None if mask is None else offline.ResampledMask(mask, self.framing, self.sample_count)
        )

    @cached_property
    def measured_noise(self) -> MeasuredNoise | None:
        """The statistics of the user's noise sample, or ``None`` if there is no usable one."""
        if self._sample is None:
            return None
        thresholds = MUTED_RATIO * self._spectrogram.amplitudes.max(axis=0)
        noise = measure_noise(self._sample, self.framing, thresholds)
        if noise and check_noise_sample(noise, self._mixture, self.framing, self._has_noise_floor):
            return noise
        return None

    def _has_noise_floor(self) -> bool:
        framing = Framing(
            select_frame_length(SHORT_FRAME_SECONDS * self.sample_rate, None, None),
            sample_rate=self.sample_rate,
            scale_factor=self.framing.scale_factor,
        )
        spectrogram = Spectrogram(self.x, framing)
        estimate = offline.estimate_blind(spectrogram, detect_muting(spectrogram.amplitudes))
        return estimate.confidence is not None and bool(estimate.confidence.mean() > 0.5)

    @cached_property
    def _mute_status(self) -> MuteStatus:
        return detect_muting(self._spectrogram.amplitudes)

    @cached_property
    def _mixture(self) -> Array:
        """The covariance outside the noise ranges, so that they do not dilute the target."""
        centres = self.framing.compute_frame_centres(self._spectrogram.frame_count)
        boundaries = [index for each in self.noise_slices for index in (each.start, each.stop)]
        is_outside = np.searchsorted(boundaries, centres, side="right") % 2 == 0
        selected = self._mute_status.valid_frames
        for is_preferred in (self._spectrogram.is_interior, is_outside):
            if (selected & is_preferred).any():
                selected = selected & is_preferred
        return offline.compute_mean_covariance([self._spectrogram], [selected])

    def estimate_covariances(self) -> Covariances:
        """Return one estimate for the whole recording."""
        status = self._mute_status
        if self._mask:
            return offline.estimate_from_mask(self._spectrogram, status, self._mask)
        if noise := self.measured_noise:
            covariances = noise.subtract_from_mixture(
                self._mixture, status.dead_channels, OFFLINE_OVERSUBTRACTION
            )
            del self._mixture  # it was overwritten
            return covariances
        return offline.estimate_blind(self._spectrogram, status)

    def iter_segments(self) -> Iterator[tuple[Array, Array]]:
        """Yield the spectra and the dropouts of consecutive frames."""
        # The same segments as in the estimate, whose spectra are cached.
        is_blind = not self._mask and not self.measured_noise
        size = offline.count_window_frames(self._spectrogram) if is_blind else None
        for frames, spectra in self._spectrogram.iter_segments("beamforming", size):
            yield spectra, self._mute_status.dropouts[frames]

    def iter_updates(self) -> Iterator[Update]:
        """Yield consecutive frames with their recursively estimated covariances."""
        estimator = RecursiveEstimator(
            self.framing, self.mic_count, self.measured_noise, self._memory, self.lookahead
        )
        start = 0
        for block in filter(None, self._iter_frame_blocks()):
            frames = slice(start, start := start + len(block.amplitudes))
            yield from estimator.add_frames(block, self._mask[frames] if self._mask else None)
        yield from estimator.flush_updates()

    def _iter_frame_blocks(self) -> Iterator[FrameBlock | None]:
        stream = StreamingSpectrogram(self.framing, FRAMES_PER_UPDATE)
        offsets = estimate_offsets(self.x, 0, self.sample_count)
        for block in iter_slices(self.sample_count, _READ_BLOCK_SIZE // 4):
            yield stream.add_samples(self.x[block] - offsets)
            progress.report_progress("beamforming", block.stop, self.sample_count)
        yield stream.flush_frames()

    def allocate_output(self, *batch_shape: int) -> Array:
        shape, dtype = (*batch_shape, self.sample_count), get_result_dtype(self.x.dtype)
        check_memory(math.prod(shape) * dtype.itemsize, "the output")
        return np.empty(shape, dtype)

    def read_channel(self, mic: int) -> Array:
        out = self.allocate_output()
        for block in iter_slices(self.sample_count, _READ_BLOCK_SIZE):
            out[block] = self.x[block][:, mic]
        return out

    def create_scorer(self, target: Any) -> Callable[[Array], float]:
        """Return a function that computes SI-SDR against ``target``, outside the noise ranges."""
        target = validation.as_signal(target, "target")
        if target.shape != (self.sample_count,):
            raise ValueError(
                f"target must be one channel of {self.sample_count:,} samples, like the "
                f"recording, but its shape is {target.shape}"
            )
        is_scored = np.ones(self.sample_count, bool)
        for noise_slice in self.noise_slices:
            is_scored[noise_slice] = False
        target = target[is_scored]
        si_sdr(target, target)  # raises for a silent or non-finite target, before any beamforming
        return lambda signal: si_sdr(signal[is_scored], target)


def _compute_scale_factor(x: SampleSource) -> float:
    """Return a power of two that scales the peak to about 1. It does not change the result."""
    if not isinstance(x, np.ndarray):
        return 1.0
    max_exponent = np.finfo(get_result_dtype(x.dtype)).maxexp - 40
    exponent = -math.frexp(validation.compute_finite_peak(x, "x"))[1]
    return 2.0 ** min(max(exponent, -max_exponent), max_exponent)


def select_frame_length(length: float, hop: Any, noise: NoiseSample | None) -> int:
    """Return a fast FFT length near ``length``, or a shorter one if ``noise`` is short."""
    if hop is not None:
        raise ValueError("hop requires frame")
    if noise:
        length = min(length, noise.sample_count // _MIN_NOISE_FRAMES)
    return 2 * next_fast_len(max(round(length / 2), 1), real=True)


def create_framing(
    frame: Any, hop: Any, sample_rate: float, mic_count: int, scale_factor: float = 1.0
) -> Framing:
    """Return the framing, if the covariances of its bins fit in memory."""
    framing = Framing(frame, hop, sample_rate, scale_factor)
    task = f"beamforming {mic_count} microphones in frames of {frame}"
    check_memory(8 * 16 * framing.bin_count * mic_count**2, task, "use a shorter frame")
    return framing
