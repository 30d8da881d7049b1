"""Extraction of one talker from a recording by several microphones."""

from collections.abc import Iterator
from typing import Literal, SupportsIndex

from numpy.typing import ArrayLike

from steadysvd._utils.arrays import Array
from steadysvd.audio.covariances import Covariances
from steadysvd.audio.framing import Synthesizer
from steadysvd.audio.mvdr import DEFAULT_LOADING, Method
from steadysvd.audio.problem import BeamformingProblem
from steadysvd.audio.recursive import DEFAULT_LOOKAHEAD, DEFAULT_MEMORY
from steadysvd.audio.solver import WeightSolver


def beamform(
    x: ArrayLike,
    sample_rate: float,
    *,
    noise: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    method: Method = "wiener",
    reference_mic: SupportsIndex | Literal["auto"] = 0,
    online: bool = False,
    frame: SupportsIndex | None = None,
    hop: SupportsIndex | None = None,
    loading: float = DEFAULT_LOADING,
    memory: float = DEFAULT_MEMORY,
    lookahead: float = DEFAULT_LOOKAHEAD,
) -> Array:
    """Estimate the talker's signal at one microphone, with less noise. No geometry is needed.

    Parameters
    ----------
    x : array_like
        The recording, ``(samples, microphones)``.
    sample_rate : float
        The sample rate in hertz.
    noise : array_like, optional
        ``(start, end)`` in seconds of a range without the talker, a list of such pairs, or a
        recording of the noise by the same microphones. With neither ``noise`` nor ``mask``, the
        noise is estimated from the pauses in ``x``; if there are none, the reference microphone
        passes through.
    mask : array_like, optional
        The talker's fraction, from 0 to 1, of each cell ``(bins, frames)`` of a spectrogram of
        ``x`` with any hop. Its number of bins sets ``frame``.
    method : {"wiener", "subspace", "souden", "whitened", "rtf"}, default "wiener"
        How the weights are computed: see :func:`weights`. ``"wiener"`` also attenuates rumble
        below 70 Hz.
    reference_mic : int or "auto", default 0
        The microphone at which the talker is estimated. ``"auto"`` selects the highest SNR.
    online : bool, default False
        Track a moving talker, as :class:`OnlineBeamformer` does. The output is not delayed.
    frame, hop : int, optional
        In samples, as for :func:`stft`. The default frame lasts 0.24 s with ``noise``, 0.128 s
        online or without ``noise``, and less if the recording or the noise is short.
    loading : float, default 0.001
        The fraction of the noise power that is added to the diagonal of its covariance.
    memory : float, default 1.0
        Online, the time constant in seconds of the talker's covariance.
    lookahead : float, default 0.5
        Online, the seconds after each sample that contribute to its covariance.

    Returns
    -------
    ndarray
        ``(samples,)`` on the scale of ``x``: float32 if ``x`` is, and otherwise float64.

    Raises
    ------
    ValueError
        If ``x`` is mono, empty or not finite, a noise range lies outside it, or an option is
        out of range.
    TypeError
        If ``x`` is complex.

    Warns
    -----
    UserWarning
        If the reference microphone is dead or holds only noise, and another replaces it; or if
        the noise sample is muted, is too loud or seems to contain the talker.

    Examples
    --------
    A talker who starts after one second, and an interferer with other gains:

    >>> import numpy as np
    >>> from steadysvd import audio
    >>> talker, fan, *hiss = np.random.default_rng(0).standard_normal((5, 24_000))
    >>> talker[:8000] = 0
    >>> x = np.outer(talker, [1, 1, 1]) + np.outer(fan, [1, 0, -1]) + 0.01 * np.transpose(hiss)
    >>> y = audio.beamform(x, 8000, noise=(0, 1))
    >>> audio.si_sdr(x[:, 0], talker) < 0, audio.si_sdr(y, talker) > 10
    (True, True)
    """
    problem = BeamformingProblem(x, sample_rate, noise, mask, online, frame, hop, memory, lookahead)
    solver = WeightSolver(method, reference_mic, loading, problem.mic_count, problem.framing)
    return compute_output(problem, solver)


def compute_output(problem: BeamformingProblem, solver: WeightSolver) -> Array:
    """Return the whole output signal."""
    out, position = problem.allocate_output(), 0
    for block in iter_output_blocks(problem, solver):
        out[position : position + len(block)] = block
        position += len(block)
    return out


def iter_output_blocks(problem: BeamformingProblem, solver: WeightSolver) -> Iterator[Array]:
    """Yield the output signal in consecutive blocks."""
    updates: Iterator[tuple[Array, Array, Covariances]]
    if problem.is_online:
        updates = problem.iter_updates()
    else:
        covariances = problem.estimate_covariances()
        updates = (
            (spectra, dropouts, covariances) for spectra, dropouts in problem.iter_segments()
        )
    synthesizer = Synthesizer(problem.framing)
    for update in updates:
        yield synthesizer.synthesize_block(solver.filter_frames(*update), problem.sample_count)
