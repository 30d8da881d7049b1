"""``eigvalsh``: the eigenvalues of a Hermitian problem, without its vectors."""

from typing import Any, Unpack, overload

from steadysvd._backends import get_backend
from steadysvd._backends.primitive import ArraySpec, Composite, Primitive
from steadysvd._core.options import Options, validate_options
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
from steadysvd._linalg.eigen import broadcast_pair, solve_eigenproblem, validate_eigh_input
from steadysvd._utils.arrays import Array


@overload
def eigvalsh[T](a: Tensor[T], b: object = None, **options: Unpack[EighOptions]) -> T: ...
@overload
def eigvalsh(
    a: ArrayInput, b: ArrayInput | None = None, **options: Unpack[EighOptions]
) -> Array: ...
@overload
def eigvalsh(a: object, b: object = None, **options: Unpack[EighOptions]) -> Any: ...
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    k: Integer | None = None,
    which: Which = "largest",
    tol: Real | None = None,
    engine: Engine = "auto",
    workers: Integer | None = None,
) -> Any:
    """Compute the eigenvalues of a Hermitian matrix.

    Parameters
    ----------
    a, b, k, which, tol, engine, workers
        As for :func:`eigh`.

    Returns
    -------
    array
        The eigenvalues in ascending order, of shape ``(..., k)``.

    Raises
    ------
    numpy.linalg.LinAlgError
        If an entry is not finite, or ``b`` is not positive definite. This is a ``ValueError``.
    ValueError
        If a matrix is not square or not Hermitian, or an option is out of range.

    Examples
    --------
    >>> eigvalsh([[2.0, 1.0], [1.0, 2.0]])
    array([1., 3.])
    """
    backend = get_backend(a, b)
    a, b = validate_eigh_input(backend, a, b)
    options = validate_options(a.shape, k, None, False, tol, None, engine, workers, "raise", which)
    if b is None:
        return backend.apply_composite(_EIGVALSH, a, options)
    if backend.is_host_data(a, b):
        return backend.call_on_host(_compute_eigvalsh, a, options, b)
    return _compose_eigvalsh(a, options, b)


def _compute_eigvalsh(a: Any, options: Options, b: Any = None) -> Array:
    return solve_eigenproblem(a, b, options, "eigvalsh").eigenvalues


def _compose_eigvalsh(a: Any, options: Options, b: Any = None) -> Any:
    if b is None and not get_backend(a).may_be_differentiated(a):
        (w,) = _VALUES_ONLY(a, options.engine, options.workers)
    else:
        w = primitives.decompose_hermitian(*broadcast_pair(a, b), options, is_for_values=True)[0]
    if options.k is None:
        return w
    selection = slice(options.k) if options.which == "smallest" else slice(-options.k, None)
    return primitives.copy_array(w[..., selection])


def _solve_values(a: Any, engine: str, workers: int | None) -> tuple[Any]:
    problem = primitives.create_array_problem(
        "eigvalsh", a, Options(engine=engine, workers=workers)
    )
    return (primitives.execute_anywhere(problem, a).S,)


_VALUES_ONLY = Primitive(
    "eigvalsh",
    "(Tensor a, str engine, int? workers) -> Tensor",
    lambda a, *_: [ArraySpec(a.shape[:-1], "real")],
    _solve_values,
    _solve_values,
)
_EIGVALSH = Composite(
    _compute_eigvalsh,
    _compose_eigvalsh,
    lambda a, options: ArraySpec((*a.shape[:-2], options.k or a.shape[-1]), "real"),
)
