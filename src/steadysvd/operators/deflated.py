"""A matrix without its dominant singular triplets."""

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd.operators import products
from steadysvd.operators.base import Operator, WrappedOperator


class DeflatedOperator(WrappedOperator):
    """``inner`` projected off the triplets given to ``deflate``, on both sides.

    A vector that is orthogonal to ``v`` only to round-off has an image along ``u`` of size
    ``eps * s``. Unless that is removed, a product with ``A^H`` magnifies it by ``s`` again.
    """

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner)
        self._left_vectors, self._right_vectors = (np.empty((0, size)) for size in inner.shape)

    def deflate(self, right_vectors: Array, workers: int | None) -> None:
        left_vectors = np.linalg.qr(self.apply(right_vectors, workers).T).Q.T
        self._left_vectors = np.ascontiguousarray(np.vstack([self._left_vectors, left_vectors]))
        self._right_vectors = np.vstack([self._right_vectors, right_vectors])

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return self.project_left(self.inner.apply(x, workers), workers)

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        product = self.inner.apply_adjoint(y, workers).conj()
        return products.project_out_twice(self._right_vectors, product, workers).conj()

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        if len(self._left_vectors):
            return super().apply_gram(x, workers)
        return self.inner.apply_gram(x, workers)

    def project_left(self, rows: Array, workers: int | None) -> Array:
        """Return ``rows`` without their components along the deflated left vectors."""
        return products.project_out_twice(self._left_vectors, rows, workers)
