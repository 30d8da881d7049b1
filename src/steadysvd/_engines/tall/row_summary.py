"""Many rows reduced to a small factor that has the same singular values and right vectors.

One pass forms the Gram matrix. With its columns scaled to unit norm, that is as accurate as a
QR decomposition if it is well conditioned. If not, its eigenvectors serve as a preconditioner,
and a second pass forms the Gram matrix of the preconditioned rows, which is. For a very long
array, a sample of the rows can supply the preconditioner and save the first pass.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.tolerances import GRAM_RCOND
from steadysvd._core.validation import check_representable
from steadysvd._engines.gram import spectrum
from steadysvd._engines.tall.sparse_chunks import (
    RowSource,
    SparseChunks,
    compute_sparse_moments,
    create_row_source,
)
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, DType, adjoint, get_double_dtype

#: Up to this many entries, a QR decomposition is quicker than setting up a pass.
_MAX_DIRECT_ENTRIES = 1 << 13
#: Up to this many entries, a pass takes less time than waking a second thread.
_MAX_SERIAL_ENTRIES = 1 << 17
#: A sample of this many rows for each column is tried as a preconditioner, if it is so small a
#: fraction of the rows that a failure costs little.
_SAMPLE_ROWS_PER_COLUMN, _MIN_SAMPLE_STRIDE = 8, 100
#: Sums of squares in this range have lost nothing to overflow or underflow.
_SAFE_SQUARE_RANGE = 1e-200, 1e200
#: The first pass cannot resolve singular values under this fraction of the largest.
_GRAM_FLOOR = 1e-7


class RowSummary(NamedTuple):
    """``factor^H factor`` equals ``(A - mean)^H W (A - mean)``, with row weights in ``W``.

    ``mean`` is zero unless the rows were centred. ``remainder`` is the rounding error of ``mean``,
    which matters when merging rows that lie far from the origin.
    """

    row_count: int
    total_weight: float
    mean: Array
    remainder: Array
    factor: Array

    def merge(self, other: "RowSummary") -> "RowSummary":
        """Return the summary of both sets of rows."""
        parts = self, other
        weights = np.array([part.total_weight for part in parts])
        shift, total_weight = parts[weights.argmax()].mean, float(weights.sum())
        offsets = np.array([(part.mean - shift) + part.remainder for part in parts])
        offset = weights / (total_weight or 1) @ offsets
        between = np.sqrt(weights)[:, None] * (offsets - offset)
        rows = np.vstack([self.factor, other.factor, between[between.any(axis=1)]])
        mean = _add_exactly(shift, offset)
        return RowSummary(self.row_count + other.row_count, total_weight, *mean, _reduce_rows(rows))

    def scale_weights(self, multiplier: float) -> "RowSummary":
        """Return the summary with every row's weight multiplied by ``multiplier``."""
        factor = self.factor * math.sqrt(multiplier)
        return self._replace(total_weight=self.total_weight * multiplier, factor=factor)


