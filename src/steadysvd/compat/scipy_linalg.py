"""``scipy.linalg``'s decompositions and what rests on them, under the convention.

Drivers and the ``overwrite`` flags are validated and have no effect: no input is modified.
``check_finite=False`` does not skip the check, since LAPACK can loop forever on infinity.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal

import numpy as np
from numpy.linalg import LinAlgError
from scipy import sparse
from scipy.linalg import find_best_blas_type

import steadysvd as ss
from steadysvd._core.validation import NonFiniteError
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.compat._shared import count_values_above, get_default_rtol, mirror_triangle

__all__ = [
    "LinAlgError",
    "eigh",
    "null_space",
    "orth",
    "orthogonal_procrustes",
    "pinv",
    "polar",
    "svd",
    "svdvals",
]

_STANDARD_DRIVERS, _GENERALIZED_DRIVERS = ("ev", "evd", "evr", "evx"), ("gv", "gvd", "gvx")
_SUBSET_DRIVERS = ("evr", "evx", "gvx")


def _convert_nonfinite_error[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Raise a plain ``ValueError``: SciPy's callers take ``LinAlgError`` as a reason to retry."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except NonFiniteError as error:
            raise ValueError(f"array must not contain infs or NaNs: {error}") from None

    return call_function


@_convert_nonfinite_error
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """Replace :func:`scipy.linalg.svd`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    full_matrices, compute_uv : bool
        Whether ``U`` and ``Vh`` are square, and whether they are returned.
    overwrite_a, check_finite, lapack_driver
        No effect.

    Returns
    -------
    SVD or ndarray
        ``U, S, Vh``, or ``S`` alone.

    Raises
    ------
    ValueError
        If ``a`` has fewer than two axes, is sparse, masked or not finite.

    Examples
    --------
    >>> svd([[3.0], [4.0]])[0].shape
    (2, 2)
    """
    _check_svd_driver(lapack_driver)
    a = _as_matrices(a)
    return ss.svd(a, full_matrices=bool(full_matrices)) if compute_uv else ss.svdvals(a)


@_convert_nonfinite_error
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """Replace :func:`scipy.linalg.svdvals`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    overwrite_a, check_finite : bool
        No effect.

    Returns
    -------
    ndarray
        The singular values, descending. Those that are only round-off are 0.

    Raises
    ------
    ValueError
        As :func:`svd` does.

    Examples
    --------
    >>> svdvals([[3.0], [4.0]])
    array([5.])
    """
    return ss.svdvals(_as_matrices(a))


@_convert_nonfinite_error
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """Replace :func:`scipy.linalg.eigh`.

    Parameters
    ----------
    a, b : array_like
        A Hermitian matrix or batch, and optionally a positive definite one.
    lower : bool
        Read the lower triangles, rather than the upper.
    eigvals_only : bool
        Return no vectors.
    overwrite_a, overwrite_b
        No effect.
    type : {1, 2, 3}
        Solve ``a @ v = w * b @ v``, ``a @ b @ v = w * v`` or ``b @ a @ v = w * v``.
    check_finite : bool
        No effect.
    subset_by_index, subset_by_value : pair of numbers, optional
        Keep the indices in ``[low, high]``, or the eigenvalues in ``(low, high]``.
    driver : str, optional
        No effect.

    Returns
    -------
    Eigenpairs or ndarray
        ``w, v`` in ascending order, or ``w`` alone.

    Raises
    ------
    LinAlgError
        If ``b`` is not positive definite.
    ValueError
        If the shapes, the subset or the driver are invalid.

    Examples
    --------
    >>> eigh([[2.0, 0.0], [1.0, 2.0]], eigvals_only=True, subset_by_index=[1, 1])
    array([3.])
    """
    has_subset = subset_by_index is not None or subset_by_value is not None
    _check_eigh_driver(driver, b is not None, has_subset)
    a = _as_hermitian(a, "a", lower)
    if b is not None:
        b = _as_hermitian(b, "b", lower)
        if b.shape[-1] != a.shape[-1]:
            raise ValueError(f"wrong b dimensions {b.shape}, should be {a.shape}")
        if type not in (1, 2, 3):
            raise ValueError(f"type must be 1, 2 or 3, not {type!r}")
    options, selection = _parse_subset(a.shape[-1], subset_by_index, subset_by_value)

    factor = None
    if b is not None and type != 1:  # both products are similar to a Hermitian matrix
        factor = np.linalg.cholesky(b)
        a, b = mirror_triangle(adjoint(factor) @ a @ factor, True), None
    w, V = (ss.eigvalsh(a, b, **options), None) if eigvals_only else ss.eigh(a, b, **options)
    if subset_by_value is not None and w.size:
        start, stop = (np.count_nonzero(w <= bound, axis=-1) for bound in subset_by_value)
        count = _get_common_count(stop - start, "the number of eigenvalues in subset_by_value")
        indices = np.asarray(start)[..., None] + np.arange(count)
        w = np.take_along_axis(w, indices, axis=-1)
        V = None if V is None else np.take_along_axis(V, indices[..., None, :], axis=-1)
    if V is None:
        return w[..., selection]
    w, V = w[..., selection], V[..., selection]
    if factor is not None:
        V = np.linalg.solve(adjoint(factor), V) if type == 2 else factor @ V
    return w, V


@_convert_nonfinite_error
def pinv(
    a: Any,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """Replace :func:`scipy.linalg.pinv`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    atol, rtol : float, optional
        Values of at most ``atol + rtol * S[0]`` are dropped; by default 0 and ``max(m, n) * eps``.
    return_rank : bool
        Also return the number of values retained.
    check_finite : bool
        No effect.

    Returns
    -------
    ndarray or tuple
        The pseudoinverse, and the rank if requested.

    Raises
    ------
    ValueError
        If a tolerance is negative, or as :func:`svd` does.

    Examples
    --------
    >>> pinv([[2.0, 0.0], [0.0, 0.1]], atol=0.5)
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    a = _as_matrices(a)
    atol, rtol = atol or 0.0, get_default_rtol(a) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError(f"atol and rtol values must be positive, not {atol} and {rtol}")
    if not (atol or return_rank):
        return ss.pinv(a, rtol=rtol)
    S = ss.svdvals(a)
    inverse = ss.pinv(a, rtol=rtol + atol / (S.max(axis=-1, initial=atol) if atol else 1))
    return (inverse, count_values_above(S, atol, rtol)) if return_rank else inverse


