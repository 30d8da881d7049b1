"""Restore orthonormality that round-off has degraded. Vectors are rows."""

import numpy as np

from steadysvd._core.tolerances import EPSILON
from steadysvd._utils.arrays import Array, adjoint

#: From this overlap on, first-order corrections may not converge.
MAX_CORRECTABLE_OVERLAP = 0.05
#: Each correction squares the error, so one of this size leaves only round-off.
FINAL_CORRECTION = 1e-8
_MAX_CORRECTIONS = 5
#: The overlap that LAPACK leaves too, and that is not worth a product.
_NEGLIGIBLE_OVERLAP = 12 * EPSILON


def reorthogonalize_rows(
    rows: Array, start: int = 0, max_overlap: float = MAX_CORRECTABLE_OVERLAP
) -> bool:
    """Make each of ``rows[start:]`` a unit vector orthogonal to all above it, in place.

    This is Gram-Schmidt to first order, in two matrix products. It returns False, and the rows
    are then invalid, if an overlap exceeds ``max_overlap``.
    """
    active_rows = rows[start:]
    diagonal = np.arange(len(active_rows)), np.arange(start, len(rows))
    for _ in range(_MAX_CORRECTIONS):
        overlaps = np.tril(active_rows @ adjoint(rows), start)
        overlaps[diagonal] = (overlaps[diagonal].real - 1) / 2
        errors = np.abs(overlaps).max(axis=1, initial=0)
        error = errors.max(initial=0)
        if not error < max_overlap:
            return False
        nonorthogonal_indices = np.flatnonzero(errors > _NEGLIGIBLE_OVERLAP)
        first = nonorthogonal_indices[0] if len(nonorthogonal_indices) else len(active_rows)
        active_rows[first:] -= overlaps[first:] @ rows
        if error < FINAL_CORRECTION:
            return True
    return False


def invert_gram_factor(gram: Array) -> Array:
    """Return the upper triangular matrix that makes columns with this Gram matrix orthonormal."""
    return adjoint(np.linalg.inv(np.linalg.cholesky(gram)))
