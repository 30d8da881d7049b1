"""Operations on single vectors, real or complex, for kernels to call."""

import math
from typing import Any

from numba import types
from numba.extending import overload

from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel, compile_reduction
from steadysvd._utils.arrays import Array


@compile_inline
def abs_squared(x: Any) -> float:
    return x.real * x.real + x.imag * x.imag


def compute_modulus(x: Any) -> float:
    """``abs(x)``. Compiled, it skips the slow guard against overflow: entries are at most 1."""
    return abs(x)


@overload(compute_modulus, jit_options={"forceinline": True})
def _compile_modulus(x):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if isinstance(x, types.Complex):
        return lambda x: math.sqrt(abs_squared(x))
    return lambda x: abs(x)


@compile_reduction
def compute_dot(x: Array, y: Array) -> Any:
    """``sum(conj(x) * y)``."""
    total = x.dtype.type(0)
    for j in range(len(x)):
        total += x[j].conjugate() * y[j]
    return total


@compile_inline
def scale_vector(x: Array, factor: Any) -> None:
    for j in range(len(x)):
        x[j] *= factor


@compile_inline
def copy_vector(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@compile_helper
def copy_rows(source: Array, target: Array) -> None:
    for i in range(len(source)):
        copy_vector(source[i], target[i])


@compile_inline
def clear_vector(x: Array) -> None:
    for j in range(len(x)):
        x[j] = 0


@compile_inline
def add_multiple(target: Array, factor: Any, x: Array) -> None:
    for j in range(len(x)):
        target[j] += factor * x[j]


@compile_helper
def project_out(rows: Array, x: Array) -> None:
    """Remove from ``x`` its part along each of the orthonormal ``rows``."""
    for i in range(len(rows)):
        add_multiple(x, -compute_dot(rows[i], x), rows[i])


@compile_kernel
def is_all_finite(a: Array) -> bool:
    """Whether a contiguous array is free of NaN and infinity."""
    has_nonfinite = False
    for x in a.flat:
        has_nonfinite |= x - x != 0
    return not has_nonfinite
