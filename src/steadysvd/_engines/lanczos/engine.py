"""The Lanczos engine: the largest or smallest components of one matrix, from its products."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Candidate, Context
from steadysvd._core.tolerances import REFINEMENT_SCALE
from steadysvd._core.validation import NonFiniteError
from steadysvd._engines.lanczos.eigenpairs import create_eigh_candidate
from steadysvd._engines.lanczos.largest_triplets import (
    create_svd_candidate,
    create_values_candidate,
)
from steadysvd._engines.lanczos.outputs import create_nan_candidate
from steadysvd._engines.lanczos.search import run_lanczos
from steadysvd._engines.lanczos.setup import SearchResult, SearchSetup, get_setup
from steadysvd._utils.arrays import FLOAT32, get_real_dtype

type Search = Callable[[SearchSetup], Iterator[SearchResult]]


def iter_candidates(problem: Problem, a: Any, context: Context) -> Iterator[Candidate]:
    """Yield a result that is accurate to single precision if that may do, then one to double."""
    return iter_search_candidates(problem, a, context, "lanczos", _iter_results)


def iter_search_candidates(
    problem: Problem, a: Any, context: Context, engine: str, search: Search
) -> Iterator[Candidate]:
    """Yield a candidate for each result of ``search``, if ``engine`` is the one to run next."""
    if not math.prod(problem.shape):
        return
    try:
        setup = get_setup(problem, a, context, engine)
        for result in search(setup) if setup.next_engine == engine else ():
            with setup.limit_blas_threads():
                candidate = _create_candidate(result)
            if _prefers_dense(setup, candidate, engine):
                return
            yield candidate
    except NonFiniteError:
        if problem.options.nonfinite == "raise":
            raise
        yield create_nan_candidate(problem)


def _iter_results(setup: SearchSetup) -> Iterator[SearchResult]:
    problem = setup.problem
    is_single = get_real_dtype(problem.dtype) == FLOAT32
    may_relax = is_single and not (problem.is_hermitian or setup.is_smallest)
    if problem.has_vectors:
        may_relax &= setup.operator.has_exact_products and not problem.options.tol
    for is_relaxed in (True, False) if may_relax else (False,):
        if not (result := run_lanczos(setup, is_relaxed)):
            return
        yield result


def _prefers_dense(setup: SearchSetup, candidate: Candidate, engine: str) -> bool:
    """Return whether the dense engines are affordable and would give a better result."""
    if not candidate.is_canonical:
        return setup.dense_cost.is_feasible
    # They refine each component of a graded matrix, where the iteration deflates only outliers.
    is_graded = (candidate.scales.components[:, :-1] < REFINEMENT_SCALE).any()
    return (
        bool(is_graded)
        and engine != "shift_invert"
        and setup.dense_cost.for_flat_spectrum < math.inf
    )


def _create_candidate(result: SearchResult) -> Candidate:
    problem = result.setup.problem
    if problem.is_hermitian:
        return create_eigh_candidate(result)
    if result.setup.is_smallest:
        # It imports SciPy's sparse solvers, which are slow to load.
        from steadysvd._engines.lanczos.smallest_triplets import create_smallest_candidate

        return create_smallest_candidate(result)
    return create_svd_candidate(result) if problem.has_vectors else create_values_candidate(result)
