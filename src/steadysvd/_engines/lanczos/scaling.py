"""The convention's scales for an operator, from the norms of its rows and columns.

A sparse matrix has exact norms. For any other operator, products with random signs estimate each
norm to about a quarter, and give exactly 0 for a zero row or column.
"""

import math
from functools import cached_property

import numpy as np

from steadysvd._core.factors import UNIT_SCALES, Scales
from steadysvd._core.problem import Problem
from steadysvd._core.tolerances import TAIL_THRESHOLD
from steadysvd._kernels.scales import compute_scales_from_norms
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd.operators import Operator


class ScaleEstimator:
    """Computes the norms when they are first needed. ``shape`` is that before any trimming."""

    def __init__(self, operator: Operator, shape: tuple[int, ...], problem: Problem) -> None:
        self._operator, self._shape, self._problem = operator, shape, problem
        self._lower_bounds: dict[float, tuple[float, float]] = {}

    @cached_property
    def _squared_norms(self) -> tuple[Array, Array]:
        workers = self._problem.options.workers
        rows = self._operator.compute_squared_row_norms(workers)
        if self._problem.is_hermitian:
            return rows, rows
        return rows, self._operator.T.compute_squared_row_norms(workers)

    @cached_property
    def median_norm(self) -> float:
        """The median norm of the nonzero columns or rows, whichever is less."""
        sides = self._squared_norms[self._problem.is_hermitian :]
        return math.sqrt(min(np.median(x[x > 0]) if x.any() else 0.0 for x in sides))

    def compute_lower_bounds(self, largest: float) -> tuple[float, float]:
        """Return the least scale that a component can have, and the input noise."""
        if largest not in self._lower_bounds:
            no_vectors = np.empty((0, 0), get_double_dtype(self._operator.dtype))
            scales, noise = self._compute_scales(no_vectors, np.array([largest, 0]), no_vectors)
            self._lower_bounds[largest] = float(scales[0, 1]), float(noise[0])
        return self._lower_bounds[largest]

    def compute_scales(self, right: Array, values: Array, left: Array, count: int) -> Scales:
        """Return scales that hold for the first ``count`` components and their groups.

        A side that has vectors of length 0 is ignored.
        """
        largest, epsilon = np.abs(values).max(), self._problem.input_epsilon
        has_tail = (np.abs(values[:count]) < TAIL_THRESHOLD * largest).any()
        has_narrow_gap = (-np.diff(values[: count + 1]) < 8 * epsilon * largest).any()
        if largest and (has_tail or has_narrow_gap):
            return self._compute_scales(right, values, left)
        upper_bound = np.full(1, 4 * epsilon)
        return Scales(np.ones((1, len(values))), upper_bound) if epsilon else UNIT_SCALES

    def _compute_scales(self, right: Array, values: Array, left: Array) -> Scales:
        row_count, column_count = self._shape
        weights = max(column_count / row_count, 1.0), max(row_count / column_count, 1.0)
        if bool(right.shape[1]) != bool(left.shape[1]):
            weights = (1.0, math.inf) if right.shape[1] else (math.inf, 1.0)
        rows, columns = (squares / np.abs(values).max() ** 2 for squares in self._squared_norms)
        scales, epsilon = (
            Scales(np.ones((1, len(values))), np.empty(1)),
            self._problem.input_epsilon,
        )
        scales.input_noise[0] = compute_scales_from_norms(
            columns, right, values, rows, left, *weights, epsilon, scales.components[0]
        )
        return scales