@_convert_nonfinite_error
def polar(a: Any, side: Literal["right", "left"] = "right") -> tuple[Array, Array]:
    """Replace :func:`scipy.linalg.polar`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    side : {"right", "left"}
        Whether ``a`` is ``u @ p`` or ``p @ u``.

    Returns
    -------
    u, p : ndarray
        The unitary and the positive semidefinite factor.

    Raises
    ------
    ValueError
        If ``side`` is invalid, or as :func:`svd` does.

    Examples
    --------
    >>> polar([[0.0, 2.0]])[0]
    array([[0., 1.]])
    """
    return ss.polar(_as_matrices(a), side)


@_convert_nonfinite_error
def null_space(
    A: Any,
    rcond: float | None = None,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    """Replace :func:`scipy.linalg.null_space`.

    Parameters
    ----------
    A : array_like
        A matrix, or a batch of one rank.
    rcond : float, optional
        Values of at most this fraction of the largest count as 0; by default ``max(m, n) * eps``.
    overwrite_a, check_finite, lapack_driver
        No effect.

    Returns
    -------
    ndarray
        An orthonormal basis, as columns.

    Raises
    ------
    ValueError
        If the ranks in a batch differ, or as :func:`svd` does.

    Examples
    --------
    >>> null_space([[1.0, 0.0]])
    array([[0.],
           [1.]])
    """
    _check_svd_driver(lapack_driver)
    A = _as_matrices(A)
    return ss.null_space(A, rtol=get_default_rtol(A) if rcond is None else max(rcond, 0))


@_convert_nonfinite_error
def orth(A: Any, rcond: float | None = None) -> Array:
    """Replace :func:`scipy.linalg.orth`.

    Parameters
    ----------
    A : array_like
        A matrix, or a batch of one rank.
    rcond : float, optional
        Values of at most this fraction of the largest count as 0; by default ``max(m, n) * eps``.

    Returns
    -------
    ndarray
        An orthonormal basis of the range, as columns.

    Raises
    ------
    ValueError
        If the ranks in a batch differ, or as :func:`svd` does.

    Examples
    --------
    >>> orth([[3.0, 6.0], [4.0, 8.0]])
    array([[0.6],
           [0.8]])
    """
    A = _as_matrices(A)
    U, S, _ = ss.svd(A)
    ranks = count_values_above(S, 0, get_default_rtol(A) if rcond is None else rcond)
    return U[..., : _get_common_count(ranks, "the rank")]


@_convert_nonfinite_error
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Array, Any]:
    """Replace :func:`scipy.linalg.orthogonal_procrustes`.

    Parameters
    ----------
    A, B : array_like
        Matrices of one shape, or batches of them.
    check_finite : bool
        No effect.

    Returns
    -------
    R, scale
        The unitary matrix that brings ``A @ R`` nearest to ``B``, and the sum of the singular
        values of ``A.conj().T @ B``.

    Raises
    ------
    ValueError
        If the shapes differ, or as :func:`svd` does.

    Examples
    --------
    >>> orthogonal_procrustes([[1.0, 0.0], [0.0, 1.0]], [[0.0, 2.0], [2.0, 0.0]])[0]
    array([[0., 1.],
           [1., 0.]])
    """
    return ss.orthogonal_procrustes(_as_matrices(A), _as_matrices(B))


