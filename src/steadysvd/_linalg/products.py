"""A tensor reconstructed from its own components, with a gradient that bypasses their vectors."""

from typing import Any, Literal

from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._core import rules
from steadysvd._core.factors import is_wide
from steadysvd._linalg.derivatives import fused
from steadysvd._linalg.derivatives.common import adjoint, matmul
from steadysvd._linalg.derivatives.factors import Sides
from steadysvd._linalg.derivatives.products import compute_product_vjp
from steadysvd._linalg.primitives import Decomposition
from steadysvd._utils.namespace import create_indices, get_namespace

#: ``identity`` retains every component, and ``shrink`` is the only one with a shift.
type _Mode = Literal["identity", "truncate", "shrink"]


def reconstruct_slice(a: Any, decomposition: Decomposition, start: int, stop: int) -> Any:
    """Return the product of components ``start`` to ``stop``, given all the components of ``a``."""
    S = decomposition.S
    indices = create_indices(S.shape[-1], S)
    is_retained = get_namespace(S).broadcast_to((start <= indices) & (indices < stop), S.shape)
    mode: _Mode = "identity" if stop - start == S.shape[-1] else "truncate"
    return _reconstruct(a, decomposition, is_retained, None, stop, mode)


def reconstruct_selected(a: Any, decomposition: Decomposition, is_retained: Any) -> Any:
    """Return the product of the components that a mask selects."""
    return _reconstruct(a, decomposition, is_retained, None, None, "truncate")


def reconstruct_shrunk(a: Any, decomposition: Decomposition, shift: Any) -> Any:
    """Return the product with each value lowered by the 0-d array ``shift``, but not below 0."""
    return _reconstruct(a, decomposition, ~(shift > decomposition.S), shift, None, "shrink")


def _reconstruct(
    a: Any, decomposition: Decomposition, is_retained: Any, shift: Any, stop: Any, mode: _Mode
) -> Any:
    U, S, Vh, flags, _ = decomposition
    xp, count = get_namespace(S), S.shape[-1]
    if 0 in S.shape:
        return a * 1
    column = xp.zeros_like(S[..., :1])
    shift = column if shift is None else column + shift
    return _PRODUCT(
        a, U[..., :count], S, Vh[..., :count, :], flags, is_retained, shift, stop, mode
    )[0]


def _compute_product(
    a: Any, U: Any, S: Any, Vh: Any, flags: Any, is_retained: Any, shift: Any, stop: Any, _: _Mode
) -> Arrays:
    weights = is_retained * (S - shift)
    return [matmul(U[..., :stop] * weights[..., None, :stop], Vh[..., :stop, :])]


def _compute_product_vjp(saved: Arrays, cotangents: Arrays, stop: Any, mode: _Mode) -> Arrays:
    (U, S, Vh, flags, is_retained, shift), (grad,) = saved, cotangents
    if mode == "identity":
        return grad, None, None, None, None, None, None
    wide = is_wide(grad.shape)
    sides, grad = Sides.from_svd(U, S, Vh, wide), adjoint(grad) if wide else grad
    grad_a, grad_shift = compute_product_vjp(
        sides, flags, is_retained, shift, grad, mode == "shrink"
    )
    return adjoint(grad_a) if wide else grad_a, None, None, None, None, None, grad_shift


_PRODUCT = Primitive(
    "reconstruct",
    "(Tensor a, Tensor U, Tensor S, Tensor Vh, Tensor flags, Tensor is_retained, Tensor shift, "
    "SymInt? stop, str mode) -> Tensor",
    lambda a, *_: [ArraySpec(a.shape)],
    compute_on_device=_compute_product,
    vjp=_compute_product_vjp,
    vjp_on_host=fused.compute_product_vjp,
    save=lambda inputs, outputs, *_: inputs[1:],
)


def select_by_criterion(S: Any, criterion: rules.RankCriterion) -> Any:
    """Return the mask of the components that ``energy`` or ``error`` retains."""
    return _SELECT_BY_CRITERION(S, criterion.energy, criterion.error)[0]


def select_above_noise(S: Any, a: Any, noise: float | None) -> Any:
    """Return the mask of the components of ``a`` above the optimal hard threshold."""
    return _SELECT_ABOVE_NOISE(S, rules.is_shift_invariant(a), *a.shape[-2:], noise)[0]


def _compare_with_criterion(S: Any, energy: float | None, error: float | None) -> Arrays:
    xp = get_namespace(S)
    counts = rules.RankCriterion(None, energy, error).compute_ranks(xp.astype(S, xp.float64))
    return [create_indices(S.shape[-1], S) < counts[..., None]]


def _compare_with_noise(S: Any, is_time_series: Any, m: int, n: int, noise: float | None) -> Arrays:
    xp = get_namespace(S)
    values = xp.astype(S, xp.float64)
    flags = xp.astype(is_time_series[..., None], xp.float64)
    return [values > rules.compute_noise_threshold(values, (m, n), noise, flags)]


def _get_mask_specs(S: Any, *_: Any) -> list[ArraySpec]:
    return [ArraySpec(S.shape, "bool")]


_SELECT_BY_CRITERION = Primitive(
    "select_by_criterion",
    "(Tensor S, float? energy, float? error) -> Tensor",
    _get_mask_specs,
    _compare_with_criterion,
    _compare_with_criterion,
)
_SELECT_ABOVE_NOISE = Primitive(
    "select_above_noise",
    "(Tensor S, Tensor is_time_series, SymInt m, SymInt n, float? noise) -> Tensor",
    _get_mask_specs,
    _compare_with_noise,
    _compare_with_noise,
)
