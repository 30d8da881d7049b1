"""Solve the small components of badly scaled matrices again, each at its own scale.

A backward stable solver leaves errors of ``EPSILON * S[0]`` in every component. Where rows or
columns differ greatly in size, the entries determine the small components far better than that.

Here vectors are columns, and every array has a batch axis. The components to solve again form a
*tail*, whose length varies over the batch. One trailing window holds every matrix's tail, and
masks cover the rest of it. The window is as narrow as the longest tail, except where the data are
not readable, as under ``jax.jit``.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_jax_array

from steadysvd._core.factors import Factors
from steadysvd._core.tolerances import MIN_SCALE, REFINEMENT_SCALE, TAIL_THRESHOLD
from steadysvd._engines import vendor
from steadysvd._utils.control_flow import get_upper_bound, is_readable, run_if_any, run_while
from steadysvd._utils.namespace import (
    conjugate_transpose,
    create_identity,
    gather_rows,
    get_namespace,
    replace_zeros,
)

#: Each tail is ``TAIL_THRESHOLD`` times smaller than the last, down to ``MIN_SCALE``.
_MAX_DEPTH = math.ceil(math.log(MIN_SCALE) / math.log(TAIL_THRESHOLD)) + 1


class _Level(NamedTuple):
    """The state of a refinement. ``block`` and ``is_tail`` cover the current window."""

    vectors: Any
    values: Any
    block: Any
    is_tail: Any


def refine_svd(rows: Any, short_vectors: Any, values: Any, min_scales: Any) -> Factors:
    """Return factors that are accurate at each matrix's least scale, given its long rows."""
    max_top_values = min_scales / REFINEMENT_SCALE * values[:, 0]
    images, adjoint = rows.mT @ conjugate_transpose(short_vectors), conjugate_transpose(rows.mT)
    U, values, V = refine_triplets(images, adjoint.__matmul__, values, max_top_values)
    return Factors(conjugate_transpose(V), values, U.mT)


def refine_triplets(
    images: Any, apply_adjoint: Callable[[Any], Any], values: Any, max_top_values: Any
) -> tuple[Any, Any, Any]:
    """Return ``U``, the values and ``V``, given ``A`` times an approximate ``V``.

    A QR factorisation of ``A V`` gives a ``U`` that is accurate row by row. One of ``A^H U``
    then gives a ``V`` that is accurate column by column. Ever smaller blocks are solved again,
    until the largest value of a block is at most ``max_top_values``.
    """
    xp = get_namespace(values)

    def solve_tail(level: _Level) -> _Level:
        is_tail = _narrow_window(level.is_tail)
        window = slice(-is_tail.shape[1], None)
        block = _pad_block(level.block[:, window, window], is_tail)
        rotation, tail_values, Wh = vendor.compute_thin_svd(block)
        next_tail = _find_tail(tail_values, is_tail, max_top_values)

        def factor_images(_: Any) -> tuple[Any, Any]:
            return _compute_sorted_qr(block @ _restrict(conjugate_transpose(Wh), is_tail))

        top_values = xp.max(xp.where(is_tail, tail_values, 0.0), axis=1)
        rotation, triangle = run_if_any(
            top_values > max_top_values, factor_images, (rotation, block)
        )
        return _Level(*_update_tail(level, rotation, tail_values, is_tail), triangle, next_tail)

    U, triangle = _compute_sorted_qr(images)
    level = _Level(U, values, triangle, values < TAIL_THRESHOLD * values[:, :1])
    U, values, _, _ = run_while(lambda level: level.is_tail, _MAX_DEPTH, solve_tail, level)
    V, triangle = _compute_sorted_qr(apply_adjoint(U))
    # The diagonal of a Householder QR is real, and its sign makes each u^H A v positive.
    V = V * (1 - 2 * (xp.linalg.diagonal(triangle).real[:, None] < 0))
    # Values on either side of a block's boundary may have crossed by a rounding error.
    return U, -xp.sort(-values, axis=1), V


