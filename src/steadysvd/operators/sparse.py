"""SciPy's sparse matrices as operators, with threaded and vectorised products."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from steadysvd._core.validation import check_finite_sparse, get_result_dtype, sum_duplicates
from steadysvd._kernels.sparse import Csr, Mode, multiply_csr
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd._utils.memory import check_memory
from steadysvd.operators import products
from steadysvd.operators.base import Operator, ShiftedOperator, Support, compute_frobenius_norm

_MIN_PART_ENTRIES = 80_000
#: Each part has its own copy of the vectors, which its entries should outnumber by this.
_ENTRIES_PER_COLUMN = 32
_BLOCK_SIZES = (4, 2, 1)
_DIRECT, _ADJOINT = (True, False, False), (False, True, False)
_GRAM, _BORDERED_GRAM = (True, True, False), (True, True, True)


def create_sparse_operator(a: Any) -> Operator:
    """Return the operator of a sparse matrix in any format."""
    check_memory(8 * max(a.shape), "one vector as long as a side of a")
    # Cast first: duplicate integer entries would wrap as they are summed.
    a = a.astype(get_result_dtype(a.dtype), copy=False)
    return SparseOperator(a.T, a).T if a.format == "csc" else SparseOperator(a.tocsr(), a)


def as_kernel_csr(matrix: Any) -> Csr:
    """Return views of a CSR matrix's arrays, of the types that the kernels are compiled for."""
    indptr, indices, data = map(products.as_readonly, (matrix.indptr, matrix.indices, matrix.data))
    return indptr.view(f"u{indptr.itemsize}"), indices.view(f"u{indices.itemsize}"), data


def iter_kernel_blocks(count: int) -> Iterator[slice]:
    """Partition ``count`` vectors into blocks of the sizes that the kernels are compiled for."""
    start = 0
    for block_size in _BLOCK_SIZES:
        while (stop := start + block_size) <= count:
            yield slice(start, stop)
            start = stop


class SparseOperator(Operator):
    """The CSR matrix ``stored``, which is the caller's ``original`` or its transpose."""

    def __init__(self, stored: Any, original: Any) -> None:
        self.shape, self.dtype = stored.shape, stored.dtype
        self._stored, self._original = stored, original
        self._csr, indptr = as_kernel_csr(stored), stored.indptr
        self._entry_count = int(indptr[-1])
        max_part_count = self._entry_count / (_ENTRIES_PER_COLUMN * self.shape[1] + 1)
        entry_slices = products.partition_work(
            self._entry_count, self._entry_count / _MIN_PART_ENTRIES, max_part_count
        )
        boundaries = indptr.searchsorted(
            np.array([entry_slice.start for entry_slice in entry_slices[1:]], indptr.dtype)
        )
        #: Ranges of rows that hold about equal numbers of entries.
        self._parts = list(pairwise([0, *boundaries.tolist(), self.shape[0]]))

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return self._multiply(x, _DIRECT, workers)

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return self._multiply(y.conj(), _ADJOINT, workers).conj()

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        return self._multiply(x, _GRAM, workers)

    def apply_bordered_gram(self, x: Array, workers: int | None = None) -> Array:
        """Return ``apply_gram`` of the matrix with a column of ones appended."""
        return self._multiply(x, _BORDERED_GRAM, workers)

    def estimate_cost(self, block_size: int) -> float:
        block_size *= 2 if self.dtype.kind == "c" else 1
        return (
            self._entry_count * (0.75e-9 + 0.1e-9 * block_size)
            + sum(self.shape) * (4 + block_size) * 1e-9
        )

    def check_finite(self) -> None:
        if not np.isfinite(self._stored.data).all():
            check_finite_sparse(self._original.tocoo())

    def trim_empty(self, padding_count: int, is_symmetric: bool) -> tuple[Operator, Support]:
        if 2 * (self._entry_count + 2 * padding_count) > max(self.shape):
            return self, Support()
        from scipy.sparse import csr_array

        self.check_finite()  # before the indices change, so that the error names the entry
        entries = self._stored.tocoo()
        used_indices = [np.concatenate(entries.coords)] * 2 if is_symmetric else entries.coords
        rows, columns = map(_pad_indices, used_indices, self.shape, (padding_count, padding_count))
        coordinates = rows.searchsorted(entries.row), columns.searchsorted(entries.col)
        # Duplicates are summed here, which single precision would round.
        data = entries.data.astype(get_double_dtype(self.dtype))
        trimmed = csr_array((data, coordinates), (len(rows), len(columns)))
        return SparseOperator(trimmed, trimmed), Support(rows, columns)

    def norm(self) -> float:
        return compute_frobenius_norm(sum_duplicates(self._stored).data)

    def to_sparse(self) -> Any:
        from scipy.sparse import csr_array

        stored = self._stored.astype(get_double_dtype(self.dtype), copy=False)
        return csr_array(sum_duplicates(stored))

    def toarray(self) -> Array:
        return self._stored.astype(get_double_dtype(self.dtype), copy=False).toarray()

    def _multiply(
        self, x: Array, mode: Mode, workers: int | None, out: Array | None = None
    ) -> Array:
        count, is_summed = len(x), mode[1]
        if out is None:
            out = np.empty((count, self.shape[is_summed] + mode[2]), x.dtype)
        if count not in _BLOCK_SIZES:
            for rows in iter_kernel_blocks(count):
                self._multiply(x[rows], mode, workers, out[rows])
            return out

        x = products.as_readonly(x)
        if len(self._parts) == 1:
            multiply_csr(self._csr, 0, self.shape[0], x, out, (0,) * count, mode)
            return out

        def multiply_part(rows: tuple[int, int]) -> Array:
            part_out = np.empty_like(out) if is_summed and rows is not self._parts[0] else out
            multiply_csr(self._csr, *rows, x, part_out, (0,) * count, mode)
            return part_out

        outputs = parallel.map_threads(multiply_part, self._parts, workers)
        return products.sum_in_place(outputs) if is_summed else out


