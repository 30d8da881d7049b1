"""``scipy.sparse.linalg``'s partial decompositions, converged and under the convention.

Start vectors, seeds, tolerances, basis sizes and iteration limits change no result.
"""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu

import steadysvd as ss
from steadysvd._core.validation import get_result_dtype, is_operator, to_dense
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype, get_real_dtype

__all__ = ["eigsh", "svds"]

_SOLVERS = ("arpack", "lobpcg", "propack")
#: Up to this order, ``eigsh`` selects from all eigenpairs.
_MAX_DENSE_ORDER = 128
#: Singular vectors that differ by less than this, up to their sign, are eigenvectors.
_EIGENVECTOR_TOLERANCE = 1e-11
#: An eigenvalue that is this fraction of its neighbours' magnitude below a shift is at the shift.
_SHIFT_TOLERANCE = 1e-8


def svds(
    A: Any,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: Any = None,
    maxiter: int | None = None,
    return_singular_vectors: bool | str = True,
    solver: str = "arpack",
    rng: Any = None,
    options: Any = None,
    *,
    random_state: Any = None,
) -> Any:
    """Replace :func:`scipy.sparse.linalg.svds`.

    Parameters
    ----------
    A : ndarray, sparse matrix or LinearOperator
        The matrix.
    k : int
        The number of components: under ``min(A.shape)``, or up to it for ``"propack"``.
    ncv, tol
        Validated, with no effect.
    which : {"LM", "SM"}
        The largest or the smallest components.
    v0, maxiter
        Validated, with no effect.
    return_singular_vectors : {True, False, "u", "vh"}
        The vectors to return. A side that is left out is None.
    solver, rng, options, random_state
        No effect on the result.

    Returns
    -------
    tuple or ndarray
        ``u, s, vh`` with ``s`` ascending, or ``s`` alone.

    Raises
    ------
    ValueError
        If an argument is invalid, or ``A`` is empty or not finite.

    Examples
    --------
    >>> svds(sparse.diags_array([5.0, 4.0, 3.0, 2.0]), k=2, return_singular_vectors=False)
    array([4., 5.])
    """
    if (solver := str(solver).lower()) not in _SOLVERS:
        raise ValueError(f"solver must be one of {_SOLVERS}, not {solver!r}")
    A = _as_single_matrix(A)
    if int(k) != k or not 0 < k <= min(A.shape) - (solver != "propack"):
        raise ValueError(f"`k` must be an integer satisfying `0 < k < min(A.shape)`, not {k!r}")
    _check_solver_hints(A.shape, k, ncv, tol, v0, maxiter, solver)
    which = _validate_choice("`which`", str(which).upper(), ("LM", "SM"))
    sides = _validate_choice(
        "`return_singular_vectors`", return_singular_vectors, (True, False, "u", "vh")
    )
    if solver == "lobpcg" and min(A.shape) < 5 * k:
        message = f"The problem size {min(A.shape)} is under 5 * k, too small for LOBPCG"
        warnings.warn(f"{message}; another solver is used", UserWarning, stacklevel=2)

    selection: dict[str, Any] = {"k": int(k), "which": "largest" if which == "LM" else "smallest"}
    if not sides:
        return ss.svdvals(A, **selection)[::-1]
    U, S, Vh = ss.svd(A, **selection)
    return None if sides == "vh" else U[:, ::-1], S[::-1], None if sides == "u" else Vh[::-1]


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """Replace :func:`scipy.sparse.linalg.eigsh`.

    Parameters
    ----------
    A : ndarray, sparse matrix or LinearOperator
        A Hermitian matrix.
    k : int
        The number of eigenpairs.
    M : ndarray, sparse matrix or LinearOperator, optional
        A positive definite matrix, for ``A @ x = w * M @ x``.
    sigma : float, optional
        A shift. ``which`` then selects by the transformed eigenvalues that ``mode`` names.
    which : {"LM", "SM", "LA", "SA", "BE"}
        The largest or smallest in magnitude or algebraically, or half from each end.
    v0, ncv, maxiter, tol
        No effect.
    return_eigenvectors : bool
        Whether to return the vectors.
    Minv : optional
        No effect.
    OPinv : ndarray, sparse matrix or LinearOperator, optional
        The inverse of ``A - sigma * M``.
    mode : {"normal", "buckling", "cayley"}
        The transformation: ``1``, ``w`` or ``w + sigma``, divided by ``w - sigma``. For buckling
        ``A`` is the positive definite matrix.
    rng : optional
        No effect.

    Returns
    -------
    tuple or ndarray
        ``w, v`` with ``w`` ascending, or ``w`` alone in SciPy's order.

    Raises
    ------
    ValueError
        If an argument is invalid, or ``A`` is not Hermitian.
    TypeError
        If ``k`` is not under the order of a sparse matrix or an operator.

    Examples
    --------
    >>> eigsh(sparse.diags_array([-5.0, 1.0, 2.0, 4.0]), k=2)[0]
    array([-5.,  4.])
    """
    _check_eigsh_arguments(A, k, M, sigma, which, Minv, OPinv, mode)
    if k >= A.shape[0]:
        warnings.warn("k >= N for N * N square matrix: using eigh", RuntimeWarning, stacklevel=2)
        if not isinstance(A, np.ndarray) or is_operator(M):
            raise TypeError(f"k must be under {A.shape[0]} unless A and M are dense, not {k}")
        return ss.eigh(A, M) if return_eigenvectors else ss.eigvalsh(A, M)

    dtype = np.result_type(*(get_result_dtype(np.dtype(x.dtype)) for x in (A, M) if x is not None))
    if sigma is None:
        w, V = _solve_unshifted(A, M, k, which)
    else:
        w, V = _solve_shifted(A, M, k, which, sigma, mode, OPinv)
    order = np.argsort(w, stable=True)
    w = w[order].astype(get_real_dtype(dtype), copy=False)
    if return_eigenvectors:
        return w, V[:, order].astype(dtype, copy=False)
    # Without vectors, ARPACK leaves the preferred value last.
    return w if sigma is not None or which == "BE" else w[_rank_values(w, which)]


