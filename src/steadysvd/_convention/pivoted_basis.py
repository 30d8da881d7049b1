"""The convention's bases of large subspaces, with the bulk of the work in matrix products.

Vectors are rows, and a ``span`` is a set of orthonormal rows.
"""

from typing import NamedTuple

import numpy as np

from steadysvd._core.orthogonalization import MAX_CORRECTABLE_OVERLAP, reorthogonalize_rows
from steadysvd._core.results import FRAGILE, Diagnostics
from steadysvd._core.tolerances import (
    MAX_PIVOTED_CLUSTER,
    MAX_PIVOTED_NULL_VECTORS,
    PIVOT_THRESHOLD,
    TAU,
)
from steadysvd._kernels.basis import extend_basis, fill_basis_with_pivots
from steadysvd._utils.arrays import Array, adjoint

_PANEL_ROWS = 24
#: A basis whose overlaps exceed this multiple of ``tau`` is too ill-conditioned to reproduce.
_MAX_AMPLIFICATION = 1e7
#: A reflector loses orthogonality with the square of its coefficients, which are usually under 1.
_MAX_REFLECTOR_COEFFICIENT = 10


class Basis(NamedTuple):
    vectors: Array
    pivots: Array
    #: For each vector, how close its pivot or an earlier one came to the threshold.
    pivot_margins: Array


def compute_pivoted_basis(span: Array, count: int, is_complement: bool, tau: float = TAU) -> Basis:
    """Return the first ``count`` vectors of the pivoted basis of a span, or of its complement."""
    rows = np.empty((len(span) + count, span.shape[1]), span.dtype)
    rows[: len(span)] = span
    return _fill_pivoted_basis(rows, len(span), is_complement, tau)


def complete_rows(rows: Array, rank: int, tau: float = TAU) -> Array:
    """Replace ``rows[rank:]`` with the canonical null vectors, and return their pivot margins."""
    stop = rank + count_pivoted_null_vectors(rank, len(rows), rows.shape[1])
    margins = _fill_pivoted_basis(rows[:stop], rank, True, tau).pivot_margins
    if stop == len(rows):
        return margins
    normals, pivots, reflector_margins = compute_pivoted_basis(rows[:stop], stop, False, tau)
    normals[np.arange(stop), pivots] += 1
    indices = np.delete(np.arange(rows.shape[1]), pivots)[: len(rows) - stop]
    coefficients = compute_reflector_coefficients(normals[:, pivots], normals[:, indices])
    np.matmul(coefficients.T, normals, out=rows[stop:])
    rows[np.arange(stop, len(rows)), indices] += 1
    if np.abs(coefficients).max() > _MAX_REFLECTOR_COEFFICIENT:
        _check_orthonormal(reorthogonalize_rows(rows, stop))
    return np.append(margins, np.full(len(indices), min(margins[-1], reflector_margins[-1])))


def count_pivoted_null_vectors(rank: int, count: int, length: int) -> int:
    """Return how many of the null vectors among ``count`` vectors are pivoted."""
    return count - rank if length <= 2 * rank else min(count - rank, MAX_PIVOTED_NULL_VECTORS)


def compute_reflector_coefficients(at_pivots: Array, at_indices: Array) -> Array:
    """Return, as columns, the multiples of the normals that reflect the given unit vectors."""
    return -np.linalg.solve(at_pivots, at_indices).conj()


def compute_cluster_basis(span: Array, tau: float = TAU) -> tuple[Array, Array]:
    """Return the canonical basis of a cluster, and its pivot margins."""
    count, length = span.shape
    if count <= MAX_PIVOTED_CLUSTER or 2 * count <= length:
        vectors, _, margins = compute_pivoted_basis(span, count, False, tau)
        return vectors, margins
    rows = np.empty((length, length), span.dtype)
    rows[: length - count] = compute_pivoted_basis(span, length - count, True, tau).vectors
    return rows[length - count :], complete_rows(rows, length - count, tau)