class CentredSparseOperator(ShiftedOperator):
    """``(a - mean) / scale``, as a sparse matrix minus a shift for each column.

    A column that is half zeros has a mean no larger than its spread, so subtracting it within
    the product is harmless. The others are centred entry by entry, which at most doubles them.
    """

    inner: SparseOperator

    def __init__(self, a: Any, mean: Array, scale: Array | None) -> None:
        from scipy.sparse import csr_array

        m, n = a.shape
        rows = sum_duplicates(csr_array(a.astype(mean.dtype, copy=False)))
        check_finite_sparse(rows)
        is_full = 2 * np.bincount(rows.indices, minlength=n) > m
        if len(full_columns := np.flatnonzero(is_full)):
            means = (
                np.tile(mean[full_columns], m),
                np.tile(full_columns, m),
                np.arange(m + 1) * len(full_columns),
            )
            rows = rows - csr_array(means, a.shape)
        shift = np.where(is_full, 0, mean)
        if scale is not None:
            rows = csr_array((rows.data / scale[rows.indices], rows.indices, rows.indptr), a.shape)
            shift /= scale
        super().__init__(SparseOperator(rows, rows), shift)
        self._rows, self.dtype = rows, get_result_dtype(a.dtype)

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        bordered = np.hstack([x, -products.compute_dots(x, self.shift[None], workers)])
        product = self.inner.apply_bordered_gram(bordered, workers)
        return product[:, :-1] - product[:, -1:] * self.shift.conj()

    def norm(self) -> float:
        (m, n), rows = self.shape, self._rows
        zero_counts = m - np.bincount(rows.indices, minlength=n)
        stored = compute_frobenius_norm(rows.data - self.shift[rows.indices])
        return math.hypot(stored, compute_frobenius_norm(self.shift * np.sqrt(zero_counts)))


def _pad_indices(used_indices: Array, length: int, padding_count: int) -> Array:
    """Return ``used_indices`` with the first and last ``padding_count`` unused indices."""
    is_retained = np.zeros(length, bool)
    is_retained[used_indices] = True
    for side in (is_retained, is_retained[::-1]):
        side[np.flatnonzero(~side[: len(used_indices) + 2 * padding_count])[:padding_count]] = True
    return np.flatnonzero(is_retained)
