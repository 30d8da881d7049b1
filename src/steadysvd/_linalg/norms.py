"""Schatten norms, and scaling to spectral norm 1."""

import math
from typing import Any, overload

import numpy as np

from steadysvd._backends import get_backend
from steadysvd._backends.primitive import Arrays, ArraySpec, Composite, Primitive
from steadysvd._core import rules
from steadysvd._core.options import Options
from steadysvd._core.tolerances import EPSILON
from steadysvd._core.validation import (
    check_representable,
    get_input_epsilon,
    get_result_dtype,
    is_dask,
    is_operator,
    is_sparse,
)
from steadysvd._linalg.annotations import ArrayInput, Real, Tensor
from steadysvd._linalg.decompositions import svdvals
from steadysvd._linalg.derivatives.common import stop_gradient
from steadysvd._linalg.labels import copy_labels
from steadysvd._linalg.primitives import compute_singular_values
from steadysvd._pipeline import spectral
from steadysvd._pipeline.scaling import ScaledInput, is_in_safe_range, scale_to_safe_range
from steadysvd._utils.arrays import Array, get_real_dtype
from steadysvd._utils.memory import check_memory
from steadysvd._utils.namespace import abs_squared, get_namespace, replace_zeros
from steadysvd.operators import as_operator


@overload
def schatten_norm[T](a: Tensor[T], p: Real) -> T: ...
@overload
def schatten_norm(a: object, p: Real) -> Any: ...
def schatten_norm(a: Any, p: Real) -> Any:
    """Compute the Schatten norm ``sum(S**p) ** (1 / p)`` of each matrix.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes.
    p : float
        0 gives the rank, as an integer; 1 the nuclear norm; 2 the Frobenius norm; ``inf`` the
        spectral norm. Any other positive number is allowed. Below 1, values that are only
        the round-off of the dtype of ``a`` count as zero.

    Returns
    -------
    scalar or array
        One norm for each matrix of a batch.

    Raises
    ------
    ValueError
        If ``p`` is negative, an entry is not finite, or the norm overflows the dtype.

    Examples
    --------
    >>> [float(schatten_norm([[3, 0], [0, -4]], p)) for p in (0, 1, 2, float("inf"))]
    [2.0, 7.0, 5.0, 4.0]
    """
    order, backend = rules.validate_norm_order(p), get_backend(a)
    matrix = backend.as_matrix_input(a)
    epsilon = max(get_input_epsilon(a), get_input_epsilon(matrix)) if order < 1 else EPSILON
    return backend.apply_composite(_SCHATTEN_NORM, matrix, order, epsilon)


@overload
def spectral_normalize[T](a: Tensor[T]) -> T: ...
@overload
def spectral_normalize(a: ArrayInput) -> Array: ...
@overload
def spectral_normalize(a: object) -> Any: ...
def spectral_normalize(a: Any) -> Any:
    """Divide each matrix by its largest singular value. A zero matrix stays zero.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes.

    Returns
    -------
    array
        A tensor, sparse matrix, operator, DataFrame or Dask array gives one of its own kind.

    Raises
    ------
    numpy.linalg.LinAlgError
        If an entry is not finite. This is a ``ValueError``.

    Examples
    --------
    >>> spectral_normalize([[2, 0], [0, -4]])
    array([[ 0.5,  0. ],
           [ 0. , -1. ]])
    """
    backend = get_backend(a)
    return copy_labels(a, backend.apply_composite(_NORMALIZE, backend.as_matrix_input(a)))


def _compute_norm(a: Any, p: float, epsilon: float) -> Any:
    if p == 2 and type(a) is np.ndarray and a.ndim == 2 and a.dtype.char in "dD":
        entries = a.ravel("K")
        if is_in_safe_range(sum_of_squares := float(np.vdot(entries, entries).real), a.dtype):
            return np.float64(math.sqrt(sum_of_squares))
    if p not in (2, math.inf) and (is_sparse(a) or is_operator(a)):
        advice = "only the orders 2 and infinity need none"
        check_memory(8 * math.prod(a.shape), "a dense copy of the matrix", advice)
    scaled = scale_to_safe_range(a)
    if p < 1:
        if p == 0:
            return spectral.compute_rank(scaled.a, epsilon)[()]
        values = spectral.compute_values(scaled.a, epsilon)
        norm = rules.compute_p_norm(values, p, scaled.scale_factor)
    else:
        norm = _compute_frobenius_norm(scaled) if p == 2 else spectral.compute_norm(scaled.a, p)
        if scaled.scale_factor is not None:
            with np.errstate(over="ignore"):
                norm = norm * scaled.scale_factor

    dtype = get_real_dtype(get_result_dtype(np.dtype(a.dtype)))
    if scaled.scale_factor is not None or scaled.sum_of_squares is None or p < 1:
        check_representable(np.asarray(norm), dtype)
    return dtype.type(norm)


