"""Weights from covariances, and one channel from weights. Arguments are not validated here.

Weights and steering vectors are ``(bins, microphones)``, and a beamformer's output is ``w^H y``.
"""

from typing import Any, Literal, get_args

import numpy as np
from scipy.ndimage import uniform_filter1d

from steadysvd._kernels.beams import combine_channels
from steadysvd._kernels.whitening import unwhiten, whiten
from steadysvd._linalg.eigen import eigh
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, adjoint, as_kernel_array, iter_slices
from steadysvd.audio.covariances import (
    ENTRIES_PER_TASK,
    as_frame_major,
    compute_traces,
    divide_or_fill,
    get_channel_powers,
    split_bins,
)

Method = Literal["wiener", "subspace", "souden", "whitened", "rtf"]

DEFAULT_LOADING = 1e-3
#: The minimum loading. It makes a singular covariance definite, and preserves its null space.
_MIN_LOADING = 1e-12
#: With ``"subspace"``, a component this far above the noise (15 dB) has a gain of 1/2 or more.
_SUBSPACE_THRESHOLD = 32.0

#: With ``"wiener"``, the noise is multiplied by an oversubtraction factor, because an estimate
#: from a short sample misses some of its directions. The factor is at most one of these. Online,
#: the target's covariance is less certain. The offline blind estimate covers the whole recording.
OFFLINE_OVERSUBTRACTION, ONLINE_OVERSUBTRACTION, BLIND_OVERSUBTRACTION = 32.0, 16.0, 3.0
#: It falls with the mixture-to-noise ratio to this power, down to a minimum.
_OVERSUBTRACTION_EXPONENT, _MIN_OVERSUBTRACTION = 0.7, 2.0
#: The largest component is the least likely to be noise, and its factor is at most this.
_MAX_PRINCIPAL_OVERSUBTRACTION = 5.0
_MAX_SMOOTHING_BINS = 65
_REGRESSION_LOADING = 1e-4


def validate_method(method: Any) -> Method:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
    return method


def solve_weights(
    method: Method,
    target: Array,
    noise: Array,
    reference: int,
    loading: float,
    max_oversubtraction: float = OFFLINE_OVERSUBTRACTION,
) -> Array:
    """Return the weights that estimate the target at microphone ``reference``."""
    if method == "rtf":
        return solve_mvdr_weights(compute_principal_rtf(target, reference), noise, loading)
    if method == "wiener":
        factors = _compute_oversubtraction(target, noise, reference, max_oversubtraction)

    def solve_chunk(bins: slice) -> Array:
        loaded = add_loading(noise[bins], loading, target[bins], per_channel=method == "wiener")
        lower, eigenvalues, vectors = compute_whitened_eigenpairs(target[bins], loaded)
        snrs = np.maximum(eigenvalues, _MIN_LOADING)
        if method == "wiener":
            gains = _compute_wiener_gains(snrs, factors[bins])
        else:
            gains = _DISTORTIONLESS_GAINS[method](snrs)
        # Each component's transfer to the reference microphone; its arbitrary phase cancels here.
        transfers = (lower[:, reference, None] @ vectors)[:, 0].conj()
        weights = (vectors @ (gains * transfers)[..., None])[..., 0]
        unwhiten(lower, weights.reshape(len(weights), 1, -1))
        return weights

    return np.concatenate(parallel.map_threads(solve_chunk, split_bins(len(target), target.size)))


