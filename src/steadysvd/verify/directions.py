"""Whether two sets of singular vectors point the same way, given how accurate they can be.

These limits only distinguish one choice of sign or basis from another, and are generous.
Whether the vectors are singular vectors at all is decided by their residuals.
"""

import math

import numpy as np

from steadysvd._core.tolerances import EPSILON, MAX_RELATIVE_SPREAD
from steadysvd._utils.arrays import Array
from steadysvd.verify.bounds import ErrorBounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.products import compute_column_norms, compute_inner_products

#: Unit vectors that are further apart than this never count as equal.
_MAX_DISTANCE = 0.2
#: The same for two phases. It is half the distance between opposite signs.
_MAX_PHASE_DISTANCE = 1.0


def align_phases(reference: CandidateSVD, candidate: CandidateSVD) -> tuple[Array, Array]:
    """Return the phase of each candidate pair relative to its reference, and the distance left."""
    overlap = compute_inner_products(reference.U, candidate.U)
    overlap = overlap + compute_inner_products(reference.V, candidate.V)
    phases = np.sign(overlap + (overlap == 0))
    u_distances = compute_column_norms(candidate.U - reference.U * phases[:, None])
    v_distances = compute_column_norms(candidate.V - reference.V * phases[:, None])
    return phases, np.maximum(u_distances, v_distances)


def compute_base_limit(bounds: ErrorBounds) -> float:
    """Return the largest distance between equal vectors whose value is well separated."""
    return min(math.sqrt(bounds.noise) + 2 * bounds.vector_norm, _MAX_DISTANCE)


def compute_distance_limits(
    reference: CandidateSVD, bounds: ErrorBounds, is_isolated: Array | None = None
) -> Array:
    """Return the largest distance between equal vectors, for each component.

    One more column holds the limit for the extra vectors of full factors. ``is_isolated`` marks
    the components that are known to be groups of one.
    """
    vector_errors = _estimate_vector_errors(reference, bounds, is_isolated)
    return np.minimum(compute_base_limit(bounds) + vector_errors, _MAX_DISTANCE)


def match_directions(
    reference: CandidateSVD,
    candidate: CandidateSVD,
    bounds: ErrorBounds,
    is_isolated: Array | None = None,
) -> tuple[Array, Array]:
    """Return whether each candidate pair is parallel to its reference, and whether it is equal."""
    count = candidate.component_count
    errors = _estimate_vector_errors(reference, bounds, is_isolated)[:, :count]
    limits = phase_limits = np.minimum(compute_base_limit(bounds) + errors, _MAX_DISTANCE)
    reference = reference.truncate_components(count)
    phases, distances = align_phases(reference, candidate.truncate_components(count))
    if phases.dtype.kind == "c":  # the phase of a score g has an error of about error / abs(g)
        errors = errors + bounds.vector_projection
        thresholds = errors / (4 * math.sqrt(min(reference.matrix_shape)))
        scores = abs(np.stack(compute_scores(reference)))
        deciding_scores = np.select(list(scores > thresholds), list(scores), 1)
        phase_limits = np.minimum(limits + errors / deciding_scores, _MAX_PHASE_DISTANCE)
    is_parallel = distances <= limits
    return is_parallel, is_parallel & (abs(phases - 1) <= phase_limits)


def match_extra_vectors(
    reference: CandidateSVD, candidate: CandidateSVD, bounds: ErrorBounds
) -> Array:
    """Return whether each extra vector that both full factorizations have is equal."""
    count = candidate.component_count
    sides = (reference.U, candidate.U), (reference.V, candidate.V)
    for expected, actual in sides:
        if (stop := min(expected.shape[2], actual.shape[2])) > count and not candidate.is_truncated:
            distances = compute_column_norms(expected[..., count:stop] - actual[..., count:stop])
            return distances <= compute_distance_limits(reference, bounds)[:, -1:]
    return np.ones((len(candidate.S), 0), bool)


def compute_scores(candidate: CandidateSVD) -> tuple[Array, Array]:
    """Return ``h(u) + h(v)`` and ``h`` of the short vector, for each component."""
    U, _, V = candidate.truncate_components(candidate.component_count)
    u_scores, v_scores = (U * abs(U)).sum(axis=1), (V * abs(V)).sum(axis=1)
    return u_scores + v_scores, u_scores if U.shape[1] < V.shape[1] else v_scores


def _estimate_vector_errors(
    reference: CandidateSVD, bounds: ErrorBounds, is_isolated: Array | None
) -> Array:
    """Return ``noise / gap`` for each value and for one more zero, by the gap of its group."""
    largest_value = reference.largest_value
    values = abs(reference.S) / np.where(largest_value > 0, largest_value, 1)
    values = np.pad(values.astype(float), ((0, 0), (0, 1)))
    differences = abs(np.diff(values))
    # About tau. Splitting a true group only widens its limits, whereas merging two narrows them.
    max_spread = bounds.noise / (2 * math.sqrt(max(1, min(reference.matrix_shape))))
    tolerance = np.minimum(MAX_RELATIVE_SPREAD * values[:, :-1], max_spread)
    is_boundary = differences > np.maximum(tolerance, 16 * EPSILON)
    if is_isolated is not None:
        is_boundary |= is_isolated
        is_boundary[:, :-1] |= is_isolated[:, 1:]
    # Index 0 and the last index are sentinels, for groups that have no neighbour on one side.
    differences = np.pad(differences, ((0, 0), (1, 1)), constant_values=1)
    is_boundary = np.pad(is_boundary, ((0, 0), (1, 1)), constant_values=True)
    indices = np.arange(differences.shape[1])
    above = np.maximum.accumulate(np.where(is_boundary, indices, 0), axis=1)[:, :-1]
    reversed_indices = np.where(is_boundary, indices, indices[-1])[:, :0:-1]
    below = np.minimum.accumulate(reversed_indices, axis=1)[:, ::-1]
    gaps = np.minimum(*(np.take_along_axis(differences, side, axis=1) for side in (above, below)))
    return bounds.noise / np.maximum(gaps, bounds.noise)
