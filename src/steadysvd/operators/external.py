"""Matrices whose products another library computes: ``LinearOperator`` and Dask arrays."""

import math
from typing import Any

import numpy as np

from steadysvd._core.row_blocks import as_row_blocks
from steadysvd._core.validation import get_result_dtype, is_sparse
from steadysvd._utils.arrays import Array, DType, get_double_dtype
from steadysvd.operators.base import Operator, compute_frobenius_norm


def unwrap_matrix(a: Any) -> Any:
    """Return the matrix that ``aslinearoperator`` wrapped, or else ``a`` itself."""
    kind = type(a)
    if kind.__name__ != "MatrixLinearOperator" or not kind.__module__.startswith("scipy."):
        return a
    return a.A if is_sparse(a.A) or isinstance(a.A, np.ndarray) else a


class ExternalOperator(Operator):
    """Anything with ``shape`` and ``matmat``, and for its adjoint ``rmatmat``."""

    has_exact_products = False
    # Most operators take one vector at a time, and small blocks need the fewest in total.
    block_size = 2

    def __init__(self, source: Any) -> None:
        self._source, self.shape = source, (int(source.shape[0]), int(source.shape[1]))
        self.dtype = get_result_dtype(np.dtype(source.dtype))

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return self._convert_product(self._source.matmat(np.array(x.T)), (self.shape[0], len(x)))

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        try:
            columns = self._source.rmatmat(np.array(y.T.conj()))
        except (AttributeError, NotImplementedError, TypeError) as error:
            # SciPy reports a missing rmatvec as a call of None.
            raise TypeError(
                "a cannot multiply by its adjoint: give the operator rmatvec or rmatmat"
            ) from error
        return self._convert_product(columns, (self.shape[1], len(y))).conj()

    def estimate_cost(self, block_size: int) -> float:
        # The cost is unknown, so assume a high one, which makes convergence checks frequent.
        return block_size * (100e-6 + sum(self.shape) * 10e-9)

    def _convert_product(self, columns: Any, shape: tuple[int, int]) -> Array:
        columns = np.asarray(columns)
        if columns.shape != shape:
            raise ValueError(f"a product with a has shape {columns.shape}, not {shape}")
        if columns.dtype.kind == "c" != self.dtype.kind:
            raise TypeError("a has a real dtype, but its products are complex")
        # A copy: the operator may return its argument, or a buffer that it reuses.
        return np.array(columns.T, get_double_dtype(self.dtype), order="C")


class DaskOperator(Operator):
    """A Dask array with any chunks. Each product is one computation by the current scheduler."""

    is_dense = True
    # A computation may read every chunk from disk again, so there should be few.
    block_size = 16

    def __init__(self, array: Any, dtype: DType | None = None) -> None:
        self.shape, self.dtype = array.shape, dtype or get_result_dtype(array.dtype)
        self._array = array.astype(get_double_dtype(self.dtype))

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return np.asarray(self._array @ x.T).T

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return np.asarray(self._array.T @ y.T).T

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        return np.asarray(self._array.T @ (self._array @ x.T).conj()).T.conj()

    def estimate_cost(self, block_size: int) -> float:
        scheduling_cost = 5e-3 + 1e-3 * self._array.npartitions
        return scheduling_cost + self._array.size * (1e-9 + 0.06e-9 * block_size)

    def check_finite(self) -> None:
        as_row_blocks(self._array).check_finite()

    def norm(self) -> float:
        from dask import compute, delayed

        return math.hypot(
            *compute(*map(delayed(compute_frobenius_norm), self._array.to_delayed().ravel()))
        )

    def toarray(self) -> Array:
        return np.asarray(self._array)
