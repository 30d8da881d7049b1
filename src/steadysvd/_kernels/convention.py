"""The convention, compiled: find the rank and the groups, then fix each group's phase or basis.

A matrix is ``sum(values[i] * outer(short[i], long[i]))``, so a phase on a short vector is undone
on its long vector. The rule commutes with conjugation, and so need not know which of the two is
``U``. docs/convention.md states it in full. Distances are relative to the largest value.
"""

import math
from typing import Any

import numpy as np

from steadysvd._core.results import CLUSTER, DATA, FRAGILE, JOINED, NONFINITE, NULL, TIE
from steadysvd._core.tolerances import (
    EIGENVALUE_NOISE_FACTOR,
    MAX_PIVOTED_NULL_VECTORS,
    MAX_RELATIVE_SPREAD,
    TAIL_THRESHOLD,
)
from steadysvd._kernels.basis import choose_pivot, fill_basis
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel, compile_reduction
from steadysvd._kernels.scales import find_rank, get_largest, get_scale
from steadysvd._kernels.vectors import (
    abs_squared,
    add_multiple,
    clear_vector,
    compute_dot,
    compute_modulus,
    copy_vector,
    scale_vector,
)
from steadysvd._utils.arrays import Array

#: A basis that takes more multiplications than this is deferred to the caller, who has BLAS.
_MAX_WORK = 1_000_000
_MAX_UNROLLED_LENGTH = 4


@compile_reduction
def _compute_score(x: Array) -> Any:
    """Return ``h(x)``, the sum of ``x * abs(x)``."""
    total = x.dtype.type(0)
    for j in range(len(x)):
        total += x[j] * compute_modulus(x[j])
    return total


# For the shortest vectors, the set-up of a vectorised loop would cost more than its work.
@compile_inline
def _compute_row_score(vectors: Array, index: int, i: int) -> Any:
    if vectors.shape[2] > _MAX_UNROLLED_LENGTH:
        return _compute_score(vectors[index, i])
    total = vectors.dtype.type(0)
    for j in range(_MAX_UNROLLED_LENGTH):
        if j < vectors.shape[2]:
            total += vectors[index, i, j] * compute_modulus(vectors[index, i, j])
    return total


@compile_inline
def _scale_row(vectors: Array, index: int, i: int, factor: Any) -> None:
    if vectors.shape[2] > _MAX_UNROLLED_LENGTH:
        scale_vector(vectors[index, i], factor)
        return
    for j in range(_MAX_UNROLLED_LENGTH):
        if j < vectors.shape[2]:
            vectors[index, i, j] *= factor


@compile_kernel
def compute_column_scores(block: Array) -> Array:
    """Return ``h`` of each column."""
    totals = np.zeros(block.shape[1], block.dtype)
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            totals[j] += block[i, j] * compute_modulus(block[i, j])
    return totals


@compile_helper
def _find_pivot_entry(x: Array, weights: Array) -> tuple[Any, float]:
    for j in range(len(x)):
        weights[j] = abs_squared(x[j])
    pivot, pivot_margin = choose_pivot(weights[: len(x)])
    return x[pivot], pivot_margin


@compile_inline
def _choose_score(
    short_score: Any, long_score: Any, gap: float, tau: float
) -> tuple[Any, int, float]:
    """Return the score that decides the sign, or 0 if none does, its kind and the margin.

    With one side ``long_score`` is 0, so that the short vector's score decides as data.
    """
    total_score = short_score + long_score.conjugate()
    total_excess = compute_modulus(total_score) * gap - tau
    if total_excess > 0:
        return total_score, DATA, total_excess
    excess = compute_modulus(short_score) * gap - tau
    return short_score * (excess > 0), TIE, min(-total_excess, abs(excess))