def _normalize_array(a: Any) -> Any:
    scaled = scale_to_safe_range(a)
    norm = spectral.compute_norm(scaled.a, math.inf)
    divisor = np.where(norm > 0, norm, 1)
    if isinstance(scaled.a, np.ndarray):
        dtype = get_result_dtype(scaled.a.dtype)
        return np.divide(scaled.a, divisor[..., None, None], dtype=dtype)
    if is_sparse(scaled.a):
        scaled.a.data /= divisor
        return scaled.a.asformat(a.format)
    matrix = scaled.a.astype(get_result_dtype(scaled.a.dtype)) if is_dask(scaled.a) else scaled.a
    return matrix / float(divisor)


def _compute_frobenius_norm(scaled: ScaledInput) -> Any:
    if scaled.sum_of_squares is not None:
        return np.sqrt(scaled.sum_of_squares)
    if not math.isfinite(norm := as_operator(scaled.a).norm()):
        svdvals(scaled.a, k=1)  # names the entry at fault, if one is
    return norm


def _compose_norm(a: Any, p: float, epsilon: float) -> Any:
    xp = get_namespace(a)
    if p == 2:
        return _FROBENIUS_NORM(a)[0]
    options = Options(k=1 if p == math.inf and min(a.shape[-2:]) else None)
    data_epsilon = epsilon if epsilon > EPSILON else None
    values = compute_singular_values(a if p else stop_gradient(a), options, data_epsilon)
    is_nonzero = values != 0
    if p == 0:
        return xp.sum(is_nonzero, axis=-1)
    if p in (1, math.inf) or not values.shape[-1]:
        return xp.sum(values * is_nonzero, axis=-1)
    # A null value contributes no gradient, where that of a power would be infinite or NaN.
    largest = stop_gradient(values[..., 0])
    ratios = xp.where(is_nonzero, values / replace_zeros(largest)[..., None], 1.0)
    total = replace_zeros(xp.sum(ratios**p * is_nonzero, axis=-1))
    return (
        largest * total ** (1 / p)
        if p > 1
        else (replace_zeros(largest) ** p * total) ** (1 / p) * (largest != 0)
    )


def _compose_normalized(a: Any) -> Any:
    return a / replace_zeros(_compose_norm(a, math.inf, EPSILON))[..., None, None]


def _compute_frobenius_on_device(a: Any) -> Arrays:
    xp = get_namespace(a)
    if 0 in a.shape:
        return [xp.sum(xp.abs(a), axis=(-2, -1))]
    largest = replace_zeros(xp.max(xp.abs(a), axis=(-2, -1)))
    squares = abs_squared(a / largest[..., None, None])
    return [
        largest
        * xp.astype(xp.sqrt(xp.sum(squares, axis=(-2, -1), dtype=xp.float64)), largest.dtype)
    ]


def _compute_frobenius_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    a, norms = saved
    return [a / replace_zeros(norms)[..., None, None] * cotangents[0][..., None, None]]


_FROBENIUS_NORM = Primitive(
    "frobenius_norm",
    "(Tensor a) -> Tensor",
    lambda a: [ArraySpec(a.shape[:-2], "real")],
    lambda a: [_compute_norm(a, 2, EPSILON)],
    _compute_frobenius_on_device,
    vjp=_compute_frobenius_vjp,
)
_SCHATTEN_NORM = Composite(
    _compute_norm, _compose_norm, lambda a, p, _: ArraySpec(a.shape[:-2], "real" if p else "int64")
)
_NORMALIZE = Composite(_normalize_array, _compose_normalized, lambda a: ArraySpec(a.shape))
