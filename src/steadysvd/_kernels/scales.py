"""The convention's scales, and the rank that follows from them. See docs/convention.md."""

import math
from typing import Any

import numpy as np

from steadysvd._core.tolerances import MIN_SCALE, SCALE_FACTOR, TAIL_THRESHOLD
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel, compile_reduction
from steadysvd._kernels.vectors import abs_squared
from steadysvd._utils.arrays import Array

#: Squared norms are raised to this, so that only an exactly zero row or column has norm 0.
_MIN_SQUARED_NORM = 1e-200


@compile_inline
def get_largest(values: Array) -> float:
    """Return the largest magnitude among descending values, or 1 if all are 0."""
    largest = max(abs(values[0]), abs(values[len(values) - 1]))
    return largest if largest > 0 else 1.0


@compile_inline
def _needs_norms(values: Array, index: int, input_epsilon: float) -> bool:
    """Return whether a value is in the tail or not finite, or a gap is near the input noise."""
    size = values.shape[1]
    largest = max(abs(values[index, 0]), abs(values[index, size - 1]))
    min_gap = 16 * input_epsilon * largest
    min_value, previous = max(TAIL_THRESHOLD * largest, min_gap), math.inf
    for i in range(size):
        value = values[index, i]
        if not min_value < abs(value) < math.inf or previous - value < min_gap:
            return True
        previous = value
    return False


@compile_helper
def _find_next_matrix(values: Array, start: Any, input_epsilon: float) -> int:
    """Return the first matrix from ``start`` on that needs its norms, or the batch's size."""
    while start < len(values) and not _needs_norms(values, start, input_epsilon):
        start += 1
    return start


@compile_kernel
def has_any_tail(values: Array) -> bool:
    """Return whether any matrix has a value that is in the tail, or is not finite."""
    return _find_next_matrix(values, np.intp(0), 0.0) < len(values)


@compile_helper
def _sum_squares(a: Array, largest: float, row_squares: Array, column_squares: Array) -> None:
    # Two factors, because the reciprocal of a subnormal number overflows.
    factor = 1 / math.sqrt(largest)
    for j in range(a.shape[1]):
        column_squares[j] = 0.0
    for i in range(a.shape[0]):
        row_squares[i] = _add_row_squares(a[i], factor, column_squares)


@compile_reduction
def _add_row_squares(row: Array, factor: float, column_squares: Array) -> float:
    total = 0.0
    for j in range(len(row)):
        square = _compute_scaled_square(row[j], factor)
        total += square
        column_squares[j] += square
    return total


@compile_inline
def _compute_scaled_square(x: complex, factor: float) -> float:
    return max(abs_squared(x * factor * factor), _MIN_SQUARED_NORM) if x != 0 else 0.0


@compile_inline
def _find_range(squares: Array) -> tuple[float, float, float]:
    """Return the least nonzero square, the largest and their sum."""
    smallest, largest, total = math.inf, 0.0, 0.0
    for square in squares:
        smallest = min(smallest, square if square > 0 else math.inf)
        largest, total = max(largest, square), total + square
    return smallest, largest, total


@compile_reduction
def _compute_weighted_mean(squares: Array, vector: Array) -> float:
    """Return ``sum(squares * abs(vector)**2)`` for the normalised vector; infinity if it is 0."""
    weighted = total = 0.0
    for j in range(len(vector)):
        weight = abs_squared(vector[j])
        weighted, total = weighted + weight * squares[j], total + weight
    return weighted / total if total > 0 else math.inf


@compile_inline
def _compute_squared_size(side: Any, i: int, lower_bound: float) -> float:
    squares, vectors, weight = side
    if weight == math.inf:
        return math.inf
    has_vector = i < len(vectors) and vectors.shape[1] > 0
    square = _compute_weighted_mean(squares, vectors[i]) if has_vector else 0.0
    return weight * max(square, lower_bound)


@compile_inline
def _clip_scale(squared_size: float, relative_value: float) -> float:
    scale = max(SCALE_FACTOR * math.sqrt(squared_size), relative_value / TAIL_THRESHOLD)
    return min(max(scale, MIN_SCALE), 1.0)


