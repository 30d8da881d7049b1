"""The derivative of a matrix that is reconstructed from some of its own components.

Where values repeat, the product is smooth although the vectors are not.
"""

from typing import Any

from steadysvd._linalg.derivatives.common import (
    adjoint,
    compute_differences,
    compute_sums,
    find_groups,
    get_diagonal,
    invert_unless,
    matmul,
    may_be_true,
    reject_derivative,
    reject_where,
)
from steadysvd._linalg.derivatives.factors import Sides, find_kinks
from steadysvd._utils.namespace import get_namespace

_SPLIT_MESSAGE = (
    "the rank splits a repeated singular value, where the truncated matrix is discontinuous: "
    "keep all of that value's components or none, or use shrink, which is continuous"
)


def compute_product_vjp(
    factors: Sides, flags: Any, is_retained: Any, shift: Any, grad: Any, is_continuous: bool
) -> tuple[Any, Any]:
    """Return the gradients of a tall or square matrix and of ``shift``.

    ``grad`` is that of ``U diag(is_retained * (S - shift)) V^H``. The divided differences
    between two retained values are in closed form, so that no gap is divided by.
    """
    V, S, U = factors
    xp, groups = get_namespace(S), find_groups(S, flags)
    is_tied = groups.is_tied
    if not is_continuous and may_be_true(groups.is_repeated):
        is_split = (
            is_tied & (is_retained & groups.is_repeated)[..., None] & ~is_retained[..., None, :]
        )
        grad = reject_where(grad, xp.any(xp.any(is_split, axis=-1), axis=-1), _SPLIT_MESSAGE)
    S = reject_derivative(S, xp.any(groups.is_repeated | find_kinks(factors, groups), axis=-1))

    weights = xp.where(is_retained, S - shift, 0.0)
    are_retained, sums = is_retained[..., None, :] & is_retained[..., :, None], compute_sums(S)
    inverse_sums = invert_unless(sums == 0, sums)
    slopes = compute_differences(weights) * invert_unless(is_tied, compute_differences(S))
    symmetric = xp.where(are_retained, 1.0, slopes)
    skew = xp.where(
        are_retained, 1 - 2 * shift[..., None] * inverse_sums, compute_sums(weights) * inverse_sums
    )

    image = matmul(grad, V)
    inner = matmul(adjoint(U), image)
    product = matmul(
        U, inner * ((symmetric + skew) / 2) + adjoint(inner) * ((symmetric - skew) / 2)
    )
    if U.shape[-2] > S.shape[-1]:
        ratios = xp.where(is_retained, 1 - shift * invert_unless(groups.is_null, S), 0.0)
        product = product + (image - matmul(U, inner)) * ratios[..., None, :]
    grad_weights = xp.where(is_retained, get_diagonal(inner).real, 0.0)
    return matmul(product, adjoint(V)), -xp.sum(grad_weights, axis=-1, keepdims=True)
