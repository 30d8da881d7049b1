"""The reduction of ``a x = w b x`` to a standard eigenproblem, for a sparse ``b``.

With ``b = G G^H``, the vectors ``y = G^H x`` belong to the Hermitian operator ``G^-1 a G^-H``.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from steadysvd._core.tolerances import get_singular_rcond
from steadysvd._core.validation import (
    NonFiniteError,
    NotPositiveDefiniteError,
    check_finite_sparse,
    get_result_dtype,
    sum_duplicates,
)
from steadysvd._utils.arrays import Array, DType
from steadysvd.operators.base import Operator, WrappedOperator
from steadysvd.operators.factorization import compute_lower_band, factorize_hermitian
from steadysvd.operators.probes import check_hermitian_entries, draw_random_rows
from steadysvd.operators.sparse import SparseOperator, as_kernel_csr

#: The most entries of a Cholesky factor in the given order, which only clusters need.
_MAX_BAND_ENTRIES = 1 << 25
_INVERSE_ITERATIONS = 3


class SparseCholesky:
    """The factor ``G`` of ``b`` in a fill-reducing order. Vectors are rows of ``dtype``."""

    def __init__(self, b: Any, dtype: DType) -> None:
        #: The Hermitian part of ``b``.
        self.matrix = _validate_hermitian(b, dtype)
        factors = factorize_hermitian(self.matrix)
        if factors is None or not (factors.pivots > 0).all():
            raise NotPositiveDefiniteError(
                "b is not positive definite: its factorisation has a pivot that is not positive"
            )
        self._factors, solver = factors, factors.create_solver()
        self._check_condition(solver.solve, get_singular_rcond(get_result_dtype(b.dtype)))
        identity = as_kernel_csr(sparse.csr_array(b.shape, dtype=dtype))
        solver = solver._replace(inverse_pivots=factors.pivots**-0.5)
        self.solve = solver._replace(upper=identity).solve
        self.solve_adjoint = solver._replace(lower_adjoint=identity).solve
        self.estimate_cost = solver.estimate_cost
        self.is_diagonal = factors.upper.nnz == b.shape[0]

    def apply(self, x: Array) -> Array:
        """Return ``G`` times each row."""
        return self._adjoint_factor.apply_adjoint(x.conj()).conj()

    def apply_adjoint(self, x: Array) -> Array:
        """Return ``G^H`` times each row."""
        return self._adjoint_factor.apply(x)

    def apply_ordered_adjoint(self, x: Array) -> Array | None:
        """Return ``L^H`` times each row, for the dense Cholesky factor, if its band fits."""
        if (band := compute_lower_band(self.matrix, _MAX_BAND_ENTRIES // x.shape[1])) is None:
            return None
        band = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        return x @ sparse.dia_array((band.conj(), -np.arange(len(band))), self.matrix.shape)

    @cached_property
    def _adjoint_factor(self) -> SparseOperator:
        upper, pivots, order = self._factors
        data = upper.data * np.repeat(np.sqrt(pivots), np.diff(upper.indptr))
        columns = np.argsort(order).astype(upper.indices.dtype)[upper.indices]
        factor = sparse.csr_array((data, columns, upper.indptr), upper.shape)[order]
        return SparseOperator(factor, factor)

    def _check_condition(self, solve: Any, min_rcond: float) -> None:
        """Raise if ``b``, scaled to a unit diagonal, is singular to within its round-off."""
        roots = np.sqrt(self.matrix.diagonal().real)
        x = draw_random_rows(np.random.default_rng(0), 1, len(roots), self.matrix.dtype)
        with np.errstate(all="ignore"):
            for _ in range(_INVERSE_ITERATIONS):
                x = solve(x / np.linalg.norm(x) * roots) * roots
            rcond = 1 / np.linalg.norm(x) / (abs(self.matrix) @ (1 / roots) / roots).max()
        if not rcond > min_rcond:
            raise NotPositiveDefiniteError(
                "b is not positive definite: it is singular to within round-off"
            )


class ReducedOperator(WrappedOperator):
    """``G^-1 A G^-H``, for a Hermitian ``A``."""

    def __init__(self, inner: Operator, cholesky: SparseCholesky) -> None:
        super().__init__(inner)
        self._cholesky, self.dtype = cholesky, np.result_type(inner.dtype, cholesky.matrix.dtype)

    def apply(self, x: Array, workers: int | None = None) -> Array:
        x = self._cholesky.solve_adjoint(x)
        if x.dtype.kind == self.inner.dtype.kind:
            return self._cholesky.solve(self.inner.apply(x, workers))
        return self._cholesky.solve(self.inner.matmat(x.T).T)

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return self.apply(y.conj(), workers).conj()

    def estimate_cost(self, block_size: int) -> float:
        return self.inner.estimate_cost(block_size) + 3 * self._cholesky.estimate_cost(block_size)


def _validate_hermitian(b: Any, dtype: DType) -> Any:
    """Return the Hermitian part of ``b`` in CSR format. Raise unless that is nearly all of it."""
    matrix = sum_duplicates(sparse.csr_array(b.astype(dtype, copy=False)))
    try:
        check_finite_sparse(matrix)
    except NonFiniteError as error:
        raise NonFiniteError("b", error.index, error.value) from None
    if not (skew := matrix - matrix.T.conj()).nnz:
        return matrix
    check_hermitian_entries(matrix, get_result_dtype(b.dtype), "b")
    return matrix - skew / 2
