"""The backward pass of small decompositions with distinct values, a matrix to a lane.

The formulas are those of ``_linalg/derivatives``, for matrices that are tall or square. An operand
is a pair of its flat memory and its three strides, so that one compilation serves the transposed
and broadcast arrays that autograd produces.
"""

from typing import Any

import numpy as np

from steadysvd._kernels.jit import compile_allocating, compile_helper, compile_kernel
from steadysvd._kernels.lanes import (
    SIMD_WIDTH,
    abs_squared,
    broadcast,
    conj,
    load,
    load_lane,
    max_abs_part,
    pack_mask,
    real,
    select,
    sqrt,
    store,
    store_lane,
)
from steadysvd._kernels.workspace import allocate_lanes
from steadysvd._utils.arrays import Array, DType

_ALL_LANES = (1 << SIMD_WIDTH) - 1


@compile_allocating
def _allocate_three(row_count: int, column_count: int, dtype: DType) -> tuple[Array, Array, Array]:
    work = allocate_lanes(3 * row_count, column_count, dtype)
    return work[:row_count], work[row_count : 2 * row_count], work[2 * row_count :]


@compile_helper
def _gather_lanes(operand: Any, start: int, stop: int, work: Array, conjugates: bool) -> None:
    """Read the matrices from ``start``. Spare lanes repeat the last one."""
    memory, (batch_stride, row_stride, column_stride) = operand
    for i in range(work.shape[0]):
        for j in range(work.shape[1]):
            offset = i * row_stride + j * column_stride
            for lane in range(SIMD_WIDTH):
                index = offset + min(start + lane, stop - 1) * batch_stride
                store_lane(work, (i, j), lane, work.dtype.type(memory[np.uint64(index)]))
            if conjugates:
                store(work, (i, j), conj(load(work, (i, j))))


@compile_helper
def _are_distinct(S: Array, tie_limit: float, is_signed: bool) -> bool:
    """Return whether no lane has a tie, a NaN or, unless ``is_signed``, a null value."""
    is_distinct = is_signed or pack_mask(load(S, (0, S.shape[1] - 1)) > 0.0) == _ALL_LANES
    for i in range(1, S.shape[1]):
        x, y = load(S, (0, i)), load(S, (0, i - 1))
        is_distinct &= pack_mask(max_abs_part(y - x) > tie_limit * max_abs_part(x)) == _ALL_LANES
    return is_distinct


@compile_helper
def _multiply_columns(side: Array, grad: Array, inner: Array) -> None:
    """Set ``inner = side^H @ grad``."""
    for i in range(side.shape[1]):
        for j in range(side.shape[1]):
            total = conj(load(side, (0, i))) * load(grad, (0, j))
            for p in range(1, len(side)):
                total = total + conj(load(side, (p, i))) * load(grad, (p, j))
            store(inner, (i, j), total)


@compile_helper
def _multiply_rows(left: Array, right: Array, out: Array) -> None:
    """Set ``out = left @ right``, for a square ``right``."""
    for p in range(len(left)):
        for j in range(len(right)):
            total = load(left, (p, 0)) * load(right, (0, j))
            for i in range(1, len(right)):
                total = total + load(left, (p, i)) * load(right, (i, j))
            store(out, (p, j), total)


@compile_helper
def _pull_phase_rule(sides: Any, grads: Any, side_count: int) -> None:
    """Add the gradient of the phase rule, for components that the sum of their scores decided."""
    i = broadcast(1j)
    for j in range(sides[0].shape[1]):
        anchor, spin = broadcast(0.0), broadcast(0.0)
        for index in range(side_count):
            for p in range(len(sides[index])):
                x = load(sides[index], (p, j))
                anchor = anchor + real(x) * sqrt(abs_squared(x))
                spin = spin - real(i * conj(x) * load(grads[index], (p, j)))
        for index in range(side_count):
            for p in range(len(sides[index])):
                x = load(sides[index], (p, j))
                modulus = sqrt(abs_squared(x))
                slope = i * modulus - x * select(modulus > 0.0, real(i * x) / modulus, 0.0)
                store(grads[index], (p, j), load(grads[index], (p, j)) - spin / anchor * slope)


@compile_helper
def _write_gradients(
    U: Array,
    V: Array,
    core: Array,
    grad_U: Array,
    left: Array,
    ratios: Array,
    work: Array,
    out: Array,
) -> None:
    """Write ``(U @ core + (grad_U - U @ left) * ratios) @ V^H`` for up to a lane of matrices."""
    m, n, _ = U.shape
    _multiply_rows(U, core, work)
    if m > n:
        for p in range(m):
            for j in range(n):
                outside = load(grad_U, (p, j))
                for i in range(n):
                    outside = outside - load(U, (p, i)) * load(left, (i, j))
                store(work, (p, j), load(work, (p, j)) + outside * load(ratios, (0, j)))
    for i in range(n):
        for j in range(n):
            store(core, (i, j), conj(load(V, (j, i))))
    _multiply_rows(work, core, grad_U)
    for lane in range(min(SIMD_WIDTH, len(out))):
        for p in range(m):
            for j in range(n):
                out[lane, p, j] = load_lane(grad_U, (p, j), lane)


