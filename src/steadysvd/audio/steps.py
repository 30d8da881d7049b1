"""The steps of a beamformer as public functions: covariances, steering vectors and weights."""

from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._core.validation import as_numeric_array, check_finite
from steadysvd._pipeline.hermitian import symmetrize
from steadysvd._utils.arrays import COMPLEX128, Array, as_kernel_array
from steadysvd.audio import mvdr
from steadysvd.audio.covariances import compute_covariance
from steadysvd.audio.mvdr import DEFAULT_LOADING, Method
from steadysvd.audio.validation import validate_loading, validate_reference_mic

_VECTOR_AXES = ("bins", "microphones")
_SPECTRA_AXES, _COVARIANCE_AXES = (*_VECTOR_AXES, "frames"), (*_VECTOR_AXES, "microphones")


def covariance(spectra: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Compute the spatial covariance in each bin: the mean of ``y y^H`` over the frames.

    Parameters
    ----------
    spectra : array_like
        ``(bins, microphones, frames)``, as :func:`stft` returns.
    weights : array_like, optional
        Non-negative weights for the mean: a mask ``(bins, frames)``, or ``(frames,)``.

    Returns
    -------
    ndarray
        ``(bins, microphones, microphones)``, complex128. Bins without weight are zero.

    Raises
    ------
    ValueError
        If a shape is wrong, an entry is not finite, or a weight is negative.

    Examples
    --------
    >>> from steadysvd import audio
    >>> audio.covariance([[[1, 1], [2, -2]]]).real
    array([[[1., 0.],
            [0., 4.]]])
    """
    spectra = _validate_array(spectra, "spectra", _SPECTRA_AXES)
    if weights is None:
        return compute_covariance(spectra)
    shape, weights = spectra.shape[::2], as_numeric_array(weights, "weights")
    if weights.shape not in ((), shape[1:], shape):
        raise ValueError(f"weights must have the shape {shape} or {shape[1:]}, not {weights.shape}")
    if weights.dtype.kind == "c" or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("weights must be real, finite and not negative")
    return compute_covariance(spectra, np.broadcast_to(weights, shape))


def positive_part(target: ArrayLike) -> Array:
    """Set the negative eigenvalues of each matrix to zero.

    Parameters
    ----------
    target : array_like
        Hermitian matrices ``(bins, microphones, microphones)``: usually the mixture's
        covariances minus the noise's.

    Returns
    -------
    ndarray
        The nearest positive semidefinite matrices, complex128.

    Raises
    ------
    ValueError
        If a matrix is not finite or not Hermitian.

    Examples
    --------
    >>> from steadysvd import audio
    >>> audio.positive_part([[[2, 0], [0, -1]]]).real.trace(axis1=1, axis2=2)
    array([2.])
    """
    return mvdr.clip_negative_eigenvalues(_validate_covariances(target, "target"))


def steering_vector(
    target: ArrayLike,
    noise: ArrayLike | None = None,
    *,
    reference_mic: SupportsIndex = 0,
    loading: float = DEFAULT_LOADING,
) -> Array:
    """Compute the target's principal direction in each bin, scaled to 1 at the reference.

    The scaling cancels any sign or phase that a solver gave the vector.

    Parameters
    ----------
    target : array_like
        The target's covariances ``(bins, microphones, microphones)``, or the mixture's minus the
        noise's.
    noise : array_like, optional
        The noise's covariances. If given, the direction is computed after whitening the noise,
        which removes its bias.
    reference_mic : int, default 0
        The index of the entry that is scaled to 1.
    loading : float, default 0.001
        The fraction of the noise's mean power that is added to its diagonal.

    Returns
    -------
    ndarray
        ``(bins, microphones)``. It is zero in bins where the target is zero at the reference.

    Raises
    ------
    ValueError
        If the shapes differ, a matrix is not finite or not Hermitian, or ``noise`` has a negative
        eigenvalue.

    Examples
    --------
    >>> from steadysvd import audio
    >>> audio.steering_vector([[[4, -2], [-2, 1]]]).real.round(6)
    array([[ 1. , -0.5]])
    """
    target = _validate_covariances(target, "target")
    reference = validate_reference_mic(reference_mic, target.shape[1])
    if noise is None:
        return mvdr.compute_principal_rtf(target, reference)
    noise = _validate_covariances(noise, "noise")
    _check_shapes_match(3, target=target, noise=noise)
    loaded = mvdr.add_loading(noise, validate_loading(loading), target)
    lower, _, vectors = mvdr.compute_whitened_eigenpairs(target, loaded)
    return mvdr.normalize_to_reference((lower @ vectors[..., -1:])[..., 0], reference)


def mvdr_weights(
    steering: ArrayLike, noise: ArrayLike, *, loading: float = DEFAULT_LOADING
) -> Array:
    """Compute the weights of minimum noise power subject to ``w^H d = 1``.

    Parameters
    ----------
    steering : array_like
        The steering vector ``d`` of each bin, ``(bins, microphones)``.
    noise : array_like
        The noise's covariances, ``(bins, microphones, microphones)``. They may be singular.
    loading : float, default 0.001
        The fraction of the noise's mean power that is added to its diagonal.

    Returns
    -------
    ndarray
        ``(bins, microphones)``. It is zero in bins where ``steering`` is.

    Raises
    ------
    ValueError
        If the shapes differ, an entry is not finite, or ``noise`` is not Hermitian.

    Examples
    --------
    >>> import numpy as np
    >>> from steadysvd import audio
    >>> audio.mvdr_weights([[1, 1]], [np.diag([1, 3])], loading=0).real.round(6)
    array([[0.75, 0.25]])
    """
    steering = _validate_array(steering, "steering", _VECTOR_AXES)
    noise = _validate_covariances(noise, "noise")
    _check_shapes_match(2, steering=steering, noise=noise)
    return mvdr.solve_mvdr_weights(steering, noise, validate_loading(loading))


def weights(
    target: ArrayLike,
    noise: ArrayLike,
    *,
    method: Method = "subspace",
    reference_mic: SupportsIndex = 0,
    loading: float = DEFAULT_LOADING,
) -> Array:
    """Compute weights that estimate the target at the reference microphone.

    No method depends on the sign or phase of a vector. Every method except ``"wiener"`` passes a
    target of rank one without distortion.

    Parameters
    ----------
    target : array_like
        The target's covariances ``(bins, microphones, microphones)``, or the mixture's minus the
        noise's.
    noise : array_like
        The noise's covariances. They may be singular.
    method : {"subspace", "wiener", "souden", "whitened", "rtf"}, default "subspace"
        ``"rtf"`` steers by the principal vector of ``target``, and ``"whitened"`` by the principal
        vector after whitening the noise. ``"souden"`` is a column of ``noise^-1 target`` divided
        by its trace. ``"subspace"`` is ``"souden"``, but preserves every component that is far
        above the noise. ``"wiener"`` is the multichannel Wiener filter with oversubtraction,
        which also attenuates bins that hold little of the target.
    reference_mic : int, default 0
        The microphone at which the target is estimated.
    loading : float, default 0.001
        The fraction of the noise's mean power that is added to its diagonal. With ``"wiener"``
        it is a fraction of each channel's own power.

    Returns
    -------
    ndarray
        ``(bins, microphones)``, for :func:`apply_weights`.

    Raises
    ------
    ValueError
        If the shapes differ, a matrix is not finite or not Hermitian, ``noise`` has a negative
        eigenvalue, or ``method`` is unknown.

    Examples
    --------
    >>> import numpy as np
    >>> from steadysvd import audio
    >>> audio.weights([np.ones((2, 2))], [np.eye(2)]).real.round(6)
    array([[0.5, 0.5]])
    """
    target, noise = _validate_covariances(target, "target"), _validate_covariances(noise, "noise")
    _check_shapes_match(3, target=target, noise=noise)
    reference = validate_reference_mic(reference_mic, noise.shape[1])
    method, loading = mvdr.validate_method(method), validate_loading(loading)
    return mvdr.solve_weights(method, target, noise, reference, loading)


def apply_weights(weights: ArrayLike, spectra: ArrayLike) -> Array:
    """Compute the beamformer's output ``w^H y``.

    Parameters
    ----------
    weights : array_like
        ``(bins, microphones)``.
    spectra : array_like
        ``(bins, microphones, frames)``, as :func:`stft` returns.

    Returns
    -------
    ndarray
        ``(bins, frames)``, for :func:`istft`.

    Raises
    ------
    ValueError
        If the shapes differ, or an entry is not finite.

    Examples
    --------
    >>> from steadysvd import audio
    >>> audio.apply_weights([[0.5, 0.5]], [[[1, 2], [3, 4]]]).real
    array([[2., 3.]])
    """
    weights = _validate_array(weights, "weights", _VECTOR_AXES)
    spectra = _validate_array(spectra, "spectra", _SPECTRA_AXES)
    _check_shapes_match(2, weights=weights, spectra=spectra)
    return mvdr.filter_spectra(weights, spectra)


def _validate_array(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    array = as_numeric_array(value, name)
    if array.ndim != len(axes) or not array.size:
        raise ValueError(f"{name} must have the shape ({', '.join(axes)}), not {array.shape}")
    check_finite(array, name)
    return array


def _validate_covariances(value: Any, name: str) -> Array:
    array = _validate_array(value, name, _COVARIANCE_AXES)
    if array.shape[1] != array.shape[2]:
        raise ValueError(f"{name} must hold square matrices, but its shape is {array.shape}")
    return as_kernel_array(symmetrize(array, name), COMPLEX128)


def _check_shapes_match(axis_count: int, **arrays: Array) -> None:
    if len({array.shape[:axis_count] for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the shapes do not match: {shapes}")
