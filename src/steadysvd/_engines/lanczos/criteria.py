"""When the iteration may stop: the request, and the convention's tolerances in absolute units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadysvd._core.tolerances import MAX_RELATIVE_SPREAD, TAIL_THRESHOLD
from steadysvd._engines.lanczos.scaling import ScaleEstimator
from steadysvd._utils.arrays import Array

#: Keeps a divisor or a limit positive.
TINY = 1e-200


class StoppingCriteria(NamedTuple):
    #: The number of values to find; with ``energy``, the maximum.
    k: int
    #: The fraction of the sum of squares to reach, and the Frobenius norm.
    energy: tuple[float, float] | None
    #: If true, the search also finds the rest of the last group and estimates the next value.
    has_vectors: bool
    #: The residual to reach, relative to the scale of each component.
    precision: float
    #: A residual that is also sufficient, relative to each value.
    tol: float
    #: An error in the result that is also acceptable, because its dtype cannot represent it.
    rounding: float
    #: Maps the modelled time spent so far to the modelled time of the cheapest other engine.
    get_max_cost: Callable[[float], float]


class Tolerances:
    """Lower bounds on the convention's tolerances, from the values that are known so far.

    The searched values are the matrix's own, raised to ``exponent``.
    """

    def __init__(
        self, rtol: float, noise: float, estimator: ScaleEstimator, exponent: int = 1
    ) -> None:
        self.rtol, self.noise = exponent * rtol, noise
        self._estimator, self._exponent = estimator, exponent
        #: The largest magnitude of any value so far, and the least value or 0.
        self.norm = self.min_value = 0.0
        #: The largest scale measured for a vector of the last group.
        self._group_scale = 0.0

    def update_range(self, max_value: float, min_value: float) -> None:
        self.min_value = min(self.min_value, float(min_value))
        self.norm = max(self.norm, float(max_value), -self.min_value)

    def update_group_scale(self, vector: Array, value: float) -> bool:
        """Use the scale of this eigenvector for groups. Return whether their tolerance grew."""
        if self.compute_unit(value) == self.norm:
            return False
        previous = self.compute_group_tolerance(value)
        values, vectors = np.array([value, self.norm]), vector[None]
        scales = self._estimator.compute_scales(vectors, values, vectors[:, :0].copy(), 1)
        self._group_scale = max(self._group_scale, 2 * float(scales.components[0, 0]))
        return self.compute_group_tolerance(value) > previous

    @property
    def median_norm(self) -> float:
        """The size of the values that a typical column gives rise to."""
        return self._estimator.median_norm**self._exponent

    def compute_unit(self, value: float) -> float:
        """Return the least absolute scale that a component of this value can have."""
        if (size := abs(value) / TAIL_THRESHOLD) >= self.norm:
            return self.norm
        return max(size, self._compute_lower_bounds()[0] ** self._exponent * self.norm)

    def compute_rank_threshold(self, value: float) -> float:
        """Return a threshold at or under which a singular value of about this size is null."""
        if value > self.rtol * self.norm or not self.norm:
            return 0.0
        return max(self.noise, self._compute_lower_bounds()[1]) * self.compute_unit(value)

    def compute_group_tolerance(self, value: float, has_null_values: bool = False) -> float:
        """Return the distance within which other values are grouped with this one."""
        unit = min(max(self.compute_unit(value), self._group_scale * self.norm), self.norm)
        min_rtol = self.noise if has_null_values else self.rtol
        return min(self.rtol * unit, max(MAX_RELATIVE_SPREAD * abs(value), min_rtol * unit))

    def compute_max_residual(self, first_value: float, precision: float) -> float:
        """Return the residual to reach in a round whose first Ritz value is ``first_value``."""
        unit = self.compute_unit(first_value)
        resolution = max(MAX_RELATIVE_SPREAD * abs(first_value), self.noise * unit / 8)
        return min(precision * unit, resolution) + TINY

    def _compute_lower_bounds(self) -> tuple[float, float]:
        return self._estimator.compute_lower_bounds(self.norm ** (1 / self._exponent))
