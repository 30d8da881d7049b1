"""The convention's scales, input noise and rank in array operations. See docs/convention.md."""

import math
from typing import Any, NamedTuple

from steadysvd._core.factors import Factors, Scales
from steadysvd._core.tolerances import MIN_SCALE, REFINEMENT_SCALE, SCALE_FACTOR, TAIL_THRESHOLD
from steadysvd._utils.control_flow import run_if_any
from steadysvd._utils.namespace import abs_squared, create_indices, get_namespace, replace_zeros


class SquaredNorms(NamedTuple):
    """The squared norms of the rows and columns, by the side whose entries they go with."""

    short: Any
    long: Any


def compute_squared_norms(rows: Any) -> SquaredNorms:
    """Return the norms of matrices, given as their long rows, whose entries can be squared."""
    xp = get_namespace(rows)
    squares = abs_squared(rows)
    return SquaredNorms(xp.sum(squares, axis=2), xp.sum(squares, axis=1))


def get_largest_values(values: Any) -> Any:
    """Return each matrix's largest magnitude as a column, or 1 if all its values are 0."""
    xp = get_namespace(values)
    return replace_zeros(xp.max(xp.abs(values), axis=1, keepdims=True))


def compute_scale_bounds(norms: SquaredNorms, values: Any, is_paired: bool) -> Any:
    """Return a lower bound on each component's scale, which needs no vectors."""
    xp = get_namespace(values)
    short, long = (xp.min(xp.where(x > 0, x, math.inf), axis=1, keepdims=True) for x in norms)
    aspect_ratio = norms.long.shape[1] / norms.short.shape[1]
    return _clip_scales(xp.minimum(short, aspect_ratio * long) if is_paired else short, values)


def find_unresolved(bounds: Any, values: Any, rank_noise: float) -> Any:
    """Return the matrices in which errors of ``EPSILON * S[0]`` could change the result."""
    xp = get_namespace(values)
    is_borderline = (bounds < 1) & (xp.abs(values) <= rank_noise * get_largest_values(values))
    return xp.any((bounds < REFINEMENT_SCALE) | is_borderline, axis=1)


def compute_scales(
    norms: SquaredNorms, factors: Factors, input_epsilon: float, is_signed: bool = False
) -> Scales:
    """Return the scales and input noise. Without long vectors, the rule is one-sided."""
    short, values, long = factors
    xp = get_namespace(values)
    is_paired = long.shape[2] > 0

    def measure_sizes(bounds: Any) -> Any:
        squares = abs_squared(short) @ norms.short[..., None]
        if is_paired:
            aspect_ratio = long.shape[2] / short.shape[2]
            squares = xp.minimum(squares, abs_squared(long) @ norms.long[..., None] * aspect_ratio)
        return xp.maximum(bounds, _clip_scales(squares[..., 0], values))

    bounds = compute_scale_bounds(norms, values, is_paired)
    reduce_long = xp.max if is_paired or is_signed else xp.mean
    norm_sum = xp.sqrt(xp.max(norms.short, axis=1)) + xp.sqrt(reduce_long(norms.long, axis=1))
    input_noise = 2 * input_epsilon * norm_sum / get_largest_values(values)[:, 0]
    return Scales(run_if_any(bounds < 1, measure_sizes, bounds), input_noise)


def find_nulls(values: Any, scales: Scales, noise: float) -> Any:
    """Return which singular values are null."""
    xp = get_namespace(values)
    index = create_indices(values.shape[1], values)
    thresholds = xp.clip(scales.input_noise, noise, None)[:, None] * scales.components
    is_below = values / get_largest_values(values) <= thresholds
    return index >= xp.min(xp.where(is_below, index, values.shape[1]), axis=1, keepdims=True)


def _clip_scales(squared_sizes: Any, values: Any) -> Any:
    xp = get_namespace(values)
    scales = xp.maximum(SCALE_FACTOR * xp.sqrt(squared_sizes), xp.abs(values) / TAIL_THRESHOLD)
    return xp.clip(scales / get_largest_values(values), MIN_SCALE, 1.0)
