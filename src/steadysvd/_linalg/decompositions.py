"""``svd``, ``svdvals`` and ``explain_plan``."""

from functools import partial
from typing import Any, Unpack, overload

import numpy as np

from steadysvd._backends import Backend, get_backend, numpy_backend
from steadysvd._backends.primitive import ArraySpec, Composite
from steadysvd._core.options import Options, validate_options
from steadysvd._core.problem import Operation, Plan, create_problem
from steadysvd._core.results import SVD
from steadysvd._core.rules import RankCriterion
from steadysvd._core.validation import get_result_dtype, is_dask
from steadysvd._linalg import primitives, products
from steadysvd._linalg.annotations import (
    ArrayInput,
    EighOptions,
    Engine,
    Integer,
    NonFinite,
    Real,
    SvdOptions,
    SvdvalsOptions,
    Tensor,
    Which,
)
from steadysvd._linalg.derivatives.common import reject_where
from steadysvd._linalg.eigen import create_eigh_problem, validate_eigh_input
from steadysvd._linalg.peer_keywords import SVD_EQUIVALENTS, explain_peer_keywords
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.planner import create_plan
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import get_namespace

__all__ = ["explain_plan", "svd", "svdvals"]

_OPERATIONS = ("svd", "svdvals", "eigh", "eigvalsh")


@overload
def svd[T](a: Tensor[T], **options: Unpack[SvdOptions]) -> SVD[T]: ...
@overload
def svd(a: ArrayInput, **options: Unpack[SvdOptions]) -> SVD[Array]: ...
@overload
def svd(a: object, **options: Unpack[SvdOptions]) -> SVD[Any]: ...
@explain_peer_keywords(SVD_EQUIVALENTS)
def svd(
    a: Any,
    *,
    k: Integer | None = None,
    which: Which = "largest",
    energy: Real | None = None,
    full_matrices: bool = False,
    reference: Any = None,
    tol: Real | None = None,
    tau: Real | None = None,
    engine: Engine = "auto",
    workers: Integer | None = None,
    nonfinite: NonFinite = "raise",
    out: Array | None = None,
) -> SVD:
    """Compute the singular value decomposition, with the same vectors whichever solver runs.

    Parameters
    ----------
    a : array_like
        A matrix or a batch of shape ``(..., m, n)``, real or complex: a NumPy or JAX array, a
        torch tensor, a list, a DataFrame, a sparse matrix, a ``LinearOperator``, a memory map or
        a Dask array. It is not modified. Single precision keeps its dtype, half precision gives
        single, and integers give float64.
    k : int, optional
        The number of components to return.
    which : {"largest", "smallest"}
        Whether they are the first or the last ``k`` of the thin decomposition.
    energy : float, optional
        Return the fewest components that hold this fraction of the sum of squares; for a batch,
        the fewest that do so in every matrix.
    full_matrices : bool
        Complete ``U`` and ``Vh`` to square matrices.
    reference : SVD or tuple, optional
        An earlier result, or ``(U, S, Vh)``, to stay close to instead of following the
        convention. See :func:`align`.
    tol : float, optional
        Let an iterative solver stop at this relative residual. By default nothing is approximate.
    tau : float, optional
        The convention's tolerance, 3e-13 by default. A larger one merges more values.
    engine : {"auto", "jacobi", "qr", "gram", "tall", "lanczos", "shift_invert", "lapack"}
        The preferred engine. One that cannot reach full accuracy falls back to LAPACK.
    workers : int, optional
        The maximum number of threads; by default one for each core.
    nonfinite : {"raise", "nan"}
        ``"raise"`` names the first NaN or infinity. ``"nan"`` fills that matrix's factors with
        NaN and decomposes the rest of the batch.
    out : ndarray, optional
        An array of the shape and dtype of ``U`` to write it to, such as a memory map.

    Returns
    -------
    SVD
        Unpacks as ``U, S, Vh``, with ``S`` descending. They are tensors or JAX arrays if ``a`` is.

    Raises
    ------
    numpy.linalg.LinAlgError
        If an entry is not finite. This is a ``ValueError``.
    ValueError
        If an option is out of range, or ``energy`` is given under ``jax.jit`` or ``vmap``.
    TypeError
        If ``a`` is not numeric, or an option has the wrong type.

    Examples
    --------
    >>> U, S, Vh = svd([[3.0, 0.0], [0.0, -4.0]])
    >>> S
    array([4., 3.])
    >>> svd([[3.0, 0.0], [0.0, -4.0]], k=1, which="smallest").Vh
    array([[1., 0.]])
    """
    backend = get_backend(a, reference)
    matrix = backend.as_matrix_input(a)
    options = validate_options(
        matrix.shape, k, energy, full_matrices, tol, tau, engine, workers, nonfinite, which
    )
    if reference is not None and which == "smallest":
        raise ValueError("which='smallest' cannot be combined with reference: use align")
    if backend is not numpy_backend:
        if out is not None:
            raise TypeError("out cannot be used with tensors or JAX arrays")
        return _decompose_tensor(backend, matrix, options, reference)
    if out is not None:
        _check_out(out, a if isinstance(a, np.memmap) else matrix, options, reference)
    if reference is None:
        return _solve(matrix, options, out)
    return _solve_aligned(matrix, options, reference)


