"""The errors of a candidate: residuals, loss of orthogonality and the order of its values."""

from typing import NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.products import (
    MatrixProducts,
    compute_column_norms,
    compute_inner_products,
    multiply_batches,
)


class ComponentErrors(NamedTuple):
    """The errors of each component, relative to the largest value of its matrix.

    Attributes
    ----------
    residual
        The norm of the part of ``A v`` that is orthogonal to ``u``, or that of ``A^H u`` to ``v``.
    value_error
        ``abs(u^H A v - s)``.
    is_within_bounds
        Whether both are within their bounds. False for NaN.
    """

    residual: Array
    value_error: Array
    is_within_bounds: Array


def compute_component_errors(
    a: MatrixProducts, candidate: CandidateSVD, bounds: ErrorBounds
) -> ComponentErrors:
    count = candidate.component_count
    U, S, V = candidate.truncate_components(count)
    largest_value = candidate.largest_value
    divisor = np.where(largest_value > 0, largest_value, 1)
    m, n = candidate.matrix_shape
    # If one side is a complete basis, the product with it determines the matrix.
    if count == m < n:
        quotients, residual = _project_columns(a.apply_adjoint(U), V, divisor)
    else:
        quotients, residual = _project_columns(a.apply(V), U, divisor)
        if count < n:
            residual = np.maximum(residual, _project_columns(a.apply_adjoint(U), V, divisor)[1])
    value_error = abs(quotients - S / divisor)
    is_within_bounds = residual <= bounds.compute_residual_bound(S, largest_value) / divisor
    is_within_bounds &= value_error <= bounds.compute_value_bound(S, largest_value) / divisor
    return ComponentErrors(residual, value_error, is_within_bounds)


def _project_columns(images: Array, vectors: Array, divisor: Array) -> tuple[Array, Array]:
    """Project each of ``images / divisor`` on its vector; return coefficients and residuals."""
    images = images / divisor[:, None]
    squared_norms = np.maximum(compute_inner_products(vectors, vectors).real, 1e-30)
    quotients = compute_inner_products(vectors, images) / squared_norms
    images -= vectors * quotients[:, None]
    return quotients, compute_column_norms(images)


def compute_gram_errors(vectors: Array) -> Array:
    """Return ``abs(X^H X - I)``."""
    gram = multiply_batches(adjoint(vectors), vectors)
    np.einsum("sii->si", gram)[:] -= 1
    return abs(gram)


def compute_orthogonality_error(candidate: CandidateSVD) -> Array:
    """Return the largest Gram error of ``U`` and ``V``, for each matrix."""
    u_error = compute_gram_errors(candidate.U).max(axis=(1, 2), initial=0)
    return np.maximum(u_error, compute_gram_errors(candidate.V).max(axis=(1, 2), initial=0))


def find_unsorted_values(S: Array, bounds: ErrorBounds) -> Array:
    """Return a mask of the values that are negative or larger than their predecessor."""
    mask = S < 0
    mask[:, 1:] |= S[:, 1:] - S[:, :-1] > bounds.noise * abs(S[:, :1])
    return mask
