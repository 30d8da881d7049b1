"""Arrays and memory maps of any type and layout as operators."""

import math
from collections.abc import Callable

import numpy as np

from steadysvd._core.validation import check_finite, get_result_dtype
from steadysvd._utils import parallel
from steadysvd._utils.arrays import FLOAT32, Array, get_double_dtype, iter_slices
from steadysvd.operators import products
from steadysvd.operators.base import BLOCK_ENTRIES, Operator, compute_frobenius_norm

#: An array that the kernels cannot read in place is converted once if it is at most this large.
_MAX_COPIED_BYTES = 1 << 27
_MIN_BLOCK_ROWS = 12


def create_dense_operator(
    a: Array, mean: Array | None = None, scale: Array | None = None
) -> Operator:
    """Return the operator ``(a - mean) / scale``."""
    a = np.asarray(a)
    if abs(a.strides[0]) < abs(a.strides[1]) and min(a.shape) > 1:
        mean, scale = (None if x is None else x[:, None] for x in (mean, scale))
        return DenseOperator(a.T, a, mean, scale).T
    return DenseOperator(a, a, mean, scale)


class DenseOperator(Operator):
    """``(stored - mean) / scale``, where ``stored`` is ``original`` or its transpose."""

    is_dense = True
    # Reading the matrix once instead of twice outweighs longer vectors.
    max_gram_aspect = 8.0

    def __init__(
        self, stored: Array, original: Array, mean: Array | None, scale: Array | None
    ) -> None:
        self.shape, self.dtype = stored.shape, get_result_dtype(stored.dtype)
        self._stored, self._original = stored, original
        self._mean, self._scale = (
            None if x is None else np.broadcast_to(x, self.shape) for x in (mean, scale)
        )
        self._working_dtype = get_double_dtype(self.dtype)
        if mean is None and scale is None:
            # Single precision is read faster, and holds small integers exactly.
            self._working_dtype = FLOAT32 if stored.dtype.itemsize <= 2 else self.dtype
        flags = stored.flags
        is_kernel_array = (
            stored.dtype == self._working_dtype and flags.c_contiguous and flags.aligned
        )
        self._kernel_array = stored if is_kernel_array and mean is None and scale is None else None
        self._may_copy = stored.size * self._working_dtype.itemsize <= _MAX_COPIED_BYTES

    def apply(self, x: Array, workers: int | None = None) -> Array:
        if (array := self._get_kernel_array(workers)) is not None:
            return products.compute_dots(x, array, workers)
        row_slices = self._list_row_slices()
        return np.hstack(
            parallel.map_threads(
                lambda row_slice: products.compute_dots(x, self._read_rows(row_slice), 1),
                row_slices,
                workers,
            )
        )

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        if (array := self._get_kernel_array(workers)) is not None:
            return products.combine_rows(y, array, workers)
        return self._sum_blocks(
            lambda row_slice: products.combine_rows(y[:, row_slice], self._read_rows(row_slice), 1),
            workers,
        )

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        if (array := self._get_kernel_array(workers)) is not None:
            return products.apply_gram(x, array, workers)
        return self._sum_blocks(
            lambda row_slice: products.apply_gram(x, self._read_rows(row_slice), 1), workers
        )

    def estimate_cost(self, block_size: int) -> float:
        parts = 2 if self.dtype.kind == "c" else 1
        read_cost = 0.13e-9 if self._kernel_array is not None or self._may_copy else 0.6e-9
        stream_cost = self._stored.size * parts * (read_cost + 0.05e-9 * parts * block_size)
        # A small product runs on one thread, and a larger one pays to start the others.
        return stream_cost + min(stream_cost, 0.1e-3) + len(self._stored) * block_size * 5e-9

    def check_finite(self) -> None:
        check_finite(self._original)

    def norm(self) -> float:
        rows = self._read_rows if self._kernel_array is None else self._kernel_array.__getitem__
        with parallel.limit_blas_threads():
            return math.hypot(
                *(compute_frobenius_norm(rows(row_slice)) for row_slice in self._list_row_slices())
            )

    def toarray(self) -> Array:
        array = self._read_rows(slice(None)) if self._kernel_array is None else self._kernel_array
        return np.asarray(array, get_double_dtype(self.dtype))

    def _get_kernel_array(self, workers: int | None) -> Array | None:
        """Return the matrix in the kernels' layout, or None if that needs a large copy."""
        if self._kernel_array is None and self._may_copy:
            array = np.empty(self.shape, self._working_dtype)
            parallel.map_threads(
                lambda row_slice: self._read_rows(row_slice, array[row_slice]),
                self._list_row_slices(),
                workers,
            )
            self._kernel_array = array
        return self._kernel_array

    def _list_row_slices(self) -> list[slice]:
        m, n = self.shape
        return list(iter_slices(m, max(_MIN_BLOCK_ROWS, BLOCK_ENTRIES // max(n, 1))))

    def _read_rows(self, row_slice: slice, out: Array | None = None) -> Array:
        rows = self._stored[row_slice]
        out = np.empty(rows.shape, self._working_dtype) if out is None else out
        with np.errstate(all="ignore"):
            if self._mean is None:
                out[...] = rows
            else:
                np.subtract(rows, self._mean[row_slice], out=out)
            if self._scale is not None:
                out /= self._scale[row_slice]
        return out

    def _sum_blocks(self, compute_term: Callable[[slice], Array], workers: int | None) -> Array:
        def sum_part(part: slice) -> Array:
            return products.sum_in_place(map(compute_term, row_slices[part]))

        row_slices = self._list_row_slices()
        parts = products.partition_work(len(row_slices), len(row_slices))
        return products.sum_in_place(parallel.map_threads(sum_part, parts, workers))
