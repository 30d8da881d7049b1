"""Steps 2 to 7 of the convention for matrices of order up to 32, with a thread for each vector.

Tiles are indexed [entry, matrix, component]. docs/convention.md defines every name used here.
"""

import triton
import triton.language as tl

from steadysvd._core import results
from steadysvd._core import tolerances as constants
from steadysvd._kernels.triton import bases, tiles

DATA, TIE = tl.constexpr(results.DATA), tl.constexpr(results.TIE)
CLUSTER, NULL = tl.constexpr(results.CLUSTER), tl.constexpr(results.NULL)
NONFINITE, FRAGILE = tl.constexpr(results.NONFINITE), tl.constexpr(results.FRAGILE)
JOINED = tl.constexpr(results.JOINED)
SCALE_FACTOR, MIN_SCALE = tl.constexpr(constants.SCALE_FACTOR), tl.constexpr(constants.MIN_SCALE)
TAIL_FACTOR = tl.constexpr(1 / constants.TAIL_THRESHOLD)
EIGENVALUE_NOISE_FACTOR = tl.constexpr(constants.EIGENVALUE_NOISE_FACTOR)
MAX_RELATIVE_SPREAD = tl.constexpr(constants.MAX_RELATIVE_SPREAD)


@triton.jit
def _sort_components(values, index, n):
    """Return the stored index of each component in descending order of value."""
    positions = tl.zeros(values.shape, tl.int32)
    for i in range(n):
        other = _take_one(values, i)
        positions += ((other > values) | ((other == values) & (i < index))).to(tl.int32)
    order = tl.zeros_like(positions)
    for i in range(n):
        order = tl.where(_take_one(positions, i) == index, i, order)
    return order


@triton.jit
def _take_one(x, i):
    return tl.gather(x, tl.zeros(x.shape, tl.int32) + i, 2)


@triton.jit
def _take(x, index):
    return tl.gather(x, tl.minimum(tl.maximum(index, 0), x.shape[2] - 1), 2)