def refine_eigh(batch: Any, vector_rows: Any, values: Any) -> Factors:
    """Return eigenpairs whose small ones are accurate too.

    It solves the Schur complement on the tail's subspace, and repeats inside it.
    """
    xp = get_namespace(values)
    max_top_values = MIN_SCALE * xp.max(xp.abs(values), axis=1)

    def solve_tail(state: tuple[_Level, Any]) -> tuple[_Level, Any]:
        # `level.block` is the matrix in an earlier basis, and `basis` its eigenvectors there.
        level, basis = state
        is_tail = _narrow_window(level.is_tail)
        outer, window = slice(-basis.shape[1], None), slice(-is_tail.shape[1], None)
        projected = conjugate_transpose(basis) @ (level.block @ basis[..., window])
        coupling = xp.where(~level.is_tail[:, :, None] & is_tail[:, None, :], projected, 0)
        correction = coupling / replace_zeros(level.values[:, outer, None])
        block = projected[:, window] - conjugate_transpose(coupling) @ correction
        block = _pad_block(block / 2 + conjugate_transpose(block) / 2, is_tail)
        tail_rows, tail_values, _ = vendor.compute_eigh(block)
        rotation, tail_values = _sort_columns(tail_rows.mT, tail_values, -xp.abs(tail_values))

        vectors = level.vectors[..., outer]
        shifted = vectors + vectors[..., window] @ conjugate_transpose(correction)
        shifted = _replace_last_columns(shifted, shifted[..., window] - vectors @ correction)
        level = level._replace(vectors=_replace_last_columns(level.vectors, shifted))
        next_tail = _find_tail(xp.abs(tail_values), is_tail, max_top_values)
        level = _Level(*_update_tail(level, rotation, tail_values, is_tail), block, next_tail)
        return level, _restrict(rotation, is_tail)

    X, values = _sort_columns(vector_rows.mT, values, -xp.abs(values))
    is_tail = xp.abs(values) < TAIL_THRESHOLD * xp.abs(values[:, :1])
    state = _Level(X, values, batch, is_tail), X
    (X, values, _, _), _ = run_while(lambda state: state[0].is_tail, _MAX_DEPTH, solve_tail, state)
    X, values = _sort_columns(X, values, -values)
    return Factors(X.mT, values, X[..., :0])


def _narrow_window(is_tail: Any) -> Any:
    """Return the trailing columns of ``is_tail`` that hold every matrix's tail."""
    counts = get_namespace(is_tail).sum(is_tail, axis=1)
    return is_tail[:, -get_upper_bound(counts, is_tail.shape[1]) :]


def _find_tail(magnitudes: Any, is_tail: Any, max_top_values: Any) -> Any:
    """Return the tail of the current tail, for the matrices that are not accurate enough yet."""
    xp = get_namespace(magnitudes)
    top_values = xp.max(xp.where(is_tail, magnitudes, 0.0), axis=1, keepdims=True)
    is_coarse = top_values > max_top_values[:, None]
    return is_tail & is_coarse & (magnitudes < TAIL_THRESHOLD * top_values)


def _fills_window(is_tail: Any) -> bool:
    return is_readable(is_tail) and bool(is_tail.all())


def _replace_last_columns(columns: Any, replacement: Any) -> Any:
    """Return ``columns`` with its last ones replaced, in place unless it is immutable."""
    window = np.s_[..., -replacement.shape[-1] :]
    if is_jax_array(columns):
        return columns.at[window].set(replacement)
    columns[window] = replacement
    return columns


def _restrict(block: Any, is_tail: Any, diagonal: Any = 1.0) -> Any:
    """Return ``block`` on the tail, and ``diagonal`` times the identity elsewhere."""
    if _fills_window(is_tail):
        return block
    identity = create_identity(block.shape[1], block)
    is_inside = is_tail[:, :, None] & is_tail[:, None, :]
    return get_namespace(block).where(is_inside, block, diagonal * identity)


def _pad_block(block: Any, is_tail: Any) -> Any:
    """Return the tail's block, with a diagonal elsewhere that is larger than its every value."""
    if _fills_window(is_tail):
        return block
    xp = get_namespace(block)
    largest = xp.max(xp.abs(_restrict(block, is_tail, 0.0)), axis=(1, 2), keepdims=True)
    return _restrict(block, is_tail, replace_zeros(2 * block.shape[1] * largest))


def _update_tail(level: _Level, rotation: Any, tail_values: Any, is_tail: Any) -> tuple[Any, Any]:
    """Return the level's vectors and values with the tail's solution in place."""
    xp = get_namespace(tail_values)
    start = level.values.shape[1] - is_tail.shape[1]
    vectors = level.vectors[..., start:] @ _restrict(rotation, is_tail)
    values = xp.where(is_tail, tail_values, level.values[:, start:])
    values = xp.concat([level.values[:, :start], values], axis=1)
    return _replace_last_columns(level.vectors, vectors), values


def _sort_columns(columns: Any, values: Any, keys: Any) -> tuple[Any, Any]:
    order = get_namespace(keys).argsort(keys, axis=1, stable=True)
    return gather_rows(columns.mT, order).mT, gather_rows(values, order)


def _compute_sorted_qr(batch: Any) -> tuple[Any, Any]:
    """Return QR factors. With the largest rows first, each row's error is relative to that row."""
    xp = get_namespace(batch)
    order = xp.argsort(-xp.max(xp.abs(batch), axis=2), axis=1, stable=True)
    sorted_Q, triangle = xp.linalg.qr(gather_rows(batch, order))
    return gather_rows(sorted_Q, xp.argsort(order, axis=1)), triangle
