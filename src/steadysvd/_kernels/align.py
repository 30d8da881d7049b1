"""Alignment, compiled: turn each frame's components towards those of the frame before.

As in the convention, a phase on a short vector is undone on its long vector. Where the reference
cannot decide, a frame's own orientation does. docs/tracking.md states the rule in full.
"""

import math
from typing import Any

import numpy as np

from steadysvd._kernels.align_nearest import (
    MIN_OVERLAP,
    add_combinations,
    fill_nearest_orthonormal_rows,
    fill_products,
)
from steadysvd._kernels.align_order import (
    fill_costs,
    fill_squared_overlaps,
    group_values,
    solve_assignment,
)
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.vectors import abs_squared, compute_dot, compute_modulus, copy_rows
from steadysvd._utils.arrays import Array

#: Clusters with more members, and null spaces that take more multiplications, are deferred to the
#: caller, who has BLAS.
_MAX_CLUSTER_SIZE, _MAX_WORK = 24, 150_000


@compile_inline
def _copy_with_phase(source: Array, phase: Any, target: Array) -> None:
    for j in range(len(source)):
        target[j] = phase * source[j]


@compile_helper
def _update_reference(out: Array, reference: Array, overlaps: Array) -> None:
    """Measure how far each vector has moved, and make it the reference for the next frame."""
    for j in range(len(out)):
        new, old = out[j], reference[j]
        overlap = 0.0
        for i in range(len(new)):
            overlap += old[i].real * new[i].real + old[i].imag * new[i].imag
            old[i] = new[i]
        if j < len(overlaps):
            overlaps[j] = overlap


@compile_helper
def _align_singles(
    frames: Any,
    state: Any,
    outputs: Any,
    metrics: Any,
    rule: Any,
    first: int,
    resumed_index: int,
    workspace: Any,
    deferred_groups: Array,
) -> tuple[int, int, int]:
    """Align frames until one has clusters or null vectors, which go in ``deferred_groups``."""
    overlaps, long_overlaps, permutations = metrics
    flags, spread, match, has_overlaps = rule
    squared_overlaps, group_starts, order_workspace = workspace
    started, count = state[2], permutations.shape[1]
    track, last_undecided = first % len(started), -1
    for index in range(first, len(permutations)):
        short_vectors, values, long_vectors = frames[0][index], frames[1][index], frames[2][index]
        out_short, out_values, out_long = outputs[0][index], outputs[1][index], outputs[2][index]
        old_short, old_long, sources = state[0][track], state[1][track], permutations[index]
        if index != resumed_index:
            for j in range(count):
                sources[j] = j
            has_reference = started[track] and not math.isnan(values[0])
            rank = group_values(values, flags[index], spread, group_starts)
            if has_reference and match:
                if not has_overlaps:
                    fill_squared_overlaps(short_vectors[:rank], old_short, squared_overlaps[0])
                    fill_squared_overlaps(long_vectors[:rank], old_long, squared_overlaps[1])
                fill_costs(squared_overlaps[0], squared_overlaps[1], group_starts, rank)
                solve_assignment(squared_overlaps[0], group_starts, sources, order_workspace)

            groups, has_null = 0, len(out_long) > count
            for j in range(count):
                start = sources[j]
                stop = start + 1
                out_values[j] = values[start]
                has_null |= start >= rank
                if has_reference and (start >= rank or group_starts[start] != start):
                    continue
                while has_reference and stop < rank and group_starts[stop] == start:
                    stop += 1
                if stop > start + 1:
                    (
                        deferred_groups[groups, 0],
                        deferred_groups[groups, 1],
                        deferred_groups[groups, 2],
                    ) = start, stop, False
                    groups += 1
                    continue
                overlap = compute_dot(short_vectors[start], old_short[j])
                size = compute_modulus(overlap)
                phase = overlap * (1 / size) if isinstance(overlap, complex) else overlap / size
                if not (has_reference and size > MIN_OVERLAP):
                    phase, last_undecided = 1.0, index
                _copy_with_phase(short_vectors[start], phase, out_short[j])
                _copy_with_phase(long_vectors[start], phase.conjugate(), out_long[j])
            if not has_reference:
                copy_rows(long_vectors[count : len(out_long)], out_long[count:])
            elif has_null:
                (
                    deferred_groups[groups, 0],
                    deferred_groups[groups, 1],
                    deferred_groups[groups, 2],
                ) = rank, len(values), True
                groups += 1
            if groups:
                return index, groups, last_undecided

        _update_reference(out_short, old_short, overlaps[index])
        _update_reference(out_long, old_long, long_overlaps[index])
        if not started[track]:
            started[track] = values[0] > 0
            for j in range(count):
                overlaps[index, j] = long_overlaps[index, j] = 1.0
        track = track + 1 if track + 1 < len(started) else 0
    return len(permutations), 0, last_undecided


