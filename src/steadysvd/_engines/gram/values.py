"""Singular values alone from the Gram matrix, which is far quicker to reduce than the matrix.

Values under ``GRAM_RCOND`` are those of the matrix times their few eigenvectors. Only SciPy can
give just a few, and it does all the work: its BLAS threads and NumPy's would compete.
"""

from typing import Any

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._core.tolerances import GRAM_RCOND
from steadysvd._engines.gram.vectors import has_sufficient_rank, solve_each_matrix
from steadysvd._utils.arrays import Array

#: LAPACK's reductions run in blocks of at most this many columns.
_BLOCK_SIZE = 64


def solve_svdvals(batch: Array, factors: Factors) -> Array:
    return solve_each_matrix(_solve_matrix, batch, factors.values)


def _solve_matrix(rows: Array, values: Array) -> bool:
    from scipy import linalg

    count, is_complex = len(rows), rows.dtype.kind == "c"
    names = ("herk", "hetrd", "unmqr") if is_complex else ("syrk", "sytrd", "ormqr")
    syrk, gemm, nrm2 = linalg.get_blas_funcs((names[0], "gemm", "nrm2"), [rows])
    sytrd, ormqr = linalg.get_lapack_funcs(names[1:], [rows])

    # BLAS needs contiguous columns. The tall matrix is ``stored`` or its adjoint.
    adjoint_code, work_size = 1 + is_complex, _BLOCK_SIZE * count
    stored, as_tall, as_wide = (
        (rows.T, 0, adjoint_code) if rows.flags.c_contiguous else (rows, adjoint_code, 0)
    )
    gram = syrk(1.0, stored, trans=as_wide, lower=True)
    diagonal = gram.diagonal().real
    squared_norm = 2 * np.square(nrm2(gram.ravel("K"))) - np.square(diagonal).sum()
    if count < 2 or not has_sufficient_rank(diagonal.sum(), squared_norm, gram.shape):
        return False
    reflectors, d, e, tau, _ = sytrd(gram, True, work_size, overwrite_a=True)

    def apply_reflectors(vectors: Any, transpose_code: int) -> Array:
        vectors = np.array(vectors, rows.dtype)
        mode = "NTC"[transpose_code]
        vectors[1:] = ormqr("L", mode, reflectors[1:, :-1], tau, vectors[1:], work_size)[0]
        return vectors

    squares, vectors = linalg.eigh_tridiagonal(d, e, lapack_driver="stevd")
    small_count = int(np.count_nonzero(squares < GRAM_RCOND**2 * squares[-1]))
    values[: count - small_count] = np.sqrt(squares[small_count:][::-1])
    if small_count:
        small, large = vectors[:, :small_count], vectors[:, small_count:]
        image = gemm(1.0, stored, apply_reflectors(small, 0), trans_a=as_tall)
        # Round-off has mixed in a little of the large components; one step removes it.
        coupling = apply_reflectors(gemm(1.0, stored, image, trans_a=as_wide), adjoint_code)
        coefficients = gemm(1.0, large, coupling, trans_a=1) / squares[small_count:, None]
        error = apply_reflectors(gemm(1.0, large, coefficients), 0)
        image -= gemm(1.0, stored, error, trans_a=as_tall)
        values[-small_count:] = np.minimum(linalg.svdvals(image), values[-small_count - 1])
    return True
