"""What the solver kernels share: their storage, and the limits of its range."""

import numpy as np

from steadysvd._kernels.jit import compile_allocating
from steadysvd._kernels.lanes import SIMD_WIDTH
from steadysvd._utils.arrays import Array, DType

SMALLEST_NORMAL = 2.0**-1022
#: In a matrix scaled so that its largest entry is about 1, a smaller sum of squares loses digits.
UNDERFLOW_THRESHOLD = 1e-280


@compile_allocating
def allocate_lanes(row_count: int, block_count: int, dtype: DType) -> Array:
    """Allocate lanes. A vector that straddles two cache lines takes twice as long to store."""
    entries = row_count * block_count * SIMD_WIDTH
    buffer = np.empty(entries + 8, dtype)
    offset = (-np.intp(buffer.ctypes.data) % 64) // buffer.itemsize
    return buffer[offset : offset + entries].reshape((row_count, block_count, SIMD_WIDTH))
