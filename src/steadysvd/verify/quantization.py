"""Decimal and fixed-point number formats, and their detection from a sample of entries."""

import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import is_sparse
from steadysvd._utils.arrays import FLOAT32, Array
from steadysvd.verify.products import compute_column_norms

#: By dtype. Rounding to more significant digits than this is below the solver's own noise.
MAX_SIGNIFICANT_DIGITS = {"d": 13, "f": 5, "e": 2}
MIN_FRACTIONAL_BITS, MAX_FRACTIONAL_BITS = 7, 31
#: The word sizes at which 1.0 is also commonly mapped to the largest integer, ``2**bits - 1``.
_SYMMETRIC_FORMAT_BITS = (7, 15, 23, 31)
#: Relative positions of sampled entries. Golden-ratio spacing favours no row or column.
_SAMPLE_POSITIONS = np.arange(1, 257) * (math.sqrt(5) - 1) / 2 % 1
#: The largest probability with which unquantized entries may fit a fixed-point grid.
_MAX_FIT_PROBABILITY = 1e-7
#: The same for an exact fit that is too coarse or too fine to be single precision.
_MAX_EXACT_FIT_PROBABILITY = 1 / 64


class DecimalDigits(NamedTuple):
    """The largest counts of significant digits and of decimal places among printed numbers."""

    significant_digits: int
    decimal_places: int

    @property
    def max_error_steps(self) -> float:
        """Rounding adds half a step, and ``fix`` rounds a second time."""
        return 0.75

    def count_decimal_places(self, x: Any) -> Array:
        """Return the decimal places retained at the magnitude of ``x``, by ``%f`` or ``%g``."""
        exponent = np.floor(np.log10(np.clip(np.abs(x), 1e-300, 1e300, dtype=float)))
        return np.minimum(self.decimal_places, self.significant_digits - 1 - exponent)

    def compute_step(self, x: Any) -> Any:
        """Return the spacing of representable numbers at the magnitude of ``x``."""
        return 10.0 ** -self.count_decimal_places(x)

    def round_array(self, x: Array) -> Array:
        if x.dtype.kind == "c":
            return self.round_array(x.real) + 1j * self.round_array(x.imag)
        power = 10.0 ** np.minimum(self.count_decimal_places(x), 22)  # 1e22 is exact in float64
        return (np.rint(x * power) / power).astype(x.dtype)

    def __str__(self) -> str:
        if self.decimal_places <= self.significant_digits:
            return f"{self.decimal_places} decimals"
        return f"{self.significant_digits} significant digits"


class FixedPoint(NamedTuple):
    """A Q format.

    Attributes
    ----------
    full_scale
        The integer that represents 1.0: ``2**bits`` or ``2**bits - 1``.
    is_integer
        Whether the factor was given as the stored integers, not divided by ``full_scale``.
    """

    full_scale: int
    is_integer: bool = False

    @property
    def bits(self) -> int:
        """The number of fractional bits."""
        return (self.full_scale - 1).bit_length()

    @property
    def significant_digits(self) -> int:
        return int(math.log10(self.full_scale))

    @property
    def max_error_steps(self) -> float:
        """Truncation or saturation adds one step, and ``fix`` rounds once more."""
        return 1.5

    def compute_step(self, x: Any) -> Any:
        """Return the spacing of representable numbers, which does not depend on ``x``."""
        return 1 / self.full_scale

    def round_array(self, x: Array) -> Array:
        """Round to the grid, saturating as a signed word of ``bits + 1`` bits does."""
        if x.dtype.kind == "c":
            return self.round_array(x.real) + 1j * self.round_array(x.imag)
        integers = np.clip(np.rint(x * self.full_scale), -self.full_scale, 2**self.bits - 1)
        return integers / self.full_scale

    def __str__(self) -> str:
        return f"{self.bits} fractional bits (Q{self.bits} fixed point)"


type Quantization = DecimalDigits | FixedPoint

_FULL_SCALES = np.array(
    [2**bits for bits in range(MIN_FRACTIONAL_BITS, MAX_FRACTIONAL_BITS + 1)]
    + [2**bits - 1 for bits in _SYMMETRIC_FORMAT_BITS]
)
_FULL_SCALES.sort()
#: Every grid is a subset of one of these.
_FINEST_FULL_SCALES = [2**MAX_FRACTIONAL_BITS] + [2**bits - 1 for bits in _SYMMETRIC_FORMAT_BITS]


def sample_entries(x: Array) -> Array:
    """Return some finite entries of ``x``, each complex one as two; none if ``x`` is integer."""
    if x.dtype.kind not in "fc":
        return np.empty(0)
    if x.size > len(_SAMPLE_POSITIONS):
        x = x.flat[(_SAMPLE_POSITIONS * x.size).astype(np.intp)]
    entries = np.concatenate([x.real, x.imag], axis=None) if x.dtype.kind == "c" else x.ravel()
    return entries[np.isfinite(entries)]


