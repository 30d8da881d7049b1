"""The short-time Fourier transform and its inverse.

Spectra have the shape ``(bins, microphones, frames)``: one matrix for each bin. Their memory
layout is the reverse, as the FFT produces it, so ``spectra.T`` is contiguous.

``scipy.signal.ShortTimeFFT`` is not used because it is several times slower (the ``audio``
benchmark suite times both), and because it promotes float32 to double precision.
"""

from functools import cached_property
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from steadysvd._core.options import validate_integer
from steadysvd._core.validation import as_numeric_array, check_finite, get_result_dtype
from steadysvd._kernels.beams import extract_frames, overlap_add
from steadysvd._utils import parallel
from steadysvd._utils.arrays import (
    COMPLEX64,
    FLOAT32,
    Array,
    as_kernel_array,
    get_real_dtype,
    iter_slices,
)
from steadysvd._utils.memory import check_memory
from steadysvd.audio.validation import as_signal

_MAX_FRAME_LENGTH = 1 << 20
_SAMPLES_PER_TASK = 1 << 16


class Framing:
    """Frames of ``frame_length`` samples, ``hop`` apart; the first ends at sample ``hop``.

    Spectra are multiplied by ``scale_factor``, a power of two that keeps their squares in range.
    ``sample_rate`` serves only to convert to seconds and hertz.
    """

    def __init__(
        self,
        frame_length: SupportsIndex,
        hop: SupportsIndex | None = None,
        sample_rate: float = 1.0,
        scale_factor: float = 1.0,
    ) -> None:
        self.sample_rate, self.scale_factor = sample_rate, scale_factor
        self.frame_length = length = validate_integer(frame_length, "frame", 2)
        if length % 2 or length > _MAX_FRAME_LENGTH:
            raise ValueError(f"frame must be even and at most {_MAX_FRAME_LENGTH:,}, not {length}")
        self.hop = length // 2 if hop is None else validate_integer(hop, "hop")
        self.hops_per_frame, remainder = divmod(length, self.hop)
        if remainder or not 2 <= self.hops_per_frame <= 16:
            raise ValueError(
                f"frame ({length}) must be 2 to 16 times hop exactly, but hop is {hop}"
            )
        self.overlap_length = length - self.hop
        self.bin_count = length // 2 + 1
        self.hop_seconds = self.hop / sample_rate

    @cached_property
    def window(self) -> Array:
        """The sine window for half overlap, otherwise Hann: their squares sum to a constant."""
        sine = np.sin(np.pi / self.frame_length * np.arange(self.frame_length))
        return sine if self.hops_per_frame == 2 else sine * sine

    def count_frames(self, sample_count: int) -> int:
        """Return the number of frames that overlap a signal of ``sample_count`` samples."""
        return -(-(sample_count + self.overlap_length) // self.hop)

    def count_hops(self, seconds: float) -> int:
        """Return the number of hops nearest to ``seconds``, and at least 1."""
        return max(round(seconds / self.hop_seconds), 1)

    def compute_frame_centres(self, frame_count: int) -> Array:
        """Return the sample index at the centre of each frame."""
        return (np.arange(frame_count) + 1 - self.hops_per_frame / 2) * self.hop

    def find_interior_frames(self, first_index: int, frame_count: int, sample_count: int) -> Array:
        """Return which frames need no padding, if frame 0 starts at sample ``first_index``."""
        starts = first_index + self.hop * np.arange(frame_count)
        return (starts >= 0) & (starts + self.frame_length <= sample_count)

    def get_bin_slice(self, low_frequency: float, high_frequency: float) -> slice:
        """Return the bins between two frequencies in hertz; all bins if there are fewer than 2."""
        start, stop = (
            min(round(frequency * self.frame_length / self.sample_rate), self.bin_count)
            for frequency in (low_frequency, high_frequency)
        )
        return slice(start, stop) if stop - start > 1 else slice(0, self.bin_count)

    def compute_spectra(
        self, head: Array, samples: Array, tail: Array, first_index: int, frame_count: int
    ) -> Array:
        """Return the spectra of ``frame_count`` frames from ``samples[first_index]`` on.

        Frames that extend past an end of ``samples`` read from ``head`` or ``tail``.
        """
        dtype, mic_count = get_result_dtype(samples.dtype), samples.shape[1]
        head, samples, tail = (as_kernel_array(part, dtype) for part in (head, samples, tail))
        window = (self.window * self.scale_factor).astype(dtype)
        out = np.empty((frame_count, mic_count, self.bin_count), np.result_type(dtype, COMPLEX64))

        def transform_chunk(chunk: slice) -> None:
            frames = np.empty((chunk.stop - chunk.start, mic_count, self.frame_length), dtype)
            start = first_index + chunk.start * self.hop
            extract_frames(head, samples, tail, window, start, self.hop, frames)
            if dtype == FLOAT32:  # NumPy's FFT avoids a copy, but is slow in single precision
                out[chunk] = fft.rfft(frames)
            else:
                np.fft.rfft(frames, out=out[chunk])

        chunk_size = max(1, _SAMPLES_PER_TASK // (mic_count * self.frame_length))
        parallel.map_threads(transform_chunk, iter_slices(frame_count, chunk_size))
        return out.T


class Synthesizer:
    """Converts consecutive frames of one channel to samples, by weighted overlap-add."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        gain = framing.hop / np.square(framing.window).sum() / framing.scale_factor
        self._window = framing.window * gain
        self._overlap = np.zeros(framing.overlap_length)
        self._position = -framing.overlap_length

    def synthesize_block(self, spectra: Array, sample_count: int) -> Array:
        """Return the samples that ``spectra`` (bins, frames) complete, up to ``sample_count``."""
        hop, frame_count = self._framing.hop, spectra.shape[1]
        out = np.zeros(frame_count * hop + len(self._overlap))
        out[: len(self._overlap)] = self._overlap
        chunk_size = _SAMPLES_PER_TASK // (2 * self._framing.frame_length) + 1
        for chunk in iter_slices(frame_count, chunk_size):
            overlap_add(fft.irfft(spectra.T[chunk]), self._window, hop, out[chunk.start * hop :])
        start, self._overlap = self._position, out[frame_count * hop :]
        self._position += frame_count * hop
        return out[: frame_count * hop][max(-start, 0) : max(sample_count - start, 0)]


def stft(x: ArrayLike, frame: SupportsIndex, hop: SupportsIndex | None = None) -> Array:
    """Compute the short-time Fourier transform, which :func:`istft` inverts exactly.

    Parameters
    ----------
    x : array_like
        Real samples, ``(samples,)`` or ``(samples, microphones)``.
    frame : int
        The frame length in samples. It must be even.
    hop : int, optional
        Samples between frames. The default is half of ``frame``, with a sine window. A shorter
        hop must divide ``frame``, and uses a Hann window.

    Returns
    -------
    ndarray
        ``(bins, frames)`` or ``(bins, microphones, frames)``. Frame ``t`` ends just before
        sample ``(t + 1) * hop``, and the signal is padded with zeros.

    Raises
    ------
    ValueError
        If ``x`` is not finite or has no channels, or ``frame`` or ``hop`` is invalid.
    TypeError
        If ``x`` is complex.

    Examples
    --------
    >>> import numpy as np
    >>> from steadysvd import audio
    >>> audio.stft(np.ones((1024, 3)), 256).shape
    (129, 3, 9)
    """
    signal, framing = as_signal(x, "x"), Framing(frame, hop)
    channels = signal[:, None] if signal.ndim == 1 else signal
    frame_count, mic_count = framing.count_frames(len(signal)), channels.shape[1]
    if not mic_count:
        raise ValueError(f"x has no channels: its shape is {signal.shape}")
    check_finite(signal, "x")
    check_memory(frame_count * mic_count * framing.frame_length * 8, "the transform of x")
    zeros = np.zeros((framing.frame_length, mic_count))
    spectra = framing.compute_spectra(zeros, channels, zeros, -framing.overlap_length, frame_count)
    return spectra[:, 0] if signal.ndim == 1 else spectra


def istft(spectra: ArrayLike, length: SupportsIndex, hop: SupportsIndex | None = None) -> Array:
    """Compute the samples of one channel from its :func:`stft`.

    Parameters
    ----------
    spectra : array_like
        ``(bins, frames)``.
    length : int
        The number of samples in the signal.
    hop : int, optional
        The hop that :func:`stft` was given.

    Returns
    -------
    ndarray
        ``(length,)``, in the precision of ``spectra``.

    Raises
    ------
    ValueError
        If the shape of ``spectra`` does not match ``length`` and ``hop``.

    Examples
    --------
    >>> import numpy as np
    >>> from steadysvd import audio
    >>> x = np.arange(1000.0)
    >>> np.allclose(audio.istft(audio.stft(x, 256), len(x)), x)
    True
    """
    spectra = as_numeric_array(spectra, "spectra")
    sample_count = validate_integer(length, "length", 0)
    if spectra.ndim != 2 or len(spectra) < 2:
        raise ValueError(f"spectra must have the shape (bins, frames), not {spectra.shape}")
    framing = Framing(2 * len(spectra) - 2, hop)
    if spectra.shape[1] != framing.count_frames(sample_count):
        raise ValueError(
            f"spectra has {spectra.shape[1]} frames, but {sample_count} samples at hop "
            f"{framing.hop} have {framing.count_frames(sample_count)}"
        )
    samples = Synthesizer(framing).synthesize_block(spectra, sample_count)
    return samples.astype(get_real_dtype(spectra.dtype), copy=False)
