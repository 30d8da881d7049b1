"""``fix``: apply the convention to factors at the precision in which they were stored."""

from typing import Any

import numpy as np

from steadysvd._core.results import SVD
from steadysvd._core.tolerances import SINGLE_TAU, compute_rtol
from steadysvd._utils.arrays import COMPLEX64, FLOAT32, Array
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.canonicalization import canonicalize_quantized, is_quantization_dominant
from steadysvd.verify.checking import check
from steadysvd.verify.precision import Precision, decode_factors
from steadysvd.verify.quantization import FixedPoint, Quantization


class MatrixMismatchError(ValueError):
    """The factors given to :func:`fix` are not an SVD of its matrix."""


def fix(U: Any, S: Any, Vh: Any, *, a: Any = None, tau: float | None = None) -> SVD:
    """Apply the convention at the precision that the entries show, and keep that precision.

    This is :func:`canonicalize` for factors that were printed, stored in fixed point, or converted
    to a wider dtype.

    Parameters
    ----------
    U, S, Vh : array_like
        Thin, full or truncated factors, of one matrix or a batch. ``S`` may be a diagonal matrix.
    a : array_like, optional
        Their matrix. The full rule needs it if rows or columns differ in size by over a factor
        of about 100, or if it is in single precision.
    tau : float, optional
        The solver's noise relative to the largest value, in place of the inferred one.

    Returns
    -------
    SVD
        The canonical factors, in the number format of the input. For printed and fixed-point
        factors, ``diagnostics.margin`` is not meaningful.

    Raises
    ------
    ValueError
        If the factors are not finite, their shapes do not match, ``S`` is negative, the vectors
        are not unit vectors, or they are not an SVD of ``a``.

    Examples
    --------
    >>> rotation = np.array([[-0.9239, 0.3827], [-0.3827, -0.9239]])
    >>> fix(rotation, [2.4142, 0.4142], rotation.T).U
    array([[ 0.9239, -0.3827],
           [ 0.3827,  0.9239]])
    """
    stored, batch_shape = CandidateSVD.from_factors(U, S, Vh)
    candidate, precision = decode_factors(stored)

    def canonicalize_and_encode(matrix: Any) -> SVD:
        result = canonicalize_candidate(candidate, precision, batch_shape, matrix, tau)
        return SVD(
            _encode_vectors(result.U, stored.U.dtype, precision.u_format, precision),
            result.S.astype(stored.S.dtype) if precision.value_unit else result.S,
            _encode_vectors(result.Vh, stored.V.dtype, precision.v_format, precision),
            result.engine,
            result.diagnostics,
        )

    result = canonicalize_and_encode(None)
    if a is None:
        return result
    # Refinement against another matrix would return factors of neither. The check follows the
    # first pass because that pass sorts the components and replaces invalid null vectors.
    tol = None
    if tau is not None and tau > precision.tau:
        tol = min(2 * compute_rtol(tau, candidate.matrix_shape), 0.5)
    if not (report := check(a, *result, tol=tol)):
        raise MatrixMismatchError(f"these are not factors of a: {report.findings[0].message}")
    return canonicalize_and_encode(a)


def canonicalize_candidate(
    candidate: CandidateSVD,
    precision: Precision,
    batch_shape: tuple[int, ...] | None = None,
    a: Any = None,
    tau: float | None = None,
) -> SVD:
    """Apply the convention to decoded factors, without rounding the result."""
    from steadysvd._linalg.canonical import canonicalize
    from steadysvd._linalg.decompositions import svdvals

    S = candidate.S
    has_valid_values = S.size and np.isfinite(S).all() and (S >= 0).all()  # or canonicalize raises
    if tau is None and is_quantization_dominant(precision) and has_valid_values:
        # Quantized vectors cannot hold a refinement, so the matrix determines only the rank.
        values = None if a is None else svdvals(a, k=S.shape[1] if candidate.is_truncated else None)
        is_null = None if values is None else np.asarray(values).reshape(S.shape) == 0
        return canonicalize_quantized(candidate, precision, batch_shape, is_null)
    tau = precision.tau if tau is None else tau
    return canonicalize(*candidate.to_factors(batch_shape), a=a, tau=tau)


def _encode_vectors(
    vectors: Array, dtype: np.dtype[Any], quantization: Quantization | None, precision: Precision
) -> Array:
    """Round to the input's format. More digits would imply a precision that the result lacks."""
    if isinstance(quantization, FixedPoint):
        vectors = quantization.round_array(vectors * np.float64(1))
        if quantization.is_integer:
            vectors = vectors * quantization.full_scale
        # An exact side may be integer although the other side's format is fractional.
        keeps_dtype = dtype.kind in "fc" or (quantization.is_integer and dtype.kind == "i")
        is_representable = dtype.kind != "i" or np.iinfo(dtype).bits > quantization.bits
        keeps_dtype &= is_representable and (dtype.kind == "c") == (vectors.dtype.kind == "c")
        return vectors.astype(dtype) if keeps_dtype else vectors
    if precision.tau > SINGLE_TAU and vectors.dtype.kind == "f":
        return vectors.astype(np.float16)
    digit_count = quantization.significant_digits if quantization else np.inf
    if precision.tau >= SINGLE_TAU and digit_count > 6:
        single_dtype = COMPLEX64 if vectors.dtype.kind == "c" else FLOAT32
        vectors = vectors.astype(single_dtype).astype(vectors.dtype)
    return quantization.round_array(vectors) if quantization else vectors
