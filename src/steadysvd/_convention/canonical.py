"""Apply the convention to any engine's factors."""

import numpy as np

from steadysvd._convention.pivoted_basis import complete_rows, compute_cluster_basis, limit_margins
from steadysvd._core.factors import Factors, Scales
from steadysvd._core.results import Diagnostics, allocate_diagnostics
from steadysvd._core.tolerances import Thresholds
from steadysvd._kernels.convention import canonicalize_batch
from steadysvd._utils.arrays import COMPLEX128, FLOAT64, Array, adjoint

_NO_DIAGNOSTICS = allocate_diagnostics((0, 0), 0.0)
_NO_SCORES = {dtype.kind: np.empty((0, 0), dtype) for dtype in (FLOAT64, COMPLEX128)}


def apply_convention(
    factors: Factors,
    count: int,
    scales: Scales,
    thresholds: Thresholds,
    diagnostics: Diagnostics | None = None,
    is_signed: bool = False,
    long_scores: Array | None = None,
) -> None:
    """Put the first ``count`` components of each matrix under the convention, in place.

    Parameters
    ----------
    factors
        C-contiguous and in double precision, with descending values. They must include the
        whole group that holds component ``count`` and the value after it, unless none exists;
        a cluster whose vectors are incomplete gets margin 0. Long vectors past the values are
        filled as null vectors. Without long vectors or their scores, the rule is one-sided.
    diagnostics
        Receives the flags and margins, for as many components as it has columns.
    is_signed
        The values are eigenvalues: none is null, and a cluster's basis is stored backwards,
        to read left to right once the order is made ascending.
    long_scores
        ``h`` of each long vector, for vectors that are stored elsewhere.
    """
    short, values, long = factors
    diagnostics = diagnostics or _NO_DIAGNOSTICS
    scores = _NO_SCORES[short.dtype.kind] if long_scores is None else long_scores
    flags, margins = diagnostics.flags, diagnostics.margin
    deferred_groups = canonicalize_batch(
        short, values, long, scores, *scales, count, *thresholds, is_signed, flags, margins
    )
    if deferred_groups is None:
        return
    for *integers, gap, min_margin in deferred_groups.tolist():
        index, start, stop, is_null = map(int, integers)
        if is_null:
            pivot_margins = _complete_sides(
                short[index, :stop], long[index, :stop], start, thresholds.tau
            )
        else:
            group = index, slice(start, stop)
            pivot_margins = _rotate_cluster(short[group], long[group], is_signed, thresholds.tau)
        if flags.size:
            limit_margins(diagnostics[index, start:stop], pivot_margins * gap, min_margin)


def _rotate_cluster(short: Array, long: Array, is_reversed: bool, tau: float) -> Array:
    vectors, pivot_margins = compute_cluster_basis(short, tau)
    if is_reversed:
        vectors, pivot_margins = vectors[::-1].copy(), pivot_margins[::-1]
    if long.size:
        long[:] = (short @ adjoint(vectors)).T @ long
    short[:] = vectors
    return pivot_margins


def _complete_sides(short: Array, long: Array, rank: int, tau: float) -> Array:
    pivot_margins = np.ones(len(long) - rank)
    for side in (short, long):
        if side[rank:].size:
            margins = complete_rows(side, rank, tau)
            np.minimum(pivot_margins[: len(margins)], margins, out=pivot_margins[: len(margins)])
    return pivot_margins
