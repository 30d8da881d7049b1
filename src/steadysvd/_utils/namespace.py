"""Idioms for code that is written against an array API namespace: NumPy, torch or JAX."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

#: NumPy conforms to the standard itself, and its wrapper is slow to load.
_namespaces: dict[type, Any] = {np.ndarray: np}


def get_namespace(x: Any) -> Any:
    """Return the array API namespace of ``x``."""
    if _is_tensor(x):
        import array_api_compat.torch

        return array_api_compat.torch
    if (namespace := _namespaces.get(type(x))) is None:
        namespace = _namespaces[type(x)] = np if isinstance(x, np.ndarray) else array_namespace(x)
    return namespace


def get_device(x: Any) -> Any:
    """Return the ``device`` argument that creates an array beside ``x``."""
    return x.device if _is_tensor(x) else device(x)


def _is_tensor(x: Any) -> bool:
    """``torch.compile`` is slow to trace the tests of array-api-compat, and warns about them."""
    return hasattr(x, "is_cuda")


def is_complex(x: Any) -> bool:
    """Return whether ``x`` has a complex dtype."""
    return x.dtype.kind == "c" if isinstance(x.dtype, np.dtype) else x.dtype.is_complex


def conjugate(x: Any) -> Any:
    """Return the complex conjugate; ``x`` itself if it is real."""
    return get_namespace(x).conj(x) if is_complex(x) else x


def conjugate_transpose(batch: Any) -> Any:
    """Return the adjoint of each matrix."""
    return conjugate(batch).mT


def abs_squared(x: Any) -> Any:
    """Return the squared modulus of each entry."""
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x


def replace_zeros(divisor: Any) -> Any:
    """Return ``divisor`` with 1 in place of 0."""
    return get_namespace(divisor).where(divisor == 0, 1.0, divisor)


def create_indices(count: int, like: Any) -> Any:
    """Return ``arange(count)`` in the namespace and on the device of ``like``."""
    return get_namespace(like).arange(count, device=get_device(like))


def create_identity(order: int, like: Any) -> Any:
    """Return an identity matrix with the dtype and device of ``like``."""
    return get_namespace(like).eye(order, dtype=like.dtype, device=get_device(like))


def gather_rows(batch: Any, indices: Any) -> Any:
    """Return ``batch[b, indices[b]]`` for each matrix ``b``."""
    if batch.shape[0] == 1:
        return batch[0][indices]
    return batch[create_indices(batch.shape[0], batch)[:, None], indices]


def copy_to_host(x: Any) -> Any:
    """Return a tensor or a concrete array as a NumPy array. It synchronises with the device."""
    return x.numpy(force=True) if hasattr(x, "detach") else np.asarray(x)
