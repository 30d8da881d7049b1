"""The backend for NumPy arrays, and for everything else that is not a tensor."""

from collections.abc import Callable
from typing import Any

from steadysvd._core.validation import as_matrix_input as as_matrix_input
from steadysvd._core.validation import as_numeric_array


def as_arrays(**arguments: Any) -> list[Any]:
    return [as_numeric_array(value, name) for name, value in arguments.items()]


def is_solved_on_host(a: Any, is_partial: bool = False) -> bool:
    return True


def is_host_data(*inputs: Any) -> bool:
    return True


def call_on_host(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def apply_primitive(primitive: Any, *args: Any) -> tuple[Any, Any]:
    return primitive.split_result((primitive.compute or primitive.compute_on_device)(*args))


def apply_composite(composite: Any, *args: Any) -> Any:
    return composite.compute(*args)


def requires_gradient(*inputs: Any) -> bool:
    return False


def may_be_differentiated(*inputs: Any) -> bool:
    return False


def stop_gradient(x: Any) -> Any:
    return x


def read_scalar(x: Any, synchronize: bool = False) -> Any:
    return x.item()


def matmul(x: Any, y: Any) -> Any:
    return x @ y
