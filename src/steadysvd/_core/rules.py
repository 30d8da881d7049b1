"""Rules on singular values, for norms and low rank, and the checks on their arguments.

``values`` descend along the last axis, one row for each matrix of a batch.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.options import (
    validate_fraction,
    validate_non_negative,
    validate_options,
    validate_real,
)
from steadysvd._core.tolerances import EPSILON
from steadysvd._core.truncation import compute_energy_ranks
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import get_namespace, replace_zeros

_SERIES_TAIL_PROBABILITY = 0.005
_SMALLEST = np.nextafter(0.0, 1.0)


def validate_norm_order(p: Any) -> float:
    """Return the order of a Schatten norm."""
    if (order := validate_real(p, "p")) < 0:
        raise ValueError(f"p must be 0, a positive number or infinity, not {p}")
    return order


def validate_noise(noise: Any, shape: tuple[int, ...]) -> float | None:
    """Return the noise level, or None to estimate it from the median singular value."""
    if noise is not None:
        return validate_non_negative(noise, "noise")
    if 0 < min(shape[-2:]) < 3:  # the median would take in the largest value, and erase it
        raise ValueError(
            f"the noise level of a {shape[-2]} x {shape[-1]} matrix cannot be estimated: "
            "give noise, or at least 3 rows and 3 columns"
        )
    return None


class RankCriterion(NamedTuple):
    """The arguments of ``low_rank``. Exactly one field is set."""

    k: int | None
    energy: float | None
    error: float | None

    def compute_ranks(self, values: Array) -> Array:
        """Return how many components each matrix keeps."""
        if self.energy is not None:
            return compute_energy_ranks(values, self.energy)
        if self.error is not None:
            # Summed from the small end, since ``1 - error**2`` would lose a small error.
            xp = get_namespace(values)
            ratios = xp.astype(values, xp.float64) / replace_zeros(values[..., :1])
            tails = xp.cumsum(xp.flip(xp.square(ratios), axis=-1), axis=-1)
            return (tails > self.error**2 * (1 + 32 * EPSILON) * tails[..., -1:]).sum(axis=-1)
        return np.full(values.shape[:-1], self.k, np.intp)


def validate_rank_criterion(
    shape: tuple[int, ...], k: Any, energy: Any, error: Any
) -> RankCriterion:
    if sum(option is not None for option in (k, energy, error)) != 1:
        raise ValueError("give exactly one of k, energy and error")
    if error is not None:
        return RankCriterion(
            None, None, validate_fraction(error, "error, a fraction of the Frobenius norm,")
        )
    options = validate_options(shape, k, energy)
    return RankCriterion(options.k, options.energy, None)


def truncate_values(values: Array, counts: Array) -> Array:
    """Return ``values`` with all but the first ``counts`` of each row set to zero."""
    return values * (np.arange(values.shape[-1]) < np.asarray(counts)[..., None])


def compute_p_norm(values: Array, p: float, unit: Any = None) -> Array:
    """Return ``unit * sum(values**p) ** (1 / p)``, which overflows only if the result does."""
    if not values.shape[-1]:
        return np.zeros(values.shape[:-1])
    largest = values[..., 0].astype(np.float64)
    total = 1.0 if p == math.inf else np.einsum("...i->...", _divide_by_largest(values) ** p)
    with np.errstate(over="ignore"):
        largest = largest if unit is None else largest * unit
        return largest * total ** (1 / p) if p >= 1 else (largest**p * total) ** (1 / p)


def _divide_by_largest(values: Array) -> Array:
    return values / np.maximum(values[..., :1], _SMALLEST)


def is_shift_invariant(a: Any) -> Any:
    """Return whether each matrix is a Hankel or a Toeplitz matrix, in any array library."""
    is_hankel = (a[..., 1:, :-1] == a[..., :-1, 1:]).all(axis=(-2, -1))
    return is_hankel | (a[..., 1:, 1:] == a[..., :-1, :-1]).all(axis=(-2, -1))


def compute_noise_threshold(
    values: Array, shape: tuple[int, ...], noise: Any = None, is_time_series: Any = False
) -> Any:
    """Return Gavish and Donoho's optimal hard threshold: a number, or one for each matrix.

    ``noise`` is the standard deviation of each entry's noise. Without it, the median of
    ``values``, which must then be all of them, stands for the noise. ``is_time_series``, a flag
    or a column of them, raises the threshold to suit Hankel and Toeplitz matrices.
    """
    short, long = sorted(shape[-2:])
    if not short:
        return 0.0
    beta = short / long
    optimum = math.sqrt(2 * (beta + 1) + 8 * beta / (beta + 1 + math.sqrt(beta**2 + 14 * beta + 1)))
    optimum += is_time_series * max(_compute_series_threshold(short, long) - optimum, 0.0)
    if noise is not None:
        return optimum * math.sqrt(long) * noise
    median = values[..., (short - 1) // 2, None] / 2 + values[..., short // 2, None] / 2
    xp = get_namespace(values)
    return (
        optimum / math.sqrt(_compute_marchenko_pastur_median(beta)) * xp.astype(median, xp.float64)
    )


def _compute_series_threshold(short: int, long: int) -> float:
    """Return a value, in units of ``sqrt(long) * noise``, that Hankel noise seldom exceeds.

    The largest singular value is the peak of a smoothed periodogram, whose ordinates are about
    chi-squared. This bounds the upper tail of the largest of ``short`` such ordinates.
    """
    variance = short * (1 - short / (3 * long))
    degrees, exponent = long / variance - 1, math.log(short / _SERIES_TAIL_PROBABILITY)
    return math.sqrt(variance / long * (degrees + math.sqrt(2 * degrees * exponent) + exponent))


@lru_cache(maxsize=64)
def _compute_marchenko_pastur_median(beta: float) -> float:
    """Bisect: in ``x = 1 + beta - 2 sqrt(beta) cos(t)`` the law has a closed form."""
    root, low, high = math.sqrt(beta), 0.0, math.pi
    for _ in range(52):
        t = (low + high) / 2
        angle = math.atan2(root * math.sin(t), 1 - root * math.cos(t))
        fraction = (t + math.sin(t) / root - (1 - beta) / beta * angle) / math.pi
        low, high = (t, high) if fraction < 0.5 else (low, t)
    return 1 + beta - 2 * root * math.cos(t)
