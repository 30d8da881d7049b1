"""Candidates for the largest or smallest eigenpairs, of a standard or generalised problem."""

from collections.abc import Callable

import numpy as np

from steadysvd._core.factors import UNIT_SCALES, Factors, Scales
from steadysvd._core.protocols import Candidate, Outputs
from steadysvd._core.results import CLUSTER, Diagnostics
from steadysvd._core.tolerances import MAX_PIVOTED_NULL_VECTORS
from steadysvd._engines.lanczos.outputs import (
    add_placeholders,
    flag_fragile,
    rescale_values,
    scatter_rows,
    select_first_group,
)
from steadysvd._engines.lanczos.setup import SearchResult
from steadysvd._utils.arrays import Array, adjoint


def create_eigh_candidate(result: SearchResult) -> Candidate:
    setup, spectrum, thresholds = result.setup, result.spectrum, result.thresholds
    problem, count = setup.problem, spectrum.k
    requested = (
        0.0 - spectrum.values[:count] if setup.is_smallest else spectrum.values[:count][::-1]
    )
    eigenvalues = rescale_values(setup, requested)
    if not problem.has_vectors:
        factors = Factors.from_one_side(np.empty((1, 0, 0)), spectrum.values[None])
        outputs = Outputs(None, eigenvalues, None)
        return Candidate(factors, count, UNIT_SCALES, thresholds, lambda _: outputs)

    if setup.is_smallest:
        vectors, values = spectrum.vectors[::-1].copy(), -spectrum.values[: len(spectrum.vectors)]
        factors, scales, start, is_incomplete = add_placeholders(
            result, vectors, values[::-1], vectors[:, :0].copy()
        )
    else:
        (factors, scales), start = _create_leading_factors(result), 0
        is_incomplete = spectrum.is_incomplete
    rows, values = factors.short_vectors[0, start:], factors.values[0]
    tolerance = max(thresholds.rtol, 4 * problem.input_epsilon) * np.abs(values).max()
    # The basis of the null space depends on its dimension, which trimming changed, except for
    # its first vectors.
    is_trimmed = setup.support.rows is not None
    is_approximate = (np.abs(requested[::-1]) <= tolerance) & is_trimmed
    if setup.is_smallest and is_approximate.sum() <= MAX_PIVOTED_NULL_VECTORS:
        is_approximate[:] = False
    back_transform, has_canonical_clusters = None, True
    if setup.cholesky:
        may_have_cluster = bool((-np.diff(values[start : start + len(rows)]) <= tolerance).any())
        back_transform, has_canonical_clusters = _prepare_generalized(
            result, rows, may_have_cluster
        )

    def build_outputs(diagnostics: Diagnostics) -> Outputs:
        flag_fragile(diagnostics, is_approximate)
        if is_incomplete and setup.is_smallest:
            flag_fragile(diagnostics, select_first_group(diagnostics))
        if not has_canonical_clusters:
            flag_fragile(diagnostics, diagnostics.codes == CLUSTER)
        ascending = rows[::-1] if setup.is_smallest else rows[:count][::-1]
        vectors = scatter_rows(
            ascending, count, setup.support.rows, problem.shape[0], problem.dtype
        )
        return Outputs(np.ascontiguousarray(vectors).T, eigenvalues, None)

    is_canonical = has_canonical_clusters and not (is_incomplete or is_approximate.any())
    return Candidate(
        factors, count, scales, thresholds, build_outputs, None, is_canonical, back_transform
    )


def _create_leading_factors(result: SearchResult) -> tuple[Factors, Scales]:
    count, values, vectors, _, min_value, *_ = result.spectrum
    # The convention measures gaps against the value of largest magnitude, which may be the least.
    if len(vectors) < vectors.shape[1]:
        min_value = min(min_value, values[len(vectors) - 1])
        values = np.append(np.maximum(values, min_value), min_value)
    factors = Factors.from_one_side(vectors[None], values[None])
    estimator = result.setup.scale_estimator
    return factors, estimator.compute_scales(vectors, values, factors.long_vectors[0], count)


def _prepare_generalized(
    result: SearchResult, rows: Array, may_have_cluster: bool
) -> tuple[Callable[[], None], bool]:
    """Return a function that replaces each ``y`` in ``rows`` with ``x``, after the convention.

    A cluster's basis is defined by the Cholesky factor in the given order, so ``rows`` is changed
    to that factor's ``y`` first. The flag is False if that factor is too large to compute.
    """
    cholesky = result.setup.cholesky
    assert cholesky is not None
    x, is_canonical = cholesky.solve_adjoint(rows), True
    if may_have_cluster and not cholesky.is_diagonal:
        ordered_rows = cholesky.apply_ordered_adjoint(x)
        if is_canonical := ordered_rows is not None:
            rows[:] = ordered_rows
    original_rows = rows.copy()

    def back_transform() -> None:
        rows[:] = (rows @ adjoint(original_rows)) @ x if may_have_cluster else x

    return back_transform, is_canonical