@compile_helper
def _fill_scales(
    columns: Any, values: Array, rows: Any, true_row_count: int, scales: Array
) -> float:
    """Lower ``scales`` from 1, and return the input noise in epsilons.

    Each side is its squared norms, its vectors and a weight, which is infinite to ignore it.
    A component without a vector on a side gets that side's lower bound.
    """
    min_column, max_column, total = _find_range(columns[0])
    min_row, max_row, _ = _find_range(rows[0])
    if _clip_scale(min(columns[2] * min_column, rows[2] * min_row), 0.0) < 1:
        largest = get_largest(values)
        for i in range(len(values)):
            relative_value = abs(values[i]) / largest
            if relative_value < TAIL_THRESHOLD:
                column_square = _compute_squared_size(columns, i, min_column)
                row_square = _compute_squared_size(rows, i, min_row)
                scales[i] = _clip_scale(min(column_square, row_square), relative_value)
    row_square = total / true_row_count if true_row_count else max_row
    return 2 * (math.sqrt(max_column) + math.sqrt(row_square))


@compile_kernel
def compute_scales(
    batch: Array,
    right_vectors: Array,
    values: Array,
    left_vectors: Array,
    uses_rows: bool,
    true_row_count: int,
    input_epsilon: float,
    scales: Array,
    input_noise: Array,
) -> bool:
    """Fill ``scales`` and ``input_noise``, and return whether any scale is under 1.

    Vectors are rows. Without them, ``scales`` gets a lower bound. Unless ``uses_rows``, only the
    columns set the scales. If ``true_row_count`` is not 0, each matrix stands for one with that
    many rows of equal norm.
    """
    row_count, column_count = batch.shape[1:]
    row_squares, column_squares = np.empty(row_count), np.empty(column_count)
    # The norms along the longer side are the smaller, by this factor if the scaling is even.
    row_weight = max(row_count / column_count, 1.0) if uses_rows else math.inf
    column_weight = max(column_count / row_count, 1.0) if uses_rows else 1.0
    is_badly_scaled = False
    scales.fill(1.0)
    # This upper bound serves where every gap is far wider.
    input_noise.fill(4 * input_epsilon)
    index = _find_next_matrix(values, np.intp(0), input_epsilon)
    while index < len(batch):
        spectrum = values[index]
        _sum_squares(batch[index], get_largest(spectrum), row_squares, column_squares)
        input_noise[index] = _fill_scales(
            (column_squares, right_vectors[index], column_weight),
            spectrum,
            (row_squares, left_vectors[index], row_weight),
            true_row_count,
            scales[index],
        )
        input_noise[index] *= input_epsilon
        for scale in scales[index]:
            is_badly_scaled |= scale < 1
        index = _find_next_matrix(values, index + 1, input_epsilon)
    return is_badly_scaled


@compile_kernel
def compute_scales_from_norms(
    column_squares: Array,
    right_vectors: Array,
    values: Array,
    row_squares: Array,
    left_vectors: Array,
    column_weight: float,
    row_weight: float,
    input_epsilon: float,
    scales: Array,
) -> float:
    """Lower one matrix's ``scales`` from 1, given its relative squared norms; return its noise."""
    columns = column_squares, right_vectors, column_weight
    rows = row_squares, left_vectors, row_weight
    return input_epsilon * _fill_scales(columns, values, rows, 0, scales)


@compile_inline
def get_scale(scales: Array, index: int, component: int) -> float:
    return scales[index, component] if len(scales) else 1.0


@compile_inline
def find_rank(values: Array, scales: Array, index: int, noise: float) -> int:
    """Return the index of the first null value of matrix ``index``, or the number of values."""
    threshold = noise * get_largest(values)
    for i in range(len(values)):
        if values[i] <= threshold * get_scale(scales, index, i):
            return i
    return len(values)


@compile_kernel
def zero_null_values(values: Array, scales: Array, input_noise: Array, noise: float) -> None:
    """Set each matrix's null singular values to 0."""
    for index in range(len(values)):
        level = max(noise, input_noise[index]) if len(scales) else noise
        for i in range(find_rank(values[index], scales, index, level), values.shape[1]):
            values[index, i] = 0.0