def _solve(a: Any, options: Options, out: Any = None) -> SVD:
    problem = create_problem("svd", a, options, has_out=out is not None)
    result = execute(problem, a, out=out).to_svd()
    return result if out is None and problem.storage != "dask" else _write_out(result, out)


def _solve_aligned(a: Any, options: Options, reference: Any) -> SVD:
    from steadysvd._pipeline.aligned import solve_aligned

    return solve_aligned(reference, partial(_solve, a), a.shape, options)


def _decompose_tensor(backend: Backend, a: Any, options: Options, reference: Any) -> SVD:
    if reference is None:
        if backend.is_host_data(a):
            return backend.call_on_host(_solve, a, options)
    else:
        from steadysvd._linalg import alignment

        reference = alignment.as_reference_tensors(reference, a)
        if backend.is_host_data(a, *reference):
            return backend.call_on_host(
                lambda a, U, Vh: _solve_aligned(a, options, (U, None, Vh)), a, *reference
            )

    # The derivative of the retained vectors involves the others. If it is only possible that one
    # will be taken, the primitive computes the others then.
    is_leading = reference is None and options.energy is None and options.which == "largest"
    is_partial = is_leading and options.k is not None and not backend.requires_gradient(a)
    decomposition = primitives.decompose(a, options if is_partial else options._replace(k=None))
    size = min(a.shape[-2:])
    count = options.k or size
    if options.energy is not None and 0 not in decomposition.S.shape:
        count = _count_by_energy(backend, decomposition.S, options.energy)
    elif options.energy is not None:
        count = 0
    selection = slice(size - count, size) if options.which == "smallest" else slice(0, count)

    if reference is not None:
        result: SVD = alignment.align_tensors(decomposition, reference, count)
    else:
        result = decomposition.to_svd(None if is_partial or count == size else selection)
    if backend.may_be_differentiated(a):
        source = None if is_partial else decomposition
        # A copy, because ``a`` may yet change in place.
        result._product = partial(
            _reconstruct, primitives.copy_array(a), options, source, selection
        )
    return result


def _count_by_energy(backend: Backend, S: Any, energy: float) -> int:
    xp, is_retained = (
        get_namespace(S),
        products.select_by_criterion(S, RankCriterion(None, energy, None)),
    )
    count = backend.read_scalar(xp.max(xp.sum(is_retained, axis=-1)), True)
    if count is None:
        raise ValueError(
            "energy makes the result's shape depend on the data, which jit and vmap do not allow: "
            "pass k, or use low_rank(a, energy=...), whose shape is fixed"
        )
    return count


def _reconstruct(a: Any, options: Options, source: Any, selection: slice, result: SVD) -> Any:
    """Return the product of the factors of ``result``, with an exact gradient at ties too."""
    if source is None:
        source = primitives.decompose(a, options._replace(k=None))
    elif result.S is not source.S:
        xp = get_namespace(a)
        is_modified = xp.any(xp.abs(result.S - source.S[..., selection]) > 0, axis=-1)
        message = "S was modified by an inplace operation, so it no longer belongs to the matrix"
        source = source._replace(S=reject_where(source.S, is_modified, message))
    return products.reconstruct_slice(a, source, selection.start, selection.stop)


@overload
def svdvals[T](a: Tensor[T], **options: Unpack[SvdvalsOptions]) -> T: ...
@overload
def svdvals(a: ArrayInput, **options: Unpack[SvdvalsOptions]) -> Array: ...
@overload
def svdvals(a: object, **options: Unpack[SvdvalsOptions]) -> Any: ...
@explain_peer_keywords(SVD_EQUIVALENTS)
def svdvals(
    a: Any,
    *,
    k: Integer | None = None,
    which: Which = "largest",
    tol: Real | None = None,
    engine: Engine = "auto",
    workers: Integer | None = None,
    nonfinite: NonFinite = "raise",
) -> Any:
    """Compute the singular values alone.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes.
    k, which, tol, engine, workers, nonfinite
        As for :func:`svd`.

    Returns
    -------
    array
        The values in descending order, of shape ``(..., k)``. Those that are only round-off are 0.

    Raises
    ------
    numpy.linalg.LinAlgError
        If an entry is not finite. This is a ``ValueError``.
    ValueError, TypeError
        If an option is out of range or has the wrong type.

    Examples
    --------
    >>> svdvals([[3.0, 0.0], [0.0, -4.0]])
    array([4., 3.])
    """
    backend = get_backend(a)
    a = backend.as_matrix_input(a)
    options = validate_options(
        a.shape, k, None, False, tol, None, engine, workers, nonfinite, which
    )
    return backend.apply_composite(_SVDVALS, a, options)


