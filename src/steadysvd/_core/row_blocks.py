"""Passes over a matrix one block of rows at a time: in memory, on disk or on a Dask cluster.

A pass computes a statistic of each block and combines the statistics in a fixed order, so the
result does not depend on the number of threads.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from steadysvd._core.validation import (
    as_dask_input,
    as_numeric_array,
    check_finite,
    get_result_dtype,
    is_dask,
    is_sparse,
    to_dense,
)
from steadysvd._utils import parallel, progress
from steadysvd._utils.arrays import Array, DType, iter_slices

type BlockFunction = Callable[[Array], Array]
type Reducer = Callable[[Array, Array], Array]

_BLOCK_ENTRIES = 1 << 16
_MIN_BLOCK_ROWS = 1024
_MAX_TASKS = 32
#: With more columns, BLAS's threads are as fast as ours and need no Gram matrix each.
_MAX_POOLED_COLUMNS = 384
_SAMPLE_ROWS = 64
_FAN_IN = 8


class RowBlocks(Protocol):
    """A matrix that is processed in blocks of rows."""

    #: The underlying NumPy, sparse or Dask array.
    array: Any
    shape: tuple[int, int]

    def get_first_rows(self, row_count: int) -> Array:
        """Return the first ``row_count`` rows."""

    def get_sample_rows(self) -> Array:
        """Return a few rows, evenly spaced if that is cheap."""

    def reduce_blocks(self, statistic: BlockFunction, reducer: Reducer = operator.add) -> Array:
        """Apply ``statistic`` to each block, in the input's dtype, and combine the results."""

    def map_blocks(
        self,
        transform: BlockFunction,
        statistic: BlockFunction | None,
        column_count: int,
        dtype: DType,
        out: Any,
    ) -> tuple["RowBlocks", Any]:
        """Return the matrix of transformed blocks, and the sum of ``statistic`` over them.

        An array is written to ``out``, which may alias the input. A Dask array stays lazy.
        """

    def check_finite(self) -> None:
        """Raise ``NonFiniteError`` on the first NaN or infinity."""


def as_row_blocks(a: Any, workers: int | None = None) -> RowBlocks:
    """Wrap an array, a sparse matrix or a Dask array, or a tuple of them stacked horizontally."""
    parts = a if isinstance(a, tuple) else (a,)
    if any(map(is_dask, parts)):
        import dask.array

        lazy_parts = [as_dask_input(dask.array.asanyarray(part)) for part in parts]
        return DaskBlocks(dask.array.hstack(lazy_parts))
    return ArrayBlocks(tuple(map(_as_sliceable, parts)), workers)


def _as_sliceable(a: Any) -> Any:
    return a.astype(get_result_dtype(a.dtype), copy=False).tocsr() if is_sparse(a) else a


