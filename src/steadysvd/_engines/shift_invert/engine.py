"""The shift-invert engine: extreme components of a sparse matrix that are close together."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Candidate, Context
from steadysvd._core.tolerances import EPSILON, TAIL_THRESHOLD
from steadysvd._engines.lanczos.basis import RitzPairs, estimate_spectrum
from steadysvd._engines.lanczos.cost_model import CostModel
from steadysvd._engines.lanczos.engine import iter_search_candidates
from steadysvd._engines.lanczos.iteration import LanczosSearch, Spectrum
from steadysvd._engines.lanczos.setup import SearchResult, SearchSetup
from steadysvd._engines.shift_invert.transforms import (
    InverseGramTransform,
    ShiftInvertTransform,
    ShiftRequiredError,
)
from steadysvd._utils.arrays import Array
from steadysvd.operators import as_operator, products

#: Convergence is fast, so the target is the residual of a dense solver.
_PRECISION = 4 * EPSILON


def iter_candidates(problem: Problem, a: Any, context: Context) -> Iterator[Candidate]:
    """Yield a candidate if this engine was requested, or the Lanczos engine chose it."""
    return iter_search_candidates(problem, a, context, "shift_invert", _iter_results)


def _iter_results(setup: SearchSetup) -> Iterator[SearchResult]:
    search = _search_smallest_triplets if setup.is_smallest else _search_largest_triplets
    if setup.problem.is_hermitian:
        search = _search_eigenpairs
    # If this engine fails, the Lanczos engine runs again without its cost as a limit.
    setup.next_engine, setup.may_factorize = "lanczos", False
    with setup.limit_blas_threads():
        if not setup.hermitian_matrix.data.any():
            return
        try:
            result = search(setup)
        except (np.linalg.LinAlgError, MemoryError):
            return
    if result:
        setup.next_engine = "dense"
        yield result


def _search_eigenpairs(setup: SearchSetup) -> SearchResult:
    transform = _create_transform(setup, setup.apply_signed)
    return SearchResult(setup, _run_search(setup, transform, setup.operator.shape[1]))


def _search_largest_triplets(setup: SearchSetup) -> SearchResult | None:
    """Search ``[[0, A], [A^H, 0]]``, whose eigenvectors are the pairs ``(u, v) / sqrt(2)``."""
    operator = as_operator(setup.hermitian_matrix)
    transform = _create_transform(setup, lambda x: operator.apply(x, setup.workers))
    transform.is_one_sided = False
    spectrum = _run_search(setup, transform, operator.shape[1])
    if spectrum.values[spectrum.k - 1] < TAIL_THRESHOLD**2 * spectrum.values[0]:
        return None  # the pairs of a value near 0 and of its negative are not separated
    vectors = spectrum.vectors[:, setup.operator.shape[0] :].copy()
    if len(vectors):
        products.apply_cholesky_qr(vectors, np.ones(len(vectors)), setup.workers)
    values = np.maximum(spectrum.values, 0)
    return SearchResult(setup, spectrum._replace(values=values, vectors=vectors))


def _search_smallest_triplets(setup: SearchSetup) -> SearchResult:
    column_count, tolerances = setup.operator.shape[1], setup.create_tolerances()
    estimate = estimate_spectrum(setup.apply_signed, column_count, setup.dtype, setup.workers)
    tolerances.update_range(0, -math.sqrt(-estimate.values[-1]))
    matrix = setup.probed.operator.to_sparse()
    transform = InverseGramTransform(matrix, tolerances)
    try:
        spectrum = _run_search(setup, transform, column_count)
    except ShiftRequiredError:
        return _search_smallest_squares(setup, matrix, estimate)
    values = -np.sqrt(np.maximum(spectrum.values**2 - transform.delta**2, 0))
    return SearchResult(setup, spectrum._replace(values=values), preconditioner=transform.apply)


def _search_smallest_squares(setup: SearchSetup, matrix: Any, estimate: RitzPairs) -> SearchResult:
    """Search ``-A^H A``, which loses no accuracy if ``A`` is well conditioned."""
    tolerances, negated_gram = setup.create_tolerances(2), -(matrix.T.conj() @ matrix).tocsr()
    tolerances.update_range(0, estimate.values[-1])
    transform = ShiftInvertTransform(negated_gram, None, setup.apply_signed, tolerances, estimate)
    transform.is_one_sided = False
    return SearchResult(setup, _run_search(setup, transform, matrix.shape[1]).with_negated_roots())


def _create_transform(setup: SearchSetup, apply: Callable[[Array], Array]) -> ShiftInvertTransform:
    matrix, tolerances = setup.hermitian_matrix, setup.create_tolerances()
    estimate = estimate_spectrum(apply, matrix.shape[0], setup.dtype, setup.workers)
    tolerances.update_range(estimate.values[0], estimate.values[-1])
    return ShiftInvertTransform(matrix, setup.cholesky, apply, tolerances, estimate)


def _run_search(
    setup: SearchSetup, transform: ShiftInvertTransform | InverseGramTransform, order: int
) -> Spectrum:
    costs = CostModel(transform.estimate_cost, order, setup.dtype)
    criteria = setup.create_criteria(_PRECISION)
    return LanczosSearch(transform, criteria, costs, False, setup.workers).run(setup.block_size)
