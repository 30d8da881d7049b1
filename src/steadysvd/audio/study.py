"""The sign study: one beamformer, steered by one singular vector under six choices of its sign."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._core.options import validate_integer
from steadysvd._linalg.decompositions import svd
from steadysvd._utils.arrays import Array
from steadysvd.audio import mvdr
from steadysvd.audio.covariances import Covariances, compute_traces
from steadysvd.audio.framing import Synthesizer
from steadysvd.audio.problem import BeamformingProblem
from steadysvd.audio.recursive import DEFAULT_LOOKAHEAD, DEFAULT_MEMORY
from steadysvd.audio.solver import WeightSolver
from steadysvd.tracking import track

VARIANT_NAMES = ("raw", "flipped", "random", "convention", "aligned", "referred")
#: The principal vector, unlike the whitened methods, performs worse with longer frames.
STUDY_FRAME_SECONDS = 0.064


class Variant(NamedTuple):
    """The result of one choice of signs. Only ``si_sdr`` measures audio quality.

    Attributes
    ----------
    signal : ndarray
        The beamformer's output.
    agreement : float
        The fraction of steering vectors within 90 degrees of the solver's raw vector.
    bin_jumps : float
        The fraction that are more than 90 degrees from the vector of the previous bin.
    frame_jumps : float
        The fraction that are more than 90 degrees from the vector of the previous online update.
    si_sdr : float or None
        The SI-SDR in decibels, if a target was given.
    """

    signal: Array
    agreement: float
    bin_jumps: float
    frame_jumps: float
    si_sdr: float | None


def sign_study(
    x: ArrayLike,
    sample_rate: float,
    *,
    target: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    reference_mic: SupportsIndex | Literal["auto"] = 0,
    online: bool = False,
    frame: SupportsIndex | None = None,
    hop: SupportsIndex | None = None,
    loading: float = mvdr.DEFAULT_LOADING,
    memory: float = DEFAULT_MEMORY,
    lookahead: float = DEFAULT_LOOKAHEAD,
    seed: SupportsIndex = 0,
) -> dict[str, Variant]:
    """Beamform by the target's principal singular vector, with its sign chosen in six ways.

    Parameters
    ----------
    x : array_like
        The recording, ``(samples, microphones)``.
    sample_rate : float
        The sample rate in hertz.
    target : array_like, optional
        The clean signal at the reference microphone. SI-SDR is measured against it, outside any
        noise range.
    noise, mask, reference_mic, online, frame, hop, loading, memory, lookahead
        As for :func:`beamform`, except that the default frame lasts 0.064 s.
    seed : int, default 0
        The seed of the random flips.

    Returns
    -------
    dict of Variant
        ``raw``: as ``numpy.linalg.svd`` returns it. ``flipped``: all negated. ``random``: half
        negated. ``convention``: as :func:`svd` returns it. ``aligned``: as :func:`track` returns
        it from bin to bin. ``referred``: divided by its entry at the reference microphone.

    Raises
    ------
    ValueError
        As for :func:`beamform`, and if ``target`` is silent or has another length.

    Examples
    --------
    >>> import numpy as np
    >>> from steadysvd import audio
    >>> x = np.random.default_rng(0).standard_normal((16_000, 3))
    >>> study = audio.sign_study(x, 8000, noise=(0, 1))
    >>> np.allclose(study["flipped"].signal, -study["raw"].signal)
    True
    """
    problem = BeamformingProblem(
        x, sample_rate, noise, mask, online, frame, hop, memory, lookahead, STUDY_FRAME_SECONDS
    )
    solver = WeightSolver("rtf", reference_mic, loading, problem.mic_count, problem.framing)
    return run_sign_study(problem, solver, target, seed)


def run_sign_study(
    problem: BeamformingProblem, solver: WeightSolver, target: Any, seed: SupportsIndex
) -> dict[str, Variant]:
    score = None if target is None else problem.create_scorer(target)
    rng = np.random.default_rng(validate_integer(seed, "seed", 0))
    outputs, applied, recursive = _VariantOutputs(problem), _SignStatistics(), _SignStatistics()

    def compute_weights(steering: Array, covariances: Covariances) -> list[Array]:
        applied.add_vectors(steering)
        return [mvdr.solve_mvdr_weights(d, covariances.noise, solver.loading) for d in steering]

    if not problem.is_online:
        covariances = problem.estimate_covariances()
        reference = solver.reference.select_reference(covariances)
        steering = _compute_steering_variants(covariances.target, reference, rng)
        weights = compute_weights(steering, covariances)
        for spectra, _ in problem.iter_segments():
            outputs.add_frames(weights, spectra)
    previous = None
    for spectra, _, covariances in problem.iter_updates():
        if covariances is not previous:
            previous = covariances
            if problem.is_online:
                solver.reference.select_reference(covariances)
            steering = _compute_steering_variants(covariances.target, solver.reference.index, rng)
            recursive.add_vectors(steering)
            weights = compute_weights(steering, covariances) if problem.is_online else []
        if problem.is_online:
            outputs.add_frames(weights, spectra)

    columns = (
        outputs.signals,
        applied.agreement.compute_fractions(),
        applied.bin_jumps.compute_fractions(),
        recursive.frame_jumps.compute_fractions(),
    )
    return {
        name: Variant(signal, agreement, bins, frames, score(signal) if score else None)
        for name, signal, agreement, bins, frames in zip(VARIANT_NAMES, *columns, strict=True)
    }


def _compute_steering_variants(target: Array, reference: int, rng: np.random.Generator) -> Array:
    """Return steering vectors ``(variants, bins, microphones)``; zero where ``target`` is."""
    target = mvdr.clip_negative_eigenvalues(target)
    raw = np.linalg.svd(target).U[..., 0]
    canonical = svd(target, k=1).U[..., 0]
    aligned = track(target, k=1).U[..., 0]
    referred = mvdr.normalize_to_reference(canonical, reference)
    signs = rng.choice([-1, 1], (len(raw), 1))
    variants = np.stack([raw, -raw, signs * raw, canonical, aligned, referred])
    variants[:-1] *= np.sqrt(raw.shape[1])  # so that all outputs have about the same level
    return variants * (compute_traces(target) != 0)[:, None]


class _VariantOutputs:
    def __init__(self, problem: BeamformingProblem) -> None:
        self.signals, self._position = problem.allocate_output(len(VARIANT_NAMES)), 0
        self._synthesizers = [Synthesizer(problem.framing) for _ in VARIANT_NAMES]

    def add_frames(self, weights: list[Array], spectra: Array) -> None:
        blocks = [
            synthesizer.synthesize_block(mvdr.filter_spectra(w, spectra), self.signals.shape[1])
            for synthesizer, w in zip(self._synthesizers, weights, strict=True)
        ]
        start, self._position = self._position, self._position + len(blocks[0])
        self.signals[:, start : self._position] = blocks


class _SignCounter:
    """Counts, for each variant, the inner products for which ``compare(product, 0)`` holds."""

    def __init__(self, compare: Callable[[Array, float], Array]) -> None:
        self._compare = compare
        self._match_counts, self._pair_counts = np.zeros((2, len(VARIANT_NAMES)))

    def add_pairs(self, first: Array, second: Array) -> None:
        products = np.vecdot(first, second)
        self._match_counts += self._compare(products.real, 0).sum(axis=1)
        self._pair_counts += np.count_nonzero(products, axis=1)

    def compute_fractions(self) -> list[float]:
        return (self._match_counts / np.maximum(self._pair_counts, 1)).tolist()


class _SignStatistics:
    def __init__(self) -> None:
        self.agreement = _SignCounter(np.greater)
        self.bin_jumps, self.frame_jumps = _SignCounter(np.less), _SignCounter(np.less)
        self._previous: Array | None = None

    def add_vectors(self, steering: Array) -> None:
        self.agreement.add_pairs(steering, steering[0])
        self.bin_jumps.add_pairs(steering[:, 1:], steering[:, :-1])
        if self._previous is not None:
            self.frame_jumps.add_pairs(steering, self._previous)
        self._previous = steering