@triton.jit
def _measure_sides(
    short, long, mask, relative, SIDES: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr
):
    """Return the summed scores, the short scores, the sizes, and ``max(c) + max(r)``.

    The factors give the row and column norms accurately enough, so the matrix is not read again.
    """
    scores = tiles.create_real(tl.zeros_like(relative), PARTS)
    short_scores, min_squares = scores, tl.full(relative.shape, 1.0, tl.float64)
    norm_sum = tl.zeros([1, mask.shape[1], 1], tl.float64)
    for side_index in range(SIDES):
        side = bases.select_side(short, long, side_index)
        size_squares, max_square = tl.zeros_like(relative), tl.zeros_like(norm_sum)
        min_square = max_square + 1.0
        for start in range(0, side[1], ROWS):
            x = bases.load_entries(side, start, mask, PARTS, ROWS)[0]
            squares = tiles.abs_squared(x)
            squared_norms = tl.sum(squares * (relative * relative), 2, keep_dims=True)
            scores = tiles.add(scores, tiles.sum_along(tiles.scale(x, tiles.compute_modulus(x)), 0))
            size_squares += tl.sum(squares * squared_norms, 0, keep_dims=True)
            max_square = tl.maximum(max_square, tl.max(squared_norms, 0, keep_dims=True))
            nonzero_squares = tl.where(squared_norms > 0, squared_norms, 1.0)
            min_square = tl.minimum(min_square, tl.min(nonzero_squares, 0, keep_dims=True))
        size_squares = tl.maximum(size_squares, min_square)
        short_scores = tiles.select(side_index == 0, scores, short_scores)
        min_squares = tl.minimum(min_squares, size_squares * side[1] / short[1])
        norm_sum += tl.sqrt(max_square)
    return scores, short_scores, tl.sqrt(min_squares), norm_sum * (2 // SIDES)


@triton.jit
def _find_groups(relative, tolerances, floors, index, rank, n):
    """Return the start, stop and tolerance of each component's group.

    A group's tolerance grows to the floor of each new member. The null components form one group.
    """
    starts, stops = tl.minimum(index, rank), tl.where(index < rank, index + 1, n)
    spreads = relative - _take(relative, stops)
    if tiles.has_any((stops < rank) & (spreads <= tl.maximum(tolerances, _take(floors, stops)))):
        start, first = tl.zeros_like(starts), _take_one(relative, 0)
        tolerance = _take_one(tolerances, 0)
        for i in range(1, n):
            value, grown = _take_one(relative, i), tl.maximum(tolerance, _take_one(floors, i))
            is_joined = first - value <= grown
            start, first = tl.where(is_joined, start, i), tl.where(is_joined, first, value)
            tolerance = tl.where(is_joined, grown, _take_one(tolerances, i))
            is_member = (index >= start) & (index <= i) & (i < rank)
            starts, stops = tl.where(is_member, start, starts), tl.where(is_member, i + 1, stops)
            tolerances = tl.where(is_member, tolerance, tolerances)
    return starts, stops, tolerances


@triton.jit
def _apply_pivoted_bases(
    short, long, is_pivoted, index, starts, rank,
    SIDES: tl.constexpr, PARTS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Give the marked groups their bases. Returns each vector's least pivot margin so far."""
    margins = tl.full(is_pivoted.shape, 1.0, tl.float64)
    for i in range(short[1]):
        is_remaining = is_pivoted & (index >= i) & (starts <= i)
        is_rotated = is_remaining & (index < rank)
        if tiles.has_any(is_rotated):
            margin = bases.rotate_to_pivot(short, long, index == i, is_rotated, SIDES, PARTS, ROWS)
            margins = tl.where(is_rotated, tl.minimum(margins, margin), margins)
        if SIDES == 2:  # noqa: SIM102 (a compile-time test)
            if tiles.has_any(is_remaining & (index >= rank)):
                is_null = is_remaining & (index >= rank)
                is_earlier = (tl.max(is_null.to(tl.int32), 2, keep_dims=True) > 0) & (index < i)
                for side_index in range(SIDES):
                    side = bases.select_side(short, long, side_index)
                    is_current = is_null & (index == i)
                    null_margin = bases.write_null_vector(side, is_current, is_earlier, PARTS, ROWS)
                    margins = tl.where(is_null, tl.minimum(margins, null_margin), margins)
    return margins


@triton.jit
def _record_distance(diagnostics, applies, distance, limit):
    margin, is_fragile = diagnostics
    margin = tl.where(applies, tl.minimum(margin, distance), margin)
    return margin, is_fragile | (applies & (distance < limit))


@triton.jit
def _analyze_spectrum(
    relative, scales, input_noise, index, rank, n, thresholds, SIGNED: tl.constexpr
):
    """Apply step 3. Returns each component's group, gap, sign threshold, margin and fragility."""
    tau, rtol, noise = thresholds
    rank_noise, uncertainty = tl.maximum(input_noise, noise), 0.5 * tl.maximum(input_noise, tau)
    is_null = index >= rank
    max_noise = tl.maximum(input_noise, rtol)
    min_tolerances = scales * noise
    if SIGNED:
        min_noise = tl.maximum(input_noise, noise * EIGENVALUE_NOISE_FACTOR)
        min_tolerances = scales * tl.minimum(min_noise, max_noise)
    tolerances = tl.maximum(tl.abs(relative) * MAX_RELATIVE_SPREAD, min_tolerances)
    tolerances = tl.minimum(tolerances, max_noise * scales)
    floors = min_tolerances if SIGNED else tl.zeros_like(scales)
    starts, stops, tolerances = _find_groups(relative, tolerances, floors, index, rank, n)

    scales, has_previous = _take(scales, starts), starts > 0
    tolerances = tl.where(is_null, rank_noise * scales, tolerances)
    previous_scales = tl.where(has_previous, _take(scales, starts - 1), 1.0)
    first, last = _take(relative, starts), tl.where(is_null, 0.0, _take(relative, stops - 1))
    below = last - tl.where(stops < rank, _take(relative, stops), -2.0 if SIGNED else 0.0)
    above = tl.where(has_previous, _take(relative, starts - 1) - tl.where(is_null, 0.0, first), 1.0)
    gaps = tl.where(is_null, above, tl.minimum(tl.minimum(above, below), scales))
    gap_scales = tl.where(is_null, tl.maximum(scales, previous_scales), scales)

    levels = uncertainty * scales
    diagnostics = (tl.full(relative.shape, 1.0, tl.float64), tl.zeros(relative.shape, tl.int1))
    if not SIGNED:
        # A value at the rank threshold decides whether all later ones are null.
        excess = tl.where(is_null, 1.0, last - rank_noise * scales)
        first_close = tl.min(tl.where(excess < levels, index, n), 2, keep_dims=True)
        for step in tl.static_range(5):
            if (1 << step) < index.shape[2]:
                excess = tl.minimum(
                    excess, _take(excess, tl.zeros_like(starts) + index - (1 << step))
                )
        diagnostics = (excess, index >= first_close)
    diagnostics = _record_distance(diagnostics, ~is_null, gaps - tolerances, levels)
    separations = above - _take(tolerances, starts - 1)
    diagnostics = _record_distance(diagnostics, has_previous, separations, uncertainty * gap_scales)
    has_width, limits = is_null | (stops - starts > 1), tl.minimum(levels, 0.5 * tolerances)
    diagnostics = _record_distance(diagnostics, has_width, tolerances - (first - last), limits)
    return starts, stops, gaps, gap_scales * tau, diagnostics


@triton.jit
def _test_scores(scores, is_open, gaps, sign_thresholds, diagnostics):
    """Try one line of step 4. Returns the components that it leaves open, and the diagnostics."""
    excess = tiles.compute_modulus(scores) * gaps - sign_thresholds
    diagnostics = _record_distance(diagnostics, is_open, tl.abs(excess), 0.5 * sign_thresholds)
    return is_open & (excess <= 0), diagnostics


@triton.jit
def _store_sides(
    short, long, short_target, long_target, mask, phases, SIDES: tl.constexpr, ROWS: tl.constexpr
):
    """Store both sides divided by ``phases``, as ``Factors`` holds them: ``V`` is conjugated."""
    for side_index in range(SIDES):
        side, is_short = bases.select_side(short, long, side_index), side_index == 0
        targets = tl.where(is_short, short_target[0], long_target[0])
        stride = tl.where(is_short, short_target[1], long_target[1])
        for start in range(0, side[1], ROWS):
            x, row, _, is_loaded = bases.load_entries(side, start, mask, len(phases), ROWS)
            x = tiles.multiply(x, tiles.conjugate(phases))
            x = tiles.select(is_short, tiles.conjugate(x), x)
            tiles.store_tile(targets + row.to(tl.int64) * stride, x, is_loaded)


@triton.jit(
    do_not_specialize=[
        "batch_size", "m", "n", "short_vector_stride", "short_entry_stride",
        "long_vector_stride", "long_entry_stride",
    ]
)  # fmt: skip
def convention_kernel(
    u_ptr, v_ptr, value_ptr, scale_ptr, short_ptr, s_ptr, long_ptr, flag_ptr, margin_ptr,
    batch_size, m, n,
    short_vector_stride, short_entry_stride, long_vector_stride, long_entry_stride,
    tau: tl.float64, rtol: tl.float64, noise: tl.float64, input_epsilon: tl.float64,
    PARTS: tl.constexpr, SIGNED: tl.constexpr, VECTORS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write the outputs of ``jacobi_kernel`` as canonical factors, overwriting ``U`` and ``V``.

    ``SIGNED`` values are eigenvalues. They have no ``U``, and they and their vectors are stored in
    ascending order. Without ``VECTORS``, only ``s`` is written.
    """
    SIDES: tl.constexpr = 1 if SIGNED else 2
    matrix = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :, None]
    index = tl.arange(0, COLUMNS)[None, None, :]
    mask = (matrix < batch_size) & (index < n)
    values = tiles.load_real(value_ptr + matrix * n + index, mask, 0.0)
    order = _sort_components(values, index, n)
    values = tl.where(mask, _take(values, order), 0.0)
    matrix_scale = tl.load(scale_ptr + matrix, matrix < batch_size, 1.0)
    largest = tl.max(tl.abs(values), 2, keep_dims=True)
    relative = values / tl.where(largest > 0, largest, 1.0)
    short = (v_ptr + (matrix * n * n + order) * PARTS, n, n * PARTS)
    long = (u_ptr + (matrix * m * n + order) * PARTS, m, n * PARTS)

    scores, short_scores, sizes, norm_sum = _measure_sides(
        short, long, mask, relative, SIDES, PARTS, ROWS
    )
    scales = tl.maximum(sizes * SCALE_FACTOR, tl.abs(relative) * TAIL_FACTOR)
    scales = tl.minimum(tl.where(scales > MIN_SCALE, scales, MIN_SCALE), 1.0)
    input_noise = 2.0 * norm_sum * input_epsilon
    is_below = (relative <= tl.maximum(input_noise, noise) * scales) & (not SIGNED)
    rank = tl.min(tl.where(is_below & mask, index, n), 2, keep_dims=True)
    is_null = index >= rank
    value_targets = s_ptr + matrix * n + (n - 1 - index if SIGNED else index)
    tiles.store_real(value_targets, tl.where(is_null, 0.0, values) * matrix_scale, mask)

    if VECTORS:
        starts, stops, gaps, sign_thresholds, diagnostics = _analyze_spectrum(
            relative, scales, input_noise, index, rank, n, (tau, rtol, noise), SIGNED
        )
        is_single = ~is_null & (stops - starts == 1)
        is_open, diagnostics = _test_scores(scores, is_single, gaps, sign_thresholds, diagnostics)
        flags = tl.where(is_single, tl.where(is_open, TIE, DATA), tl.where(is_null, NULL, CLUSTER))
        if not SIGNED:
            scores = tiles.select(is_open, short_scores, scores)
            is_open, diagnostics = _test_scores(scores, is_open, gaps, sign_thresholds, diagnostics)
        # The last line of step 4 is the pivoted basis of a group of one.
        is_pivoted = (is_open | ~is_single) & mask
        if tiles.has_any(is_pivoted):
            margins = gaps * _apply_pivoted_bases(
                short, long, is_pivoted, index, starts, rank, SIDES, PARTS, ROWS
            )
            diagnostics = _record_distance(diagnostics, is_pivoted, margins, 0.5 * sign_thresholds)

        is_valid = matrix_scale > 0
        nan_or_one = tl.where(is_valid, 1.0, matrix_scale)
        phases = tiles.scale(tiles.compute_phase(tiles.keep_where(~is_pivoted, scores)), nan_or_one)
        # An eigenspace's basis reads left to right in ascending order.
        position = starts + stops - 1 - index if SIGNED else index
        slot = (n - 1 - position if SIGNED else position).to(tl.int64)
        short_targets = short_ptr + matrix * n * n * PARTS + slot * short_vector_stride
        long_targets = long_ptr + matrix * m * n * PARTS + slot * long_vector_stride
        short_target, long_target = (
            (short_targets, short_entry_stride),
            (long_targets, long_entry_stride),
        )
        _store_sides(short, long, short_target, long_target, mask, phases, SIDES, ROWS)
        margin, is_fragile = diagnostics
        flags += tl.where(is_fragile, FRAGILE, 0) + tl.where(position > starts, JOINED, 0)
        flags = tl.where(is_valid, flags, NONFINITE + FRAGILE)
        tiles.store_real(flag_ptr + matrix * n + position, flags, mask)
        tiles.store_real(
            margin_ptr + matrix * n + position, tl.maximum(margin, 0.0) * nan_or_one, mask
        )