@compile_inline
def _choose_anchor(
    x: Array, long_score: Any, gap: float, tau: float, weights: Array
) -> tuple[Any, int, float]:
    """Return the number that must become real and positive, its kind, and the choice's margin."""
    score, kind, margin = _choose_score(_compute_score(x), long_score, gap, tau)
    if score != 0:
        return score, kind, margin
    entry, pivot_margin = _find_pivot_entry(x, weights)
    return entry, kind, min(margin, pivot_margin * gap)


@compile_inline
def _compute_phase(x: Any) -> Any:
    return x * (1 / compute_modulus(x)) if isinstance(x, complex) else math.copysign(1.0, x)


@compile_kernel
def compute_phase_corrections(rows: Array, gaps: Array, tau: float) -> Array:
    """Return the factor that puts each unit row under the sign rule for one side."""
    corrections, weights = np.empty(len(rows), rows.dtype), np.empty(rows.shape[1])
    for i in range(len(rows)):
        anchor, _, _ = _choose_anchor(rows[i], rows.dtype.type(0), gaps[i], tau, weights)
        corrections[i] = _compute_phase(anchor).conjugate()
    return corrections


@compile_helper
def _canonicalize_cluster(
    short: Array, long: Array, is_reversed: bool, pivot_margins: Array, workspace: Any
) -> None:
    weights, work, basis, rotated = workspace
    count = len(short)
    fill_basis(short, False, basis[:count], pivot_margins, weights[: len(work)], work)
    for i in range(count):
        clear_vector(rotated[i])
        for source in range(count):
            add_multiple(rotated[i], compute_dot(basis[i], short[source]), long[source])
    for i in range(count):
        target = count - 1 - i if is_reversed else i
        copy_vector(basis[i], short[target])
        copy_vector(rotated[i], long[target])
        if i < target:
            pivot_margins[i], pivot_margins[target] = pivot_margins[target], pivot_margins[i]


@compile_helper
def _complete_rows(vectors: Array, rank: int, pivot_margins: Array, workspace: Any) -> None:
    """Replace ``vectors[rank:]`` with the pivoted basis of the complement of the earlier rows."""
    length = vectors.shape[1]
    if length and len(vectors) > rank:
        weights, work = workspace[0][:length], workspace[1]
        fill_basis(vectors[:rank], True, vectors[rank:], pivot_margins, weights, work)


@compile_inline
def _is_too_large(start: int, stop: int, is_null: bool, length: int) -> bool:
    count = stop - start
    if is_null:
        return count > MAX_PIVOTED_NULL_VECTORS or count * stop * length > _MAX_WORK
    return count * count * length > _MAX_WORK


@compile_helper
def _orient_separated(
    factors: Any, input_noises: Array, count: int, rule: Any, diagnostics: Any, pending: Array
) -> int:
    """Finish each matrix whose components are all single, above the tail and decided by a score.

    Nearly every matrix of a large batch is, and this loop takes half the time of the general one.
    Each other matrix gets a row of ``pending``, with its index and the number of components that
    are oriented already. The number of those rows is returned.
    """
    short, values, long, long_scores = factors
    tau, rtol, _, is_signed = rule
    flags, margins = diagnostics
    size, pending_count = values.shape[1], 0
    is_supported = count <= min(size, short.shape[1]) and not len(long_scores)
    for index in range(len(values)):
        input_noise = input_noises[index] if len(input_noises) else 0.0
        tolerance = max(rtol, input_noise)
        is_separated = is_supported and tolerance <= MAX_RELATIVE_SPREAD * TAIL_THRESHOLD
        reciprocal = 1 / max(abs(values[index, 0]), abs(values[index, size - 1]))
        is_separated &= reciprocal < math.inf and (
            is_signed or values[index, size - 1] * reciprocal > TAIL_THRESHOLD
        )
        value, gap_above, oriented_count = values[index, 0] * reciprocal, 1.0, 0
        for i in range(count if is_separated else 0):
            following = -math.inf if is_signed else 0.0
            if i + 1 < size:
                following = values[index, i + 1] * reciprocal
            gap = min(gap_above, value - following)
            anchor, kind, margin = _choose_score(
                _compute_row_score(short, index, i), _compute_row_score(long, index, i), gap, tau
            )
            is_separated = (abs(value) > TAIL_THRESHOLD) & (gap > 2 * tolerance)
            is_separated &= (anchor != 0) & (margin >= tau / 2)
            if not is_separated:
                break
            phase = _compute_phase(anchor)
            _scale_row(short, index, i, phase.conjugate())
            _scale_row(long, index, i, phase)
            if len(flags):
                flags[index, i], margins[index, i] = kind, min(margin, gap - tolerance)
            value, gap_above, oriented_count = following, min(value - following, 1.0), i + 1
        pending[pending_count, 0], pending[pending_count, 1] = index, oriented_count
        pending_count += not is_separated
    return pending_count


