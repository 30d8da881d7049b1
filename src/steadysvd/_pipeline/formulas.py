"""The derived operations on flat batches, written once for NumPy, torch and JAX.

``fused.run_formula`` runs them. Each returns its results in double precision, followed by the
factors that its derivative needs.
"""

import math
from typing import Any

import numpy as np

from steadysvd._core.tolerances import (
    EIGENVALUE_NOISE_FACTOR,
    TAU,
    compute_thresholds,
    get_hermitian_tolerance,
    get_noise_epsilon,
)
from steadysvd._kernels.null_bases import compute_null_rows
from steadysvd._pipeline import fused
from steadysvd._pipeline.fused import multiply
from steadysvd._utils.arrays import as_kernel_array
from steadysvd._utils.control_flow import run_if_any
from steadysvd._utils.namespace import (
    abs_squared,
    conjugate_transpose,
    create_indices,
    get_namespace,
    is_complex,
    replace_zeros,
)

#: Halving the interval from 0 to pi this often reaches round-off.
_BISECTION_COUNT = 56


def invert_values(S: Any, rtol: Any) -> Any:
    """Return ``1 / S``, but 0 for values that are null or at most ``rtol`` times the largest.

    ``rtol`` is None, or has a 1 x 1 matrix for each matrix of the batch.
    """
    is_dropped = S == 0 if rtol is None else rtol[..., 0] * S[..., :1] >= S
    return 1 / get_namespace(S).where(is_dropped, math.inf, S)


def compute_pseudoinverse(a: Any, rtol: Any = None) -> tuple[Any, ...]:
    U, S, Vh = fused.decompose_svd(a, is_canonical=False)
    inverse = multiply(conjugate_transpose(Vh), invert_values(S, rtol), conjugate_transpose(U))
    return inverse, U, S, Vh


def compute_pseudoinverse_alone(a: Any, rtol: Any = None) -> tuple[Any, ...]:
    """Return only the pseudoinverse, which may then need no decomposition."""
    inverse = fused.invert_by_elimination(a, rtol)
    return compute_pseudoinverse(a, rtol)[:1] if inverse is None else (inverse,)


def solve_least_squares(a: Any, b: Any, rtol: Any = None) -> tuple[Any, ...]:
    """Return the solution, the sums of squared residuals, the rank and the singular values."""
    U, S, Vh = fused.decompose_svd(a, is_canonical=False)
    xp, b, inverse_values = get_namespace(S), fused.to_double(b), invert_values(S, rtol)
    is_retained = xp.sign(inverse_values)
    coordinates = multiply(conjugate_transpose(U), None, b)
    solution = multiply(conjugate_transpose(Vh), inverse_values, coordinates)
    squares = abs_squared(b - multiply(U, is_retained, coordinates))
    # `sum` over a short axis is several times slower in NumPy.
    rank = xp.astype(xp.einsum("bi->b", is_retained), xp.int64)
    return solution, xp.einsum("bij->bj", squares), rank, S, U, Vh


def compute_short_null_vectors(a: Any) -> tuple[Any, Any]:
    """Return ``S``, and a full ``Vh`` with only its null rows, for NumPy rows of a few entries."""
    _, S, Vh = fused.decompose_svd(a, is_canonical=False)
    return S, compute_null_rows(as_kernel_array(Vh, Vh.dtype), as_kernel_array(S, S.dtype))


def compute_polar_factors(a: Any, *, is_left: bool) -> tuple[Any, ...]:
    # The unitary factor of a singular matrix depends on the null vectors.
    U, S, Vh = fused.decompose_svd(a, is_canonical=True)
    vectors = U if is_left else conjugate_transpose(Vh)
    positive = multiply(vectors, S, conjugate_transpose(vectors))
    return (
        multiply(U, None, Vh),
        positive,
        S,
        U if a.shape[1] < a.shape[2] else conjugate_transpose(Vh),
    )


