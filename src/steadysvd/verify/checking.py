"""``check``: test whether factors are an SVD of a matrix."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadysvd._core.options import validate_bool, validate_fraction
from steadysvd._core.validation import (
    as_matrices,
    as_matrix_input,
    check_finite,
    check_finite_sparse,
    get_result_dtype,
    is_sparse,
)
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds, compute_error_bounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.convention import check_convention
from steadysvd.verify.diagnosis import V_FOR_VH, diagnose_failure
from steadysvd.verify.messages import (
    Finding,
    format_batch_indices,
    format_components,
    format_percentage,
    format_shape,
)
from steadysvd.verify.precision import decode_factors, rescale_integer_values
from steadysvd.verify.products import MatrixProducts, compute_column_norms
from steadysvd.verify.residuals import (
    compute_component_errors,
    compute_orthogonality_error,
    find_unsorted_values,
)


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport:
    """The result of :func:`check`. It is true if the factors pass, and prints as a report.

    Attributes
    ----------
    passed : ndarray of bool
        The result for each matrix, in the shape of the batch.
    findings : tuple of Finding
        The faults of the first matrix that fails. Each has a ``kind`` and a ``message``.
    residual : float
        The largest ``norm(A v - s u)``, relative to the largest value.
    orthogonality : float
        The largest entry of ``abs(U^H U - I)`` or ``abs(V^H V - I)``.
    precision : str
        The inferred precision, such as ``"single precision"`` or ``"4 decimals"``.
    form : str
        The form of the factors, such as ``"a thin SVD of the 10 x 5 matrix"``.
    agrees : ndarray of bool or None
        With ``convention=True``, whether each component was tested and follows the convention.
        The extra vectors of full factors count as components.
    fragile : ndarray of bool or None
        With ``convention=True``, the components that were not tested, because round-off at this
        precision can change them.

    Examples
    --------
    >>> report = check([[3, 0], [0, 2]], np.eye(2), [3, 2], np.eye(2))
    >>> bool(report), report.form
    (True, 'a thin SVD of the 2 x 2 matrix')
    """

    passed: Array
    findings: tuple[Finding, ...]
    residual: float
    orthogonality: float
    precision: str
    form: str
    agrees: Array | None = None
    fragile: Array | None = None

    @property
    def ok(self) -> bool:
        """Whether every matrix passes."""
        return bool(self.passed.all())

    @property
    def agreement(self) -> float | None:
        """With ``convention=True``, the fraction of the tested components that agree."""
        if self.agrees is None or self.fragile is None:
            return None
        tested_count = np.count_nonzero(~self.fragile)
        return float(np.count_nonzero(self.agrees) / tested_count) if tested_count else 1.0

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        subject = self.form if self.agrees is None else f"{self.form} under the convention"
        location = (
            f" in {format_batch_indices(~self.passed)}" if self.passed.ndim and not self.ok else ""
        )
        lines = [f"OK: {subject}" if self.ok else f"FAILED{location}: not {subject}"]
        lines += [f"- {finding.message}" for finding in self.findings]
        if self.agreement is not None:
            lines.append(f"agreement with the convention: {format_percentage(self.agreement)}")
        if self.fragile is not None and self.fragile.any():
            lines.append(
                f"fragile at this precision, not tested: {format_components(self.fragile)}"
            )
        errors = f"residual {self.residual:.1e}, orthogonality {self.orthogonality:.1e}"
        return "\n  ".join([*lines, f"{errors}, judged at {self.precision}"])


def check(
    a: Any, U: Any, S: Any, Vh: Any, *, tol: float | None = None, convention: bool = False
) -> CheckReport:
    """Test whether ``U, S, Vh`` is an SVD of ``a``, and diagnose a failure.

    The tolerances follow the precision that the entries show: double, single, a count of printed
    digits, or a fixed-point format.

    Parameters
    ----------
    a : array_like, sparse matrix or LinearOperator
        A matrix or a batch of matrices.
    U, S, Vh : array_like
        Thin, full or truncated factors. Truncated ones must be the largest components.
        ``S`` may be a vector or a diagonal matrix.
    tol : float, optional
        The error of a solver that stopped early, relative to the largest value.
    convention : bool, default False
        Whether the signs, bases and null values must also be those of :func:`svd`. Components
        that are fragile at the precision of the factors are not tested. This costs one SVD.

    Returns
    -------
    CheckReport
        True if the factors pass. Its ``findings`` name the cause of a failure.

    Raises
    ------
    ValueError
        If ``a`` is not finite, the shapes do not match, or ``tol`` is not between 0 and 1.
    TypeError
        If an argument is not numeric, or ``convention`` is not a bool.

    Examples
    --------
    >>> report = check([[3, 0], [0, -2]], np.eye(2), [3, 2], np.eye(2))
    >>> report.ok, report.findings[0].kind
    (False, 'flip')
    >>> factors = -np.eye(2), [3, 2], -np.eye(2)
    >>> check([[3, 0], [0, 2]], *factors).ok
    True
    >>> check([[3, 0], [0, 2]], *factors, convention=True).findings[0].kind
    'sign'
    """
    tol = None if tol is None else validate_fraction(tol, "tol")
    convention = validate_bool(convention, "convention")
    a = _as_finite_matrix(a)
    try:
        candidate = _create_candidate(a, U, S, Vh)
    except ValueError as shape_error:
        try:
            candidate = _create_candidate(a, U, S, adjoint(as_matrices(Vh, "Vh")))
        except ValueError:
            raise shape_error from None
        report = _check_candidate(a, candidate, tol, convention)
        return replace(
            report,
            passed=np.zeros_like(report.passed),
            findings=(V_FOR_VH, *report.findings),
            agrees=None if report.agrees is None else np.zeros_like(report.agrees),
        )
    return _check_candidate(a, candidate, tol, convention)


def _as_finite_matrix(a: Any) -> Any:
    a = as_matrix_input(a)
    if isinstance(a, np.ndarray):
        check_finite(a)
    elif is_sparse(a):
        a = a.astype(get_result_dtype(a.dtype), copy=False).tocsr()
        check_finite_sparse(a)
    return a


def _create_candidate(a: Any, U: Any, S: Any, Vh: Any) -> CandidateSVD:
    candidate, batch_shape = CandidateSVD.from_factors(U, S, Vh)
    if (shape := batch_shape + candidate.matrix_shape) != tuple(a.shape):
        raise ValueError(
            f"the matrix is {format_shape(a.shape)}, "
            f"but the factors make one of {format_shape(shape)}"
        )
    return candidate


def _check_candidate(
    a: Any, candidate: CandidateSVD, tol: float | None, convention: bool
) -> CheckReport:
    batch_shape, is_dense = tuple(a.shape[:-2]), isinstance(a, np.ndarray)
    batch = a.reshape(len(candidate.S), *candidate.matrix_shape) if is_dense else a
    candidate, precision = decode_factors(candidate, a)
    if precision.value_unit:
        largest_value = _estimate_largest_value(MatrixProducts.from_matrix(batch), candidate)
        candidate, precision = rescale_integer_values(candidate, precision, largest_value)
    bounds = compute_error_bounds(candidate, precision, a, tol)

    def select_chunk(chunk_slice: slice) -> tuple[MatrixProducts, CandidateSVD, ErrorBounds]:
        return (
            MatrixProducts.from_matrix(batch[chunk_slice] if is_dense else batch),
            candidate.select_matrices(chunk_slice).to_working_dtype(),
            bounds.select_values(chunk_slice),
        )

    chunks = candidate.map_chunks(lambda chunk_slice: _measure_errors(*select_chunk(chunk_slice)))
    chunk_results, residuals, orthogonality_errors = zip(*chunks, strict=True)
    has_valid_triplets = is_svd = passed = np.concatenate(chunk_results)
    if candidate.component_count and candidate.is_truncated and has_valid_triplets.any():
        expected_values, is_missed = _find_missed_values(a, candidate, bounds)
        is_svd = passed = has_valid_triplets & ~is_missed.any(axis=1)
    agrees = fragile = None
    if convention:
        result = check_convention(a, candidate, precision, bounds, tol)
        passed = is_svd & ~result.violation_codes.any(axis=1)
        agrees = is_svd[:, None] & (result.violation_codes == 0) & ~result.is_fragile
        shape = (*batch_shape, candidate.column_count)
        agrees, fragile = agrees.reshape(shape), result.is_fragile.reshape(shape)

    findings: list[Finding] = []
    if not passed.all():
        i = int(passed.argmin())
        if is_svd[i]:
            findings = list(result.iter_findings(i))
        elif has_valid_triplets[i]:
            findings = [_describe_missed_value(candidate.S[i], expected_values[i], is_missed[i])]
        else:
            findings = diagnose_failure(*select_chunk(slice(i, i + 1)))
    return CheckReport(
        passed.reshape(batch_shape),
        tuple(findings),
        float(np.max(residuals)),
        float(np.max(orthogonality_errors)),
        str(precision) if tol is None else f"tol {tol:g}",
        _describe_form(candidate, batch_shape),
        agrees,
        fragile,
    )


@np.errstate(all="ignore")
def _estimate_largest_value(a: MatrixProducts, candidate: CandidateSVD) -> float:
    """Use both sides, so that a fault in one is not also reported as a wrong scale."""
    images = a.apply(candidate.V), a.apply_adjoint(candidate.U)
    return max(float(compute_column_norms(x).max(initial=0)) for x in images)


def _measure_errors(
    a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds
) -> tuple[Array, float, float]:
    """Return whether each matrix passes, and the largest residual and orthogonality error."""
    residual, value_error, is_within_bounds = compute_component_errors(a, candidate, bounds)
    orthogonality_error = compute_orthogonality_error(candidate)
    passed = (is_within_bounds & ~find_unsorted_values(candidate.S, bounds)).all(axis=1)
    passed &= orthogonality_error <= bounds.orthogonality
    max_residual = np.sqrt((residual**2 + value_error**2).max(initial=0))
    return passed, max_residual, orthogonality_error.max(initial=0)


def _find_missed_values(
    a: Any, candidate: CandidateSVD, bounds: ErrorBounds
) -> tuple[Array, Array]:
    """Return the leading values of ``a``, and which exceed the candidate's. Residuals cannot."""
    from steadysvd._linalg.decompositions import svdvals  # loads Numba

    expected = np.asarray(svdvals(a, k=candidate.component_count)).reshape(candidate.S.shape)
    return expected, expected - candidate.S > bounds.compute_value_bound(expected, expected[:, :1])


def _describe_missed_value(actual: Array, expected: Array, is_missed: Array) -> Finding:
    i = int(is_missed.argmax())
    is_repeated = i > 0 and np.isclose(expected[i], expected[i - 1], rtol=1e-6, atol=0)
    return Finding(
        "missed",
        f"these are singular triplets, but not the top {len(actual)}: "
        f"{'a copy of a repeated value' if is_repeated else 'a larger value'} was missed, "
        f"as value {i + 1} should be {expected[i]:.12g}, not {actual[i]:.12g}",
    )


def _describe_form(candidate: CandidateSVD, batch_shape: tuple[int, ...]) -> str:
    matrix = f"{'each' if batch_shape else 'the'} {format_shape(candidate.matrix_shape)} matrix"
    if candidate.is_truncated:
        return f"the top-{candidate.component_count} SVD of {matrix}"
    is_full = candidate.column_count > candidate.component_count
    return f"a {'full' if is_full else 'thin'} SVD of {matrix}"
