"""Type aliases and array helpers that every layer uses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DType = np.dtype[Any]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)


def get_double_dtype(dtype: DType) -> DType:
    """Return the double-precision dtype in which engines process input of ``dtype``."""
    return COMPLEX128 if dtype.kind == "c" else FLOAT64


def get_real_dtype(dtype: DType) -> DType:
    """Return the dtype of the singular values for vectors of ``dtype``."""
    return FLOAT32 if dtype.char in "fF" else FLOAT64


def adjoint(a: Array) -> Array:
    """Return the conjugate transpose of each matrix, as a view if ``a`` is real."""
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def as_kernel_array(a: Array, dtype: DType) -> Array:
    """Return ``a`` as the writable C-contiguous array that kernels take, copying if necessary."""
    if a.dtype == dtype and a.flags.carray:
        return a
    return np.array(a, dtype, order="C")


def iter_slices(length: int, step: int) -> Iterator[slice]:
    """Partition ``range(length)`` into consecutive slices of at most ``step`` elements."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
