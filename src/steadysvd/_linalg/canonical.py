"""``canonicalize``: another solver's factors, put under the convention."""

from functools import partial
from typing import Any, overload

from steadysvd._backends import Backend, get_backend, numpy_backend
from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._core.options import validate_fraction
from steadysvd._core.results import SVD
from steadysvd._core.tolerances import SINGLE_TAU, TAU, get_default_tau
from steadysvd._core.validation import (
    as_factors,
    as_finite_array,
    as_matrix_input,
    check_factor_shapes,
    get_result_dtype,
)
from steadysvd._linalg.annotations import ArrayInput, Real, Tensor
from steadysvd._linalg.derivatives.factors import Sides, compute_canonicalize_vjp
from steadysvd._linalg.primitives import Decomposition, Details, get_numpy_dtype
from steadysvd._pipeline.given import canonicalize_factors
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import get_namespace, is_complex

_SIGNATURE = "float tau) -> (Tensor, Tensor, Tensor, Tensor)"


@overload
def canonicalize[T](
    U: Tensor[T], S: object, Vh: object, *, a: object = None, tau: Real | None = None
) -> SVD[T]: ...
@overload
def canonicalize(
    U: ArrayInput, S: ArrayInput, Vh: ArrayInput, *, a: object = None, tau: Real | None = None
) -> SVD[Array]: ...
@overload
def canonicalize(
    U: object, S: object, Vh: object, *, a: object = None, tau: Real | None = None
) -> SVD[Any]: ...
def canonicalize(U: Any, S: Any, Vh: Any, *, a: Any = None, tau: Real | None = None) -> SVD:
    """Put any solver's factors under the convention.

    Parameters
    ----------
    U, S, Vh : array_like
        Thin, full or truncated factors, of one matrix or a batch. If ``S`` does not descend,
        the components are sorted.
    a : array_like, optional
        The matrix that was decomposed. With it, the small components of a badly scaled matrix
        are refined and retained as in :func:`svd`. Without it, every scale is 1. A gradient
        flows to the factors, not to ``a``.
    tau : float, optional
        The solver's noise level, relative to the largest value: by default 3e-13, or 3e-6 if
        any factor is in single precision. Raise it for factors that were rounded or iterated.

    Returns
    -------
    SVD
        The factors that :func:`svd` returns for the same matrix.

    Raises
    ------
    ValueError
        If the shapes do not fit, a value is negative, or the vectors are not unit vectors.

    Examples
    --------
    >>> canonicalize([[-1.0]], [2.0], [[-1.0]]).U
    array([[1.]])
    """
    backend = get_backend(U, S, Vh, a)
    if backend is numpy_backend:
        return _canonicalize_arrays(U, S, Vh, a, tau)
    return canonicalize_tensors(backend, U, S, Vh, a, tau).to_svd()


def _canonicalize_arrays(U: Any, S: Any, Vh: Any, a: Any, tau: Any) -> SVD:
    U, S, Vh = as_factors(U, S, Vh)
    if tau is None:
        tau = max(get_default_tau(get_result_dtype(x.dtype)) for x in (U, S, Vh))
    if a is not None:
        a = as_finite_array(as_matrix_input(a))
        _check_product_shape(U, Vh, a)
    return canonicalize_factors(U, S, Vh, a, validate_fraction(tau, "tau"))


def _check_product_shape(U: Any, Vh: Any, a: Any) -> None:
    if tuple(a.shape) != (shape := (*U.shape[:-1], Vh.shape[-1])):
        raise ValueError(
            f"a has shape {tuple(a.shape)}, but the factors' product has shape {shape}"
        )


