"""Norms and spectral functions from the Gram matrix, at a fraction of the cost of an SVD.

Squaring makes small values inaccurate, which these results seldom depend on. Each function takes
a flat batch in the safe range, and returns None if that error could show in its result.
"""

from collections.abc import Callable

import numpy as np

from steadysvd._core.factors import is_wide
from steadysvd._core.rules import compute_p_norm
from steadysvd._core.tolerances import GRAM_RCOND, MIN_TRUNCATION_GAP, TAU
from steadysvd._engines.gram import spectrum
from steadysvd._engines.gram.spectrum import EIGENVALUE_ERROR
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype

#: A vector's error grows as the inverse square of its value, but its term's only as the inverse.
_RCOND = GRAM_RCOND**2
#: A norm of order under 2 seldom passes its check if the least eigenvalue's fraction of the trace
#: is under this over the cube of the order.
_MIN_EIGENVALUE_FRACTION = 2e-3


def prove_full_rank(batch: Array, rcond: float) -> Array | None:
    """Return the ranks, if every singular value is proved to exceed ``rcond`` times the largest."""
    _, gram = _compute_gram(batch)
    floor = 2 * rcond**2 + EIGENVALUE_ERROR * max(batch.shape[1:])
    return None if _compute_pivots(gram, -floor) is None else np.full(len(batch), gram.shape[1])


def compute_norms(batch: Array, p: float) -> Array | None:
    """Return the Schatten norms of order ``p``, which is at least 1."""
    _, gram = _compute_gram(batch)
    if p == 4:
        return np.sqrt(np.linalg.matrix_norm(gram))
    floor = max(_MIN_EIGENVALUE_FRACTION / len(gram[0]) ** 3, EIGENVALUE_ERROR)
    if p < 2 and _compute_pivots(gram, -floor) is None:
        return None
    values = spectrum.compute_values(gram)
    if p < 2:
        lower, upper = (compute_p_norm(x, p) for x in spectrum.compute_value_bounds(values))
        if not (upper - lower <= TAU * lower).all():
            return None
    return compute_p_norm(values, p)


def apply_function(batch: Array, function: Callable[[Array], Array], out: Array) -> Array | None:
    """Write the matrices whose values are ``function(values)`` to ``out``, and return those."""
    rows, gram = _compute_gram(batch)
    # Cholesky's pivots are a rough estimate of the values, for a twentieth of their cost.
    if (estimates := _compute_pivots(gram, EIGENVALUE_ERROR * len(gram[0]))) is None:
        return None
    estimates = -np.sort(-estimates)
    estimates[:, 0] = np.sqrt(np.linalg.matrix_norm(gram))
    if _retains_small_values(estimates, function(estimates), _RCOND / 2):
        return None

    values, short = spectrum.compute_spectrum(gram)
    weights = function(values)
    is_retained = weights > 0
    is_last_retained = is_retained[:, :-1] & ~is_retained[:, 1:]
    if (
        _retains_small_values(values, weights, _RCOND)
        or any(
            (is_retained != (function(x) > 0)).any() for x in spectrum.compute_value_bounds(values)
        )
        or (is_last_retained & (-np.diff(values) < MIN_TRUNCATION_GAP * values[:, :1])).any()
    ):
        return None

    count = int(is_retained.sum(axis=1).max())
    basis = np.ascontiguousarray(short[:, :count].mT)
    left = basis * (weights / np.where(is_retained, values, 1))[:, None, :count]
    if 2 * count * rows.shape[2] > len(gram[0]) * (count + rows.shape[2]):
        left, right = left @ adjoint(basis), rows
    else:
        right = adjoint(basis) @ rows
    if not is_wide(batch.shape):
        left, right = right.mT, left.mT
    np.matmul(left, right, out=out)
    return weights


def _retains_small_values(values: Array, weights: Array, rcond: float) -> bool:
    return bool(((weights > 0) & (values < rcond * values[:, :1])).any())


def _compute_gram(batch: Array) -> tuple[Array, Array]:
    """Return the long rows of each matrix in double precision, and their Gram matrix."""
    batch = batch.astype(get_double_dtype(batch.dtype), copy=False)
    rows = spectrum.get_long_rows(batch if batch[0].flags.forc else batch.copy())
    return rows, spectrum.compute_gram_matrix(rows)


def _compute_pivots(gram: Array, shift: float) -> Array | None:
    """Return the diagonal of the Cholesky factor, if ``gram + shift * trace * I`` has one."""
    factor = spectrum.compute_shifted_cholesky(gram, shift * np.linalg.trace(gram).real)
    return None if factor is None else np.linalg.diagonal(factor).real
