"""``eigh``: Hermitian eigenproblems, standard and generalised, under the convention."""

from typing import Any, Unpack, overload

import numpy as np

from steadysvd._backends import Backend, get_backend, numpy_backend
from steadysvd._core.options import Options, validate_options
from steadysvd._core.problem import Operation, Problem, create_problem
from steadysvd._core.results import Eigenpairs
from steadysvd._core.validation import as_finite_array, check_square, get_result_dtype, is_sparse
from steadysvd._linalg import primitives
from steadysvd._linalg.annotations import (
    ArrayInput,
    EighOptions,
    Engine,
    Integer,
    Real,
    Tensor,
    Which,
)
from steadysvd._linalg.peer_keywords import EIGH_EQUIVALENTS, explain_peer_keywords
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.hermitian import symmetrize
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import get_namespace


@overload
def eigh[T](a: Tensor[T], b: object = None, **options: Unpack[EighOptions]) -> Eigenpairs[T]: ...
@overload
def eigh(
    a: ArrayInput, b: ArrayInput | None = None, **options: Unpack[EighOptions]
) -> Eigenpairs[Array]: ...
@overload
def eigh(a: object, b: object = None, **options: Unpack[EighOptions]) -> Eigenpairs[Any]: ...
@explain_peer_keywords(EIGH_EQUIVALENTS)
def eigh(
    a: Any,
    b: Any = None,
    *,
    k: Integer | None = None,
    which: Which = "largest",
    tol: Real | None = None,
    engine: Engine = "auto",
    workers: Integer | None = None,
) -> Eigenpairs:
    """Compute the eigenpairs of a Hermitian matrix, the same whichever solver runs.

    Parameters
    ----------
    a : array_like
        A real symmetric or complex Hermitian matrix, or a batch of them: anything that
        :func:`svd` takes. Both triangles are read, and must agree to half the digits of the dtype.
    b : array_like, optional
        A positive definite matrix or batch, for the problem ``a @ x = w * b @ x``. The
        vectors are then scaled so that ``x.conj() @ b @ x`` is 1.
    k : int, optional
        The number of eigenpairs to return.
    which : {"largest", "smallest"}
        Whether they are the last or the first ``k`` columns of the whole result.
    tol, engine, workers
        As for :func:`svd`.

    Returns
    -------
    Eigenpairs
        Unpacks as ``eigenvalues, eigenvectors``: ascending, with one vector in each column.

    Raises
    ------
    numpy.linalg.LinAlgError
        If an entry is not finite, or ``b`` is not positive definite. This is a ``ValueError``.
    ValueError
        If a matrix is not square or not Hermitian, or an option is out of range.

    Examples
    --------
    >>> eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
    array([1., 3.])
    """
    backend = get_backend(a, b)
    a, b = validate_eigh_input(backend, a, b)
    options = validate_options(a.shape, k, None, False, tol, None, engine, workers, "raise", which)
    if backend is numpy_backend:
        return solve_eigenproblem(a, b, options)
    if backend.is_host_data(*((a,) if b is None else (a, b))):
        return backend.call_on_host(solve_eigenproblem, a, b, options)
    # All are computed: the derivative of the retained vectors involves the others.
    w, X, _, details = primitives.decompose_hermitian(*broadcast_pair(a, b), options)
    if options.k:
        selection = slice(options.k) if which == "smallest" else slice(-options.k, None)
        w, X = primitives.copy_array(w[..., selection]), primitives.copy_array(X[..., selection])
    return Eigenpairs(w, X, details and details.info)


def validate_eigh_input(backend: Backend, a: Any, b: Any) -> tuple[Any, Any]:
    """Return square matrices of one library, whose batch axes broadcast. ``b`` may be None."""
    if b is not None and backend is not numpy_backend:
        a, b = backend.as_arrays(a=a, b=b)
    a = backend.as_matrix_input(a)
    check_square(a, "a")
    if b is not None:
        b = backend.as_matrix_input(b, "b")
        check_square(b, "b")
        sizes = zip(a.shape[::-1], b.shape[::-1], strict=False)
        if a.shape[-1] != b.shape[-1] or not all(i == j or 1 in (i, j) for i, j in sizes):
            shapes = f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}"
            raise ValueError(f"{shapes}, which do not match")
    return a, b


def broadcast_pair(a: Any, b: Any) -> tuple[Any, Any]:
    """Return two tensors with one shape and dtype. ``b`` may be None."""
    if b is None:
        return a, None
    xp = get_namespace(a)
    dtype = xp.promote_types(a.dtype, b.dtype)
    a, b = xp.broadcast_arrays(xp.astype(a, dtype, copy=False), xp.astype(b, dtype, copy=False))
    return a, b


def create_eigh_problem(a: Any, b: Any, options: Options) -> Problem:
    """Describe the eigenproblem for the NumPy backend's output of :func:`validate_eigh_input`."""
    if b is None:
        return create_problem("eigh", a, options, has_diagnostics=False)
    shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    dtype = np.result_type(get_result_dtype(a.dtype), get_result_dtype(b.dtype))
    storage = create_problem("eigh", a, options).storage if is_sparse(b) else "dense"
    storage = storage if storage in ("sparse", "operator") else "dense"
    return Problem("eigh", shape, dtype, storage, options, is_generalized=True)


def solve_eigenproblem(
    a: Any, b: Any, options: Options, operation: Operation = "eigh"
) -> Eigenpairs:
    """Solve validated host input. The vectors are None for the operation ``"eigvalsh"``."""
    problem = create_eigh_problem(a, b, options)._replace(operation=operation)
    if b is not None and problem.storage == "dense":
        a, b = (symmetrize(as_finite_array(x, name), name) for x, name in ((a, "a"), (b, "b")))
    solution = execute(problem, a, b)
    return Eigenpairs(solution.S, solution.U, solution.info)
