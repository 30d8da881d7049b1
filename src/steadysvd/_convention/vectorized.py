"""Steps 2 to 7 of the convention in array operations, for torch tensors and JAX arrays.

No shape depends on the data, so it runs under ``jax.jit``, on ``meta`` tensors and in CUDA graphs.
Where the data are readable, it skips the loops that no matrix of the batch needs.
docs/convention.md defines every name used here.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from array_api_compat import device

from steadysvd._convention.vectorized_bases import (
    canonicalize_clusters,
    choose_pivots,
    complete_basis,
)
from steadysvd._convention.vectorized_scales import find_nulls, get_largest_values
from steadysvd._core.factors import Factors, Scales
from steadysvd._core.results import (
    CLUSTER,
    DATA,
    FRAGILE,
    JOINED,
    NONFINITE,
    NULL,
    TIE,
    Diagnostics,
)
from steadysvd._core.tolerances import EIGENVALUE_NOISE_FACTOR, MAX_RELATIVE_SPREAD, Thresholds
from steadysvd._utils.control_flow import run_if_any
from steadysvd._utils.namespace import conjugate, create_indices, get_namespace


class _Groups(NamedTuple):
    """For each component, the properties of its group. The null components form one group."""

    starts: Any
    stops: Any
    is_null: Any
    is_cluster: Any
    #: The distance to the nearest value outside the group, relative to the largest value.
    gaps: Any
    #: ``tau`` at the group's scale.
    sign_thresholds: Any


class _Distance(NamedTuple):
    """The distance to one threshold, which makes a component fragile if it is under ``limit``."""

    applies: Any
    distance: Any
    limit: Any


def apply_convention(
    factors: Factors,
    count: int,
    scales: Scales | None,
    thresholds: Thresholds,
    is_signed: bool = False,
) -> tuple[Factors, Diagnostics]:
    """Return the first ``count`` components of each matrix under the convention.

    Parameters
    ----------
    factors
        In double precision, with one batch axis and descending values. Long vectors of length 0
        select the one-sided rule. A matrix with a non-finite value gets NaN factors.
    count
        If it exceeds the number of values, the long side is extended with null vectors.
    scales
        None stands for scales of 1 and no input noise.
    is_signed
        The values are eigenvalues: none is null, and a cluster's basis is stored backwards,
        to read left to right once the order is made ascending.
    """
    short, values, long = factors
    xp = get_namespace(values)
    size = values.shape[1]
    is_finite = xp.all(xp.isfinite(values), axis=1, keepdims=True)
    groups, distances = _find_groups(values, scales, thresholds, is_signed)
    phases, is_tie, sign_distances = _choose_phases(short[:, :size], long[:, :size], groups)
    phases = xp.where(is_finite, phases, math.nan)[..., None]
    short, long = short[:, :size] * conjugate(phases), long[:, :size] * phases
    is_rotated = groups.is_cluster & (groups.starts < count)
    short, long, pivot_margins = canonicalize_clusters(
        short, long, groups.starts, groups.stops, is_rotated, is_signed
    )

    short, long, pivot_margins = short[:, :count], long[:, :count], pivot_margins[:, :count]
    if not is_signed:
        rank = xp.where(is_finite[:, 0], xp.sum(~groups.is_null, axis=1), count)
        short, long, null_margins = _complete_sides(short, long, rank, count)
        pivot_margins = xp.minimum(pivot_margins, null_margins)
    margin, is_fragile = (x[:, :count] for x in _summarize_distances(distances + sign_distances))
    groups = _Groups(*(x[:, :count] for x in groups))
    pivot_margins = xp.where(groups.is_null | groups.is_cluster, pivot_margins * groups.gaps, 1.0)
    is_fragile = is_fragile | (pivot_margins < groups.sign_thresholds / 2)
    margin = xp.where(is_finite, xp.clip(xp.minimum(margin, pivot_margins), 0.0, None), math.nan)

    flags = xp.where(groups.is_cluster, CLUSTER, xp.where(is_tie[:, :count], TIE, DATA))
    is_joined = groups.starts < create_indices(min(count, size), values)
    flags = xp.where(groups.is_null, NULL, flags) + FRAGILE * is_fragile + JOINED * is_joined
    flags = xp.astype(xp.where(is_finite, flags, NONFINITE | FRAGILE), xp.int8)
    values = xp.where(is_finite, xp.where(groups.is_null, 0.0, values[:, :count]), math.nan)
    return Factors(short, values, long), Diagnostics(flags, margin, thresholds.tau)


def compute_phase_corrections(rows: Any, gaps: Any, tau: float) -> Any:
    """Return the factor that puts each unit row under the sign rule for one side."""
    xp = get_namespace(rows)
    is_grouped = xp.zeros_like(gaps, dtype=xp.bool)
    groups = _Groups(None, None, is_grouped, is_grouped, gaps, xp.full_like(gaps, tau))
    return conjugate(_choose_phases(rows, rows[..., :0], groups)[0])


def _find_groups(
    values: Any, scales: Scales | None, thresholds: Thresholds, is_signed: bool
) -> tuple[_Groups, list[_Distance]]:
    """Apply steps 2 and 3. Returns the groups, and the distances to their thresholds."""
    xp = get_namespace(values)
    size, (tau, rtol, noise) = values.shape[1], thresholds
    index, relative = create_indices(size, values), values / get_largest_values(values)
    scales = scales or Scales(xp.ones_like(values), xp.zeros_like(values[:, 0]))
    is_null = (
        xp.zeros_like(values, dtype=xp.bool) if is_signed else find_nulls(values, scales, noise)
    )
    rank, input_noise = xp.sum(~is_null, axis=1, keepdims=True), scales.input_noise[:, None]
    rank_noise, uncertainty = xp.clip(input_noise, noise, None), xp.clip(input_noise, tau, None) / 2

    min_noise, max_noise = noise, xp.clip(input_noise, rtol, None)
    if is_signed:
        min_noise = xp.clip(input_noise, min(EIGENVALUE_NOISE_FACTOR * noise, rtol), None)
    floors = min_noise * scales.components
    tolerances = xp.maximum(MAX_RELATIVE_SPREAD * xp.abs(relative), floors)
    tolerances = xp.minimum(tolerances, max_noise * scales.components)
    spreads = relative[:, :, None] - relative[:, None, :]
    stops = xp.maximum(
        xp.minimum(xp.sum(spreads <= tolerances[..., None], axis=2), rank), index + 1
    )
    if is_signed:
        grow = partial(_grow_tolerances, spreads, floors)
        stops, tolerances = run_if_any(scales.components < 1, grow, (stops, tolerances))
    stops = xp.where(is_null, size, stops)
    starts = _find_group_starts(stops)

    stops, own_scales = _take(stops, starts), _take(scales.components, starts)
    tolerances = xp.where(is_null, rank_noise * own_scales, _take(tolerances, starts))
    previous, has_previous = xp.clip(starts - 1, 0, None), starts > 0
    previous_tolerances = xp.where(has_previous, _take(tolerances, previous), 0.0)
    previous_scales = xp.where(has_previous, _take(own_scales, previous), 1.0)
    first, last = _take(relative, starts), xp.where(is_null, 0.0, _take(relative, stops - 1))
    following = _take(relative, xp.clip(stops, None, size - 1))
    below = last - xp.where(stops < rank, following, -math.inf if is_signed else 0.0)
    above = _take(relative, previous) - xp.where(is_null, 0.0, first)
    above = xp.where(has_previous, above, 1.0)
    gaps = xp.where(is_null, above, xp.minimum(xp.minimum(above, below), own_scales))
    gap_scales = xp.where(is_null, xp.maximum(own_scales, previous_scales), own_scales)
    is_cluster = (stops - starts > 1) & ~is_null

    levels = uncertainty * own_scales
    distances = [
        _Distance(~is_null, gaps - tolerances, levels),
        _Distance(has_previous, above - previous_tolerances, uncertainty * gap_scales),
        _Distance(
            is_cluster | is_null, tolerances - (first - last), xp.minimum(levels, tolerances / 2)
        ),
    ]
    if not is_signed:
        # A value at the rank threshold decides whether all later ones are null.
        excess = xp.where(is_null, 1.0, last - rank_noise * own_scales)
        is_earlier = index <= index[:, None]
        min_excess = xp.min(xp.where(is_earlier, excess[:, None], 1.0), axis=2)
        is_close = xp.any(is_earlier & (excess < levels)[:, None], axis=2)
        distances.append(_Distance(rank > 0, min_excess, xp.where(is_close, 2.0, 0 * levels)))
    return _Groups(starts, stops, is_null, is_cluster, gaps, tau * gap_scales), distances


def _grow_tolerances(spreads: Any, floors: Any, groups: tuple[Any, Any]) -> tuple[Any, Any]:
    """Return the stops and tolerances of groups that grow to the floor of each new member.

    Entry ``[a, i]`` of each matrix here concerns eigenvalue ``i`` and a group opened at ``a``.
    """
    xp, size = get_namespace(floors), floors.shape[1]
    index = create_indices(size, floors)
    tolerances = xp.where(index > index[:, None], floors[:, None], groups[1][..., None])
    for shift in (2**power for power in range((size - 1).bit_length())):
        earlier = xp.concat([tolerances[..., :shift], tolerances[..., :-shift]], axis=2)
        tolerances = xp.maximum(tolerances, earlier)
    stops = xp.min(xp.where(spreads > tolerances, index, size), axis=2)
    return stops, xp.take_along_axis(tolerances, stops[..., None] - 1, axis=2)[..., 0]


def _take(x: Any, indices: Any) -> Any:
    return get_namespace(x).take_along_axis(x, indices, axis=1)


def _find_group_starts(stops: Any) -> Any:
    """Return where each component's group starts, given where a group opened at each would stop.

    The starts are the chain ``0, stops[0], stops[stops[0]], ...``, which binary lifting searches
    in a logarithmic number of steps.
    """
    xp = get_namespace(stops)
    size = stops.shape[-1]
    index = xp.astype(xp.broadcast_to(create_indices(size, stops), stops.shape), stops.dtype)

    def follow_chain(_: Any) -> Any:
        jumps = [xp.concat([stops, xp.full_like(stops[:, :1], size)], axis=-1)]
        while 2 ** len(jumps) < size:
            jumps.append(_take(jumps[-1], jumps[-1]))
        starts = xp.zeros_like(stops)
        for jump in reversed(jumps):
            candidates = _take(jump, starts)
            starts = xp.where(candidates <= index, candidates, starts)
        return starts

    return run_if_any(stops != index + 1, follow_chain, index)


def _choose_phases(short: Any, long: Any, groups: _Groups) -> tuple[Any, Any, list[_Distance]]:
    """Apply step 4. Returns the phase to divide each short vector by, the ties, and distances."""
    xp = get_namespace(short)
    moduli = xp.abs(short)
    scores = [xp.sum(short * moduli, axis=2)]
    if long.shape[2]:
        scores.insert(0, scores[0] + conjugate(xp.sum(long * xp.abs(long), axis=2)))

    anchors, is_open = xp.ones_like(scores[0]), ~(groups.is_null | groups.is_cluster)
    distances, limits = [], groups.sign_thresholds / 2
    for score in scores:
        excess = xp.abs(score) * groups.gaps - groups.sign_thresholds
        distances.append(_Distance(is_open, xp.abs(excess), limits))
        anchors, is_open = xp.where(is_open, score, anchors), is_open & (excess <= 0)

    def use_pivot_entries(state: tuple[Any, Any]) -> tuple[Any, Any]:
        pivots, margins = choose_pivots(moduli * moduli)
        entries = xp.take_along_axis(short, pivots, axis=2)[..., 0]
        return xp.where(is_open, entries, state[0]), margins[..., 0] * groups.gaps

    anchors, margins = run_if_any(is_open, use_pivot_entries, (anchors, groups.gaps))
    distances.append(_Distance(is_open, margins, limits))
    return anchors / xp.abs(anchors), distances[1].applies, distances


def _complete_sides(short: Any, long: Any, rank: Any, count: int) -> tuple[Any, Any, Any]:
    """Apply step 6 to both sides, with ``count`` long vectors. Returns the pivot margins too."""
    xp = get_namespace(short)
    batch_size, size, length = long.shape
    short, margins = complete_basis(short, rank)
    if not length:
        return short, long, margins
    if count > size:
        shape = batch_size, count - size, length
        padding = xp.full(shape, math.nan, dtype=long.dtype, device=device(long))
        long = xp.concat([long, padding], axis=1)
    long, long_margins = complete_basis(long, rank)
    return short, long, xp.minimum(margins, long_margins[:, :size])


def _summarize_distances(distances: list[_Distance]) -> tuple[Any, Any]:
    """Return each component's least distance, and whether any is under its limit."""
    xp = get_namespace(distances[0].distance)
    lengths = xp.stack([xp.where(applies, distance, 1.0) for applies, distance, _ in distances])
    limits = xp.stack([distance.limit for distance in distances])
    return xp.min(lengths, axis=0), xp.any(lengths < limits, axis=0)