@compile_helper
def _list_targets(sources: Array, start: int, stop: int, extra_count: int, targets: Array) -> int:
    """List the components that come from ``start:stop``, then the extra rows. Count the former."""
    count = 0
    for j in range(len(sources)):
        if start <= sources[j] < stop:
            targets[count] = j
            count += 1
    for extra in range(extra_count):
        targets[count + extra] = len(sources) + extra
    return count


@compile_helper
def _rotate_cluster(
    rotation: Array, cluster: Any, out: Any, targets: Array, blends_values: bool
) -> None:
    short_vectors, values, long_vectors = cluster
    for i in range(len(rotation)):
        j, row = targets[i], rotation[i : i + 1]
        out[0][j], out[2][j] = 0, 0
        add_combinations(out[0][j : j + 1], 1.0, row, short_vectors)
        value = 0.0
        for member in range(len(values)):
            row[0, member] = row[0, member].conjugate()
            value += abs_squared(row[0, member]) * values[member]
        add_combinations(out[2][j : j + 1], 1.0, row, long_vectors)
        if blends_values:
            out[1][j] = value


@compile_helper
def _align_groups(
    frame: Any,
    state: Any,
    out: Any,
    sources: Array,
    blends_values: bool,
    groups: Array,
    workspace: Any,
) -> tuple[int, bool]:
    """Align a frame's small groups, and move the large ones to the front of ``groups``.

    Returns how many are large, and whether the frame's own orientation counted.
    """
    short_vectors, values, long_vectors = frame
    targets, work, real_workspace = workspace
    large_count, is_undecided = 0, False
    for group in range(len(groups)):
        start, stop, is_null = groups[group, 0], groups[group, 1], groups[group, 2]
        extra_count = len(out[2]) - len(sources) if is_null else 0
        count, size = _list_targets(sources, start, stop, extra_count, targets), stop - start
        cost = (
            (count + extra_count)
            * (start + count + extra_count)
            * max(short_vectors.shape[1], long_vectors.shape[1])
        )
        if cost > _MAX_WORK if is_null else size > _MAX_CLUSTER_SIZE:
            groups[large_count, 0], groups[large_count, 1], groups[large_count, 2] = (
                start,
                stop,
                is_null,
            )
            large_count += 1
        elif is_null:
            sides = (
                (short_vectors, state[0], out[0], count),
                (long_vectors, state[1], out[2], count + extra_count),
            )
            for vectors, old, new, row_count in sides:
                length = vectors.shape[1]
                if row_count and length:
                    rows = work[0, : (start + row_count) * length].reshape(
                        (start + row_count, length)
                    )
                    nearest = work[1, : row_count * length].reshape((row_count, length))
                    copy_rows(vectors[:start], rows)
                    for i in range(row_count):
                        copy_rows(old[targets[i] : targets[i] + 1], rows[start + i :])
                    fill_nearest_orthonormal_rows(rows, start, nearest, work[2:], real_workspace)
                    for i in range(row_count):
                        copy_rows(nearest[i : i + 1], new[targets[i] :])
        else:
            cluster = short_vectors[start:stop], values[start:stop], long_vectors[start:stop]
            overlaps = work[0, : count * size].reshape((count, size))
            rotation = work[1, : count * size].reshape((count, size))
            for i in range(count):
                fill_products(state[0][targets[i] : targets[i] + 1], cluster[0], overlaps[i:])
            fixed_count: Any = np.intp(0)  # a literal would be compiled for separately
            is_undecided |= fill_nearest_orthonormal_rows(
                overlaps, fixed_count, rotation, work[2:], real_workspace
            )
            _rotate_cluster(rotation, cluster, out, targets, blends_values)
    return large_count, is_undecided


