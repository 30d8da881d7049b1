"""The steps of a Hermitian eigenproblem that come before and after the solver."""

import math

import numpy as np

from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._utils.arrays import Array

_TILE_SIZE = 32


@compile_inline
def _compute_magnitude(x: complex) -> float:
    return abs(x.real) + abs(x.imag)


@compile_helper
def _find_skew_entry(a: Array, tolerance: float, round_off: float, roots: Array) -> int:
    """Return the flat index of the largest skew part that its own rows cannot explain, or -1."""
    n = len(a)
    for i in range(n):
        largest = 0.0
        for j in range(n):
            largest = max(largest, _compute_magnitude(a[i, j]))
        roots[i] = math.sqrt(largest)
    flat_index, max_skew = -1, round_off
    for i in range(n):
        for j in range(i, n):
            skew = _compute_magnitude(0.5 * a[j, i].conjugate() - 0.5 * a[i, j])
            if skew > max_skew and skew > tolerance * roots[i] * roots[j]:
                flat_index, max_skew = i * n + j, skew
    return flat_index


@compile_kernel
def write_hermitian_part(a: Array, tolerance: float, round_off: float, out: Array) -> int:
    """Write ``(a + a^H) / 2``, and return the flat index of an entry that is not Hermitian, or -1.

    An entry's skew part may be ``tolerance`` relative to its row and column, or ``round_off``
    relative to the largest entry of its matrix.
    """
    n = a.shape[1]
    for index in range(len(a)):
        largest = max_skew = 0.0
        for tile in range(0, n, _TILE_SIZE):
            for i in range(tile, n):
                for j in range(tile, min(tile + _TILE_SIZE, i + 1)):
                    lower = a[index, i, j]
                    skew = 0.5 * a[index, j, i].conjugate() - 0.5 * lower
                    mean = lower + skew
                    out[index, i, j], out[index, j, i] = mean, mean.conjugate()
                    largest = max(largest, _compute_magnitude(mean))
                    max_skew = max(max_skew, _compute_magnitude(skew))
        if max_skew > round_off * largest:
            flat_index = _find_skew_entry(a[index], tolerance, round_off * largest, np.empty(n))
            if flat_index >= 0:
                return index * n * n + flat_index
    return -1


@compile_kernel
def reverse_components(values: Array, vectors: Array) -> None:
    """Turn descending values into ascending ones, in place, and their rows of vectors too."""
    last = values.shape[1] - 1
    for index in range(len(values)):
        for i in range((last + 1) // 2):
            values[index, i], values[index, last - i] = values[index, last - i], values[index, i]
            for j in range(vectors.shape[2]):
                upper, lower = vectors[index, i, j], vectors[index, last - i, j]
                vectors[index, i, j], vectors[index, last - i, j] = lower, upper
