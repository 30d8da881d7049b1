"""``eig``: eigenproblems of general square matrices, in a fixed order and phase."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from steadysvd._core.options import validate_integer
from steadysvd._core.results import Eigenpairs
from steadysvd._core.tolerances import EPSILON, SCALE_FACTOR
from steadysvd._core.validation import (
    as_matrix_input,
    check_representable,
    check_square,
    get_result_dtype,
    to_dense,
)
from steadysvd._kernels.hermitian import write_hermitian_part
from steadysvd._linalg.decompositions import svd
from steadysvd._linalg.eigen import eigh
from steadysvd._pipeline.chunks import map_chunks
from steadysvd._pipeline.eigenspaces import solve_general
from steadysvd._pipeline.scaling import scale_to_safe_range
from steadysvd._utils.arrays import (
    COMPLEX64,
    COMPLEX128,
    Array,
    as_kernel_array,
    get_double_dtype,
    get_real_dtype,
    iter_slices,
)
from steadysvd._utils.memory import check_memory
from steadysvd._utils.namespace import replace_zeros

_CHUNK_ENTRIES = 1 << 13
#: The relative change of a matrix that is attributed to round-off.
_ROUND_OFF = 16 * EPSILON
#: Close eigenvalues with a lower condition number than this are not defective.
_MIN_DEFECTIVE_CONDITION = 30
#: Huge entries are scaled to this rather than to 1: the eigenvalues of a companion matrix can be
#: hundreds of decades smaller, and their squares must not underflow.
_MAX_SCALED_ENTRY = 2.0**400


class Eig(Eigenpairs):
    """The result of :func:`eig`. Unpacks as ``eigenvalues, eigenvectors``.

    Attributes
    ----------
    hermitian : bool
        Whether the input was Hermitian to round-off, so that :func:`eigh` solved it.

    Examples
    --------
    >>> eig([[2.0, 1.0], [1.0, 2.0]]).hermitian
    True
    """

    hermitian = True
    _find_defective: Callable[[], Array]

    @cached_property
    def defective(self) -> Any:
        """Whether each matrix is within round-off of one that lacks a full set of eigenvectors.

        The vectors are then nearly dependent, and the eigenvalues involved have half their
        digits or fewer. The flag is computed on first access: read it before modifying the vectors.
        """
        batch_shape = self.eigenvalues.shape[:-1]
        flags = np.zeros(batch_shape, bool) if self.hermitian else self._find_defective()
        return flags.reshape(batch_shape)[()]


def eig(a: Any, *, workers: int | None = None) -> Eig:
    """Compute the eigenvalues and right eigenvectors of a square matrix, in a fixed order.

    Eigenvalues ascend by real part, then by the magnitude of the imaginary part, and of a conjugate
    pair the one below the real axis comes first. A Hermitian matrix gets :func:`eigh`'s result.

    Parameters
    ----------
    a : array_like
        A square matrix or a batch of them, of any kind that :func:`svd` takes.
    workers : int, optional
        The maximum number of threads; by default one for each core.

    Returns
    -------
    Eig
        Unpacks as ``eigenvalues, eigenvectors``, with one unit vector in each column. Both are
        real if ``a`` and all its eigenvalues are. ``.defective`` flags too few eigenvectors.

    Raises
    ------
    ValueError
        If ``a`` is not square or not finite, or an eigenvalue overflows its type.

    Examples
    --------
    >>> eig([[0.0, -2.0], [2.0, 0.0]]).eigenvalues
    array([0.-2.j, 0.+2.j])
    >>> bool(eig([[1.0, 1.0], [0.0, 1.0]]).defective)
    True
    """
    a = as_matrix_input(a)
    check_square(a)
    shape, n, dtype = a.shape, a.shape[-1], get_result_dtype(np.dtype(a.dtype))
    workers = None if workers is None else validate_integer(workers, "workers")
    check_memory(64 * n * n, f"the eigenproblem of order {n:,}")
    a = to_dense(a)
    scaled, scale_factor, _ = scale_to_safe_range(a)
    batch = scaled.reshape(-1 if n else 0, n, n)
    if _is_hermitian_batch(batch):
        values, vectors = eigenpairs = eigh(a, workers=workers)
        return Eig(values.astype(dtype, copy=False), vectors, eigenpairs.info)

    # A copy, because `defective` reads it later.
    batch = np.array(batch, get_double_dtype(dtype), order="C")
    if scale_factor is not None:
        multipliers = np.where(scale_factor > 1, _MAX_SCALED_ENTRY, 1.0)
        batch *= multipliers.reshape(-1, 1, 1)
        scale_factor = scale_factor / multipliers
    values, rows, gaps = _solve_batch(batch, workers)
    if dtype.kind != "c" and not np.count_nonzero(values.imag):
        values, rows = values.real, rows.real
    else:
        dtype = np.promote_types(dtype, COMPLEX64)
    if scale_factor is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values * scale_factor.reshape(-1, 1)
            check_representable(np.abs(values), get_real_dtype(dtype))
    rows = as_kernel_array(rows, dtype)
    result = Eig(as_kernel_array(values, dtype).reshape(shape[:-1]), rows.reshape(shape).mT)
    result.hermitian = False
    result._find_defective = partial(_find_defective, batch, rows, gaps, workers)
    return result


def _solve_batch(batch: Array, workers: int | None) -> tuple[Array, Array, Array]:
    """Return the eigenvalues, the eigenvectors as rows, and the gaps relative to the norm."""
    values, rows = np.empty(batch.shape[:2], COMPLEX128), np.empty(batch.shape, COMPLEX128)
    gaps = np.empty(values.shape)

    def solve_chunk(chunk_slice: slice) -> None:
        solve_general(batch[chunk_slice], values[chunk_slice], rows[chunk_slice], gaps[chunk_slice])

    map_chunks(solve_chunk, batch.shape, _CHUNK_ENTRIES, workers)
    return values, rows, gaps


def _is_hermitian_batch(batch: Array) -> bool:
    double_dtype = get_double_dtype(batch.dtype)
    for chunk_slice in iter_slices(len(batch), _CHUNK_ENTRIES // max(1, batch.shape[1] ** 2) + 1):
        chunk = as_kernel_array(batch[chunk_slice], double_dtype)
        if write_hermitian_part(chunk, _ROUND_OFF, 0.0, np.empty_like(chunk)) >= 0:
            return False
    return True


def _find_defective(batch: Array, rows: Array, gaps: Array, workers: int | None) -> Array:
    """Flag the matrices that are nearly defective both as given and after balancing.

    Balancing is a change of units, without which every badly scaled matrix would be flagged.
    """
    from scipy.linalg import get_lapack_funcs

    flags = _has_coalescing_values(batch, rows, gaps)
    if flags.any():
        gebal = get_lapack_funcs("gebal", dtype=batch.dtype)
        balanced = np.array([gebal(matrix, scale=True)[0] for matrix in batch[flags]])
        flags[flags.copy()] = _has_coalescing_values(balanced, *_solve_batch(balanced, workers)[1:])
    return flags


def _has_coalescing_values(batch: Array, rows: Array, gaps: Array) -> Array:
    """Two eigenvalues coalesce under a change of about their gap over their condition number."""
    _, values, Vh = svd(rows.mT.astype(get_double_dtype(rows.dtype), copy=False))
    # The rows of the inverse are the left eigenvectors, whose norms are the condition numbers.
    conditions = np.linalg.norm(Vh / np.maximum(values, EPSILON)[..., None], axis=1)
    # Round-off is relative to the rows and columns that each vector has weight on.
    norms = np.maximum(np.linalg.norm(batch, axis=1), np.linalg.norm(batch, axis=2))
    sizes = np.linalg.norm(rows * norms[:, None], axis=2)
    scales = SCALE_FACTOR * sizes / replace_zeros(np.linalg.matrix_norm(batch))[:, None]
    error_bounds = 4 * _ROUND_OFF * np.minimum(scales, 1) * conditions
    return ((gaps <= error_bounds) & (conditions > _MIN_DEFECTIVE_CONDITION)).any(axis=1)
