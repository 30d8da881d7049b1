"""Varimax rotation: quick fixed-point steps, and Jacobi sweeps, which cannot stop at a saddle."""

from collections.abc import Iterator

import numpy as np

from steadysvd._core.options import Options
from steadysvd._core.results import Diagnostics
from steadysvd._linalg.partial import compute_right_vectors
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.estimators.columns import compute_column_norms

#: A pair is optimal if the criterion's slope, relative to its size, is under this.
_SLOPE_TOLERANCE = 1e-13
#: The rotated vectors are accurate to about this. Closer variances and smaller scores are ties.
_TIE_TOLERANCE = 1e-9
_MAX_SWEEPS, _MAX_STEPS_PER_SWEEP = 1000, 1000


def rotate_by_varimax(
    axes: Array, values: Array, diagnostics: Diagnostics
) -> tuple[Array, Array, Diagnostics]:
    """Rotate the components that are not null, sort them by variance and orient each one.

    ``axes`` are orthonormal rows and stay so. ``values`` are the norms of their scores.
    """
    rank = int(np.count_nonzero(values))
    axes, values = axes.copy(), values.copy()
    diagnostics = Diagnostics(diagnostics.flags.copy(), diagnostics.margin.copy(), diagnostics.tau)
    if rank < 2:
        return axes, values, diagnostics
    rotated = _maximize_criterion(axes[:rank].copy())
    norms = compute_column_norms(values[:rank, None] * (axes[:rank] @ adjoint(rotated)))
    order = _sort_components(rotated, norms)
    oriented = compute_right_vectors(rotated[order, None], Options(tau=_TIE_TOLERANCE))
    assert oriented.diagnostics
    axes[:rank], values[:rank] = oriented.Vh[:, 0], norms[order]
    diagnostics.flags[:rank] = oriented.diagnostics.flags[:, 0]
    diagnostics.margin[:rank] = np.minimum(
        oriented.diagnostics.margin[:, 0], diagnostics.margin[rank - 1]
    )
    return axes, values, diagnostics


def _maximize_criterion(axes: Array) -> Array:
    """Maximise the sum of the fourth powers of the entries of ``axes``, which are overwritten."""
    rounds = list(_iter_disjoint_pairs(len(axes)))
    for _ in range(_MAX_SWEEPS):
        if not sum(_rotate_pairs(axes, first, second) for first, second in rounds):
            return axes
        axes = _iterate_fixed_point(axes)
    raise np.linalg.LinAlgError(
        f"the varimax rotation did not converge in {_MAX_SWEEPS} sweeps: keep fewer components"
    )


def _iterate_fixed_point(axes: Array) -> Array:
    """Rotate by the polar factor of the gradient, while that raises the criterion."""
    rotated, best, best_criterion = axes, axes, 0.0
    for _ in range(_MAX_STEPS_PER_SWEEP):
        squares = (rotated * rotated.conj()).real
        if (criterion := np.vdot(squares, squares)) < best_criterion * (1 - _SLOPE_TOLERANCE):
            break
        best, best_criterion = rotated, criterion
        u, _, vh = np.linalg.svd((squares - 1 / axes.shape[1]) * rotated @ adjoint(axes))
        rotated = u @ vh @ axes
        if abs(rotated - best).max() < _SLOPE_TOLERANCE / 10:
            break
    return best


def _iter_disjoint_pairs(count: int) -> Iterator[tuple[Array, Array]]:
    """Yield rounds of disjoint pairs of indices, in which every pair occurs once."""
    first, second = np.triu_indices(count, 1)
    for residue in range(count):
        if (is_selected := (first + second) % count == residue).any():
            yield first[is_selected], second[is_selected]


def _rotate_pairs(axes: Array, first: Array, second: Array) -> int:
    """Apply the optimal rotation to each pair of rows, and return how many were not optimal."""
    a, b = axes[first], axes[second]
    products = 2 * a * b.conj()
    parts = [products.real, products.imag] if axes.dtype.kind == "c" else [products]
    # A rotation turns each column's (|a|^2 - |b|^2, 2 a conj(b)) rigidly, and the criterion is the
    # sum of squares of the first coordinate: so the best one aligns it with the principal axis.
    points = np.stack([abs(a) ** 2 - abs(b) ** 2, *parts], axis=1)
    moments = points @ points.mT
    eigenvalues, eigenvectors = np.linalg.eigh(moments)
    slopes = np.maximum(abs(moments[:, 0, 1:]).max(axis=1), eigenvalues[:, -1] - moments[:, 0, 0])
    is_active = slopes > _SLOPE_TOLERANCE * eigenvalues[:, -1]
    principal = eigenvectors[:, :, -1] * np.copysign(1, eigenvectors[:, :1, -1])
    cosines = np.where(is_active, np.sqrt((1 + principal[:, 0]) / 2), 1)[:, None]
    sines = principal[:, 1] + 1j * principal[:, 2] if len(parts) == 2 else principal[:, 1]
    sines = (sines * is_active)[:, None] / (2 * cosines)
    axes[first], axes[second] = cosines * a + sines * b, cosines * b - sines.conj() * a
    return int(is_active.sum())


def _sort_components(axes: Array, norms: Array) -> Array:
    """Order by descending variance, and equal variances by the first nearly largest loading."""
    order = np.argsort(-norms)
    is_distinct = -np.diff(norms[order]) > _TIE_TOLERANCE * norms[order[1:]]
    squares = np.square(abs(axes[order]))
    pivots = (squares >= np.pi / 4 * squares.max(axis=1, keepdims=True)).argmax(axis=1)
    return order[np.lexsort((pivots, np.append(0, is_distinct.cumsum())))]
