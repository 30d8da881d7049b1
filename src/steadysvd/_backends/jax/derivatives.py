"""A primitive's derivative as a linear JAX primitive, which serves both modes.

``custom_vjp`` has no forward mode, and transposing a ``custom_jvp`` rule never shows the
cotangents to ``checked_vjp``. So the rule binds this primitive, whose transpose is the VJP.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir

from steadysvd._backends.primitive import Arrays, Primitive


class _Derivative(NamedTuple):
    """The static argument of the linear primitive, whose operands are saved arrays and tangents."""

    primitive: Primitive
    parameters: Arrays
    saved_count: int
    #: The indices of the floating-point inputs.
    input_indices: tuple[int, ...]
    #: The shape and dtype of each floating-point output, and None for the others.
    output_forms: tuple[Any, ...]

    def pull_back(self, vjp: Any, saved: Arrays, cotangents: Arrays) -> Arrays:
        """Call ``vjp``, whose gradients are the conjugates of JAX's."""
        remaining = iter(cotangents)
        aligned = [form and _conjugate(next(remaining)) for form in self.output_forms]
        gradients = vjp(saved, aligned, *self.parameters)
        return [_conjugate(gradients[index]) for index in self.input_indices]


def push_forward(
    primitive: Primitive, parameters: Arrays, inputs: Arrays, outputs: Arrays, tangents: Arrays
) -> Arrays:
    """Return the tangents of a primitive's outputs."""
    if primitive.vjp is None:
        return tuple(map(_create_zero_tangent, outputs))
    saved = primitive.save(inputs, outputs, *parameters)
    indices = tuple(index for index, x in enumerate(inputs) if _is_inexact(x))
    forms = tuple((x.shape, x.dtype) if _is_inexact(x) else None for x in outputs)
    derivative = _Derivative(primitive, parameters, len(saved), indices, forms)
    pushed = iter(_LINEAR.bind(*saved, *(tangents[i] for i in indices), derivative=derivative))
    return tuple(next(pushed) if _is_inexact(x) else _create_zero_tangent(x) for x in outputs)


def _is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _create_zero_tangent(x: Any) -> Any:
    return jnp.zeros_like(x) if _is_inexact(x) else np.zeros(x.shape, jax.dtypes.float0)


def _conjugate(x: Any) -> Any:
    return None if x is None else jnp.conj(x)


def _evaluate(*operands: Any, derivative: _Derivative) -> Arrays:
    primitive, parameters, saved_count, _, forms = derivative
    saved, tangents = operands[:saved_count], list(operands[saved_count:])

    def pull_back(cotangents: Arrays) -> Arrays:
        pairs = zip(derivative.pull_back(primitive.vjp, saved, cotangents), tangents, strict=True)
        return [jnp.zeros_like(t) if x is None else x.astype(t.dtype) for x, t in pairs]

    (pushed,) = jax.vjp(pull_back, [jnp.zeros(*form) for form in forms if form])[1](tangents)
    if primitive.check_tangents is None:
        return pushed
    remaining = iter(pushed)
    aligned = [form and next(remaining) for form in forms]
    checked = primitive.check_tangents(saved, tangents, aligned, *parameters)
    return [x for x in checked if x is not None]


def _get_abstract_outputs(*operands: Any, derivative: _Derivative) -> Arrays:
    return [jax.core.ShapedArray(*form) for form in derivative.output_forms if form]


def _transpose(cotangents: Arrays, *operands: Any, derivative: _Derivative) -> Arrays:
    primitive, _, saved_count, *_ = derivative
    cotangents = [None if type(x) is ad.Zero else x for x in cotangents]
    if all(x is None for x in cotangents):
        return [None] * len(operands)
    vjp = primitive.checked_vjp or primitive.vjp
    gradients = derivative.pull_back(vjp, operands[:saved_count], cotangents)
    return [None] * saved_count + [
        x.astype(tangent.aval.dtype) if x is not None and ad.is_undefined_primal(tangent) else None
        for x, tangent in zip(gradients, operands[saved_count:], strict=True)
    ]


def _differentiate(operands: Arrays, tangents: Arrays, *, derivative: _Derivative) -> Any:
    """Differentiate with respect to the operands that vary, and no others."""
    indices = [index for index, x in enumerate(tangents) if type(x) is not ad.Zero]

    def evaluate(*varying: Any) -> Arrays:
        replaced = dict(enumerate(operands)) | dict(zip(indices, varying, strict=True))
        return _evaluate(*replaced.values(), derivative=derivative)

    return jax.jvp(evaluate, [operands[i] for i in indices], [tangents[i] for i in indices])


def _map_batch(operands: Arrays, axes: Sequence[int | None], *, derivative: _Derivative) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    batches = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    forms = tuple(form and ((size, *form[0]), form[1]) for form in derivative.output_forms)
    outputs = _LINEAR.bind(*batches, derivative=derivative._replace(output_forms=forms))
    return outputs, [0] * len(outputs)


_LINEAR = JaxPrimitive("steadysvd_derivative")
_LINEAR.multiple_results = True
_LINEAR.def_impl(_evaluate)
_LINEAR.def_abstract_eval(_get_abstract_outputs)
mlir.register_lowering(_LINEAR, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_transposes[_LINEAR] = _transpose
ad.primitive_jvps[_LINEAR] = _differentiate
batching.primitive_batchers[_LINEAR] = _map_batch
