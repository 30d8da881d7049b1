"""The precision at which factors were computed and stored, inferred from their entries."""

from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.tolerances import SINGLE_TAU, TAU
from steadysvd._utils.arrays import FLOAT32, Array
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.products import compute_inner_products
from steadysvd.verify.quantization import (
    MAX_SIGNIFICANT_DIGITS,
    DecimalDigits,
    FixedPoint,
    Quantization,
    count_digits,
    detect_fixed_point,
    detect_integer_format,
    fits_single_precision,
    is_integer_valued,
    requires_double_precision,
    sample_entries,
    sample_matrix_entries,
)

_TAU_BY_SOLVER = {"double precision": TAU, "single precision": SINGLE_TAU, "half precision": 1e-3}


class Precision(NamedTuple):
    """The arithmetic that computed some factors, and the formats of those that were quantized.

    Attributes
    ----------
    value_unit
        The value of 1 in an ``S`` that was given as fixed-point integers; otherwise 0.
    """

    solver: str
    u_format: Quantization | None
    s_format: DecimalDigits | None
    v_format: Quantization | None
    value_unit: float = 0.0

    @property
    def tau(self) -> float:
        return _TAU_BY_SOLVER[self.solver]

    @property
    def vector_format(self) -> Quantization | None:
        """The coarser of the formats of ``U`` and ``V``."""
        if self.u_format and self.v_format and self.u_format != self.v_format:
            return max(self.u_format, self.v_format, key=lambda side: side.compute_step(0.5))
        return self.u_format or self.v_format

    def __str__(self) -> str:
        if self.vector_format and self.value_unit:
            return f"{self.vector_format}, S in units of 2^{np.log2(self.value_unit):.0f}"
        if self.vector_format:
            return str(self.vector_format)
        if self.s_format:
            return f"{self.solver}, S to {self.s_format.significant_digits} digits"
        return self.solver


class _VectorEvidence(NamedTuple):
    """What the entries of ``U`` or ``V`` show."""

    quantization: Quantization | None = None
    fits_single: bool = False


def decode_factors(
    candidate: CandidateSVD, a: Any = None, other_values: Array | None = None
) -> tuple[CandidateSVD, Precision]:
    """Convert fixed-point integer vectors to unit vectors, and infer the precision.

    The matrix ``a``, or the ``other_values`` of a second result, are evidence too. An integer ``S``
    beside integer vectors gets a ``value_unit`` of 1, until :func:`rescale_integer_values` sets it.
    """
    U, u_evidence = _decode_vectors(candidate.U)
    V, v_evidence = _decode_vectors(candidate.V)
    S, has_integer_vectors = candidate.S, U is not candidate.U or V is not candidate.V
    if not (u_evidence or v_evidence):
        quantization = _infer_format_from_reference(candidate, other_values if a is None else a)
        u_evidence = _VectorEvidence(quantization) if quantization else None
    dtype_codes = {np.dtype(x.dtype).char.lower() for x in (*candidate, a) if x is not None}
    is_single = "f" in dtype_codes or (not (u_evidence or v_evidence) and _has_single_mantissas(S))
    # An exact side, such as the identity, is assumed to be stored in the format of the other.
    u_evidence = u_evidence or v_evidence or _VectorEvidence()
    v_evidence = v_evidence or u_evidence
    is_single = is_single or u_evidence.fits_single or v_evidence.fits_single
    solver = f"{'half' if 'e' in dtype_codes else 'single' if is_single else 'double'} precision"
    precision = Precision(solver, u_evidence.quantization, None, v_evidence.quantization)
    if has_integer_vectors and is_integer_valued(S):
        return CandidateSVD(U, S.astype(float), V), precision._replace(value_unit=1.0)
    s_format = _infer_value_digits(S, precision.vector_format)
    return CandidateSVD(U, S, V), precision._replace(s_format=s_format) if s_format else precision


def rescale_integer_values(
    candidate: CandidateSVD, precision: Precision, expected_largest_value: float
) -> tuple[CandidateSVD, Precision]:
    """Place the binary point of an integer ``S``, which its entries alone do not determine."""
    with np.errstate(all="ignore"):
        exponent = np.rint(np.log2(expected_largest_value / abs(candidate.S).max(initial=0)))
    unit = float(2**exponent) if abs(exponent) < 1000 else 1.0
    return (
        candidate._replace(S=candidate.S * unit),
        precision._replace(value_unit=precision.value_unit * unit),
    )


