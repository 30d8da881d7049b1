"""The largest values of a spectral transformation, by block Lanczos iteration.

The search runs in rounds. Each starts from random vectors, on the operator deflated by all that
earlier rounds locked, and locks the pairs that converge. One round usually suffices. Another runs

- if a value's multiplicity reached the block size, since further copies would be undetected;
- if the requested values lie too far below the round's largest to be resolved beside it;
- if the transformation changes its operator.
"""

import math
from typing import NamedTuple

import numpy as np

from steadysvd._core.tolerances import TAIL_THRESHOLD, TAU
from steadysvd._core.truncation import compute_energy_rank
from steadysvd._engines.lanczos.basis import KrylovBasis, RitzPairs
from steadysvd._engines.lanczos.cost_model import CheckSchedule, CostModel
from steadysvd._engines.lanczos.criteria import StoppingCriteria
from steadysvd._engines.lanczos.transforms import Transform, find_first
from steadysvd._utils import progress
from steadysvd._utils.arrays import Array

#: Values this close, relative to the resolution unit, may converge as one.
_MIN_RESOLVED_GAP = 1e-8
#: The value after the last requested is estimated to this fraction of the gap between them.
_GAP_ERROR = 1e-2
#: Under this residual, relative to a gap, the gap is taken to hold no further value.
_MAX_GAP_RESIDUAL = 1e-6
#: A measured residual over this multiple of the target raises ``LinAlgError``.
_RESIDUAL_SLACK = 1000
#: A group that continues past ``k`` is followed for ``k`` more values, or for as many vectors as
#: have this many entries, within these bounds.
_SURPLUS_ENTRIES, _MIN_SURPLUS, _MAX_SURPLUS = 1 << 24, 16, 256
#: Time already spent is lost either way, so a search may take this multiple of its maximum cost.
_MAX_OVERRUN = 2
_MAX_STEPS = 50_000
_MAX_BLOCK_SIZE = 16


class CostLimitError(Exception):
    """The search would take longer than another engine."""


class Spectrum(NamedTuple):
    k: int
    #: Descending: at least ``k`` values, then an estimate of the next if there is one.
    values: Array
    #: Rows, for all values but the estimate and those that are zero.
    vectors: Array
    #: The largest residual, relative to the largest magnitude.
    residual: float
    #: An estimate of the least value, or 0 if that is positive.
    min_value: float
    #: The last group has members that were not found.
    is_incomplete: bool
    step_count: int

    def with_negated_roots(self) -> "Spectrum":
        """Return the spectrum of ``-A^H A`` with values ``-s`` in place of ``-s**2``."""
        values = -np.sqrt(np.maximum(-self.values, 0))
        return self._replace(values=values, min_value=-math.sqrt(-self.min_value))


class _Target(NamedTuple):
    """What the stopping criteria require, given a set of values."""

    k: int
    #: Every value from this one up must be found.
    threshold: float
    #: The search must also show that the next value is under ``threshold``.
    needs_gap: bool


class _RoundResult(NamedTuple):
    ritz: RitzPairs
    values: Array
    #: The residuals of the leading pairs, which have converged.
    residuals: Array
    #: Those pairs meet the target, unless one has undetected multiplicity.
    is_sufficient: bool = False
    #: The round ended early, and says nothing about the values that it did not lock.
    is_interrupted: bool = False