def fit_orthogonal(a: Any, b: Any, weights: Any = None, *, is_proper: bool) -> tuple[Any, ...]:
    """Return the ``R`` that maximises ``Re tr(R^H a^H diag(weights) b)``, and that maximum."""
    a, b, xp, divisors = fused.to_double(a), fused.to_double(b), get_namespace(a), 1.0
    if weights is not None:
        weights = xp.where(weights < 0, math.nan, fused.to_double(weights))
    covariance = _compute_cross_covariance(a, b, weights) if xp is np else None
    if not fused.has_safe_range(covariance):
        operands = [fused.normalize_range(x) for x in (a, b, weights) if x is not None]
        covariance = _compute_cross_covariance(*(x for x, _ in operands))
        divisors = math.prod(divisor for _, divisor in operands)
    row_count = max(a.shape[1:])
    U, S, Vh = fused.decompose_svd(covariance, is_canonical=True, row_count=row_count)

    phases, is_empty = None, 0 in S.shape
    if is_proper and is_complex(U) and not is_empty:
        phases = _distribute_phase(S, fused.compute_determinants(multiply(U, None, Vh)))
    elif not (is_complex(U) or is_empty):
        # If the last value is round-off, a rotation fits as well as a reflection, and is unique.
        noise = compute_thresholds(TAU, (row_count, a.shape[2])).noise
        may_flip = S[:, -1] <= (math.inf if is_proper else noise * S[:, 0])

        def flip_reflections(ones: Any) -> Any:
            is_reflection = fused.compute_determinants(multiply(U, None, Vh)) < 0
            is_flipped = (may_flip & is_reflection)[:, None]
            return xp.concat([ones[:, :-1], xp.where(is_flipped, -1.0, ones[:, -1:])], axis=1)

        phases = run_if_any(may_flip, flip_reflections, xp.ones_like(S))
    values = S if phases is None else S * phases.real
    if not isinstance(divisors, float):
        values = values * divisors[:, None]
    return multiply(U, phases, Vh), xp.einsum("bi->b", values), values, conjugate_transpose(Vh)


def _compute_cross_covariance(a: Any, b: Any, weights: Any = None) -> Any:
    return multiply(conjugate_transpose(a), None if weights is None else weights[..., 0], b)


def _distribute_phase(S: Any, determinants: Any) -> Any:
    """Return the phases that maximise ``Re sum(S * phases)`` and cancel ``determinants``.

    At the maximum ``S * sin(angles)`` is constant, and only the last angle may exceed ``pi / 2``.
    The sum of the angles is concave in the last one, which bisection therefore finds.
    """
    xp = get_namespace(S)
    target = xp.atan2(-determinants.imag, determinants.real)[:, None]
    ratios, is_last = S[:, -1:] / replace_zeros(S), create_indices(S.shape[1], S) == S.shape[1] - 1

    def compute_angles(last: Any) -> Any:
        return xp.where(is_last, last, xp.asin(ratios * xp.sin(last)))

    last = xp.zeros_like(target)
    for step in range(1, _BISECTION_COUNT):
        candidate = last + math.pi / 2**step
        is_short = xp.sum(compute_angles(candidate), axis=1, keepdims=True) < xp.abs(target)
        last = xp.where(is_short, candidate, last)
    angles = compute_angles(last) * xp.sign(target)
    return xp.cos(angles) + 1j * xp.sin(angles)


def apply_named_function(a: Any, *, name: str) -> tuple[Any, ...]:
    """Return ``sqrt``, ``inverse_sqrt``, ``log`` or ``exp`` of Hermitian matrices."""
    w, V = fused.decompose_hermitian(a)
    if name != "exp":
        w = zero_null_eigenvalues(a, w, V)
    return multiply(V, evaluate_named_function(name, w), conjugate_transpose(V)), w, V


def compose_from_eigenpairs(V: Any, values: Any) -> tuple[Any]:
    """Return ``V diag(values) V^H``, given ``values`` as columns."""
    V, values = fused.to_double(V), fused.to_double(values)
    return (multiply(V, values[..., 0], conjugate_transpose(V)),)


def evaluate_named_function(name: str, w: Any) -> Any:
    xp = get_namespace(w)
    return 1 / xp.sqrt(w) if name == "inverse_sqrt" else getattr(xp, name)(w)


def zero_null_eigenvalues(a: Any, w: Any, V: Any) -> Any:
    """Set eigenvalues of a positive semidefinite batch that are only round-off to exactly 0.

    A negative one may have half the digits of its scale, as a matrix's skew part may.
    """
    if 0 in w.shape:
        return w
    xp, dtype = get_namespace(w), fused.get_problem_dtype(a)
    _, rtol, noise = compute_thresholds(TAU, tuple(a.shape))
    noise, tolerance = min(EIGENVALUE_NOISE_FACTOR * noise, rtol), get_hermitian_tolerance(dtype)

    def apply_thresholds(w: Any) -> Any:
        scales, input_noise = fused.compute_eigenvalue_scales(a, w, V, get_noise_epsilon(dtype))
        units = scales * w[:, -1:]
        is_null = (-tolerance * units <= w) & (w <= xp.clip(input_noise, noise, None) * units)
        return xp.where(is_null, 0.0, w)

    return run_if_any(w[:, 0] <= tolerance * w[:, -1], apply_thresholds, w)
