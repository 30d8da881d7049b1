"""Solves with sparse triangular factors, for a few interleaved vectors at once."""

import numpy as np

from steadysvd._kernels.jit import compile_kernel
from steadysvd._kernels.sparse import (
    CACHE_LINE,
    BlockSize,
    Csr,
    add_row_multiple,
    create_zero_row,
    gather_row,
    load_row,
    scatter_row,
    store_row,
)
from steadysvd._utils.arrays import Array


@compile_kernel
def solve_factored(
    lower_adjoint: Csr,
    inverse_pivots: Array,
    upper: Csr,
    row_order: Array,
    column_order: Array,
    x: Array,
    out: Array,
    block_size: BlockSize,
) -> None:
    """Solve with ``L D U`` for each row of ``x``, given ``L^H``, ``1 / diag(D)`` and ``U``.

    ``L`` and ``U`` have unit diagonals, and any stored diagonal entry is ignored. Entry ``(i, j)``
    of the matrix is entry ``(row_order[i], column_order[j])`` of the product.
    """
    count, n = len(block_size), x.shape[1]
    buffer = np.empty(n * count + CACHE_LINE, out.dtype)
    work = buffer[-np.intp(buffer.ctypes.data) % CACHE_LINE // buffer.itemsize :]
    for i in range(n):
        for v in range(count):
            work[np.intp(row_order[i]) * count + v] = x[v, i]
    zero = create_zero_row(work, block_size)
    for i in range(n):
        row = load_row(work, i, block_size)
        scatter_row(lower_adjoint, i, add_row_multiple(zero, -1.0, row), work, 1, block_size)
        store_row(work, i, add_row_multiple(zero, inverse_pivots[i], row))
    for i in range(n - 1, -1, -1):
        row = load_row(work, i, block_size)
        store_row(work, i, zero)
        store_row(work, i, add_row_multiple(row, -1.0, gather_row(upper, i, work, 1, block_size)))
    for i in range(n):
        for v in range(count):
            out[v, i] = work[np.intp(column_order[i]) * count + v]
