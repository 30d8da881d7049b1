"""The backend for JAX arrays. On the CPU, a traced call reaches the NumPy engines by a callback."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steadysvd._backends.jax.derivatives import push_forward
from steadysvd._backends.primitive import Arrays, ArraySpec, Composite, Primitive, convert_result
from steadysvd._core.validation import (
    NonFiniteError,
    as_numeric_array,
    check_matrix_shape,
    get_result_dtype,
)
from steadysvd._pipeline.aligned import AlignedSVD

#: The platforms whose arrays the NumPy engines solve. Apple's and TPUs have no fast float64.
HOST_PLATFORMS = ("cpu", "metal", "mps", "tpu")


def _flatten_aligned(result: AlignedSVD) -> tuple[Arrays, None]:
    return (*result, result.overlap, result.partner_overlap, result.permutation), None


def _unflatten_aligned(_: None, leaves: Arrays) -> AlignedSVD:
    result = AlignedSVD(*leaves[:3])
    result.overlap, result.partner_overlap, result.permutation = leaves[3:]
    return result


# The other results are named tuples, which JAX knows.
jax.tree_util.register_pytree_node(AlignedSVD, _flatten_aligned, _unflatten_aligned)


def as_matrix_input(a: Any, name: str = "a") -> Any:
    a = _as_array(a, name)
    check_matrix_shape(a.shape, name)
    return a


def as_arrays(**arguments: Any) -> list[Any]:
    return [_as_array(value, name) for name, value in arguments.items()]


def _as_array(value: Any, name: str) -> Any:
    value = value if isinstance(value, jax.Array) else as_numeric_array(value, name)
    dtype = jax.dtypes.canonicalize_dtype(get_result_dtype(np.dtype(value.dtype)))
    is_ready = isinstance(value, jax.Array) and value.dtype == dtype
    return value if is_ready else jnp.asarray(value, dtype)


def _is_traced(*inputs: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in inputs)


def is_solved_on_host(a: Any, is_partial: bool = False) -> bool:
    # A tracer has no device, but either route gives the right result on any.
    platform = jax.default_backend() if _is_traced(a) else next(iter(a.devices())).platform
    return platform.lower() in HOST_PLATFORMS


def is_host_data(*inputs: Any) -> bool:
    return not _is_traced(*inputs) and is_solved_on_host(inputs[0])


def call_on_host(function: Callable[..., Any], *args: Any) -> Any:
    result = function(*[np.asarray(x) if isinstance(x, jax.Array) else x for x in args])
    devices = args[0].devices()
    device = next(iter(devices)) if args[0].committed and len(devices) == 1 else None
    return convert_result(result, partial(jax.device_put, device=device))


def apply_primitive(primitive: Primitive, *args: Any) -> tuple[Any, Any]:
    inputs, parameters = args[: primitive.input_count], args[primitive.input_count :]
    if _is_traced(*inputs):
        return _call_primitive(primitive, parameters, *inputs), None
    return _compute_primitive(primitive, inputs, parameters)


def _compute_primitive(primitive: Primitive, inputs: Arrays, parameters: Arrays) -> tuple[Any, Any]:
    compute, compute_on_device = primitive.compute, primitive.compute_on_device
    if compute is None:
        assert compute_on_device
        return primitive.split_result(compute_on_device(*inputs, *parameters))
    forms = _get_output_forms(primitive.get_output_specs(*inputs, *parameters), inputs[0])
    if compute_on_device and inputs[0].size and not is_solved_on_host(inputs[0]):
        with jax.enable_x64(), jax.default_matmul_precision("highest"):
            outputs, details = primitive.split_result(compute_on_device(*inputs, *parameters))
            return tuple(x.astype(f.dtype) for x, f in zip(outputs, forms, strict=True)), details
    if _is_traced(*inputs):
        return _call_back(compute, forms, inputs, parameters), None
    return primitive.split_result(call_on_host(compute, *inputs, *parameters))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _call_primitive(primitive: Primitive, parameters: Arrays, *inputs: Any) -> Arrays:
    return _compute_primitive(primitive, inputs, parameters)[0]


@_call_primitive.defjvp
def _differentiate_primitive(
    primitive: Primitive, parameters: Arrays, inputs: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    outputs = _call_primitive(primitive, parameters, *inputs)
    return outputs, push_forward(primitive, parameters, inputs, outputs, tangents)


def apply_composite(composite: Composite, a: Any, *parameters: Any) -> Any:
    if not is_solved_on_host(a):
        return composite.compose(a, *parameters)
    if _is_traced(a):
        return _call_composite(composite, parameters, a)
    return call_on_host(composite.compute, a, *parameters)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _call_composite(composite: Composite, parameters: Arrays, a: Any) -> Any:
    forms = _get_output_forms([composite.get_output_spec(a, *parameters)], a)
    return _call_back(lambda *args: [composite.compute(*args)], forms, [a], parameters)[0]


@_call_composite.defjvp
def _differentiate_composite(
    composite: Composite, parameters: Arrays, inputs: Arrays, tangents: Arrays
) -> tuple[Any, Any]:
    return jax.jvp(lambda a: composite.compose(a, *parameters), inputs, tangents)


def _get_output_forms(specs: Sequence[ArraySpec], first_input: Any) -> Arrays:
    dtypes = {"input": first_input.dtype, "real": np.empty(0, first_input.dtype).real.dtype}
    return tuple(
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtypes.get(dtype, dtype)))
        for shape, dtype in specs
    )


def _call_back(
    compute: Callable[..., Arrays], forms: Arrays, inputs: Arrays, parameters: Arrays
) -> Arrays:
    """Stage a call of a NumPy function. A non-finite matrix gets NaN, as is usual in JAX."""

    def run(*operands: Any) -> Arrays:
        arrays = [np.asarray(x) for x in operands]
        try:
            outputs = compute(*arrays, *parameters)
        except NonFiniteError:
            outputs = _compute_finite_matrices(compute, arrays, parameters, forms)
        return tuple(np.asarray(x, f.dtype) for x, f in zip(outputs, forms, strict=False))

    return jax.pure_callback(run, forms, *inputs, vmap_method="broadcast_all")


def _compute_finite_matrices(
    compute: Callable[..., Arrays], arrays: Arrays, parameters: Arrays, forms: Arrays
) -> Arrays:
    batch_shape = arrays[0].shape[:-2]
    flat = [x.reshape(math.prod(batch_shape), *x.shape[len(batch_shape) :]) for x in arrays]
    is_finite = np.all([np.isfinite(x).all(axis=tuple(range(1, x.ndim))) for x in flat], axis=0)
    outputs = []
    for part in compute(*[x[is_finite] for x in flat], *parameters)[: len(forms)]:
        fill_value = np.nan if part.dtype.kind in "fc" else 0
        output = np.full((len(is_finite), *part.shape[1:]), fill_value, part.dtype)
        output[is_finite] = part
        outputs.append(output.reshape(batch_shape + part.shape[1:]))
    return outputs


def requires_gradient(*inputs: Any) -> bool:
    return False


def may_be_differentiated(*inputs: Any) -> bool:
    return _is_traced(*inputs)


def stop_gradient(x: Any) -> Any:
    return jax.lax.stop_gradient(x)


def read_scalar(x: Any, synchronize: bool = False) -> Any:
    if _is_traced(x) or not (synchronize or is_solved_on_host(x)):
        return None
    return x.item()


def matmul(x: Any, y: Any) -> Any:
    return jnp.matmul(x, y, precision="highest")
