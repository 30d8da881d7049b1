"""The derived operations as differentiable primitives, for tensors that are not plain host data.

Each returns its results, and then the factors that its derivative uses.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._core.validation import NotPositiveDefiniteError, check_finite, format_matrix_name
from steadysvd._linalg.derivatives import derived as derivatives
from steadysvd._pipeline import formulas, fused
from steadysvd._pipeline.fused import NonFiniteResultError, run_formula
from steadysvd._pipeline.hermitian import symmetrize


def compute_pinv(a: Any, rtol: Any, output_count: int | None = None) -> Arrays:
    is_alone = output_count == 1
    formula = formulas.compute_pseudoinverse_alone if is_alone else formulas.compute_pseudoinverse
    return run_formula(formula, output_count, a=a, rtol=rtol)


def compute_lstsq(a: Any, b: Any, rtol: Any, output_count: int | None = None) -> Arrays:
    return run_formula(formulas.solve_least_squares, output_count, a=a, b=b, rtol=rtol)


def compute_short_null_vectors(a: Any) -> Arrays:
    return run_formula(formulas.compute_short_null_vectors, None, a=a)


def compute_polar(a: Any, is_left: bool, output_count: int | None = None) -> Arrays:
    return run_formula(partial(formulas.compute_polar_factors, is_left=is_left), output_count, a=a)


def compute_procrustes(
    a: Any, b: Any, weights: Any, is_proper: bool, output_count: int | None = None
) -> Arrays:
    if isinstance(weights, np.ndarray) and not weights.min(initial=0) >= 0:
        index = tuple(map(int, np.argwhere(~(weights[..., 0] >= 0))[0]))
        raise ValueError(f"weights must not be negative or NaN, but entry {index} is")
    formula = partial(formulas.fit_orthogonal, is_proper=is_proper)
    return run_formula(formula, output_count, a=a, b=b, weights=weights)


def compute_named_function(a: Any, name: str, output_count: int | None = None) -> Arrays:
    try:
        return _run_hermitian(partial(formulas.apply_named_function, name=name), output_count, a)
    except NonFiniteResultError as error:
        matrix = a[error.batch_index][None]
        w, V = fused.decompose_hermitian(matrix)
        if name == "exp" or formulas.zero_null_eigenvalues(matrix, w, V).min() > 0:
            raise
        raise NotPositiveDefiniteError(
            f"{name} needs a positive {'semi' * (name == 'sqrt')}definite matrix, but "
            f"{format_matrix_name('a', error.batch_index)} has the eigenvalue {w[0, 0]:.3g}"
            + (", which is zero to round-off" if w[0, 0] > 0 else "")
        ) from None


def compute_eigenpairs(a: Any, output_count: int | None = None) -> Arrays:
    return _run_hermitian(fused.decompose_hermitian, output_count, a)


def compute_composition(V: Any, values: Any, *_: Any) -> Arrays:
    """Return ``V diag(values) V^H``. The other inputs of the primitive serve its derivative."""
    return run_formula(formulas.compose_from_eigenpairs, None, a=V, values=values[..., None])


def _run_hermitian(formula: fused.Formula, output_count: int | None, a: Any) -> Arrays:
    try:
        return run_formula(formula, output_count, a=a)
    except ValueError:
        if isinstance(a, np.ndarray):  # the error of a chunk has the index within that chunk
            check_finite(a)
            symmetrize(a, "a")
        raise


def _get_svd_specs(a: Any) -> tuple[ArraySpec, ArraySpec, ArraySpec]:
    *batch, m, n = a.shape
    k = min(m, n)
    return ArraySpec((*batch, m, k)), ArraySpec((*batch, k), "real"), ArraySpec((*batch, k, n))


def _get_pinv_specs(a: Any, rtol: Any) -> list[ArraySpec]:
    return [ArraySpec((*a.shape[:-2], a.shape[-1], a.shape[-2])), *_get_svd_specs(a)]


def _get_lstsq_specs(a: Any, b: Any, rtol: Any) -> list[ArraySpec]:
    (U, S, Vh), batch, count = _get_svd_specs(a), tuple(a.shape[:-2]), b.shape[-1]
    solution, residuals = (
        ArraySpec((*batch, a.shape[-1], count)),
        ArraySpec((*batch, count), "real"),
    )
    return [solution, residuals, ArraySpec(batch, "int64"), S, U, Vh]


def _get_eigenpair_specs(a: Any, order: int | None = None) -> list[ArraySpec]:
    batch, order = a.shape[:-2], a.shape[-1] if order is None else order
    return [ArraySpec((*batch, order), "real"), ArraySpec((*batch, order, order))]


def _get_polar_specs(a: Any, is_left: bool) -> list[ArraySpec]:
    positive = _get_eigenpair_specs(a, a.shape[-2 if is_left else -1])[1]
    return [ArraySpec(tuple(a.shape)), positive, *_get_eigenpair_specs(a, min(a.shape[-2:]))]


def _get_procrustes_specs(a: Any, *_: Any) -> list[ArraySpec]:
    w, V = _get_eigenpair_specs(a)
    return [V, ArraySpec(tuple(a.shape[:-2]), "real"), w, V]


def _get_input_spec(a: Any, *_: Any) -> list[ArraySpec]:
    return [ArraySpec(tuple(a.shape))]


def _define_primitive(
    name: str, arguments: str, output_count: int, *functions: Callable[..., Any]
) -> Primitive:
    get_specs, compute, vjp = functions
    outputs = "Tensor" if output_count == 1 else f"({', '.join(['Tensor'] * output_count)})"
    return Primitive(name, f"({arguments}) -> {outputs}", get_specs, compute, compute, vjp)


PINV = _define_primitive(
    "pinv", "Tensor a, Tensor rtol", 4, _get_pinv_specs, compute_pinv, derivatives.compute_pinv_vjp
)
LSTSQ = _define_primitive(
    "lstsq",
    "Tensor a, Tensor b, Tensor rtol",
    6,
    _get_lstsq_specs,
    compute_lstsq,
    derivatives.compute_lstsq_vjp,
)
POLAR = _define_primitive(
    "polar",
    "Tensor a, bool is_left",
    4,
    _get_polar_specs,
    compute_polar,
    derivatives.compute_polar_vjp,
)
PROCRUSTES = _define_primitive(
    "orthogonal_procrustes",
    "Tensor a, Tensor b, Tensor weights, bool is_proper",
    4,
    _get_procrustes_specs,
    compute_procrustes,
    derivatives.compute_procrustes_vjp,
)
NAMED_FUNCTION = _define_primitive(
    "matrix_function",
    "Tensor a, str name",
    3,
    lambda a, name: _get_input_spec(a) + _get_eigenpair_specs(a),
    compute_named_function,
    derivatives.compute_named_function_vjp,
)
EIGENPAIRS = _define_primitive(
    "eigenpairs_in_any_basis",
    "Tensor a",
    2,
    _get_eigenpair_specs,
    compute_eigenpairs,
    derivatives.compute_eigenpairs_vjp,
)
COMPOSITION = _define_primitive(
    "compose_from_eigenpairs",
    "Tensor V, Tensor values, Tensor a, Tensor w, Tensor slopes",
    1,
    _get_input_spec,
    compute_composition,
    derivatives.compute_composition_vjp,
)
#: The identity on a basis, with the derivative of the convention's choice of that basis.
PIVOTED_BASIS = Primitive(
    "pivoted_basis",
    "(Tensor basis, Tensor is_pivoted) -> Tensor",
    _get_input_spec,
    compute_on_device=lambda basis, is_pivoted: [basis * 1],
    vjp=derivatives.compute_pivoted_basis_vjp,
)
