"""Steps 5 and 6 of the convention: the pivoted bases of clusters and null spaces, in place.

A *side* is ``(pointers, length, stride)``: the first entry of each vector in descending order of
value, as [1, matrix, component], the number of entries, and the distance between them. Each pass
reads ``ROWS`` entries at a time, so a side can have any length.
"""

import triton
import triton.language as tl

from steadysvd._core import tolerances
from steadysvd._kernels.triton import tiles

PIVOT_THRESHOLD = tl.constexpr(tolerances.PIVOT_THRESHOLD)


@triton.jit
def select_side(short, long, side_index):
    """Return ``short`` for index 0, else ``long``. A loop over sides halves the code to compile."""
    is_short = side_index == 0
    return tl.where(is_short, short[0], long[0]), tl.where(is_short, short[1], long[1]), short[2]


@triton.jit
def load_entries(side, start, mask, PARTS: tl.constexpr, ROWS: tl.constexpr):
    """Return the tile of entries from ``start`` on, their row indices, pointers and mask."""
    pointers, length, stride = side
    row = start + tl.arange(0, ROWS)[:, None, None]
    addresses, is_loaded = pointers + row.to(tl.int64) * stride, mask & (row < length)
    return tiles.load_tile(addresses, is_loaded, PARTS), row, addresses, is_loaded


@triton.jit
def _load_weights(
    side, start, mask, COMPLEMENT: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr
):
    """Return the diagonal of the projector on the masked vectors, or on their complement."""
    x, row, _, _ = load_entries(side, start, mask, PARTS, ROWS)
    weights = tl.sum(tiles.abs_squared(x), 2, keep_dims=True)
    if COMPLEMENT:
        weights = tl.where(row < side[1], 1.0 - weights, 0.0)
    return weights, row


@triton.jit
def _choose_pivot(side, mask, COMPLEMENT: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr):
    """Return the pivot, the conjugates of the masked vectors' entries there, and its margin."""
    pointers, length, stride = side
    largest = tl.zeros([1, mask.shape[1], 1], tl.float64) + 1e-30
    for start in range(0, length, ROWS):
        weights, row = _load_weights(side, start, mask, COMPLEMENT, PARTS, ROWS)
        largest = tl.maximum(largest, tl.max(weights, 0, keep_dims=True))
    pivot = tl.zeros(largest.shape, tl.int32) + length - 1
    margin = tl.full(largest.shape, 1.0, tl.float64)
    inverse_largest = 1.0 / largest
    for start in range(0, length, ROWS):
        weights, row = _load_weights(side, start, mask, COMPLEMENT, PARTS, ROWS)
        excess = weights * inverse_largest - PIVOT_THRESHOLD
        pivot = tl.min(tl.where(excess >= 0, tl.minimum(row, pivot), pivot), 0, keep_dims=True)
        distances = tl.where(row <= pivot, tl.abs(excess), 1.0)
        margin = tl.minimum(margin, tl.min(distances, 0, keep_dims=True))
    entries = tiles.load_tile(pointers + pivot.to(tl.int64) * stride, mask, PARTS)
    return pivot, tiles.conjugate(entries), margin


@triton.jit
def _reflect_vectors(side, mask, reflector, weights, phases, ROWS: tl.constexpr):
    """Replace the masked vectors ``X`` by ``(X + X reflector weights^T) diag(phases)``."""
    tl.debug_barrier()
    for start in range(0, side[1], ROWS):
        x, _, addresses, is_loaded = load_entries(side, start, mask, len(reflector), ROWS)
        image = tiles.sum_along(tiles.multiply(x, reflector), 2)
        x = tiles.multiply(tiles.add_product(x, image, weights), phases)
        tiles.store_tile(addresses, x, is_loaded)
    tl.debug_barrier()


@triton.jit
def rotate_to_pivot(
    short, long, is_current, is_remaining,
    SIDES: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Make the current vector the next of the pivoted basis of the remaining ones' span.

    One Householder reflection does so on both sides. Returns the pivot's margin.
    """
    _pivot, target, margin = _choose_pivot(short, is_remaining, False, PARTS, ROWS)
    squared_norm = tl.sum(tiles.abs_squared(target), 2, keep_dims=True)
    target = tiles.scale(target, tiles.invert_sqrt(squared_norm))
    head = tiles.sum_along(tiles.keep_where(is_current, target), 2)
    phase = tiles.compute_phase(head)
    reflector = tiles.add(target, tiles.keep_where(is_current, phase))
    weights = tiles.scale(tiles.conjugate(reflector), -1.0 / (1.0 + tiles.compute_modulus(head)))
    phases = tiles.select(
        is_current, tiles.scale(phase, -1.0), tiles.create_real(is_remaining, PARTS)
    )
    for side_index in range(SIDES):
        side = select_side(short, long, side_index)
        _reflect_vectors(side, is_remaining, reflector, weights, phases, ROWS)
    return margin


@triton.jit
def _subtract_from_unit_vector(x, row, pivot, coefficients):
    image = tiles.sum_along(tiles.multiply(x, coefficients), 2)
    return tiles.add(tiles.create_real(row == pivot, len(x)), tiles.scale(image, -1.0))


@triton.jit
def write_null_vector(side, is_current, is_earlier, PARTS: tl.constexpr, ROWS: tl.constexpr):
    """Make the current vector the first of the pivoted basis of the earlier ones' complement.

    Returns the pivot's margin.
    """
    pivot, coefficients, margin = _choose_pivot(side, is_earlier, True, PARTS, ROWS)
    corrected, squared_norm = coefficients, tl.zeros_like(margin)
    for start in range(0, side[1], ROWS):
        x, row, _, _ = load_entries(side, start, is_earlier, PARTS, ROWS)
        vector = _subtract_from_unit_vector(x, row, pivot, coefficients)
        corrected = tiles.add(corrected, tiles.compute_dots(x, vector))
        squared_norm += tiles.sum_squares(vector)
    inverse_norm = tiles.invert_sqrt(squared_norm)
    for start in range(0, side[1], ROWS):
        x, row, addresses, _ = load_entries(side, start, is_earlier, PARTS, ROWS)
        vector = tiles.scale(_subtract_from_unit_vector(x, row, pivot, corrected), inverse_norm)
        tiles.store_tile(addresses, vector, is_current & (row < side[1]))
    tl.debug_barrier()
    return margin