def _compute_oversubtraction(target: Array, noise: Array, reference: int, maximum: float) -> Array:
    """Return each bin's oversubtraction factor, from the SNR in the neighbouring bins."""
    snrs = divide_or_fill(target[:, reference, reference].real, noise[:, reference, reference].real)
    width = min(len(snrs) // 16 + 1, _MAX_SMOOTHING_BINS)
    log_ratios = uniform_filter1d(np.log1p(np.maximum(snrs, 0)), width)
    factors = maximum * np.exp(-_OVERSUBTRACTION_EXPONENT * log_ratios)
    return np.maximum(factors, _MIN_OVERSUBTRACTION) * _compute_array_penalty(target.shape[1])


def _compute_array_penalty(mic_count: int) -> float:
    """A large array has more directions that a short noise sample misses, and that seem target."""
    return max(mic_count / 8, 1) ** 2


def _compute_wiener_gains(snrs: Array, factors: Array) -> Array:
    denominators = snrs + factors[:, None]
    denominators[:, -1] = snrs[:, -1] + np.minimum(factors, _MAX_PRINCIPAL_OVERSUBTRACTION)
    return snrs / denominators


def _compute_subspace_gains(snrs: Array) -> Array:
    other_sums = snrs.sum(axis=1, keepdims=True) - snrs
    threshold = _SUBSPACE_THRESHOLD * _compute_array_penalty(snrs.shape[1])
    return snrs / (snrs + np.minimum(other_sums, threshold))


#: The gain of each whitened component, from the components' ascending SNRs.
_DISTORTIONLESS_GAINS = {
    "subspace": _compute_subspace_gains,
    "souden": lambda snrs: snrs / snrs.sum(axis=1, keepdims=True),
    "whitened": lambda snrs: np.eye(snrs.shape[1])[-1],
}


def solve_mvdr_weights(steering: Array, noise: Array, loading: float) -> Array:
    """Return the weights of minimum noise power subject to ``w^H d = 1``."""
    solution = np.linalg.solve(add_loading(noise, loading), steering[..., None])[..., 0]
    response = np.vecdot(steering, solution).real[:, None]
    return np.divide(solution, response, out=np.zeros_like(solution), where=response != 0)


def solve_channel_regression(mixture: Array, channels: Array) -> Array:
    """Return the matrices G for which ``G^H y`` predicts all channels from ``channels`` alone."""
    rows, out = mixture[:, channels], np.zeros_like(mixture)
    gram = add_loading(rows[..., channels], _REGRESSION_LOADING, per_channel=True)
    out[:, channels] = np.linalg.solve(gram, rows)
    return out


def compute_principal_rtf(target: Array, reference: int) -> Array:
    """Return the relative transfer function given by the principal eigenvector of ``target``."""
    return normalize_to_reference(eigh(target, k=1).eigenvectors[..., 0], reference)


def normalize_to_reference(vectors: Array, reference: int) -> Array:
    """Return each vector divided by its entry ``reference``, or zero if that is negligible."""
    entries = vectors[:, reference, None]
    is_nonzero = abs(entries) > _MIN_LOADING * np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, entries, out=np.zeros_like(vectors), where=is_nonzero)


def clip_negative_eigenvalues(matrices: Array) -> Array:
    eigenvalues, vectors = eigh(matrices)
    return (vectors * np.maximum(eigenvalues, 0)[:, None]) @ adjoint(vectors)


def compute_whitened_eigenpairs(target: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Return the Cholesky factor L of ``noise``, and the eigenpairs of ``L^-1 target L^-H``."""
    lower, whitened = np.empty_like(noise), np.empty_like(noise)
    whiten(target, noise, lower, whitened)
    if not np.isfinite(whitened[:, -1, -1]).all():
        raise ValueError("noise is not a covariance: it has a negative eigenvalue")
    return lower, *eigh(whitened, workers=1)


def add_loading(
    noise: Array, loading: float, target: Array | None = None, per_channel: bool = False
) -> Array:
    """Return ``noise`` with its diagonal raised. Zero noise becomes negligible white noise.

    ``per_channel`` raises each entry in proportion to itself rather than to the mean, so that one
    hissing microphone does not add apparent noise to the others.
    """
    mean_powers = compute_traces(noise) / noise.shape[1]
    shifts = max(0 if per_channel else loading, _MIN_LOADING) * mean_powers
    if target is not None:
        target_powers = np.einsum("ki->k", abs(get_channel_powers(target)))
        shifts = np.maximum(shifts, _MIN_LOADING**2 * target_powers)
    loaded = noise.copy()
    diagonals = get_channel_powers(loaded).T
    if per_channel:
        diagonals *= 1 + loading
    diagonals += np.where(shifts > 0, shifts, 1.0)
    return loaded


def filter_spectra(weights: Array, spectra: Array) -> Array:
    """Return ``w^H y`` as ``(bins, frames)``."""
    frames = as_frame_major(spectra)
    out = np.empty(frames.shape[::2], frames.dtype)
    gains = as_kernel_array(weights.conj().T, frames.dtype)
    parallel.map_threads(
        lambda chunk: combine_channels(frames[chunk], gains, out[chunk]),
        iter_slices(len(frames), 4 * ENTRIES_PER_TASK // gains.size + 1),
    )
    return out.T
