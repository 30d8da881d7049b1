"""Tests for the losses whose gradient the factors cannot give, at repeated or zero values.

Each returns a mask over the batch, or over the components.
"""

import math
from typing import Any

from steadysvd._linalg.derivatives.common import (
    Groups,
    adjoint,
    compute_column_norms,
    compute_differences,
    compute_sums,
    create_diagonal_mask,
    get_diagonal,
    get_epsilon,
    matmul,
    stop_gradient,
)
from steadysvd._utils.namespace import get_namespace

#: The round-off in an inner product of a vector and a cotangent, in epsilons of the cotangent.
_ROUND_OFF_EPSILONS = 64


def _compute_tolerances(norms: Any) -> Any:
    """Return the least inner product that counts: half the digits of each cotangent's norm."""
    xp, epsilon = get_namespace(norms), get_epsilon(norms)
    floor = _ROUND_OFF_EPSILONS * epsilon * xp.max(norms, axis=-1, keepdims=True)
    return math.sqrt(epsilon) * norms + floor


def find_undefined_at_ties(inner: Any, norms: Any, grad_values: Any, groups: Groups) -> Any:
    """Return the matrices whose gradient is undetermined inside a cluster.

    ``inner`` holds the inner products of the vectors with their cotangents, whose norms are
    ``norms``. Its skew part shows a loss that depends on the cluster's basis, which has no
    derivative. A loss of ``U f(S) Vh`` has one, but with a term ``f'(s) * inner[i, j] / f(s)``
    that no cotangent carries. If the loss reads the values, that term must be shown to vanish.
    """
    xp = get_namespace(inner)
    inner, tolerances = stop_gradient(inner), compute_sums(_compute_tolerances(norms))
    is_tied = groups.is_tied & groups.is_repeated[..., None]

    def exceeds_in_cluster(x: Any, limits: Any) -> Any:
        return xp.any(is_tied & (xp.abs(x) > limits), axis=-1)

    is_undefined = exceeds_in_cluster(inner - adjoint(inner), tolerances)
    if grad_values is not None:
        grad_values, epsilon = stop_gradient(grad_values), get_epsilon(norms)
        off_diagonal = xp.where(create_diagonal_mask(norms), 0.0, inner + adjoint(inner))
        is_mixed = exceeds_in_cluster(off_diagonal, tolerances)
        values_vary = exceeds_in_cluster(
            compute_differences(grad_values), math.sqrt(epsilon) * compute_sums(xp.abs(grad_values))
        )
        vectors_vary = exceeds_in_cluster(
            compute_differences(get_diagonal(inner).real),
            _ROUND_OFF_EPSILONS * epsilon * compute_sums(norms),
        )
        # The values' cotangents are f' / f times that diagonal, plus a constant. So f' is 0 if
        # only the diagonal varies, and f is 0, which hides the term, if only they do.
        has_no_vectors = xp.all(norms == 0, axis=-1, keepdims=True)
        is_hidden = (values_vary & ~vectors_vary) | (has_no_vectors & (grad_values != 0))
        is_coupled = is_mixed & (values_vary | ~vectors_vary)
        is_undefined = is_undefined | is_coupled | (is_hidden & groups.is_repeated)
    return xp.any(is_undefined, axis=-1)


def find_undefined_on_null_vectors(side: Any, grad: Any, is_free: Any) -> Any:
    """Return the matrices whose loss depends on the choice of the columns where ``is_free``."""
    xp = get_namespace(side)
    side, grad = stop_gradient(side), stop_gradient(grad)
    tolerances = _compute_tolerances(compute_column_norms(grad))
    grad = xp.where(is_free[..., None, :], grad, 0.0)
    inner = matmul(adjoint(side), grad)
    block = xp.where(is_free[..., None], inner, 0.0)
    is_undefined = xp.any(xp.abs(block - adjoint(block)) > compute_sums(tolerances), axis=-1)
    if side.shape[-2] > side.shape[-1]:  # the columns are only part of the null space
        is_undefined = is_undefined | (
            compute_column_norms(grad - matmul(side, inner)) > tolerances
        )
    return xp.any(is_undefined, axis=-1)


def find_split_values(inner: Any, norms: Any, groups: Groups) -> Any:
    """Return the repeated values that a direction splits along other vectors than the given ones.

    ``inner`` is the direction in the basis of the vectors, and ``norms`` its columns' norms.
    """
    xp = get_namespace(inner)
    is_pair = groups.is_tied & groups.is_repeated[..., None] & ~create_diagonal_mask(norms)
    limits = compute_sums(_compute_tolerances(norms))
    return xp.any(is_pair & (xp.abs(inner + adjoint(inner)) > limits), axis=-1)


def find_raised_nulls(left: Any, image: Any, groups: Groups) -> Any:
    """Return the null values that a direction raises. ``image`` is that direction times ``V``."""
    xp = get_namespace(image)
    span = xp.where(groups.is_null[..., None, :], 0.0, left)
    outside = compute_column_norms(image - matmul(span, matmul(adjoint(span), image)))
    is_raised = groups.is_null & (outside > _compute_tolerances(compute_column_norms(image)))
    return groups.is_null & xp.any(is_raised, axis=-1, keepdims=True)