@compile_kernel
def align_batch(
    short_batch: Array,
    values: Array,
    long_batch: Array,
    old_short_batch: Array,
    old_long_batch: Array,
    started: Array,
    out_short_batch: Array,
    out_values: Array,
    out_long_batch: Array,
    overlaps: Array,
    long_overlaps: Array,
    permutations: Array,
    flags: Array,
    spread: float,
    match: bool,
    input_overlaps: Array,
    first: int,
    resumed_index: int,
    with_groups: bool | None,
) -> tuple[int, Array, int]:
    """Align frames in turn, until one has large groups; the arguments are those of ``follow``.

    Returns that frame's index, a row ``(start, stop, null)`` for each group deferred, and the
    last frame whose own orientation counted. The caller does the groups, and calls again with
    the index as ``first`` and as ``resumed_index``, which is otherwise -1.

    If ``with_groups`` is None, every group is deferred, and Numba does not compile their code.
    """
    count, size = out_values.shape[1], values.shape[1]
    rows, length = long_batch.shape[1], max(short_batch.shape[2], long_batch.shape[2])
    work_size = min(rows * length, _MAX_WORK)
    has_overlaps = len(input_overlaps) > 0
    squared_overlaps = (
        input_overlaps if has_overlaps else np.empty((2, count * match, size), np.float64)
    )
    real_workspace = np.empty((2, max(min(length, work_size), size)), np.float64)
    order_workspace = (
        squared_overlaps,
        np.empty(size, np.intp),
        (real_workspace, np.empty((3, size), np.intp)),
    )
    group_workspace = (
        np.empty(rows, np.intp),
        np.empty((5, work_size), short_batch.dtype),
        real_workspace,
    )
    groups = np.empty((size // 2 + 1, 3), np.intp)

    frames, outputs = (
        (short_batch, values, long_batch),
        (out_short_batch, out_values, out_long_batch),
    )
    state, metrics = (
        (old_short_batch, old_long_batch, started),
        (overlaps, long_overlaps, permutations),
    )
    rule = flags, spread, match, has_overlaps
    last_undecided, large_count = -1, 0
    while not large_count:
        resumed_index, group_count, last = _align_singles(
            frames,
            state,
            outputs,
            metrics,
            rule,
            max(first, resumed_index),
            resumed_index,
            order_workspace,
            groups,
        )
        last_undecided = max(last_undecided, last)
        if with_groups is None:
            return resumed_index, groups[:group_count], last_undecided
        if not group_count:
            break
        track = resumed_index % len(started)
        large_count, is_undecided = _align_groups(
            (short_batch[resumed_index], values[resumed_index], long_batch[resumed_index]),
            (old_short_batch[track], old_long_batch[track]),
            (
                out_short_batch[resumed_index],
                out_values[resumed_index],
                out_long_batch[resumed_index],
            ),
            permutations[resumed_index],
            spread > 0,
            groups[:group_count],
            group_workspace,
        )
        last_undecided = resumed_index if is_undecided else last_undecided
    return resumed_index, groups[:large_count], last_undecided
