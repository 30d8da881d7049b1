"""``a x = w b x`` in array operations: with ``b = L L^H``, ``y = L^H x`` solves a standard one."""

import math
from typing import Any

from array_api_compat import is_jax_array

from steadysvd._convention.vectorized import compute_phase_corrections
from steadysvd._convention.vectorized_scales import get_largest_values
from steadysvd._core.problem import Plan
from steadysvd._core.results import CLUSTER
from steadysvd._pipeline import device_dense, hermitian
from steadysvd._utils.control_flow import is_readable
from steadysvd._utils.namespace import conjugate_transpose, copy_to_host, get_namespace


def solve(plan: Plan, a: Any, b: Any) -> device_dense.DeviceResult:
    """Solve a generalised problem. ``a`` and ``b`` broadcast to the problem's shape."""
    problem, xp = plan.problem, get_namespace(a)
    b = xp.astype(b, a.dtype, copy=False)
    (scaled_a, a_units), (scaled_b, b_units) = (
        device_dense.scale_batch(problem, x, name) for x, name in ((a, "a"), (b, "b"))
    )
    lower = _compute_cholesky(scaled_b)
    reduced = _solve_triangular(lower, conjugate_transpose(_solve_triangular(lower, scaled_a)))
    is_valid = xp.all(xp.isfinite(reduced), axis=(1, 2), keepdims=True)
    if is_readable(is_valid) and not xp.all(is_valid):
        raise hermitian.create_reduction_error(hermitian.symmetrize(copy_to_host(b), "b"))
    pivots, diagonal = (xp.real(xp.linalg.diagonal(x)) for x in (lower, scaled_b))
    if is_readable(is_valid) and xp.any(hermitian.is_small_pivot(pivots, diagonal, problem.dtype)):
        pair = copy_to_host(scaled_b), copy_to_host(lower)
        hermitian.check_nonsingular(*pair, problem.dtype, 0, problem.shape[:-2])
    reduced = xp.where(is_valid, reduced + conjugate_transpose(reduced), 0) / 2
    units = xp.where(is_valid[:, 0], a_units / b_units, math.nan)

    solved, scales, info = device_dense.compute_factors(plan, reduced)
    factors, diagnostics = device_dense.canonicalize(problem, solved, scales, units)
    if problem.has_vectors:
        x = _solve_triangular(conjugate_transpose(lower), factors.short_vectors.mT, upper=True).mT
        if diagnostics:
            gaps = _compute_gaps(solved.values, scales.components)[:, : x.shape[1]]
            unit_vectors = x / xp.linalg.vector_norm(x, axis=2, keepdims=True)
            phases = compute_phase_corrections(unit_vectors, gaps, diagnostics.tau)
            # A cluster keeps the basis that its y has.
            x = x * xp.where(diagnostics.codes == CLUSTER, 1, phases)[..., None]
        factors = factors._replace(short_vectors=x / xp.sqrt(b_units)[..., None])
    return device_dense.DeviceResult(
        device_dense.order_components(problem, factors), diagnostics, info
    )


def _compute_gaps(values: Any, scales: Any) -> Any:
    xp = get_namespace(values)
    ends = xp.ones_like(values[:, :1])
    steps = (values[:, :-1] - values[:, 1:]) / get_largest_values(values)
    gaps = xp.minimum(xp.concat([ends, steps], axis=1), xp.concat([steps, ends], axis=1))
    return xp.clip(gaps / scales, None, 1.0)


def _compute_cholesky(b: Any) -> Any:
    """Return the lower factors, with NaN for a matrix that is not positive definite."""
    xp = get_namespace(b)
    if is_jax_array(b):
        return xp.linalg.cholesky(b)
    lower, status = xp.linalg.cholesky_ex(b)
    return xp.where(status[:, None, None] == 0, lower, math.nan)


def _solve_triangular(triangle: Any, right_sides: Any, upper: bool = False) -> Any:
    """Solve by substitution, which the array API standard lacks."""
    if is_jax_array(triangle):
        from jax.scipy.linalg import solve_triangular

        return solve_triangular(triangle, right_sides, lower=not upper)
    return get_namespace(triangle).linalg.solve_triangular(triangle, right_sides, upper=upper)
