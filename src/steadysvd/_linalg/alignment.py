"""``align``: canonical factors rotated towards a reference.

For tensors too, the NumPy code computes the result. Its derivative is that of a surrogate made of
array operations, which rotates each group by the polar factor of its overlaps with the reference.
"""

from functools import partial
from typing import Any, overload

import numpy as np

from steadysvd._backends import get_backend, numpy_backend
from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._convention.alignment import AlignmentMetrics, AlignmentRule
from steadysvd._core.options import Options
from steadysvd._core.results import SVD, TRACED, Diagnostics
from steadysvd._kernels.align_groups import NULL_GROUP, label_groups
from steadysvd._kernels.align_nearest import MIN_OVERLAP
from steadysvd._linalg.annotations import Real, Tensor
from steadysvd._linalg.canonical import canonicalize, canonicalize_tensors
from steadysvd._linalg.derivatives.common import (
    adjoint,
    compute_column_norms,
    matmul,
    may_be_true,
    pad_components,
    stop_gradient,
)
from steadysvd._linalg.derivatives.factors import Sides
from steadysvd._linalg.primitives import Decomposition, decompose
from steadysvd._pipeline.aligned import (
    AlignedSVD,
    align_result,
    check_reference_shapes,
    reorder_diagnostics,
    unpack_factors,
    validate_alignment_rule,
)
from steadysvd._utils.arrays import FLOAT64, Array, as_kernel_array
from steadysvd._utils.namespace import (
    abs_squared,
    copy_to_host,
    create_indices,
    get_namespace,
    is_complex,
)

_DEFAULT_RULE = AlignmentRule()


@overload
def align[T](
    result: tuple[Tensor[T], object, object],
    reference: object,
    *,
    match: bool = False,
    noise: Real | None = None,
    tau: Real | None = None,
) -> AlignedSVD[T]: ...
@overload
def align(
    result: object,
    reference: object,
    *,
    match: bool = False,
    noise: Real | None = None,
    tau: Real | None = None,
) -> AlignedSVD[Any]: ...
def align(
    result: Any,
    reference: Any,
    *,
    match: bool = False,
    noise: Real | None = None,
    tau: Real | None = None,
) -> AlignedSVD:
    """Return the same decomposition, with its vectors as close to the reference's as they can be.

    Each pair takes the sign or phase that makes its short vector's inner product with the
    reference positive. Equal values' vectors are rotated, and null vectors are carried over.

    Parameters
    ----------
    result, reference : SVD or tuple
        Each an :class:`SVD` or a ``(U, S, Vh)`` tuple from any solver: thin, full or truncated.
        One reference may serve a whole batch. Components that it lacks follow the convention.
    match, noise
        As for :func:`track`.
    tau : float, optional
        The noise level of the solver behind ``result``, as for :func:`canonicalize`.

    Returns
    -------
    AlignedSVD
        Unpacks as ``U, S, Vh``. ``.overlap`` shows how close each component stayed.

    Raises
    ------
    TypeError
        If an argument is not a triple of factors.
    ValueError
        If the two belong to matrices of different shapes, or do not hold unit vectors.

    Examples
    --------
    >>> before = ([[-1.0, 0.0], [0.0, 1.0]], [2.0, 1.0], [[-1.0, 0.0], [0.0, 1.0]])
    >>> import steadysvd as ss
    >>> ss.align(ss.svd([[3.0, 0.0], [0.0, 1.0]]), before).Vh.diagonal()
    array([-1.,  1.])
    """
    U, S, Vh = unpack_factors(result, "result")
    backend = get_backend(U, S, Vh, reference)
    if backend is numpy_backend:
        canonical = canonicalize(U, S, Vh, tau=tau)
        rule = validate_alignment_rule(
            (canonical.U.shape[-2], canonical.Vh.shape[-1]), match, noise
        )
        aligned = align_result(canonical, reference, rule, canonical.S.shape[-1])
    else:
        factors = canonicalize_tensors(backend, U, S, Vh, None, tau)
        rule = validate_alignment_rule((factors.U.shape[-2], factors.Vh.shape[-1]), match, noise)
        vectors = as_reference_tensors(reference, factors.U)
        aligned = align_tensors(factors, vectors, factors.S.shape[-1], rule)
    if isinstance(result, SVD) and TRACED not in (result.engine, aligned.engine):
        aligned.engine = result.engine
    return aligned


def as_reference_tensors(reference: Any, like: Any) -> Arrays:
    """Return the reference's ``U`` and ``Vh`` in the library and on the device of ``like``."""
    backend, (U, _, Vh) = get_backend(like), unpack_factors(reference, "reference")
    sides = [backend.as_arrays(result=like, reference=side)[1] for side in (U, Vh)]
    return [backend.as_matrix_input(side, "reference") for side in sides]


def align_tensors(
    decomposition: Decomposition, reference: Arrays, count: int, rule: AlignmentRule = _DEFAULT_RULE
) -> AlignedSVD:
    """Align the first ``count`` components to the output of :func:`as_reference_tensors`."""
    U, S, Vh, flags, details = decomposition
    xp, backend, wide = get_namespace(U), get_backend(U), U.shape[-2] < Vh.shape[-1]
    if any(is_complex(side) for side in reference):
        U, Vh = (xp.astype(x, xp.promote_types(x.dtype, xp.complex64)) for x in (U, Vh))
    check_reference_shapes([x.shape for x in reference], (*U.shape[:-1], Vh.shape[-1]))
    reference = [xp.broadcast_to(x, (*S.shape[:-1], *x.shape[-2:])) for x in reference]
    inputs = U, xp.astype(S, U.real.dtype, copy=False), Vh, *reference
    *factors, overlap, partner_overlap, permutation, labels = _ALIGN(*inputs, flags, *rule, count)

    if backend.may_be_differentiated(*inputs) and 0 not in S.shape:
        canonical, aligned = (Sides.from_svd(x[0], x[1], x[2], wide) for x in (inputs, factors))
        target = Sides.from_svd(reference[0], None, reference[1], wide).short_vectors
        surrogate = _build_surrogate(canonical, aligned, target, labels, permutation, rule)
        pairs = zip(factors, surrogate.to_svd(wide), strict=True)
        factors = [value + (x - stop_gradient(x)) for value, x in pairs]
    factors[1] = xp.astype(factors[1], S.dtype, copy=False)
    source = decomposition.to_svd()
    diagnostics = details and partial(_reorder_diagnostics, source._diagnostics, permutation)
    result = AlignedSVD(*factors, source.engine, diagnostics, source.info)
    return result.with_metrics(AlignmentMetrics(overlap, partner_overlap, permutation))