class LanczosSearch:
    """One search. The same input gives the same bits, since random vectors have a fixed seed."""

    def __init__(
        self,
        transform: Transform,
        criteria: StoppingCriteria,
        costs: CostModel,
        has_exact_products: bool,
        workers: int | None,
    ) -> None:
        self._transform, self._criteria, self._costs = transform, criteria, costs
        self._tolerances = transform.tolerances
        self._basis = KrylovBasis(transform.apply, costs.length, costs.dtype, workers)
        #: The values of the locked vectors, in the order in which they were locked.
        self._locked_values = np.empty(0)
        self._residual = self._spent_cost = 0.0
        self._step_count = 0
        # Until the first restart or deflation, the projected matrix and the residuals are inner
        # products of the operator's actual products, so a further product would only repeat them.
        self._is_verified = has_exact_products

    def run(self, block_size: int, start: Array | None = None) -> Spectrum:
        """Search with blocks of at least two vectors, which reveal a repeated value."""
        basis, next_value = self._basis, math.inf
        while True:
            missing_count = 1 if self._criteria.energy else max(1, self._count_missing())
            capacity = self._costs.compute_restart_size(missing_count, block_size)
            self._transform.start_round(basis, self._locked_values, next_value)
            basis.start_round(block_size, capacity, start)
            ritz, values, residuals, is_sufficient, is_interrupted = self._run_round()
            if self._is_null(values):
                return self._build_spectrum(0.0)

            start, converged_values = None, values[: len(residuals)]
            next_value = values[len(residuals) :].max(initial=-math.inf)
            is_exhausted = not basis.block_size
            self._lock_pairs(ritz, converged_values, residuals)
            if not basis.free_dimension:
                return self._build_spectrum(-math.inf)
            if is_interrupted:
                continue

            repeated = -math.inf
            if not is_exhausted:
                repeated = self._find_repeated_value(converged_values, residuals, block_size)
            has_wider_group = is_sufficient and self._update_group_scale()
            target = self._compute_target(self._locked_values)
            is_sufficient &= not (has_wider_group and next_value >= target.threshold)
            slack = self._compute_slack(target.threshold)
            if is_sufficient and repeated < target.threshold + (0 if target.needs_gap else slack):
                return self._build_spectrum(next_value)
            if self._count_free_surplus(target) <= 0:
                last = np.sort(self._locked_values)[-target.k]
                if max(repeated, next_value) <= last + slack:
                    return self._build_spectrum(next_value, is_incomplete=target.needs_gap)
            if repeated >= target.threshold:
                block_size = max(block_size, min(2 * block_size, _MAX_BLOCK_SIZE))

    def _run_round(self) -> _RoundResult:
        basis, costs, transform = self._basis, self._costs, self._transform
        block_size = basis.block_size
        check_cost = costs.estimate_check_in_steps(0, block_size)
        schedule = CheckSchedule(check_cost, transform.first_check_step)
        while True:
            self._extend_basis()
            is_full = basis.size + basis.block_size > basis.capacity
            if not schedule.count_step() and basis.block_size and not is_full:
                continue
            ritz = basis.compute_ritz_pairs()
            self._spent_cost += costs.estimate_check(basis.size)
            values, residuals = transform.convert_ritz_pairs(ritz)
            target = self._compute_target(np.concatenate([self._locked_values, values]))
            limits = np.full(len(values), self._compute_max_residual(values[0]))
            floor = transform.compute_floor(values, self._count_missing())
            resolvable_count = transform.count_resolvable(values, floor)
            converged_count = min(find_first(residuals > limits), find_first(values < floor))
            required_count = self._count_required(target, values, converged_count, floor)
            if dominant := self._select_dominant_pairs(ritz, values, residuals, required_count):
                return dominant
            if required_count <= resolvable_count:
                # If no later round builds on these vectors, only what is returned must be right.
                relaxed = np.maximum(limits, self._compute_relaxed_limits(values, residuals))
                required = values[:required_count], residuals[:required_count]
                if (residuals > relaxed)[:required_count].any():
                    limits = relaxed
                elif self._find_repeated_value(*required, block_size) == -math.inf:
                    converged_count = max(converged_count, required_count)
                else:  # smaller residuals may yet separate the values
                    limits = np.maximum(limits, residuals / 10)
            done_count = min(len(self._locked_values) + converged_count, target.k)
            progress.report_progress("converging", done_count, target.k)

            result = _RoundResult(ritz, values, residuals[:converged_count])
            if converged_count >= required_count and self._shows_gap(
                target, values, residuals, converged_count
            ):
                return result._replace(is_sufficient=True)
            is_at_floor = resolvable_count <= converged_count < min(required_count, len(values))
            if is_at_floor or not basis.block_size or (converged_count and self._is_null(values)):
                return result
            step = schedule.steps
            if transform.plan_new_round(values, residuals, converged_count, required_count, step):
                return result._replace(is_interrupted=True)
            remaining_cost = costs.estimate_remaining(ritz.values, required_count, block_size, step)
            if remaining_cost > self._criteria.get_max_cost(self._spent_cost):
                raise CostLimitError
            if is_full:
                self._grow_or_restart(ritz, required_count, step)
            excess = (residuals / limits)[: min(required_count, resolvable_count)].max()
            schedule.schedule_check(excess, costs.estimate_check_in_steps(basis.size, block_size))

    def _extend_basis(self) -> None:
        basis = self._basis
        row_count = basis.locked_count + basis.size
        self._spent_cost += self._costs.estimate_step(row_count, basis.block_size)
        if self._spent_cost > _MAX_OVERRUN * self._criteria.get_max_cost(self._spent_cost):
            raise CostLimitError
        if self._step_count >= _MAX_STEPS + 100 * len(self._locked_values):
            raise np.linalg.LinAlgError(
                f"the Lanczos iteration did not converge in {self._step_count:,} steps, because "
                "the requested values are too close together: pass tol to accept a larger residual"
            )
        self._step_count += 1
        basis.extend()

    def _grow_or_restart(self, ritz: RitzPairs, required_count: int, step_count: int) -> None:
        basis, size, block_size = self._basis, self._basis.size, self._basis.block_size
        # A slow search gets a larger basis, so that each restart loses less.
        growth_factor = min(4, 1 + step_count * block_size // (8 * basis.capacity))
        basis.reserve(self._costs.compute_restart_size(required_count, block_size, growth_factor))
        if size + block_size > basis.capacity:
            retained_count = required_count + block_size + (size - required_count) // 3
            basis.restart(ritz, min(retained_count, size - block_size))
            self._spent_cost += self._costs.estimate_restart(size, basis.size)
            self._is_verified = False

    def _lock_pairs(self, ritz: RitzPairs, values: Array, residuals: Array) -> None:
        """Lock the leading pairs, and compare their true residuals with the recurrence's."""
        if not len(values):
            return
        norm = self._tolerances.norm or 1
        self._basis.lock(ritz, len(values))
        values, measured = self._transform.finish_round(self._basis, values, self._is_verified)
        self._locked_values = np.concatenate([self._locked_values, values])
        self._residual, self._is_verified = max(self._residual, residuals.max() / norm), False
        limit = _RESIDUAL_SLACK * max(self._criteria.precision, TAU / 4) + 10 * self._residual
        if not measured <= limit * norm:
            raise np.linalg.LinAlgError(
                f"the Lanczos iteration ended with a residual of {measured / norm:.1e}: "
                "the products with a are not those of one matrix"
            )
        self._residual = max(self._residual, measured / norm)

    def _select_dominant_pairs(
        self, ritz: RitzPairs, values: Array, residuals: Array, required_count: int
    ) -> _RoundResult | None:
        """Return the converged pairs at the far end of the spectrum that must be deflated."""
        if not (count := self._transform.count_dominant_negative(values, required_count)):
            return None
        indices = np.arange(len(values) - count, len(values))
        indices = indices[residuals[indices] <= -TAU / 100 * values[indices]]
        if not len(indices):
            return None
        selected = RitzPairs(*(field[indices] for field in ritz))
        return _RoundResult(selected, values[indices], residuals[indices], is_interrupted=True)

    def _update_group_scale(self) -> bool:
        """Measure the scale of component ``k``, and return whether that widens its group."""
        values, criteria = self._locked_values, self._criteria
        if not (self._transform.is_one_sided and criteria.has_vectors):
            return False
        index = np.argsort(values)[-criteria.k]
        return self._tolerances.update_group_scale(self._basis.locked_vectors[index], values[index])

    def _compute_relaxed_limits(self, values: Array, residuals: Array) -> Array:
        """Return the residuals that ``tol`` accepts or that rounding hides.

        A vector's error is the residual over the gap, and a value's is its square over the gap.
        """
        criteria, gaps, magnitudes = self._criteria, np.zeros(len(values)), np.abs(values)
        gaps[:-1] = np.maximum(values[:-1] - values[1:] - residuals[1:], 0)
        np.minimum(gaps[1:], gaps[:-1], out=gaps[1:])
        if criteria.has_vectors:
            limits = criteria.rounding * gaps
        else:
            limits = np.sqrt(criteria.rounding * magnitudes * gaps)
            limits = np.minimum(limits, _MAX_GAP_RESIDUAL * gaps)
        return np.maximum(limits, criteria.tol * magnitudes)

    def _compute_max_residual(self, first_value: float) -> float:
        return self._tolerances.compute_max_residual(first_value, self._criteria.precision)

    def _compute_group_tolerance(self, value: float) -> float:
        return self._tolerances.compute_group_tolerance(value, self._transform.has_null_values)

    def _compute_slack(self, last: float) -> float:
        """Return the amount by which a missed value may harmlessly exceed the last requested."""
        tolerance = self._compute_group_tolerance(last) if self._criteria.has_vectors else 0
        return max(tolerance, 4 * self._compute_max_residual(last))

    def _is_null(self, values: Array) -> bool:
        """Return whether the deflated matrix is only round-off."""
        if not self._transform.has_null_values:
            return False
        return 2 * values[0] <= self._tolerances.compute_rank_threshold(values[0])

    def _compute_target(self, values: Array) -> _Target:
        criteria, values = self._criteria, np.sort(values)[::-1]
        count = criteria.k
        if criteria.energy:
            count = min(count, compute_energy_rank(values, *criteria.energy) or 1)
        if count > len(values):
            return _Target(count, -math.inf, criteria.has_vectors)
        last, rank_threshold = values[count - 1], -math.inf
        if self._transform.has_null_values:
            rank_threshold = self._tolerances.compute_rank_threshold(last)
        if not criteria.has_vectors or last <= rank_threshold:
            return _Target(count, last, False)
        # The group that holds the last value begins at or above it, and so ends above this.
        return _Target(count, max(last - self._compute_group_tolerance(last), rank_threshold), True)

    def _count_missing(self) -> int:
        return self._criteria.k - len(self._locked_values)

    def _count_required(
        self, target: _Target, values: Array, converged_count: int, floor: float
    ) -> int:
        """Return how many pairs this round must converge: at least one, to prove anything."""
        locked_values = self._locked_values
        missing_count = target.k - len(locked_values)
        if target.threshold == -math.inf and self._criteria.energy:
            fraction, norm = self._criteria.energy
            known_energy = np.sum(locked_values**2) + np.sum(values[:converged_count] ** 2)
            max_remaining = max(values[min(converged_count, len(values) - 1)], floor, 1e-100)
            min_count = math.ceil((fraction * norm**2 - known_energy) / max_remaining**2)
            return min(max(missing_count, converged_count + min_count), self._basis.free_dimension)
        if target.threshold == -math.inf:
            return missing_count
        if target.needs_gap:
            max_count = self._count_free_surplus(target)
        else:
            max_count = target.k - int(np.count_nonzero(locked_values >= target.threshold))
        return max(1, min(int(np.count_nonzero(values >= target.threshold)), max_count))

    def _count_free_surplus(self, target: _Target) -> int:
        """Return how many more values may be locked before the last group counts as incomplete."""
        surplus = min(_SURPLUS_ENTRIES // self._costs.length, _MAX_SURPLUS)
        max_count = target.k + max(target.k, surplus, _MIN_SURPLUS)
        return max_count - int(np.count_nonzero(self._locked_values >= target.threshold))

    def _shows_gap(
        self, target: _Target, values: Array, residuals: Array, converged_count: int
    ) -> bool:
        index = int(np.count_nonzero(values >= target.threshold))
        if not target.needs_gap or min(index, converged_count) >= self._count_free_surplus(target):
            return True
        if index == len(values):
            return not self._basis.block_size
        gap = target.threshold - values[index]
        limit = max(_GAP_ERROR * gap, self._criteria.tol * abs(values[index]))
        return index < converged_count or residuals[index] <= limit

    def _find_repeated_value(self, values: Array, residuals: Array, block_size: int) -> float:
        """Return the largest value with ``block_size`` copies, which may have more, or -inf."""
        spreads = values[: max(0, len(values) - block_size + 1)] - values[block_size - 1 :]
        error_bounds = 10 * residuals[block_size - 1 :] + self._compute_group_tolerance(values[0])
        error_bounds += _MIN_RESOLVED_GAP * self._transform.get_resolution_unit(values)
        indices = np.flatnonzero(spreads <= error_bounds)
        return values[indices[0]] if len(indices) else -math.inf

    def _build_spectrum(self, next_value: float, is_incomplete: bool = False) -> Spectrum:
        """``next_value`` is the largest value that was not locked. Missing values are zero."""
        order = np.argsort(-self._locked_values, stable=True)
        values, tolerances = self._locked_values[order], self._tolerances
        count, threshold, needs_gap = self._compute_target(values)
        if self._criteria.energy:
            count = min(count, max(1, len(values)))
        retained_count = count
        if needs_gap and not is_incomplete:
            retained_count = max(count, int(np.count_nonzero(values >= threshold)))
        next_value = max(next_value, values[retained_count:].max(initial=-math.inf))
        values = np.append(values[:retained_count], np.zeros(max(0, retained_count - len(values))))
        if is_incomplete or next_value > -math.inf:
            values = np.append(values, values[-1] if is_incomplete else min(next_value, values[-1]))
        # The rank of singular values in the tail depends on their vectors.
        is_in_tail = values[count - 1] < TAIL_THRESHOLD * tolerances.norm
        vector_count = retained_count if self._criteria.has_vectors or is_in_tail else 0
        vectors = self._basis.locked_vectors[order[:vector_count]]
        return Spectrum(
            count,
            values,
            vectors,
            self._residual,
            tolerances.min_value,
            is_incomplete,
            self._step_count,
        )
