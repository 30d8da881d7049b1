"""Derivatives of the pseudoinverse, least squares, the polar factors and matrix functions.

No formula divides by the gap between two values that it treats alike, so all are exact at ties.
"""

import math
from collections.abc import Callable
from typing import Any

from array_api_compat import is_jax_array

from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._linalg.derivatives.common import (
    adjoint,
    compute_differences,
    compute_sums,
    create_diagonal_mask,
    embed_diagonal,
    fill_missing,
    get_diagonal,
    get_epsilon,
    invert_unless,
    matmul,
    reject_derivative,
    reject_where,
    stop_gradient,
)
from steadysvd._linalg.derivatives.factors import Sides, compute_eigh_vjp, compute_svd_vjp
from steadysvd._pipeline.formulas import evaluate_named_function, invert_values
from steadysvd._utils.namespace import abs_squared, conjugate, get_namespace, is_complex

#: A sum or a gap of values is zero within this many epsilons.
_ROUND_OFF_EPSILONS = 16
#: A second derivative that passes through the factors loses the digits of a relative gap. It is
#: rejected under this power of epsilon.
_MIN_GAP_EXPONENT = 2 / 3

_SPLIT_MESSAGE = "rtol splits a repeated singular value, where the result is discontinuous"
_SINGULAR_MESSAGE = (
    "a is singular, where {} has no derivative: add a multiple of the identity, or for a rotation "
    "use orthogonal_procrustes(proper=True)"
)
_AMBIGUOUS_MESSAGE = (
    "several matrices R fit equally well, so R has no derivative: the points are collinear, or "
    "symmetric about an axis and reflected"
)


def compute_pinv_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    _, rtol, _, *factors = saved
    grad_inverse, *factor_cotangents = cotangents
    terms = [_pull_factors(factors, factor_cotangents)]
    if grad_inverse is not None:
        terms.append(_pull_inverse(factors, rtol, adjoint(grad_inverse)))
    return _add_terms(terms), None


def compute_lstsq_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    _, b, rtol, x, _, _, S, U, Vh = saved
    grad_x, grad_residuals, _, grad_S, grad_U, grad_Vh = cotangents
    xp, inverses, factors = get_namespace(S), invert_values(S, rtol), (U, S, Vh)
    a_terms, b_terms = [_pull_factors(factors, (grad_U, grad_S, grad_Vh))], []
    if grad_residuals is not None:
        is_dropped = (inverses == 0)[..., None]
        residual = b - matmul(U, xp.where(is_dropped, 0.0, matmul(adjoint(U), b)))
        grad = 2 * residual * grad_residuals[..., None, :]
        a_terms.append(-matmul(grad, adjoint(x)))
        b_terms.append(grad)
        # The residual is orthogonal to the retained components, but not to those that rtol drops.
        coordinates = xp.where(is_dropped, S[..., None] * matmul(adjoint(U), grad), 0.0)
        grad_x = fill_missing(grad_x, x) - matmul(adjoint(Vh), coordinates)
    if grad_x is not None:
        a_terms.append(_pull_inverse(factors, rtol, matmul(b, adjoint(grad_x))))
        b_terms.append(matmul(U, inverses[..., None] * matmul(Vh, grad_x)))
    return _add_terms(a_terms), _add_terms(b_terms), None


