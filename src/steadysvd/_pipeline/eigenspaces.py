"""General eigenproblems under the convention: order, phase, and bases of eigenspaces.

Vectors are rows.
"""

import numpy as np

from steadysvd._core.options import Options
from steadysvd._core.problem import create_problem
from steadysvd._core.tolerances import TAU, compute_thresholds
from steadysvd._kernels.convention import compute_phase_corrections
from steadysvd._kernels.eigen_order import solve_in_order
from steadysvd._pipeline import planner
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.given import canonicalize_subspaces
from steadysvd._utils.arrays import Array, as_kernel_array, get_double_dtype

#: The residual, in tolerances, up to which a subspace counts as an eigenspace.
_MAX_RESIDUAL = 8


def solve_general(a: Array, values: Array, rows: Array, gaps: Array) -> None:
    """Fill in complex eigenvalues, eigenvectors, and the gaps between the eigenvalues' groups."""
    a = as_kernel_array(a, get_double_dtype(a.dtype))
    tau, rtol, noise = compute_thresholds(TAU, a.shape)
    group_sizes, tolerances = np.empty(values.shape, np.intp), np.empty(values.shape)
    if is_solved := a.shape[1] > planner.MAX_COMPILED_EIG_ORDER:
        values[:], rows.mT[:] = np.linalg.eig(a)
    sign_gaps, max_tolerances, has_repeats = solve_in_order(
        a, is_solved, rtol, noise, values, rows, gaps, group_sizes, tolerances
    )
    vectors = rows.reshape(len(sign_gaps), -1)
    vectors *= compute_phase_corrections(vectors, sign_gaps, tau)[:, None]
    if has_repeats:
        is_real = (np.abs(values.imag) <= tolerances) & (a.dtype.kind != "c")
        max_residuals = _MAX_RESIDUAL * max_tolerances
        _canonicalize_eigenspaces(a, values, rows, gaps, group_sizes, is_real, max_residuals)


def _canonicalize_eigenspaces(
    a: Array,
    values: Array,
    rows: Array,
    gaps: Array,
    group_sizes: Array,
    is_real: Array,
    max_residuals: Array,
) -> None:
    """Give each repeated eigenvalue the basis of its eigenspace, in place.

    One that has too few eigenvectors keeps the solver's, and gets a gap of 0.
    """
    matrix_indices, starts = np.nonzero(group_sizes > 1)
    counts = group_sizes[matrix_indices, starts]
    # Real arithmetic is far cheaper, and conjugates x + iy, x - iy span what x + y, x - y do.
    candidates, shifts = (
        (rows.real + rows.imag, values.real) if is_real.all() else (rows.copy(), values)
    )
    groups_by_size = []
    for count in np.unique(counts):
        is_selected = counts == count
        members = matrix_indices[is_selected, None], starts[is_selected, None] + np.arange(count)
        candidates[members] = np.linalg.qr(candidates[members].mT).Q.mT
        groups_by_size.append(members)
    residuals = np.linalg.norm(candidates @ a.mT - shifts[..., None] * candidates, axis=2)

    is_defective = np.zeros(len(a), bool)
    for matrices, indices in groups_by_size:
        spans = candidates[matrices, indices]
        limits = max_residuals[matrices, indices].max(axis=1)
        is_complete = residuals[matrices, indices].max(axis=1) <= limits
        # A solver's vectors can be dependent although the eigenspace is complete. The test takes
        # an SVD, so it covers one group of a matrix at a time, until that proves defective.
        pending = np.flatnonzero(~is_complete)
        while len(pending := pending[~is_defective[matrices[pending, 0]]]):
            tested, first = np.unique(matrices[pending, 0], return_index=True)
            groups, pending = pending[first], np.delete(pending, first)
            means = shifts[matrices[groups], indices[groups]].mean(axis=1)
            spans[groups], residual = _compute_null_spaces(a[tested], means, indices.shape[1])
            is_complete[groups] = residual <= limits[groups]
            is_defective[tested] = ~is_complete[groups]

        gaps[matrices[~is_complete], indices[~is_complete]] = 0
        members, bases = (matrices[is_complete], indices[is_complete]), spans[is_complete]
        canonicalize_subspaces(bases)
        values.imag[members] *= ~is_real[members]
        rows[members] = np.where(is_real[members][..., None], bases.real, bases)


def _compute_null_spaces(a: Array, shifts: Array, count: int) -> tuple[Array, Array]:
    """Return the ``count`` directions that each ``a - shift`` shrinks most, and its norm there."""
    shifts = shifts if shifts.imag.any() else shifts.real
    shifted = a - shifts[:, None, None] * np.eye(a.shape[1])
    _, values, Vh, *_ = execute(create_problem("right_vectors", shifted, Options()), shifted)
    return Vh[:, -count:].conj(), values[:, -count]
