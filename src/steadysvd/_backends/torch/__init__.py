"""The backend for torch tensors. On the CPU, conversion shares memory in both directions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadysvd._backends.primitive import PRIMITIVES, REGISTRATION_HOOKS, Composite, Primitive
from steadysvd._backends.torch import operators, state
from steadysvd._backends.torch.state import requires_gradient as requires_gradient
from steadysvd._core.validation import as_numeric_array, check_matrix_shape, get_result_dtype

_RESULT_DTYPES = torch.float32, torch.float64, torch.complex64, torch.complex128

for _primitive in PRIMITIVES:
    operators.register_primitive(_primitive)
REGISTRATION_HOOKS.append(operators.register_primitive)


def as_matrix_input(a: Any, name: str = "a") -> Tensor:
    a = _as_tensor(a, name, "cpu")
    check_matrix_shape(tuple(a.shape), name)
    return a


def as_arrays(**arguments: Any) -> list[Tensor]:
    devices = [value.device for value in arguments.values() if isinstance(value, Tensor)]
    for device in devices:
        if device != devices[0]:
            names = ", ".join(arguments)
            raise ValueError(f"{names} must share a device, not be on {devices[0]} and {device}")
    device = devices[0] if devices else "cpu"
    return [_as_tensor(value, name, device) for name, value in arguments.items()]


def _as_tensor(value: Any, name: str, device: Any) -> Tensor:
    if not isinstance(value, Tensor):
        array = as_numeric_array(value, name)
        value = torch.from_numpy(np.array(array, get_result_dtype(array.dtype), order="C"))
        if torch.device(device).type in state.DEVICES_WITHOUT_FLOAT64:
            value = value.to(torch.complex64 if value.is_complex() else torch.float32)
        return value.to(device)
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor: convert it, or pass a SciPy sparse array")
    if value.dtype in _RESULT_DTYPES:
        return value
    if value.is_complex():
        return value.to(torch.complex64)
    is_single = value.is_floating_point() or value.device.type in state.DEVICES_WITHOUT_FLOAT64
    return value.to(torch.float32 if is_single else torch.float64)


def is_solved_on_host(a: Tensor, is_partial: bool = False) -> bool:
    return operators.is_solved_on_host(a, requires_gradient(a) and not is_partial)


def is_host_data(*inputs: Tensor) -> bool:
    return not (state.is_traced() or requires_gradient(*inputs)) and state.is_on_host(inputs[0])


def call_on_host(function: Callable[..., Any], *args: Any) -> Any:
    return operators.call_on_host(function, *args)


def apply_primitive(primitive: Primitive, *args: Any) -> tuple[Any, Any]:
    return operators.OPERATORS[primitive.name].apply(*args)


def apply_composite(composite: Composite, a: Tensor, *parameters: Any) -> Any:
    if is_host_data(a):
        return call_on_host(composite.compute, a, *parameters)
    return composite.compose(a, *parameters)


def may_be_differentiated(*inputs: Tensor) -> bool:
    return requires_gradient(*inputs)


def stop_gradient(x: Tensor) -> Tensor:
    if state.is_traced() or state.is_forward_mode() or x.requires_grad:
        return x.detach()
    # A cotangent under `vectorize=True` hides `requires_grad`, and has no `detach`.
    if not torch.is_grad_enabled():
        return x
    with torch.no_grad():
        return x.clone()


def read_scalar(x: Tensor, synchronize: bool = False) -> Any:
    if not (synchronize or (x.is_cpu and not state.is_recording())):
        return None
    try:
        return x.item()
    except RuntimeError:  # under vmap, or on the meta device
        return None


def matmul(x: Tensor, y: Tensor) -> Tensor:
    with state.disable_autocast(x):
        if x.is_cuda and x.dtype in (torch.float32, torch.complex64) and state.may_use_tf32():
            double_dtype = torch.promote_types(x.dtype, torch.float64)
            return (x.to(double_dtype) @ y.to(double_dtype)).to(x.dtype)
        return x @ y
