"""What an SVD is computed for: pseudoinverses, least squares, null spaces and nearest matrices."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from array_api_compat import device

from steadysvd._backends import get_backend
from steadysvd._backends.primitive import Arrays, Primitive
from steadysvd._core.options import validate_bool, validate_integer, validate_non_negative
from steadysvd._core.tolerances import MAX_PIVOTED_NULL_VECTORS
from steadysvd._core.validation import (
    check_square,
    is_native_array,
    is_operator,
    is_sparse,
    to_dense,
)
from steadysvd._linalg import derived_primitives as primitives
from steadysvd._linalg.annotations import ArrayInput, Integer, Real, Tensor
from steadysvd._linalg.decompositions import svd
from steadysvd._linalg.derivatives.derived import compute_slopes
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import conjugate_transpose, get_namespace, is_complex

type Side = Literal["right", "left"]
type MatrixFunction = Literal["sqrt", "inverse_sqrt", "log", "exp"] | Callable[[Any], Any]

_FUNCTION_NAMES = ("sqrt", "inverse_sqrt", "log", "exp")


class LeastSquares[A](NamedTuple):
    """The result of :func:`lstsq`.

    Attributes
    ----------
    solution : array
        The ``x`` of least norm among those that minimise ``norm(a @ x - b)``.
    residuals : array
        The sum of squared residuals for each column of ``b``, whatever the rank and shape.
    rank : array
        The number of singular values that the solution uses.
    singular_values : array
        Those of ``a``, descending.

    Examples
    --------
    >>> lstsq([[1.0], [1.0]], [1.0, 3.0]).solution
    array([2.])
    """

    solution: A
    residuals: A
    rank: A
    singular_values: A


@overload
def pinv[T](a: Tensor[T], *, rtol: Any = None) -> T: ...
@overload
def pinv(a: ArrayInput, *, rtol: Any = None) -> Array: ...
@overload
def pinv(a: object, *, rtol: Any = None) -> Any: ...
def pinv(a: Any, *, rtol: Any = None) -> Any:
    """Compute the Moore-Penrose pseudoinverse.

    Parameters
    ----------
    a : array_like or tensor
        A matrix or a batch of shape ``(..., m, n)``, real or complex.
    rtol : float or array_like, optional
        Also drop singular values of at most this fraction of the largest; one number, or one for
        each matrix. By default only the convention's null values are dropped, so that rows and
        columns in very different units all count.

    Returns
    -------
    array
        Of shape ``(..., n, m)``, in the library and precision of ``a``.

    Raises
    ------
    ValueError
        If ``a`` is not finite, or the result overflows.

    Examples
    --------
    >>> pinv([[2.0, 0.0], [0.0, 0.0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    a = _as_dense_matrices(a)
    return _apply(primitives.PINV, 1, [a, _as_rtol(rtol, a)])[0]


@overload
def lstsq[T](a: Tensor[T], b: object, *, rtol: Any = None) -> LeastSquares[T]: ...
@overload
def lstsq(a: ArrayInput, b: ArrayInput, *, rtol: Any = None) -> LeastSquares[Array]: ...
@overload
def lstsq(a: object, b: object, *, rtol: Any = None) -> LeastSquares[Any]: ...
def lstsq(a: Any, b: Any, *, rtol: Any = None) -> LeastSquares[Any]:
    """Solve ``a @ x = b`` in the least-squares sense, with the least norm.

    Parameters
    ----------
    a : array_like or tensor
        A matrix or a batch of shape ``(..., m, n)``, real or complex.
    b : array_like or tensor
        Vectors, if its shape is ``(m,)`` or ``a.shape[:-1]``. Otherwise matrices of shape
        ``(..., m, k)``, whose batch axes broadcast with those of ``a``.
    rtol : float or array_like, optional
        As for :func:`pinv`.

    Returns
    -------
    LeastSquares
        Unpacks as ``solution, residuals, rank, singular_values``.

    Raises
    ------
    ValueError
        If the shapes do not match, an entry is not finite, or the result overflows.

    Examples
    --------
    >>> x, residuals, rank, _ = lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0])
    >>> x.round(12), int(rank)
    (array([1., 2.]), 2)
    """
    a, b = _as_operands(a=a, b=b)
    a, xp, b_shape = _as_dense_matrices(a), get_namespace(a), tuple(b.shape)
    is_vector = b.ndim == 1 or b_shape == tuple(a.shape[:-1])
    b = b[..., None] if is_vector else b
    if b.ndim < 2 or b.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"a has shape {tuple(a.shape)}, so b must have {a.shape[-2]} rows, "
            f"but its shape is {b_shape}"
        )
    if a.ndim == 2 and b.ndim > 2:  # one decomposition serves the whole batch of b
        *batch_shape, m, count = b.shape
        columns = xp.moveaxis(b, -2, 0).reshape(m, math.prod(batch_shape) * count)
        x, residuals, rank, S = lstsq(a, columns, rtol=rtol)
        return LeastSquares(
            xp.moveaxis(x.reshape(len(x), *batch_shape, count), 0, -2),
            residuals.reshape(*batch_shape, count),
            xp.broadcast_to(rank, tuple(batch_shape)),
            xp.broadcast_to(S, (*batch_shape, len(S))),
        )
    a, b = _broadcast_batches(a=a, b=b)
    x, residuals, rank, S = _apply(primitives.LSTSQ, 4, [a, b, _as_rtol(rtol, a)])
    if is_vector:
        x, residuals = x[..., 0], residuals[..., 0]
    return LeastSquares(x, residuals[()], rank[()], S)


@overload
def null_space[T](
    a: Tensor[T], *, rtol: Real | None = None, nullity: Integer | None = None
) -> T: ...
@overload
def null_space(
    a: ArrayInput, *, rtol: Real | None = None, nullity: Integer | None = None
) -> Array: ...
@overload
def null_space(a: object, *, rtol: Real | None = None, nullity: Integer | None = None) -> Any: ...
def null_space(a: Any, *, rtol: Real | None = None, nullity: Integer | None = None) -> Any:
    """Compute an orthonormal basis of the null space, under the convention.

    Parameters
    ----------
    a : array_like or tensor
        A matrix or a batch of shape ``(..., m, n)``, real or complex.
    rtol : float, optional
        Also count singular values of at most this fraction of the largest as 0.
    nullity : int, optional
        Return this many vectors, those of the smallest singular values, whatever the rank. It
        gives the noise subspace of noisy data, and the fixed shape that ``jit`` and ``vmap`` need.

    Returns
    -------
    array
        Of shape ``(..., n, nullity)``: the last columns of the full ``V`` of :func:`svd`.

    Raises
    ------
    ValueError
        If ``a`` is not finite, or if ``nullity`` is None and the ranks in the batch differ or
        cannot be read.

    Examples
    --------
    >>> null_space([[3.0, 4.0]])
    array([[ 0.8],
           [-0.6]])
    """
    a = _as_dense_matrices(a)
    xp, (m, n) = get_namespace(a), a.shape[-2:]
    if nullity is not None:
        if rtol is not None:
            raise ValueError("give rtol or nullity, not both")
        if (nullity := validate_integer(nullity, "nullity", 0)) > n:
            raise ValueError(f"nullity is {nullity}, but a has only {n} columns")
    rtol = 0.0 if rtol is None else validate_non_negative(rtol, "rtol")
    is_host_batch = a.ndim > 2 and get_backend(a).is_host_data(a)
    if is_host_batch and not rtol and nullity is None and 0 < n <= MAX_PIVOTED_NULL_VECTORS:
        # Skipping the convention for the other vectors halves the time.
        S, Vh = get_backend(a).call_on_host(primitives.compute_short_null_vectors, a)
    else:
        _, S, Vh = svd(a, full_matrices=m < n)
    rank = _get_common_rank(S, rtol) if nullity is None else n - nullity
    basis = conjugate_transpose(Vh[..., rank:, :])
    if isinstance(basis, np.ndarray):
        return basis.copy("K")  # a view would keep all of V in memory
    if 0 < n - rank <= max(rank, MAX_PIVOTED_NULL_VECTORS) and rank <= S.shape[-1]:
        is_pivoted = xp.sum(S > 0, axis=-1) == rank
        return primitives.PIVOTED_BASIS(basis, is_pivoted)[0]
    return basis


def _get_common_rank(S: Any, rtol: float) -> int:
    xp, backend = get_namespace(S), get_backend(S)
    if not math.prod(S.shape):
        return S.shape[-1]
    is_retained = (rtol * S[..., :1] if rtol else 0) < S
    ranks = xp.einsum("...i->...", xp.astype(is_retained, xp.int32))  # faster than `sum` in NumPy
    low, high = (backend.read_scalar(reduce(ranks), True) for reduce in (xp.min, xp.max))
    if low is None:
        raise ValueError("the shape of the result depends on the entries of a: pass nullity")
    if low != high:
        raise ValueError(
            f"the ranks in the batch range from {low} to {high}, so the null spaces have no common "
            "shape: pass nullity, or one matrix at a time"
        )
    return low


@overload
def polar[T](a: Tensor[T], side: Side = "right") -> tuple[T, T]: ...
@overload
def polar(a: ArrayInput, side: Side = "right") -> tuple[Array, Array]: ...
@overload
def polar(a: object, side: Side = "right") -> tuple[Any, Any]: ...
def polar(a: Any, side: Side = "right") -> tuple[Any, Any]:
    """Factor a matrix into its nearest unitary matrix and a positive semidefinite one.

    Parameters
    ----------
    a : array_like or tensor
        A matrix or a batch of shape ``(..., m, n)``, real or complex.
    side : {"right", "left"}
        Whether ``a`` is ``unitary @ positive`` or ``positive @ unitary``.

    Returns
    -------
    unitary : array
        ``U @ Vh`` of :func:`svd`, so the convention fixes it if ``a`` is rank deficient.
    positive : array
        Hermitian, of order ``n`` on the right and ``m`` on the left.

    Raises
    ------
    ValueError
        If ``side`` is invalid, or ``a`` is not finite.

    Examples
    --------
    >>> polar([[0.0, 2.0], [3.0, 0.0]])[1]
    array([[3., 0.],
           [0., 2.]])
    """
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")
    unitary, positive = _apply(primitives.POLAR, 2, [_as_dense_matrices(a)], side == "left")
    return unitary, positive


@overload
def orthogonal_procrustes[T](
    a: Tensor[T], b: object, *, proper: bool = False, weights: object | None = None
) -> tuple[T, T]: ...
@overload
def orthogonal_procrustes(
    a: ArrayInput, b: ArrayInput, *, proper: bool = False, weights: ArrayInput | None = None
) -> tuple[Array, Array]: ...
@overload
def orthogonal_procrustes(
    a: object, b: object, *, proper: bool = False, weights: object | None = None
) -> tuple[Any, Any]: ...
def orthogonal_procrustes(
    a: Any, b: Any, *, proper: bool = False, weights: Any = None
) -> tuple[Any, Any]:
    """Find the unitary ``R`` that brings ``a @ R`` nearest to ``b``.

    Neither set of points is centred. If a rotation and a reflection fit equally well, as for
    planar points, the result is the rotation. The convention settles any other choice.

    Parameters
    ----------
    a, b : array_like or tensor
        Points as rows, of shape ``(..., m, n)``. The batch axes broadcast.
    proper : bool
        Require ``det(R) == 1``, as Kabsch's and Wahba's problems do.
    weights : array_like or tensor, optional
        The weight of each point's squared distance, of shape ``(..., m)`` and not negative.

    Returns
    -------
    R : array
        Of shape ``(..., n, n)``.
    scale : array
        The weighted inner product of ``a @ R`` and ``b``, as in SciPy. Divided by the weighted sum
        of squares of ``a``, it is the best factor to scale ``a @ R`` by.

    Raises
    ------
    ValueError
        If the shapes do not match, an entry is not finite, or a weight is negative.

    Examples
    --------
    >>> orthogonal_procrustes([[1.0, 0.0]], [[0.0, 1.0]], proper=True)[0]
    array([[ 0.,  1.],
           [-1.,  0.]])
    """
    proper, backend = validate_bool(proper, "proper"), get_backend(a, b, weights)
    if weights is not None:
        a, b, weights = backend.as_arrays(a=a, b=b, weights=weights)
    a, b = _as_operands(a=a, b=b)
    a, b = _as_dense_matrices(a), _as_dense_matrices(b, "b")
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"the shapes of a and b differ: {tuple(a.shape)} and {tuple(b.shape)}")
    xp, is_plain = get_namespace(a), backend.is_host_data(a, b)
    if weights is None:
        a, b = _broadcast_batches(a=a, b=b)
        weights = None if is_plain else xp.ones_like(xp.sum(a.real, axis=-1, keepdims=True))
    elif is_complex(weights) or weights.shape[-1:] != a.shape[-2:-1]:
        raise ValueError(
            f"weights must be real with one entry for each of the {a.shape[-2]} rows, "
            f"but it is {weights.dtype} of shape {tuple(weights.shape)}"
        )
    else:
        weights = weights if xp is np else xp.astype(weights, a.real.dtype)
        a, b, weights = _broadcast_batches(a=a, b=b, weights=weights[..., None])
    R, scale = _apply(primitives.PROCRUSTES, 2, [a, b, weights], proper)
    return R, scale[()]


@overload
def apply_matrix_function[T](a: Tensor[T], function: MatrixFunction) -> T: ...
@overload
def apply_matrix_function(a: ArrayInput, function: MatrixFunction) -> Array: ...
@overload
def apply_matrix_function(a: object, function: MatrixFunction) -> Any: ...
def apply_matrix_function(a: Any, function: MatrixFunction) -> Any:
    """Compute ``V @ diag(function(w)) @ V^H`` for a Hermitian matrix with eigenpairs ``w, V``.

    Parameters
    ----------
    a : array_like or tensor
        A real symmetric or complex Hermitian matrix, or a batch.
    function : {"sqrt", "inverse_sqrt", "log", "exp"} or callable
        ``"sqrt"`` needs a positive semidefinite matrix, and takes eigenvalues that are only
        round-off as 0. ``"inverse_sqrt"`` and ``"log"`` need a positive definite one. A callable
        gets all the eigenvalues as one array of the library of ``a``, and must act on each
        separately. Its values may be complex, and may depend on tensors that need gradients.

    Returns
    -------
    array
        Of the shape of ``a``.

    Raises
    ------
    LinAlgError
        If ``a`` is not finite, or has an eigenvalue outside the domain of a named function.
    ValueError
        If ``a`` is not Hermitian, or a value of the function is not finite.

    Examples
    --------
    >>> apply_matrix_function([[5.0, 4.0], [4.0, 5.0]], "sqrt")
    array([[2., 1.],
           [1., 2.]])
    """
    a = _as_dense_matrices(a)
    check_square(a)
    if callable(function):
        return _apply_callable(a, function)
    if function not in _FUNCTION_NAMES:
        raise ValueError(
            f"function must be a callable or one of {_FUNCTION_NAMES}, not {function!r}"
        )
    return _apply(primitives.NAMED_FUNCTION, 1, [a], function)[0]


def _apply_callable(a: Any, function: Callable[[Any], Any]) -> Any:
    xp, backend = get_namespace(a), get_backend(a)
    w, V = _apply(primitives.EIGENPAIRS, 2, [a])
    (values,) = backend.as_arrays(values=function(w))
    if values.shape != w.shape:
        raise ValueError(
            f"function must return one value for each eigenvalue, in shape {tuple(w.shape)}, "
            f"not {tuple(values.shape)}"
        )
    if xp is np:
        if not (is_finite := np.isfinite(values)).all():
            value, eigenvalue = values[~is_finite][0], w[~is_finite][0]
            raise ValueError(f"function gives {value} for the eigenvalue {eigenvalue:.6g}")
        return primitives.compute_composition(V, values)[0]
    dtype = xp.result_type(V.dtype, xp.complex64) if is_complex(values) else V.dtype
    needs_slopes = backend.may_be_differentiated(a) and math.prod(w.shape)
    slopes = compute_slopes(function, w) if needs_slopes else xp.zeros_like(w)
    V, values, a, slopes = (xp.astype(x, dtype, copy=False) for x in (V, values, a, slopes))
    return primitives.COMPOSITION(V, values, a, w, slopes)[0]


def _apply(primitive: Primitive, output_count: int, inputs: Arrays, *parameters: Any) -> Arrays:
    """Return a primitive's results. For plain host data, its factors are not even stored."""
    assert primitive.compute
    if isinstance(inputs[0], np.ndarray):
        return primitive.compute(*inputs, *parameters, output_count)
    backend = get_backend(inputs[0])
    if backend.is_host_data(*(x for x in inputs if x is not None)):
        return backend.call_on_host(primitive.compute, *inputs, *parameters, output_count)
    return primitive(*inputs, *parameters)[:output_count]


def _as_dense_matrices(a: Any, name: str = "a") -> Any:
    if type(a) is np.ndarray and a.ndim >= 2 and a.dtype.char in "fdFD":
        return a
    backend = get_backend(a)
    matrices = backend.as_matrix_input(a, name)
    return to_dense(matrices) if backend is get_backend() else matrices


def _as_operands(**arguments: Any) -> Arrays:
    """Convert two arguments to dense arrays of one library; tensors also to one dtype."""
    x, y = arguments.values()
    if is_native_array(x) and is_native_array(y):
        return x, y
    for name, value in arguments.items():
        if is_sparse(value) or is_operator(value):
            arguments[name] = to_dense(value)
    x, y = get_backend(*arguments.values()).as_arrays(**arguments)
    if isinstance(x, np.ndarray):
        return x, y
    xp = get_namespace(x)
    return [xp.astype(z, xp.result_type(x.dtype, y.dtype), copy=False) for z in (x, y)]


def _broadcast_batches(**arrays: Any) -> Arrays:
    batch_shapes = [tuple(x.shape[:-2]) for x in arrays.values()]
    if all(shape == batch_shapes[0] for shape in batch_shapes):
        return list(arrays.values())
    try:
        shape = np.broadcast_shapes(*batch_shapes)
    except ValueError:
        shapes = ", ".join(f"{name} {x}" for name, x in zip(arrays, batch_shapes, strict=True))
        raise ValueError(f"the batch shapes do not broadcast: {shapes}") from None
    return [get_namespace(x).broadcast_to(x, (*shape, *x.shape[-2:])) for x in arrays.values()]


def _as_rtol(rtol: Any, a: Any) -> Any:
    """Return ``rtol`` as a 1 x 1 matrix for each matrix of ``a``; None if NumPy needs none."""
    xp, shape = get_namespace(a), (*a.shape[:-2], 1, 1)
    if rtol is None and xp is np:
        return None
    dtype = np.float64 if xp is np else a.real.dtype
    if rtol is None or np.isscalar(rtol):
        value = 0.0 if rtol is None else validate_non_negative(rtol, "rtol")
        return xp.full(shape, value, dtype=dtype, device=device(a))
    backend = get_backend(a)
    rtol = xp.astype(backend.stop_gradient(backend.as_arrays(a=a, rtol=rtol)[1]), dtype)
    if backend.read_scalar(xp.all(rtol >= 0)) is False:
        raise ValueError("rtol must not be negative or NaN")
    if rtol.ndim > a.ndim - 2:
        raise ValueError(
            f"rtol has shape {tuple(rtol.shape)}, but the batch has shape {shape[:-2]}"
        )
    return _broadcast_batches(a=a, rtol=rtol[..., None, None])[1]
