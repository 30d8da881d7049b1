"""The backward pass of small matrices on the host, in one compiled kernel.

Each function takes NumPy arrays, and returns None unless the factors are thin, complete and small,
and all their values are distinct.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from steadysvd._backends.primitive import Arrays
from steadysvd._core.results import DATA, JOINED, KIND_MASK
from steadysvd._kernels import backward
from steadysvd._linalg.derivatives.common import TIE_EPSILONS
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, get_double_dtype, get_real_dtype, iter_slices

#: The kernels' workspace must stay in cache.
_MAX_ENTRIES = 256
_CHUNK_ENTRIES = 1 << 16


def compute_svd_vjp(saved: Arrays, cotangents: Arrays, *_: Any) -> Arrays | None:
    (U, S, Vh, flags), (grad_U, grad_S, grad_Vh) = saved[:4], cotangents[:3]
    if not (_are_small_and_thin(U, Vh) and _have_plain_phases(U, flags)):
        return None
    step = -1 if U.shape[-2] < Vh.shape[-1] else 1
    vectors = [U, Vh.mT][::step] + [grad_U, None if grad_Vh is None else grad_Vh.mT][::step]
    epsilon = float(np.finfo(S.dtype).eps)
    gradient = _run_kernel(backward.compute_factor_vjp, vectors, [S, grad_S], flags, epsilon, False)
    return None if gradient is None else [gradient.mT if step < 0 else gradient]


def compute_eigh_vjp(saved: Arrays, cotangents: Arrays, *_: Any) -> Arrays | None:
    (w, X, flags), (grad_w, grad_X) = saved, cotangents[:2]
    if not (_are_small_and_thin(X, X) and _have_plain_phases(X, flags)):
        return None
    vectors, epsilon = [X, X, grad_X, None], float(np.finfo(w.dtype).eps)
    gradient = _run_kernel(backward.compute_factor_vjp, vectors, [w, grad_w], flags, epsilon, True)
    return None if gradient is None else [gradient]


def compute_product_vjp(saved: Arrays, cotangents: Arrays, _: Any, mode: str) -> Arrays | None:
    (U, S, Vh, flags, is_retained, shift), (grad,) = saved, cotangents
    if mode == "identity" or not _are_small_and_thin(U, Vh):
        return None
    is_wide, grad_shift = U.shape[-2] < Vh.shape[-1], np.empty(shift.size, S.dtype)
    vectors = [Vh.mT, U, grad.mT] if is_wide else [U, Vh.mT, grad]
    values = [S, is_retained.astype(S.dtype), shift.repeat(S.shape[-1], axis=-1)]
    gradient = _run_kernel(backward.compute_product_vjp, vectors, values, flags, grad_shift)
    if gradient is None:
        return None
    return gradient.mT if is_wide else gradient, *[None] * 5, grad_shift.reshape(shift.shape)


def _are_small_and_thin(U: Array, Vh: Array) -> bool:
    m, n = U.shape[-2], Vh.shape[-1]
    return U.size > 0 and m * n <= _MAX_ENTRIES and U.shape[-1] == Vh.shape[-2] == min(m, n)


def _have_plain_phases(vectors: Array, flags: Array) -> bool:
    """The kernel knows only the first line of the phase rule."""
    return vectors.dtype.kind == "f" or bool((flags & KIND_MASK == DATA).all())


def _run_kernel(
    kernel: Callable[..., bool], vectors: Arrays, values: Arrays, flags: Array, *parameters: Any
) -> Array | None:
    """Return the gradient, in the shape of ``vectors[0]``. None stands for an operand of zeros."""
    if (flags & JOINED).any():
        return None
    shape, dtype = vectors[0].shape, vectors[0].dtype
    batch_size, (m, n), real_dtype = math.prod(shape[:-2]), shape[-2:], get_real_dtype(dtype)
    operands = [
        tuple(_flatten_memory(x, batch_size, n, operand_dtype) for x in group)
        for group, operand_dtype in ((vectors, dtype), (values, real_dtype))
    ]
    out, zero = np.empty((batch_size, m, n), dtype), np.zeros(1, get_double_dtype(dtype))
    tie_limit = TIE_EPSILONS * float(np.finfo(real_dtype).eps)

    def process_chunk(chunk: slice) -> bool:
        return kernel(*operands, chunk.start, out[chunk], zero, tie_limit, *parameters)

    chunks = iter_slices(batch_size, _CHUNK_ENTRIES // (m * n))
    return out.reshape(shape) if all(parallel.map_threads(process_chunk, chunks)) else None


def _flatten_memory(x: Array | None, batch_size: int, n: int, dtype: Any) -> tuple[Array, Any]:
    """Return the memory that a tensor's view spans, and its three strides in entries."""
    if x is None:
        return np.zeros(1, dtype), (0, 0, 0)
    x = x.reshape(batch_size, -1, n)
    strides = tuple(stride // x.itemsize for stride in x.strides)
    length = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, strides, strict=True))
    return as_strided(x, (length,), (x.itemsize,)), strides
