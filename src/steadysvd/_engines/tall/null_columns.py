"""The convention's null vectors for orthonormal columns ``X`` that are too long to hold.

Each null vector is a combination of the columns of ``X`` and of a few unit vectors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadysvd._convention.pivoted_basis import (
    compute_pivoted_basis,
    compute_reflector_coefficients,
    count_pivoted_null_vectors,
)
from steadysvd._core.orthogonalization import invert_gram_factor
from steadysvd._kernels.basis import find_pivot
from steadysvd._utils.arrays import Array, adjoint

#: A row is passed over as a pivot only if over 1 - pi/4 of it lies in the span of the columns so
#: far. Those fractions add up to the number of columns, so all pivots lie within this multiple.
HEAD_ROWS_PER_COLUMN = 5


class LongColumns(NamedTuple):
    """Access to ``X``. Each product and each set of norms is a pass over its rows."""

    row_count: int
    head: Array
    read_row: Callable[[int], Array]
    #: The squared norm of each row of ``X @ matrix``.
    compute_squared_norms: Callable[[Array], Array]


class NullColumns(NamedTuple):
    """The null columns are ``X @ coefficients``, plus ``patch`` in the rows ``patch_rows``."""

    coefficients: Array
    patch_rows: Array
    patch: Array
    pivot_margins: Array


def complete_columns(columns: LongColumns, count: int) -> NullColumns | None:
    """Complete ``X`` to ``count`` columns, or return None if its first rows cannot decide how.

    The other rows affect the pivots only through the largest weight, which lies within
    ``count / row_count`` of 1.
    """
    row_count, head, *_ = columns
    rank = head.shape[1]
    if row_count < 2 * len(head):
        return None
    # Short vectors with the same pivots: the head, a factor of the other rows, and empty rows.
    squares, vectors = np.linalg.eigh(np.eye(rank) - adjoint(head) @ head)
    trailing_rows = np.sqrt(np.maximum(squares, 0))[:, None] * adjoint(vectors)
    surrogate = np.vstack([head, trailing_rows, np.zeros((count, rank))]).T.copy()
    pivoted_count = count_pivoted_null_vectors(rank, count, row_count)
    _, pivots, margins = compute_pivoted_basis(surrogate, pivoted_count, is_complement=True)
    if margins[-1] < 2 * count / row_count:
        return None
    at_pivots = head[pivots]
    patch = invert_gram_factor(np.eye(pivoted_count) - at_pivots @ adjoint(at_pivots))
    pivoted = NullColumns(-adjoint(at_pivots) @ patch, pivots, patch, margins)
    if rank + pivoted_count == count:
        return pivoted
    return _append_reflected_columns(columns, pivoted, count - rank - pivoted_count)


def _append_reflected_columns(
    columns: LongColumns, pivoted: NullColumns, count: int
) -> NullColumns:
    """Add ``count`` columns of the block reflector.

    ``X`` and the pivoted null vectors span the same space as the unit vectors at those pivots
    and ``X`` with the same rows cleared. Only the latter contributes to the reflected columns.
    """
    head, cleared_rows = columns.head, pivoted.patch_rows
    at_cleared = head[cleared_rows]
    normalizer = invert_gram_factor(np.eye(head.shape[1]) - adjoint(at_cleared) @ at_cleared)
    directions, pivots, at_pivots, margin = _find_span_pivots(columns, normalizer, cleared_rows)
    indices = np.setdiff1d(np.arange(len(head)), [*cleared_rows, *pivots])[:count]
    normals_at_pivots = at_pivots @ directions + np.eye(len(pivots))
    multiples = compute_reflector_coefficients(normals_at_pivots.T, (head[indices] @ directions).T)

    coefficients = directions @ multiples
    reflected_patch = np.vstack([-at_cleared @ coefficients, multiples, np.eye(count)])
    pivoted_patch = np.pad(pivoted.patch, ((0, len(pivots) + count), (0, 0)))
    return NullColumns(
        np.hstack([pivoted.coefficients, coefficients]),
        np.concatenate([cleared_rows, pivots, indices]),
        np.hstack([pivoted_patch, reflected_patch]),
        np.append(pivoted.pivot_margins, np.full(count, min(margin, pivoted.pivot_margins[-1]))),
    )


def _find_span_pivots(
    columns: LongColumns, normalizer: Array, cleared_rows: Array
) -> tuple[Array, Array, Array, float]:
    """Return the pivoted basis as combinations of ``X``, its pivots, those rows and the margin."""
    rank = len(normalizer)
    basis, at_pivots = np.zeros((2, rank, rank), normalizer.dtype)
    pivots, margin = np.empty(rank, np.intp), 1.0
    weights = columns.compute_squared_norms(normalizer) if rank else np.empty(columns.row_count)
    weights[cleared_rows] = 1
    is_cleared = np.zeros(columns.row_count, bool)
    is_cleared[cleared_rows] = True
    done = 0
    while done < rank:
        pivot, pivot_margin = find_pivot(weights)
        margin, weights[pivot] = min(margin, pivot_margin), 0
        if is_cleared[pivot]:
            continue
        pivots[done], at_pivots[done] = pivot, columns.read_row(pivot)
        direction = (at_pivots[done] @ normalizer).conj()
        for _ in range(2):
            direction -= basis @ (adjoint(basis) @ direction)
        basis[:, done] = direction / np.linalg.norm(direction)
        weights -= columns.compute_squared_norms(normalizer @ basis[:, done, None]) * ~is_cleared
        done += 1
    return normalizer @ basis, pivots, at_pivots, margin
