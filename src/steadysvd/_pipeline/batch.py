"""Execute a plan on dense matrices in memory, one or millions, chunk by chunk.

A chunk stays in cache from the engine to the convention, and bounds each thread's memory.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache

import numpy as np

from steadysvd._convention.canonical import apply_convention
from steadysvd._core.factors import UNIT_SCALES, Factors, is_wide
from steadysvd._core.problem import ExecutionInfo, Problem
from steadysvd._core.results import (
    Diagnostics,
    Solution,
    allocate_diagnostics,
    reshape_diagnostics,
)
from steadysvd._core.validation import check_finite, check_representable
from steadysvd._engines import cholesky
from steadysvd._kernels.hermitian import reverse_components
from steadysvd._kernels.scales import zero_null_values
from steadysvd._kernels.vectors import is_all_finite
from steadysvd._pipeline import cold_start, hermitian, planner
from steadysvd._pipeline.dense import ChunkReport, get_dense_solver
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, as_kernel_array, get_real_dtype, iter_slices
from steadysvd._utils.memory import check_memory

#: An engine holds about three copies of a matrix in double precision.
_WORKSPACE_BYTES_PER_ENTRY = 24


class BatchExecutor:
    """Everything that follows from a problem, worked out once for all calls that share it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._solver = problem, get_dense_solver(problem)
        self.plan, options = self._solver.plan, problem.options
        short, long = sorted(problem.shape[-2:])
        self._batch_size, self._count = math.prod(problem.shape[:-2]), options.k or short
        self._long_count = long if options.full_matrices else self._count
        self._is_hermitian, self._is_wide = problem.is_hermitian, is_wide(problem.shape)
        self._is_one_sided = problem.operation == "right_vectors"
        self._lengths = {
            "svd": (short, long),
            "right_vectors": (problem.shape[-1], 0),
            "eigh": (short, 0),
        }.get(problem.operation, (0, 0))
        is_double = problem.dtype == self._solver.double_dtype
        self._is_in_place = is_double and self._count == short and not self._is_one_sided
        self._is_canonical = problem.has_vectors and problem.is_canonical
        self._has_diagnostics = self._is_canonical and (
            problem.has_diagnostics or problem.is_generalized
        )
        entries = self._count * (self._lengths[0] + 1) + self._long_count * self._lengths[1]
        self._nbytes = self._batch_size * entries * problem.dtype.itemsize
        self._nbytes += _WORKSPACE_BYTES_PER_ENTRY * short * long
        self._advice = "leave out full_matrices" if options.full_matrices else "keep fewer with k"

        first_step = self._solver.steps[0]
        #: The number of the plan's steps that come before the batch engines.
        self.first_step_index = self.plan.steps.index(first_step)
        is_chunked = self._batch_size > self.plan.chunk_size
        # The partial solver uses SciPy's BLAS, whose threads would compete with NumPy's.
        self._limits_blas = first_step.is_partial or (
            first_step.engine in ("gram", "lapack") and (is_chunked or options.workers == 1)
        )
        self._is_direct = not (is_chunked or self._limits_blas)
        self._may_skip_compilation = planner.may_skip_compilation(problem)
        self._plain_info = self._summarize_reports([])

    def solve(self, a: Array, b: Array | None = None) -> Solution:
        """Decompose each matrix of ``a``. ``b`` is Hermitian, and broadcasts to the same shape."""
        may_skip_compilation = cold_start.remaining_call_count > 0 and self._may_skip_compilation
        if may_skip_compilation and (solution := cold_start.solve_uncompiled(self.problem, a)):
            return solution
        return self._build_solution(*self.solve_flat(a, b))

    def solve_flat(
        self, a: Array, b: Array | None = None
    ) -> tuple[Factors, Diagnostics | None, ExecutionInfo]:
        """Do as :meth:`solve`, but return a flat batch that ``energy`` has not truncated."""
        problem, options = self.problem, self.problem.options
        check_memory(self._nbytes, "the decomposition", self._advice)
        out = Factors.empty(
            self._batch_size, self._count, *self._lengths, problem.dtype, self._long_count
        )
        diagnostics = None
        if self._has_diagnostics:
            diagnostics = allocate_diagnostics(out.values.shape, options.tau, out.values.dtype)
        if options.energy is not None:  # the count must not depend on rounding to float32
            out = out._replace(values=np.empty(out.values.shape))

        info = self._plain_info
        if not a.size:
            out.long_vectors[:] = np.eye(*out.long_vectors.shape[1:])
        elif self._is_direct and b is None:
            chunk = a.reshape(self._batch_size, *a.shape[-2:])
            report = self._process_chunk(a, chunk, None, 0, out, diagnostics)
            if report.unconverged_indices or report.refined_count:
                info = self._summarize_reports([report])
        else:
            info = self._summarize_reports(self._process_chunks(a, b, out, diagnostics))
        return out, diagnostics, info

    def _process_chunks(
        self, a: Array, b: Array | None, out: Factors, diagnostics: Diagnostics | None
    ) -> list[ChunkReport]:
        shape, double_dtype = self.problem.shape, self._solver.double_dtype
        read_a = _create_chunk_reader(a, shape)
        read_b = None if b is None else _create_chunk_reader(b, shape)

        def process_slice(chunk_slice: slice) -> ChunkReport:
            chunk, lower = read_a(chunk_slice), None
            if b is not None and read_b:
                pair = [as_kernel_array(x, double_dtype) for x in (chunk, read_b(chunk_slice))]
                lower, chunk, is_reduced = cholesky.reduce_to_standard(*pair)
                if not is_reduced:
                    raise hermitian.create_reduction_error(b)
                position = chunk_slice.start, shape[:-2] if b.ndim > 2 else ()
                hermitian.check_nonsingular(pair[1], lower, self.problem.dtype, *position)
            outputs = out.select_matrices(chunk_slice), diagnostics and diagnostics[chunk_slice]
            report = self._process_chunk(a, chunk, lower, chunk_slice.start, *outputs)
            return report._replace(scales=UNIT_SCALES)  # which would otherwise stay in memory

        if self._is_direct:
            return [process_slice(slice(0, self._batch_size))]
        with parallel.limit_blas_threads() if self._limits_blas else nullcontext():
            chunk_slices = iter_slices(self._batch_size, self.plan.chunk_size)
            workers = self.problem.options.workers
            return parallel.map_threads(process_slice, chunk_slices, workers, "decomposing")

    def _process_chunk(
        self,
        a: Array,
        chunk: Array,
        lower: Array | None,
        first_index: int,
        out: Factors,
        diagnostics: Diagnostics | None,
    ) -> ChunkReport:
        """Solve matrices ``first_index`` onwards. ``lower`` is the Cholesky factor of their b."""
        problem, solver = self.problem, self._solver
        chunk, nonfinite_indices = as_kernel_array(chunk, solver.double_dtype), None
        if not is_all_finite(chunk):
            chunk, nonfinite_indices = self._clear_nonfinite(a, chunk)
        if self._is_hermitian and lower is None:
            chunk = hermitian.symmetrize_chunk(chunk, problem.dtype, "a", first_index, a.shape[:-2])
        work = out if self._is_in_place else solver.allocate_factors(len(chunk))
        report = solver.solve_chunk(chunk, work)
        if nonfinite_indices is not None:
            for field in work:
                field[nonfinite_indices] = np.nan

        if self._is_one_sided:
            right_vectors = work.long_vectors if self._is_wide else work.short_vectors
            work = Factors.from_one_side(right_vectors, work.values)
        if self._is_canonical:
            rule = report.scales, solver.thresholds, diagnostics, self._is_hermitian
            apply_convention(work, self._long_count, *rule)
        elif not self._is_hermitian and len(report.scales.components):
            zero_null_values(work.values, *report.scales, solver.thresholds.noise)
        if lower is not None and problem.has_vectors:
            cholesky.back_transform(lower, work.short_vectors)
            if diagnostics:
                hermitian.orient_generalized_vectors(work, report.scales, diagnostics)
        if not self._is_in_place:
            out.assign_matrices(work.select_components(self._count) if problem.options.k else work)
        if self._is_hermitian:
            reverse_components(out.values, out.short_vectors)
        return report

    def _clear_nonfinite(self, a: Array, chunk: Array) -> tuple[Array, Array]:
        """Raise, or return the chunk with its non-finite matrices zeroed and their indices."""
        if self.problem.options.nonfinite == "raise":
            check_finite(a)
            check_representable(chunk.view(np.float64), self.problem.dtype)
        is_finite = np.isfinite(chunk).all(axis=(1, 2))
        return np.where(is_finite[:, None, None], chunk, 0), np.flatnonzero(~is_finite)

    def _summarize_reports(self, reports: list[ChunkReport]) -> ExecutionInfo:
        counts = [0] * len(self.plan.steps)
        counts[self.first_step_index] = self._batch_size
        for report in reports:
            for index, indices in enumerate(report.unconverged_indices, self.first_step_index):
                counts[index] -= len(indices)
                counts[index + 1] += len(indices)
        refined_count = sum(report.refined_count for report in reports)
        return ExecutionInfo(self.plan, tuple(counts), refined_count)

    def _build_solution(
        self, out: Factors, diagnostics: Diagnostics | None, info: ExecutionInfo
    ) -> Solution:
        problem = self.problem
        if problem.options.energy is not None:
            count = problem.options.count_components(np.nan_to_num(out.values))
            short, values, long = out.select_components(count)
            out = Factors(short.copy(), values.astype(get_real_dtype(short.dtype)), long.copy())
            diagnostics = diagnostics and diagnostics[:, :count]
        short, values, long = out.unflatten_batch(problem.shape[:-2])
        if diagnostics and len(problem.shape) != 3:
            diagnostics = reshape_diagnostics(diagnostics, values.shape)
        if problem.operation == "svd":
            U, Vh = (short.mT, long) if self._is_wide else (long.mT, short)
            return Solution(U, values, Vh, None, diagnostics, info)
        eigenvectors = short.mT if problem.operation == "eigh" else None
        right_vectors = short if self._is_one_sided else None
        return Solution(eigenvectors, values, right_vectors, None, diagnostics, info)


get_batch_executor = lru_cache(maxsize=256)(BatchExecutor)


def _create_chunk_reader(a: Array, shape: tuple[int, ...]) -> Callable[[slice], Array]:
    """Index a batch as if it were flat, without the copy that flattening might take."""
    a = a if a.shape == shape else np.broadcast_to(a, shape)
    try:
        return a.reshape((-1, *shape[-2:]), copy=False).__getitem__
    except ValueError:
        return lambda part: a[np.unravel_index(np.arange(part.start, part.stop), shape[:-2])]
