"""A plan's engines, refinement and the convention in array operations, for torch and JAX."""

import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._convention import vectorized_scales
from steadysvd._convention.vectorized import apply_convention
from steadysvd._convention.vectorized_scales import SquaredNorms
from steadysvd._core.factors import Factors, Scales, is_wide
from steadysvd._core.problem import ExecutionInfo, Plan, Problem
from steadysvd._core.results import Diagnostics, Solution, reshape_diagnostics
from steadysvd._core.tolerances import get_skew_tolerances
from steadysvd._core.validation import check_finite, check_representable
from steadysvd._engines import refinement, vendor
from steadysvd._engines.gram import batched as batched_gram
from steadysvd._engines.gram.spectrum import get_long_rows
from steadysvd._pipeline import hermitian
from steadysvd._utils.control_flow import is_readable, update_matrices
from steadysvd._utils.namespace import conjugate_transpose, copy_to_host, get_namespace, is_complex

#: Powers of two in this range have normal reciprocals, which no device flushes to zero.
_MAX_EXPONENT = 1000


class DeviceResult(NamedTuple):
    """A flat batch of canonical factors. Eigenpairs are in ascending order."""

    factors: Factors
    diagnostics: Diagnostics | None
    info: ExecutionInfo


class ScaledBatch(NamedTuple):
    """Matrices in double precision with entries of order 1, and what they were divided by."""

    matrices: Any
    #: A column of powers of two. An invalid matrix has NaN here, and is replaced by zeros.
    units: Any


def solve(plan: Plan, a: Any) -> DeviceResult:
    """Solve a problem that is not generalised."""
    problem = plan.problem
    batch = scale_batch(problem, a, "a")
    factors, scales, info = compute_factors(plan, batch.matrices)
    factors, diagnostics = canonicalize(problem, factors, scales, batch.units)
    return DeviceResult(order_components(problem, factors), diagnostics, info)


def scale_batch(problem: Problem, a: Any, name: str) -> ScaledBatch:
    """Validate and scale ``a``, and take its Hermitian part if the problem calls for that."""
    xp = get_namespace(a)
    flat = xp.reshape(xp.broadcast_to(a, problem.shape), (-1, *problem.shape[-2:]))
    largest = xp.astype(xp.max(xp.abs(flat), axis=(1, 2), keepdims=True), xp.float64)
    is_valid = xp.isfinite(largest)
    exponents = xp.clip(xp.floor(xp.log2(largest)), -_MAX_EXPONENT, _MAX_EXPONENT)
    units = 2.0**exponents
    matrices = flat * (1 / units)
    if problem.is_hermitian:
        matrices, is_hermitian = _symmetrize(matrices, *get_skew_tolerances(problem.dtype))
        is_valid = is_valid & is_hermitian
    if is_readable(a):
        if xp.all(is_valid):
            return ScaledBatch(matrices, units[:, 0])
        if problem.options.nonfinite == "raise":
            check_finite(copy_to_host(a), name)
        if problem.is_hermitian:
            hermitian.symmetrize(copy_to_host(xp.where(xp.isfinite(largest), flat, 0)), name)
    return ScaledBatch(xp.where(is_valid, matrices, 0), xp.where(is_valid, units, math.nan)[:, 0])


def compute_factors(plan: Plan, matrices: Any) -> tuple[Factors, Scales, ExecutionInfo]:
    """Return components that are each accurate at their own scale, and those scales."""
    problem, rows = plan.problem, get_long_rows(matrices)
    step_counts = [0] * (len(plan.steps) - 1) + [len(rows)]
    if problem.is_hermitian:
        factors = vendor.compute_eigh(matrices)
    elif plan.steps[0].engine == "gram":
        factors, is_solved = batched_gram.compute_svd(rows, problem.options.k, problem.thresholds)
        size = factors.values.shape[1]
        factors = update_matrices(
            ~is_solved, lambda x: vendor.compute_svd(x).select_components(size), (rows,), factors
        )
        step_counts[0] = _count_matrices(is_solved)
        step_counts[-1] -= step_counts[0]
    else:
        factors = vendor.compute_svd(rows)
    factors, scales, refined_count = refine_and_scale(problem, matrices, factors)
    return factors, scales, ExecutionInfo(plan, tuple(step_counts), refined_count)


