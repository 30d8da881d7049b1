"""The decompositions of tensors, as differentiable primitives.

Every function here takes dense arrays in the dtype of their results, from ``as_matrix_input``.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadysvd._backends import get_backend
from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._core.factors import is_wide
from steadysvd._core.options import Options
from steadysvd._core.problem import ExecutionInfo, Operation, Problem
from steadysvd._core.results import SVD, TRACED, Diagnostics, Solution
from steadysvd._core.validation import check_finite
from steadysvd._linalg.derivatives import checks, factors, fused
from steadysvd._linalg.derivatives.common import (
    adjoint,
    compute_column_norms,
    matmul,
    may_be_true,
    pad_components,
)
from steadysvd._linalg.derivatives.factors import Sides
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.hermitian import symmetrize
from steadysvd._utils.arrays import DType
from steadysvd._utils.namespace import copy_to_host, get_namespace

#: The options that fix the outputs' shapes without reading the data, and ``Problem.data_epsilon``.
_SVD_PARAMETERS = (
    "int? k, bool full_matrices, float? tol, float tau, str engine, int? workers, str nonfinite, "
    "float? data_epsilon"
)
_EIGH_SIGNATURE = "str engine, int? workers) -> (Tensor, Tensor, Tensor)"


@dataclass(frozen=True)
class Details:
    """What an eager call knows besides its arrays."""

    diagnostics: Diagnostics | None
    info: ExecutionInfo | None


class Decomposition(NamedTuple):
    """Canonical factors and the flags of their diagnostics. ``details`` is None under a trace."""

    U: Any
    S: Any
    Vh: Any
    flags: Any
    details: Details | None

    def to_svd(self, selection: slice | None = None) -> SVD:
        """Return the components in ``selection``: copies, since a view would keep all of them."""
        U, S, Vh, _, details = self
        if selection is not None:
            U, S, Vh = map(
                copy_array, (U[..., selection], S[..., selection], Vh[..., selection, :])
            )
        if details is None:
            return SVD(U, S, Vh, TRACED)
        diagnostics = partial(_copy_diagnostics, details.diagnostics, selection or slice(None))
        engine = details.info.engine if details.info else "given"
        return SVD(U, S, Vh, engine, diagnostics, details.info)


def copy_array(x: Any) -> Any:
    return get_namespace(x).astype(x, x.dtype, copy=True)


def _copy_diagnostics(diagnostics: Any, selection: slice) -> Diagnostics:
    flags, margin = (copy_to_host(x) for x in (diagnostics.flags, diagnostics.margin))
    return Diagnostics(flags, margin, diagnostics.tau)[..., selection]


def get_numpy_dtype(a: Any) -> DType:
    return (
        a.dtype if isinstance(a.dtype, np.dtype) else np.dtype(str(a.dtype).removeprefix("torch."))
    )


def create_array_problem(operation: Operation, a: Any, options: Options, **details: Any) -> Problem:
    """Describe ``operation`` on a dense array of any library, as it would be on the host."""
    return Problem(operation, tuple(a.shape), get_numpy_dtype(a), "dense", options, **details)


def describe_tensor_call(operation: Operation, a: Any, b: Any, options: Options) -> Problem:
    """Return the problem that a tensor poses on its device. ``b`` may be None."""
    backend = get_backend(a)
    has_partial_solver = operation == "svdvals" or (
        operation == "svd" and not backend.requires_gradient(a)
    )
    is_leading = has_partial_solver and options.which == "largest"
    if not backend.is_host_data(a):
        options = options._replace(
            k=options.k if is_leading else None, energy=None, which="largest"
        )
    problem = create_array_problem(operation, a, options, is_generalized=b is not None)
    if b is not None:
        problem = problem._replace(shape=np.broadcast_shapes(a.shape, b.shape))
    if backend.is_solved_on_host(a, options.k is not None):
        return problem
    from steadysvd._pipeline.device import get_device_type

    return problem._replace(storage="device", device=get_device_type(a))


def execute_anywhere(problem: Problem, a: Any, b: Any = None) -> Solution:
    """Solve a problem where its arrays are. This is for a primitive's compute function."""
    if isinstance(a, np.ndarray):
        return execute(problem, a, b)
    from steadysvd._pipeline.device import execute_on_device

    return execute_on_device(problem, a, b)


def decompose(a: Any, options: Options) -> Decomposition:
    """Return the SVD: the largest ``options.k`` components, whatever ``energy`` and ``which``."""
    outputs, details = _SVD.call_with_details(a, *_get_parameters(options))
    return Decomposition(*outputs, details)  # type: ignore[call-arg]


