"""Derivatives of the factors that ``svd``, ``eigh`` and ``canonicalize`` return."""

import math
from typing import Any, NamedTuple

from steadysvd._core.results import DATA, KIND_MASK
from steadysvd._core.tolerances import PIVOT_THRESHOLD
from steadysvd._linalg.derivatives import checks
from steadysvd._linalg.derivatives.common import (
    Groups,
    adjoint,
    compute_column_norms,
    compute_differences,
    compute_sums,
    concatenate,
    embed_diagonal,
    fill_missing,
    find_groups,
    get_epsilon,
    invert_unless,
    matmul,
    may_be_true,
    pad_components,
    reject_derivative,
    reject_where,
    stop_gradient,
    take_columns,
)
from steadysvd._utils.namespace import conjugate, create_indices, get_namespace, is_complex

_SVD_MESSAGE = (
    "singular values repeat or are zero, and there U, S and Vh do not determine the gradient of "
    "this loss. For a product of the factors use .reconstruct(), low_rank, shrink, polar or pinv, "
    "and for the values alone use svdvals. A loss that depends on the basis of a repeated value's "
    "vectors, or on that of null vectors or the extra ones of full_matrices=True, is not supported"
)
_EIGH_MESSAGE = (
    "eigenvalues repeat, and there the eigenpairs do not determine the gradient of this loss. For "
    "a function of the matrix use apply_matrix_function, and for the values alone use eigvalsh. "
    "A loss that depends on the basis of a repeated eigenvalue's vectors has no derivative"
)


class Sides(NamedTuple):
    """Factors as columns, the shorter vectors first: ``V, S, U``, or ``U, S, V`` if wide."""

    short_vectors: Any
    values: Any
    long_vectors: Any

    @classmethod
    def from_svd(cls, U: Any, S: Any, Vh: Any, is_wide: bool) -> "Sides":
        V = None if Vh is None else adjoint(Vh)
        return cls(U, S, V) if is_wide else cls(V, S, U)

    def to_svd(self, is_wide: bool) -> tuple[Any, Any, Any]:
        short, values, long = self
        U, V = (short, long) if is_wide else (long, short)
        return U, values, None if V is None else adjoint(V)


def compute_values_vjp(U: Any, S: Any, Vh: Any, flags: Any, grad_S: Any, is_checked: bool) -> Any:
    """Return a matrix's gradient from that of some of its singular values alone."""
    count = S.shape[-1]
    if is_checked and count > 1:
        grad_S = _reject_derivative_at_ties(grad_S, S, flags, is_signed=False)
    return matmul(U[..., :count] * grad_S[..., None, :], Vh[..., :count, :])


def _reject_derivative_at_ties(grad_values: Any, values: Any, flags: Any, is_signed: bool) -> Any:
    """A gradient ``U f(S) Vh`` is a product of the factors, whose own derivative ties hide."""
    is_repeated = find_groups(values, flags, is_signed).is_repeated
    return reject_derivative(grad_values, get_namespace(values).any(is_repeated, axis=-1))


def compute_svd_vjp(factors: Sides, flags: Any, cotangents: Sides, is_checked: bool) -> Any:
    """Return a tall or square matrix's gradient from those of all its factors, thin or full."""
    (V, S, U), (grad_V, grad_S, grad_U) = factors, cotangents
    xp, count, groups = get_namespace(S), S.shape[-1], find_groups(S, flags)
    is_degenerate = xp.any(groups.is_repeated | find_kinks(factors, groups), axis=-1)
    if is_checked and (is_undefined := _find_undefined(factors, groups, cotangents)) is not None:
        S = reject_where(S, is_undefined, _SVD_MESSAGE)  # a NaN here reaches every entry
    S = reject_derivative(S, is_degenerate)
    if U.shape[-1] > count:
        is_extra = create_indices(U.shape[-1], U) >= count
        grad_U = None if grad_U is None else _pull_completion(U, grad_U, is_extra)[..., :count]
        U = U[..., :count]
    if is_complex(U):
        grads = [fill_missing(grad_V, V), fill_missing(grad_U, U)]
        grad_V, grad_U = _pull_phase_rule([V, U], grads, groups, flags & KIND_MASK == DATA)

    left = 0 if grad_U is None else matmul(adjoint(U), grad_U)
    right = 0 if grad_V is None else matmul(adjoint(V), grad_V)
    norms = sum(compute_column_norms(grad) for grad in (grad_U, grad_V) if grad is not None)
    gaps, sums, opposed = compute_differences(S), compute_sums(S), left - right
    core = _remove_round_off(left + right, norms) * invert_unless(groups.is_tied, 2 * gaps)
    core = core + (opposed - adjoint(opposed)) * invert_unless(sums == 0, 2 * sums)
    if grad_S is not None:
        core = core + embed_diagonal(grad_S)
    if U.shape[-2] > count and grad_U is not None:
        inverses = invert_unless(groups.is_null, S)[..., None, :]
        product = matmul(U, core - left * inverses) + grad_U * inverses
    else:
        product = matmul(U, core)
    return matmul(product, adjoint(V))


