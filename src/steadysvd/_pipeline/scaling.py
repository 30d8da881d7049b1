"""Matrices brought to a size at which their squares neither overflow nor underflow."""

import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import (
    check_finite,
    check_finite_sparse,
    get_result_dtype,
    is_sparse,
)
from steadysvd._kernels.products import sum_row_squares
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, DType, as_kernel_array, get_real_dtype, iter_slices

_CHUNK_ENTRIES = 1 << 18
#: A longer dot product wakes BLAS's threads, which then spin and slow whatever runs next.
_MAX_SERIAL_ENTRIES = 8192
#: Sums of squares that leave room for fourth powers in double precision, and for values in single.
_SAFE_RANGES = {"d": (1e-100, 1e100), "f": (1e-40, 1e40)}


class ScaledInput(NamedTuple):
    """The input is ``a * scale_factor``, with a power of two for each matrix.

    ``scale_factor`` is None if no scaling was needed. ``sum_of_squares`` belongs to ``a``, and is
    None for an operator or a Dask array, which is never scaled.
    """

    a: Any
    scale_factor: Array | None = None
    sum_of_squares: Any = None


def scale_to_safe_range(a: Any) -> ScaledInput:
    """What ``as_problem`` gave, checked to be finite, and copied only if it must be scaled."""
    if is_sparse(a):
        return _scale_sparse(a)
    if not isinstance(a, np.ndarray):
        return ScaledInput(a)
    dtype = get_result_dtype(a.dtype)
    sum_of_squares = _sum_squares(a)
    if a.ndim == 2 and is_in_safe_range(float(sum_of_squares), dtype):
        return ScaledInput(a, None, sum_of_squares)
    is_unsafe = ~is_in_safe_range(sum_of_squares, dtype)
    if not np.isfinite(sum_of_squares).all():
        check_finite(a)
    if not (unsafe_matrices := a[None] if a.ndim == 2 else a[is_unsafe]).any():
        return ScaledInput(a, None, sum_of_squares)

    largest = np.maximum(np.abs(unsafe_matrices.real), np.abs(unsafe_matrices.imag)).max(
        axis=(1, 2)
    )
    scale_factor = np.ones(a.shape[:-2])
    scale_factor[is_unsafe] = np.ldexp(1.0, np.clip(np.frexp(largest)[1], -1022, 1022))
    a = (a * (1 / scale_factor[..., None, None])).astype(dtype, copy=False)
    return ScaledInput(a, scale_factor, _sum_squares(a))


def is_in_safe_range(sum_of_squares: Any, dtype: DType) -> Any:
    minimum, maximum = _SAFE_RANGES[dtype.char.lower()]
    return (minimum < sum_of_squares) & (sum_of_squares < maximum)


def _scale_sparse(a: Any) -> ScaledInput:
    # Cast first: duplicate integer entries would wrap as they are summed.
    a = a.astype(get_result_dtype(a.dtype)).tocsr()
    a.sum_duplicates()
    check_finite_sparse(a)
    entries, scale_factor, sum_of_squares = scale_to_safe_range(a.data[None])
    a.data = entries[0]
    return ScaledInput(a, scale_factor, sum_of_squares)


def _sum_squares(a: Array) -> Any:
    """Each matrix's sum of squares: NaN or infinity if an entry is, or if the sum overflows."""
    if a.flags.fnc or (a.ndim > 2 and a.mT.flags.c_contiguous):
        a = a.mT
    if a.ndim > 2:
        rows = a.reshape(math.prod(a.shape[:-2]), a.shape[-2] * a.shape[-1])
        return _sum_squares_by_row(rows).reshape(a.shape[:-2])
    if a.dtype.char in "dD" and a.size <= _MAX_SERIAL_ENTRIES:
        return np.vdot(a, a).real
    if a.size <= _CHUNK_ENTRIES:
        return _sum_squares_by_row(a.reshape(1, -1))[0]
    with np.errstate(over="ignore"):
        return _sum_squares_by_row(a).sum()


def _sum_squares_by_row(rows: Array) -> Array:
    dtype, out = get_result_dtype(rows.dtype), np.empty(len(rows))

    def sum_chunk(row_slice: slice) -> None:
        sum_row_squares(
            as_kernel_array(rows[row_slice], dtype).view(get_real_dtype(dtype)), out[row_slice]
        )

    if rows.size <= _CHUNK_ENTRIES:
        sum_chunk(slice(None))
    else:
        parallel.map_threads(
            sum_chunk, iter_slices(len(rows), max(1, _CHUNK_ENTRIES // rows.shape[1]))
        )
    return out
