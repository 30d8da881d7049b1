"""Sparse factorisations by SciPy's SuperLU, with solves that take a block of vectors."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from steadysvd._kernels.sparse import Csr
from steadysvd._kernels.triangular import solve_factored
from steadysvd._utils.arrays import Array
from steadysvd.operators.products import as_readonly
from steadysvd.operators.sparse import as_kernel_csr, iter_kernel_blocks

#: With a separator this small in the given order, no other order is tried.
_SMALL_SEPARATOR = 32
#: The dense block of a larger separator does not fit in the memory of an ordinary machine.
_MAX_SEPARATOR = 20_000
#: A band may have this multiple of the matrix's entries.
_MAX_BAND_FILL = 2
#: SuperLU's defaults suit denser factors, and take up to twice as long on planar graphs.
_SUPERNODE_SIZES = {"relax": 8, "panel_size": 2}


class TriangularFactors(NamedTuple):
    """``L D U`` with permuted rows and columns, as the arguments of ``solve_factored``."""

    lower_adjoint: Csr
    inverse_pivots: Array
    upper: Csr
    row_order: Array
    column_order: Array

    @property
    def entry_count(self) -> int:
        return len(self.lower_adjoint[2]) + len(self.upper[2])

    def solve(self, x: Array) -> Array:
        """Return the inverse of the matrix times each row of ``x``."""
        out, x = np.empty(x.shape, x.dtype), as_readonly(x)
        for rows in iter_kernel_blocks(len(x)):
            solve_factored(*self, x[rows], out[rows], (0,) * (rows.stop - rows.start))
        return out

    def create_adjoint(self) -> "TriangularFactors":
        lower_adjoint, inverse_pivots, upper, rows, columns = self
        return TriangularFactors(upper, inverse_pivots.conj(), lower_adjoint, columns, rows)

    def estimate_cost(self, block_size: int) -> float:
        """Return the modelled seconds of ``solve``."""
        block_size *= self.upper[2].itemsize // 8
        row_cost = len(self.row_order) * (6 + 2 * block_size) * 1e-9
        return row_cost + self.entry_count * (0.5e-9 + 0.1e-9 * block_size)


class HermitianFactors(NamedTuple):
    """``matrix[i, j] = (L D L^H)[order[i], order[j]]``, with ``pivots`` the diagonal of ``D``."""

    #: ``L^H`` in CSR format, with its unit diagonal.
    upper: Any
    pivots: Array
    order: Array

    def create_solver(self) -> TriangularFactors:
        upper = as_kernel_csr(self.upper)
        return TriangularFactors(upper, 1 / self.pivots, upper, self.order, self.order)


def factorize_hermitian(matrix: Any) -> HermitianFactors | None:
    """Factorise without pivoting, or return None if a pivot is zero.

    The signs of the pivots are those of the eigenvalues. The factors of a definite matrix are
    backward stable; those of an indefinite one need not be.
    """
    if factors := _factorize_narrow_band(matrix):
        return factors
    try:
        options = {"SymmetricMode": True}
        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options=options, **_SUPERNODE_SIZES)
    except RuntimeError:  # exactly singular
        return None
    pivots = lu.U.diagonal().real
    if not (np.array_equal(lu.perm_r, lu.perm_c) and np.isfinite(pivots).all()):
        return None
    return HermitianFactors(lu.L.T.conj(copy=False), pivots, lu.perm_c.copy())


def compute_lower_band(matrix: Any, max_band_size: int) -> Array | None:
    """Return a Hermitian matrix in LAPACK's lower band storage, or None if it is too wide."""
    matrix, order = matrix.tocsr(), matrix.shape[0]
    rows = np.repeat(np.arange(order), np.diff(matrix.indptr))
    offsets = matrix.indices - rows
    if (band_size := int(offsets.max(initial=0)) + 1) > max_band_size:
        return None
    # A row of the upper triangle is a column of the lower. The last entry receives the others.
    band = np.zeros(order * band_size + 1, matrix.dtype)
    band[np.where(offsets < 0, -1, rows * band_size + offsets)] = matrix.data.conj()
    return band[:-1].reshape(order, band_size).T


def _factorize_narrow_band(matrix: Any) -> HermitianFactors | None:
    """Factorise a definite band matrix by LAPACK, which has far less overhead for each row."""
    order = matrix.shape[0]
    if (band := compute_lower_band(matrix, _MAX_BAND_FILL * matrix.nnz // order + 1)) is None:
        return None
    band, has_failed = get_lapack_funcs("pbtrf", [band])(band, lower=True, overwrite_ab=True)
    if has_failed or band.size >= 2**31:
        return None
    roots, rows = band[0].real, np.arange(order + 1, dtype=np.int32)
    # The entries past the last column are zeros, so any valid index serves for them.
    indices = np.minimum(rows[:-1, None] + rows[: len(band)], order - 1).ravel()
    data = (band.T.conj() / roots[:, None]).ravel()
    upper = sparse.csr_array((data, indices, rows * len(band)), matrix.shape)
    return HermitianFactors(upper, roots**2, rows[:-1])


def factorize_general(matrix: Any) -> TriangularFactors | None:
    """Factorise with partial pivoting, or return None if the matrix is exactly singular."""
    try:
        lu = splu(matrix.tocsc(), **_SUPERNODE_SIZES)
    except RuntimeError:
        return None
    inverse_pivots, upper = 1 / lu.U.diagonal(), lu.U
    upper.data *= inverse_pivots[upper.indices]
    lower_adjoint, upper = as_kernel_csr(lu.L.T.conj(copy=False)), as_kernel_csr(upper.tocsr())
    orders = lu.perm_r.copy(), lu.perm_c.copy()
    return TriangularFactors(lower_adjoint, inverse_pivots, upper, *orders)


def estimate_factorization_cost(matrix: Any) -> float:
    """Return the modelled seconds of ``factorize_hermitian``, from the sparsity pattern alone.

    Most of the work is in the largest separator of the matrix's graph. The wavefront of any
    ordering is a separator, and so is a set with one node for each independent cycle.
    """
    order = matrix.shape[0]
    pattern = sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )
    separator = _compute_max_wavefront(pattern, np.arange(order))
    if separator > _SMALL_SEPARATOR:
        positions = np.empty(order, np.intp)
        positions[csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(order)
        separator = min(separator, _compute_max_wavefront(pattern, positions))
        edge_count = (matrix.nnz - np.count_nonzero(pattern.diagonal())) // 2
        if edge_count - order < separator:
            component_count = csgraph.connected_components(pattern, False, return_labels=False)
            separator = min(separator, edge_count - order + component_count + 1)
    if separator > _MAX_SEPARATOR:
        return math.inf
    cost = 1e-3 + order * (0.5e-6 + 8e-9 * min(separator, 200)) + 3e-9 * float(separator) ** 3
    return cost * (3 if matrix.dtype.kind == "c" else 1)


def _compute_max_wavefront(pattern: Any, positions: Array) -> int:
    """Return the most rows that are coupled to the eliminated ones at any step of this order."""
    starts, is_nonempty = positions.copy(), np.diff(pattern.indptr) > 0
    first = np.minimum.reduceat(positions[pattern.indices], pattern.indptr[:-1][is_nonempty])
    starts[is_nonempty] = np.minimum(first, starts[is_nonempty])
    return int(np.cumsum(np.bincount(starts, minlength=len(starts)) - 1).max())
