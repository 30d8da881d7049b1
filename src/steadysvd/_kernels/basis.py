"""The pivoted basis of a subspace: Gram-Schmidt on the columns of its projector.

Vectors are rows. ``weights`` is the diagonal of the projector on what is still to be spanned.
"""

import math

import numpy as np

from steadysvd._core.tolerances import PIVOT_THRESHOLD
from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.vectors import (
    abs_squared,
    add_multiple,
    clear_vector,
    compute_dot,
    copy_vector,
    project_out,
    scale_vector,
)
from steadysvd._utils.arrays import Array

#: A vector left with less than this fraction of its squared norm is orthogonalised again.
_MIN_WEIGHT = 0.5
#: Each step can amplify the errors of the earlier ones, so all later vectors are as well.
_MAX_SINGLE_PASS_STEPS = 4


@compile_inline
def choose_pivot(weights: Array) -> tuple[int, float]:
    """Return the first nearly largest weight, and how close any up to it came to the threshold."""
    largest = 0.0
    for j in range(len(weights)):
        largest = max(largest, weights[j])
    distance = largest
    for j in range(len(weights)):
        excess = weights[j] - PIVOT_THRESHOLD * largest
        distance = min(distance, abs(excess))
        if excess >= 0:
            return j, distance / largest
    return 0, 0.0


@compile_kernel
def find_pivot(weights: Array) -> tuple[int, float]:
    """Call :func:`choose_pivot` from Python."""
    return choose_pivot(weights)


@compile_inline
def _add_squares(weights: Array, sign: float, x: Array) -> None:
    for j in range(len(x)):
        weights[j] += sign * abs_squared(x[j])


@compile_inline
def _initialize_weights(span: Array, is_complement: bool, weights: Array) -> None:
    for j in range(len(weights)):
        weights[j] = 1.0 if is_complement else 0.0
    for i in range(len(span)):
        _add_squares(weights, -1.0 if is_complement else 1.0, span[i])


@compile_helper
def _write_next_vector(
    span: Array, is_complement: bool, out: Array, i: int, weights: Array, work: Array
) -> tuple[int, float]:
    """Write ``out[i]``, and return its pivot and that choice's margin."""
    pivot, pivot_margin = choose_pivot(weights)
    q = out[i]
    clear_vector(q)
    q[pivot] = 1 if is_complement else 0
    for row in range(len(span)):
        coefficient = span[row, pivot].conjugate()
        add_multiple(q, -coefficient if is_complement else coefficient, span[row])
    for row in range(i):
        add_multiple(q, -out[row, pivot].conjugate(), out[row])
    if weights[pivot] < _MIN_WEIGHT or i >= _MAX_SINGLE_PASS_STEPS:
        if is_complement:
            project_out(span, q)
        else:
            copy_vector(q, work)
            project_out(span, work)
            add_multiple(q, -1.0, work)
        project_out(out[:i], q)
    scale_vector(q, 1 / math.sqrt(compute_dot(q, q).real))
    _add_squares(weights, -1.0, q)
    return pivot, pivot_margin


@compile_helper
def fill_basis(
    span: Array, is_complement: bool, out: Array, pivot_margins: Array, weights: Array, work: Array
) -> None:
    """Fill ``out`` with the basis of the span of ``span``, or of its orthogonal complement.

    ``pivot_margins[i]`` is lowered to the least margin among pivots 0 to ``i``.
    """
    _initialize_weights(span, is_complement, weights)
    margin = 1.0
    for i in range(len(out)):
        margin = min(margin, _write_next_vector(span, is_complement, out, i, weights, work)[1])
        pivot_margins[i] = min(pivot_margins[i], margin)


@compile_kernel
def fill_basis_with_pivots(span: Array, is_complement: bool, out: Array, pivots: Array) -> None:
    """Fill ``out`` as :func:`fill_basis` does, and record the pivots."""
    weights, work = np.empty(span.shape[1]), np.empty(span.shape[1], span.dtype)
    _initialize_weights(span, is_complement, weights)
    for i in range(len(out)):
        pivots[i] = _write_next_vector(span, is_complement, out, i, weights, work)[0]


@compile_kernel
def extend_basis(
    panel: Array, candidates: Array, weights: Array, out: Array, pivots: Array, pivot_margins: Array
) -> int:
    """Write basis vectors while the pivot is among ``candidates``, and return how many.

    ``panel`` holds the remaining projector applied to each candidate's unit vector.
    """
    for i in range(len(out)):
        pivots[i], pivot_margins[i] = choose_pivot(weights)
        row = 0
        while row < len(candidates) and candidates[row] != pivots[i]:
            row += 1
        if row == len(candidates):
            return i
        q = out[i]
        copy_vector(panel[row], q)
        for earlier in range(i):
            add_multiple(q, -out[earlier, pivots[i]].conjugate(), out[earlier])
        if not q[pivots[i]].real > 0:  # round-off has overtaken the projector
            return 0
        scale_vector(q, 1 / math.sqrt(q[pivots[i]].real))
        _add_squares(weights, -1.0, q)
    return len(out)
