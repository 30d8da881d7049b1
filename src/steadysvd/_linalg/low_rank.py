"""Matrices reconstructed from some of their components: truncated, denoised or shrunk."""

import math
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from steadysvd._backends import get_backend, numpy_backend
from steadysvd._backends.primitive import ArraySpec, Composite
from steadysvd._core import rules
from steadysvd._core.options import Options, validate_integer, validate_non_negative
from steadysvd._core.results import Projection
from steadysvd._core.validation import as_matrix_input, get_result_dtype, is_dask
from steadysvd._linalg import products
from steadysvd._linalg.annotations import ArrayInput, Integer, RankOptions, Real, Tensor
from steadysvd._linalg.decompositions import svd
from steadysvd._linalg.derivatives.common import adjoint, reject_where
from steadysvd._linalg.labels import copy_labels
from steadysvd._linalg.norms import schatten_norm
from steadysvd._linalg.primitives import decompose
from steadysvd._pipeline.spectral import SpectralFunction, apply_spectral_function
from steadysvd._utils.arrays import Array
from steadysvd._utils.memory import check_memory
from steadysvd._utils.namespace import get_namespace, is_complex

#: Below this relative error, ``1 - error**2`` has too few digits left to represent it.
_MIN_ERROR_AS_ENERGY = 1e-3
_ALL_COMPONENTS = Options()


@overload
def low_rank[T](a: Tensor[T], **options: Unpack[RankOptions]) -> T: ...
@overload
def low_rank(a: ArrayInput, **options: Unpack[RankOptions]) -> Array: ...
@overload
def low_rank(a: object, **options: Unpack[RankOptions]) -> Any: ...
def low_rank(
    a: Any, *, k: Integer | None = None, energy: Real | None = None, error: Real | None = None
) -> Any:
    """Compute the nearest matrix of lower rank. Give one of ``k``, ``energy`` and ``error``.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes. Each matrix of a batch gets the rank that it needs.
    k : int, optional
        The rank.
    energy : float, optional
        Use the least rank that retains this fraction of the sum of squares.
    error : float, optional
        Use the least rank at which ``norm(a - result) <= error * norm(a)`` in the Frobenius norm.

    Returns
    -------
    array
        Of the shape of ``a``. A DataFrame keeps its labels, and a Dask array stays lazy where
        its ``U`` does.

    Raises
    ------
    ValueError
        If not exactly one option is given, it is out of range, or an entry is not finite.

    Examples
    --------
    >>> low_rank([[3.0, 0.0], [0.0, 1.0]], k=1)
    array([[3., 0.],
           [0., 0.]])
    """
    backend = get_backend(a)
    matrix = backend.as_matrix_input(a)
    criterion = rules.validate_rank_criterion(matrix.shape, k, energy, error)
    return copy_labels(a, backend.apply_composite(_LOW_RANK, matrix, criterion))


@overload
def denoise[T](a: Tensor[T], *, noise: Real | T | None = None) -> T: ...
@overload
def denoise(a: ArrayInput, *, noise: Real | None = None) -> Array: ...
@overload
def denoise(a: object, *, noise: Real | None = None) -> Any: ...
def denoise(a: Any, *, noise: Any = None) -> Any:
    """Recover a matrix of low rank from white noise, by Gavish and Donoho's hard threshold.

    Parameters
    ----------
    a : array_like
        As for :func:`low_rank`.
    noise : float, optional
        The standard deviation of the noise in each entry. By default it is estimated from the
        median singular value, which needs the true rank to be well under half the order.

    Returns
    -------
    array
        ``a`` without the components below the threshold.

    Raises
    ------
    ValueError
        If ``noise`` is negative, or is omitted for fewer than 3 rows or 3 columns.

    Examples
    --------
    >>> denoise([[3.0, 0.0], [0.0, 0.1]], noise=0.1)
    array([[3., 0.],
           [0., 0.]])
    """
    backend = get_backend(a)
    matrix = backend.as_matrix_input(a)
    if noise is not None and _is_scalar_tensor(noise):
        # The result is a step function of the noise level, so no gradient is lost.
        noise = get_backend(noise).read_scalar(noise, True)
        if noise is None:
            raise TypeError("noise must be a number under jit or vmap, not a traced array")
    noise = rules.validate_noise(noise, matrix.shape)
    return copy_labels(a, backend.apply_composite(_DENOISE, matrix, noise))