def limit_margins(diagnostics: Diagnostics, margins: Array, min_margin: float) -> None:
    """Lower one group's margins to ``margins``, and flag those under ``min_margin`` as fragile."""
    margins = margins[: len(diagnostics.margin)]
    np.minimum(diagnostics.margin, margins, out=diagnostics.margin)
    diagnostics.flags[margins < min_margin] |= FRAGILE


def _fill_pivoted_basis(rows: Array, rank: int, is_complement: bool, tau: float) -> Basis:
    """Write the basis for the span ``rows[:rank]`` into ``rows[rank:]``."""
    span, vectors = rows[:rank], rows[rank:]
    basis = Basis(vectors, np.empty(len(vectors), np.intp), np.empty(len(vectors)))
    max_overlap = min(_MAX_AMPLIFICATION * max(tau, TAU), MAX_CORRECTABLE_OVERLAP)
    with np.errstate(all="ignore"):
        if _fill_by_panels(span, is_complement, basis):
            if not is_complement:
                np.matmul(vectors @ adjoint(span), span, out=vectors)
            checked_rows, start = (rows, rank) if is_complement else (vectors, 0)
            if reorthogonalize_rows(checked_rows, start, max_overlap):
                np.minimum.accumulate(basis.pivot_margins, out=basis.pivot_margins)
                return basis
        # Orthogonalising every vector twice is slow, but stable at any condition number.
        fill_basis_with_pivots(span, is_complement, vectors, basis.pivots)
        _check_orthonormal(reorthogonalize_rows(rows.copy() if is_complement else span.copy()))
    basis.pivot_margins[:] = 0
    return basis


def _fill_by_panels(span: Array, is_complement: bool, basis: Basis) -> bool:
    """Fill ``basis`` by a blocked Cholesky factorisation, or return False if that breaks down.

    The next pivots are predicted, the projector is applied to all of them in one product, and
    vectors are taken from that panel for as long as the predictions hold.
    """
    vectors, count = basis.vectors, len(basis.vectors)
    weights = np.vecdot(span.T, span.T).real
    weights = 1 - weights if is_complement else weights.copy()
    # Where many of its rows will be needed, forming the whole projector is quicker.
    is_dense = 8 * count > len(weights)
    projector = _compute_projector_rows(span, slice(None), is_complement) if is_dense else None
    done = 0
    while done < count:
        if not weights.max() > 0:
            return False
        candidates = _predict_pivots(weights, min(_PANEL_ROWS, 2 * (count - done)))
        if projector is None:
            panel = _compute_projector_rows(span, candidates, is_complement)
        else:
            panel = projector[candidates]
        panel -= adjoint(vectors[:done, candidates]) @ vectors[:done]
        if not (added := extend_basis(panel, candidates, weights, *(x[done:] for x in basis))):
            return False
        done += added
    return True


def _compute_projector_rows(span: Array, indices: Array | slice, is_complement: bool) -> Array:
    projector = adjoint(span[:, indices]) @ span
    if is_complement:
        np.negative(projector, out=projector)
        projector[np.arange(len(projector)), np.arange(span.shape[1])[indices]] += 1
    return projector


def _predict_pivots(weights: Array, count: int) -> Array:
    """Return the first eligible indices, which include the next pivot, and some nearly eligible."""
    threshold = PIVOT_THRESHOLD * weights.max()
    eligible = np.flatnonzero(weights >= threshold)[:count]
    earlier = weights[: eligible[-1]] if len(eligible) == count else weights
    nearly_eligible = np.flatnonzero((earlier < threshold) & (earlier > 0.9 * threshold))
    return np.concatenate([eligible, nearly_eligible[: count // 2]])


def _check_orthonormal(is_orthonormal: bool) -> None:
    if not is_orthonormal:
        raise ValueError("the singular vectors are not orthonormal")