def _solve_unshifted(A: Any, M: Any, k: int, which: str) -> tuple[Array, Array]:
    if which == "LA":
        return ss.eigh(A, M, k=k)
    if which == "SA":
        return ss.eigh(A, M, k=k, which="smallest")
    if A.shape[0] <= max(_MAX_DENSE_ORDER, 2 * k):
        return _select_eigenpairs(*ss.eigh(A, M), k, which)
    if which == "SM":
        return _solve_shifted(A, M, k, "LM", 0.0, "normal", None)
    if which == "BE":
        return _solve_both_ends(A, M, k // 2, k - k // 2)
    if M is not None:
        return _select_eigenpairs(*_solve_both_ends(A, M, k, k), k, which)
    # The largest magnitudes are the singular values, and the other end may converge slowly.
    U, S, Vh = ss.svd(_declare_hermitian(A), k=k)
    V = adjoint(Vh)
    signs = np.where(S > 0, np.vecdot(U.T, V.T).real, 1)
    tolerance = max(_EIGENVECTOR_TOLERANCE, float(np.finfo(S.dtype).eps))
    if np.abs(U - V * np.sign(signs))[:, S > 0].max(initial=0) <= tolerance:
        return np.copysign(S, signs), V
    positive_count = round(float((1 + signs).sum()) / 2)  # w and -w have mixed
    return _solve_both_ends(A, None, k - positive_count, positive_count)


def _solve_both_ends(A: Any, M: Any, low_count: int, high_count: int) -> tuple[Array, Array]:
    ends = (low_count, "SA"), (high_count, "LA")
    w, V = zip(*(_solve_unshifted(A, M, *end) for end in ends if end[0]), strict=True)
    return np.concatenate(w), np.hstack(V)


def _solve_shifted(
    A: Any, M: Any, k: int, which: str, sigma: float, mode: str, inverse: Any
) -> tuple[Array, Array]:
    n = A.shape[0]
    is_dense = n <= max(_MAX_DENSE_ORDER, 2 * k) or (inverse is None and isinstance(A, np.ndarray))
    if not is_dense and inverse is None and (mode, which) == ("normal", "LM") and sigma <= 0:
        # The usual purpose of such a shift, which also works for a singular matrix.
        w, V = ss.eigh(A, M, k=k, which="smallest")
        if w[0] >= sigma - _SHIFT_TOLERANCE * np.abs(w).max():
            return w, V
    if is_dense or (inverse is None and not all(x is None or sparse.issparse(x) for x in (A, M))):
        return _solve_shifted_dense(A, M, k, which, sigma, mode)

    mass = sparse.eye_array(n, format="csr") if M is None else M
    if inverse is None:
        shifted = sparse.csc_array(A - sigma * mass)
        factors = splu(shifted.astype(get_double_dtype(shifted.dtype)))
        dtype = get_double_dtype(shifted.dtype)
        inverse = LinearOperator((n, n), factors.solve, matmat=factors.solve, dtype=dtype)
    stiffness, mass, inverse = map(aslinearoperator, (A, mass, inverse))
    if mode == "buckling":
        transformed, metric = stiffness @ inverse @ stiffness, A
    else:
        right = stiffness + sigma * mass if mode == "cayley" else mass
        transformed, metric = mass @ inverse @ right, M
    _, V = _solve_unshifted(_declare_hermitian(transformed), metric, k, which)
    return (np.vecdot(V.T, (stiffness @ V).T) / np.vecdot(V.T, (mass @ V).T)).real, V


def _solve_shifted_dense(
    A: Any, M: Any, k: int, which: str, sigma: float, mode: str
) -> tuple[Array, Array]:
    A, M = to_dense(A), None if M is None else to_dense(M)
    is_buckling = mode == "buckling"
    w, V = ss.eigh(np.eye(len(A)) if M is None else M, A) if is_buckling else ss.eigh(A, M)
    with np.errstate(divide="ignore"):
        if is_buckling:
            w, transformed = 1 / w, 1 / (1 - sigma * w)
        else:
            transformed = (w + sigma if mode == "cayley" else 1) / (w - sigma)
    indices = _select_indices(transformed, k, which)
    return w[indices], V[:, indices]


def _select_eigenpairs(w: Array, V: Array, k: int, which: str) -> tuple[Array, Array]:
    indices = _select_indices(w, k, which)
    return w[indices], V[:, indices]


def _select_indices(values: Array, k: int, which: str) -> Array:
    if which != "BE":
        return np.sort(_rank_values(values, which)[-k:])
    order = np.argsort(values, stable=True)
    return np.sort(np.r_[order[: k // 2], order[k // 2 - k :]])


def _rank_values(values: Array, which: str) -> Array:
    """Return the indices of ``values``, with the one that ``which`` prefers last."""
    keys = np.abs(values) if which[1] == "M" else values
    order = np.argsort(keys, stable=True)
    return order if which[0] == "L" else order[::-1]


def _declare_hermitian(A: Any) -> Any:
    """Give an operator its adjoint product, which ``eigsh`` does not require of it."""
    if not is_operator(A):
        return A
    return LinearOperator(A.shape, A.matvec, A.matvec, A.matmat, A.dtype, A.matmat)


def _as_single_matrix(A: Any) -> Any:
    operator = aslinearoperator(A)
    if not np.issubdtype(operator.dtype, np.number):
        raise ValueError(f"`A` must be of numeric data type, not {operator.dtype}")
    if 0 in operator.shape:
        raise ValueError(f"`A` must not be empty. Its shape is {operator.shape}")
    if len(operator.shape) != 2:
        raise ValueError(f"Only 2-D input is supported, but `A` has shape {operator.shape}")
    if isinstance(A, np.ndarray):
        return np.atleast_2d(A)
    return A if sparse.issparse(A) else operator


def _validate_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be in {choices}, not {value!r}")
    return value


def _check_solver_hints(
    shape: tuple[int, int], k: int, ncv: Any, tol: Any, v0: Any, maxiter: Any, solver: str
) -> None:
    if solver == "arpack" and ncv is not None and (int(ncv) != ncv or not k < ncv < min(shape)):
        raise ValueError(f"`ncv` must be an integer satisfying `k < ncv < min(A.shape)`, not {ncv}")
    if tol < 0 or not np.isfinite(tol):
        raise ValueError(f"`tol` must be a non-negative floating point value, not {tol}")
    if v0 is not None:
        v0, length = np.asarray(v0), shape[0] if solver == "propack" else min(shape)
        if v0.dtype.kind not in "fc":
            raise ValueError(
                f"`v0` must be of floating or complex floating data type, not {v0.dtype}"
            )
        if v0.shape != (length,):
            raise ValueError(f"`v0` must have shape {(length,)}, not {v0.shape}")
    if maxiter is not None and (int(maxiter) != maxiter or maxiter <= 0):
        raise ValueError(f"`maxiter` must be a positive integer, not {maxiter}")


def _check_eigsh_arguments(
    A: Any, k: int, M: Any, sigma: Any, which: str, Minv: Any, OPinv: Any, mode: str
) -> None:
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"expected square matrix in 2-D, but A has shape {A.shape}")
    if M is not None and M.shape != A.shape:
        raise ValueError(f"wrong M dimensions {M.shape}, should be {A.shape}")
    if k <= 0:
        raise ValueError(f"k must be greater than 0, not {k}")
    if sigma is None and OPinv is not None:
        raise ValueError("OPinv needs sigma")
    if Minv is not None and (M is None or sigma is not None):
        raise ValueError("Minv needs M, and cannot be combined with sigma")
    _validate_choice("which", which, ("LM", "SM", "LA", "SA", "BE"))
    _validate_choice("mode", mode, ("normal", "buckling", "cayley"))
