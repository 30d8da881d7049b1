"""What torch is doing around a call. Every private torch name that the package uses is here.

tests/backends/test_torch_state.py fails if one of them changes.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

DEVICES_WITHOUT_FLOAT64 = ("mps",)
#: The devices whose tensors the NumPy engines solve.
HOST_DEVICES = ("cpu", *DEVICES_WITHOUT_FLOAT64)


def is_on_host(x: Tensor) -> bool:
    return x.device.type in HOST_DEVICES


def is_transformed() -> bool:
    """Return whether the caller is inside ``vmap``, ``grad`` or another of ``torch.func``."""
    return torch._C._are_functorch_transforms_active()


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_forward_mode_nested() -> bool:
    return torch._functorch.eager_transforms.JVP_NESTING > 1


def is_recording() -> bool:
    """Return whether torch may be recording a graph, in which tensors may have no data."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.jit.is_tracing()
    )


def is_traced() -> bool:
    return is_recording() or is_transformed()


def requires_gradient(*inputs: Tensor) -> bool:
    """Return whether a derivative is recorded. Inside a transform, tensors do not show it."""
    if is_transformed() or is_forward_mode():
        return True
    return torch.is_grad_enabled() and any(x.requires_grad for x in inputs)


def may_use_tf32() -> bool:
    return torch.compiler.is_compiling() or torch.backends.cuda.matmul.fp32_precision == "tf32"


def disable_autocast(x: Tensor) -> AbstractContextManager[Any]:
    device_type = x.device.type
    if device_type != "meta" and torch.is_autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return nullcontext()
