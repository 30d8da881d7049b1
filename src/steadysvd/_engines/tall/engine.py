"""The tall engine.

A summary of the rows gives ``S`` and ``V``. The next pass forms ``A V / S`` and measures what the
convention needs of it. The last multiplies that by one small matrix, which restores
orthogonality, applies the convention's rotations and supplies the null columns.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from steadysvd._convention.pivoted_basis import limit_margins
from steadysvd._core.factors import Factors, Scales, is_wide
from steadysvd._core.options import Options
from steadysvd._core.orthogonalization import invert_gram_factor
from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Candidate, Context, Outputs
from steadysvd._core.results import CLUSTER, Diagnostics
from steadysvd._core.row_blocks import RowBlocks, as_row_blocks
from steadysvd._core.tolerances import (
    REFINEMENT_SCALE,
    REORTHOGONALIZATION_THRESHOLD,
    SCALE_FACTOR,
    TAIL_THRESHOLD,
)
from steadysvd._core.validation import NonFiniteError, check_representable
from steadysvd._engines.tall.null_columns import (
    HEAD_ROWS_PER_COLUMN,
    LongColumns,
    NullColumns,
    complete_columns,
)
from steadysvd._engines.tall.row_summary import summarize_rows
from steadysvd._kernels.convention import compute_column_scores
from steadysvd._kernels.scales import zero_null_values
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype, get_real_dtype
from steadysvd._utils.memory import check_memory

#: A larger matrix with a few dominant rows is too large to pass to the dense engines, which
#: could refine it. It is solved to ``EPSILON * S[0]``.
_MAX_REFINED_ENTRIES = 1 << 27
#: One Cholesky step restores orthogonality if the Gram matrix is this close to the identity.
_MAX_GRAM_ERROR = 0.5


def iter_candidates(problem: Problem, a: Any, context: Context) -> Iterator[Candidate]:
    options, wide = problem.options, is_wide(problem.shape)
    has_long_vectors = problem.operation == "svd"
    out = None if wide or problem.storage == "dask" else context.out
    if has_long_vectors and options.energy is None:
        _check_result_memory(problem, options.k or min(a.shape), out)
    factors, scales = _solve_summary(problem, a, context)
    values = factors.values[0]
    count = options.count_components(values)
    rows = as_row_blocks(a.T if wide else a, options.workers)
    if problem.operation != "right_vectors" and len(scales.components):
        is_refinable = math.prod(a.shape) <= _MAX_REFINED_ENTRIES
        if not _measure_row_scaling(problem, rows, values, count, scales) and is_refinable:
            return
    one_sided = Factors.from_one_side(factors.short_vectors, factors.values)

    def build_short_outputs(diagnostics: Diagnostics) -> Outputs:
        S = values[:count].astype(get_real_dtype(problem.dtype))
        Vh = factors.short_vectors[0, :count].astype(problem.dtype) if problem.has_vectors else None
        return Outputs(None, S, Vh)

    if not has_long_vectors:
        yield Candidate(one_sided, count, scales, problem.thresholds, build_short_outputs)
        return
    _check_result_memory(problem, count, out)
    long = _LongVectors(problem, rows, factors, scales, count, out)
    if not long.compute_approximation():
        return

    def build_outputs(diagnostics: Diagnostics) -> Outputs:
        _, S, short, _ = build_short_outputs(diagnostics)
        columns = long.finalize_columns(diagnostics)
        return Outputs(short.T, S, columns.T) if wide else Outputs(columns, S, short)

    yield Candidate(one_sided, count, scales, problem.thresholds, build_outputs, long.scores)


def _solve_summary(problem: Problem, a: Any, context: Context) -> tuple[Factors, Scales]:
    """Decompose a small matrix with the singular values and the short vectors of ``a``."""
    options, wide = problem.options, is_wide(problem.shape)
    check_memory(64 * min(a.shape) ** 2, "the decomposition", "ask for few components with k")
    try:
        factor = summarize_rows(a.T if wide else a, k=options.k, workers=options.workers).factor
    except NonFiniteError as error:
        raise NonFiniteError("a", error.index[:: -1 if wide else 1], error.value) from None
    summary_problem = Problem(
        "svd" if problem.has_vectors else "svdvals",
        factor.shape,
        get_double_dtype(problem.dtype),
        "dense",
        Options(tau=options.tau, workers=options.workers),
        data_epsilon=problem.input_epsilon,
        summarized_rows=problem.summarized_rows or max(a.shape),
    )
    factors, scales = context.solve_dense(summary_problem, factor)
    check_representable(factors.values, problem.dtype)
    return factors, scales


def _check_result_memory(problem: Problem, count: int, out: Any) -> None:
    if out is None and problem.storage != "dask":
        advice = "pass a memory map as out, or ask for fewer components with k"
        nbytes = max(problem.shape) * count * problem.dtype.itemsize
        check_memory(nbytes, "the decomposition", advice)


def _measure_row_scaling(
    problem: Problem, rows: RowBlocks, values: Array, count: int, scales: Scales
) -> bool:
    """Correct ``scales`` for the row norms, which a summary lacks, where they could matter.

    Returns False if a few rows dominate, so that small components need refinement.
    """
    (row_count, column_count), epsilon = rows.shape, problem.input_epsilon
    if not values[0]:
        return True
    relative = np.append(values / values[0], 0)
    in_tail = relative[:count] < TAIL_THRESHOLD
    max_scale = scales.components[0, :count][in_tail].max(initial=0)
    # Rows whose root mean square norm exceeds this leave every scale nearly as it is.
    min_norm = REFINEMENT_SCALE * max_scale / SCALE_FACTOR * math.sqrt(column_count / row_count)
    has_narrow_gap = (relative[:count] - relative[1 : count + 1]).min() < 8 * epsilon
    if not has_narrow_gap and not in_tail.any():
        return True
    measure = partial(_summarize_row_squares, column_count, values[0])
    if (
        not has_narrow_gap
        and (np.linalg.norm(rows.get_sample_rows() / values[0], axis=1) >= min_norm).all()
    ):
        return True
    squares = rows.reduce_blocks(measure, partial(_merge_row_squares, column_count))
    rms_norm = np.linalg.norm(relative) / math.sqrt(row_count)
    scales.input_noise[0] += 2 * epsilon * (math.sqrt(squares[-1]) - rms_norm)
    return bool(squares[0] >= min_norm**2 * row_count)


def _summarize_row_squares(count: int, unit: float, block: Array) -> Array:
    block = block.astype(get_double_dtype(block.dtype), copy=False) / unit
    return _merge_row_squares(count, np.zeros(1), np.append(0, np.vecdot(block, block).real))


def _merge_row_squares(count: int, first: Array, second: Array) -> Array:
    """Merge two summaries: a sum of squared row norms, then the ``count - 1`` largest ascending."""
    squares = np.sort(np.concatenate([first[1:], second[1:], np.zeros(count)]))
    split = len(squares) - max(count - 1, 1)
    return np.append(first[0] + second[0] + squares[:split].sum(), squares[split:])


class _LongVectors:
    """The long vectors of one matrix, as columns, before and after the convention."""

    def __init__(
        self,
        problem: Problem,
        rows: RowBlocks,
        factors: Factors,
        scales: Scales,
        count: int,
        out: Any,
    ) -> None:
        self._rows, self._count, self._out, self._dtype = rows, count, out, problem.dtype
        self._short, self._thresholds = factors.short_vectors[0], problem.thresholds
        values = factors.values.copy()
        zero_null_values(values, *scales, self._thresholds.noise)
        # The convention needs no null vector, and all of the group that holds the last component.
        tolerance = max(self._thresholds.rtol, scales.input_noise.max(initial=0)) * values[0, 0]
        self._values = values[(values > 0) & (values >= values[0, count - 1] - tolerance)]
        self._original_short = self._short[: len(self._values)].copy()
        self._column_count = max(len(self._values), count)
        self._scales = scales.components[0] if len(scales.components) else np.ones(values.shape[1])
        self._null_columns: NullColumns | None = None

    def compute_approximation(self) -> bool:
        """Form ``A V / S`` and measure it. Return False if it cannot be made accurate."""
        values, rank = self._values, len(self._values)
        if rank and values[-1] < np.finfo(np.float64).tiny:
            return False
        weights = np.zeros((self._rows.shape[1], self._column_count), self._short.dtype)
        weights[:, :rank] = adjoint(self._original_short) / values
        self._is_orthogonal = not rank or values[-1] >= REORTHOGONALIZATION_THRESHOLD * values[0]
        self._approximation, measurements = self._rows.map_blocks(
            partial(_multiply_block, weights),
            partial(_measure_block, not self._is_orthogonal),
            self._column_count,
            self._dtype,
            self._out if rank <= self._count else None,
        )
        self.scores, self._normalizer = measurements[:1], np.eye(rank)
        if not self._is_orthogonal:
            gram = measurements[1 : rank + 1, :rank]
            if not np.linalg.norm(gram - np.eye(rank)) < _MAX_GRAM_ERROR:
                return False
            self._normalizer = invert_gram_factor(gram)
        if self._count > rank:
            self._null_columns = complete_columns(self._get_columns(), self._count)
        return self._count <= rank or self._null_columns is not None

    def _get_columns(self) -> LongColumns:
        rows, normalizer = self._approximation, np.zeros((self._column_count, len(self._values)))
        normalizer = normalizer.astype(self._short.dtype)
        normalizer[: len(self._values)] = self._normalizer

        def compute_squared_norms(matrix: Array) -> Array:
            transform = partial(_compute_squared_norms, normalizer @ matrix)
            return np.asarray(rows.map_blocks(transform, None, 1, np.dtype(float), None)[0].array)[
                :, 0
            ]

        return LongColumns(
            rows.shape[0],
            rows.get_first_rows(HEAD_ROWS_PER_COLUMN * self._count) @ normalizer,
            lambda index: np.asarray(rows.array[index]) @ normalizer,
            compute_squared_norms,
        )

    def finalize_columns(self, diagnostics: Diagnostics) -> Any:
        """Return the columns that match the short vectors as the convention has left them."""
        count, rank, nulls = self._count, len(self._values), self._null_columns
        mixing = np.zeros((self._column_count, count), self._short.dtype)
        rotation = self._original_short @ adjoint(self._short[: min(rank, count)])
        if CLUSTER not in diagnostics.codes:
            rotation = np.eye(*rotation.shape) * np.sign(rotation.diagonal())
        mixing[:rank, :rank] = self._normalizer @ rotation
        transform = partial(_multiply_block, mixing)
        if nulls:
            mixing[:rank, rank:] = self._normalizer @ nulls.coefficients
            gap = self._values[-1] / self._values[0] if rank else 1.0
            min_margin = self._thresholds.tau / 2 * self._scales[max(rank - 1, 0) : rank + 1].max()
            limit_margins(diagnostics[rank:], nulls.pivot_margins * gap, min_margin)
        elif self._is_orthogonal and rank == count and CLUSTER not in diagnostics.codes:
            transform = partial(np.multiply, mixing.diagonal().astype(self._dtype))

        out = self._out
        if out is None and self._column_count == count:
            out = self._approximation.array
        columns = self._approximation.map_blocks(transform, None, count, self._dtype, out)[0].array
        if nulls:
            order = np.argsort(nulls.patch_rows)
            indices, patch = (
                nulls.patch_rows[order],
                np.pad(nulls.patch[order], ((0, 0), (rank, 0))),
            )
            columns[indices] = (columns[indices] + patch).astype(self._dtype)
        return columns


def _multiply_block(matrix: Array, block: Array) -> Array:
    return block.astype(matrix.dtype, copy=False) @ matrix


def _measure_block(has_gram: bool, block: Array) -> Array:
    """Return the columns' scores, above their Gram matrix if that is needed."""
    scores = compute_column_scores(block)[None]
    return np.vstack([scores, adjoint(block) @ block]) if has_gram else scores


def _compute_squared_norms(matrix: Array, block: Array) -> Array:
    product = _multiply_block(matrix, block)
    return np.vecdot(product, product).real[:, None]
