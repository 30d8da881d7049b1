"""A general matrix's eigenpairs in their fixed order, and which eigenvalues count as one."""

import math

import numpy as np

from steadysvd._core.tolerances import (
    EIGENVALUE_NOISE_FACTOR,
    MAX_RELATIVE_SPREAD,
    MIN_SCALE,
    SCALE_FACTOR,
    TAIL_THRESHOLD,
)
from steadysvd._kernels.eigen_lapack import allocate_geev_workspace, run_geev
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.vectors import abs_squared, compute_modulus, copy_vector
from steadysvd._utils.arrays import Array

#: Parts this close, relative to their scale, tie. A tie only passes the decision to the next
#: sort key, so it can be wide enough for the noise of an ill-conditioned matrix.
_TIE_TOLERANCE = 2.0**-26


@compile_inline
def _get_sort_key(value: complex, level: int, tolerance: float) -> float:
    """Return the real part and the imaginary part's size, twice over, then the latter's sign."""
    imaginary = value.imag if abs(value.imag) > tolerance else 0.0
    if level == 4:
        return imaginary and math.copysign(math.inf, imaginary)
    return abs(imaginary) if level % 2 else value.real


@compile_helper
def _sort_values(
    values: Array, tie_tolerances: Array, tolerances: Array, order: Array, group_sizes: Array
) -> None:
    """Split one group by each key in turn. ``group_sizes`` gets each size at its group's start."""
    for i in range(len(values)):
        order[i], group_sizes[i] = i, 0
    group_sizes[0] = len(values)
    for level in range(5):
        widths, start = tie_tolerances if level < 2 else tolerances, 0
        while start < len(values):
            stop = start + group_sizes[start]
            for i in range(start + 1, stop):
                current, j = order[i], i
                key = _get_sort_key(values[current], level, tolerances[current])
                while j > start:
                    previous = order[j - 1]
                    if _get_sort_key(values[previous], level, tolerances[previous]) <= key:
                        break
                    order[j], j = previous, j - 1
                order[j] = current
            # Groups open at their largest key, as those of eigh do.
            last = stop - 1
            for i in range(stop - 2, start - 1, -1):
                largest, current = order[last], order[i]
                limit = _get_sort_key(values[largest], level, tolerances[largest])
                limit -= max(widths[largest], widths[current])
                if _get_sort_key(values[current], level, tolerances[current]) < limit:
                    group_sizes[i + 1], last = last - i, i
            group_sizes[start], start = last + 1 - start, stop


@compile_helper
def _compute_gap(values: Array, start: int, stop: int) -> float:
    """Return the distance from ``values[start]`` to the nearest value outside ``start:stop``."""
    min_square = math.inf
    for j in range(len(values)):
        if not start <= j < stop:
            min_square = min(min_square, abs_squared(values[j] - values[start]))
    return math.sqrt(min_square)


@compile_helper
def _measure_norms(a: Array) -> tuple[float, float]:
    """Return the Frobenius norm, and the least nonzero norm of a row or column."""
    total, min_square = 0.0, math.inf
    for i in range(len(a)):
        row_square = column_square = 0.0
        for j in range(len(a)):
            row_square += abs_squared(a[i, j])
            column_square += abs_squared(a[j, i])
        total += row_square
        for square in (row_square, column_square):
            min_square = min(min_square, square if square > 0 else math.inf)
    return math.sqrt(total), math.sqrt(min_square)


@compile_kernel
def solve_in_order(
    a: Array,
    is_solved: bool,
    rtol: float,
    noise: float,
    values: Array,
    rows: Array,
    gaps: Array,
    group_sizes: Array,
    tolerances: Array,
) -> tuple[Array, Array, bool]:
    """Write each matrix's eigenpairs in order, with the vectors as ``rows``.

    If ``is_solved``, ``values`` and ``rows`` already hold the eigenpairs in any order. Eigenvalues
    within their ``tolerances`` form a group. ``group_sizes`` gets its size at its first member,
    and ``gaps`` its distance from the others, relative to the Frobenius norm.

    Returns the gap for each vector's sign rule, the largest tolerance at each eigenvalue's
    scale, and whether any group has more than one member.
    """
    n = a.shape[1]
    unsorted, vectors = np.empty(n, np.complex128), np.empty((n, n), np.complex128)
    order, workspace = np.empty(n, np.intp), allocate_geev_workspace(a)
    scales, tie_tolerances, unsorted_tolerances = np.empty(n), np.empty(n), np.empty(n)
    sign_gaps, max_tolerances, has_repeats = np.empty(len(a) * n), np.empty(values.shape), False
    for index in range(len(a)):
        if is_solved:
            copy_vector(values[index], unsorted)
            for i in range(n):
                copy_vector(rows[index, i], vectors[i])
        elif not run_geev(a[index], unsorted, vectors, workspace):
            raise np.linalg.LinAlgError("the eigenvalues did not converge")
        radius = 0.0
        for i in range(n):
            radius = max(radius, compute_modulus(unsorted[i]))
        norm, min_norm = _measure_norms(a[index])
        size = max(radius, norm / math.sqrt(n))
        max_tolerance = min(rtol * size, _TIE_TOLERANCE * radius)
        for i in range(n):
            # LAPACK balances the matrix, so the smallest row or column bounds every scale.
            scale = (
                max(SCALE_FACTOR * min_norm, compute_modulus(unsorted[i]) / TAIL_THRESHOLD) / size
            )
            scales[i] = scale = max(min(scale, 1.0), MIN_SCALE) if size > 0 else 1.0
            spread = max(
                MAX_RELATIVE_SPREAD * compute_modulus(unsorted[i]),
                EIGENVALUE_NOISE_FACTOR * noise * size * scale,
            )
            unsorted_tolerances[i] = min(spread, max_tolerance * scale)
            tie_tolerances[i] = min(spread, _TIE_TOLERANCE * radius * scale)
        _sort_values(unsorted, tie_tolerances, unsorted_tolerances, order, group_sizes[index])
        for i in range(n):
            values[index, i], tolerances[index, i] = (
                unsorted[order[i]],
                unsorted_tolerances[order[i]],
            )
            max_tolerances[index, i] = max_tolerance * scales[order[i]]
            copy_vector(vectors[order[i]], rows[index, i])
        for start in range(n):
            count = group_sizes[index, start]
            has_repeats |= count > 1
            gap = _compute_gap(values[index], start, start + count) if count else 0.0
            # Round-off splits a defective eigenvalue by about the tie tolerance.
            relative_gap = gap / (radius * scales[order[start]])
            sign_gap = _TIE_TOLERANCE if count > 1 else min(max(relative_gap, rtol), 1.0)
            for i in range(start, start + count):
                gaps[index, i], sign_gaps[index * n + i] = gap / norm, sign_gap
    return sign_gaps, max_tolerances, has_repeats