def refine_and_scale(
    problem: Problem, matrices: Any, factors: Factors
) -> tuple[Factors, Scales, int]:
    """Apply step 1 of the convention. Returns the factors, scales and number of refined matrices.

    ``factors`` may be overwritten. For ``right_vectors``, the returned ones are one-sided.
    """
    xp, rows = get_namespace(matrices), get_long_rows(matrices)
    norms = vectorized_scales.compute_squared_norms(rows)
    bounds = vectorized_scales.compute_scale_bounds(norms, factors.values, not problem.is_hermitian)
    rank_noise = max(problem.thresholds.noise, 4 * problem.input_epsilon)
    is_unresolved = vectorized_scales.find_unresolved(bounds, factors.values, rank_noise)
    if problem.is_hermitian:
        eigenpairs = matrices, *factors[:2]
        factors = update_matrices(is_unresolved, refinement.refine_eigh, eigenpairs, factors)
    else:
        triplets = rows, *factors[:2], xp.min(bounds, axis=1)
        factors = update_matrices(is_unresolved, refinement.refine_svd, triplets, factors)
    if problem.operation == "right_vectors":
        if is_wide(problem.shape):
            factors, norms = Factors(*factors[::-1]), SquaredNorms(*norms[::-1])
        factors = factors._replace(long_vectors=factors.long_vectors[..., :0])
    scales = vectorized_scales.compute_scales(
        norms, factors, problem.input_epsilon, problem.is_hermitian
    )
    return factors, scales, _count_matrices(is_unresolved)


def canonicalize(
    problem: Problem, factors: Factors, scales: Scales, units: Any
) -> tuple[Factors, Diagnostics | None]:
    """Apply as much of the convention as the problem needs, and undo the scaling by ``units``."""
    xp, options = get_namespace(units), problem.options
    short, values, long = factors
    # NaN values mark a matrix for the convention.
    nan_or_one, diagnostics = units / units, None
    if problem.has_vectors and (problem.is_canonical or options.full_matrices):
        count = max(problem.shape[-2:]) if options.full_matrices else options.k or values.shape[1]
        marked = Factors(short, values * nan_or_one, long)
        (short, values, long), diagnostics = apply_convention(
            marked, count, scales, problem.thresholds, problem.is_hermitian
        )
    else:
        if problem.has_vectors:
            short, long = short * nan_or_one[..., None], long * nan_or_one[..., None]
        else:
            short, long = short[..., :0], long[..., :0]
        if not problem.is_hermitian:
            is_null = vectorized_scales.find_nulls(values, scales, problem.thresholds.noise)
            values = xp.where(is_null, 0.0, values)
    values = values * units
    if is_readable(values):
        largest = xp.max(xp.where(xp.isnan(values), 0.0, xp.abs(values)))
        check_representable(copy_to_host(largest), problem.dtype)
    return Factors(short, values, long), diagnostics


def order_components(problem: Problem, factors: Factors) -> Factors:
    """Return eigenpairs in ascending order, and singular triplets as they are."""
    xp = get_namespace(factors.values)
    return Factors(*(xp.flip(x, axis=1) for x in factors)) if problem.is_hermitian else factors


def _symmetrize(matrices: Any, tolerance: float, round_off: float) -> tuple[Any, Any]:
    """Return the Hermitian parts, and which matrices have no skew part that counts."""
    xp = get_namespace(matrices)

    def get_magnitude(x: Any) -> Any:
        return xp.abs(x.real) + xp.abs(x.imag) if is_complex(x) else xp.abs(x)

    skew = (conjugate_transpose(matrices) - matrices) / 2
    row_max = xp.max(get_magnitude(matrices), axis=2, keepdims=True)
    roots, largest = xp.sqrt(row_max), xp.max(row_max, axis=1, keepdims=True)
    limits = xp.maximum(tolerance * roots * roots.mT, round_off * largest)
    return matrices + skew, xp.all(get_magnitude(skew) <= limits, axis=(1, 2), keepdims=True)


def _count_matrices(mask: Any) -> int:
    return int(mask.sum()) if is_readable(mask) else 0


def build_solution(
    problem: Problem, factors: Factors, diagnostics: Diagnostics | None, info: ExecutionInfo
) -> Solution:
    """Truncate, cast and reshape a flat batch of factors. Eigenpairs are in ascending order."""
    xp, options = get_namespace(factors.values), problem.options
    count = options.k
    if options.energy is not None:
        count = options.count_components(np.nan_to_num(copy_to_host(factors.values)))
    if count is not None:
        retained = slice(-count, None) if problem.is_hermitian else slice(count)
        factors = Factors(*(field[:, retained] for field in factors))
        diagnostics = diagnostics and diagnostics[:, :count]

    if factors.values.dtype.itemsize != np.finfo(problem.dtype).dtype.itemsize:
        dtype, real_dtype = getattr(xp, problem.dtype.name), xp.float32
        factors = Factors(*map(xp.astype, factors, (dtype, real_dtype, dtype)))
        if diagnostics:
            diagnostics.margin = xp.astype(diagnostics.margin, real_dtype)
    if len(problem.shape) != 3:
        factors = factors.unflatten_batch(problem.shape[:-2])
        diagnostics = diagnostics and reshape_diagnostics(diagnostics, factors.values.shape)
    if problem.operation == "svd":
        return Solution(*factors.to_svd(is_wide(problem.shape)), None, diagnostics, info)
    U = factors.short_vectors.mT if problem.operation == "eigh" else None
    Vh = factors.short_vectors if problem.operation == "right_vectors" else None
    return Solution(U, factors.values, Vh, None, diagnostics, info)
