"""The SVD from the eigenvectors of the Gram matrix, at about half the cost of LAPACK's.

Squaring is accurate only for values within ``GRAM_RCOND`` of the largest. Those are retained,
their directions are projected out, and the remainder gets a decomposition of its own. A few
dominant values are deflated beforehand: see ``dominant``.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._core.orthogonalization import reorthogonalize_rows
from steadysvd._core.tolerances import (
    EPSILON,
    GRAM_RCOND,
    MIN_TRUNCATION_GAP,
    REORTHOGONALIZATION_THRESHOLD,
    TAIL_THRESHOLD,
    TAU,
    compute_thresholds,
)
from steadysvd._engines import lapack
from steadysvd._engines.gram import dominant, spectrum
from steadysvd._engines.gram.spectrum import MAX_PROBE_ERROR, SAFE_ENERGY_RANGE
from steadysvd._utils.arrays import Array, adjoint

#: A spectrum whose effective rank is under this fraction of the order leaves too much to LAPACK.
_MIN_EFFECTIVE_RANK = 0.12
_MIN_SAMPLED_ORDER, _SAMPLE_STEP, _LARGE_SAMPLE_STEP = 256, 16, 4
_MIN_RECURSIVE_ORDER = 32
#: Rows whose joint norm is under this fraction of the largest value hold only round-off.
_ROUND_OFF = 150 * EPSILON


def solve_svd(batch: Array, factors: Factors) -> Array:
    return solve_each_matrix(_solve_and_verify, batch, *factors)


def solve_leading_svd(batch: Array, factors: Factors, count: int, has_long_vectors: bool) -> Array:
    """Solve the first ``count`` components of a real batch, where a gap separates them.

    The next value fills the rest of ``values``, and no other vector is written.
    """
    rows = spectrum.get_long_rows(batch)
    with np.errstate(all="ignore"):
        gram = spectrum.compute_gram_matrix(rows)
        is_safe = is_in_safe_range(np.linalg.trace(gram))
        gram[~is_safe] = 0
        values, short = spectrum.compute_leading_spectrum(gram, count + 1)
        first, last, following = values[:, 0], values[:, -2], values[:, -1]
        is_solved = (last >= GRAM_RCOND * first) & (following > TAIL_THRESHOLD * first)
        is_solved &= last - following > MIN_TRUNCATION_GAP * first
        factors.values[:, :count], factors.values[:, count:] = values[:, :-1], values[:, -1:]
        factors.short_vectors[:, :count] = short[:, :-1]
        if has_long_vectors:
            long = factors.long_vectors[:, :count]
            np.matmul(factors.short_vectors[:, :count] / values[:, :-1, None], rows, out=long)
            for index in np.flatnonzero(is_solved & (last < REORTHOGONALIZATION_THRESHOLD * first)):
                is_solved[index] = reorthogonalize_rows(long[index])
    return np.flatnonzero(~is_solved)


def solve_each_matrix(solve: Callable[..., bool], batch: Array, *outputs: Array) -> Array:
    """Call ``solve`` on the long rows of each matrix, and return where it did not succeed."""
    is_solved = np.zeros(len(batch), bool)
    for i, arguments in enumerate(zip(spectrum.get_long_rows(batch), *outputs, strict=True)):
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            is_solved[i] = solve(*arguments)
    return np.flatnonzero(~is_solved)


def is_in_safe_range(trace: Array | float) -> Array:
    return np.greater(trace, SAFE_ENERGY_RANGE[0]) & np.less(trace, SAFE_ENERGY_RANGE[1])


def has_sufficient_rank(trace: float, squared_norm: float, shape: tuple[int, ...]) -> bool:
    """Return whether a Gram matrix of this trace and squared Frobenius norm is worth solving."""
    count, length = shape
    # The longer the rows, the more LAPACK spends on them, and the more decay is worth a try.
    min_rank = _MIN_EFFECTIVE_RANK * count * (count / length) ** 3
    return bool(is_in_safe_range(trace)) and trace**2 >= min_rank * squared_norm


def _has_sufficient_sampled_rank(sample_gram: Array, shape: tuple[int, ...]) -> bool:
    """Apply the same test to the Gram matrix of a few rows, which costs little if it fails."""
    ratio = shape[0] / len(sample_gram)
    diagonal = np.square(sample_gram.diagonal().real).sum()
    squared_norm = ratio * diagonal + ratio**2 * (np.vdot(sample_gram, sample_gram).real - diagonal)
    trace = ratio * sample_gram.trace().real
    return has_sufficient_rank(trace, squared_norm / 2, shape) or not sample_gram.any()


def _solve_and_verify(rows: Array, short: Array, values: Array, long: Array) -> bool:
    factors = Factors(short, values, long[: len(rows)])
    return _solve_matrix(rows, factors) and _passes_probe(rows, factors)


def _passes_probe(rows: Array, factors: Factors) -> bool:
    """Check the residual and the long vectors' orthogonality along one vector of signs."""
    short, values, long = factors
    rank = _count_rank(factors)
    signs = np.sign(np.cos(np.arange(len(rows)) ** 2.0))
    images = np.stack([signs[:rank], short[:rank] @ signs * values[:rank]]) @ long[:rank]
    overlap_error = np.abs(long[:rank] @ images[0].conj() - signs[:rank]).max()
    residual = np.linalg.norm(signs @ rows - images[1]) / np.sqrt(len(rows))
    max_residual = MAX_PROBE_ERROR * values[0] + values[rank:].max(initial=0)
    return bool(overlap_error <= MAX_PROBE_ERROR and residual <= max_residual)