def _compute_svdvals(a: Any, options: Options) -> Array:
    return execute(create_problem("svdvals", a, options), a).S


def _compose_svdvals(a: Any, options: Options) -> Any:
    if options.k is None or options.which == "largest":
        return primitives.compute_singular_values(a, options)
    values = primitives.compute_singular_values(a, options._replace(k=None))
    return primitives.copy_array(values[..., -options.k :])


_SVDVALS = Composite(
    _compute_svdvals,
    _compose_svdvals,
    lambda a, options: ArraySpec((*a.shape[:-2], options.k or min(a.shape[-2:])), "real"),
)


def explain_plan(
    a: Any, b: Any = None, *, operation: Operation = "svd", **options: Unpack[SvdOptions]
) -> Plan:
    """Say which engines a call would try, and why. Nothing is solved, and no entry is read.

    Parameters
    ----------
    a : array_like
        Anything that :func:`svd` takes. A tensor's plan depends on its device.
    b : array_like, optional
        The second matrix of a generalised eigenproblem.
    operation : {"svd", "svdvals", "eigh", "eigvalsh"}
        The function that would be called.
    **options
        Its keyword arguments. ``reference`` does not affect the plan.

    Returns
    -------
    Plan
        ``str(plan)`` names each engine in order, and the reason for it.

    Raises
    ------
    ValueError, TypeError
        If the function would reject the shape or the options.

    Examples
    --------
    >>> import numpy as np
    >>> print(explain_plan(np.ones((2, 2))))
    svd of dense 2 x 2, float64
    1. jacobi: the matrices are tiny
    2. lapack: solves any matrix that the steps above could not
    """
    if operation not in _OPERATIONS:
        raise ValueError(f"operation must be one of {', '.join(_OPERATIONS)}, not {operation!r}")
    is_hermitian, backend = operation.startswith("eig"), get_backend(a, b)
    if b is not None and not is_hermitian:
        raise ValueError("b is for operation='eigh' or 'eigvalsh'")
    names = {"svd": SvdOptions, "svdvals": SvdvalsOptions}.get(
        operation, EighOptions
    ).__optional_keys__
    if unknown := sorted(options.keys() - names):
        raise TypeError(f"{operation}() has no argument {unknown[0]!r}")
    a, b = (
        validate_eigh_input(backend, a, b) if is_hermitian else (backend.as_matrix_input(a), None)
    )
    options.pop("reference", None)
    has_out = options.pop("out", None) is not None
    validated = validate_options(a.shape, **options)  # type: ignore[misc]

    if backend is not numpy_backend:
        return create_plan(primitives.describe_tensor_call(operation, a, b, validated))
    if is_hermitian:
        return create_plan(create_eigh_problem(a, b, validated)._replace(operation=operation))
    return create_plan(create_problem(operation, a, validated, has_out=has_out))


def _check_out(out: Any, a: Any, options: Options, reference: Any) -> None:
    if options.energy is not None or reference is not None:
        raise ValueError("out cannot be combined with energy or reference")
    column_count = a.shape[-2] if options.full_matrices else options.k or min(a.shape[-2:])
    shape, dtype = (*a.shape[:-1], column_count), get_result_dtype(np.dtype(a.dtype))
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise TypeError("out must be a writable array")
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if isinstance(a, np.ndarray) and (np.may_share_memory(a, out) or _map_same_file(a, out)):
        raise ValueError("out overlaps a, which is never modified")


def _map_same_file(a: Array, out: Array) -> bool:
    first, second = getattr(a, "filename", None), getattr(out, "filename", None)
    return first is not None and first == second


def _write_out(result: SVD, out: Any) -> SVD:
    """Return the result with ``U`` in ``out`` or, if that is None, as a lazy Dask array."""
    U = result.U
    if out is None:
        import dask.array

        out = dask.array.asarray(U)
    elif is_dask(U):
        row = 0
        for block in U.blocks.ravel():  # a remote worker could not write to ``out``
            out[row : row + len(block)] = block.compute()
            row += len(block)
    elif U is not out:
        out[...] = U
    return SVD(out, result.S, result.Vh, result.engine, result.diagnostics, result.info)