def sample_matrix_entries(a: Any) -> Array:
    """Return no entries for an operator or a Dask array, where reading them has a cost."""
    entries = a.data if is_sparse(a) else a
    return sample_entries(entries) if isinstance(entries, np.ndarray) else np.empty(0)


def requires_double_precision(x: float) -> bool:
    """Return whether ``x`` has too many digits to be printed, single precision or fixed point."""
    return (
        float(f"{x:.13g}") != x
        and 1e-5 < math.frexp(x)[0] * 2**24 % 1 < 1 - 1e-5
        and (abs(x) > 1 or all(1e-4 < x * scale % 1 < 1 - 1e-4 for scale in _FINEST_FULL_SCALES))
    )


def count_digits(sample: Array) -> DecimalDigits | None:
    """Return the digits that ``sample`` shows, or None if it uses the precision of its dtype."""
    max_digit_count = MAX_SIGNIFICANT_DIGITS.get(sample.dtype.char, 0)
    significant_digits, decimal_places = 0, 0
    for entry in sample[sample != 0]:
        mantissa, exponent = np.format_float_scientific(abs(entry), trim="-").split("e")
        digit_count = len(mantissa.replace(".", ""))
        if digit_count > max_digit_count:
            return None
        significant_digits = max(significant_digits, digit_count)
        decimal_places = max(decimal_places, digit_count - 1 - int(exponent))
    return DecimalDigits(significant_digits, decimal_places)


def fits_single_precision(sample: Array, digits: DecimalDigits | None) -> bool:
    """Return whether every entry could be a float32 that was printed with ``digits``."""
    # Printing 14 or 15 digits perturbs a number, although it does not count as rounding.
    tolerance = digits.compute_step(sample) * 0.501 if digits else abs(sample) * 1e-13
    with np.errstate(over="ignore"):
        return bool((abs(sample - sample.astype(FLOAT32)) <= tolerance).all())


def detect_fixed_point(
    sample: Array, digits: DecimalDigits | None, is_single: bool
) -> FixedPoint | None:
    """Return the coarsest Q format that ``sample`` fits, unless the fit could be a coincidence."""
    if sample.dtype == np.float16:
        return None
    magnitudes = np.unique(abs(sample).astype(float))
    magnitudes = magnitudes[(magnitudes < 2) & (magnitudes * 8 % 1 != 0)]  # the rest fit any grid
    if not magnitudes.size:
        return None
    scaled = np.outer(_FULL_SCALES, magnitudes)
    errors = abs(scaled - np.rint(scaled))
    is_exact = ~errors.any(axis=1)
    # The spacing of the numbers that the sample would hold if it were not fixed point.
    spacing = magnitudes * (2.0**-23 if is_single else 2e-14)
    printed_spacing = np.maximum(spacing, 1.002 * digits.compute_step(magnitudes) if digits else 0)
    windows = _FULL_SCALES[:, None] * np.where(is_exact[:, None], spacing, printed_spacing)
    is_distinctive = is_exact & ((_FULL_SCALES <= 2**15) | (not is_single))
    max_probability = np.where(is_distinctive, _MAX_EXACT_FIT_PROBABILITY, _MAX_FIT_PROBABILITY)
    matches = (errors <= windows / 2).all(axis=1)
    matches &= np.log(np.minimum(windows, 1)).sum(axis=1) <= np.log(max_probability)
    return FixedPoint(int(_FULL_SCALES[matches.argmax()])) if matches.any() else None


def is_integer_valued(x: Array) -> bool:
    if x.dtype.kind not in "fc":
        return True
    # The first entry almost always decides.
    return not (x.size and x.item(0).real % 1) and bool((x == np.rint(x)).all())


def detect_integer_format(vectors: Array) -> FixedPoint | None:
    """Return the Q format of unit vectors that are given as their stored integers."""
    if not (vectors.size and is_integer_valued(vectors)):
        return None
    with np.errstate(all="ignore"):
        bits = np.median(np.log2(compute_column_norms(vectors * np.float64(1))))
    if not MIN_FRACTIONAL_BITS - 0.1 <= bits <= MAX_FRACTIONAL_BITS + 0.1:
        return None
    return FixedPoint(2 ** round(bits), True) if abs(bits - round(bits)) <= 0.1 else None


def find_binary_step(sample: Array) -> float:
    """Return the largest power of two that divides every entry, or 0 if all are zero."""
    mantissas, exponents = np.frexp(sample[sample != 0].astype(float))
    if not mantissas.size:
        return 0.0
    integers = np.ldexp(mantissas, 53).astype(np.int64)
    return float(np.ldexp((integers & -integers).astype(float), exponents - 53).min())