def _reorder_diagnostics(get_diagnostics: Any, permutation: Any) -> Diagnostics:
    return reorder_diagnostics(get_diagnostics(), copy_to_host(permutation))


def _build_surrogate(
    canonical: Sides,
    aligned: Sides,
    target: Any,
    labels: Any,
    permutation: Any,
    rule: AlignmentRule,
) -> Sides:
    """Return factors with the derivative of ``aligned``. ``target`` is the reference's side."""
    xp, size, count = get_namespace(labels), labels.shape[-1], permutation.shape[-1]
    is_nonnull, aligned_labels = (
        labels != NULL_GROUP,
        xp.take_along_axis(labels, permutation, axis=-1),
    )
    is_linked = (labels[..., :, None] == aligned_labels[..., None, :]) & is_nonnull[..., :, None]
    basis = adjoint(canonical.short_vectors)
    target = pad_components(xp.astype(target[..., :count], basis.dtype), count)
    overlaps = matmul(basis, target) * is_linked
    # Where the reference gives no direction, the canonical vector stands.
    is_unguided = compute_column_norms(overlaps)[..., None, :] <= MIN_OVERLAP
    current = stop_gradient(matmul(basis, aligned.short_vectors)) * is_linked
    rotation = _compute_polar_blocks(xp.where(is_unguided, current, overlaps), is_linked)

    sides = []
    for before, after in zip(canonical[::2], aligned[::2], strict=True):
        span = before[..., :size] * is_nonnull[..., None, :]
        is_free = ~pad_components(aligned_labels != NULL_GROUP, after.shape[-1])
        drift = matmul(stop_gradient(span), matmul(adjoint(span), after * is_free[..., None, :]))
        sides.append(pad_components(matmul(span, rotation), after.shape[-1]) - drift)
    values = xp.take_along_axis(canonical.values, permutation, axis=-1)
    if rule.spread:
        blended = xp.sum(abs_squared(rotation) * canonical.values[..., :, None], axis=-2)
        values = xp.where(aligned_labels == NULL_GROUP, values, blended)
    return Sides(sides[0], values, sides[1])


def _compute_polar_blocks(overlaps: Any, is_linked: Any) -> Any:
    """Return the polar factor of each block that ``is_linked`` marks."""
    xp = get_namespace(overlaps)
    is_block = xp.sum(is_linked, axis=-2, keepdims=True) > 1
    single = xp.where(is_linked & ~is_block, overlaps, 1.0)
    phases = single / xp.abs(single) * is_linked
    if not may_be_true(is_block):
        return phases
    # Overlaps are at most 1. Distinct larger constants keep the single components from tying.
    constants = xp.astype(2 + create_indices(overlaps.shape[-1], overlaps), overlaps.dtype)
    blocks = xp.where(is_block, overlaps, constants * is_linked)
    left, _, right, *_ = decompose(blocks, Options(nonfinite="nan"))
    return xp.where(is_block, matmul(left, right) * is_linked, phases)


def _compute_alignment(
    U: Array, S: Array, Vh: Array, reference_U: Array, reference_Vh: Array, flags: Array, *rest: Any
) -> Arrays:
    *fields, count = rest
    rule, labels = AlignmentRule(*fields), np.empty(S.shape, np.int64)
    flags = as_kernel_array(flags, flags.dtype)
    if S.size:
        values = as_kernel_array(S, FLOAT64).reshape(-1, S.shape[-1])
        labels = label_groups(values, flags.reshape(values.shape), rule.spread)
    canonical = SVD(U, S, Vh, "given", Diagnostics(flags, S, 0.0))  # only the flags are read
    result = align_result(canonical, (reference_U, None, reference_Vh), rule, count)
    overlaps = (x.astype(S.dtype) for x in (result.overlap, result.partner_overlap))
    return *result, *overlaps, result.permutation, labels.reshape(S.shape)


def _get_specs(U: Any, S: Any, Vh: Any, *rest: Any) -> list[ArraySpec]:
    dropped_count, shape = S.shape[-1] - rest[-1], (*S.shape[:-1], rest[-1])
    values = ArraySpec(shape, "real")
    return [
        ArraySpec((*U.shape[:-1], U.shape[-1] - dropped_count)),
        values,
        ArraySpec((*Vh.shape[:-2], Vh.shape[-2] - dropped_count, Vh.shape[-1])),
        values,
        values,
        ArraySpec(shape, "int64"),
        ArraySpec(S.shape, "int64"),
    ]


_ALIGN = Primitive(
    "align",
    "(Tensor U, Tensor S, Tensor Vh, Tensor reference_U, Tensor reference_Vh, Tensor flags, "
    f"float spread, bool match, SymInt count) -> ({', '.join(['Tensor'] * 7)})",
    _get_specs,
    _compute_alignment,
)