@compile_kernel
def compute_factor_vjp(
    vectors: Any,
    values: Any,
    start: int,
    out: Array,
    zero: Any,
    tie_limit: float,
    epsilon: float,
    is_hermitian: bool,
) -> bool:
    """Write the gradients of matrices ``start`` onwards, or return False if values are too close.

    ``vectors`` are ``U``, ``conj(V)`` and their cotangents, and ``values`` are ``S`` and its
    cotangent. For an eigenproblem, the second is ``U`` again, with a zero cotangent. ``zero`` is
    an array of the double-precision dtype to work in.
    """
    m, n, stop = out.shape[1], out.shape[2], start + len(out)
    U, grad_U, work = _allocate_three(m, n, zero.dtype)
    V, grad_V, core = _allocate_three(n, n, zero.dtype)
    left, right, _ = _allocate_three(n, n, zero.dtype)
    S, grad_S, norms = _allocate_three(1, n, np.dtype(np.float64))
    for first in range(start, stop, SIMD_WIDTH):
        for index, lanes in enumerate((U, V, grad_U, grad_V)):
            _gather_lanes(vectors[index], first, stop, lanes, index % 2 == 1 and not is_hermitian)
        for index, real_lanes in enumerate((S, grad_S)):
            _gather_lanes(values[index], first, stop, real_lanes, False)
        if not _are_distinct(S, tie_limit, is_hermitian):
            return False
        if np.iscomplexobj(zero):
            _pull_phase_rule((U, V), (grad_U, grad_V), 1 if is_hermitian else 2)
        _multiply_columns(U, grad_U, left)
        _multiply_columns(V, grad_V, right)
        for i in range(n):
            norm = broadcast(0.0)
            for grad in (grad_U, grad_V):
                for p in range(len(grad)):
                    norm = norm + max_abs_part(load(grad, (p, i)))
            store(norms, (0, i), norm)
            for j in range(i + 1):
                x, y = load(S, (0, i)), load(S, (0, j))
                skew_left = load(left, (i, j)) - conj(load(left, (j, i)))
                skew_right = load(right, (i, j)) - conj(load(right, (j, i)))
                opposed = (skew_left - skew_right) * (
                    broadcast(0.0) if is_hermitian else 0.5 / (y + x)
                )
                if i == j:
                    store(core, (i, i), load(grad_S, (0, i)) + opposed)
                    continue
                joint, round_off = skew_left + skew_right, epsilon * (norm + load(norms, (0, j)))
                joint = select(round_off > max_abs_part(joint), 0.0, joint) * (0.5 / (y - x))
                store(core, (i, j), joint + opposed)
                store(core, (j, i), conj(joint - opposed))
        for i in range(n):
            store(S, (0, i), 1.0 / load(S, (0, i)))
        _write_gradients(U, V, core, grad_U, left, S, work, out[first - start :])
    return True


@compile_kernel
def compute_product_vjp(
    vectors: Any,
    values: Any,
    start: int,
    out: Array,
    zero: Any,
    tie_limit: float,
    grad_shift: Array,
) -> bool:
    """Do the same for ``U diag(is_retained * (S - shift)) V^H``, and fill ``grad_shift``.

    ``vectors`` are ``U``, ``conj(V)`` and the cotangent. ``values`` are ``S``, ``is_retained`` as
    0 or 1, and ``shift`` for each value.
    """
    m, n, stop = out.shape[1], out.shape[2], start + len(out)
    U, image, work = _allocate_three(m, n, zero.dtype)
    V, inner, core = _allocate_three(n, n, zero.dtype)
    S, retained, shift = _allocate_three(1, n, np.dtype(np.float64))
    for first in range(start, stop, SIMD_WIDTH):
        for index, lanes in enumerate((U, V, work)):
            _gather_lanes(vectors[index], first, stop, lanes, index == 1)
        for index, real_lanes in enumerate((S, retained, shift)):
            _gather_lanes(values[index], first, stop, real_lanes, False)
        if not _are_distinct(S, tie_limit, False):
            return False
        _multiply_rows(work, V, image)
        _multiply_columns(U, image, inner)
        amount, total = load(shift, (0, 0)), broadcast(0.0)
        for i in range(n):
            x, x_mask = load(S, (0, i)), load(retained, (0, i))
            total = total - x_mask * real(load(inner, (i, i)))
            for j in range(n):
                y, y_mask = load(S, (0, j)), load(retained, (0, j))
                f, g = x_mask * (x - amount), y_mask * (y - amount)
                is_split = max_abs_part(x_mask - y_mask) > 0.0
                symmetric, skew = select(is_split, (g - f) / (y - x), x_mask), (g + f) / (y + x)
                entry, mirrored = load(inner, (i, j)), conj(load(inner, (j, i)))
                store(
                    core, (i, j), 0.5 * (symmetric * (entry + mirrored) + skew * (entry - mirrored))
                )
        for i in range(n):
            store(S, (0, i), load(retained, (0, i)) * (1.0 - amount / load(S, (0, i))))
        _write_gradients(U, V, core, image, inner, S, work, out[first - start :])
        store(shift, (0, 0), total)
        for lane in range(min(SIMD_WIDTH, stop - first)):
            grad_shift[first + lane] = shift[0, 0, lane]
    return True
