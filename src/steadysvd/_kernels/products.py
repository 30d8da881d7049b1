"""Sums of squares and products for batches of matrices too small to repay a call of BLAS."""

import numpy as np

from steadysvd._kernels.jit import compile_kernel, compile_reduction
from steadysvd._utils.arrays import Array


@compile_reduction
def _sum_squares(x: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        total += np.float64(x[j]) * np.float64(x[j])
    return total


@compile_kernel
def sum_row_squares(rows: Array, out: Array) -> None:
    """Sum each real row's squares in double precision."""
    for i in range(len(rows)):
        out[i] = _sum_squares(rows[i])


@compile_kernel
def multiply_weighted(left: Array, weights: Array, right: Array, out: Array) -> None:
    """``out = left.mT @ (weights[..., None] * right)``, matrix by matrix."""
    for index in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = out.dtype.type(0)
                for p in range(weights.shape[1]):
                    total += left[index, p, i] * weights[index, p] * right[index, p, j]
                out[index, i, j] = total
