"""Arithmetic on tiles of float64 numbers, each held as a tuple: ``(real,)`` or ``(real, imag)``.

Triton has no complex type. A tuple's length is known at compile time, so each kernel is written
once for both kinds of number. Memory holds the parts interleaved, as ``torch.view_as_real`` does.
Every tile has three axes.
"""

import triton
import triton.language as tl


@triton.jit
def _pin_layout(pointers):
    """Return the same pointers, marked so that threads spread over the last axis first.

    Triton lays a tile out by the contiguity of its pointers, and its releases break ties in
    opposite orders. An alignment of 1 keeps it from vectorising on the strength of these marks.
    """
    # A tile of one pointer becomes a scalar, on which marks for three axes break the compiler.
    if pointers.shape[0] * pointers.shape[1] * pointers.shape[2] > 1:
        pointers = pointers.to(tl.int64).to(pointers.dtype)
        pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, 2, 4]), [1, 1, 1])
    return pointers


@triton.jit
def load_real(pointers, mask, fill):
    return tl.load(_pin_layout(pointers), mask, fill).to(tl.float64)


@triton.jit
def store_real(pointers, x, mask):
    tl.store(_pin_layout(pointers), x, mask)


@triton.jit
def load_tile(pointers, mask, PARTS: tl.constexpr):
    real = load_real(pointers, mask, 0.0)
    return (real,) if PARTS == 1 else (real, load_real(pointers + 1, mask, 0.0))


@triton.jit
def store_tile(pointers, x, mask):
    for part in tl.static_range(len(x)):
        store_real(pointers + part, x[part], mask)


@triton.jit
def create_real(real, PARTS: tl.constexpr):
    real = real.to(tl.float64)
    return (real,) if PARTS == 1 else (real, tl.zeros_like(real))


@triton.jit
def conjugate(x):
    if len(x) == 2:
        x = (x[0], -x[1])
    return x


@triton.jit
def scale(x, factor):
    """Return ``x`` times a real ``factor``."""
    return [part * factor for part in x]


@triton.jit
def add(x, y):
    return (x[0] + y[0],) if len(x) == 1 else (x[0] + y[0], x[1] + y[1])


@triton.jit
def multiply(x, y):
    if len(x) == 1:
        product = (x[0] * y[0],)
    else:
        product = (x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0])
    return product


@triton.jit
def add_product(z, x, y):
    """Return ``z + x * y``, in an order that compiles to fused multiply-adds."""
    if len(x) == 1:
        total = (z[0] + x[0] * y[0],)
    else:
        total = (z[0] + x[0] * y[0] - x[1] * y[1], z[1] + x[0] * y[1] + x[1] * y[0])
    return total


@triton.jit
def select(mask, x, y):
    if len(x) == 1:
        chosen = (tl.where(mask, x[0], y[0]),)
    else:
        chosen = (tl.where(mask, x[0], y[0]), tl.where(mask, x[1], y[1]))
    return chosen


@triton.jit
def keep_where(mask, x):
    """Return ``x`` where ``mask`` is true, and 0 elsewhere."""
    return [tl.where(mask, part, 0.0) for part in x]


@triton.jit
def sum_along(x, AXIS: tl.constexpr):
    return [tl.sum(part, AXIS, keep_dims=True) for part in x]


@triton.jit
def abs_squared(x):
    square = x[0] * x[0]
    if len(x) == 2:
        square += x[1] * x[1]
    return square


@triton.jit
def compute_modulus(x):
    return tl.abs(x[0]) if len(x) == 1 else tl.sqrt(abs_squared(x))


@triton.jit
def compute_phase(x):
    """Return ``x / abs(x)``, and 1 where ``x`` is 0."""
    if len(x) == 1:
        phase = (tl.where(x[0] < 0, -1.0, 1.0).to(tl.float64),)
    else:
        inverse = invert_sqrt(abs_squared(x))
        phase = (tl.where(inverse > 0, x[0] * inverse, 1.0), x[1] * inverse)
    return phase


@triton.jit
def invert_sqrt(square):
    """Return ``1 / sqrt(square)``, and 0 where ``square`` is too small to be accurate."""
    is_normal = square > 1e-290
    return tl.where(is_normal, tl.math.rsqrt(tl.where(is_normal, square, 1.0)), 0.0)


@triton.jit
def compute_dots(x, y):
    """Return ``x^H y`` along the first axis."""
    return sum_along(multiply(conjugate(x), y), 0)


@triton.jit
def sum_squares(x):
    return tl.sum(abs_squared(x), 0, keep_dims=True)


@triton.jit
def has_any(mask):
    return tl.max(mask.to(tl.int32)) > 0
