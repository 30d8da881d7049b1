"""The steps between a search's vectors and the executor that all operations share."""

from typing import NamedTuple

import numpy as np

from steadysvd._core.factors import UNIT_SCALES, Factors, Scales
from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Candidate, Outputs
from steadysvd._core.results import FRAGILE, JOINED, Diagnostics
from steadysvd._core.validation import check_representable
from steadysvd._engines.lanczos.setup import SearchResult, SearchSetup
from steadysvd._engines.lanczos.transforms import find_first
from steadysvd._utils.arrays import Array, DType, get_double_dtype, get_real_dtype


class TrailingFactors(NamedTuple):
    """The smallest components, after placeholders for the largest value and for the next."""

    factors: Factors
    scales: Scales
    placeholder_count: int
    #: The first group of the computed components has members that were not computed.
    is_incomplete: bool


def add_placeholders(
    result: SearchResult, short: Array, values: Array, long: Array
) -> TrailingFactors:
    """Return descending components with the larger values that the convention measures against."""
    setup, spectrum, thresholds = result.setup, result.spectrum, result.thresholds
    largest = max(-spectrum.min_value, values[0])
    extended = np.append(values, largest)
    scales = setup.scale_estimator.compute_scales(short, extended, long, len(extended))
    first_scale = scales.components[0, 0] if len(scales.components) else 1.0
    tolerance = max(thresholds.rtol, *scales.input_noise, 0.0) * np.abs(extended).max()

    # A placeholder must not join the group of a computed component.
    placeholders, is_incomplete = [], spectrum.is_incomplete
    if len(spectrum.values) > len(values) and not is_incomplete:
        next_value = min(-spectrum.values[-1], largest)
        is_incomplete = next_value - values[0] <= tolerance * first_scale
        placeholders = [] if is_incomplete else [next_value]
    if len(values) < short.shape[1] and largest - max([values[0], *placeholders]) > tolerance:
        placeholders.insert(0, largest)
    count = len(placeholders)
    short, long = (np.vstack([np.eye(count, x.shape[1]), x]) for x in (short, long))
    if len(scales.components):
        components = np.append(np.full(count, first_scale), scales.components[0, :-1])
        scales = Scales(components[None], scales.input_noise)
    factors = Factors(short[None], np.append(placeholders, values)[None], long[None])
    return TrailingFactors(factors, scales, count, is_incomplete)


def flag_fragile(diagnostics: Diagnostics, selection: slice | Array) -> None:
    """Flag components whose vectors are valid, but may not be the convention's."""
    diagnostics.flags[selection] |= FRAGILE
    diagnostics.margin[selection] = 0


def select_first_group(diagnostics: Diagnostics) -> slice:
    return slice(1 + find_first(diagnostics.flags[1:] & JOINED == 0))


def create_nan_candidate(problem: Problem) -> Candidate:
    (m, n), options, dtype = problem.shape, problem.options, problem.dtype
    count = options.k or (1 if options.energy else min(m, n))
    factors = Factors.from_one_side(
        np.zeros((1, count, 1), get_double_dtype(dtype)), np.full((1, count), np.nan)
    )
    outputs = Outputs(
        np.full((m, count), np.nan, dtype) if problem.operation == "svd" else None,
        np.full(count, np.nan, get_real_dtype(dtype)),
        np.full((count, n), np.nan, dtype) if problem.has_vectors else None,
    )
    return Candidate(factors, count, UNIT_SCALES, problem.thresholds, lambda _: outputs)


def rescale_values(setup: SearchSetup, values: Array) -> Array:
    """Return the values at the matrix's own scale and in the result's type."""
    with np.errstate(over="ignore"):
        values = values / setup.probed.factor
    check_representable(values, setup.problem.dtype)
    return values.astype(get_real_dtype(setup.problem.dtype))


def scatter_rows(
    rows: Array, count: int, indices: Array | None, length: int, dtype: DType
) -> Array:
    """Return the first rows in the result's type, with their entries at ``indices`` among zeros."""
    if indices is None:
        return rows[:count].astype(dtype, copy=len(rows) > count)
    scattered = np.zeros((count, length), dtype)
    scattered[:, indices] = rows[:count]
    return scattered