@compile_helper
def _canonicalize_each(
    pending: Array,
    factors: Any,
    scale_arrays: Any,
    count: int,
    rule: Any,
    diagnostics: Any,
    workspace: Any,
    pivot_margins: Array,
    deferred_groups: Array,
) -> int:
    short_vectors, all_values, long_vectors, long_scores = factors
    scales, input_noises = scale_arrays
    tau, rtol, noise, is_signed = rule
    flags, margins = diagnostics
    length = max(short_vectors.shape[2], long_vectors.shape[2])
    has_scores = len(long_scores) > 0
    deferred_count = 0
    for row in range(len(pending)):
        index, oriented_count = pending[row, 0], pending[row, 1]
        short, values, long = short_vectors[index], all_values[index], long_vectors[index]
        if math.isnan(values[0]):
            for i in range(flags.shape[1]):
                flags[index, i], margins[index, i] = NONFINITE | FRAGILE, math.nan
            continue
        input_noise = input_noises[index] if len(scales) else 0.0
        rank_noise, uncertainty = max(noise, input_noise), max(tau, input_noise) / 2
        min_tolerance, max_tolerance = noise, max(rtol, input_noise)
        if is_signed:
            min_tolerance = min(max(EIGENVALUE_NOISE_FACTOR * noise, input_noise), max_tolerance)
        largest = get_largest(values)
        rank = len(values) if is_signed else find_rank(values, scales, index, rank_noise)

        start, last, scale, tolerance = 0, math.inf, 1.0, 0.0
        # A value at the rank threshold decides whether all later ones are null.
        rank_margin, is_rank_fragile = 1.0, False
        while start < count:
            previous_scale, previous_tolerance = scale, tolerance
            if start < len(values):
                scale = get_scale(scales, index, start)
            first = values[start] / largest if start < len(values) else 0.0
            is_null = start >= rank
            if is_null:
                stop, gap = count, min(last, 1.0)
                tolerance, width = rank_noise * scale, first
                separation = gap - previous_tolerance
                gap_scale = max(scale, previous_scale)
            else:
                tolerance = max(MAX_RELATIVE_SPREAD * abs(first), min_tolerance * scale)
                tolerance = min(tolerance, max_tolerance * scale)
                gap_above, stop, last = last - first, start + 1, first
                following = -math.inf if is_signed else 0.0
                while stop < rank:
                    value = values[stop] / largest
                    if is_signed:  # a noisy eigenvalue can fall on either side of an exact one
                        later_tolerance = min_tolerance * get_scale(scales, index, stop)
                        if first - value <= later_tolerance:
                            tolerance = max(tolerance, later_tolerance)
                    if first - value > tolerance:
                        following = value
                        break
                    stop, last = stop + 1, value
                gap, gap_scale = min(gap_above, last - following, scale), scale
                width = first - last
                separation = min(gap - tolerance, gap_above - previous_tolerance)
                if not is_signed:
                    rank_distance = last - rank_noise * scale
                    rank_margin = min(rank_margin, rank_distance)
                    is_rank_fragile |= rank_distance < uncertainty * scale
            margin = min(separation, rank_margin)
            is_fragile = is_rank_fragile or separation < uncertainty * gap_scale
            sign_tau, has_pivots = tau * gap_scale, False

            if stop - start == 1 and not is_null:
                score = long_scores[index, start] if has_scores else _compute_score(long[start])
                anchor, kind, sign_margin = _choose_anchor(
                    short[start], score, gap, sign_tau, workspace[0]
                )
                if start >= oriented_count:  # a second phase would change the last bits
                    phase = _compute_phase(anchor)
                    scale_vector(short[start], phase.conjugate())
                    scale_vector(long[start], phase)
                margin = min(margin, sign_margin)
                is_fragile |= sign_margin < sign_tau / 2
            else:
                kind, margin = NULL if is_null else CLUSTER, min(margin, tolerance - width)
                is_fragile |= tolerance - width < min(uncertainty * scale, tolerance / 2)
                if stop > len(short) and not is_null:  # an iteration did not reach its end
                    stop, margin, is_fragile = len(short), 0.0, True
                if _is_too_large(start, stop, is_null, length):
                    group = deferred_groups[deferred_count]
                    group[0], group[1], group[2], group[3] = index, start, stop, is_null
                    group[4], group[5] = gap, sign_tau / 2
                    deferred_count += 1
                else:
                    has_pivots, group = True, pivot_margins[start:stop]
                    for i in range(len(group)):
                        group[i] = 1.0
                    if is_null:
                        _complete_rows(short[:stop], start, group, workspace)
                        _complete_rows(long[:stop], start, group, workspace)
                    else:
                        _canonicalize_cluster(
                            short[start:stop], long[start:stop], is_signed, group, workspace
                        )

            for i in range(start, min(stop, flags.shape[1])):
                pivot_margin = pivot_margins[i] * gap if has_pivots else 1.0
                fragile = FRAGILE if is_fragile or pivot_margin < sign_tau / 2 else 0
                flags[index, i] = kind | fragile | (JOINED if i > start else 0)
                margins[index, i] = max(min(margin, pivot_margin), 0.0)
            start = stop
        for i in range(rank, len(values)):
            values[i] = 0.0
    return deferred_count