def compute_singular_values(a: Any, options: Options, data_epsilon: float | None = None) -> Any:
    """Return the largest ``options.k`` singular values."""
    if get_backend(a).may_be_differentiated(a):
        return _SVD_FOR_VALUES(a, *_get_parameters(options, data_epsilon))[1]
    return _SVDVALS(a, *_get_parameters(options, data_epsilon))[0]


def _get_parameters(options: Options, data_epsilon: float | None = None) -> tuple[Any, ...]:
    o = options
    return o.k, o.full_matrices, o.tol, o.tau, o.engine, o.workers, o.nonfinite, data_epsilon


def _solve_svd(operation: Operation, a: Any, k: int | None, *parameters: Any) -> Solution:
    *fields, data_epsilon = parameters
    options = Options(k, None, *fields)
    problem = create_array_problem(operation, a, options, data_epsilon=data_epsilon)
    return execute_anywhere(problem, a)


def _compute_svd(a: Any, *parameters: Any) -> Arrays:
    U, S, Vh, _, diagnostics, info = _solve_svd("svd", a, *parameters)
    assert diagnostics
    return U, S, Vh, diagnostics.flags, Details(diagnostics, info)


def _compute_svdvals(a: Any, *parameters: Any) -> Arrays:
    return (_solve_svd("svdvals", a, *parameters).S,)


def _get_svd_specs(a: Any, k: int | None, full_matrices: bool, *_: Any) -> list[ArraySpec]:
    *batch_shape, m, n = a.shape
    count = k or min(m, n)
    return [
        ArraySpec((*batch_shape, m, m if full_matrices else count)),
        ArraySpec((*batch_shape, count), "real"),
        ArraySpec((*batch_shape, n if full_matrices else count, n)),
        ArraySpec((*batch_shape, count), "int8"),
    ]


def _save_svd(inputs: Arrays, outputs: Arrays, k: int | None, *_: Any) -> Arrays:
    return (*outputs, *inputs) if k else outputs


def _complete_factors(saved: Arrays, k: int | None, *parameters: Any) -> tuple[Sides, Any]:
    """Return all the components and their flags. A truncated result lacks some."""
    U, S, Vh, flags = saved[:4]
    if k and k < min(U.shape[-2], Vh.shape[-1]):
        xp, (all_U, S, all_Vh, flags) = get_namespace(U), _SVD(saved[4], None, *parameters)
        # A fragile component may have another sign the second time.
        U, Vh = (
            xp.concat([U, all_U[..., k:]], axis=-1),
            xp.concat([Vh, all_Vh[..., k:, :]], axis=-2),
        )
    return Sides.from_svd(U, S, Vh, U.shape[-2] < Vh.shape[-1]), flags


def _compute_svd_vjp(
    saved: Arrays, cotangents: Arrays, *parameters: Any, is_checked: bool = False
) -> Arrays:
    (U, S, Vh, flags), (grad_U, grad_S, grad_Vh) = saved[:4], cotangents[:3]
    if 0 in S.shape:
        return [matmul(U[..., :0], Vh[..., :0, :])]
    if grad_U is None and grad_Vh is None:
        return [factors.compute_values_vjp(U, S, Vh, flags, grad_S, is_checked)]
    sides, flags = _complete_factors(saved, *parameters)
    wide = U.shape[-2] < Vh.shape[-1]
    grads = Sides.from_svd(grad_U, grad_S, grad_Vh, wide)
    grads = Sides(*(pad_components(g, x.shape[-1]) for g, x in zip(grads, sides, strict=True)))
    gradient = factors.compute_svd_vjp(sides, flags, grads, is_checked)
    return [adjoint(gradient) if wide else gradient]


def _check_svd_tangents(saved: Arrays, inputs: Arrays, outputs: Arrays, *parameters: Any) -> Arrays:
    U, S, Vh, flags = outputs
    if 0 in S.shape:
        return outputs
    direction = adjoint(inputs[0]) if is_wide(inputs[0].shape) else inputs[0]
    is_invalid = factors.check_svd_tangent(*_complete_factors(saved, *parameters), direction)
    return U, factors.replace_with_nan(S, is_invalid[..., : S.shape[-1]]), Vh, flags


def _compute_svdvals_vjp(
    saved: Arrays, cotangents: Arrays, *parameters: Any, is_checked: bool = False
) -> Arrays:
    outputs = _SVD_FOR_VALUES(saved[0], *parameters)
    return _compute_svd_vjp(outputs, (None, cotangents[0], None), is_checked=is_checked)