def _solve_matrix(rows: Array, factors: Factors, largest: float = 0.0) -> bool:
    """If ``rows`` are a remainder, ``largest`` is the first value of the whole matrix."""
    if len(rows) < _MIN_SAMPLED_ORDER:
        return _solve_by_squaring(rows, factors, largest)
    sample = np.ascontiguousarray(rows[::_SAMPLE_STEP])
    sample_gram = spectrum.compute_gram_matrix(sample)
    if _solve_by_deflation(sample, sample_gram, rows, factors, largest):
        return True
    if _has_sufficient_sampled_rank(sample_gram, rows.shape) and _solve_by_squaring(
        rows, factors, largest
    ):
        return True
    # A low rank that fills the first sample shows in a larger one, whose Gram matrix is singular.
    sample = np.ascontiguousarray(rows[::_LARGE_SAMPLE_STEP])
    sample_gram = spectrum.compute_gram_matrix(sample)
    shift = -spectrum.EIGENVALUE_ERROR * sample_gram.trace().real
    is_singular = spectrum.compute_shifted_cholesky(sample_gram, shift) is None
    return is_singular and _solve_by_deflation(sample, sample_gram, rows, factors, largest)


def _solve_by_deflation(
    sample: Array, sample_gram: Array, rows: Array, factors: Factors, largest: float
) -> bool:
    if not is_in_safe_range(sample_gram.trace().real):
        return False
    triplets = dominant.find_dominant_triplets(rows, sample, sample_gram, largest)
    return triplets is not None and _solve_after_deflation(*triplets, rows, factors, largest)


def _solve_after_deflation(
    U: Array, S: Array, Vh: Array, rows: Array, factors: Factors, largest: float
) -> bool:
    """Finish a decomposition of which ``U, S, Vh`` should be the leading components."""
    (short, values, long), count = factors, len(S)
    normals = dominant.compute_block_reflector(U)
    short[:count], values[:count], long[:count] = U.T, S, Vh
    np.subtract(rows[count:], normals[count:] @ (adjoint(normals) @ rows), out=long[count:])
    rotation = _solve_remainder(Vh, largest or S[0], values[count:], long[count:])
    short[count:, :count] = 0
    short[count:, count:] = np.eye(len(rows) - count) if rotation is None else rotation
    short[count:] -= (short[count:] @ normals.conj()) @ normals.T
    # The remainder's vectors are orthogonal already; only its small ones can overlap ``Vh``.
    rank = _count_rank(factors, largest)
    orthogonal_count = min(rank, int(np.count_nonzero(values > GRAM_RCOND * values[count])))
    return values[count] <= S[-1] and reorthogonalize_rows(long[:rank], orthogonal_count)


def _solve_by_squaring(rows: Array, factors: Factors, largest: float) -> bool:
    short, values, long = factors
    gram = spectrum.compute_gram_matrix(rows)
    if not has_sufficient_rank(gram.trace().real, float(np.vdot(gram, gram).real), rows.shape):
        return False
    values[:], short[:] = spectrum.compute_spectrum(gram)
    del gram

    np.matmul(short.conj(), rows, out=long)
    count = spectrum.normalize_resolved_rows(values, long)
    if count < len(rows):
        rotation = _solve_remainder(
            long[:count], largest or values[0], values[count:], long[count:]
        )
        if rotation is not None:
            short[count:] = rotation @ short[count:]
        # The two parts may overlap by a rounding error.
        np.minimum(values[count:], values[count - 1], out=values[count:])
    orthogonal_count = int(np.count_nonzero(values > REORTHOGONALIZATION_THRESHOLD * values[0]))
    return reorthogonalize_rows(long[: _count_rank(factors, largest)], orthogonal_count)


def _count_rank(factors: Factors, largest: float = 0.0) -> int:
    noise = compute_thresholds(TAU, factors.long_vectors.shape).noise
    return int(np.count_nonzero(factors.values > noise * (largest or factors.values[0])))


def _solve_remainder(solved: Array, largest: float, values: Array, rows: Array) -> Array | None:
    """Decompose, in place, the part of ``rows`` outside the span of the rows ``solved``.

    Returns the short vectors, or None if only round-off is left and any will do.
    """
    spectrum.project_out(rows, solved)
    norms = np.sqrt(np.vecdot(rows, rows).real)
    if np.linalg.norm(norms) < min(_ROUND_OFF, EPSILON * rows.shape[1] / 2) * largest:
        values[:] = np.sort(norms)[::-1]
        return None
    inner = Factors.empty(1, len(rows), len(rows), rows.shape[1], rows.dtype)
    is_large = len(rows) >= _MIN_RECURSIVE_ORDER
    if not (is_large and _solve_matrix(rows, inner.unflatten_batch(()), largest)):
        lapack.solve_svd(rows[None], inner)
    values[:], rows[:] = inner.values[0], inner.long_vectors[0]
    return inner.short_vectors[0]
