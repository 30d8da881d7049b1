"""The convention's null vectors of one side, for callers that need no other vector."""

import numpy as np

from steadysvd._kernels.basis import fill_basis
from steadysvd._kernels.jit import compile_helper, compile_kernel
from steadysvd._utils.arrays import Array


@compile_helper
def _fill_each(
    rows: Array, values: Array, out: Array, margins: Array, weights: Array, work: Array
) -> None:
    for index in range(len(rows)):
        rank = 0
        for value in values[index]:
            rank += value > 0
        fill_basis(rows[index, :rank], True, out[index, rank:], margins, weights, work)


@compile_kernel
def compute_null_rows(rows: Array, values: Array) -> Array:
    """Return square matrices whose rows from the rank on are the complement's pivoted basis.

    The earlier rows are 0. Of ``rows``, only those whose ``values`` are positive are read.
    """
    n = rows.shape[2]
    out = np.zeros((len(rows), n, n), rows.dtype)
    _fill_each(rows, values, out, np.ones(n), np.empty(n), np.empty(n, rows.dtype))
    return out
