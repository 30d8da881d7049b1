"""Spectra of a long recording or of a stream, computed a segment at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steadysvd._core.validation import get_result_dtype
from steadysvd._kernels.beams import extend_periodically
from steadysvd._utils import progress
from steadysvd._utils.arrays import Array, iter_slices
from steadysvd.audio.framing import Framing
from steadysvd.audio.muting import measure_amplitudes
from steadysvd.audio.validation import SampleSource

#: Samples in the frames of one segment, over all channels.
_SEGMENT_SIZE = 1 << 21
#: Spectra up to this size are cached between passes; the remainder is recomputed.
_MAX_CACHE_BYTES = 128 << 20
#: A channel's constant offset is estimated from this many of its first samples.
_OFFSET_SAMPLE_COUNT = 1 << 16
#: A multiple of the periods of 50 Hz and 60 Hz mains.
_PERIOD_SECONDS = 0.1
#: The last samples are compared with those one period earlier over this duration. Differences
#: that survive averaging over ``_LOWPASS_SECONDS`` are drift, and others fade out.
_COMPARISON_SECONDS, _LOWPASS_SECONDS, _FADE_SECONDS = 0.028, 0.007, 0.002


class FrameBlock(NamedTuple):
    """Consecutive frames of a stream."""

    spectra: Array
    #: ``(frames, microphones)``: see :func:`measure_amplitudes`.
    amplitudes: Array
    #: ``(frames,)``: frames without extrapolated samples.
    is_interior: Array


def count_extrapolation_samples(framing: Framing) -> int:
    """Return how many samples :func:`extrapolate_samples` reads."""
    return round((_PERIOD_SECONDS + _COMPARISON_SECONDS) * framing.sample_rate)


def extrapolate_samples(samples: Array, framing: Framing) -> Array:
    """Return one frame's length of samples that continue ``samples`` without a step.

    Zero padding would turn hum, rumble or drift into a broadband click at each end of the
    recording. Repeating the last 0.1 s continues mains hum with all its harmonics. The step that
    remains is closed by an offset, which persists as far as drift or rumble caused it.
    """
    recent = np.array(samples[-count_extrapolation_samples(framing) :], float, order="C")
    period, lowpass_length, fade_length = (
        max(round(seconds * framing.sample_rate), 1)
        for seconds in (_PERIOD_SECONDS, _LOWPASS_SECONDS, _FADE_SECONDS)
    )
    if len(recent) == 1:
        return recent.repeat(framing.frame_length, axis=0)
    out = np.empty((framing.frame_length, recent.shape[1]))
    extend_periodically(recent, min(period, len(recent) - 1), lowpass_length, fade_length, out)
    return out


def estimate_offsets(x: SampleSource, start: int, stop: int) -> Array:
    """Return each channel's constant offset, or zero if it is smaller than the signal."""
    samples = x[start : min(start + _OFFSET_SAMPLE_COUNT, stop)]
    subset = np.sort(samples[:: len(samples) // 256 + 1], axis=0).astype(get_result_dtype(x.dtype))
    low, median, high = subset[[len(subset) // 10, len(subset) // 2, -1 - len(subset) // 10]]
    return np.where(abs(median) > (high - low) / 2, median, 0)


class Spectrogram:
    """The spectra of ``x[sample_slice]``, in segments so that memory stays bounded."""

    def __init__(
        self,
        x: SampleSource,
        framing: Framing,
        sample_slice: slice = slice(None),
        use_cache: bool = False,
        pad_with_zeros: bool = False,
    ) -> None:
        self.framing, self.mic_count = framing, x.shape[1]
        self._x, self._pad_with_zeros = x, pad_with_zeros
        self._start, self._stop, _ = sample_slice.indices(x.shape[0])
        self.sample_count = self._stop - self._start
        self.frame_count = framing.count_frames(self.sample_count)
        #: Frames without extrapolated samples.
        self.is_interior = framing.find_interior_frames(
            -framing.overlap_length, self.frame_count, self.sample_count
        )
        self._segment_size = _SEGMENT_SIZE // (self.mic_count * framing.frame_length) + 1
        self._offsets = estimate_offsets(x, self._start, self._stop)
        self._cache: dict[tuple[int, int], Array] = {}
        self._free_bytes = _MAX_CACHE_BYTES if use_cache else 0

    @cached_property
    def amplitudes(self) -> Array:
        """The result of :func:`measure_amplitudes` for every frame."""
        amplitudes = np.empty((self.frame_count, self.mic_count))
        for frames in iter_slices(self.frame_count, self._segment_size):
            samples, first_index = self._read_frame_samples(frames)
            frame_count = frames.stop - frames.start
            amplitudes[frames] = measure_amplitudes(samples, self.framing, first_index, frame_count)
            progress.report_progress("scanning", frames.stop, self.frame_count)
        return amplitudes

    def iter_segments(
        self, task: str, segment_size: int | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive slices of frames with their spectra, reporting progress on ``task``."""
        for frames in iter_slices(self.frame_count, segment_size or self._segment_size):
            yield frames, self._get_spectra(frames)
            progress.report_progress(task, frames.stop, self.frame_count)

    def _get_spectra(self, frames: slice) -> Array:
        if (key := (frames.start, frames.stop)) in self._cache:
            return self._cache[key]
        (samples, first_index), (head, tail) = self._read_frame_samples(frames), self._padding
        frame_count = frames.stop - frames.start
        spectra = self.framing.compute_spectra(head, samples, tail, first_index, frame_count)
        if spectra.nbytes <= self._free_bytes:
            self._cache[key] = spectra
            self._free_bytes -= spectra.nbytes
        return spectra

    @cached_property
    def _padding(self) -> tuple[Array, Array]:
        if self._pad_with_zeros:
            zeros = np.zeros((self.framing.frame_length, self.mic_count))
            return zeros, zeros
        length = count_extrapolation_samples(self.framing)
        first = self._read_samples(0, length)
        last = self._read_samples(self.sample_count - length, self.sample_count)
        head = extrapolate_samples(first[::-1], self.framing)[::-1]
        return head, extrapolate_samples(last, self.framing)

    def _read_frame_samples(self, frames: slice) -> tuple[Array, int]:
        """Return the samples under ``frames``, and the index in them at which the first starts."""
        start = frames.start * self.framing.hop - self.framing.overlap_length
        return self._read_samples(start, frames.stop * self.framing.hop), min(start, 0)

    def _read_samples(self, start: int, stop: int) -> Array:
        samples = self._x[self._start + max(start, 0) : min(self._start + stop, self._stop)]
        return samples - self._offsets if self._offsets.any() else samples


class StreamingSpectrogram:
    """Converts blocks of any length to spectra, in multiples of ``frames_per_update`` frames."""

    def __init__(self, framing: Framing, frames_per_update: int) -> None:
        self._framing, self._frames_per_update = framing, frames_per_update
        self._blocks: list[Array] = []
        #: The index in the buffered samples at which the next frame starts.
        self._first_index = -framing.overlap_length
        self._buffered_count = 0

    def add_samples(self, block: Array) -> FrameBlock | None:
        """Return the frames that ``block`` completes, if any."""
        self._blocks.append(np.array(block, get_result_dtype(block.dtype)))
        self._buffered_count += len(block)
        unread_count = self._buffered_count - self._first_index - self._framing.overlap_length
        frame_count = unread_count // self._framing.hop
        return self._read_frames(frame_count - frame_count % self._frames_per_update)

    def flush_frames(self) -> FrameBlock | None:
        """Return the frames that extend past the last sample."""
        if not self._buffered_count:
            return None
        frame_count = -((self._first_index - self._buffered_count) // self._framing.hop)
        return self._read_frames(frame_count, is_last=True)

    def _read_frames(self, frame_count: int, is_last: bool = False) -> FrameBlock | None:
        if not frame_count:
            return None
        framing, first_index = self._framing, self._first_index
        samples = np.concatenate(self._blocks)
        head = tail = samples[:0]
        if first_index < 0:  # from the first update only, so that block lengths have no effect
            first_update = samples[: self._frames_per_update * framing.hop]
            head = extrapolate_samples(first_update[::-1], framing)[::-1]
        if is_last:
            tail = extrapolate_samples(samples, framing)
        spectra = framing.compute_spectra(head, samples, tail, first_index, frame_count)
        amplitudes = measure_amplitudes(samples, framing, first_index, frame_count)
        is_interior = framing.find_interior_frames(first_index, frame_count, len(samples))

        next_index = first_index + frame_count * framing.hop
        discarded_count = max(next_index - count_extrapolation_samples(framing), 0)
        self._blocks = [samples[discarded_count:]]
        self._first_index = next_index - discarded_count
        self._buffered_count -= discarded_count
        return FrameBlock(spectra, amplitudes, is_interior)
