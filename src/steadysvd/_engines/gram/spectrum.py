"""The Gram method's one step: singular values and short vectors from ``rows @ rows^H``.

Squaring leaves an absolute error in the squared values, so a value ``s`` has a relative error of
about ``EPSILON * (S[0] / s)**2``. Each user of this module decides what it does about small values.
The functions that are not about LAPACK take NumPy arrays and torch tensors alike.
"""

import numpy as np

from steadysvd._core.factors import is_wide
from steadysvd._core.tolerances import EPSILON, GRAM_RCOND
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import conjugate_transpose, get_namespace, replace_zeros

#: The error of the Gram matrix's eigenvalues, relative to the largest.
EIGENVALUE_ERROR = 8 * EPSILON
#: Sums of squares in this range can be squared again.
SAFE_ENERGY_RANGE = 1e-120, 1e120
#: The largest error in orthogonality, or relative residual, that a final probe accepts.
MAX_PROBE_ERROR = 2e-13


def get_long_rows(a: Array) -> Array:
    """Return a view of each matrix whose rows are its longer vectors."""
    return a if is_wide(a.shape) else a.mT


def compute_gram_matrix(rows: Array) -> Array:
    return rows @ conjugate_transpose(rows)


def compute_values(gram: Array) -> Array:
    """Return the descending singular values of the rows that have this Gram matrix."""
    return _convert_eigenvalues(np.linalg.eigvalsh(gram))


def compute_spectrum(gram: Array) -> tuple[Array, Array]:
    """Return the descending singular values, and the short vectors as rows."""
    xp = get_namespace(gram)
    eigenvalues, vectors = xp.linalg.eigh(gram)
    return _convert_eigenvalues(eigenvalues), xp.flip(vectors.mT, axis=-2)


def normalize_resolved_rows(values: Array, images: Array) -> int:
    """Divide, in place, the leading rows that squaring resolves in every matrix by their values.

    ``images`` are the long rows times the short vectors. Returns the number of those rows.
    """
    count = 1 + int((values[..., 1:] >= GRAM_RCOND * values[..., :1]).sum(-1).min())
    images[..., :count, :] *= 1 / replace_zeros(values[..., :count, None])
    return count


def project_out(rows: Array, solved: Array) -> None:
    """Remove from ``rows``, in place, their part in the span of the orthonormal ``solved``."""
    rows -= (rows @ conjugate_transpose(solved)) @ solved


def compute_leading_spectrum(gram: Array, count: int) -> tuple[Array, Array]:
    """Return the first ``count`` components of :func:`compute_spectrum`, for a real batch.

    ``gram`` is overwritten. A matrix on which LAPACK fails gets values of 0.
    """
    from steadysvd._kernels.eigen_lapack import compute_largest_eigenpairs

    eigenvalues = np.empty((len(gram), count))
    vectors = np.empty((len(gram), count, gram.shape[1]))
    compute_largest_eigenpairs(gram, eigenvalues, vectors)
    return _convert_eigenvalues(eigenvalues), vectors[:, ::-1]


def compute_value_bounds(values: Array) -> tuple[Array, Array]:
    """Return lower and upper bounds on the true singular values."""
    error = EIGENVALUE_ERROR * np.square(values[..., :1])
    return np.sqrt(np.maximum(np.square(values) - error, 0)), np.sqrt(np.square(values) + error)


def compute_shifted_cholesky(gram: Array, shift: Array | float = 0.0) -> Array | None:
    """Return the upper Cholesky factor of ``gram + shift * I``, or None if there is none.

    With a negative shift this proves a lower bound on the eigenvalues, without computing them.
    """
    shifted = gram.copy()
    diagonal = np.einsum("...ii->...i", shifted)
    diagonal += np.asarray(shift)[..., None]
    try:
        return np.linalg.cholesky(shifted, upper=True)
    except np.linalg.LinAlgError:
        return None


def _convert_eigenvalues(ascending: Array) -> Array:
    xp = get_namespace(ascending)
    return xp.sqrt(xp.flip(xp.where(ascending < 0, 0.0, ascending), axis=-1))
