"""Matrix products over a flat batch, with a fast path for many tiny matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from steadysvd._utils.arrays import Array, adjoint

_MIN_VECTORIZED_BATCH_SIZE = 32
_MAX_VECTORIZED_MATRIX_BYTES = 400


class MatrixProducts(NamedTuple):
    """A batch of matrices, represented by its products with a batch of column blocks."""

    apply: Callable[[Array], Array]
    apply_adjoint: Callable[[Array], Array]

    @classmethod
    def from_matrix(cls, a: Any) -> Self:
        """Wrap a flat batch, or one sparse matrix, operator or Dask array."""
        if isinstance(a, np.ndarray):
            return cls(
                partial(multiply_batches, a), lambda y: adjoint(multiply_batches(adjoint(y), a))
            )
        return cls(
            lambda x: np.asarray(a @ x[0])[None],
            lambda y: np.asarray(a.T @ y[0].conj()).conj()[None],
        )

    @classmethod
    def from_factors(cls, U: Array, S: Array, V: Array) -> Self:
        """Wrap ``U diag(S) V^H`` without forming it."""
        U, V = U[..., : S.shape[1]], V[..., : S.shape[1]]
        return cls(
            lambda x: multiply_batches(U, S[..., None] * multiply_batches(adjoint(V), x)),
            lambda y: multiply_batches(V, S[..., None] * multiply_batches(adjoint(U), y)),
        )


def is_tiny_matrix_batch(batch: Array) -> bool:
    """Return whether inner loops should run along the batch axis."""
    return (
        len(batch) >= _MIN_VECTORIZED_BATCH_SIZE and batch[0].nbytes <= _MAX_VECTORIZED_MATRIX_BYTES
    )


def multiply_batches(x: Array, y: Array) -> Array:
    """Return ``x @ y``, avoiding one BLAS call for each of many tiny matrices."""
    if not (is_tiny_matrix_batch(x) and is_tiny_matrix_batch(y)):
        return x @ y
    x, y = (z if z.strides[0] == z.itemsize else np.asfortranarray(z) for z in (x, y))
    return np.einsum("sij,sjk->sik", x, y, order="F")


def compute_inner_products(x: Array, y: Array) -> Array:
    """Return the inner product of each column of ``x`` with the same column of ``y``."""
    return np.einsum("...ij,...ij->...j", x.conj(), y)


def compute_column_norms(x: Array) -> Array:
    return np.sqrt(compute_inner_products(x, x).real)
