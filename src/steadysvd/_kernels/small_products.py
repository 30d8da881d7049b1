"""Products of batches of matrices that are too small to repay a call of BLAS."""

from typing import Any

from steadysvd._kernels.jit import compile_inline, compile_kernel
from steadysvd._utils.arrays import Array


@compile_inline
def _multiply_each(operands: Any, out: Array, m: int, k: int, n: int) -> None:
    left, is_left_transposed, weights, right, is_right_transposed = operands
    for index in range(len(out)):
        for i in range(m):
            for j in range(n):
                total = out.dtype.type(0)
                for p in range(k):
                    x = left[index, p, i] if is_left_transposed else left[index, i, p]
                    y = right[index, j, p] if is_right_transposed else right[index, p, j]
                    total += x * weights[index, p] * y if len(weights) else x * y
                out[index, i, j] = total


@compile_kernel
def multiply_batches(
    left: Array,
    is_left_transposed: bool,
    weights: Array,
    right: Array,
    is_right_transposed: bool,
    out: Array,
) -> None:
    """Write ``left @ diag(weights) @ right``. Empty ``weights`` stand for the identity."""
    operands = left, is_left_transposed, weights, right, is_right_transposed
    m, k, n = out.shape[1], left.shape[1 if is_left_transposed else 2], out.shape[2]
    # Constant sizes let the compiler unroll the commonest cases.
    if m == k == n == 3:
        _multiply_each(operands, out, 3, 3, 3)
    elif m == k == 3 and n == 1:
        _multiply_each(operands, out, 3, 3, 1)
    elif m == k == n == 2:
        _multiply_each(operands, out, 2, 2, 2)
    else:
        _multiply_each(operands, out, m, k, n)