def summarize_rows(
    a: Any,
    *,
    centred: bool = False,
    weights: Array | None = None,
    k: int | None = None,
    is_standardized: bool = False,
    rcond: float = GRAM_RCOND,
    workers: int | None = None,
) -> RowSummary:
    """Summarise a dense, sparse or Dask matrix, or a tuple of them stacked horizontally.

    With ``k``, only the leading ``k`` components need be accurate: those of the columns as they
    are or, if ``is_standardized``, scaled to unit norm. Values down to ``rcond`` times the
    largest are taken from one pass, with a relative error of about ``EPSILON / rcond**2``.
    ``weights`` are finite and not negative; if ``centred``, they are positive.
    """
    parts = a if isinstance(a, tuple) else (a,)
    if sum(math.prod(part.shape) for part in parts) <= _MAX_SERIAL_ENTRIES:
        workers = 1
    rows = create_row_source(parts if weights is None else (*parts, weights[:, None]), workers)
    row_count, column_count = rows.shape[0], rows.shape[1] - (weights is not None)
    if row_count * column_count <= _MAX_DIRECT_ENTRIES or row_count <= column_count:
        return _summarize_directly(rows, centred, weights)

    sample = rows.get_sample_rows()[:, :column_count]
    dtype = get_double_dtype(sample.dtype)
    shift = _centre_rows(sample.astype(dtype))[0] if centred else None
    total_weight = row_count if weights is None else float(weights.sum())
    transform = _RowTransform(dtype, total_weight, weights is not None, shift)
    if k is None and (
        result := _summarize_with_sampled_preconditioner(parts, rows, transform, rcond)
    ):
        offset, factor = result
    else:
        transform, offset, gram = _run_first_pass(rows, transform)
        factor = _compute_factor(rows, transform, offset, gram, k, is_standardized, rcond)
    if transform.column_scales is not None:
        with np.errstate(over="ignore"):
            offset, factor = offset * transform.column_scales, factor * transform.column_scales
    check_representable(np.abs(factor), dtype)
    shift = np.zeros_like(offset) if transform.shift is None else transform.shift
    return RowSummary(row_count, total_weight, *_add_exactly(shift, offset), factor)


