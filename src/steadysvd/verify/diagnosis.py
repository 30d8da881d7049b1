"""The cause of a failed check. A cause is reported only if undoing it makes the factors pass."""

from collections.abc import Iterator

import numpy as np

from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.messages import Finding, format_components
from steadysvd.verify.products import MatrixProducts, compute_column_norms
from steadysvd.verify.residuals import (
    compute_component_errors,
    compute_gram_errors,
    compute_orthogonality_error,
    find_unsorted_values,
)

#: A smaller residual suggests an iterative solver that stopped early.
_MAX_ITERATIVE_RESIDUAL = 1e-4

UNSORTED_PREFIX = "wrong order: S must descend"
V_FOR_VH = Finding("transpose", "V was given for Vh, its conjugate transpose, or the reverse")


@np.errstate(all="ignore")
def diagnose_failure(
    a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds
) -> list[Finding]:
    """Return the faults in a batch of one. Missed larger components are not detected here."""
    for name, factor in zip(CandidateSVD._fields, candidate, strict=True):
        if not np.isfinite(factor).all():
            return [Finding("nonfinite", f"{name} holds NaN or infinity")]
    if _is_decomposition(a, candidate, bounds):
        return list(_diagnose_order(candidate.S, bounds))
    for factor_findings, corrected in _iter_factor_corrections(candidate):
        findings = _diagnose_components(a, corrected, bounds)
        if findings is not None and (factor_findings or findings):
            return factor_findings + findings
    return list(_describe_symptoms(a, candidate, bounds))


def _is_decomposition(a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds) -> bool:
    return bool(
        compute_orthogonality_error(candidate)[0] <= bounds.orthogonality
        and compute_component_errors(a, candidate, bounds).is_within_bounds.all()
    )


def _diagnose_order(S: Array, bounds: ErrorBounds) -> Iterator[Finding]:
    if (negative := S[0] < 0).any():
        message = f"S is negative in {format_components(negative)}: move the sign into U"
        yield Finding("negative", message)
    if (unsorted := find_unsorted_values(abs(S), bounds)[0]).any():
        detail = "ascends" if (np.diff(S) >= 0).all() else f"rises at {format_components(unsorted)}"
        yield Finding("order", f"{UNSORTED_PREFIX}, but it {detail}")


def _iter_factor_corrections(
    candidate: CandidateSVD,
) -> Iterator[tuple[list[Finding], CandidateSVD]]:
    """Yield the candidate, then each transposition, conjugation or swap that its shapes allow."""
    U, S, V = candidate
    is_u_square, is_v_square = (side.shape[1] == side.shape[2] for side in (U, V))
    yield [], candidate
    if is_v_square:
        yield [V_FOR_VH], CandidateSVD(U, S, adjoint(V))
    if np.iscomplexobj(V):
        v_finding, u_finding, matrix_finding = (
            Finding("conjugate", f"missing conjugate: {detail}")
            for detail in (
                "Vh is the plain transpose of V, or V that of Vh",
                "U must be conjugated",
                "these are the factors of the conjugate of A",
            )
        )
        yield [v_finding], CandidateSVD(U, S, V.conj())
        yield [u_finding], CandidateSVD(U.conj(), S, V)
        yield [matrix_finding], CandidateSVD(U.conj(), S, V.conj())
        if is_v_square:
            yield [V_FOR_VH, v_finding], CandidateSVD(U, S, V.mT)
    layout = "transposed: was row-major storage read as column-major?"
    if is_u_square:
        yield [Finding("transpose", f"U is {layout}")], CandidateSVD(U.mT, S, V)
    if is_u_square and is_v_square:
        yield [Finding("transpose", f"U and Vh are both {layout}")], CandidateSVD(U.mT, S, V.mT)
    if U.shape == V.shape:
        swapped = Finding("swapped", "U and V are swapped: these are the factors of A's transpose")
        yield [swapped], CandidateSVD(V, S, U)
        if np.iscomplexobj(V):
            yield [swapped], CandidateSVD(V.conj(), S, U.conj())