_SVD = Primitive(
    "svd",
    f"(Tensor a, {_SVD_PARAMETERS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _get_svd_specs,
    _compute_svd,
    _compute_svd,
    vjp=_compute_svd_vjp,
    save=_save_svd,
    is_partial=lambda k, *_: k is not None,
    checked_vjp=partial(_compute_svd_vjp, is_checked=True),
    vjp_on_host=fused.compute_svd_vjp,
    check_tangents=_check_svd_tangents,
)
#: No caller sees these vectors, so no tangent of a value can be combined with theirs.
_SVD_FOR_VALUES = replace(_SVD, name="svd_for_values", check_tangents=None)
_SVDVALS = Primitive(
    "svdvals",
    f"(Tensor a, {_SVD_PARAMETERS}) -> Tensor",
    lambda *args: _get_svd_specs(*args)[1:2],
    _compute_svdvals,
    _compute_svdvals,
    vjp=_compute_svdvals_vjp,
    checked_vjp=partial(_compute_svdvals_vjp, is_checked=True),
)


def decompose_hermitian(a: Any, b: Any, options: Options, is_for_values: bool = False) -> Arrays:
    """Return all the eigenvalues and eigenvectors, their flags in descending order, and details.

    ``b`` is None, or has the shape and dtype of ``a``. With ``is_for_values``, the caller must not
    return the vectors, and the values then have tangents at ties too.
    """
    primitive = _EIGH_PRIMITIVES[b is not None][is_for_values]
    inputs = (a,) if b is None else (a, b)
    outputs, details = primitive.call_with_details(*inputs, options.engine, options.workers)
    return *outputs, details


def _compute_eigh(a: Any, *rest: Any) -> Arrays:
    *others, engine, workers = rest
    b, options = others[0] if others else None, Options(engine=engine, workers=workers)
    problem = create_array_problem("eigh", a, options, is_generalized=b is not None)
    if isinstance(b, np.ndarray):
        check_finite(a, "a")
        check_finite(b, "b")
        a, b = symmetrize(a, "a"), symmetrize(b, "b")
    X, w, _, _, diagnostics, info = execute_anywhere(problem, a, b)
    assert diagnostics
    return w, X, diagnostics.flags, Details(diagnostics, info)


def _get_eigh_specs(a: Any, *_: Any) -> list[ArraySpec]:
    return [ArraySpec(a.shape[:-1], "real"), ArraySpec(a.shape), ArraySpec(a.shape[:-1], "int8")]


def _compute_eigh_vjp(
    saved: Arrays, cotangents: Arrays, *_: Any, is_generalized: bool, is_checked: bool = False
) -> Arrays:
    w, X, flags = saved
    if 0 in w.shape:
        return [get_namespace(X).zeros_like(X)] * (1 + is_generalized)
    grad_w, grad_X = cotangents[:2]
    return factors.compute_eigh_vjp(w, X, flags, grad_w, grad_X, is_generalized, is_checked)


def _check_eigh_tangents(saved: Arrays, inputs: Arrays, outputs: Arrays, *_: Any) -> Arrays:
    w, X, flags = saved
    if 0 in w.shape or not may_be_true((groups := factors.find_eigenvalue_groups(w, flags))[1]):
        return outputs
    image = matmul(inputs[0], X)
    if len(inputs) > 1:
        image = image - matmul(inputs[1], X) * w[..., None, :]
    norms = compute_column_norms(image) * compute_column_norms(X)
    is_split = checks.find_split_values(matmul(adjoint(X), image), norms, groups)
    return factors.replace_with_nan(outputs[0], is_split), *outputs[1:]


def _define_eigh(name: str, is_generalized: bool) -> tuple[Primitive, Primitive]:
    vjp = partial(_compute_eigh_vjp, is_generalized=is_generalized)
    primitive = Primitive(
        name,
        f"(Tensor a, {'Tensor b, ' * is_generalized}{_EIGH_SIGNATURE}",
        _get_eigh_specs,
        _compute_eigh,
        _compute_eigh,
        vjp=vjp,
        save=lambda inputs, outputs, *_: outputs,
        checked_vjp=partial(vjp, is_checked=True),
        vjp_on_host=None if is_generalized else fused.compute_eigh_vjp,
        check_tangents=_check_eigh_tangents,
    )
    return primitive, replace(primitive, name=f"{name}_for_values", check_tangents=None)


_EIGH_PRIMITIVES = _define_eigh("eigh", False), _define_eigh("generalized_eigh", True)
