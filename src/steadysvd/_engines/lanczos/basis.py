"""An orthonormal basis of a block Krylov space of a Hermitian operator, with thick restarts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._engines import compiled, lapack
from steadysvd._kernels.krylov import fill_hermitian, orthonormalize_rows, write_overlaps
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, DType
from steadysvd._utils.memory import check_memory
from steadysvd.operators import products
from steadysvd.operators.base import compute_frobenius_norm
from steadysvd.operators.probes import draw_random_rows

#: A unit vector with at least this norm after projection is orthogonal to round-off.
_MIN_ORTHOGONAL_NORM = 0.5
#: A unit vector with at most this norm after projection was in the span already.
_BREAKDOWN_NORM = 1e-14
#: Below this norm, the squares of the entries underflow.
_UNDERFLOW_NORM = 1e-140
#: Above this order LAPACK computes the Ritz pairs faster.
_MAX_COMPILED_ORDER = 96
#: This many steps estimate each end of the spectrum to a few per cent of its width.
_ESTIMATE_STEPS = 7


class RitzPairs(NamedTuple):
    """The eigenpairs of the operator within the basis, descending."""

    values: Array
    #: Each row gives one vector in terms of the basis.
    coefficients: Array
    residuals: Array


class KrylovBasis:
    """The rows are ``locked_count`` eigenvectors, which are deflated from the operator, then
    ``size`` vectors whose products are known, then the block to multiply next.
    """

    def __init__(
        self, product: Callable[[Array], Array], length: int, dtype: DType, workers: int | None
    ) -> None:
        self._apply, self.workers = product, workers
        self._rng = np.random.default_rng(0)
        self._rows = np.empty((0, length), dtype)
        #: The operator within the basis and the next block; only the lower triangle is kept.
        self._projected = np.zeros((0, 0), dtype)
        self.locked_count = self.size = self.block_size = self.capacity = 0
        #: The first row of the basis that is not orthogonal to the next block's product.
        self._first_coupled_index = 0

    @property
    def locked_vectors(self) -> Array:
        """The locked rows."""
        return self._rows[: self.locked_count]

    @property
    def free_dimension(self) -> int:
        """The dimension of the orthogonal complement of the locked rows."""
        return self._rows.shape[1] - self.locked_count

    def start_round(self, block_size: int, capacity: int, start: Array | None = None) -> None:
        """Start a new space from ``start``, or from random vectors."""
        self.size, self.block_size, self._first_coupled_index, self.capacity = (
            0,
            min(block_size, self.free_dimension),
            0,
            0,
        )
        self._projected = self._projected[:0, :0]
        self.reserve(capacity)
        block = self._rows[self.locked_count : self.locked_count + self.block_size]
        block[:] = self._draw_rows(self.block_size) if start is None else start[: self.block_size]
        self._orthonormalize_block(self.locked_count, self.locked_count, self.block_size)

    def reserve(self, capacity: int) -> None:
        """Allocate a basis of ``capacity`` rows."""
        if (capacity := min(capacity, self.free_dimension)) <= self.capacity:
            return
        self.capacity, order = capacity, capacity + self.block_size
        if self.locked_count + order > len(self._rows):
            old, length = (
                self._rows[: self.locked_count + self.size + self.block_size],
                self._rows.shape[1],
            )
            nbytes = (self.locked_count + order) * length * old.itemsize
            check_memory(nbytes, "the Lanczos basis", "ask for fewer components")
            self._rows = np.empty((self.locked_count + order, length), old.dtype)
            self._rows[: len(old)] = old
        # The order can fall, since the block shrinks when the space is exhausted.
        old = self._projected[:order, :order]
        self._projected = np.zeros((order, order), self._rows.dtype)
        self._projected[: len(old), : len(old)] = old

    def extend(self) -> None:
        """Multiply the next block, and orthonormalise the product into the following block."""
        first, stop = self.locked_count + self.size, self.locked_count + self.size + self.block_size
        product = np.ascontiguousarray(self._apply(self._rows[first:stop]))
        block_size = min(self.block_size, self.free_dimension - self.size - self.block_size)
        # When the space is exhausted, any vectors that complete it are valid.
        self._rows[stop : stop + block_size] = (
            product if block_size == self.block_size else self._draw_rows(block_size)
        )
        self._orthonormalize_block(self.locked_count + self._first_coupled_index, stop, block_size)

        if not write_overlaps(
            self._rows[first : stop + block_size], product, self._projected, self.size
        ):
            raise ValueError("a is not finite: its product with a finite vector is not")
        self._first_coupled_index, self.size, self.block_size = (
            self.size,
            self.size + self.block_size,
            block_size,
        )

    def compute_ritz_pairs(self) -> RitzPairs:
        size, dtype = self.size, self._rows.dtype
        matrix, pairs = np.empty((1, size, size), dtype), Factors.empty(1, size, size, 0, dtype)
        fill_hermitian(self._projected, matrix[0])
        if size > _MAX_COMPILED_ORDER or compiled.solve_eigh_by_qr(matrix, pairs) is not None:
            with parallel.limit_blas_threads():
                lapack.solve_eigh(matrix, pairs)
        couplings = self._compute_couplings(coefficients := pairs.short_vectors[0])
        return RitzPairs(
            pairs.values[0], coefficients, np.sqrt(np.vecdot(couplings.T, couplings.T).real)
        )

    def restart(self, ritz_pairs: RitzPairs, count: int) -> None:
        """Shrink the basis to the leading ``count`` Ritz vectors."""
        couplings = self._compute_couplings(ritz_pairs.coefficients[:count])
        self._transform_active_rows(ritz_pairs.coefficients[:count])
        active = self._rows[self.locked_count :]
        active[count : count + self.block_size] = active[self.size : self.size + self.block_size]
        self._projected.fill(0)
        np.fill_diagonal(self._projected[:count, :count], ritz_pairs.values[:count])
        self._projected[count : count + self.block_size, :count] = couplings
        self.size, self._first_coupled_index = count, 0

    def lock(self, ritz_pairs: RitzPairs, count: int) -> None:
        """Lock the leading Ritz vectors, which ends this space."""
        self._transform_active_rows(ritz_pairs.coefficients[:count])
        self.locked_count, self.size = self.locked_count + count, 0

    def measure_residual(self, eigenvalues: Array, weights: Array) -> float:
        """Return the Frobenius norm of the weighted residuals of the last locked vectors.

        It is estimated from one product with a random combination of them.
        """
        first = self.locked_count - len(weights)
        signed = np.copysign(weights, self._rng.random(len(weights)) - 0.5)
        coefficients = np.array([signed, signed * eigenvalues], self._rows.dtype)
        probe, expected = products.combine_rows(
            coefficients, self.locked_vectors[first:], self.workers
        )
        residual = np.subtract(self._apply(probe[None]), expected, order="C")
        products.project_out(self._rows[:first], residual, self.workers)
        return compute_frobenius_norm(residual)

    def _draw_rows(self, count: int) -> Array:
        return draw_random_rows(self._rng, count, self._rows.shape[1], self._rows.dtype)

    def _compute_couplings(self, coefficients: Array) -> Array:
        """Return, as columns, the components of these vectors' products in the next block."""
        coupling = self._projected[self.size : self.size + self.block_size, : self.size]
        return np.einsum("ij,kj->ik", coupling, coefficients)

    def _orthonormalize_block(self, first_index: int, stop: int, block_size: int) -> None:
        """Orthonormalise ``block_size`` rows from ``stop`` on, also against all earlier rows.

        The large components lie in the rows from ``first_index`` on. Once those are removed, one
        pass over all rows usually suffices.
        """
        if not block_size:
            return
        block = self._rows[stop : stop + block_size]
        products.project_out(self._rows[first_index:stop], block, self.workers)
        orthonormalize_rows(block, _UNDERFLOW_NORM)
        while True:
            products.project_out(self._rows[:stop], block, self.workers)
            min_norm = orthonormalize_rows(block, _BREAKDOWN_NORM)
            if not min_norm < _MIN_ORTHOGONAL_NORM:
                return
            if min_norm <= _BREAKDOWN_NORM:
                is_zero = ~block.any(axis=1)
                block[is_zero] = self._draw_rows(int(is_zero.sum()))

    def _transform_active_rows(self, coefficients: Array) -> None:
        """Overwrite the first rows of the basis with these combinations of all of them."""
        active = self._rows[self.locked_count : self.locked_count + self.size]
        products.transform_rows(coefficients, active, self.workers)


def estimate_spectrum(
    apply: Callable[[Array], Array], order: int, dtype: DType, workers: int | None
) -> RitzPairs:
    """Return the Ritz pairs of a Hermitian operator after a few steps from one vector."""
    basis = KrylovBasis(apply, order, dtype, workers)
    basis.start_round(1, _ESTIMATE_STEPS)
    for _ in range(min(_ESTIMATE_STEPS, order)):
        basis.extend()
    return basis.compute_ritz_pairs()
