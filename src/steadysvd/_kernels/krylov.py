"""The part of a Lanczos step that touches only the newest vectors."""

import math

from steadysvd._kernels.jit import compile_kernel
from steadysvd._kernels.vectors import compute_dot, project_out, scale_vector
from steadysvd._utils.arrays import Array


@compile_kernel
def orthonormalize_rows(block: Array, cutoff: float) -> float:
    """Apply Gram-Schmidt to the rows of ``block``.

    Returns the minimum norm after projection. A row whose norm is at most ``cutoff`` becomes 0.
    """
    min_norm = math.inf
    for i in range(len(block)):
        row = block[i]
        project_out(block[:i], row)
        norm = math.sqrt(compute_dot(row, row).real)
        scale_vector(row, 1 / norm if norm > cutoff else 0.0)
        min_norm = min(min_norm, norm)
    return min_norm


@compile_kernel
def write_overlaps(rows: Array, block: Array, out: Array, offset: int) -> bool:
    """Write ``conj(rows) @ block.T`` to ``out[offset:, offset:]``; return whether it is finite."""
    total = 0.0
    for i in range(len(rows)):
        for j in range(len(block)):
            out[offset + i, offset + j] = overlap = compute_dot(rows[i], block[j])
            total += overlap.real
    return math.isfinite(total)


@compile_kernel
def fill_hermitian(lower: Array, out: Array) -> None:
    """Fill ``out`` with the Hermitian matrix from the leading block of ``lower``."""
    for i in range(len(out)):
        for j in range(i):
            out[i, j], out[j, i] = lower[i, j], lower[i, j].conjugate()
        out[i, i] = lower[i, i].real