@compile_kernel
def canonicalize_batch(
    short_vectors: Array,
    values: Array,
    long_vectors: Array,
    long_scores: Array,
    scales: Array,
    input_noise: Array,
    count: int,
    tau: float,
    rtol: float,
    noise: float,
    is_signed: bool,
    flags: Array,
    margins: Array,
) -> Array | None:
    """Apply the rule in place to the first ``count`` components of each matrix.

    Returns a row ``(matrix, start, stop, is_null, gap, min_margin)`` for each deferred group, or
    None if there are none, which is quicker to return than an array.
    """
    factors, rule = (
        (short_vectors, values, long_vectors, long_scores),
        (tau, rtol, noise, is_signed),
    )
    pending = np.empty((len(values), 2), np.intp)
    pending_count = _orient_separated(factors, input_noise, count, rule, (flags, margins), pending)
    if not pending_count:
        return None
    row_count, short_length = short_vectors.shape[1:]
    length, max_stop = max(short_length, long_vectors.shape[2]), max(row_count, count)
    max_cluster = min(row_count, int(math.sqrt(_MAX_WORK / length)) + 1)
    workspace = (
        np.empty(length, np.float64),
        np.empty(short_length, short_vectors.dtype),
        np.empty((max_cluster, short_length), short_vectors.dtype),
        np.empty((max_cluster, long_vectors.shape[2]), short_vectors.dtype),
    )
    may_defer = _is_too_large(0, max_stop, True, length)
    deferred_groups = np.empty((pending_count * (row_count + 1) if may_defer else 0, 6), np.float64)
    deferred_count = _canonicalize_each(
        pending[:pending_count],
        factors,
        (scales, input_noise),
        count,
        rule,
        (flags, margins),
        workspace,
        np.empty(max_stop, np.float64),
        deferred_groups,
    )
    return deferred_groups[:deferred_count] if deferred_count else None
