"""The interface that iterative engines use, and the operators that wrap another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array, DType, get_double_dtype, iter_slices
from steadysvd.operators import products

#: The maximum number of entries that are converted to a dense block at a time.
BLOCK_ENTRIES = 1 << 18
_PROBE_BLOCKS, _PROBE_BLOCK_SIZE = 4, 8


def compute_frobenius_norm(entries: Array) -> float:
    """Return the root of the sum of squares, in double precision and without overflow."""
    flat = np.asarray(entries, get_double_dtype(entries.dtype)).ravel("K")
    squares = float(np.vdot(flat, flat).real)
    if 1e-280 < squares < math.inf:
        return math.sqrt(squares)
    from scipy.linalg import norm

    return float(norm(flat, check_finite=False))


class Support(NamedTuple):
    """The ascending indices of some rows and columns of a matrix. None stands for all."""

    rows: Array | None = None
    columns: Array | None = None


class Operator(ABC):
    """A matrix ``A``. Its products take and give vectors as rows, in double precision."""

    shape: tuple[int, int]
    #: The type of the factors.
    dtype: DType
    #: Whether the products are our own, and so linear, adjoint and accurate to double precision.
    has_exact_products = True
    #: Whether the dense engines need no more memory for it than for an array.
    is_dense = False
    #: The maximum ratio of columns to rows at which ``A^H A`` is cheaper to search than ``A A^H``.
    max_gram_aspect = 1.0

    @abstractmethod
    def apply(self, x: Array, workers: int | None = None) -> Array:
        """Return ``x @ A.T``: ``A`` times each row of ``x``."""

    @abstractmethod
    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        """Return ``y @ A``: the conjugate of ``A^H`` times each row of ``conj(y)``."""

    @abstractmethod
    def estimate_cost(self, block_size: int) -> float:
        """Return the modelled seconds of ``apply_gram`` for ``block_size`` vectors."""

    @property
    def block_size(self) -> int:
        """The number of vectors above which the cost per vector hardly falls."""
        return 2 if self.dtype.kind == "c" else 4

    def apply_gram(self, x: Array, workers: int | None = None) -> Array:
        """Return ``A^H A`` times each row of ``x``."""
        return self.apply_adjoint(self.apply(x, workers).conj(), workers).conj()

    def check_finite(self) -> None:  # noqa: B027
        """Raise ``NonFiniteError`` on a NaN or infinity, if the entries are accessible."""

    def trim_empty(self, padding_count: int, is_symmetric: bool) -> tuple["Operator", Support]:
        """Return the matrix without its empty rows and columns, if most are known to be empty.

        The first and last ``padding_count`` of them are retained. If ``is_symmetric``, the
        same indices are removed from both sides.
        """
        return self, Support()

    def norm(self) -> float:
        """Return the Frobenius norm."""
        return math.hypot(*map(compute_frobenius_norm, self._iter_short_side()))

    def compute_squared_row_norms(self, workers: int | None = None) -> Array:
        """Return the squared norm of each row: an estimate, unless the matrix is sparse."""
        rng, dtype = np.random.default_rng(2), get_double_dtype(self.dtype)
        if (matrix := self.to_sparse()) is not None:
            squares = type(matrix)(
                (np.abs(matrix.data) ** 2, matrix.indices, matrix.indptr), self.shape
            )
            return squares @ np.ones(self.shape[1])
        total = np.zeros(self.shape[0])
        for _ in range(_PROBE_BLOCKS):
            signs = rng.choice([-1.0, 1.0], (_PROBE_BLOCK_SIZE, self.shape[1])).astype(dtype)
            total += np.square(np.abs(self.apply(signs, workers))).sum(axis=0)
        return total / (_PROBE_BLOCKS * _PROBE_BLOCK_SIZE)

    def to_sparse(self) -> Any:
        """Return the matrix in CSR or CSC format in double precision, or None if it has none."""
        return None

    def toarray(self) -> Array:
        """Return the matrix as a dense array in double precision."""
        rows = np.concatenate(list(self._iter_short_side()))
        return rows if self.shape[0] < self.shape[1] else rows.T

    @property
    def T(self) -> "Operator":
        return TransposedOperator(self)

    def matmat(self, x: Array) -> Array:
        """Return ``A @ x``, for vectors given as columns."""
        double_dtype = get_double_dtype(self.dtype)
        if x.dtype.kind == "c" != double_dtype.kind:
            return self.matmat(x.real) + 1j * self.matmat(x.imag)
        return self.apply(np.asarray(x.T, double_dtype)).T

    def _iter_short_side(self) -> Iterator[Array]:
        """Yield blocks of the rows or of the columns, whichever are fewer."""
        short, long = sorted(self.shape)
        product = self.apply_adjoint if self.shape[0] < self.shape[1] else self.apply
        for block_slice in iter_slices(short, max(self.block_size, BLOCK_ENTRIES // max(long, 1))):
            yield product(
                np.eye(
                    block_slice.stop - block_slice.start,
                    short,
                    block_slice.start,
                    get_double_dtype(self.dtype),
                )
            )


class WrappedOperator(Operator):
    """An operator with the costs and properties of ``inner``."""

    def __init__(self, inner: Operator) -> None:
        self.inner, self.shape, self.dtype = inner, inner.shape, inner.dtype
        self.has_exact_products, self.is_dense = inner.has_exact_products, inner.is_dense

    @property
    def block_size(self) -> int:
        return self.inner.block_size

    def estimate_cost(self, block_size: int) -> float:
        return self.inner.estimate_cost(block_size)

    def check_finite(self) -> None:
        self.inner.check_finite()


class TransposedOperator(WrappedOperator):
    def __init__(self, inner: Operator) -> None:
        super().__init__(inner)
        self.shape = inner.shape[::-1]

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return self.inner.apply_adjoint(x, workers)

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return self.inner.apply(y, workers)

    def trim_empty(self, padding_count: int, is_symmetric: bool) -> tuple[Operator, Support]:
        inner, (columns, rows) = self.inner.trim_empty(padding_count, is_symmetric)
        return inner.T, Support(rows, columns)

    def norm(self) -> float:
        return self.inner.norm()

    def to_sparse(self) -> Any:
        return None if (matrix := self.inner.to_sparse()) is None else matrix.T

    def toarray(self) -> Array:
        return self.inner.toarray().T

    @property
    def T(self) -> Operator:
        return self.inner


class ScaledOperator(WrappedOperator):
    """``A * factors``, with one factor for each column or one for all."""

    def __init__(self, inner: Operator, factors: Array | float) -> None:
        super().__init__(inner)
        # Half the exponent goes on each side of the product, so that neither leaves the range.
        self._output_factor = 2.0 ** (math.frexp(np.abs(factors).max())[1] // 2)
        self._factors = factors / self._output_factor

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return self.inner.apply(x * self._factors, workers) * self._output_factor

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return self.inner.apply_adjoint(y * self._output_factor, workers) * self._factors

    def norm(self) -> float:
        if np.ndim(self._factors) or math.isinf(norm := self.inner.norm()):
            return super().norm()
        return norm * self._output_factor * float(self._factors)

    def to_sparse(self) -> Any:
        if np.ndim(self._factors) or (matrix := self.inner.to_sparse()) is None:
            return None
        return matrix * self._factors * self._output_factor


class ShiftedOperator(WrappedOperator):
    """``A - shift``, with one shift for each column."""

    def __init__(self, inner: Operator, shift: Array) -> None:
        super().__init__(inner)
        self.shift = shift

    def apply(self, x: Array, workers: int | None = None) -> Array:
        y = self.inner.apply(x, workers)
        y -= products.compute_dots(x, self.shift[None], workers)
        return y

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        x = self.inner.apply_adjoint(y, workers)
        x -= y.sum(axis=1, keepdims=True) * self.shift
        return x

    def toarray(self) -> Array:
        return self.inner.toarray() - self.shift


class HermitianPart(WrappedOperator):
    """``(A + A^H) / 2``."""

    def apply(self, x: Array, workers: int | None = None) -> Array:
        return (
            self.inner.apply(x, workers) / 2
            + self.inner.apply_adjoint(x.conj(), workers).conj() / 2
        )

    def apply_adjoint(self, y: Array, workers: int | None = None) -> Array:
        return self.apply(y.conj(), workers).conj()

    def to_sparse(self) -> Any:
        matrix = self.inner.to_sparse()
        return None if matrix is None else matrix / 2 + matrix.T.conj() / 2

    def toarray(self) -> Array:
        matrix = self.inner.toarray() / 2
        return matrix + matrix.T.conj()
