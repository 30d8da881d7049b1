"""``(X - mean) @ weights`` for any kind of table, with no centred copy and no loss of digits."""

from functools import partial
from typing import Any

import numpy as np

from steadysvd._core.row_blocks import as_row_blocks
from steadysvd._core.validation import get_result_dtype, is_dask, is_sparse, to_dense
from steadysvd._linalg.partial import has_sparse_chunks
from steadysvd._utils.arrays import COMPLEX64, Array
from steadysvd._utils.memory import check_memory
from steadysvd.estimators.columns import ColumnStatistics
from steadysvd.estimators.tables import Table


def project_rows(
    table: Table, columns: ColumnStatistics | None, weights: Array, origin: Any = 0.0
) -> Any:
    """Return ``origin + (rows - columns.mean) @ weights`` in the table's precision.

    The result for a Dask array is lazy. Columns with a large mean are centred before the product.
    The means of the others are subtracted after it, which is cheaper and for them as accurate.
    """
    values, score_count = table.values, weights.shape[1]
    dtype = get_result_dtype(values.dtype)
    dtype = np.promote_types(dtype, COMPLEX64) if weights.dtype.kind == "c" else dtype
    if not values.shape[0]:
        return np.empty((0, score_count), dtype)
    if is_dask(values):
        rows = values if has_sparse_chunks(values) else as_row_blocks(values).array
        project = partial(_project_chunk, table._replace(values=None), (columns, weights, origin))
        chunks = rows.chunks[0], score_count
        return rows.map_blocks(project, chunks=chunks, meta=np.empty((0, 0), dtype))

    nbytes = values.shape[0] * score_count * dtype.itemsize
    check_memory(nbytes, "the scores", "keep fewer components")
    mean = np.zeros(len(weights)) if columns is None else columns.mean
    is_shifted = mean != 0 if columns is None else columns.has_large_mean
    shift = np.where(is_shifted, mean, 0).astype(dtype)
    with np.errstate(all="ignore"):
        offset = (mean - shift) @ weights - origin
        if is_sparse(values):
            scores = (_multiply_sparse(values, shift, weights, is_shifted) - offset).astype(dtype)
            is_finite = np.isfinite(scores).all()
        else:
            project = partial(
                _project_block,
                shift if is_shifted.any() else None,
                np.ascontiguousarray(weights, dtype),
                offset.astype(dtype),
            )
            blocks, nonfinite_count = as_row_blocks(values).map_blocks(
                project, _flag_nonfinite, score_count, dtype, None
            )
            scores, is_finite = blocks.array, not nonfinite_count
    if not is_finite:
        table.require_finite()
        raise ValueError(f"the scores of {table.name} overflow {dtype}: change its units")
    return scores


def _project_block(shift: Array | None, weights: Array, offset: Array, block: Array) -> Array:
    scores = (block.astype(weights.dtype, copy=False) if shift is None else block - shift) @ weights
    scores -= offset
    return scores


def _flag_nonfinite(scores: Array) -> Any:
    """A NaN or infinity in a row reaches all its scores, which are fewer to scan."""
    return int(not np.isfinite(scores).all())


def _multiply_sparse(values: Any, shift: Array, weights: Array, is_shifted: Array) -> Array:
    product = values @ np.where(is_shifted[:, None], 0.0, weights)
    if is_shifted.any():  # such a column has hardly any zeros, so a dense copy is no larger
        product += (to_dense(values[:, is_shifted]) - shift[is_shifted]) @ weights[is_shifted]
    return product


def _project_chunk(labels: Table, arguments: Any, chunk: Array, block_info: Any = None) -> Array:
    rows = range(*block_info[0]["array-location"][0])
    return project_rows(labels._replace(values=chunk, rows=rows), *arguments)
