"""Small matrices one at a time: Householder reduction, QR iteration, and the way back.

This is LAPACK's classic method. At these sizes it is quicker here because it makes no library
calls, and keeps every vector in a padded row of ``SIMD_WIDTH``-entry blocks. The workspace holds a
matrix's rows if it is wide or Hermitian, else its columns.
"""

import math
from typing import Any

import numpy as np

from steadysvd._kernels.implicit_qr import diagonalize
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.lanes import (
    SIMD_WIDTH,
    abs_squared,
    broadcast,
    conj,
    load,
    load_lane,
    store,
    store_lane,
    sum_lanes,
)
from steadysvd._kernels.workspace import SMALLEST_NORMAL, UNDERFLOW_THRESHOLD, allocate_lanes
from steadysvd._utils.arrays import Array


@compile_inline
def _get_entry(rows: Array, p: int, j: int) -> Any:
    return load_lane(rows, (p, j // SIMD_WIDTH), j % SIMD_WIDTH)


@compile_inline
def _set_entry(rows: Array, p: int, j: int, value: Any) -> None:
    store_lane(rows, (p, j // SIMD_WIDTH), j % SIMD_WIDTH, value)


@compile_helper
def _clear_rows(rows: Array) -> None:
    for p in range(len(rows)):
        for block in range(rows.shape[1]):
            store(rows, (p, block), 0.0)


@compile_helper
def _load_matrix(work: Array, a: Array, by_columns: bool) -> float:
    """Copy a matrix in, divided by a power of two, which is returned."""
    largest = SMALLEST_NORMAL
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            largest = max(largest, max(abs(a[i, j].real), abs(a[i, j].imag)))
    scale = math.ldexp(0.5, math.frexp(largest)[1])
    _clear_rows(work)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            p, position = (j, i) if by_columns else (i, j)
            _set_entry(work, p, position, a[i, j] * (1 / scale))
    return scale


@compile_helper
def _make_reflector(rows: Array, p: int, start: int, weights: Array) -> float:
    """Turn row ``p``, zero before entry ``start``, into the reflector that takes it to that axis.

    Returns where on the axis it lands, which is real.
    """
    squares = broadcast(0.0)
    for block in range(start // SIMD_WIDTH, rows.shape[1]):
        squares = squares + abs_squared(load(rows, (p, block)))
    square, head = sum_lanes(squares), _get_entry(rows, p, start)
    if square < UNDERFLOW_THRESHOLD:
        weights[p] = 0
        return 0.0
    image = -math.copysign(math.sqrt(square), head.real)
    _set_entry(rows, p, start, head - image)
    weights[p] = 1 / (square - image * head)
    return image


@compile_helper
def _reflect_rows(rows: Array, reflectors: Array, p: int, start: int, weight: Any) -> None:
    for row in range(len(rows)):
        first = start // SIMD_WIDTH
        dot = load(rows, (row, first)) * conj(load(reflectors, (p, first)))
        for block in range(first + 1, rows.shape[1]):
            dot = dot + load(rows, (row, block)) * conj(load(reflectors, (p, block)))
        coefficient = broadcast(weight * sum_lanes(dot))
        for block in range(first, rows.shape[1]):
            reflected = load(rows, (row, block)) - coefficient * load(reflectors, (p, block))
            store(rows, (row, block), reflected)


@compile_helper
def _reflect_columns(rows: Array, reflectors: Array, p: int, weight: Any) -> None:
    """Reflect what lies below and to the right of entry ``(p, p)``."""
    for block in range((p + 1) // SIMD_WIDTH, rows.shape[1]):
        dots = broadcast(0 * weight)
        for row in range(p + 1, len(rows)):
            dots = dots + conj(broadcast(_get_entry(reflectors, p, row))) * load(rows, (row, block))
        dots = dots * broadcast(weight)
        for row in range(p + 1, len(rows)):
            reflected = load(rows, (row, block)) - broadcast(_get_entry(reflectors, p, row)) * dots
            store(rows, (row, block), reflected)


@compile_helper
def _reduce_matrix(
    work: Array, is_hermitian: bool, column_reflectors: Array, weights: Array, d: Array, e: Array
) -> None:
    """Reduce to lower bidiagonal or tridiagonal form, keeping the reflectors of both sides."""
    count = len(work)
    _clear_rows(column_reflectors)
    for p in range(count):
        if is_hermitian:
            d[p] = _get_entry(work, p, p).real
        else:
            for j in range(p - p % SIMD_WIDTH, p):
                _set_entry(work, p, j, 0.0)
            d[p] = _make_reflector(work, p, p, weights[0])
            _reflect_rows(work[p + 1 :], work, p, p, weights[0, p])
        if p + 1 == count:
            break
        for row in range(p + 1, count):
            _set_entry(column_reflectors, p, row, _get_entry(work, row, p))
        e[p] = _make_reflector(column_reflectors, p, p + 1, weights[1])
        _reflect_columns(work, column_reflectors, p, weights[1, p])
        if is_hermitian:
            for block in range(work.shape[1]):
                store(work, (p, block), conj(load(column_reflectors, (p, block))))
            _reflect_rows(work[p + 1 :], work, p, p + 1, weights[1, p].conjugate())


@compile_helper
def _back_transform(
    rotations: Array,
    reflectors: Array,
    weights: Array,
    offset: int,
    buffer: Array,
    order: Array,
    out: Array,
) -> None:
    """Undo the reflections on the rows of ``rotations``, and write them to ``out`` in ``order``."""
    if not out.shape[1]:
        return
    _clear_rows(buffer)
    for p in range(len(buffer)):
        for block in range(rotations.shape[1]):
            store(buffer, (p, block), load(rotations, (order[p], block)))
    for p in range(len(buffer) - 1 - offset, -1, -1):
        _reflect_rows(buffer, reflectors, p, p + offset, weights[p].conjugate())
    for p in range(len(buffer)):
        for j in range(out.shape[1]):
            out[p, j] = _get_entry(buffer, p, j)


@compile_helper
def _sort_descending(d: Array, order: Array) -> None:
    for p in range(len(d)):
        position = p
        while position and d[order[position - 1]] < d[p]:
            order[position] = order[position - 1]
            position -= 1
        order[position] = p


@compile_helper
def _solve_matrix(
    a: Array,
    is_hermitian: bool,
    short_vectors: Array,
    values: Array,
    long_vectors: Array,
    workspace: Any,
) -> bool:
    work, long_buffer, column_reflectors, short_buffer, left, right, weights, d, e, order = (
        workspace
    )
    scale = _load_matrix(work, a, a.shape[0] >= a.shape[1] and not is_hermitian)
    _reduce_matrix(work, is_hermitian, column_reflectors, weights, d, e)
    _clear_rows(left)
    _clear_rows(right)
    for p in range(len(d) if left.shape[1] else 0):
        _set_entry(left, p, p, 1.0)
        _set_entry(right, p, p, 1.0)
    if not diagonalize(d, e, is_hermitian, left, right):
        return False
    for p in range(len(d)):
        if d[p] <= 0 and not is_hermitian:
            d[p] = abs(d[p])
            for block in range(left.shape[1]):
                store(left, (p, block), -load(left, (p, block)))
    _sort_descending(d, order)
    for p in range(len(d)):
        values[p] = d[order[p]] * scale
    # The iteration saw the transpose of the lower bidiagonal matrix.
    for is_short in range(2):
        rotations, reflectors, buffer, out = (
            (right, column_reflectors, short_buffer, short_vectors)
            if is_short
            else (left, work, long_buffer, long_vectors)
        )
        _back_transform(rotations, reflectors, weights[is_short], is_short, buffer, order, out)
    return True


@compile_kernel
def run_householder_qr(
    a: Array, is_hermitian: bool, short_vectors: Array, values: Array, long_vectors: Array
) -> Array | None:
    """Decompose a batch into the given arrays. Returns the unconverged matrices' indices, if any.

    Vectors of length 0 are not computed.
    """
    count, length = min(a.shape[1], a.shape[2]), max(a.shape[1], a.shape[2])
    long_blocks, short_blocks, rotation_blocks = (
        -(-length // SIMD_WIDTH),
        -(-count // SIMD_WIDTH),
        -(-short_vectors.shape[2] // SIMD_WIDTH),
    )
    workspace = (
        allocate_lanes(count, long_blocks, a.dtype),
        allocate_lanes(count, long_blocks, a.dtype),
        allocate_lanes(count, short_blocks, a.dtype),
        allocate_lanes(count, short_blocks, a.dtype),
        allocate_lanes(count, rotation_blocks, values.dtype),
        allocate_lanes(count, rotation_blocks, values.dtype),
        np.empty((2, count), a.dtype),
        np.empty(count, np.float64),
        np.empty(count, np.float64),
        np.empty(count, np.intp),
    )
    unconverged_indices, unconverged_count = np.empty(len(a), np.intp), 0
    for i in range(len(a)):
        if not _solve_matrix(
            a[i], is_hermitian, short_vectors[i], values[i], long_vectors[i], workspace
        ):
            unconverged_indices[unconverged_count] = i
            unconverged_count += 1
    return unconverged_indices[:unconverged_count] if unconverged_count else None