def _decode_vectors(vectors: Array) -> tuple[Array, _VectorEvidence | None]:
    """Return unit vectors, and the evidence on their format: None if they are exact."""
    if vectors.size and requires_double_precision(vectors.item(0).real):  # the common case
        return vectors, _VectorEvidence()
    if integer_format := detect_integer_format(vectors):
        unit_vectors = vectors / np.float64(integer_format.full_scale)
        return unit_vectors, _VectorEvidence(integer_format, integer_format.bits <= 24)
    return vectors, _collect_evidence(vectors)


def _collect_evidence(vectors: Array) -> _VectorEvidence | None:
    sample = sample_entries(vectors)
    digits = count_digits(sample)
    if digits and digits.significant_digits < 2 and sample.size:  # the sample may be all zeros
        sample = sample_entries(vectors[vectors != np.round(vectors, 1)])
        digits = count_digits(sample)
    fits_single = fits_single_precision(sample, digits)
    fixed_point = detect_fixed_point(sample, digits, fits_single)
    if not fixed_point and digits and (min(digits) < 2 or _is_one_hot(vectors)):
        return None
    if fixed_point or digits or (fits_single and sample.dtype != FLOAT32):
        widened = vectors * np.float64(1)
        if (abs(compute_inner_products(widened, widened) - 1) < 1e-14).all():  # as (0.6, 0.8) is
            return None
    return _VectorEvidence(fixed_point or digits, fits_single)


def _is_one_hot(vectors: Array) -> bool:
    """Return whether each vector has one nonzero part, which is either 1 or an error."""
    counts = np.count_nonzero(vectors.real, axis=1) + np.count_nonzero(vectors.imag, axis=1)
    return bool(counts.max() < 2)


def _infer_format_from_reference(candidate: CandidateSVD, reference: Any) -> Quantization | None:
    """Return the format of factors that look exact, but have fewer digits than ``reference``."""
    entries = sample_matrix_entries(reference)
    entries = entries[entries != 0].astype(float)
    if not entries.size:
        return None
    if np.median(abs(DecimalDigits(11, 22).round_array(entries) / entries - 1)) < 1e-14:
        return None
    sample = np.concatenate([sample_entries(x) for x in candidate])
    digits = count_digits(sample)
    has_long_mantissas = np.median(np.frexp(entries)[0] * 2**32 % 1) > 0
    fixed_point = detect_fixed_point(sample, digits, fits_single_precision(sample, digits))
    if fixed_point and has_long_mantissas:
        return fixed_point
    if digits is None or digits.decimal_places < 2:
        return None
    return DecimalDigits(max(digits), digits.decimal_places)


def _has_single_mantissas(S: Array) -> bool:
    """Return whether the values fill the 24 mantissa bits of float32, and no more."""
    sample = sample_entries(S)
    digits = count_digits(sample)
    if (digits and digits.significant_digits <= 7) or not (np.frexp(sample)[0] * 2**16 % 1).any():
        return False
    return fits_single_precision(sample, digits)


def _infer_value_digits(S: Array, vector_format: Quantization | None) -> DecimalDigits | None:
    """Short values, such as 3 and 2.5, are assumed to be as precise as the vectors."""
    if S.size and requires_double_precision(S.item(0)):
        return None
    sample = sample_entries(S)
    digits = count_digits(sample)
    if digits is None or not sample.size:
        return None
    if vector_format is None or isinstance(vector_format, FixedPoint):
        return digits if digits.significant_digits >= 4 and digits.decimal_places >= 2 else None
    if digits.significant_digits >= min(4, vector_format.significant_digits):
        return digits
    has_two_digits = abs(sample).max() >= 10.0 ** (1 - vector_format.decimal_places)
    if digits.decimal_places <= vector_format.decimal_places and has_two_digits:
        return DecimalDigits(MAX_SIGNIFICANT_DIGITS["d"], vector_format.decimal_places)
    return None
