"""Products with random vectors that find an operator's scale and check its adjoint."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.tolerances import get_hermitian_tolerance, get_skew_tolerances
from steadysvd._core.validation import (
    check_representable,
    create_not_hermitian_error,
    get_result_dtype,
    is_sparse,
)
from steadysvd._utils.arrays import (
    FLOAT32,
    Array,
    DType,
    adjoint,
    get_double_dtype,
    get_real_dtype,
    iter_slices,
)
from steadysvd.operators.base import HermitianPart, Operator, ScaledOperator, compute_frobenius_norm
from steadysvd.operators.external import unwrap_matrix

#: Products of this size can be squared, and their rounding errors too.
_SAFE_RANGE = 1e-60, 1e60
#: A mismatch this small, relative to the products, is the rounding of double precision.
_MAX_ROUND_OFF = 2e-14
#: The residual that products in single precision allow.
_SINGLE_NOISE = 1e-6
_PROBE_COUNT = 2
_STRIP_ROWS = 256


class ProbeResult(NamedTuple):
    #: The matrix times ``factor``, which is a power of two.
    operator: Operator
    factor: float
    #: The least relative residual that the products allow, if that is above rounding.
    noise: float = 0.0
    #: A block for the iteration to start from.
    start: Array | None = None
    #: The effective rank as a fraction of the order, which is 1 if all values are equal.
    relative_effective_rank: float = math.nan


def draw_random_rows(rng: np.random.Generator, count: int, length: int, dtype: DType) -> Array:
    """Return uniformly distributed rows whose norm is about 1."""
    parts = 2 if dtype.kind == "c" else 1
    bound = np.sqrt(3 / (parts * length))
    return rng.uniform(-bound, bound, (count, parts * length)).view(dtype)


def probe_gram(operator: Operator, block_size: int, workers: int | None) -> ProbeResult:
    """Prepare ``operator`` for Gram products. Raise if it is not finite or its adjoint is wrong."""
    rng, double_dtype = np.random.default_rng(1), get_double_dtype(operator.dtype)
    if operator.has_exact_products:
        # The product also serves as the first step of the iteration.
        x = draw_random_rows(rng, block_size, operator.shape[1], double_dtype)
        with np.errstate(all="ignore"):
            start = operator.apply_gram(x, workers)
            square = np.vdot(start, start).real
        if _SAFE_RANGE[0] ** 2 < square < _SAFE_RANGE[1] ** 2:
            relative_effective_rank = np.vdot(x, start).real ** 2 / (square * np.vdot(x, x).real)
            return ProbeResult(
                operator, 1.0, start=start, relative_effective_rank=relative_effective_rank
            )
    x, y = (
        draw_random_rows(rng, _PROBE_COUNT, length, double_dtype) for length in operator.shape[::-1]
    )
    operator, factor, images = scale_operator(operator, x, workers)
    if operator.has_exact_products:
        return ProbeResult(operator, factor)
    adjoint_images = operator.apply_adjoint(y, workers)
    size = compute_frobenius_norm(images) / math.sqrt(y.shape[1]) + compute_frobenius_norm(
        adjoint_images
    ) / math.sqrt(x.shape[1])
    mismatch = compute_frobenius_norm(y @ images.T - adjoint_images @ x.T) / (size or 1)
    if not mismatch <= get_hermitian_tolerance(operator.dtype):
        raise ValueError(
            "the adjoint of a is wrong: y^H (A x) and (A^H y)^H x differ by "
            f"{mismatch:.1e} of their size; check rmatvec or rmatmat"
        )
    return ProbeResult(operator, factor, _estimate_noise(operator, mismatch))


def probe_hermitian(operator: Operator, a: Any, workers: int | None) -> ProbeResult:
    """Prepare the Hermitian part of ``a``. Raise if the skew part exceeds round-off."""
    double_dtype = get_double_dtype(operator.dtype)
    x = draw_random_rows(np.random.default_rng(1), _PROBE_COUNT, operator.shape[1], double_dtype)
    operator, factor, images = scale_operator(operator, x, workers)
    projected = x.conj() @ images.T
    size = 2 * compute_frobenius_norm(images) / math.sqrt(x.shape[1])
    mismatch = compute_frobenius_norm(projected - adjoint(projected)) / (size or 1)
    if mismatch <= _MAX_ROUND_OFF:
        return ProbeResult(operator, factor)
    a, tolerance = unwrap_matrix(a), get_hermitian_tolerance(operator.dtype)
    if isinstance(a, np.ndarray) or is_sparse(a):
        check_hermitian_entries(a, get_result_dtype(a.dtype))
    elif not mismatch <= tolerance:
        raise create_not_hermitian_error(
            "a", f"y^H A x and x^H A y differ by {mismatch:.1e} of their size"
        )
    if operator.has_exact_products:
        return ProbeResult(HermitianPart(operator), factor)
    return ProbeResult(operator, factor, _estimate_noise(operator, mismatch))


def scale_operator(
    operator: Operator, x: Array, workers: int | None
) -> tuple[Operator, float, Array]:
    """Return the scaled operator, the scale factor and the scaled product with ``x``."""
    with np.errstate(all="ignore"):
        product = operator.apply(x, workers)
        peak = np.abs(product).max()
    if not np.isfinite(peak):
        operator.check_finite()
        if not operator.has_exact_products:
            raise ValueError("a is not finite: its product with a finite vector is not")
        check_representable(peak[None], operator.dtype)
    if not peak or _SAFE_RANGE[0] < float(peak) * float(peak) < _SAFE_RANGE[1]:
        return operator, 1.0, product
    factor = 2.0 ** min(-math.frexp(peak)[1], 1022)
    operator = ScaledOperator(operator, factor)
    return operator, factor, operator.apply(x, workers)


def _estimate_noise(operator: Operator, mismatch: float) -> float:
    if mismatch <= _MAX_ROUND_OFF:
        return 0.0
    return max(mismatch, _SINGLE_NOISE) if get_real_dtype(operator.dtype) == FLOAT32 else mismatch


def check_hermitian_entries(a: Any, dtype: DType, name: str = "a") -> None:
    """Raise if the skew part of an entry is more than round-off in ``dtype``.

    As for a batch, it is judged against the largest entries of its own row and column.
    """
    double_dtype = get_double_dtype(dtype)
    if is_sparse(a):
        a = a.astype(double_dtype).tocsr()
        row_maxima = abs(a).max(axis=1).toarray().ravel()
    else:
        strips = iter_slices(len(a), _STRIP_ROWS)
        row_maxima = np.concatenate([np.abs(a[x].astype(double_dtype)).max(axis=1) for x in strips])
    tolerance, round_off = get_skew_tolerances(dtype)
    roots, faults = np.sqrt(row_maxima), []
    for rows, columns, skews in _iter_skew_entries(a, double_dtype, round_off * row_maxima.max()):
        is_fault = skews > tolerance * roots[rows] * roots[columns]
        if is_fault.any():
            index = np.argmax(skews * is_fault)
            faults.append((skews[index], *sorted((int(rows[index]), int(columns[index])))))
    if faults:
        _, i, j = max(faults)
        raise create_not_hermitian_error(
            name, f"entry {i, j} is {a[i, j]} and entry {j, i} is {a[j, i]}"
        )


def _iter_skew_entries(a: Any, dtype: DType, cutoff: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the rows, columns and moduli of the entries of ``(a - a^H) / 2`` above ``cutoff``."""
    if is_sparse(a):
        skew = abs(a / 2 - a.T.conj() / 2).tocoo()
        mask = skew.data > cutoff
        yield skew.row[mask], skew.col[mask], skew.data[mask]
        return
    for strip in iter_slices(len(a), _STRIP_ROWS):
        upper, lower = a[strip, strip.start :], a[strip.start :, strip]
        skews = np.abs(upper.astype(dtype) / 2 - adjoint(lower.astype(dtype)) / 2)
        rows, columns = np.nonzero(skews > cutoff)
        yield strip.start + rows, strip.start + columns, skews[rows, columns]
