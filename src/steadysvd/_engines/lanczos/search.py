"""Run the iteration for a problem, unless another engine would be faster."""

import math

import numpy as np

from steadysvd._core.tolerances import EPSILON, TAU
from steadysvd._engines.lanczos.cost_model import CostModel
from steadysvd._engines.lanczos.iteration import CostLimitError, LanczosSearch, Spectrum
from steadysvd._engines.lanczos.setup import SINGLE_ROUNDING, SearchResult, SearchSetup
from steadysvd._engines.lanczos.transforms import GramTransform, NegatedGramTransform, Transform
from steadysvd._utils.memory import check_memory
from steadysvd.operators.deflated import DeflatedOperator

#: Below and above these relative effective ranks, a spectrum is steep and is like noise.
_MAX_STEEP_RANK, _MIN_FLAT_RANK = 0.12, 0.75
#: The smallest values typically take at least this multiple of the steps of a flat spectrum.
_SMALLEST_COST_RATIO = 3
#: The smallest singular values take that multiple again, since their gaps are squared.
_SQUARED_COST_RATIO = 5
#: Beside its factorisation, shift-invert takes about this multiple of the best case.
_SHIFT_INVERT_COST_RATIO = 2


def run_lanczos(setup: SearchSetup, is_relaxed: bool) -> SearchResult | None:
    """Search the Gram operator, or a Hermitian operator itself. None passes to the next step.

    If ``is_relaxed``, the search may stop at errors that single precision cannot represent.
    """
    problem, dense_cost = setup.problem, setup.dense_cost
    setup.next_engine = "dense"
    min_cost = setup.create_cost_model(setup.operator).estimate_best_case(
        setup.min_count, setup.block_size
    )
    # The iteration resolves nothing under the default tau.
    needs_dense = problem.options.tau < TAU and dense_cost.for_flat_spectrum < math.inf
    if needs_dense or min_cost > dense_cost.for_steep_spectrum:
        return None
    nbytes = setup.min_count * sum(problem.shape) * setup.dtype.itemsize
    check_memory(nbytes, "the decomposition", "ask for a smaller k")

    with setup.limit_blas_threads():
        costs = setup.create_cost_model(setup.probed.operator)
        limit = _CostLimit(setup, costs)
        try:
            return SearchResult(setup, _search(setup, costs, limit, is_relaxed), is_relaxed)
        except (CostLimitError, np.linalg.LinAlgError):
            if (max_cost := limit.get_max_cost(math.inf)) == math.inf:
                raise
            setup.next_engine = "shift_invert" if max_cost < limit.dense_cost else "dense"
            return None


class _CostLimit:
    """The modelled time of the cheapest later step of the plan."""

    def __init__(self, setup: SearchSetup, costs: CostModel) -> None:
        is_steep = setup.probed.relative_effective_rank < _MAX_STEEP_RANK
        _, flat_cost, steep_cost = setup.dense_cost
        self._setup, self.dense_cost = setup, steep_cost if is_steep else flat_cost
        best_case = costs.estimate_best_case(setup.min_count, setup.block_size)
        self._iteration_cost = _SHIFT_INVERT_COST_RATIO * best_case

    def get_max_cost(self, spent_cost: float) -> float:
        setup = self._setup
        if setup.may_factorize and (setup.is_smallest or spent_cost > setup.min_factorization_cost):
            return min(self.dense_cost, setup.factorization_cost + self._iteration_cost)
        return self.dense_cost


def _search(setup: SearchSetup, costs: CostModel, limit: _CostLimit, is_relaxed: bool) -> Spectrum:
    probed, size = setup.probed, (setup.min_count, setup.block_size)
    expected_cost = costs.estimate_best_case(*size)
    if setup.is_smallest:
        expected_cost = _SMALLEST_COST_RATIO * costs.estimate_flat_case(*size)
        expected_cost *= _SQUARED_COST_RATIO if setup.is_smallest_svd else 1
    elif probed.relative_effective_rank > _MIN_FLAT_RANK:
        expected_cost = costs.estimate_flat_case(*size)
    if expected_cost > limit.get_max_cost(0):
        raise CostLimitError

    # The smallest singular values inherit the residuals of their squares.
    criteria = setup.create_criteria(16 * EPSILON if setup.is_smallest_svd else TAU / 4)
    criteria = criteria._replace(get_max_cost=limit.get_max_cost)
    if is_relaxed:
        criteria = criteria._replace(rounding=SINGLE_ROUNDING)
    transform = _create_transform(setup)
    search = LanczosSearch(
        transform, criteria, costs, probed.operator.has_exact_products, setup.workers
    )
    if not setup.is_smallest_svd:
        return search.run(setup.block_size, probed.start)
    # The probe's product has no component in the null space, so it cannot be the start.
    return search.run(setup.block_size).with_negated_roots()


def _create_transform(setup: SearchSetup) -> Transform:
    if setup.problem.is_hermitian:
        return Transform(setup.apply_signed, setup.create_tolerances())
    operator = setup.deflated_operator = DeflatedOperator(setup.probed.operator)
    if setup.is_smallest:
        return NegatedGramTransform(operator, setup.workers, setup.create_tolerances(2))
    return GramTransform(operator, setup.workers, setup.create_tolerances())