def _diagnose_components(
    a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds
) -> list[Finding] | None:
    """Find wrong norms, pairings, signs and values. Return None if the directions are wrong."""
    U, S, V = candidate
    count, findings = candidate.component_count, []
    for name, side in (("U", U), ("V", V)):
        norms = compute_column_norms(side)[0]
        if (unnormalized := abs(norms**2 - 1) > bounds.orthogonality).any():
            detail = f"{norms[unnormalized][0]:.6g}, not 1, in {format_components(unnormalized)}"
            findings.append(Finding("scale", f"wrong scale: {name} has length {detail}"))
            gain = 1 / np.clip(norms.min(), 0.1, 1)  # normalizing amplifies quantization errors
            bounds = bounds._replace(
                vector_norm=bounds.vector_norm * gain,
                vector_projection=bounds.vector_projection * gain,
            )
    U, V = U / compute_column_norms(U)[:, None], V / compute_column_norms(V)[:, None]

    projected = (adjoint(U[..., :count]) @ a.apply(V[..., :count]))[0]
    largest_value = abs(projected).max(initial=0)
    null_threshold = np.max(bounds.compute_residual_bound(0 * S, largest_value))
    is_null = abs(projected).max(axis=0, initial=0) <= null_threshold
    u_indices = np.where(is_null, -1, abs(projected).argmax(axis=0)) if count else np.arange(0)
    if len(np.unique(u_indices[~is_null])) < np.count_nonzero(~is_null):
        return None
    u_indices[is_null] = np.setdiff1d(np.arange(count), u_indices)
    if (permuted := (u_indices != np.arange(count)) & ~is_null).any():
        message = f"wrong order: U and V do not pair up in {format_components(permuted)}"
        findings.append(Finding("order", message))
    U[..., :count] = U[..., u_indices]

    signed_values = projected[u_indices, np.arange(count)]
    values = abs(signed_values)
    U[..., :count] *= np.where(values > 0, signed_values / values, 1)
    if not _is_decomposition(a, CandidateSVD(U, values[None], V), bounds):
        return None
    tolerance = np.broadcast_to(bounds.compute_value_bound(values[None], largest_value), S.shape)[0]
    findings += _diagnose_phases(np.where(S[0] < 0, -signed_values, signed_values), tolerance)
    findings += _diagnose_values(abs(S[0]), values, tolerance)
    return findings + list(_diagnose_order(S, bounds))


def _diagnose_phases(signed_values: Array, tolerance: Array) -> Iterator[Finding]:
    is_not_positive = abs(signed_values - abs(signed_values)) > tolerance
    flipped = is_not_positive & (abs(signed_values + abs(signed_values)) <= tolerance)
    if flipped.any():
        yield Finding(
            "flip",
            f"one-sided sign flip in {format_components(flipped)}: "
            "u and v must change sign together",
        )
    if (shifted := is_not_positive & ~flipped).any():
        yield Finding(
            "phase",
            f"one-sided phase shift in {format_components(shifted)}: "
            "u and v must be multiplied by the same phase, so the row of Vh by its conjugate",
        )


def _diagnose_values(actual: Array, expected: Array, tolerance: Array) -> Iterator[Finding]:
    if not (incorrect := abs(actual - expected) > tolerance).any():
        return
    components = format_components(incorrect)
    if (abs(np.sort(actual) - np.sort(expected)) <= tolerance.max()).all():
        message = f"wrong order: the values and vectors do not pair up in {components}"
        yield Finding("order", message)
        return
    largest = expected.argmax()
    ratio_tolerance = tolerance + tolerance[largest] * expected / expected[largest]
    # Undoing a scale factor under 1 amplifies the quantization error of S.
    ratio_tolerance *= max(1, expected[largest] / actual[largest])
    for power, name in ((1, "singular values"), (2, "squares of the singular values")):
        rescaled = expected[largest] * (actual / actual[largest]) ** (1 / power)
        if (abs(rescaled - expected) <= ratio_tolerance).all():
            ratio = actual[largest] / expected[largest] ** power
            multiple = "" if power == 2 and abs(ratio - 1) < 1e-3 else f"{ratio:.12g} times "
            yield Finding("scale", f"wrong scale: S holds {multiple}the {name}")
            return
    index = incorrect.argmax()
    example = f"{actual[index]:.12g} should be {expected[index]:.12g}"
    yield Finding("values", f"the vectors are right, but S is wrong in {components}: {example}")


def _describe_symptoms(
    a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds
) -> Iterator[Finding]:
    for name, side in (("U", candidate.U), ("V", candidate.V)):
        errors = compute_gram_errors(side)[0]
        if not errors.max(initial=0) <= bounds.orthogonality:
            i, j = sorted(np.unravel_index(errors.argmax(), errors.shape))
            entry = f"the length of vector {i + 1}" if i == j else f"vectors {i + 1} and {j + 1}"
            detail = f"the error reaches {errors.max():.1e}, in {entry}"
            yield Finding("orthogonality", f"{name} is not orthonormal: {detail}")
    residual, value_error, is_within_bounds = compute_component_errors(a, candidate, bounds)
    if not is_within_bounds.all():
        max_residual = np.hypot(residual, value_error).max()
        detail = f"the residual reaches {max_residual:.1e} of the largest value"
        if max_residual < _MAX_ITERATIVE_RESIDUAL:
            detail += " (if the solver stopped early, allow for that with tol)"
        components = format_components(~is_within_bounds[0])
        yield Finding("residual", f"A v is not s u in {components}: {detail}")
    yield from _diagnose_order(candidate.S, bounds)