def _as_matrices(a: Any) -> Array:
    """Convert ``a`` to the dtype in which SciPy would solve it: float32 for small integers."""
    if type(a) is not np.ndarray and (sparse.issparse(a) or np.ma.isMaskedArray(a)):
        raise ValueError("sparse and masked arrays are not supported: pass a dense array")
    array = np.asarray(a)
    if array.dtype.kind == "O":
        raise ValueError("object arrays are not supported")
    if array.ndim < 2:
        raise ValueError(f"Expected at least ndim=2, but the shape is {array.shape}")
    return array if array.dtype.char in "fdFD" else array.astype(find_best_blas_type((array,))[1])


def _as_hermitian(a: Any, name: str, is_lower: bool) -> Array:
    if np.ndim(a) < 2 or np.shape(a)[-2] != np.shape(a)[-1]:
        raise ValueError(f'expected square "{name}" matrix, but its shape is {np.shape(a)}')
    return mirror_triangle(_as_matrices(a), is_lower)


def _check_svd_driver(driver: Any) -> None:
    if not isinstance(driver, str):
        raise TypeError(f"lapack_driver must be a string, not {driver!r}")
    if driver not in ("gesdd", "gesvd"):
        raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{driver}"')


def _check_eigh_driver(driver: str | None, is_generalized: bool, has_subset: bool) -> None:
    candidates = _GENERALIZED_DRIVERS if is_generalized else _STANDARD_DRIVERS
    drivers = tuple(name for name in candidates if name in _SUBSET_DRIVERS or not has_subset)
    if driver is not None and driver not in drivers:
        raise ValueError(f"driver must be one of {drivers} for this problem, not {driver!r}")


def _parse_subset(order: int, by_index: Any, by_value: Any) -> tuple[dict[str, Any], slice]:
    """Return the options of ``eigh`` that cover a subset by index, and its slice of the result."""
    if by_index is not None and by_value is not None:
        raise ValueError("give subset_by_index or subset_by_value, not both")
    if by_value is not None and not by_value[0] < by_value[1]:
        raise ValueError(f"subset_by_value must be an ascending pair, not {by_value}")
    if by_index is None or not order:
        return {}, slice(None)
    low, high = map(int, by_index)
    if not 0 <= low <= high < order:
        raise ValueError(f"subset_by_index must ascend within [0, {order - 1}], not {by_index}")
    if order - low <= high + 1:
        return {"k": order - low}, slice(high + 1 - low)
    return {"k": high + 1, "which": "smallest"}, slice(low, None)


def _get_common_count(counts: Any, description: str) -> int:
    if len(distinct := np.unique(counts)) != 1:
        raise ValueError(f"{description} must be one number for the batch, not {distinct.tolist()}")
    return int(distinct[0])
