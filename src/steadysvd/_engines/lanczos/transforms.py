"""Spectral transformations: how the operator that is iterated relates to the requested values."""

import math
from collections.abc import Callable

import numpy as np

from steadysvd._core.tolerances import TAIL_THRESHOLD
from steadysvd._engines.lanczos.basis import KrylovBasis, RitzPairs
from steadysvd._engines.lanczos.criteria import TINY, Tolerances
from steadysvd._utils.arrays import Array
from steadysvd.operators.deflated import DeflatedOperator

#: A round on a Gram operator resolves singular values down to this fraction of its largest.
_GRAM_RCOND = 1 / 100
#: After a drop by this ratio, to under a tenth of the largest value, a new round is cheaper.
_GAP_RATIO = 1 / 4
#: An eigenvalue this many times the median column norm is deflated, even if it is not requested.
_MIN_DOMINANCE = 1e4


def find_first(mask: Array) -> int:
    """Return the index of the first true entry, or ``len(mask)`` if there is none."""
    return int(mask.argmax()) if mask.any() else len(mask)


class Transform:
    """The identity: the values are the eigenvalues of the Hermitian operator ``apply``.

    In every subclass the values descend, as the Ritz values do.
    """

    #: The values are singular values, and the search ends when the rest are null.
    has_null_values = False
    #: The values are eigenvalues of the matrix, so one vector determines a component's scale.
    is_one_sided = True
    #: The number of steps before a round's first convergence check, if not from the cost model.
    first_check_step: int | None = None

    def __init__(self, apply: Callable[[Array], Array], tolerances: Tolerances) -> None:
        self.apply, self.tolerances = apply, tolerances

    def convert_ritz_pairs(self, ritz: RitzPairs) -> tuple[Array, Array]:
        """Return the values and their residuals in the units of the matrix."""
        self.tolerances.update_range(ritz.values[0], ritz.values[-1])
        return ritz.values, ritz.residuals

    def compute_floor(self, values: Array, missing_count: int) -> float:
        """Return the least value that a round with these values can resolve."""
        last = values[min(max(missing_count, 1), len(values) // 3 + 1) - 1]
        floor, tolerances = TAIL_THRESHOLD * values[0], self.tolerances
        # Dominant eigenvalues of a badly scaled matrix are deflated, as squared values are.
        is_dominant = max(last, -TAIL_THRESHOLD * values[-1]) < floor
        return floor if is_dominant and tolerances.compute_unit(0) < tolerances.norm else -math.inf

    def count_resolvable(self, values: Array, floor: float) -> int:
        """Return how many values precede the first that is better left to a later round."""
        return find_first(values < floor)

    def count_dominant_negative(self, values: Array, required_count: int) -> int:
        """Return how many of the last values are so large that their round-off hides the rest."""
        limit = np.abs(values[:required_count]).min() / TAIL_THRESHOLD
        if -values[-1] <= limit:
            return 0
        # Values far under the last may be its round-off, and wait for a later round.
        limit = max(
            limit, _MIN_DOMINANCE * self.tolerances.median_norm, -TAIL_THRESHOLD * values[-1]
        )
        return int(np.count_nonzero(-values[required_count:] > limit))

    def get_resolution_unit(self, values: Array) -> float:
        """Return the size relative to which the iteration distinguishes these values."""
        return self.tolerances.compute_unit(values[0])

    def plan_new_round(
        self, values: Array, residuals: Array, converged_count: int, required_count: int, step: int
    ) -> bool:
        """Return whether to end the round now, because a better operator is available."""
        return False

    def finish_round(
        self, basis: KrylovBasis, values: Array, is_verified: bool
    ) -> tuple[Array, float]:
        """Return the values of the vectors just locked, and their measured residual."""
        if is_verified:
            return values, 0.0
        return values, basis.measure_residual(values, np.full(len(values), len(values) ** -0.5))

    def start_round(self, basis: KrylovBasis, locked_values: Array, next_value: float) -> None:
        """Prepare the operator for a round whose first value is about ``next_value``."""


class NegatedGramTransform(Transform):
    """The operator is ``-A^H A``, and the values are the negated squares of singular values."""

    is_one_sided = False

    def __init__(
        self, operator: DeflatedOperator, workers: int | None, tolerances: Tolerances
    ) -> None:
        self._operator = operator
        super().__init__(lambda x: -operator.apply_gram(x, workers), tolerances)

    def finish_round(
        self, basis: KrylovBasis, values: Array, is_verified: bool
    ) -> tuple[Array, float]:
        result = super().finish_round(basis, values, is_verified)
        if -values[0] > _MIN_DOMINANCE * self.tolerances.median_norm:
            self._operator.deflate(basis.locked_vectors[-len(values) :], basis.workers)
        return result


class GramTransform(Transform):
    """The operator is ``A^H A``, and the values are the singular values of ``A``."""

    has_null_values, is_one_sided = True, False

    def __init__(
        self, operator: DeflatedOperator, workers: int | None, tolerances: Tolerances
    ) -> None:
        self._operator, self._deflated_count = operator, 0
        super().__init__(lambda x: operator.apply_gram(x, workers), tolerances)

    def start_round(self, basis: KrylovBasis, locked_values: Array, next_value: float) -> None:
        tolerances = self.tolerances
        if len(locked_values) and tolerances.compute_unit(next_value) < tolerances.norm:
            self._operator.deflate(basis.locked_vectors[self._deflated_count :], basis.workers)
            self._deflated_count = len(locked_values)

    def convert_ritz_pairs(self, ritz: RitzPairs) -> tuple[Array, Array]:
        values = np.sqrt(np.maximum(ritz.values, 0))
        self.tolerances.update_range(values[0], 0)
        return values, ritz.residuals / np.maximum(values, np.sqrt(ritz.residuals + TINY))

    def compute_floor(self, values: Array, missing_count: int) -> float:
        return _GRAM_RCOND * values[0]

    def count_resolvable(self, values: Array, floor: float) -> int:
        gap_limits = np.minimum(_GAP_RATIO * values[:-1], values[0] / 10)
        return 1 + find_first(values[1:] < np.maximum(gap_limits, floor))

    def count_dominant_negative(self, values: Array, required_count: int) -> int:
        return 0

    def get_resolution_unit(self, values: Array) -> float:
        return values[0]

    def finish_round(
        self, basis: KrylovBasis, values: Array, is_verified: bool
    ) -> tuple[Array, float]:
        if is_verified:
            return values, 0.0
        return values, basis.measure_residual(values**2, len(values) ** -0.5 / values)