@overload
def shrink[T](a: Tensor[T], threshold: Real | T) -> T: ...
@overload
def shrink(a: ArrayInput, threshold: Real) -> Array: ...
@overload
def shrink(a: object, threshold: object) -> Any: ...
def shrink(a: Any, threshold: Any) -> Any:
    """Lower each singular value by ``threshold``, but not below zero.

    This is the proximal step of the nuclear norm: the ``x`` that minimises
    ``threshold * schatten_norm(x, 1) + schatten_norm(x - a, 2)**2 / 2``.

    Parameters
    ----------
    a : array_like
        As for :func:`low_rank`.
    threshold : float
        It may be a tensor or JAX array of one element, which gets a gradient.

    Returns
    -------
    array
        The matrix with the same vectors and the lowered values.

    Raises
    ------
    ValueError
        If ``threshold`` is negative or not finite, or an entry is not finite.

    Examples
    --------
    >>> shrink([[3.0, 0.0], [0.0, 1.0]], 2)
    array([[1., 0.],
           [0., 0.]])
    """
    backend = get_backend(a, threshold)
    matrix = backend.as_matrix_input(a)
    if backend is not numpy_backend and _is_scalar_tensor(threshold):
        xp, shift = get_namespace(threshold), threshold.reshape(())
        is_invalid = ~((shift >= 0) & (shift < math.inf))
        shift = xp.astype(shift, matrix.real.dtype)
        message = "threshold must be finite and not negative"
        return _compose_shrink(matrix, reject_where(shift, is_invalid, message, ValueError))
    threshold = validate_non_negative(threshold, "threshold")
    return copy_labels(a, backend.apply_composite(_SHRINK, matrix, threshold))


@overload
def project[T](a: Tensor[T], k: Integer) -> Projection[T]: ...
@overload
def project(a: ArrayInput, k: Integer) -> Projection[Array]: ...
@overload
def project(a: object, k: Integer) -> Projection[Any]: ...
def project(a: Any, k: Integer) -> Projection:
    """Project the rows of ``a`` on the subspace of dimension ``k``, through 0, that fits them best.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes.
    k : int
        The dimension of the subspace.

    Returns
    -------
    Projection
        Unpacks as ``coordinates, basis``, of shapes ``(..., m, k)`` and ``(..., k, n)``. Their
        product is ``low_rank(a, k=k)``. Other rows project as ``rows @ basis.conj().T``.

    Raises
    ------
    ValueError
        If ``k`` is out of range, or an entry is not finite.

    Examples
    --------
    >>> project([[3.0, 0.0], [0.0, 1.0]], 1).coordinates
    array([[3.],
           [0.]])
    """
    backend = get_backend(a)
    a = backend.as_matrix_input(a)
    U, S, Vh = svd(a, k=validate_integer(k, "k"))
    if backend.may_be_differentiated(a):  # unlike U * S, this has an exact gradient at ties
        return Projection(backend.matmul(a, adjoint(Vh)), Vh)
    return Projection(U * S[..., None, :], Vh)


def _is_scalar_tensor(value: Any) -> bool:
    is_tensor = get_backend(value) is not numpy_backend and not isinstance(value, tuple | list)
    return is_tensor and math.prod(value.shape) == 1 and not is_complex(value)


class Approximation(NamedTuple):
    """A reconstructed matrix or batch, and singular values that are proportional to its own."""

    matrix: Any
    weights: Array

    @property
    def ranks(self) -> Array:
        """The rank of each matrix."""
        return (self.weights > 0).sum(axis=-1)

    def compute_errors(self, original: Array) -> Array:
        """Return each matrix's relative distance from ``original``, in the Frobenius norm."""
        norms = schatten_norm(original, 2)
        return schatten_norm(original - self.matrix, 2) / np.where(norms > 0, norms, 1)


