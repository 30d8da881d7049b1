"""Jacobi's method on ``SIMD_WIDTH`` matrices at once, one to a vector lane.

Row ``p`` of the workspace holds vector ``p`` of each matrix (its rows if wide, else its
columns), followed by row ``p`` of the product of the rotations so far. Rotating pairs of rows
until they are orthogonal gives the SVD. Rotating the columns of a Hermitian matrix as well,
until it is diagonal, gives its eigenvectors.

A lane that needs no rotation gets the exact identity, so no matrix affects its neighbours.
"""

from typing import Any

import numpy as np

from steadysvd._core.tolerances import EPSILON, MIN_SCALE, SCALE_FACTOR
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.lanes import (
    SIMD_WIDTH,
    abs_squared,
    broadcast,
    conj,
    floor_to_power_of_two,
    load,
    load_lane,
    max_abs_part,
    maximum,
    pack_mask,
    real,
    select,
    sqrt,
    store,
    store_lane,
)
from steadysvd._kernels.workspace import SMALLEST_NORMAL, allocate_lanes
from steadysvd._utils.arrays import Array

_MAX_SWEEPS = 40
# Each matrix is scaled so that its largest entry is about 1. This is a square on that scale.
_NEGLIGIBLE = (EPSILON / 4) ** 2


@compile_inline
def _compute_rotation(alpha: Any, beta: Any, gamma: Any, is_active: Any) -> tuple[Any, Any, Any]:
    """Cosine and sine that diagonalise ``[[alpha, gamma], [gamma*, beta]]``, and alpha's loss."""
    half = (beta - alpha) * 0.5
    denominator = max_abs_part(half) + sqrt(half * half + abs_squared(gamma))
    denominator = select(half > 0.0, denominator, -denominator)
    normalizer = 1.0 / sqrt(denominator * denominator + abs_squared(gamma))
    cosine = select(is_active, max_abs_part(denominator) * normalizer, 1.0)
    sine = select(is_active, gamma * select(half > 0.0, normalizer, -normalizer), 0.0)
    return cosine, sine, select(is_active, abs_squared(gamma) / denominator, 0.0)


@compile_inline
def _rotate_rows(work: Array, p: int, q: int, cosine: Any, sine: Any, is_swapped: Any) -> None:
    """Rotate two rows, the larger going first: that sorts them, and speeds up convergence."""
    for j in range(work.shape[1]):
        x, y = load(work, (p, j)), load(work, (q, j))
        x, y = cosine * x - sine * y, cosine * y + conj(sine) * x
        store(work, (p, j), select(is_swapped, y, x))
        store(work, (q, j), select(is_swapped, x, y))


@compile_helper
def _run_one_sided_sweep(work: Array, length: int, negligible: Any) -> int:
    """Make each pair of rows orthogonal in turn. Returns a bit for each lane that changed."""
    tolerance = EPSILON * EPSILON * length
    changed = 0
    for p in range(len(work) - 1):
        for q in range(p + 1, len(work)):
            x, y = load(work, (p, 0)), load(work, (q, 0))
            alpha, beta, gamma = abs_squared(x), abs_squared(y), x * conj(y)
            for j in range(1, length):
                x, y = load(work, (p, j)), load(work, (q, j))
                alpha, beta, gamma = (
                    alpha + abs_squared(x),
                    beta + abs_squared(y),
                    gamma + x * conj(y),
                )
            is_active = abs_squared(gamma) > tolerance * alpha * beta
            is_active = is_active & (alpha > negligible) & (beta > negligible)
            is_swapped = beta > alpha
            changed_lanes = pack_mask(is_active | is_swapped)
            if changed_lanes:
                changed |= changed_lanes
                cosine, sine, _ = _compute_rotation(alpha, beta, gamma, is_active)
                _rotate_rows(work, p, q, cosine, sine, is_swapped)
    return changed


@compile_helper
def _run_two_sided_sweep(work: Array) -> int:
    """Zero each entry off the diagonal in turn. Returns a bit for each lane that changed."""
    changed = 0
    for p in range(len(work) - 1):
        for q in range(p + 1, len(work)):
            alpha, beta = real(load(work, (p, p))), real(load(work, (q, q)))
            gamma = load(work, (p, q))
            is_active, is_swapped = abs_squared(gamma) > _NEGLIGIBLE, beta > alpha
            changed_lanes = pack_mask(is_active | is_swapped)
            if changed_lanes:
                changed |= changed_lanes
                cosine, sine, shift = _compute_rotation(alpha, beta, gamma, is_active)
                _rotate_rows(work, p, q, cosine, sine, is_swapped)
                for j in range(len(work)):
                    store(work, (j, p), conj(load(work, (p, j))))
                    store(work, (j, q), conj(load(work, (q, j))))
                store(work, (p, p), select(is_swapped, beta + shift, alpha - shift))
                store(work, (q, q), select(is_swapped, alpha - shift, beta + shift))
                store(work, (p, q), 0.0)
                store(work, (q, p), 0.0)
    return changed