def _add_exactly(shift: Array, offset: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error."""
    total = shift + offset
    return total, offset - (total - shift)


def _reduce_rows(rows: Array) -> Array:
    """Return a factor of the rows: the rows themselves, until there are enough to repay a QR."""
    factor: Any = np.linalg.qr(rows, mode="r") if len(rows) > 2 * rows.shape[1] else rows
    check_representable(np.abs(factor), factor.dtype)
    return factor


def _centre_rows(rows: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Return the mean row, exact where a column is constant, and the rows minus that."""
    fractions = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()
    with np.errstate(all="ignore"):
        mean = rows[0] + np.einsum("i,ij->j", fractions, rows - rows[0])
        return mean, rows - mean


def _summarize_directly(rows: RowSource, centred: bool, weights: Array | None) -> RowSummary:
    block = rows.get_first_rows(rows.shape[0])
    if not np.isfinite(block).all():
        rows.check_finite()
    block = (block if weights is None else block[:, :-1]).astype(get_double_dtype(block.dtype))
    shift = offset = np.zeros(block.shape[1], block.dtype)
    if centred and len(block):
        shift, block = _centre_rows(block, weights)
        offset, block = _centre_rows(block, weights)
    total_weight = len(block) if weights is None else float(weights.sum())
    if weights is not None:
        with np.errstate(over="ignore"):
            block *= np.sqrt(weights)[:, None]
    return RowSummary(len(block), total_weight, *_add_exactly(shift, offset), _reduce_rows(block))


class _RowTransform(NamedTuple):
    """The coordinates of a pass: ``sqrt(weights) * (rows - shift) / column_scales @ axes``."""

    dtype: DType
    total_weight: float
    #: The last column of each block holds the weights.
    is_weighted: bool
    shift: Array | None
    column_scales: Array | None = None
    axes: Array | None = None

    def apply(self, block: Array) -> tuple[Array, Array]:
        """Return the transformed block, and the square roots of its weights."""
        roots = np.ones(len(block), self.dtype)
        if self.is_weighted:
            block, roots = block[:, :-1], np.sqrt(block[:, -1])
        block = block.astype(self.dtype, copy=False) if self.shift is None else block - self.shift
        if self.column_scales is not None:
            block = block / self.column_scales
        if self.is_weighted:
            block = block * roots[:, None]
        return block if self.axes is None else block @ self.axes, roots


def _compute_block_moments(transform: _RowTransform, block: Array) -> Array:
    """Return the Gram matrix, and under it the column sums if the rows are being centred."""
    block, roots = transform.apply(block)
    moments = np.zeros((block.shape[1] + 1, block.shape[1]), block.dtype)
    np.matmul(adjoint(block), block, out=moments[:-1])
    if transform.shift is not None:
        np.matmul(roots, block, out=moments[-1])
    return moments


def _compute_block_maxima(transform: _RowTransform, columns: Array, block: Array) -> Array:
    shift = None if transform.shift is None else transform.shift[columns]
    selected = block[:, np.append(columns, -1) if transform.is_weighted else columns]
    return np.abs(transform._replace(shift=shift).apply(selected)[0]).max(axis=0, initial=0)


def _compute_moments(rows: RowSource, transform: _RowTransform) -> tuple[Array, Array]:
    """Return the mean in the transformed coordinates, and the Gram matrix about it."""
    is_shift_only = transform.column_scales is None and transform.axes is None
    if isinstance(rows, SparseChunks) and len(rows.parts) == 1 and is_shift_only:
        moments = rows.reduce_chunks(partial(compute_sparse_moments, transform.shift))
    else:
        moments = rows.reduce_blocks(partial(_compute_block_moments, transform))
    with np.errstate(all="ignore"):
        offset = moments[-1] / transform.total_weight
        return offset, moments[:-1] - np.outer(offset.conj(), moments[-1])


def _summarize_with_sampled_preconditioner(
    parts: tuple[Any, ...], rows: RowSource, transform: _RowTransform, rcond: float
) -> tuple[Array, Array] | None:
    """Return the mean's offset and the factor from one pass, if a sample is ill-conditioned.

    Returns None if two passes are as quick, or if the sample proves not to be representative.
    """
    stride = rows.shape[0] // (_SAMPLE_ROWS_PER_COLUMN * rows.shape[1])
    is_in_memory = all(isinstance(part, np.ndarray) for part in parts)
    if stride < _MIN_SAMPLE_STRIDE or transform.is_weighted or not is_in_memory:
        return None
    # BLAS threads woken here would spin through the pass that follows, and halve its speed.
    with np.errstate(all="ignore"), parallel.limit_blas_threads():
        sample, _ = transform.apply(np.hstack([part[::stride] for part in parts]))
        sample = sample if transform.shift is None else sample - sample.mean(axis=0)
        gram = adjoint(sample) @ sample
        squares, (minimum, maximum) = gram.diagonal().real, _SAFE_SQUARE_RANGE
        if not minimum < squares.min() <= squares.max() < maximum:
            return None
        norms = np.sqrt(squares)
        if _is_well_conditioned(cosines := gram / norms / norms[:, None], rcond):
            return None
        values, vectors = _compute_ascending_spectrum(cosines)
    if values[0] < _GRAM_FLOOR * values[-1] or np.median(values) > rcond * values[-1]:
        return None

    axes = vectors / values / norms[:, None]
    offset, gram = _compute_moments(rows, transform._replace(axes=axes))
    if not (np.isfinite(gram).all() and _is_well_conditioned(gram, GRAM_RCOND)):
        return None
    if (transform.total_weight * abs(offset) ** 2 > gram.diagonal().real).any():
        return None
    inverse_axes = values[:, None] * adjoint(vectors) * norms
    return offset @ inverse_axes, (np.linalg.cholesky(gram, upper=True) @ inverse_axes)[::-1]


def _is_well_conditioned(gram: Array, rcond: float) -> bool:
    # A Cholesky factor exists only if every eigenvalue is above the shift.
    return spectrum.compute_shifted_cholesky(gram, -(rcond**2) * np.linalg.norm(gram)) is not None


def _run_first_pass(
    rows: RowSource, transform: _RowTransform
) -> tuple[_RowTransform, Array, Array]:
    """Return the moments, computed again with a better transform if this one loses digits."""
    offset, gram = _compute_moments(rows, transform)
    squares, (minimum, maximum) = gram.diagonal().real, _SAFE_SQUARE_RANGE
    unsafe_columns = np.flatnonzero(~((squares > minimum) & (squares < maximum)))
    if len(unsafe_columns):
        if not np.isfinite(squares).all():
            rows.check_finite()
        statistic = partial(_compute_block_maxima, transform, unsafe_columns)
        maxima = rows.reduce_blocks(statistic, np.maximum)
        check_representable(maxima, transform.dtype)
        if maxima.any():
            scales = np.ones(len(gram))
            scales[unsafe_columns] = np.ldexp(1.0, np.maximum(np.frexp(maxima)[1] - 1, -1000))
            transform = transform._replace(column_scales=scales)
            offset, gram = _compute_moments(rows, transform)
    is_far = transform.total_weight * abs(offset) ** 2 > gram.diagonal().real
    if transform.shift is not None and is_far.any():
        step = offset if transform.column_scales is None else offset * transform.column_scales
        transform = transform._replace(shift=transform.shift + step)
        offset, gram = _compute_moments(rows, transform)
    return transform, offset, gram


def _compute_factor(
    rows: RowSource,
    transform: _RowTransform,
    offset: Array,
    gram: Array,
    k: int | None,
    is_standardized: bool,
    rcond: float,
) -> Array:
    """Return a square factor of the rows, in the transformed coordinates."""
    factor = np.zeros_like(gram)
    nonzero = np.flatnonzero(gram.diagonal().real > 0)
    if not len(nonzero):
        return factor
    gram = gram[np.ix_(nonzero, nonzero)] if len(nonzero) < len(gram) else gram
    norms = np.sqrt(gram.diagonal().real)
    cosines = gram / norms / norms[:, None]

    is_accurate = _is_well_conditioned(cosines, rcond)
    if k and not is_accurate and (is_standardized or transform.column_scales is None):
        eigenvalues = np.linalg.eigvalsh(cosines if is_standardized else gram)
        is_accurate = eigenvalues[-min(k, len(nonzero))] >= rcond**2 * eigenvalues[-1]
    if not is_accurate or (core := spectrum.compute_shifted_cholesky(cosines)) is None:
        values, vectors = _compute_ascending_spectrum(cosines)
        core = values[:, None] * adjoint(vectors)
        if not is_accurate and (small_count := int((values < rcond * values[-1]).sum())):
            values = np.maximum(values, _GRAM_FLOOR * values[-1])
            axes = np.zeros((len(factor), len(nonzero)), factor.dtype)
            axes[nonzero] = vectors / values / norms[:, None]
            inner_gram = _run_second_pass(rows, transform, offset, axes, small_count)
            inner_values, inner_vectors = _compute_ascending_spectrum(inner_gram)
            core = (inner_values[:, None] * adjoint(inner_vectors) * values) @ adjoint(vectors)
        core = core[::-1]
    factor[: len(nonzero), nonzero] = core * norms
    return factor


def _run_second_pass(
    rows: RowSource, transform: _RowTransform, offset: Array, axes: Array, small_count: int
) -> Array:
    """Return the Gram matrix along ``axes``, which is the identity past ``small_count``."""
    if 2 * small_count > axes.shape[1]:
        return _compute_moments(rows, transform._replace(axes=axes))[1]
    small_axes = np.ascontiguousarray(axes[:, :small_count])
    statistic = partial(_compute_block_products, transform, small_axes, offset @ small_axes)
    products = rows.reduce_blocks(statistic)
    gram = np.eye(axes.shape[1], dtype=axes.dtype)
    gram[small_count:, :small_count] = adjoint(axes[:, small_count:]) @ products[small_count:]
    gram[:small_count, :small_count] = products[:small_count]
    return gram  # eigh reads the lower triangle


def _compute_block_products(
    transform: _RowTransform, axes: Array, mean: Array, block: Array
) -> Array:
    """Return the products of the centred coordinates with themselves and with the columns."""
    block, roots = transform.apply(block)
    coordinates = block @ axes - (np.outer(roots, mean) if transform.is_weighted else mean)
    return np.vstack([adjoint(coordinates) @ coordinates, adjoint(block) @ coordinates])


def _compute_ascending_spectrum(gram: Array) -> tuple[Array, Array]:
    """Return ascending singular values, and their vectors as columns."""
    values, rows = spectrum.compute_spectrum(gram)
    return values[::-1], rows[::-1].T