def canonicalize_tensors(
    backend: Backend, U: Any, S: Any, Vh: Any, a: Any, tau: Any
) -> Decomposition:
    """Validate factors, of which at least one is a tensor, and put them under the convention."""
    U, S, Vh, *matrix = backend.as_arrays(U=U, S=S, Vh=Vh, **({} if a is None else {"a": a}))
    U, Vh, xp = backend.as_matrix_input(U, "U"), backend.as_matrix_input(Vh, "Vh"), get_namespace(U)
    check_factor_shapes(tuple(U.shape), tuple(S.shape), tuple(Vh.shape))
    if is_complex(S):
        raise ValueError("S must be real and not negative")
    is_single = any(x.dtype in (xp.float32, xp.complex64) for x in (U, S, Vh))
    tau = (SINGLE_TAU if is_single else TAU) if tau is None else validate_fraction(tau, "tau")
    dtype, primitive = xp.promote_types(U.dtype, Vh.dtype), _CANONICALIZE
    if matrix:
        _check_product_shape(U, Vh, matrix[0])
        dtype = xp.promote_types(dtype, xp.complex64) if is_complex(matrix[0]) else dtype
        primitive, matrix = _CANONICALIZE_WITH_MATRIX, [backend.stop_gradient(matrix[0])]
    U, Vh = xp.astype(U, dtype, copy=False), xp.astype(Vh, dtype, copy=False)
    # The primitive's values have the precision of its vectors.
    values = xp.astype(S, U.real.dtype, copy=False)
    (U, values, Vh, flags), details = primitive.call_with_details(U, values, Vh, *matrix, tau)
    return Decomposition(U, xp.astype(values, S.dtype, copy=False), Vh, flags, details)


def _compute_on_host(U: Array, S: Array, Vh: Array, *rest: Any) -> Arrays:
    result = _canonicalize_arrays(U, S, Vh, rest[0] if len(rest) > 1 else None, rest[-1])
    return *result, result.diagnostics.flags, Details(result.diagnostics, None)


def _compute_on_device(U: Any, S: Any, Vh: Any, *rest: Any) -> Arrays:
    from steadysvd._pipeline.device_given import canonicalize_on_device

    a = rest[0] if len(rest) > 1 else None
    result = canonicalize_on_device(U, S, Vh, a, rest[-1], get_numpy_dtype(U))
    return *result, result.diagnostics.flags, Details(result.diagnostics, None)


def _get_specs(U: Any, S: Any, Vh: Any, *_: Any) -> list[ArraySpec]:
    values = ArraySpec(S.shape, "real"), ArraySpec(S.shape, "int8")
    return [ArraySpec(U.shape), values[0], ArraySpec(Vh.shape), values[1]]


def _compute_vjp(
    saved: Arrays, cotangents: Arrays, tau: float, has_matrix: bool, is_checked: bool = False
) -> Arrays:
    inputs, outputs, flags = saved[:3], saved[3:6], saved[6]
    if 0 in flags.shape:
        return *map(get_namespace(flags).zeros_like, inputs), *[None] * has_matrix
    wide = inputs[0].shape[-2] < inputs[2].shape[-1]
    input_factors, canonical, grads = (
        Sides.from_svd(x[0], x[1], x[2], wide) for x in (inputs, outputs, cotangents)
    )
    gradients = compute_canonicalize_vjp(input_factors, canonical, flags, grads, is_checked)
    return *gradients.to_svd(wide), *[None] * has_matrix


def _define_primitive(name: str, has_matrix: bool) -> Primitive:
    return Primitive(
        name,
        f"(Tensor U, Tensor S, Tensor Vh, {'Tensor a, ' * has_matrix}{_SIGNATURE}",
        _get_specs,
        _compute_on_host,
        _compute_on_device,
        vjp=partial(_compute_vjp, has_matrix=has_matrix),
        save=lambda inputs, outputs, tau: (*inputs[:3], *outputs),
        checked_vjp=partial(_compute_vjp, has_matrix=has_matrix, is_checked=True),
    )


_CANONICALIZE = _define_primitive("canonicalize", has_matrix=False)
_CANONICALIZE_WITH_MATRIX = _define_primitive("canonicalize_with_matrix", has_matrix=True)
