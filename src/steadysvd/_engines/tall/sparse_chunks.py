"""Passes over a Dask array whose chunks are sparse matrices. No chunk becomes dense as a whole."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from steadysvd._core.row_blocks import ArrayBlocks, BlockFunction, Reducer, RowBlocks, as_row_blocks
from steadysvd._core.validation import (
    NonFiniteError,
    check_finite_sparse,
    get_result_dtype,
    is_dask,
    is_sparse,
    sum_duplicates,
)
from steadysvd._utils.arrays import Array, get_double_dtype, iter_slices
from steadysvd._utils.memory import check_memory

type RowSource = RowBlocks | SparseChunks

_SAMPLE_ROWS = 64
_FAN_IN = 8
#: A stored entry is its value and its index, and stacking the chunks copies it.
_BYTES_PER_GATHERED_ENTRY = 32


def has_sparse_chunks(a: Any) -> bool:
    return is_dask(a) and is_sparse(a._meta)


def as_csr_array(a: Any) -> Any:
    """Return a matrix as a floating-point CSR array without duplicate entries."""
    from scipy.sparse import csr_array

    # Integers are cast before duplicates are summed, or they could wrap.
    return sum_duplicates(csr_array(a.astype(get_result_dtype(a.dtype), copy=False)))


def as_csr_chunks(a: Any) -> Any:
    """Return a Dask array of sparse chunks as one whose chunks are whole rows in CSR format."""
    import dask.array

    if np.isnan(a.shape).any():
        a = a.copy().compute_chunk_sizes()
    meta = as_csr_array(np.empty((0, 0), a.dtype))
    return dask.array.blockwise(
        _join_chunks, "ik", a, "ij", new_axes={"k": a.shape[1]}, meta=meta, dtype=meta.dtype
    )


def gather_chunks(a: Any) -> Any:
    """Return the result of :func:`as_csr_chunks` as one CSR array in local memory."""
    from dask import compute
    from scipy.sparse import vstack

    entry_count = SparseChunks((a,)).reduce_chunks(operator.attrgetter("nnz"))
    description = f"gathering {entry_count:,} stored entries from the Dask array"
    check_memory(_BYTES_PER_GATHERED_ENTRY * entry_count, description, "use fewer columns")
    return vstack(compute(*a.to_delayed().ravel()), format="csr")


def create_row_source(parts: tuple[Any, ...], workers: int | None = None) -> RowSource:
    """Wrap matrices that are stacked horizontally. Sparse chunks come from ``as_csr_chunks``."""
    has_dask = any(map(is_dask, parts))
    if has_dask and any(is_sparse(part) or has_sparse_chunks(part) for part in parts):
        return SparseChunks(parts)
    return as_row_blocks(parts, workers)


class SparseChunks:
    """The reading methods of :class:`RowBlocks`, for Dask and sparse matrices side by side."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts = parts
        self.shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
        self._leader = max(parts, key=lambda part: (has_sparse_chunks(part), is_dask(part)))
        self._row_slices = [
            slice(*bounds) for bounds in pairwise(accumulate(self._leader.chunks[0], initial=0))
        ]

    def get_first_rows(self, row_count: int) -> Array:
        heads = (part[:row_count] for part in self.parts)
        local_parts = (gather_chunks(x) if has_sparse_chunks(x) else x for x in heads)
        return ArrayBlocks(tuple(local_parts), None).get_first_rows(row_count)

    def get_sample_rows(self) -> Array:
        return self.get_first_rows(_SAMPLE_ROWS)

    def reduce_blocks(self, statistic: BlockFunction, reducer: Reducer = operator.add) -> Array:
        return self.reduce_chunks(partial(_reduce_dense_blocks, statistic, reducer), reducer)

    def reduce_chunks(self, statistic: Callable[..., Any], reducer: Reducer = operator.add) -> Any:
        """Apply ``statistic`` to the parts of each chunk of rows, and combine the results."""
        from dask import delayed

        tasks, combine = self._create_tasks(statistic), delayed(_combine_statistics)
        while len(tasks) > 1:
            tasks = [combine(reducer, *tasks[group]) for group in iter_slices(len(tasks), _FAN_IN)]
        return tasks[0].compute()

    def check_finite(self) -> None:
        from dask import compute

        errors = compute(*self._create_tasks(_find_nonfinite))
        for row_slice, error in zip(self._row_slices, errors, strict=True):
            if error:
                row, column = error.index
                raise NonFiniteError("a", (row_slice.start + row, column), error.value)

    def _create_tasks(self, function: Callable[..., Any]) -> list[Any]:
        from dask import delayed

        chunks_by_part = [
            part.to_delayed().ravel()
            if part is self._leader and part.numblocks[1] == 1
            else [_select_rows(part, row_slice) for row_slice in self._row_slices]
            for part in self.parts
        ]
        return [delayed(function)(*chunks) for chunks in zip(*chunks_by_part, strict=True)]


def compute_sparse_moments(shift: Array | None, chunk: Any) -> Array:
    """Return the Gram matrix of ``chunk - shift`` and, under it if there is a shift, its sums.

    Subtracting the shift after the product costs no digits in a column that is half zeros. The
    other columns are shifted entry by entry, which at most doubles their storage.
    """
    (row_count, column_count), dtype = chunk.shape, get_double_dtype(chunk.dtype)
    chunk, moments = chunk.astype(dtype), np.zeros((column_count + 1, column_count), dtype)
    if shift is None:
        moments[:-1] = (chunk.conj().T @ chunk).toarray()
        return moments
    is_full = 2 * np.bincount(chunk.indices, minlength=column_count) > row_count
    if len(columns := np.flatnonzero(is_full)):
        offsets = np.arange(row_count + 1) * len(columns)
        entries = np.tile(shift[columns], row_count), np.tile(columns, row_count), offsets
        chunk = chunk - type(chunk)(entries, chunk.shape)
    with np.errstate(all="ignore"):
        shift, sums = np.where(is_full, 0, shift), chunk.sum(axis=0)
        moments[-1] = sums - row_count * shift
        moments[:-1] = (chunk.conj().T @ chunk).toarray()
        moments[:-1] -= np.outer(shift.conj(), moments[-1]) + np.outer(sums.conj(), shift)
    return moments


def _join_chunks(chunks: list[Any]) -> Any:
    from scipy.sparse import hstack

    parts = list(map(as_csr_array, chunks))
    return parts[0] if len(parts) == 1 else hstack(parts, format="csr")


def _select_rows(part: Any, row_slice: slice) -> Any:
    from dask import delayed

    if not has_sparse_chunks(part):
        return delayed(part[row_slice], traverse=False)
    return delayed(_stack_chunks)(*part[row_slice].to_delayed().ravel())


def _stack_chunks(*chunks: Any) -> Any:
    from scipy.sparse import vstack

    return vstack(chunks, format="csr")


def _combine_statistics(reducer: Reducer, *statistics: Any) -> Any:
    with np.errstate(all="ignore"):  # overflow is detected in the result
        return reduce(reducer, statistics)


def _reduce_dense_blocks(statistic: BlockFunction, reducer: Reducer, *parts: Any) -> Array:
    return ArrayBlocks(parts, 1).reduce_blocks(statistic, reducer)


def _find_nonfinite(*parts: Any) -> NonFiniteError | None:
    try:
        if len(parts) == 1:
            check_finite_sparse(parts[0])
        else:
            ArrayBlocks(parts, 1).check_finite()
    except NonFiniteError as error:
        return error
    return None