@compile_helper
def _load_matrices(work: Array, a: Array, by_columns: bool, length: int) -> Any:
    """Copy up to ``SIMD_WIDTH`` matrices in, each divided by a power of two, which is returned."""
    if len(a) < SIMD_WIDTH:
        for p in range(len(work)):
            for j in range(length):
                store(work, (p, j), 0.0)
    for i in range(a.shape[1]):
        for j in range(a.shape[2]):
            position = (j, i) if by_columns else (i, j)
            for lane in range(len(a)):
                store_lane(work, position, lane, a[lane, i, j])

    largest = broadcast(SMALLEST_NORMAL)
    for p in range(len(work)):
        for j in range(length):
            largest = maximum(max_abs_part(load(work, (p, j))), largest)
    scale = floor_to_power_of_two(largest)
    normalizer = 1.0 / scale
    for p in range(len(work)):
        for j in range(length):
            store(work, (p, j), load(work, (p, j)) * normalizer)
        for j in range(work.shape[1] - length):
            store(work, (p, length + j), 1.0 if j == p else 0.0)
    return scale


@compile_inline
def _take_nonzero_minimum(minimum: Any, x: Any) -> Any:
    return select((x > 0.0) & (minimum > x), x, minimum)


@compile_helper
def _compute_negligible_square(work: Array, length: int) -> Any:
    """Return a squared norm under which a row is null at every scale that its matrix allows."""
    minimum = broadcast(1.0)
    for p in range(len(work)):
        largest = broadcast(0.0)
        for j in range(length):
            largest = maximum(max_abs_part(load(work, (p, j))), largest)
        minimum = _take_nonzero_minimum(minimum, largest)
    for j in range(length):
        largest = broadcast(0.0)
        for p in range(len(work)):
            largest = maximum(max_abs_part(load(work, (p, j))), largest)
        minimum = _take_nonzero_minimum(minimum, largest)
    scale = maximum(_take_nonzero_minimum(broadcast(1.0), minimum * SCALE_FACTOR), MIN_SCALE)
    return scale * scale * _NEGLIGIBLE


@compile_helper
def _normalize_rows(work: Array, length: int, scale: Any, values: Array) -> None:
    """Split rows into norms and unit vectors."""
    for p in range(len(work)):
        total = broadcast(0.0)
        for j in range(length):
            total = total + abs_squared(load(work, (p, j)))
        norm = sqrt(total)
        store(values, (p,), norm * scale)
        normalizer = select(total > 0.0, 1.0 / norm, 0.0)
        for j in range(length):
            store(work, (p, j), load(work, (p, j)) * normalizer)


@compile_inline
def _store_vectors(work: Array, offset: int, conjugate: bool, out: Array) -> None:
    for p in range(out.shape[1]):
        for j in range(out.shape[2]):
            for lane in range(len(out)):
                x = load_lane(work, (p, offset + j), lane)
                out[lane, p, j] = x.conjugate() if conjugate else x


@compile_helper
def _solve_batch(
    a: Array,
    is_hermitian: bool,
    short_vectors: Array,
    values: Array,
    long_vectors: Array,
    work: Array,
    lane_values: Array,
    unconverged_indices: Array,
) -> int:
    length = max(a.shape[1], a.shape[2])
    by_columns = a.shape[1] >= a.shape[2] and not is_hermitian
    unconverged_count = 0
    for start in range(0, len(a), SIMD_WIDTH):
        stop = min(start + SIMD_WIDTH, len(a))
        scale = _load_matrices(work, a[start:stop], by_columns, length)
        negligible = broadcast(0.0) if is_hermitian else _compute_negligible_square(work, length)
        unconverged_lanes = 0
        for _ in range(_MAX_SWEEPS):
            unconverged_lanes = (
                _run_two_sided_sweep(work)
                if is_hermitian
                else _run_one_sided_sweep(work, length, negligible)
            )
            if not unconverged_lanes:
                break
        if is_hermitian:
            for p in range(len(work)):
                store(lane_values, (p,), real(load(work, (p, p))) * scale)
        else:
            _normalize_rows(work, length, scale, lane_values)

        _store_vectors(work, 0, False, long_vectors[start:stop])
        _store_vectors(work, length, True, short_vectors[start:stop])
        for lane in range(stop - start):
            for p in range(len(work)):
                values[start + lane, p] = lane_values[p, lane]
            if unconverged_lanes >> lane & 1:
                unconverged_indices[unconverged_count] = start + lane
                unconverged_count += 1
    return unconverged_count


@compile_kernel
def run_jacobi(
    a: Array, is_hermitian: bool, short_vectors: Array, values: Array, long_vectors: Array
) -> Array | None:
    """Decompose a batch into the given arrays. Returns the unconverged matrices' indices, if any.

    Vectors of length 0 are not computed.
    """
    count, length = min(a.shape[1], a.shape[2]), max(a.shape[1], a.shape[2])
    work = allocate_lanes(count, length + short_vectors.shape[2], a.dtype)
    lane_values = np.empty((count, SIMD_WIDTH), np.float64)
    unconverged_indices = np.empty(len(a), np.intp)
    outputs = short_vectors, values, long_vectors
    unconverged_count = _solve_batch(
        a, is_hermitian, *outputs, work, lane_values, unconverged_indices
    )
    return unconverged_indices[:unconverged_count] if unconverged_count else None