def find_kinks(factors: Sides, groups: Groups) -> Any:
    """Return the null components, except a real square matrix's only one, which is ``abs(x)``."""
    short, values, long = factors
    if is_complex(short) or long.shape[-2] > values.shape[-1]:
        return groups.is_null
    return groups.is_null & (get_namespace(values).sum(groups.is_null, axis=-1, keepdims=True) > 1)


def _find_undefined(factors: Sides, groups: Groups, cotangents: Sides) -> Any:
    """Return the matrices whose gradient is undetermined, or None if there is none to test."""
    xp, count, masks = get_namespace(factors.values), factors.values.shape[-1], []
    pairs = [
        pair for pair in zip(factors[::2], cotangents[::2], strict=True) if pair[1] is not None
    ]
    has_nulls = may_be_true(groups.is_null)
    for side, grad in pairs:
        if has_nulls or side.shape[-1] > count:
            is_free = ~pad_components(~groups.is_null, side.shape[-1])
            masks.append(checks.find_undefined_on_null_vectors(side, grad, is_free))
    if has_nulls and pairs and cotangents.values is not None:
        masks.append(xp.any(find_kinks(factors, groups) & (cotangents.values != 0), axis=-1))
    if pairs and may_be_true(groups.is_repeated):
        inner = sum(
            matmul(adjoint(side[..., :count]), take_columns(grad, count)) for side, grad in pairs
        )
        norms = sum(compute_column_norms(take_columns(grad, count)) for _, grad in pairs)
        masks.append(checks.find_undefined_at_ties(inner, norms, cotangents.values, groups))
    return xp.any(xp.stack(masks), axis=0) if masks else None


def check_svd_tangent(factors: Sides, flags: Any, direction: Any) -> Any:
    """Return the singular values whose tangent, beside those of the vectors, would mislead."""
    (V, S, U), groups = factors, find_groups(factors.values, flags)
    is_kink = find_kinks(factors, groups)
    if not may_be_true(groups.is_repeated | is_kink):
        return groups.is_repeated
    U, image = U[..., : S.shape[-1]], matmul(direction, V)
    inner, norms = matmul(adjoint(U), image), compute_column_norms(image)
    is_raised = is_kink & checks.find_raised_nulls(U, image, groups)
    return checks.find_split_values(inner, norms, groups) | is_raised


def find_eigenvalue_groups(w: Any, flags: Any) -> Groups:
    """Return the groups of ascending eigenvalues, whose flags are in descending order."""
    xp = get_namespace(w)
    return Groups(*(xp.flip(x, axis=-1) for x in find_groups(xp.flip(w, axis=-1), flags, True)))


def compute_eigh_vjp(
    w: Any, X: Any, flags: Any, grad_w: Any, grad_X: Any, is_generalized: bool, is_checked: bool
) -> list[Any]:
    """Return the gradient of ``a``, and of ``b`` if there is one, from those of the eigenpairs.

    Unless ``grad_X`` is None, it needs all the eigenpairs.
    """
    xp = get_namespace(w)
    if grad_X is None:
        if is_checked and w.shape[-1] > 1:
            grad_w = _reject_derivative_at_ties(grad_w, xp.flip(w, axis=-1), flags, is_signed=True)
        weights = [grad_w, -grad_w * w] if is_generalized else [grad_w]
        return [matmul(X * weight[..., None, :], adjoint(X)) for weight in weights]

    groups, is_undefined = find_eigenvalue_groups(w, flags), None
    lengths = compute_column_norms(X) if is_generalized else xp.ones_like(w)
    norms = compute_column_norms(grad_X) * lengths
    if is_checked and may_be_true(groups.is_repeated):
        inner = matmul(adjoint(X), grad_X)
        is_undefined = checks.find_undefined_at_ties(inner, norms, grad_w, groups)
    w = reject_derivative(w, xp.any(groups.is_repeated, axis=-1))
    if is_complex(X):
        # The flags of a generalised problem describe the reduced problem's vectors.
        is_data = None if is_generalized else xp.flip(flags, axis=-1) & KIND_MASK == DATA
        lengths = lengths[..., None, :]
        grad_X = _pull_phase_rule([X / lengths], [grad_X * lengths], groups, is_data)[0] / lengths

    inner = matmul(adjoint(X), grad_X)
    core = _remove_round_off(inner, norms) * invert_unless(
        groups.is_tied, 2 * compute_differences(w)
    )
    cores = [core if grad_w is None else core + embed_diagonal(grad_w)]
    if is_generalized:
        cores.append(cores[0] * compute_sums(w / -2) - (inner + adjoint(inner)) / 4)
    gradients = [matmul(matmul(X, core), adjoint(X)) for core in cores]
    if is_undefined is None:
        return gradients
    return [reject_where(gradient, is_undefined, _EIGH_MESSAGE) for gradient in gradients]


