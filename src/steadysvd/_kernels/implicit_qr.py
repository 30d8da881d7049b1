"""The implicit QR iteration on a real bidiagonal or tridiagonal matrix whose norm is about 1.

``d`` is the diagonal and ``e[i]`` joins ``d[i]`` to ``d[i + 1]``. Each rotation is also applied
to two rows of vectors, held ``WIDTH`` entries to a block, so that it runs in vector registers.
"""

import math

from steadysvd._core.tolerances import EPSILON
from steadysvd._kernels.jit import compile_helper, compile_inline
from steadysvd._kernels.lanes import load, store
from steadysvd._utils.arrays import Array

_MAX_STEPS_PER_VALUE = 30
#: Anything larger can be raised to the fourth power.
_NEGLIGIBLE = 1e-60
_UNDERFLOW_THRESHOLD = 1e-290


@compile_inline
def _apply_givens(rows: Array, p: int, q: int, f: float, g: float) -> tuple[float, float, float]:
    """Apply the rotation that takes ``(f, g)`` to ``(r, 0)``. Returns cosine, sine and ``r``."""
    square = f * f + g * g
    if square < _UNDERFLOW_THRESHOLD:
        return 1.0, 0.0, f
    r = math.sqrt(square)
    cosine, sine = f / r, g / r
    for block in range(rows.shape[1]):
        x, y = load(rows, (p, block)), load(rows, (q, block))
        store(rows, (p, block), cosine * x + sine * y)
        store(rows, (q, block), cosine * y - sine * x)
    return cosine, sine, r


@compile_inline
def _is_negligible(x: float, first: float, second: float, floor: float) -> bool:
    return abs(x) <= EPSILON / 2 * (abs(first) + abs(second)) + floor


@compile_inline
def _compute_wilkinson_shift(upper: float, corner: float, lower: float) -> float:
    """The eigenvalue of ``[[upper, corner], [corner, lower]]`` that is nearer to ``lower``."""
    half = (upper - lower) / 2
    denominator = half + math.copysign(math.sqrt(half * half + corner * corner), half)
    return lower - corner * corner / denominator if denominator else lower


@compile_helper
def _run_tridiagonal_step(d: Array, e: Array, first: int, last: int, rows: Array) -> None:
    f, g = d[first] - _compute_wilkinson_shift(d[last - 1], e[last - 1], d[last]), e[first]
    for i in range(first, last):
        cosine, sine, r = _apply_givens(rows, i, i + 1, f, g)
        if i > first:
            e[i - 1] = r
        slope = sine * (d[i + 1] - d[i]) + 2 * cosine * e[i]
        d[i], d[i + 1] = d[i] + sine * slope, d[i + 1] - sine * slope
        f, g = cosine * slope - e[i], sine * e[i + 1]
        e[i + 1] *= cosine
    e[last - 1] = f


@compile_helper
def _run_bidiagonal_step(
    d: Array, e: Array, first: int, last: int, left: Array, right: Array
) -> None:
    """One sweep of Golub and Kahan's method, ``e`` being above the diagonal."""
    for i in range(first, last):
        if _is_negligible(d[i], e[i], e[i - 1] if i > first else 0.0, _NEGLIGIBLE):
            # A zero on the diagonal would stop the bulge, so its row is cleared instead.
            g, d[i], e[i] = e[i], 0.0, 0.0
            for j in range(i + 1, last + 1):
                cosine, sine, d[j] = _apply_givens(left, j, i, d[j], g)
                g, e[j] = -sine * e[j], cosine * e[j]
            return
    above = e[last - 2] if last - 1 > first else 0.0
    upper, lower = d[last - 1] * d[last - 1] + above * above, d[last] * d[last]
    shift = _compute_wilkinson_shift(
        upper, d[last - 1] * e[last - 1], lower + e[last - 1] * e[last - 1]
    )
    f, g = d[first] * d[first] - shift, d[first] * e[first]
    for i in range(first, last):
        cosine, sine, r = _apply_givens(right, i, i + 1, f, g)
        if i > first:
            e[i - 1] = r
        f, upper_entry = cosine * d[i] + sine * e[i], cosine * e[i] - sine * d[i]
        g, lower_entry = sine * d[i + 1], cosine * d[i + 1]
        cosine, sine, d[i] = _apply_givens(left, i, i + 1, f, g)
        f, d[i + 1] = (
            cosine * upper_entry + sine * lower_entry,
            cosine * lower_entry - sine * upper_entry,
        )
        g, e[i + 1] = sine * e[i + 1], cosine * e[i + 1]
    e[last - 1] = f


@compile_helper
def diagonalize(d: Array, e: Array, is_symmetric: bool, left: Array, right: Array) -> bool:
    """Drive ``e`` to zero, or return False. A symmetric matrix turns only ``right``."""
    last = len(d) - 1
    e[last] = 0.0
    floor = _NEGLIGIBLE
    for i in range(len(d)):
        floor = max(floor, 2 * EPSILON * max(abs(d[i]), abs(e[i])))
    for _ in range(_MAX_STEPS_PER_VALUE * len(d)):
        first = last
        while first and not _is_negligible(e[first - 1], d[first - 1], d[first], floor):
            first -= 1
        if first:
            e[first - 1] = 0.0
        if not last:
            return True
        if first == last:
            last -= 1
        elif is_symmetric:
            _run_tridiagonal_step(d, e, first, last, right)
        else:
            _run_bidiagonal_step(d, e, first, last, left, right)
    return False
