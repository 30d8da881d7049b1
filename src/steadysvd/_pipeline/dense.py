"""One chunk of dense matrices: each engine of a plan in turn, then scales and refinement."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from steadysvd._core.factors import UNIT_SCALES, Factors, Scales, is_wide
from steadysvd._core.problem import Problem, Step
from steadysvd._core.protocols import BatchEngine
from steadysvd._core.tolerances import REFINEMENT_SCALE, TAIL_THRESHOLD
from steadysvd._core.validation import check_representable
from steadysvd._engines import compiled, lapack, refinement
from steadysvd._engines.gram import values as gram_values
from steadysvd._engines.gram import vectors as gram_vectors
from steadysvd._engines.gram.spectrum import get_long_rows
from steadysvd._kernels.scales import compute_scales, has_any_tail
from steadysvd._pipeline.planner import MATRIX_ENGINES, create_plan
from steadysvd._utils.arrays import Array, as_kernel_array, get_double_dtype

_SVD_ENGINES: dict[str, BatchEngine] = {
    "jacobi": compiled.solve_svd_by_jacobi,
    "qr": compiled.solve_svd_by_qr,
    "gram": gram_vectors.solve_svd,
    "lapack": lapack.solve_svd,
}
_SVDVALS_ENGINES = _SVD_ENGINES | {"gram": gram_values.solve_svdvals}
_EIGH_ENGINES: dict[str, BatchEngine] = {
    "jacobi": compiled.solve_eigh_by_jacobi,
    "qr": compiled.solve_eigh_by_qr,
    "lapack": lapack.solve_eigh,
}


class ChunkReport(NamedTuple):
    scales: Scales
    #: For each engine that left matrices to the next, their indices in the chunk.
    unconverged_indices: Sequence[Array] = ()
    refined_count: int = 0


_PLAIN_REPORT = ChunkReport(UNIT_SCALES)


class DenseSolver:
    """The batch engines of one problem's plan."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.plan = problem, create_plan(problem)
        self.steps = [step for step in self.plan.steps if step.engine not in MATRIX_ENGINES]
        self._engines = [_get_engine(step, problem) for step in self.steps]
        self.thresholds, self._input_epsilon = problem.thresholds, problem.input_epsilon
        self.double_dtype = get_double_dtype(problem.dtype)
        # Otherwise a chunk whose values are all above the tail has full rank and cannot overflow.
        self._needs_scales = (
            problem.dtype != self.double_dtype
            or self._input_epsilon > 0
            or self.thresholds.noise >= TAIL_THRESHOLD
        )
        short, long = sorted(problem.shape[-2:])
        self._long_count = long if problem.options.full_matrices else short
        self._lengths = (short, 0 if problem.is_hermitian else long)
        if not problem.has_vectors:
            self._lengths = 0, 0

    def allocate_factors(self, batch_size: int) -> Factors:
        """Return uninitialised factors for every component, in double precision."""
        count = min(self.problem.shape[-2:])
        return Factors.empty(batch_size, count, *self._lengths, self.double_dtype, self._long_count)

    def solve_chunk(self, chunk: Array, factors: Factors) -> ChunkReport:
        """Fill ``factors`` with components that are each accurate at their own scale."""
        indices = self._engines[0](chunk, factors)
        unconverged = [] if indices is None else self._run_fallbacks(chunk, factors, indices)
        if not self._needs_scales and (
            not has_any_tail(factors.values)
            or (not unconverged and self._are_final_values(factors.values))
        ):
            return ChunkReport(UNIT_SCALES, unconverged) if unconverged else _PLAIN_REPORT
        check_representable(factors.values, self.problem.dtype)
        scales, is_badly_scaled = self._compute_scales(chunk, factors)
        if not is_badly_scaled:
            return ChunkReport(scales, unconverged)
        indices = self._find_unresolved(factors.values, scales, unconverged)
        self._refine_subset(chunk, factors, scales, indices)
        return ChunkReport(scales, unconverged, len(indices))

    def refine_given(self, batch: Array, factors: Factors) -> Scales:
        """Return the scales of another solver's factors, refining those in place if need be."""
        scales, _ = self._compute_scales(batch, factors)
        indices = self._find_unresolved(factors.values, scales, [np.arange(len(batch))])
        self._refine_subset(batch, factors, scales, indices)
        return scales

    def _are_final_values(self, values: Array) -> bool:
        """Return whether a batch's singular values are accurate, and none could be null."""
        is_exact = self.problem.operation == "svdvals" and self.steps[0].engine == "jacobi"
        if not is_exact or len(values) == 1:
            return False
        return bool((values[:, -1] > self.thresholds.noise * values[:, 0]).all())

    def _run_fallbacks(self, chunk: Array, factors: Factors, indices: Array) -> list[Array]:
        unconverged = []
        for engine in self._engines[1:]:
            if not len(indices):
                break
            unconverged.append(indices)
            if len(indices) == len(chunk):
                remaining = engine(chunk, factors)
            else:
                subset = factors.select_matrices(indices)
                remaining = engine(chunk[indices], subset)
                factors.assign_matrices(subset, indices)
            indices = indices[:0] if remaining is None else indices[remaining]
        return unconverged

    def _compute_scales(self, chunk: Array, factors: Factors) -> tuple[Scales, bool]:
        problem, (right, values, left) = self.problem, factors
        if is_wide(chunk.shape):
            left, right = right, left
        is_one_sided = problem.operation == "right_vectors" or problem.summarized_rows is not None
        row_count = (problem.summarized_rows or chunk.shape[1]) if is_one_sided else 0
        scales = Scales(np.empty(values.shape), np.empty(len(values)))
        uses_rows = not (is_one_sided or problem.is_hermitian)
        arguments = chunk, right, values, left, uses_rows, row_count, self._input_epsilon
        return scales, compute_scales(*arguments, *scales)

    def _find_unresolved(self, values: Array, scales: Scales, unconverged: list[Array]) -> Array:
        """Return the matrices in which errors of ``EPSILON * S[0]`` could change the result."""
        is_coarse = scales.components < REFINEMENT_SCALE
        if self.problem.is_hermitian:
            return _find_rows(is_coarse)
        is_jacobi = self.steps[0].engine == "jacobi"
        if is_jacobi and self.problem.has_vectors and not unconverged:
            return np.empty(0, np.intp)
        # A value between these two thresholds is rank only because of its scale.
        threshold = np.maximum(scales.input_noise, self.thresholds.noise)[:, None] * values[:, :1]
        is_borderline = (scales.components * threshold < values) & (values <= threshold)
        is_exact = np.full((len(values), 1), is_jacobi)
        if unconverged:
            is_exact[unconverged[0]] = False
        # Without vectors the scales are only lower bounds, even after Jacobi's method.
        lacks_scales = is_borderline & (not self.problem.has_vectors)
        return _find_rows(((is_coarse | is_borderline) & ~is_exact) | lacks_scales)

    def _refine_subset(
        self, chunk: Array, factors: Factors, scales: Scales, indices: Array
    ) -> None:
        if not len(indices):
            return
        problem, batch, subset = self.problem, chunk[indices], factors.select_matrices(indices)
        if not problem.has_vectors:
            with_vectors = problem._replace(
                operation="eigh" if problem.is_hermitian else "svd",
                options=problem.options._replace(k=None),
            )
            subset, _ = solve_dense(with_vectors, batch)
            factors.values[indices] = subset.values
        else:
            thin = subset.select_components(subset.values.shape[1])
            if problem.is_hermitian:
                thin.assign_matrices(refinement.refine_eigh(batch, *thin[:2]))
            else:
                rows, min_scales = get_long_rows(batch), scales.components[indices].min(axis=1)
                thin.assign_matrices(refinement.refine_svd(rows, *thin[:2], min_scales))
            factors.assign_matrices(subset, indices)
        scales.components[indices] = self._compute_scales(batch, subset)[0].components


def _find_rows(mask: Array) -> Array:
    """Return the rows that have a true entry. ``any(axis=1)`` is slow on short rows."""
    return np.unique(np.flatnonzero(mask) // mask.shape[1])


def _get_engine(step: Step, problem: Problem) -> BatchEngine:
    if step.is_partial:
        return partial(
            gram_vectors.solve_leading_svd,
            count=problem.options.k or 0,
            has_long_vectors=problem.operation == "svd" or is_wide(problem.shape),
        )
    if problem.is_hermitian:
        return _EIGH_ENGINES[step.engine]
    return (_SVD_ENGINES if problem.has_vectors else _SVDVALS_ENGINES)[step.engine]


# Planning takes longer than solving a small matrix does.
get_dense_solver = lru_cache(maxsize=256)(DenseSolver)


def solve_dense(problem: Problem, a: Array) -> tuple[Factors, Scales]:
    """Return all components of each matrix of a finite array, without the convention."""
    solver = get_dense_solver(problem)
    batch = as_kernel_array(a, solver.double_dtype).reshape(-1, *a.shape[-2:])
    factors = solver.allocate_factors(len(batch))
    return factors, solver.solve_chunk(batch, factors).scales
