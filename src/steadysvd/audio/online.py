"""Beamforming of a stream, block by block."""

from collections.abc import Iterable
from typing import Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._core.options import validate_integer
from steadysvd._core.validation import check_finite
from steadysvd._utils.arrays import Array
from steadysvd.audio import problem, recursive, validation
from steadysvd.audio.framing import Synthesizer
from steadysvd.audio.mvdr import DEFAULT_LOADING, Method
from steadysvd.audio.noise_sample import measure_noise, validate_noise
from steadysvd.audio.solver import WeightSolver
from steadysvd.audio.spectrogram import FrameBlock, StreamingSpectrogram


class OnlineBeamformer:
    """A beamformer that tracks a talker through blocks of any length, in bounded memory.

    The outputs of :meth:`process` and :meth:`finish`, concatenated, equal the output of
    ``beamform(..., online=True)`` for the whole stream, in float64.

    Parameters
    ----------
    sample_rate : float
        The sample rate in hertz.
    microphones : int
        The number of channels.
    noise : array_like, optional
        A recording ``(samples, microphones)`` of the noise alone. Without it, the noise is
        estimated from the pauses in the last six seconds.
    method, reference_mic, frame, hop, loading, memory, lookahead
        As for :func:`beamform`.

    Attributes
    ----------
    latency : float
        The maximum delay in seconds from an input sample to its output.

    Raises
    ------
    ValueError
        If ``noise`` has another number of channels, or an option is out of range.

    Examples
    --------
    >>> from steadysvd import audio
    >>> audio.OnlineBeamformer(16_000, 4, lookahead=0).latency
    0.192
    """

    def __init__(
        self,
        sample_rate: float,
        microphones: SupportsIndex,
        *,
        noise: ArrayLike | None = None,
        method: Method = "wiener",
        reference_mic: SupportsIndex | Literal["auto"] = 0,
        frame: SupportsIndex | None = None,
        hop: SupportsIndex | None = None,
        loading: float = DEFAULT_LOADING,
        memory: float = recursive.DEFAULT_MEMORY,
        lookahead: float = recursive.DEFAULT_LOOKAHEAD,
    ) -> None:
        sample_rate = validation.validate_sample_rate(sample_rate)
        self._mic_count = mic_count = validate_integer(microphones, "microphones", 2)
        memory, lookahead = validation.validate_time_constants(memory, lookahead)
        sample = validate_noise(noise, sample_rate, mic_count)
        if frame is None:
            length = problem.SHORT_FRAME_SECONDS * sample_rate
            frame = problem.select_frame_length(length, hop, sample)
        framing = problem.create_framing(frame, hop, sample_rate, mic_count)
        self._solver = WeightSolver(method, reference_mic, loading, mic_count, framing)
        self._estimator = recursive.RecursiveEstimator(
            framing,
            mic_count,
            measure_noise(sample, framing) if sample else None,
            memory,
            lookahead,
        )
        self._spectrogram = StreamingSpectrogram(framing, recursive.FRAMES_PER_UPDATE)
        self._synthesizer = Synthesizer(framing)
        self._sample_count, self._is_finished = 0, False
        self.latency = recursive.compute_latency(framing, lookahead)

    def process(self, block: ArrayLike) -> Array:
        """Add the next block of the stream, and return the output that is complete.

        Parameters
        ----------
        block : array_like
            ``(samples, microphones)``, of any length.

        Returns
        -------
        ndarray
            The next output samples. There are often none.

        Raises
        ------
        ValueError
            If ``block`` has the wrong shape or is not finite, or the stream is finished.

        Examples
        --------
        >>> import numpy as np
        >>> from steadysvd import audio
        >>> audio.OnlineBeamformer(16_000, 4).process(np.zeros((16_000, 4))).shape
        (5120,)
        """
        self._check_not_finished()
        samples = validation.as_signal(block, "block")
        if samples.shape[1:] != (self._mic_count,):
            raise ValueError(
                f"block must have the shape (samples, {self._mic_count}), not {samples.shape}"
            )
        check_finite(samples, "block")
        self._sample_count += len(samples)
        return self._process_frames(
            self._spectrogram.add_samples(samples.astype(float, copy=False))
        )

    def finish(self) -> Array:
        """End the stream, and return the remaining output.

        Returns
        -------
        ndarray
            The output samples that :meth:`process` has not returned.

        Raises
        ------
        ValueError
            If the stream is already finished.

        Examples
        --------
        >>> import numpy as np
        >>> from steadysvd import audio
        >>> stream = audio.OnlineBeamformer(16_000, 4)
        >>> len(stream.process(np.zeros((16_000, 4)))) + len(stream.finish())
        16000
        """
        self._check_not_finished()
        self._is_finished = True
        samples = self._process_frames(self._spectrogram.flush_frames())
        return np.concatenate([samples, self._filter_updates(self._estimator.flush_updates())])

    def _process_frames(self, frames: FrameBlock | None) -> Array:
        return self._filter_updates(self._estimator.add_frames(frames) if frames else ())

    def _filter_updates(self, updates: Iterable[recursive.Update]) -> Array:
        blocks = [
            self._synthesizer.synthesize_block(
                self._solver.filter_frames(*update), self._sample_count
            )
            for update in updates
        ]
        return np.concatenate([np.empty(0), *blocks])

    def _check_not_finished(self) -> None:
        if self._is_finished:
            raise ValueError("the stream is finished: create a new OnlineBeamformer")
