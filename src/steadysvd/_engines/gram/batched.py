"""The Gram method on a whole batch at once, for tensors on an accelerator.

There a Hermitian solver and matrix products are many times faster than the vendor's SVD, whatever
the spectrum. So the remainder that one Gram matrix does not resolve always gets another.
"""

from typing import Any

from steadysvd._core.factors import Factors
from steadysvd._core.orthogonalization import FINAL_CORRECTION
from steadysvd._core.tolerances import GRAM_RCOND, MIN_TRUNCATION_GAP, Thresholds
from steadysvd._engines.gram import spectrum
from steadysvd._utils.namespace import (
    conjugate,
    conjugate_transpose,
    create_identity,
    get_namespace,
)


def compute_svd(rows: Any, count: int | None, thresholds: Thresholds) -> tuple[Factors, Any]:
    """Return the factors of matrices with entries of order 1, and which are verified as accurate.

    If ``count`` components are separated from the rest, only they and the next are returned.
    """
    xp = get_namespace(rows)
    values, short = spectrum.compute_spectrum(spectrum.compute_gram_matrix(rows))
    if count is not None and _is_separated(values, count, thresholds):
        values, short = values[:, : count + 1], short[:, : count + 1]
    long = conjugate(short) @ rows
    start = spectrum.normalize_resolved_rows(values, long)
    noise_floors = thresholds.noise * values[:, :1]
    while start < values.shape[1]:
        remainder = long[:, start:]
        spectrum.project_out(remainder, long[:, :start])
        # A matrix whose remainder is only round-off would otherwise shrink until it underflows.
        norms = xp.linalg.vector_norm(remainder, axis=(1, 2), keepdims=True)
        remainder *= norms > noise_floors[..., None] / 2
        values[:, start:], rotation = spectrum.compute_spectrum(
            spectrum.compute_gram_matrix(remainder)
        )
        # Values on either side of a boundary may cross by a rounding error.
        values[:, start:] = xp.minimum(values[:, start:], values[:, start - 1 : start])
        short[:, start:] = rotation @ short[:, start:]
        remainder[:] = conjugate(rotation) @ remainder
        start += spectrum.normalize_resolved_rows(values[:, start:], remainder)

    is_nonzero = values > 0
    overlaps = long @ conjugate_transpose(long)
    overlaps -= is_nonzero[..., None] * create_identity(values.shape[1], long)
    is_orthogonal = xp.max(xp.abs(overlaps), axis=(1, 2)) < FINAL_CORRECTION
    long -= (xp.tril(overlaps) + xp.tril(overlaps, k=-1)) / 2 @ long
    factors = Factors(short, values, long)
    return factors, is_orthogonal & _has_small_residual(rows, factors, noise_floors[:, 0])


def _is_separated(values: Any, count: int, thresholds: Thresholds) -> bool:
    """Return whether, in every matrix, value ``count`` is resolved and no group spans the cut."""
    if count >= values.shape[1]:
        return False
    largest, last, following = values[:, 0], values[:, count - 1], values[:, count]
    min_gap = max(2 * thresholds.rtol, MIN_TRUNCATION_GAP)
    is_resolved = following >= GRAM_RCOND * largest
    return bool((is_resolved & (last - following > min_gap * largest)).all())


def _has_small_residual(rows: Any, factors: Factors, noise_floors: Any) -> Any:
    """Test ``short^* rows = values * long`` along one vector of signs."""
    xp = get_namespace(rows)
    short, values, long = factors
    signs = xp.sign(xp.cos(xp.cumulative_sum(xp.ones_like(values[:1]), axis=1) ** 2))
    signs = xp.astype(signs, rows.dtype)
    residuals = signs @ conjugate(short) @ rows - (signs * values)[:, None] @ long
    errors = xp.linalg.vector_norm(residuals, axis=(1, 2)) / values.shape[1] ** 0.5
    return errors <= spectrum.MAX_PROBE_ERROR * values[:, 0] + noise_floors