def compute_canonicalize_vjp(
    inputs: Sides, outputs: Sides, flags: Any, cotangents: Sides, is_checked: bool
) -> Sides:
    """Return the gradients of a solver's factors from those of the canonical ones.

    Apart from the phase rule, the canonical vectors count as a fixed mixture of the given ones.
    """
    short, values, long = outputs
    xp, count, groups = get_namespace(values), values.shape[-1], find_groups(values, flags)
    ranks = xp.argsort(xp.argsort(-inputs.values, axis=-1, stable=True), axis=-1)
    grad_values = cotangents.values
    if grad_values is not None:
        grad_values = xp.take_along_axis(xp.where(groups.is_null, 0.0, grad_values), ranks, axis=-1)
    if cotangents.short_vectors is None and cotangents.long_vectors is None:
        return Sides(None, grad_values, None)

    is_undefined = _find_undefined(outputs, groups, cotangents) if is_checked else None
    is_input_null = xp.take_along_axis(groups.is_null, ranks, axis=-1)
    span = xp.where(is_input_null[..., None, :], 0.0, inputs.short_vectors)
    mixture = matmul(adjoint(span), xp.where(groups.is_null[..., None, :], 0.0, short))
    mixture = 2 * mixture - matmul(adjoint(span), matmul(span, mixture))  # span may be rounded
    grads = [*map(fill_missing, cotangents[::2], (short, long))]
    if is_complex(short):
        sides, leading = [short, long[..., :count]], [grads[0], take_columns(grads[1], count)]
        grads[0], rotated = _pull_phase_rule(sides, leading, groups, flags & KIND_MASK == DATA)
        grads[1] = concatenate([rotated, grads[1][..., count:]], -1)
    for index, side in enumerate((short, long)):
        is_free = ~pad_components(~groups.is_null, side.shape[-1])
        grad = matmul(
            take_columns(_pull_completion(side, grads[index], is_free), count), adjoint(mixture)
        )
        grad = grad if is_undefined is None else reject_where(grad, is_undefined, _SVD_MESSAGE)
        grads[index] = pad_components(grad, side.shape[-1])
    return Sides(grads[0], grad_values, grads[1])


def _pull_completion(side: Any, grad: Any, is_free: Any) -> Any:
    """Pass the gradient of the free columns, which only stay orthogonal, on to the others."""
    xp, is_free = get_namespace(side), is_free[..., None, :]
    free_part = xp.where(is_free, grad, 0.0)
    return xp.where(is_free, 0.0, grad - matmul(side, matmul(adjoint(free_part), side)))


def _pull_phase_rule(sides: list[Any], grads: list[Any], groups: Groups, is_data: Any) -> list[Any]:
    """Add the gradient of the phase rule, after which none is left along ``1j * sides``.

    The rule keeps one *anchor* of each single component real and positive: the sum of its scores
    where ``is_data``, or else the score of its vector in ``sides[0]``, or else that vector's pivot.
    """
    short, xp = sides[0], get_namespace(sides[0])
    moduli = [xp.abs(side) for side in sides]
    scores = [xp.sum(side * x, axis=-2) for side, x in zip(sides, moduli, strict=True)]
    weights = stop_gradient(moduli[0]) ** 2
    is_eligible = weights >= PIVOT_THRESHOLD * xp.max(weights, axis=-2, keepdims=True)
    is_pivot = is_eligible & (xp.cumulative_sum(xp.astype(is_eligible, xp.int32), axis=-2) == 1)
    pivots = xp.sum(xp.where(is_pivot, short.real, 0.0), axis=-2)

    noise = max(1e-8, 100 * get_epsilon(pivots))
    is_scored = (scores[0].real > noise) & (xp.abs(scores[0].imag) <= noise)
    is_data = is_scored if is_data is None else is_data
    is_scored = is_scored | is_data
    anchors = xp.where(is_data, sum(scores).real, xp.where(is_scored, scores[0].real, pivots))
    spins = sum(xp.sum(conjugate(x) * g, axis=-2).imag for x, g in zip(sides, grads, strict=True))
    rate = spins * invert_unless(groups.is_null | groups.is_repeated | (anchors == 0), anchors)

    # The gradient of the anchor's imaginary part, which a rotation of the phase must cancel.
    slopes = [
        1j * modulus + side * (side.imag * invert_unless(modulus == 0, modulus))
        for side, modulus in zip(sides, moduli, strict=True)
    ]
    slopes[0] = xp.where(is_scored[..., None, :], slopes[0], 1j * xp.astype(is_pivot, short.dtype))
    rates = [rate, xp.where(is_data, rate, 0.0)]
    return [g - r[..., None, :] * slope for g, r, slope in zip(grads, rates, slopes, strict=False)]


def _remove_round_off(inner: Any, norms: Any) -> Any:
    """Return ``inner - adjoint(inner)``, less the entries that are only round-off.

    It vanishes between vectors whose basis the loss ignores, where a narrow gap would magnify
    the error. The subtraction leaves the derivative of those entries unchanged.
    """
    xp, skew = get_namespace(inner), inner - adjoint(inner)
    constant = stop_gradient(skew)
    is_round_off = xp.abs(constant) <= get_epsilon(norms) * compute_sums(norms)
    return skew - xp.where(is_round_off, constant, 0.0)


def replace_with_nan(tangent: Any, is_invalid: Any) -> Any:
    return get_namespace(tangent).where(is_invalid, math.nan, tangent)
