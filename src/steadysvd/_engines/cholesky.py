"""The reduction of ``a x = w b x`` to a standard eigenproblem, and the way back.

With ``b = L L^H``, the vectors ``y = L^H x`` belong to the Hermitian matrix ``L^-1 a L^-H``.
"""

import numpy as np

from steadysvd._kernels.vectors import is_all_finite
from steadysvd._kernels.whitening import unwhiten, whiten
from steadysvd._utils.arrays import Array, adjoint

#: From this order LAPACK is quicker, despite a Python loop over the batch.
_MIN_LAPACK_ORDER = 40


def reduce_to_standard(a: Array, b: Array) -> tuple[Array, Array, bool]:
    """Return ``L``, ``L^-1 a L^-H`` and whether both exist and are finite, for flat batches."""
    lower, reduced = np.empty_like(b), np.empty_like(a)
    if a.shape[-1] < _MIN_LAPACK_ORDER:
        whiten(a, b, lower, reduced)
        return lower, reduced, is_all_finite(reduced)
    from scipy.linalg import get_lapack_funcs

    names = "potrf", "hegst" if a.dtype.kind == "c" else "sygst"
    potrf, sygst = get_lapack_funcs(names, dtype=a.dtype)
    for i in range(len(lower)):
        lower[i], has_failed = potrf(b[i], lower=True)
        if has_failed:
            return lower, reduced, False
        triangle = np.tril(sygst(a[i], lower[i], lower=True)[0])
        reduced[i] = triangle + adjoint(np.tril(triangle, -1))
    return lower, reduced, is_all_finite(reduced)


def back_transform(lower: Array, rows: Array) -> None:
    """Replace each row ``y`` with ``x = L^-H y``."""
    if rows.shape[-1] < _MIN_LAPACK_ORDER:
        unwhiten(lower, rows)
        return
    from scipy.linalg import solve_triangular

    for triangle, y in zip(lower, rows, strict=True):
        y.T[:] = solve_triangular(triangle, y.T, "C", lower=True, check_finite=False)