def _iter_row_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield the slice of each block. A matrix without rows has one empty block."""
    block_size = max(_BLOCK_ENTRIES // max(shape[1], 1), _MIN_BLOCK_ROWS)
    return iter_slices(max(shape[0], 1), block_size)


class ArrayBlocks:
    """:class:`RowBlocks` of NumPy or CSR arrays, processed on the thread pool."""

    def __init__(self, parts: tuple[Any, ...], workers: int | None) -> None:
        self._parts, self._workers = parts, workers
        self.array = parts[0]
        self.shape = parts[0].shape[0], sum(part.shape[1] for part in parts)

    def get_first_rows(self, row_count: int) -> Array:
        return self._get_rows(slice(row_count))

    def get_sample_rows(self) -> Array:
        return self._get_rows(slice(None, None, self.shape[0] // _SAMPLE_ROWS + 1))

    def reduce_blocks(self, statistic: BlockFunction, reducer: Reducer = operator.add) -> Array:
        return self._map_reduce(lambda row_slice: statistic(self._get_rows(row_slice)), reducer)

    def map_blocks(
        self,
        transform: BlockFunction,
        statistic: BlockFunction | None,
        column_count: int,
        dtype: DType,
        out: Any,
    ) -> tuple[RowBlocks, Any]:
        def transform_block(row_slice: slice) -> Any:
            out[row_slice] = block = transform(self._get_rows(row_slice))
            return statistic(block) if statistic else 0

        if out is None:
            out = np.empty((self.shape[0], column_count), dtype)
        return ArrayBlocks((out,), self._workers), self._map_reduce(transform_block, operator.add)

    def check_finite(self) -> None:
        for row_slice in _iter_row_slices(self.shape):
            origin = row_slice.start, 0
            check_finite(self._get_rows(row_slice), workers=self._workers, origin=origin)

    def _get_rows(self, row_slice: slice) -> Array:
        blocks = [as_numeric_array(to_dense(part[row_slice]), "a") for part in self._parts]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _map_reduce(self, function: Callable[[slice], Any], reducer: Reducer) -> Any:
        row_slices = list(_iter_row_slices(self.shape))
        block_count = len(row_slices)
        uses_pool = block_count > 1 and self.shape[1] <= _MAX_POOLED_COLUMNS
        blocks_per_task = block_count // _MAX_TASKS + 1 if uses_pool else block_count

        def iter_results(task_slice: slice) -> Iterator[Any]:
            for completed_count, row_slice in enumerate(row_slices[task_slice], 1):
                yield function(row_slice)
                if not uses_pool:
                    progress.report_progress("reading rows", completed_count, block_count)

        def run_task(task_slice: slice) -> Any:
            with np.errstate(all="ignore"):
                return reduce(reducer, iter_results(task_slice))

        task_slices = iter_slices(block_count, blocks_per_task)
        with parallel.limit_blas_threads() if uses_pool or self._workers == 1 else nullcontext():
            subtotals = parallel.map_threads(run_task, task_slices, self._workers, "reading rows")
        return _reduce_statistics(reducer, *subtotals)


class DaskBlocks:
    """:class:`RowBlocks` of a Dask array, processed by the current scheduler."""

    def __init__(self, array: Any) -> None:
        # Chunks that split rows are merged, with fewer rows each so that their size is bounded.
        self.array = array if array.numblocks[1] == 1 else array.rechunk(("auto", -1))
        self.shape = array.shape

    def get_first_rows(self, row_count: int) -> Array:
        return np.asarray(self.array[:row_count])

    def get_sample_rows(self) -> Array:
        return self.get_first_rows(_SAMPLE_ROWS)

    def reduce_blocks(self, statistic: BlockFunction, reducer: Reducer = operator.add) -> Array:
        from dask import delayed

        reduce_chunk = delayed(partial(_reduce_chunk, statistic, reducer), name="reduce-rows")
        combine = delayed(partial(_reduce_statistics, reducer), name="combine-rows")
        tasks = [reduce_chunk(chunk) for chunk in self.array.to_delayed().ravel()]
        while len(tasks) > 1:
            tasks = [combine(*tasks[group]) for group in iter_slices(len(tasks), _FAN_IN)]
        return tasks[0].compute()

    def map_blocks(
        self,
        transform: BlockFunction,
        statistic: BlockFunction | None,
        column_count: int,
        dtype: DType,
        out: Any,
    ) -> tuple[RowBlocks, Any]:
        transformed = self.array.map_blocks(
            partial(_transform_chunk, transform, dtype),
            chunks=(self.array.chunks[0], (column_count,)),
            meta=np.empty((0, 0), dtype),
        )
        total = self.reduce_blocks(partial(_apply_both, transform, statistic)) if statistic else 0
        return DaskBlocks(transformed), total

    def check_finite(self) -> None:
        from dask import compute, delayed

        chunks = self.array.to_delayed().ravel()
        finite_flags = compute(*map(delayed(_is_finite), chunks))
        if not all(finite_flags):
            index = finite_flags.index(False)
            origin = sum(self.array.chunks[0][:index]), 0
            check_finite(np.asarray(chunks[index].compute()), origin=origin)


def _reduce_statistics(reducer: Reducer, *statistics: Array) -> Array:
    # Overflow is expected, and is detected in the result. NumPy's error state is thread-local.
    with np.errstate(all="ignore"):
        return reduce(reducer, statistics)


def _iter_blocks(chunk: Array) -> Iterator[Array]:
    return (np.asarray(chunk[row_slice]) for row_slice in _iter_row_slices(chunk.shape))


def _reduce_chunk(statistic: BlockFunction, reducer: Reducer, chunk: Array) -> Array:
    with np.errstate(all="ignore"):
        return reduce(reducer, map(statistic, _iter_blocks(chunk)))


def _transform_chunk(transform: BlockFunction, dtype: DType, chunk: Array) -> Array:
    # The blocks are those of `_reduce_chunk`, so that both round identically.
    return np.concatenate([transform(block) for block in _iter_blocks(chunk)], dtype=dtype)


def _apply_both(transform: BlockFunction, statistic: BlockFunction, block: Array) -> Array:
    return statistic(transform(block))


def _is_finite(chunk: Array) -> bool:
    return bool(np.isfinite(chunk).all())
