"""Array idioms for derivatives, and the means to reject a derivative that would be wrong."""

import math
from typing import Any, NamedTuple

from steadysvd._backends import get_backend
from steadysvd._backends.primitive import Arrays, ArraySpec, Primitive
from steadysvd._core.results import JOINED
from steadysvd._utils.namespace import (
    abs_squared,
    conjugate,
    create_indices,
    get_device,
    get_namespace,
)

#: Values within this many epsilons of their own size are equal, whatever their flags say.
TIE_EPSILONS = 4

_SECOND_DERIVATIVE_MESSAGE = (
    "a second derivative is not available where singular values or eigenvalues repeat or are "
    "zero: take finite differences of the gradient of apply_matrix_function, polar or low_rank"
)


class UndefinedGradientError(RuntimeError):
    """The derivative does not exist, or the factors' cotangents do not determine it."""


class Groups(NamedTuple):
    """Which components have equal values. Each field has the shape of the values."""

    #: Equal for the members of one group.
    labels: Any
    #: The component shares a value that is not null with another.
    is_repeated: Any
    is_null: Any

    @property
    def is_tied(self) -> Any:
        """Entry ``i, j`` says whether the two components are in one group."""
        return self.labels[..., :, None] == self.labels[..., None, :]


def find_groups(values: Any, flags: Any, is_signed: bool = False) -> Groups:
    """Return the convention's groups. ``values`` descend, in the order of ``flags``."""
    xp = get_namespace(values)
    values = stop_gradient(values)
    tolerances = TIE_EPSILONS * get_epsilon(values) * xp.abs(values[..., 1:])
    is_joined = (flags[..., 1:] & JOINED != 0) | (values[..., :-1] - values[..., 1:] <= tolerances)
    never = xp.zeros_like(values[..., :1], dtype=xp.bool)
    follows, precedes = (
        xp.concat([never, is_joined], axis=-1),
        xp.concat([is_joined, never], axis=-1),
    )
    is_null = xp.zeros_like(follows) if is_signed else values == 0
    labels = xp.cumulative_sum(xp.astype(~follows, xp.int32), axis=-1, dtype=xp.int32)
    return Groups(labels, (follows | precedes) & ~is_null, is_null)


def get_epsilon(x: Any) -> float:
    return float(get_namespace(x).finfo(x.dtype).eps)


def stop_gradient(x: Any) -> Any:
    return get_backend(x).stop_gradient(x)


def matmul(x: Any, y: Any) -> Any:
    return get_backend(x).matmul(x, y)


def adjoint(x: Any) -> Any:
    return conjugate(x).mT


def invert_unless(is_dropped: Any, x: Any) -> Any:
    """Return ``1 / x``, but 0 where ``is_dropped``."""
    return 1 / get_namespace(x).where(is_dropped, math.inf, x)


def compute_differences(values: Any) -> Any:
    """Entry ``i, j`` is ``values[j] - values[i]``."""
    return values[..., None, :] - values[..., :, None]


def compute_sums(values: Any) -> Any:
    """Entry ``i, j`` is ``values[j] + values[i]``."""
    return values[..., None, :] + values[..., :, None]


def create_diagonal_mask(values: Any) -> Any:
    indices = create_indices(values.shape[-1], values)
    return indices[:, None] == indices


def embed_diagonal(values: Any) -> Any:
    return get_namespace(values).where(create_diagonal_mask(values), values[..., None, :], 0.0)


def get_diagonal(x: Any) -> Any:
    return x.diagonal(0, -2, -1)


def fill_missing(cotangent: Any, like: Any) -> Any:
    return get_namespace(like).zeros_like(like) if cotangent is None else cotangent


def take_columns(x: Any, count: int) -> Any:
    """Return the leading columns. torch's ``vectorize=True`` rejects a slice of them all."""
    return x if x.shape[-1] == count else x[..., :count]


def concatenate(arrays: list[Any], axis: int) -> Any:
    """Join arrays. torch's ``vectorize=True`` supports ``cat``, but not its alias ``concat``."""
    xp = get_namespace(arrays[0])
    return getattr(xp, "cat", xp.concat)(arrays, axis=axis)


def pad_components(x: Any, count: int, axis: int = -1) -> Any:
    """Extend an axis to ``count`` with zeros. None stays None."""
    if x is None or x.shape[axis] == count:
        return x
    xp, shape = get_namespace(x), list(x.shape)
    shape[axis] = count - shape[axis]
    zeros = xp.zeros(tuple(shape), dtype=x.dtype, device=get_device(x))
    return concatenate([x, zeros], axis)


def compute_column_norms(columns: Any) -> Any:
    """Return constant norms, or 0 on overflow. ``vector_norm`` is slow on small matrices."""
    xp = get_namespace(columns)
    norms = xp.sqrt(xp.sum(abs_squared(stop_gradient(columns)), axis=-2))
    return xp.where(norms < math.inf, norms, 0.0)


def may_be_true(mask: Any) -> bool:
    """Return False only if no entry is true, and reading them needs no synchronisation."""
    return get_backend(mask).read_scalar(get_namespace(mask).any(mask)) is not False


def reject_where(
    x: Any, is_invalid: Any, message: str, error: type[Exception] = UndefinedGradientError
) -> Any:
    """Return ``x``, or raise if an entry of ``is_invalid`` is true.

    Where the entries cannot be read, those matrices of ``x`` become NaN instead. The axes of
    ``is_invalid`` are the leading axes of ``x``.
    """
    xp = get_namespace(x)
    has_invalid = get_backend(is_invalid).read_scalar(xp.any(is_invalid))
    if has_invalid:
        raise error(message)
    if has_invalid is not None:
        return x
    factors = xp.astype(xp.where(is_invalid, math.nan, 1.0), x.dtype)
    return x * factors.reshape(*is_invalid.shape, *[1] * (x.ndim - is_invalid.ndim))


def reject_derivative(x: Any, is_invalid: Any) -> Any:
    """Return ``x``, but reject its derivative in the matrices where ``is_invalid``."""
    if get_backend(x).may_be_differentiated(x) and may_be_true(is_invalid):
        return _REJECT_DERIVATIVE(x, is_invalid)[0]
    return x


def _reject_cotangent(saved: Arrays, cotangents: Arrays) -> Arrays:
    return reject_where(cotangents[0], saved[0], _SECOND_DERIVATIVE_MESSAGE), None


_REJECT_DERIVATIVE = Primitive(
    "reject_derivative",
    "(Tensor x, Tensor is_invalid) -> Tensor",
    lambda x, is_invalid: [ArraySpec(x.shape)],
    compute_on_device=lambda x, is_invalid: [x * 1],
    vjp=_reject_cotangent,
    save=lambda inputs, outputs: inputs[1:],
)
