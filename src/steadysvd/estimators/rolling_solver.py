"""The computation of a rolling PCA: windows are solved in parallel, then aligned in order."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from steadysvd._convention.alignment import (
    AlignmentMetrics,
    AlignmentRule,
    TrackerState,
    align_frames,
)
from steadysvd._core.factors import Factors
from steadysvd._core.options import Options, validate_integer
from steadysvd._core.results import CLUSTER, KIND_MASK, NULL
from steadysvd._core.tolerances import get_noise_epsilon
from steadysvd._core.validation import check_representable
from steadysvd._linalg.partial import compute_right_vectors
from steadysvd._utils import parallel, progress
from steadysvd._utils.arrays import Array, DType, get_real_dtype
from steadysvd._utils.memory import check_memory
from steadysvd.estimators.columns import ColumnStatistics, compute_column_norms
from steadysvd.estimators.tables import Table
from steadysvd.estimators.windows import WindowBlock, WindowLayout, WindowStream

_BLOCKS_PER_THREAD = 4


class RollingState(NamedTuple):
    """All that is needed to continue when more rows arrive."""

    stream: WindowStream
    tracker: TrackerState
    is_scaled: bool
    match: bool


class WindowResults(NamedTuple):
    """The arrays of :class:`RollingPCA` that have a row for each window."""

    components: Array
    singular_values: Array
    explained_variance_ratio: Array
    scores: Array
    overlap: Array
    permutation: Array
    mean: Array
    scale: Array


class _SolvedBlock(NamedTuple):
    block: WindowBlock
    #: What each window's columns were divided by.
    scales: Array
    #: The Frobenius norm of each window.
    norms: Array
    frames: Factors
    flags: Array


def get_result_specs(
    window_count: int, component_count: int, column_count: int, dtype: DType
) -> list[tuple[tuple[int, ...], DType]]:
    """Return the shape and the dtype of each field of :class:`WindowResults`."""
    by_component, by_column = (window_count, component_count), (window_count, column_count)
    real_dtype = get_real_dtype(dtype)
    return [
        ((*by_component, column_count), dtype),
        *((by_component, t) for t in (real_dtype, real_dtype, dtype, real_dtype, np.dtype("i8"))),
        (by_column, dtype),
        (by_column, real_dtype),
    ]


def solve_windows(
    table: Table, state: RollingState, dtype: DType, workers: int | None
) -> tuple[WindowResults, Any]:
    """Return the results and labels of the windows that end in ``table``, and advance ``state``."""
    workers = None if workers is None else validate_integer(workers, "workers")
    layout, offset = state.stream.layout, state.stream.row_count
    component_count = state.tracker.short_vectors.shape[1]
    first, stop = layout.count_windows(offset), layout.count_windows(offset + table.values.shape[0])
    check_memory(
        (stop - first) * (component_count + 2) * (layout.column_count + 5) * dtype.itemsize,
        f"the result for {stop - first:,} windows",
        "ask for fewer components with k, or for fewer windows with step",
    )
    specs = get_result_specs(stop - first, component_count, layout.column_count, dtype)
    out = WindowResults._make(np.empty(*spec) for spec in specs)
    last_row_indices = layout.get_stop(np.arange(first, stop)) - 1

    solve = partial(_solve_block, table, state, get_noise_epsilon(dtype))
    tasks, completed_count = state.stream.iter_block_tasks(table.values), 0
    batch_size = _BLOCKS_PER_THREAD * (workers or parallel.get_core_count())
    with parallel.limit_blas_threads():
        while batch := list(islice(tasks, batch_size)):
            for solved in parallel.map_threads(solve, batch, workers):
                results = _align_block(solved, state)
                check_representable(results.singular_values, dtype)
                for target, source in zip(out, results, strict=True):
                    target[completed_count : completed_count + len(source)] = source
                completed_count += len(results.mean)
            progress.report_progress("windows", completed_count, stop - first)
    return out, last_row_indices if table.rows is None else table.rows[last_row_indices - offset]


def _solve_block(
    table: Table, state: RollingState, data_epsilon: float, task: Callable[[], WindowBlock]
) -> _SolvedBlock:
    layout = state.stream.layout
    with np.errstate(over="ignore", invalid="ignore"):
        block = task()
    if not all(np.isfinite(part).all() for part in block[1:]):
        raise ValueError(
            f"the values of {table.name} are too far apart to subtract: scale them down"
        )
    factors, scales = block.factors, np.ones(block.means.shape)
    if state.is_scaled:
        divisors = _compute_divisors(table, layout, block)
        factors, scales = factors / divisors[:, None], np.where(divisors < np.inf, divisors, 1)
    row_norms = compute_column_norms(factors.reshape(-1, layout.column_count).T)
    norms = compute_column_norms(row_norms.reshape(len(factors), -1).T)
    details = {
        # No window's result may depend on how many others happen to come with it.
        "planned_batch_size": layout.block_size,
        "summarized_rows": layout.get_nominal_row_count(block.first_index),
        "data_epsilon": data_epsilon,
    }
    # Matching may pick any component.
    count = min(factors.shape[1:]) if state.match else state.tracker.short_vectors.shape[1]
    return _SolvedBlock(block, scales, norms, *_compute_axes(factors, count, details))


def _compute_divisors(table: Table, layout: WindowLayout, block: WindowBlock) -> Array:
    """Return each window's standard deviations, with infinity for a constant column."""
    size, factor_rows, column_count = block.factors.shape
    stacked = block.factors.transpose(1, 0, 2).reshape(factor_rows, size * column_count)
    norms = compute_column_norms(stacked).reshape(size, column_count)
    row_counts = layout.get_row_count(block.first_index + np.arange(size))[:, None]
    columns = ColumnStatistics(1, block.means, norms / np.sqrt(row_counts), table.is_single)
    return np.where(columns.is_varying, norms / np.sqrt(row_counts - 1), np.inf)


