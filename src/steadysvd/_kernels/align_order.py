"""Which component of a new frame continues which of the reference's."""

import math
from typing import Any

from steadysvd._core.results import JOINED
from steadysvd._kernels.jit import compile_helper, compile_inline
from steadysvd._kernels.vectors import abs_squared, compute_dot
from steadysvd._utils.arrays import Array

#: Far above rounding and far below any real preference: ties keep the descending order.
_ORDER_BIAS = 1e-9


@compile_inline
def group_values(values: Array, flags: Array, spread: float, group_starts: Array) -> int:
    """Note the first member of each value's group, and return the rank.

    These are the groups in ``flags``, merged within ``spread``. Null values form the last group.
    """
    rank = first = 0
    for i in range(len(values)):
        if values[i] > 0:
            rank = i + 1
            if not flags[i] & JOINED and (not spread or values[first] - values[i] > spread):
                first = i
        else:
            first = rank
        group_starts[i] = first
    return rank


@compile_helper
def fill_squared_overlaps(rows: Array, reference: Array, squared_overlaps: Array) -> None:
    """``shares[j, i]`` becomes the part of ``reference[j]`` that lies along ``rows[i]``."""
    for j in range(len(squared_overlaps)):
        for i in range(len(rows)):
            squared_overlaps[j, i] = abs_squared(compute_dot(rows[i], reference[j]))


@compile_helper
def fill_costs(costs: Array, long_squared_overlaps: Array, group_starts: Array, rank: int) -> None:
    """Turn the short side's squared overlaps, in place, into the cost of each pairing.

    The members of a group can be rotated at will, so each offers the whole group's overlap.
    """
    component_count = len(group_starts)
    bias = _ORDER_BIAS / component_count
    for j in range(len(costs)):
        cost = costs[j]
        short_remainder = long_remainder = 1.0
        for i in range(rank):
            short_remainder -= cost[i]
            long_remainder -= long_squared_overlaps[j, i]
            total = cost[i] + long_squared_overlaps[j, i]
            cost[i] = 0.0
            cost[group_starts[i]] -= total
        if rank < component_count:
            # A long vector that has merely changed also leaves the range, so it counts
            # only as far as the short vector agrees.
            cost[rank] = -short_remainder - min(short_remainder, long_remainder)
        for i in range(component_count - 1, -1, -1):
            cost[i] = cost[group_starts[i]] + bias * (i - j) ** 2


@compile_helper
def solve_assignment(costs: Array, group_starts: Array, sources: Array, workspace: Any) -> None:
    """Give each row its own column, at the least total cost, by shortest augmenting paths.

    The rows that share a group then take its first columns, in order.
    """
    real_workspace, integer_workspace = workspace
    prices, distances = real_workspace[0], real_workspace[1]
    owners, parents, reached = integer_workspace[0], integer_workspace[1], integer_workspace[2]
    component_count = len(group_starts)
    for i in range(component_count):
        prices[i], owners[i] = 0.0, -1

    for new_row in range(len(costs)):
        for i in range(component_count):
            distances[i], reached[i] = math.inf, False
        row, offset, nearest, min_distance = new_row, 0.0, 0, 0.0
        while row >= 0:
            min_distance = math.inf
            for i in range(component_count):
                if not reached[i]:
                    distance = offset + costs[row, i] - prices[i]
                    if distance < distances[i]:
                        distances[i], parents[i] = distance, row
                    if distances[i] < min_distance:
                        nearest, min_distance = i, distances[i]
            reached[nearest], row = True, owners[nearest]
            if row >= 0:
                offset = min_distance - costs[row, nearest] + prices[nearest]
        for i in range(component_count):
            if reached[i]:
                prices[i] += distances[i] - min_distance
        while row != new_row:
            row = owners[nearest] = parents[nearest]
            sources[row], nearest = nearest, sources[row]

    assigned_counts = reached
    for i in range(component_count):
        assigned_counts[i] = 0
    for j in range(len(costs)):
        first = group_starts[sources[j]]
        sources[j] = first + assigned_counts[first]
        assigned_counts[first] += 1
