"""The relation of each component of one decomposition to another decomposition."""

import numpy as np

from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.diagnosis import UNSORTED_PREFIX, diagnose_failure
from steadysvd.verify.directions import (
    align_phases,
    compute_base_limit,
    compute_distance_limits,
    match_extra_vectors,
)
from steadysvd.verify.messages import Finding
from steadysvd.verify.products import MatrixProducts, multiply_batches
from steadysvd.verify.residuals import compute_component_errors, compute_gram_errors

RELATIONS = {
    "identical": "identical",
    "flipped": "sign-flipped",
    "phase": "phase-shifted",
    "reordered": "reordered",
    "rotated": "rotated inside a cluster",
    "null": "rotated inside the null space",
    "different": "really different",
}
IDENTICAL, FLIPPED, PHASE, REORDERED, ROTATED, NULL, DIFFERENT = range(len(RELATIONS))
_SPLIT_CLUSTER = Finding(
    "cut",
    "only vectors of the last value differ: if the truncation splits a repeated value, both "
    "results can be right, so check each against the matrix",
)


def classify_components(
    reference: CandidateSVD, candidate: CandidateSVD, bounds: ErrorBounds
) -> tuple[Array, Array, Array]:
    """Return the relation codes, and whether the directions and the extra vectors agree.

    ``reference`` has at least as many components as ``candidate``.
    """
    extra_vectors_agree = match_extra_vectors(reference, candidate, bounds).all(axis=1)
    count = candidate.component_count
    reference = reference.truncate_components(reference.component_count)
    candidate, leading = candidate.truncate_components(count), reference.truncate_components(count)
    phases, distances = align_phases(leading, candidate)
    codes = _classify_phases(phases, compute_base_limit(bounds))
    agrees = codes == IDENTICAL

    tolerance = bounds.compute_value_bound(candidate.S, reference.largest_value)
    is_parallel = distances <= bounds.noise + bounds.vector_norm
    is_parallel &= abs(candidate.S - leading.S) <= tolerance
    if not is_parallel.all():
        rows = np.flatnonzero(~is_parallel.all(axis=1))
        reference_rows = reference.select_matrices(rows)
        limits = compute_distance_limits(reference_rows, bounds)[:, :count]
        residual_codes = _classify_by_residual(
            reference_rows, candidate.select_matrices(rows), bounds.select_values(rows), limits
        )
        phase_codes, is_near = _classify_phases(phases[rows], limits), distances[rows] <= limits
        uses_phase_code = is_parallel[rows] | (is_near & (residual_codes != DIFFERENT))
        codes[rows] = np.where(uses_phase_code, phase_codes, residual_codes)
        agrees[rows] = is_near & (phase_codes == IDENTICAL)
    if count < reference.component_count:
        ranks = np.argsort(np.argsort(-candidate.S, stable=True))
        expected = np.take_along_axis(np.sort(reference.S)[:, ::-1], ranks, axis=1)
        codes[expected - candidate.S > tolerance] = DIFFERENT  # a larger component was missed
    return codes, agrees, extra_vectors_agree


def diagnose_difference(
    reference: CandidateSVD, candidate: CandidateSVD, bounds: ErrorBounds
) -> list[Finding]:
    """Explain why ``candidate`` is no SVD of the product of ``reference``, in any order."""
    findings = diagnose_failure(MatrixProducts.from_factors(*reference), candidate, bounds)
    kinds = [finding.kind for finding in findings]
    # A vector that the reference lacks appears to belong to a value of 0.
    if kinds in (["residual"], ["values"]) and _may_split_cluster(reference, candidate, bounds):
        return [_SPLIT_CLUSTER]
    return [finding for finding in findings if not finding.message.startswith(UNSORTED_PREFIX)]


def _classify_phases(phases: Array, limits: Array | float) -> Array:
    codes = np.full(phases.shape, PHASE, np.int8)
    codes[abs(phases + 1) <= limits], codes[abs(phases - 1) <= limits] = FLIPPED, IDENTICAL
    return codes


def _classify_by_residual(
    reference: CandidateSVD, candidate: CandidateSVD, bounds: ErrorBounds, limits: Array
) -> Array:
    """Classify the components that are not parallel to the reference's at the same index."""
    similarity = abs(multiply_batches(adjoint(reference.U), candidate.U))
    similarity += abs(multiply_batches(adjoint(reference.V), candidate.V))
    nearest = similarity.argmax(axis=1)[:, None]
    U, V = (np.take_along_axis(side, nearest, axis=2) for side in (reference.U, reference.V))
    is_reordered = align_phases(CandidateSVD(U, candidate.S, V), candidate)[1] <= limits
    is_null = bounds.compute_value_bound(candidate.S, reference.largest_value) >= candidate.S

    product = MatrixProducts.from_factors(*reference)
    is_valid = compute_component_errors(product, candidate, bounds).is_within_bounds
    is_valid &= _find_well_formed_components(candidate, bounds)
    is_reference_valid = _find_well_formed_components(reference, bounds)
    is_valid &= np.take_along_axis(is_reference_valid, nearest[:, 0], axis=1)
    return np.select([~is_valid, is_reordered, is_null], [DIFFERENT, REORDERED, NULL], ROTATED)


def _find_well_formed_components(candidate: CandidateSVD, bounds: ErrorBounds) -> Array:
    """Return a mask of the components with orthonormal vectors and a non-negative value."""
    errors = np.maximum(compute_gram_errors(candidate.U), compute_gram_errors(candidate.V))
    return (errors.max(axis=2) <= bounds.orthogonality) & (candidate.S >= 0)


def _may_split_cluster(
    reference: CandidateSVD, candidate: CandidateSVD, bounds: ErrorBounds
) -> bool:
    """Return whether only vectors of the last value of a truncated reference differ."""
    tolerance = bounds.compute_value_bound(candidate.S, reference.largest_value)
    has_last_value = abs(candidate.S - reference.S[:, -1:]) <= tolerance
    errors = compute_component_errors(MatrixProducts.from_factors(*reference), candidate, bounds)
    return reference.is_truncated and bool((errors.is_within_bounds | has_last_value).all())
