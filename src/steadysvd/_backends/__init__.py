"""What differs between NumPy, torch and JAX: conversion, and running and differentiating a call.

A backend holds no algorithm. *Tensor* means a torch tensor or a JAX array. Neither library is
imported unless the caller has imported it.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from steadysvd._backends import numpy as numpy_backend
from steadysvd._core.validation import is_instance

__all__ = ["Backend", "get_backend", "numpy_backend"]


class Backend(Protocol):
    """The functions of the modules ``numpy``, ``torch`` and ``jax`` in this package."""

    def as_matrix_input(self, a: Any, name: str = ...) -> Any:
        """Return a matrix or batch. A tensor is dense, and has the dtype of its results."""

    def as_arrays(self, **arguments: Any) -> list[Any]:
        """Return dense arrays of this library on one device. Errors name the keywords."""

    def is_solved_on_host(self, a: Any, is_partial: bool = ...) -> bool:
        """Return whether a primitive of ``a`` runs its NumPy function."""

    def is_host_data(self, *inputs: Any) -> bool:
        """Return whether a NumPy function can do the whole job: no trace, gradient or device."""

    def call_on_host(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a NumPy function, and convert its result to the first argument's library."""

    def apply_primitive(self, primitive: Any, *args: Any) -> tuple[Any, Any]:
        """Return a primitive's outputs, and its details, which are None under a trace."""

    def apply_composite(self, composite: Any, *args: Any) -> Any:
        """Return the result of whichever definition suits the inputs."""

    def requires_gradient(self, *inputs: Any) -> bool:
        """Return whether a derivative is known to be recorded. JAX decides only later."""

    def may_be_differentiated(self, *inputs: Any) -> bool:
        """Return whether a derivative is recorded now, or may be later."""

    def stop_gradient(self, x: Any) -> Any:
        """Return ``x`` as a constant."""

    def read_scalar(self, x: Any, synchronize: bool = ...) -> Any:
        """Return a 0-d array's value. Return None if it is traced, or needs synchronisation."""

    def matmul(self, x: Any, y: Any) -> Any:
        """Return ``x @ y`` in full precision, whatever the settings for TF32 and autocast."""


def get_backend(*values: Any) -> Backend:
    """Return the backend of the first value that is a tensor, or a tuple that starts with one."""
    for value in values:
        if type(value) is np.ndarray or value is None:
            continue
        if isinstance(value, tuple | list) and value:
            value = value[0] if len(value) == 3 and _is_factors(value) else None
        if is_instance(value, "torch", "Tensor"):
            from steadysvd._backends import torch as torch_backend

            return torch_backend
        if is_instance(value, "jax", "Array"):
            from steadysvd._backends import jax as jax_backend

            return jax_backend
    return numpy_backend


def _is_factors(value: Any) -> bool:
    """Tell ``(U, S, Vh)`` from a sequence of rows or of matrices, which have equal ranks."""
    return getattr(value[0], "ndim", 0) != getattr(value[1], "ndim", 0)
