"""Each column's mean and spread, and how much of that spread round-off could account for."""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from steadysvd._core.tolerances import EPSILON, SINGLE_EPSILON
from steadysvd._core.validation import NonFiniteError, is_sparse
from steadysvd._linalg.partial import (
    RowSummary,
    SparseChunks,
    create_row_source,
    has_sparse_chunks,
    summarize_rows,
)
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd._utils.memory import check_memory
from steadysvd.estimators.tables import Table

#: A column whose mean is this many standard deviations loses a digit unless it is centred first.
_MAX_MEAN_RATIO = 10
#: The relative error of a stored number: of one rounding in single precision, where digits are
#: scarce, and of several in double.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = SINGLE_EPSILON / 2, 4 * EPSILON
#: Norms in this range come from squares that neither overflow nor underflow.
_SAFE_NORM_RANGE = 1e-100, 1e100


class ColumnStatistics(NamedTuple):
    """``norms`` are the 2-norms of the centred columns, exactly 0 for a constant one."""

    #: The number of rows or, if they are weighted, the sum of the weights.
    total_weight: float
    mean: Array
    norms: Array
    is_single: Array

    @classmethod
    def from_summary(cls, summary: RowSummary, is_single: Array) -> Self:
        norms = compute_column_norms(summary.factor)
        return cls(summary.total_weight, summary.mean, norms, is_single)

    @property
    def deviations(self) -> Array:
        return self.norms / math.sqrt(self.total_weight - 1)

    @property
    def has_large_mean(self) -> Array:
        return np.abs(self.mean) / _MAX_MEAN_RATIO > self.norms / math.sqrt(self.total_weight)

    @property
    def is_varying(self) -> Array:
        """Whether a column's values differ by more than their last bits."""
        return self.norms > self._compute_mean_round_off()

    @property
    def data_epsilon(self) -> float:
        """The epsilon behind the convention's ``input_noise``."""
        return SINGLE_EPSILON if self.is_single.all() else 0.0

    def compute_round_off(self, divisors: Array | float) -> Array:
        """Return the norm of the round-off in each column, after division by ``divisors``.

        The convention sees only centred columns of one precision. This bound also covers the
        digits that a large mean has taken, and single-precision columns among double ones.
        """
        bounds = np.hypot(
            self._compute_mean_round_off(), SINGLE_EPSILON * self.is_single * self.norms
        )
        # The largest singular value of a matrix of noise exceeds its columns' norm by this factor.
        growth = 1 + math.sqrt(len(bounds) / self.total_weight)
        return bounds * (self.norms > 0) / divisors * growth

    def _compute_mean_round_off(self) -> Array:
        relative_error = np.where(self.is_single, _SINGLE_ROUNDING, _DOUBLE_ROUNDING)
        return relative_error * math.sqrt(self.total_weight) * np.abs(self.mean)


def compute_column_norms(a: Array) -> Array:
    """Return the 2-norm of each column, without overflow or underflow."""
    a = np.abs(a) if a.dtype.kind == "c" else a
    norms = np.sqrt(np.einsum("ij,ij->j", a, a))
    if norms.size and not _SAFE_NORM_RANGE[0] < norms.min() <= norms.max() < _SAFE_NORM_RANGE[1]:
        is_unsafe = ~_is_in_safe_range(norms)
        with np.errstate(all="ignore"):
            norms[is_unsafe] = np.hypot.reduce(a[:, is_unsafe], axis=0, initial=0)
    return norms


def compute_norm(vector: Array) -> float:
    """Return the 2-norm of a real vector, without overflow or underflow."""
    return math.hypot(*vector.tolist())


def summarize_tables(*tables: Table, centred: bool = True, **options: Any) -> RowSummary:
    """Reduce the tables, side by side, to a small factor. ``options`` go to ``summarize_rows``."""
    parts = tuple(table.values for table in tables)
    row_count, column_count = parts[0].shape[0], sum(part.shape[1] for part in parts)
    check_memory(
        40 * min(row_count, column_count) * column_count,
        f"a full analysis of {row_count:,} rows and {column_count:,} columns",
        "use fewer columns, or ask PCA for a few components",
    )
    try:
        return summarize_rows(parts, centred=centred, **options)
    except NonFiniteError:
        for table in tables:
            table.require_finite()
        raise


def compute_column_statistics(
    table: Table, weights: Array | None = None
) -> ColumnStatistics | None:
    """Return the statistics without forming a factor, or None if the squares are out of range."""
    values = table.values
    total_weight = values.shape[0] if weights is None else float(weights.sum())
    with np.errstate(all="ignore"):
        shift = np.zeros(values.shape[1], get_double_dtype(values.dtype))
        # A mean that proves to be far from the shift costs digits, and becomes the next shift.
        for _ in range(3):
            sums, squares = _sum_moments(values, shift, weights)
            squares, step = squares.real, sums / total_weight
            shift, centred_squares = shift + step, squares - (sums * step.conj()).real
            if (squares <= _MAX_MEAN_RATIO**2 * centred_squares).all():
                norms = np.sqrt(centred_squares)
                is_safe = _is_in_safe_range(norms)
                if not (is_safe.any() and (is_safe | ((squares == 0) & (sums == 0))).all()):
                    return None
                return ColumnStatistics(total_weight, shift, norms, table.is_single)
            if not np.isfinite(squares).all():
                break
    table.require_finite()
    return None


def _is_in_safe_range(norms: Array) -> Array:
    return (norms > _SAFE_NORM_RANGE[0]) & (norms < _SAFE_NORM_RANGE[1])


def _sum_moments(values: Any, shift: Array, weights: Array | None) -> Array:
    """Return the weighted sum, and under it the sum of squares, of each column minus its shift."""
    if is_sparse(values):
        return _sum_sparse_moments(values, shift, weights)
    if has_sparse_chunks(values) and weights is None:
        statistic = partial(_sum_sparse_moments, shift=shift, weights=None)
        return SparseChunks((values,)).reduce_chunks(statistic)
    parts = (values,) if weights is None else (values, weights[:, None])
    statistic = partial(_sum_block_moments, shift if shift.any() else None, weights is not None)
    return create_row_source(parts).reduce_blocks(statistic)


def _sum_block_moments(shift: Array | None, is_weighted: bool, block: Array) -> Array:
    block, weights = (block[:, :-1], block[:, -1]) if is_weighted else (block, np.ones(len(block)))
    dtype = get_double_dtype(block.dtype)
    block = block.astype(dtype, copy=False) if shift is None else block - shift
    weighted_block = block * weights[:, None] if is_weighted else block
    conjugate = block.conj() if dtype.kind == "c" else block
    return np.array([weights @ block, np.einsum("ij,ij->j", conjugate, weighted_block)])


def _sum_sparse_moments(values: Any, shift: Array, weights: Array | None) -> Array:
    weights = np.ones(values.shape[0]) if weights is None else weights

    def sum_columns(entries: Array) -> Array:
        return weights @ type(values)((entries, values.indices, values.indptr), values.shape)

    entries = values.data.astype(shift.dtype, copy=False)
    if not shift.any():
        return np.array([sum_columns(entries), sum_columns(np.square(abs(entries)))])
    entries = entries - shift[values.indices]
    is_full = np.bincount(values.indices, minlength=len(shift)) == len(weights)
    zero_weights = np.where(is_full, 0, weights.sum() - sum_columns(np.ones(len(entries))))
    sums = sum_columns(entries) - zero_weights * shift
    return np.array([sums, sum_columns(abs(entries) ** 2) + zero_weights * abs(shift) ** 2])
