"""Factors to be verified. Only their shapes are validated on construction."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from steadysvd._core.validation import (
    as_matrices,
    as_numeric_array,
    check_factor_shapes,
    get_result_dtype,
)
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype, get_real_dtype, iter_slices
from steadysvd.verify.products import is_tiny_matrix_batch

_CHUNK_ENTRIES = 1 << 16
#: Longer inner products accumulate too much round-off to be measured in single precision.
_MAX_SINGLE_PRECISION_LENGTH = 4096


class CandidateSVD(NamedTuple):
    """A flat batch of decompositions. ``U`` and ``V`` both hold their vectors as columns."""

    U: Array
    S: Array
    V: Array

    @classmethod
    def from_factors(cls, U: Any, S: Any, Vh: Any) -> tuple[Self, tuple[int, ...]]:
        """Validate the shapes, and return the flattened factors and their batch shape."""
        U, Vh = as_matrices(U, "U"), as_matrices(Vh, "Vh")
        S = _as_singular_values(S, U.shape, Vh.shape)
        check_factor_shapes(U.shape, S.shape, Vh.shape)
        batch_shape = S.shape[:-1]
        batch_size, batch_ndim = math.prod(batch_shape), len(batch_shape)
        factors = (x.reshape(batch_size, *x.shape[batch_ndim:]) for x in (U, S, adjoint(Vh)))
        return cls(*factors), batch_shape

    def to_factors(self, batch_shape: tuple[int, ...] | None = None) -> tuple[Array, Array, Array]:
        """Return ``U, S, Vh``, by default as a flat batch."""
        if batch_shape is None:
            return self.U, self.S, adjoint(self.V)
        U, S, Vh = (x.reshape(batch_shape + x.shape[1:]) for x in self.to_factors())
        return U, S, Vh

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return self.U.shape[1], self.V.shape[1]

    @property
    def component_count(self) -> int:
        return self.S.shape[1]

    @property
    def column_count(self) -> int:
        """The number of components, plus the extra columns of full factors."""
        return max(self.U.shape[2], self.V.shape[2])

    @property
    def is_truncated(self) -> bool:
        return self.component_count < min(self.matrix_shape)

    @property
    def largest_value(self) -> Array:
        """The largest magnitude in ``S``, of shape ``(batch_size, 1)``."""
        return abs(self.S).max(axis=1, keepdims=True, initial=0)

    def select_matrices(self, index: slice | Array) -> "CandidateSVD":
        return CandidateSVD(self.U[index], self.S[index], self.V[index])

    def truncate_components(self, count: int) -> "CandidateSVD":
        if self.U.shape[2] == self.V.shape[2] == count:
            return self
        return CandidateSVD(self.U[..., :count], self.S[:, :count], self.V[..., :count])

    def to_working_dtype(self) -> "CandidateSVD":
        """Convert to a dtype and memory layout in which the errors can be computed."""
        dtype = np.result_type(get_result_dtype(self.U.dtype), get_result_dtype(self.V.dtype))
        if max(self.matrix_shape) > _MAX_SINGLE_PRECISION_LENGTH or self.S.dtype.char not in "ef":
            dtype = get_double_dtype(dtype)
        is_tiny = is_tiny_matrix_batch(self.U) and is_tiny_matrix_batch(self.V)
        order: Literal["F", "K"] = "F" if is_tiny else "K"
        U, V = np.asarray(self.U, dtype, order), np.asarray(self.V, dtype, order)
        return CandidateSVD(U, np.asarray(self.S, get_real_dtype(dtype), order), V)

    def map_chunks[T](self, function: Callable[[slice], T]) -> list[T]:
        """Call ``function`` on cache-sized slices of the batch, ignoring floating-point errors."""

        def process_chunk(chunk_slice: slice) -> T:
            with np.errstate(all="ignore"):
                return function(chunk_slice)

        batch_size = len(self.S)
        chunk_size = max(1, _CHUNK_ENTRIES * batch_size // max(1, self.U.size + self.V.size))
        if batch_size <= chunk_size:
            return [process_chunk(slice(None))]
        with parallel.limit_blas_threads():
            return parallel.map_threads(process_chunk, iter_slices(batch_size, chunk_size))


def _as_singular_values(S: Any, u_shape: tuple[int, ...], vh_shape: tuple[int, ...]) -> Array:
    """Extract the values from a vector, a single row or column, or a diagonal matrix."""
    S = as_numeric_array(S, "S")
    if S.dtype.kind == "c":
        if S.imag.any():
            raise ValueError("S must be real")
        S = S.real
    if S.ndim != len(u_shape):
        return S
    shape = S.shape[-2:]
    if min(shape) == 1 and shape != (u_shape[-1], vh_shape[-2]):
        return S.reshape(*S.shape[:-2], math.prod(shape))
    values = np.diagonal(S, axis1=-2, axis2=-1)
    if np.count_nonzero(S) != np.count_nonzero(values):
        raise ValueError(
            f"S must be a vector or a diagonal matrix, not a full {shape[0]} x {shape[1]}"
        )
    return values
