"""``numpy.linalg``'s decompositions and what rests on them, under the convention."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg import cond as compute_numpy_cond

import steadysvd as ss
from steadysvd._core.results import SVD, Eigenpairs
from steadysvd._utils.arrays import Array
from steadysvd.compat._shared import count_values_above, get_default_rtol, mirror_triangle

__all__ = [
    "LinAlgError",
    "cond",
    "eigh",
    "eigvalsh",
    "lstsq",
    "matrix_rank",
    "pinv",
    "svd",
    "svdvals",
]

_DEFAULT_PINV_RCOND = 1e-15
#: NumPy's marker of an omitted argument, which is the default in its own signature.
_OMITTED: Any = np._NoValue


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """Replace :func:`numpy.linalg.svd`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    full_matrices, compute_uv : bool
        Whether ``U`` and ``Vh`` are square, and whether they are returned.
    hermitian : bool
        Read only the lower triangle.

    Returns
    -------
    SVD or ndarray
        ``U, S, Vh``, or ``S`` alone.

    Raises
    ------
    LinAlgError
        If ``a`` has fewer than two axes or is not finite.

    Examples
    --------
    >>> svd([[3.0, 0.0], [0.0, -4.0]]).S
    array([4., 3.])
    """
    matrices = _as_hermitian(a, "L") if hermitian else _as_matrices(a)
    if not compute_uv:
        return ss.svdvals(matrices)
    result = ss.svd(matrices, full_matrices=bool(full_matrices))
    if type(a) is np.ndarray:
        return result
    return SVD(_wrap_like(a, result.U), result.S, _wrap_like(a, result.Vh))


def svdvals(x: Any, /) -> Array:
    """Replace :func:`numpy.linalg.svdvals`.

    Parameters
    ----------
    x : array_like
        A matrix or a batch.

    Returns
    -------
    ndarray
        The singular values, descending. Those that are only round-off are 0.

    Raises
    ------
    LinAlgError
        If ``x`` has fewer than two axes or is not finite.

    Examples
    --------
    >>> svdvals([[1.0, 1.0], [1.0, 1.0]])
    array([2., 0.])
    """
    return ss.svdvals(_as_matrices(x))


def eigh(a: Any, UPLO: str = "L") -> Eigenpairs:
    """Replace :func:`numpy.linalg.eigh`.

    Parameters
    ----------
    a : array_like
        A Hermitian matrix or a batch.
    UPLO : {"L", "U"}
        The triangle to read.

    Returns
    -------
    Eigenpairs
        ``eigenvalues, eigenvectors``, ascending.

    Raises
    ------
    LinAlgError
        If ``a`` is not square or not finite.

    Examples
    --------
    >>> eigh([[2.0, 99.0], [1.0, 2.0]]).eigenvalues
    array([1., 3.])
    """
    w, V = result = ss.eigh(_as_hermitian(a, UPLO))
    return Eigenpairs(w, _wrap_like(a, V), result.info)


def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    """Replace :func:`numpy.linalg.eigvalsh`.

    Parameters
    ----------
    a : array_like
        A Hermitian matrix or a batch.
    UPLO : {"L", "U"}
        The triangle to read.

    Returns
    -------
    ndarray
        The eigenvalues, ascending.

    Raises
    ------
    LinAlgError
        If ``a`` is not square or not finite.

    Examples
    --------
    >>> eigvalsh([[2.0, 1.0], [99.0, 2.0]], "U")
    array([1., 3.])
    """
    return ss.eigvalsh(_as_hermitian(a, UPLO))


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _OMITTED) -> Array:
    """Replace :func:`numpy.linalg.pinv`.

    Parameters
    ----------
    a : array_like
        A matrix or a batch.
    rcond : float or array_like, optional
        Values of at most this fraction of the largest are dropped; by default 1e-15.
    hermitian : bool
        Read only the lower triangle.
    rtol : float or array_like, optional
        The same as ``rcond``, except that None means ``max(m, n) * eps``.

    Returns
    -------
    ndarray
        The pseudoinverse.

    Raises
    ------
    LinAlgError
        If ``a`` has fewer than two axes or is not finite.
    ValueError
        If both ``rcond`` and ``rtol`` are given.

    Examples
    --------
    >>> pinv([[2.0, 0.0], [0.0, 0.0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    matrices = _as_hermitian(a, "L") if hermitian else _as_matrices(a)
    if rtol is _OMITTED:
        rtol = _DEFAULT_PINV_RCOND if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    elif rtol is None:
        rtol = get_default_rtol(matrices)
    return _wrap_like(a, ss.pinv(matrices, rtol=np.maximum(rtol, 0)))


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Any, Array]:
    """Replace :func:`numpy.linalg.lstsq`. For batches use :func:`steadysvd.lstsq`.

    Parameters
    ----------
    a, b : array_like
        An ``m x n`` matrix, and a vector or matrix with ``m`` rows.
    rcond : float, optional
        Values of at most this fraction of the largest are dropped; by default
        ``max(m, n) * eps`` of double precision. As in LAPACK, one outside (0, 1) means ``eps``.

    Returns
    -------
    x, residuals, rank, s
        ``residuals`` is empty unless ``m > n`` and the rank is ``n``.

    Raises
    ------
    LinAlgError
        If the shapes do not match or an entry is not finite.

    Examples
    --------
    >>> lstsq([[1.0], [1.0]], [1.0, 3.0])[:2]
    (array([2.]), array([2.]))
    """
    matrix, targets = _as_matrices(a), np.asarray(b)
    columns = _as_matrices(targets[:, None] if targets.ndim == 1 else targets)
    if (axis_count := max(matrix.ndim, columns.ndim)) > 2:
        raise LinAlgError(f"{axis_count}-dimensional array given. Array must be two-dimensional")
    m, n = matrix.shape
    if len(columns) != m:
        raise LinAlgError(f"Incompatible dimensions: a has {m} rows and b has {len(columns)}")
    epsilon = float(np.finfo(float).eps)
    rtol = epsilon * max(m, n) if rcond is None else float(rcond) if 0 < rcond < 1 else epsilon
    x, residuals, rank, S = ss.lstsq(matrix, columns, rtol=rtol)
    x, residuals = x[:, 0] if targets.ndim == 1 else x, residuals if rank == n < m else S[:0]
    return _wrap_like(b, x), _wrap_like(b, residuals), np.int32(rank), S


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """Replace :func:`numpy.linalg.matrix_rank`.

    Parameters
    ----------
    A : array_like
        A vector, a matrix or a batch.
    tol : float or array_like, optional
        Count the singular values above this.
    hermitian : bool
        Read only the lower triangle.
    rtol : float or array_like, optional
        Count those above this fraction of the largest; by default ``max(m, n) * eps``.

    Returns
    -------
    int or ndarray
        The rank of each matrix.

    Raises
    ------
    ValueError
        If both ``tol`` and ``rtol`` are given, or ``A`` is not finite.

    Examples
    --------
    >>> int(matrix_rank([[1, 2], [2, 4]]))
    1
    """
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if np.ndim(A) < 2:
        return int(np.any(A))
    matrices = _as_hermitian(A, "L") if hermitian else _as_matrices(A)
    if tol is not None:
        return count_values_above(ss.svdvals(matrices), tol, 0)
    rtol = get_default_rtol(matrices) if rtol is None else rtol
    return count_values_above(ss.svdvals(matrices), 0, rtol)


def cond(x: Any, p: Any = None) -> Any:
    """Replace :func:`numpy.linalg.cond`. Norms that need no singular values go to NumPy.

    Parameters
    ----------
    x : array_like
        A matrix or a batch.
    p : {None, 1, -1, 2, -2, inf, -inf, "fro", "nuc"}
        The norm; by default the spectral norm.

    Returns
    -------
    float or ndarray
        The condition number: infinite if a singular value is null, and NaN if an entry is.

    Raises
    ------
    LinAlgError
        If ``x`` is empty, or is not square and ``p`` is not None, 2 or -2.

    Examples
    --------
    >>> float(cond([[4.0, 0.0], [0.0, 2.0]]))
    2.0
    """
    if p not in (None, 2, -2):
        return compute_numpy_cond(x, p)
    matrices = _as_matrices(x)
    if 0 in matrices.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    S = ss.svdvals(matrices, nonfinite="nan")
    with np.errstate(all="ignore"):
        ratios = S[..., -1] / S[..., 0] if p == -2 else S[..., 0] / S[..., -1]
    if (is_undefined := np.isnan(ratios)).any():
        return np.where(is_undefined & ~np.isnan(matrices).any(axis=(-2, -1)), np.inf, ratios)[()]
    return ratios


def _as_matrices(a: Any) -> Array:
    array = np.asarray(a)
    if array.ndim < 2:
        raise LinAlgError(
            f"{array.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if array.dtype.char in "egG":
        raise TypeError(f"array type {array.dtype.name} is unsupported in linalg")
    return array if array.dtype.kind in "fc" else array.astype(float, casting="safe")


def _as_hermitian(a: Any, triangle: str) -> Array:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    matrices = _as_matrices(a)
    if matrices.shape[-2] != matrices.shape[-1]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return mirror_triangle(matrices, triangle.upper() == "L")


def _wrap_like(original: Any, result: Array) -> Any:
    """Give ``result`` the array subclass of ``original``, such as ``np.matrix``."""
    if type(original) is np.ndarray or not hasattr(original, "__array_wrap__"):
        return result
    return original.__array_wrap__(result)