def _add_terms(terms: list[Any]) -> Any:
    terms = [term for term in terms if term is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _get_sides(factors: Arrays) -> tuple[Sides, bool]:
    """Return factors as columns, with zeros for the long null vectors, which are arbitrary."""
    U, S, Vh = factors
    is_wide = U.shape[-2] < Vh.shape[-1]
    short, _, long = Sides.from_svd(U, S, Vh, is_wide)
    return Sides(short, S, get_namespace(S).where(S[..., None, :] == 0, 0.0, long)), is_wide


def _pull_inverse(factors: Arrays, rtol: Any, grad: Any) -> Any:
    """Return the gradient of ``a``, given that of the adjoint of its pseudoinverse."""
    (V, S, U), is_wide = _get_sides(factors)
    xp, grad = get_namespace(S), adjoint(grad) if is_wide else grad
    S = _reject_derivative_near_ties(S, S == 0)
    inverses = invert_values(S, rtol)
    is_retained = inverses > 0
    is_mixed = is_retained[..., :, None] != is_retained[..., None, :]
    # For one retained and one dropped value: the inverse of the first, and their ratio.
    sums = xp.where(is_mixed, compute_sums(inverses), 0.0)
    ratios = sums * compute_sums(xp.where(is_retained, 0.0, S))
    is_split = ratios >= 1 - _ROUND_OFF_EPSILONS * get_epsilon(S)
    grad = reject_where(grad, xp.any(is_split, axis=(-2, -1)), _SPLIT_MESSAGE)
    direct = sums**2 * invert_unless(is_split, 1 - ratios**2)
    transposed = direct * ratios - inverses[..., :, None] * inverses[..., None, :]

    image = matmul(grad, V)
    inner = matmul(adjoint(U), image)
    outside = image - matmul(U, inner)
    if U.shape[-2] == S.shape[-1]:  # at full rank that difference is only round-off
        outside = xp.where(S[..., -1:, None] == 0, outside, 0.0)
    product = matmul(U, inner * direct + adjoint(inner) * transposed)
    gradient = matmul(product + outside * inverses[..., None, :] ** 2, adjoint(V))
    return adjoint(gradient) if is_wide else gradient


def _pull_factors(factors: Arrays, cotangents: Arrays) -> Any:
    """Return the gradient through saved factors, which a second derivative gives cotangents."""
    if all(x is None for x in cotangents):
        return None
    sides, is_wide = _get_sides(factors)
    grad_U, grad_S, grad_Vh = map(fill_missing, cotangents, factors)
    filled = Sides.from_svd(grad_U, grad_S, grad_Vh, is_wide)
    gradient = compute_svd_vjp(sides, _create_flags(sides.values), filled, is_checked=False)
    return adjoint(gradient) if is_wide else gradient


def _create_flags(values: Any) -> Any:
    xp = get_namespace(values)
    return xp.zeros_like(values, dtype=xp.int8)


def _reject_derivative_near_ties(values: Any, is_invalid: Any, unit: Any = None) -> Any:
    """Return ``values``, whose own derivative is rejected where gaps are narrow for ``unit``."""
    xp, constants = get_namespace(values), stop_gradient(values)
    limits = get_epsilon(values) ** _MIN_GAP_EXPONENT * (
        constants[..., 1:] if unit is None else unit
    )
    is_narrow = xp.abs(constants[..., 1:] - constants[..., :-1]) <= limits
    return reject_derivative(values, xp.any(is_narrow, axis=-1) | xp.any(is_invalid, axis=-1))


def compute_polar_vjp(saved: Arrays, cotangents: Arrays, is_left: bool) -> Arrays:
    a, Q, _, S, V = saved
    grad_Q, grad_P, *_ = cotangents
    xp, (m, n) = get_namespace(S), a.shape[-2:]
    gradient = None
    if grad_P is not None:  # P is the Hermitian part of A Q^H, or of Q^H A
        grad_P = _get_hermitian_part(grad_P)
        gradient, through_Q = (matmul(grad_P, x) if is_left else matmul(x, grad_P) for x in (Q, a))
        grad_Q = _add_terms([grad_Q, through_Q])
    if grad_Q is None:
        return (None,)
    if m < n:
        a, Q, grad_Q = map(adjoint, (a, Q, grad_Q))
    H, eigenpairs = matmul(adjoint(Q), a), (stop_gradient(S), stop_gradient(V))
    inner = matmul(adjoint(Q), grad_Q)
    product = matmul(Q, _SOLVE_SYLVESTER(H, inner, *eigenpairs, False)[0])
    if m != n:
        product = product + matmul(grad_Q - matmul(Q, inner), _INVERT(H, *eigenpairs)[0])
    gradient = _add_terms([gradient, adjoint(product) if m < n else product])
    return (reject_where(gradient, xp.any(S == 0, axis=-1), _SINGULAR_MESSAGE.format("polar")),)


def compute_procrustes_vjp(saved: Arrays, cotangents: Arrays, is_proper: bool) -> Arrays:
    a, b, weights, R, _, w, V = saved
    grad_R, grad_scale, *_ = cotangents
    xp, w, V = get_namespace(w), stop_gradient(w), stop_gradient(V)
    terms = [] if grad_scale is None else [R * grad_scale[..., None, None]]
    if grad_R is not None:
        H = matmul(adjoint(R), matmul(adjoint(a), weights * b))
        is_traceless = is_proper and is_complex(R)
        (generator,) = _SOLVE_SYLVESTER(H, matmul(adjoint(R), grad_R), w, V, is_traceless)
        # Only a complex R without the constraint can change the phase of a single vector.
        is_rigid = create_diagonal_mask(w) & (is_proper or not is_complex(R))
        is_free = compute_sums(w) <= _ROUND_OFF_EPSILONS * get_epsilon(w) * w[..., :1, None]
        is_ambiguous = xp.any(is_free & ~is_rigid, axis=(-2, -1))
        terms.append(reject_where(matmul(R, generator), is_ambiguous, _AMBIGUOUS_MESSAGE))
    if (grad := _add_terms(terms)) is None:
        return None, None, None
    image = matmul(a, grad)
    grad_weights = xp.sum(conjugate(image) * b, axis=-1, keepdims=True).real
    return weights * matmul(b, adjoint(grad)), weights * image, grad_weights


def _get_hermitian_part(x: Any) -> Any:
    return (x + adjoint(x)) / 2


def _solve_sylvester(H: Any, C: Any, w: Any, V: Any, is_traceless: bool) -> Arrays:
    """Solve ``H X + X H = C - C^H``, given the eigenpairs of the Hermitian part of ``H``.

    If ``is_traceless``, a multiple of the identity is added to the right side to make it so.
    """
    xp, inner = get_namespace(w), matmul(adjoint(V), matmul(C, V))
    skew, sums = inner - adjoint(inner), compute_sums(w)
    core = skew * invert_unless(sums == 0, sums)
    if is_traceless:
        # The last eigenvalue may be 0, so the constraint gives its entry.
        diagonal, inverses = get_diagonal(skew), invert_unless(w[..., :-1] == 0, w[..., :-1])
        ratios = w[..., -1:] * inverses
        shift = diagonal[..., -1:] + xp.sum(diagonal[..., :-1] * ratios, axis=-1, keepdims=True)
        shift = shift / (1 + xp.sum(ratios, axis=-1, keepdims=True))
        leading = (diagonal[..., :-1] - shift) * inverses / 2
        diagonal = xp.concat([leading, -xp.sum(leading, axis=-1, keepdims=True)], axis=-1)
        core = xp.where(create_diagonal_mask(w), embed_diagonal(diagonal), core)
    return (matmul(V, matmul(core, adjoint(V))),)


def _compute_sylvester_vjp(saved: Arrays, cotangents: Arrays, is_traceless: bool) -> Arrays:
    H, _, w, V, X = saved
    (grad,) = _SOLVE_SYLVESTER(H, cotangents[0], w, V, is_traceless)
    return _get_hermitian_part(matmul(grad, X)), grad, None, None


def _compute_inverse_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    inverse = saved[-1]
    return -_get_hermitian_part(matmul(inverse, matmul(cotangents[0], inverse))), None, None


# The derivatives of these two are in terms of themselves, so the polar factors have exact
# derivatives of every order at ties, with no further decomposition.
_SOLVE_SYLVESTER = Primitive(
    "solve_sylvester",
    "(Tensor H, Tensor C, Tensor w, Tensor V, bool is_traceless) -> Tensor",
    lambda H, *_: [ArraySpec(H.shape)],
    compute_on_device=_solve_sylvester,
    vjp=_compute_sylvester_vjp,
)
_INVERT = Primitive(
    "invert_hermitian",
    "(Tensor H, Tensor w, Tensor V) -> Tensor",
    lambda H, *_: [ArraySpec(H.shape)],
    compute_on_device=lambda H, w, V: [
        matmul(V * invert_unless(w == 0, w)[..., None, :], adjoint(V))
    ],
    vjp=_compute_inverse_vjp,
)


def compute_named_function_vjp(saved: Arrays, cotangents: Arrays, name: str) -> Arrays:
    _, _, w, V = saved
    grad, *eigenpair_cotangents = cotangents
    terms = list(compute_eigenpairs_vjp((w, V), eigenpair_cotangents))
    if grad is not None:
        xp = get_namespace(w)
        if name == "sqrt":
            grad = reject_where(grad, xp.any(w == 0, axis=-1), _SINGULAR_MESSAGE.format(name))
        w = _reject_derivative_near_ties(w, w[..., :0] == 0, 1.0 if name == "exp" else None)
        inner = matmul(adjoint(V), matmul(grad, V))
        terms.append(_pull_divided_differences(V, inner, _compute_divided_differences(name, w)))
    return (_add_terms(terms),)


def compute_eigenpairs_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    """Return the gradient of a loss that is known not to depend on the basis."""
    (w, V), (grad_w, grad_V) = saved[-2:], cotangents
    if grad_w is None and grad_V is None:
        return (None,)
    gradient = compute_eigh_vjp(w, V, _create_flags(w), grad_w, grad_V, False, False)[0]
    return (_get_hermitian_part(gradient),)


def _pull_divided_differences(V: Any, inner: Any, differences: Any) -> Any:
    return matmul(V, matmul(_get_hermitian_part(inner * conjugate(differences)), adjoint(V)))


def _compute_divided_differences(name: str, w: Any) -> Any:
    """Return ``(f(w[j]) - f(w[i])) / (w[j] - w[i])`` without cancellation, and ``f'`` at ties."""
    xp, values = get_namespace(w), evaluate_named_function(name, w)
    if name == "sqrt":
        return 1 / compute_sums(values)
    if name == "inverse_sqrt":
        return -values[..., :, None] * values[..., None, :] / compute_sums(1 / values)
    gaps, rows, columns = xp.abs(compute_differences(w)), w[..., :, None], w[..., None, :]
    if name == "log":
        scale = 1 / xp.minimum(rows, columns)
        x, function = gaps * scale, xp.log1p
    else:
        scale = xp.exp(xp.maximum(rows, columns))
        x, function = -gaps, xp.expm1
    x = xp.where(is_tied := x == 0, 1.0, x)
    return scale * xp.where(is_tied, 1.0, function(x) / x)


def compute_slopes(function: Callable[[Any], Any], w: Any) -> Any:
    """Return the derivative of an elementwise function at each entry of ``w``, as a constant."""
    if is_jax_array(w):
        from jax import vjp
    else:
        from torch.func import vjp

    values, pull_back = vjp(function, stop_gradient(w))
    ones = get_namespace(w).ones_like(values)
    (slopes,) = pull_back(ones)
    if is_complex(values):  # JAX's cotangents are the conjugates of torch's
        slopes = slopes + 1j * pull_back(ones * (-1j if is_jax_array(w) else 1j))[0]
    return stop_gradient(slopes)


def compute_composition_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    """Return the gradients of ``a`` and of ``values``, given that of ``V diag(values) V^H``.

    The first covers only the movement of the vectors: that of ``w`` passes through ``values``.
    """
    V, values, _, w, slopes, _ = saved
    xp, epsilon = get_namespace(w), get_epsilon(w)
    largest = xp.max(xp.abs(stop_gradient(w)), axis=-1, keepdims=True)
    w = _reject_derivative_near_ties(w, w[..., :0] == 0, largest)
    gaps, mean_slopes = compute_differences(w), compute_sums(slopes) / 2
    inverse_gaps = invert_unless(gaps == 0, gaps)
    quotients = compute_differences(values) * inverse_gaps
    # Where the two agree to the quotient's own round-off, the mean slope is the more accurate.
    errors = 2 * epsilon * compute_sums(xp.abs(values) + xp.abs(w * slopes)) * xp.abs(inverse_gaps)
    uses_slope = (gaps == 0) | (xp.abs(quotients - mean_slopes) <= errors)
    # The value of the mean slope, with the derivative of the quotient.
    differences = quotients + stop_gradient(xp.where(uses_slope, mean_slopes - quotients, 0.0))
    differences = xp.where(create_diagonal_mask(w), 0.0, differences)
    inner = matmul(adjoint(V), matmul(cotangents[0], V))
    return None, get_diagonal(inner), _pull_divided_differences(V, inner, differences), None, None


def compute_pivoted_basis_vjp(saved: Arrays, cotangents: Arrays) -> Arrays:
    """Add the gradient of the rule that the pivot rows of a basis ``N`` are lower triangular.

    The sum no longer depends on the basis, so the null vectors of ``svd`` can take it.
    """
    (N, is_pivoted, _), (grad,) = saved, cotangents
    xp = get_namespace(N)
    squares = xp.flip(abs_squared(stop_gradient(N)), axis=-1)
    weights = xp.flip(xp.cumulative_sum(squares, axis=-1), axis=-1)
    is_eligible = weights >= math.pi / 4 * xp.max(weights, axis=-2, keepdims=True)
    is_pivot = is_eligible & (xp.cumulative_sum(xp.astype(is_eligible, xp.int32), axis=-2) == 1)
    selector = xp.astype(is_pivot, N.dtype)
    inner = matmul(adjoint(N), grad)
    skew = inner - adjoint(inner)
    constraint = xp.triu(skew) - embed_diagonal(get_diagonal(skew)) / 2
    identity = xp.astype(create_diagonal_mask(inner), N.dtype)
    is_pivoted = is_pivoted[..., None, None]
    triangle = xp.where(is_pivoted, matmul(adjoint(N), selector), identity)
    total = grad - matmul(selector, xp.linalg.solve(triangle, constraint))
    # Its part inside the span has no effect, but round-off there would look like a dependence.
    for _ in range(2):
        total = total - matmul(N, matmul(adjoint(N), total))
    return xp.where(is_pivoted, total, grad), None
