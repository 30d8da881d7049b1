"""The convention at a precision below double, and the components that it leaves undecided."""

import math
from typing import Any

import numpy as np

from steadysvd._core.results import SVD
from steadysvd._core.tolerances import (
    MAX_RELATIVE_SPREAD,
    SINGLE_TAU,
    TAU,
    compute_rtol,
    compute_thresholds,
)
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds, compute_fixed_point_value_step
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.directions import align_phases, compute_base_limit
from steadysvd.verify.precision import Precision
from steadysvd.verify.quantization import FixedPoint

#: Quantization adds about one step to a score ``h(u) + h(v)``, so a deciding score needs several.
_SCORE_STEPS = 4
#: Single-precision numbers with more digits than this are printed without loss.
_SINGLE_PRECISION_DIGITS = 7


def is_quantization_dominant(precision: Precision) -> bool:
    """Return whether quantization, rather than the solver, limits the accuracy of the vectors."""
    vector_format = precision.vector_format
    return vector_format is not None and (
        precision.tau < SINGLE_TAU or vector_format.significant_digits <= _SINGLE_PRECISION_DIGITS
    )


def canonicalize_quantized(
    candidate: CandidateSVD,
    precision: Precision,
    batch_shape: tuple[int, ...] | None = None,
    is_null: Array | None = None,
) -> SVD:
    """Apply the convention to quantized factors, without rounding the result.

    Quantization adds the same error to a score whatever the gap, whereas a solver's noise grows
    as the gap shrinks. So the convention gets evenly spaced surrogates for the values.
    ``is_null`` marks the null components in descending order, if the matrix has shown them.
    """
    from steadysvd._linalg.canonical import canonicalize

    vector_format = precision.vector_format
    assert vector_format is not None
    surrogates = _compute_surrogate_values(candidate, precision, is_null)
    step_count: float = _SCORE_STEPS
    if isinstance(vector_format, FixedPoint):  # truncation errors have one sign, and accumulate
        step_count += 2 * sum(map(math.sqrt, candidate.matrix_shape))
    noise = max(step_count * float(vector_format.compute_step(0.5)), precision.tau)
    noise = min(noise, 0.5 / math.sqrt(min(candidate.matrix_shape)))  # or surrogates would merge
    factors = candidate._replace(S=surrogates).to_factors(batch_shape)
    result = canonicalize(*factors, tau=noise / surrogates.max(initial=1))
    is_rotated = result.diagnostics.kind == "cluster"
    U = _reorthogonalize_columns(result.U, is_rotated)
    Vh = _reorthogonalize_columns(result.Vh.mT, is_rotated).mT
    S = np.sort(candidate.S)[:, ::-1].reshape(result.S.shape) * (result.S > 0)
    return SVD(U, S, Vh, result.engine, result.diagnostics)


def find_fragile_components(
    reference: SVD, values: Array, precision: Precision, bounds: ErrorBounds, tol: float | None
) -> Array:
    """Return the components of a flat canonical batch that a correct port may compute otherwise.

    They are those that are fragile, or that the convention decides in another way at
    ``precision``. ``values`` are the leading singular values as that port stored them.
    """
    from steadysvd._linalg.canonical import canonicalize

    factors = CandidateSVD(reference.U, reference.S, adjoint(reference.Vh))
    factors = factors.truncate_components(factors.component_count)
    variants = []
    if (tau := max(precision.tau, tol or 0)) > TAU:
        variants.append(canonicalize(*factors.to_factors(), tau=tau))
    if is_quantization_dominant(precision):
        stored = factors._replace(S=_substitute_stored_values(factors, values, bounds))
        variants.append(canonicalize_quantized(stored, precision, is_null=factors.S == 0))
    is_fragile = np.array(reference.diagnostics.fragile)
    for variant in variants:
        phases, distances = align_phases(factors, CandidateSVD(*variant[:2], adjoint(variant.Vh)))
        is_fragile |= np.maximum(distances, abs(phases - 1)) > compute_base_limit(bounds)
        is_fragile |= variant.diagnostics.fragile
        is_fragile |= variant.diagnostics.kind != reference.diagnostics.kind
    return is_fragile


def _substitute_stored_values(reference: CandidateSVD, values: Array, bounds: ErrorBounds) -> Array:
    """Replace reference values by the stored ones, wherever quantization explains the change."""
    S = reference.S.astype(float)
    count = min(S.shape[1], values.shape[1])
    expected, stored = S[:, :count], values[:, :count]
    value_errors: Any = np.broadcast_to(bounds.values, values.shape)[:, :count]
    is_explained = abs(stored - expected) <= 2 * value_errors + bounds.noise * expected
    S[:, :count] = np.where(is_explained & (stored >= 0), stored, expected)
    return np.minimum.accumulate(S, axis=1)


def _compute_surrogate_values(
    candidate: CandidateSVD, precision: Precision, is_null: Array | None
) -> Array:
    """Return integers in the order of ``S``: equal within a group, and 0 for null components.

    A few digits do not show which precision computed them. Small values that they resolve are
    kept, so that no valid vector is replaced by a null vector.
    """
    shape = candidate.matrix_shape
    order = np.argsort(-candidate.S.astype(float), stable=True)
    values = np.take_along_axis(candidate.S, order, axis=1).astype(float)
    largest_value, (_, rtol, noise) = values[:, :1], compute_thresholds(TAU, shape)
    tolerance = np.minimum(MAX_RELATIVE_SPREAD * values, rtol * largest_value)
    tolerance = np.maximum(tolerance, compute_rtol(precision.tau, shape) * values)
    if isinstance(precision.vector_format, FixedPoint):  # truncation can split equal values
        step = compute_fixed_point_value_step(candidate, precision, precision.vector_format)
        tolerance = np.maximum(tolerance, 1.001 * step)
    if is_null is None:
        is_null = values <= noise * largest_value
    is_null = np.logical_or.accumulate(is_null | (values == 0), axis=1)

    opens_group, group_value = np.empty(values.shape, bool), np.full(len(values), np.inf)
    for i in range(values.shape[1]):  # as in the convention, a group is measured from its first
        opens_group[:, i] = group_value - values[:, i] > tolerance[:, i]
        group_value = np.where(opens_group[:, i], values[:, i], group_value)
    group_numbers = np.cumsum(opens_group & ~is_null, axis=1)
    surrogates = np.empty(values.shape)
    descending = (group_numbers[:, -1:] + 1 - group_numbers) * ~is_null
    np.put_along_axis(surrogates, order, descending, axis=1)
    return surrogates


def _reorthogonalize_columns(vectors: Array, mask: Array) -> Array:
    """Apply one Newton-Schulz step in place, since a rotation sums the columns' rounding errors."""
    if mask.any():
        columns = vectors[..., : mask.shape[-1]]
        columns -= (columns @ (adjoint(columns) @ columns) - columns) / 2 * mask[..., None, :]
    return vectors
