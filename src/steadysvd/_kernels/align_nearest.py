"""The orthonormal rows nearest to a few given ones: their polar factor.

Along a smooth track the rows are nearly orthonormal, and a few Newton-Schulz steps finish them.
Jacobi's method takes the rest, down to rows that are dependent or zero.
"""

import math
from typing import Any

from steadysvd._core.tolerances import EPSILON
from steadysvd._kernels.basis import fill_basis
from steadysvd._kernels.jit import compile_helper, compile_inline
from steadysvd._kernels.vectors import (
    abs_squared,
    add_multiple,
    clear_vector,
    compute_dot,
    copy_rows,
    scale_vector,
)
from steadysvd._utils.arrays import Array

#: An overlap below this may be rounding alone, so the convention decides instead.
MIN_OVERLAP = 2.0**-26
#: Rows whose distance from orthonormal is under this, for each of them, are left as they are.
ROUND_OFF = 2 * EPSILON
#: A Newton-Schulz step squares the distance from orthonormal, so one from here is the last.
FINAL_CORRECTION = 1e-8
#: A direction that keeps less than this of its squared length is not stretched back directly.
MIN_RETAINED_FRACTION = 0.01

_MAX_SWEEPS = 30


# All the long loops are in these few helpers: inlined at each use, they take long to compile.
@compile_helper
def fill_products(rows: Array, others: Array, out: Array) -> None:
    """``out = rows @ adjoint(others)``."""
    for i in range(len(rows)):
        for j in range(len(others)):
            out[i, j] = compute_dot(others[j], rows[i])


@compile_helper
def add_combinations(out: Array, factor: float, weights: Array, rows: Array) -> None:
    """``out += factor * weights @ rows``."""
    for i in range(len(out)):
        for j in range(len(rows)):
            add_multiple(out[i], factor * weights[i, j], rows[j])


@compile_inline
def _fill_adjoint(a: Array, out: Array) -> None:
    for i in range(len(out)):
        for j in range(len(a)):
            out[i, j] = a[j, i].conjugate()


@compile_helper
def _rotate_rows(rows: Array, p: int, q: int, cosine: float, sine: Any) -> None:
    x, y = rows[p], rows[q]
    for j in range(len(x)):
        x[j], y[j] = cosine * x[j] - sine * y[j], cosine * y[j] + sine.conjugate() * x[j]


@compile_helper
def _orthogonalize_rows(rows: Array, rotation: Array, squares: Array) -> None:
    """Rotate pairs of rows until all are orthogonal, and give their squared lengths.

    ``rotation`` becomes the product of the rotations.
    """
    for p in range(len(rows)):
        clear_vector(rotation[p])
        rotation[p, p] = 1
    tolerance = 4 * EPSILON**2 * rows.shape[1]
    for _ in range(_MAX_SWEEPS):
        has_rotated = False
        for p in range(len(rows)):
            for q in range(p):
                gamma, alpha = compute_dot(rows[q], rows[p]), compute_dot(rows[p], rows[p]).real
                beta = compute_dot(rows[q], rows[q]).real
                if abs_squared(gamma) > tolerance * alpha * beta and min(alpha, beta) > EPSILON**2:
                    has_rotated = True
                    half = (beta - alpha) / 2
                    denominator = abs(half) + math.sqrt(half * half + abs_squared(gamma))
                    normalizer = 1 / math.sqrt(denominator * denominator + abs_squared(gamma))
                    sine = gamma * math.copysign(normalizer, half)
                    _rotate_rows(rows, p, q, denominator * normalizer, sine)
                    _rotate_rows(rotation, p, q, denominator * normalizer, sine)
            squares[p] = compute_dot(rows[p], rows[p]).real
        if not has_rotated:
            return


@compile_helper
def fill_nearest_orthonormal_rows(
    rows: Array, fixed_count: int, out: Array, workspace: Array, real_workspace: Array
) -> bool:
    """Fill ``out`` with the orthonormal rows nearest to ``rows[fixed:]``, which are overwritten.

    They are orthogonal to ``rows[:fixed]``. Returns whether nearness left some of them open,
    for the convention's basis to decide.
    """
    span, active_rows, squares = rows[:fixed_count], rows[fixed_count:], real_workspace[0]
    count, length = active_rows.shape
    gram = workspace[0, : count * count].reshape((count, count))
    overlaps = workspace[1, : count * fixed_count].reshape((count, fixed_count))
    fill_products(active_rows, span, overlaps)
    add_combinations(active_rows, -1.0, overlaps, span)

    if 0 < 2 * fixed_count <= count:
        # The rows have shrunk along a few directions only, so stretch those back.
        directions = workspace[2, : fixed_count * count].reshape((fixed_count, count))
        _fill_adjoint(overlaps, directions)
        _orthogonalize_rows(
            directions,
            workspace[0, : fixed_count * fixed_count].reshape((fixed_count, fixed_count)),
            squares,
        )
        _fill_adjoint(directions, overlaps)
        out[:fixed_count] = 0
        add_combinations(out[:fixed_count], 1.0, directions, active_rows)
        for i in range(fixed_count):
            retained_fraction = 1 - squares[i]
            scale_vector(
                out[i],
                1 / (math.sqrt(retained_fraction) + retained_fraction)
                if retained_fraction > MIN_RETAINED_FRACTION
                else 0.0,
            )
        add_combinations(active_rows, 1.0, overlaps, out[:fixed_count])
    fill_products(active_rows, span, overlaps)
    add_combinations(active_rows, -1.0, overlaps, span)

    while True:
        fill_products(active_rows, active_rows, gram)
        total = 0.0
        for i in range(count):
            gram[i, i] -= 1
            total += compute_dot(gram[i], gram[i]).real
        if not total < 0.8:
            break
        copy_rows(active_rows, out)
        if total > (ROUND_OFF * count) ** 2:
            add_combinations(out, -0.5, gram, active_rows)
        if total < FINAL_CORRECTION**2:
            return False
        copy_rows(out, active_rows)

    _orthogonalize_rows(active_rows, gram, squares)
    independent_count = 0
    for i in range(count):
        if squares[i] > MIN_OVERLAP**2:
            scale_vector(active_rows[i], 1 / math.sqrt(squares[i]))
            copy_rows(active_rows[i : i + 1], active_rows[independent_count:])
            copy_rows(gram[i : i + 1], gram[independent_count:])
            independent_count += 1
    # Rows that were short have magnified what rounding left of the span.
    fill_products(active_rows[:independent_count], span, overlaps)
    add_combinations(active_rows[:independent_count], -1.0, overlaps, span)
    if independent_count < count:
        work, pivot_margins = workspace[1], real_workspace[1]
        fill_basis(
            rows[: fixed_count + independent_count],
            True,
            active_rows[independent_count:],
            pivot_margins,
            squares[:length],
            work,
        )
        fill_basis(
            gram[:independent_count],
            True,
            gram[independent_count:],
            pivot_margins,
            squares[:count],
            work,
        )
    inverse = workspace[1, : count * count].reshape((count, count))
    _fill_adjoint(gram, inverse)
    out[:] = 0
    add_combinations(out, 1.0, inverse, active_rows)
    return independent_count < count