def compute_approximation(
    a: Any,
    k: Any = None,
    energy: Any = None,
    error: Any = None,
    *,
    threshold: Any = None,
    is_denoised: bool = False,
    noise: Any = None,
) -> Approximation:
    """Do as ``shrink``, ``denoise`` or ``low_rank`` does, and return the ranks as well."""
    a = as_matrix_input(a)
    if threshold is not None:
        return _shrink_array(a, validate_non_negative(threshold, "threshold"))
    if is_denoised:
        return _denoise_array(a, rules.validate_noise(noise, a.shape))
    return _truncate_array(a, rules.validate_rank_criterion(a.shape, k, energy, error))


def _truncate_array(a: Any, criterion: rules.RankCriterion) -> Approximation:
    energy = criterion.energy
    if criterion.error is not None and criterion.error >= _MIN_ERROR_AS_ENERGY:
        energy = 1 - criterion.error**2
    return _apply_to_values(
        a,
        lambda values, _: rules.truncate_values(values, criterion.compute_ranks(values)),
        Options(criterion.k, energy),
    )


def _denoise_array(a: Any, noise: float | None) -> Approximation:
    def denoise_batch(batch: Any, is_time_series: bool) -> Approximation:
        def remove_noise(values: Array, scale_factor: Any) -> Array:
            scaled_noise = None if noise is None else noise / scale_factor
            threshold = rules.compute_noise_threshold(values, a.shape, scaled_noise, is_time_series)
            return values * (values > threshold)

        return _apply_to_values(batch, remove_noise)

    may_be_series = isinstance(a, np.ndarray) and _has_shift_invariant_corner(a)
    if not (may_be_series and (is_series := rules.is_shift_invariant(a)).any()):
        return denoise_batch(a, False)
    result = denoise_batch(a, True)
    if not is_series.all():
        result.matrix[~is_series], result.weights[~is_series] = denoise_batch(a[~is_series], False)
    return result


def _has_shift_invariant_corner(a: Any) -> bool:
    """Return False if the first 2 x 2 entries rule out every Hankel and Toeplitz matrix."""
    if min(a.shape[-2:]) < 2:
        return True
    return bool(np.count_nonzero((a[..., 0, 1] == a[..., 1, 0]) | (a[..., 0, 0] == a[..., 1, 1])))


def _shrink_array(a: Any, threshold: float) -> Approximation:
    return _apply_to_values(
        a, lambda values, scale_factor: np.maximum(values - threshold / scale_factor, 0)
    )


def _apply_to_values(
    a: Any, function: SpectralFunction, truncation: Options = _ALL_COMPONENTS
) -> Approximation:
    if not is_dask(a):
        nbytes = math.prod(a.shape) * get_result_dtype(np.dtype(a.dtype)).itemsize
        check_memory(nbytes, "the result, which is dense,", "take the factors from svd")
    return Approximation(*apply_spectral_function(a, function, truncation))


def _compose_low_rank(a: Any, criterion: rules.RankCriterion) -> Any:
    backend = get_backend(a)
    if criterion.k and not backend.may_be_differentiated(a):
        U, S, Vh, *_ = decompose(a, Options(criterion.k))
        return backend.matmul(U * S[..., None, :], Vh)
    factors = decompose(a, _ALL_COMPONENTS)
    if criterion.k:
        return products.reconstruct_slice(a, factors, 0, criterion.k)
    return products.reconstruct_selected(
        a, factors, products.select_by_criterion(factors.S, criterion)
    )


def _compose_denoise(a: Any, noise: float | None) -> Any:
    factors = decompose(a, _ALL_COMPONENTS)
    return products.reconstruct_selected(
        a, factors, products.select_above_noise(factors.S, a, noise)
    )


def _compose_shrink(a: Any, threshold: Any) -> Any:
    if isinstance(threshold, float):
        threshold = min(threshold, float(get_namespace(a).finfo(a.dtype).max))
    return products.reconstruct_shrunk(a, decompose(a, _ALL_COMPONENTS), threshold)


def _get_matrix_spec(a: Any, _: Any) -> ArraySpec:
    return ArraySpec(a.shape)


_LOW_RANK = Composite(lambda *args: _truncate_array(*args)[0], _compose_low_rank, _get_matrix_spec)
_DENOISE = Composite(lambda *args: _denoise_array(*args)[0], _compose_denoise, _get_matrix_spec)
_SHRINK = Composite(lambda *args: _shrink_array(*args)[0], _compose_shrink, _get_matrix_spec)
