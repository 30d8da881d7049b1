"""A model of the time that block Lanczos takes, and the choices that rest on it.

It depends on sizes alone, never on a clock, so that every run makes the same choices. The
figures are seconds on two cores of an ordinary processor; only their ratios matter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from steadysvd._utils.arrays import Array, DType

_MIN_STEPS, _STEPS_PER_CHECK = 4, 8
#: A spectrum is flat if the middle Ritz value is this fraction of one near the top.
_MIN_FLAT_RATIO = 0.4


class CostModel(NamedTuple):
    #: Maps a block size to the cost of a product.
    estimate_product: Callable[[int], float]
    length: int
    dtype: DType

    def estimate_step(self, basis_size: float, block_size: int) -> float:
        """Return the cost of a product and its orthogonalisation against ``basis_size`` vectors."""
        parts = self.dtype.itemsize // 8
        per_entry = parts * (0.15e-9 + 0.06e-9 * parts * block_size)
        return (
            self.estimate_product(block_size)
            + (basis_size + 8 * block_size) * self.length * per_entry
            + 25e-6
        )

    def estimate_check(self, basis_size: float) -> float:
        """Return the cost of a convergence check, which computes the Ritz pairs."""
        return 90e-6 + basis_size**2 * (50e-9 + basis_size * 0.2e-9) * (
            3 if self.dtype.kind == "c" else 1
        )

    def estimate_restart(self, basis_size: int, retained_count: int) -> float:
        return (
            basis_size
            * retained_count
            * self.length
            * 0.04e-9
            * (4 if self.dtype.kind == "c" else 1)
        )

    def estimate_check_in_steps(self, basis_size: int, block_size: int) -> float:
        basis_size = max(basis_size, _MIN_STEPS * block_size)
        return self.estimate_check(basis_size) / self.estimate_step(basis_size, block_size)

    def compute_restart_size(
        self, requested_count: int, block_size: int, growth_factor: int = 1
    ) -> int:
        """Return the basis size that triggers a restart. It grows with the cost of a product."""
        product_cost = self.estimate_product(block_size)
        # Neither the orthogonalisation nor the checks may cost more than the products.
        max_extra_size = int(
            min(product_cost / (self.length * 0.8e-9), math.sqrt(product_cost / 30e-9))
        )
        return requested_count + growth_factor * max(
            requested_count, 12 * block_size, min(max_extra_size, requested_count + 40 * block_size)
        )

    def estimate_best_case(self, requested_count: int, block_size: int) -> float:
        """Return the cost of a whole search if the spectrum decays fast."""
        basis_size = min(self.length, 1.5 * requested_count + 10 * block_size)
        return (
            400e-6
            + basis_size / block_size * self.estimate_step(basis_size / 2, block_size)
            + 2 * self.estimate_check(basis_size)
        )

    def estimate_flat_case(
        self, requested_count: int, block_size: int, step_count: int = 0
    ) -> float:
        """Return the cost after ``step_count`` steps, for the spectrum of a random matrix."""
        steps = 6.5 * self.length ** (1 / 3) + 2.5 * requested_count / block_size - step_count
        check_cost = self.estimate_check(
            min(self.compute_restart_size(requested_count, block_size), self.length)
        )
        return steps * (
            self.estimate_step(2 * requested_count, block_size) + check_cost / _STEPS_PER_CHECK
        )

    def estimate_remaining(
        self, ritz_values: Array, requested_count: int, block_size: int, steps: int
    ) -> float:
        """Return the cost of the rest of a round, from the shape of its spectrum."""
        basis_size, min_cost = (
            len(ritz_values),
            self.estimate_best_case(requested_count, block_size),
        )
        high, middle = ritz_values[[basis_size // 8, basis_size // 2 - 1]] - min(ritz_values[-1], 0)
        return (
            min_cost
            if middle <= _MIN_FLAT_RATIO * high
            else max(min_cost, self.estimate_flat_case(requested_count, block_size, steps))
        )


class CheckSchedule:
    """When to check convergence. A check costs ``cost`` steps, and a late one wastes steps."""

    def __init__(self, cost: float, first_step: int | None = None) -> None:
        self.steps = 0
        self._due_step = first_step or _MIN_STEPS + min(_MIN_STEPS + 2, int(2 * cost))
        self._last_check = 0, 0.0

    def count_step(self) -> bool:
        """Count one step, and return whether a check is due."""
        self.steps += 1
        return self.steps >= self._due_step

    def schedule_check(self, excess: float, cost: float) -> None:
        """Schedule the next check, given that the residuals are ``excess`` times their limit."""
        log_excess = math.log(max(excess, 1.0))
        # A random start is about thirty factors of e from convergence.
        last_step, last_log_excess = (
            self._last_check if self._last_check[0] else (0, max(30, log_excess + 1))
        )
        self._last_check = self.steps, log_excess
        interval = min(max(self.steps / 4, 2 * cost), 3 * math.sqrt(self.steps * cost))
        if log_excess < last_log_excess:
            # Convergence speeds up, so the present rate overestimates the remaining steps.
            remaining_steps = log_excess * (self.steps - last_step) / (last_log_excess - log_excess)
            interval = min(
                interval, max(0.6 * remaining_steps, cost / 2, min(remaining_steps + 1, 2 * cost))
            )
        self._due_step = self.steps + max(1, round(interval))
