"""What the executor does to a Hermitian problem before and after its engine."""

import math
from typing import Any

import numpy as np

from steadysvd._core.factors import Factors, Scales
from steadysvd._core.results import CLUSTER, Diagnostics
from steadysvd._core.tolerances import EPSILON, get_singular_rcond, get_skew_tolerances
from steadysvd._core.validation import (
    NotPositiveDefiniteError,
    create_not_hermitian_error,
    format_matrix_name,
    get_result_dtype,
)
from steadysvd._kernels.convention import compute_phase_corrections
from steadysvd._kernels.hermitian import write_hermitian_part
from steadysvd._utils.arrays import Array, DType, as_kernel_array, get_double_dtype


def symmetrize(a: Array, name: str) -> Array:
    """Return the Hermitian part of each matrix in double precision, if that is nearly all of it."""
    dtype = get_result_dtype(a.dtype)
    flat_shape = math.prod(a.shape[:-2]), *a.shape[-2:]
    flat = as_kernel_array(a, get_double_dtype(dtype)).reshape(flat_shape)
    return symmetrize_chunk(flat, dtype, name, 0, a.shape[:-2]).reshape(a.shape)


def symmetrize_chunk(
    chunk: Array, dtype: DType, name: str, first_index: int, batch_shape: tuple[int, ...]
) -> Array:
    """Do as :func:`symmetrize` for matrices ``first_index`` onwards of a batch of ``dtype``."""
    out = np.empty_like(chunk)
    flat_index = write_hermitian_part(chunk, *get_skew_tolerances(dtype), out)
    if flat_index >= 0:
        index, i, j = map(int, np.unravel_index(flat_index, chunk.shape))
        raise create_not_hermitian_error(
            format_matrix_name(name, np.unravel_index(first_index + index, batch_shape)),
            f"entry {i, j} is {chunk[index, i, j]} and entry {j, i} is {chunk[index, j, i]}",
        )
    return out


def create_reduction_error(b: Array) -> ValueError:
    """Return the error for a generalised problem whose Cholesky reduction failed."""
    values = np.linalg.eigvalsh(b)
    ratios = values[..., 0] / np.maximum(np.abs(values).max(axis=-1), np.finfo(float).tiny)
    index = np.unravel_index(ratios.argmin(), ratios.shape)
    if ratios[index] > b.shape[-1] * EPSILON:
        return ValueError("the eigenvalues are too large for float64: scale a down or b up")
    return NotPositiveDefiniteError(
        f"{format_matrix_name('b', index)} is not positive definite: "
        f"its least eigenvalue is {values[index][0]:.3g}"
    )


def is_small_pivot(pivots: Any, diagonal: Any, dtype: DType) -> Any:
    """Return which Cholesky pivots may be round-off, given the diagonal of their matrix."""
    # The last pivot of a singular matrix is its round-off over the square of a null vector's entry.
    return pivots < get_singular_rcond(dtype) ** 0.2 * diagonal**0.5


def check_nonsingular(
    b: Array, lower: Array, dtype: DType, first_index: int, batch_shape: tuple[int, ...]
) -> None:
    """Raise if a Cholesky factor ``lower`` of a chunk of ``b`` exists only by round-off."""
    min_rcond, roots = get_singular_rcond(dtype), np.sqrt(b.diagonal(0, 1, 2).real)
    has_small_pivot = is_small_pivot(lower.diagonal(0, 1, 2).real, roots**2, dtype)
    if not has_small_pivot.any():
        return
    indices = np.flatnonzero(has_small_pivot.any(axis=1))
    values = np.linalg.eigvalsh(b[indices] / roots[indices, :, None] / roots[indices, None, :])
    if len(indices := indices[values[:, 0] <= min_rcond * values[:, -1]]):
        index = np.unravel_index(first_index + indices[0], batch_shape) if batch_shape else ()
        raise NotPositiveDefiniteError(
            f"{format_matrix_name('b', index)} is not positive definite: "
            "it is singular to within round-off"
        )


def orient_generalized_vectors(factors: Factors, scales: Scales, diagnostics: Diagnostics) -> None:
    """Apply the sign rule to each single ``x``. A cluster keeps the basis that its ``y`` has."""
    x, values, _ = factors
    largest = np.maximum(np.abs(values[:, :1]), np.abs(values[:, -1:]))
    steps = np.full((len(values), values.shape[1] + 1), np.inf)
    steps[:, 1:-1] = (values[:, :-1] - values[:, 1:]) / np.where(largest > 0, largest, 1)
    gaps = np.minimum(steps[:, :-1], steps[:, 1:])
    gaps = np.minimum(gaps / scales.components if len(scales.components) else gaps, 1)
    gaps = gaps[:, : x.shape[1]]  # an iteration has more values than vectors

    unit = x * (1 / np.abs(x.view(np.float64)).max(axis=2, keepdims=True))
    unit *= 1 / np.sqrt(np.vecdot(unit, unit).real)[..., None]
    phases = compute_phase_corrections(unit.reshape(-1, x.shape[2]), gaps.ravel(), diagnostics.tau)
    phases = phases.reshape(gaps.shape)
    phases[np.nonzero(diagnostics.codes == CLUSTER)] = 1
    x *= phases[..., None]