def _compute_axes(factors: Array, count: int, details: dict[str, Any]) -> tuple[Factors, Array]:
    """Return each window's first ``count`` axes, or all if that splits a cluster, and the flags."""

    def solve(factors: Array, k: int) -> tuple[Factors, Array]:
        solution = compute_right_vectors(factors, Options(k), **details)
        assert solution.diagnostics
        return Factors.from_one_side(solution.Vh, solution.S), solution.diagnostics.flags

    order = min(factors.shape[1:])
    leading, leading_flags = solve(factors, count)
    is_split = leading_flags[:, -1] & KIND_MASK == CLUSTER
    if count == order or not is_split.any():
        return leading, leading_flags
    axes = np.zeros((len(factors), order, factors.shape[2]), factors.dtype)
    frames = Factors.from_one_side(axes, np.zeros(axes.shape[:2]))
    flags = np.full(axes.shape[:2], NULL, np.int8)
    frames.select_components(count).assign_matrices(leading)
    flags[:, :count] = leading_flags
    complete, flags[is_split] = solve(factors[is_split], order)
    frames.assign_matrices(complete, is_split)
    return frames, flags


def _align_block(solved: _SolvedBlock, state: RollingState) -> WindowResults:
    block, scales, norms, frames, flags = solved
    vectors = state.tracker.short_vectors
    out = Factors.empty(len(scales), vectors.shape[1], vectors.shape[2], 0, vectors.dtype)
    metrics = AlignmentMetrics.empty(*out.values.shape)
    align_frames(frames, flags, state.tracker, AlignmentRule(match=state.match), out, metrics)
    axes, values, _ = out
    ratios = np.square(values / np.where(norms > 0, norms, 1)[:, None])
    scores = np.einsum("wkf,wf->wk", axes, (block.last_rows / scales).conj()).conj()
    return WindowResults(
        axes, values, ratios, scores, metrics.overlap, metrics.permutation, block.means, scales
    )
