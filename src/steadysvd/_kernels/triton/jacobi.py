"""Jacobi iteration in registers, for the SVD and for the Hermitian eigenproblem.

Both keep ``W = A V`` and rotate pairs of columns of ``W`` and ``V``. The SVD diagonalises
``W^H W``, and the eigenproblem ``V^H W``. The even columns form the tile ``left`` and the odd ones
``right``, indexed [row, matrix, pair]. With rows on the first axis a thread holds whole columns,
so dot products need few shuffles. Each rotation also swaps its pair: ``n`` steps of odd-even
transposition then bring every two columns together.
"""

import triton
import triton.language as tl

from steadysvd._kernels.triton import tiles

#: Graded matrices of order 32 take up to about 20 sweeps. One that exceeds this limit gets NaN.
MAX_SWEEPS = tl.constexpr(60)
#: A pair is rotated if its squared relative coupling exceeds this.
ROTATION_THRESHOLD = tl.constexpr(1e-30)
#: A sweep is the last if no squared coupling or sine exceeds this: it leaves only their products.
CONVERGENCE_THRESHOLD = tl.constexpr(1e-17)
#: Squares, relative to the largest entry, that are far below the convention's least tolerance.
MIN_SQUARED_NORM, MIN_SQUARED_COUPLING = tl.constexpr(1e-64), tl.constexpr(1e-60)


@triton.jit
def _measure_pairs(left, right, v_left, v_right, HERMITIAN: tl.constexpr):
    """Return each pair's matrix [[alpha, gamma], [gamma*, beta]], and whether to rotate it."""
    if HERMITIAN:
        alpha = tiles.compute_dots(v_left, left)[0]
        beta = tiles.compute_dots(v_right, right)[0]
        # Round-off makes V^H W slightly non-Hermitian, and only its Hermitian part can converge.
        products = tiles.multiply(tiles.conjugate(v_left), right)
        products = tiles.add_product(products, tiles.conjugate(left), v_right)
        gamma = tiles.scale(tiles.sum_along(products, 0), 0.5)
        diagonal = tl.maximum(alpha * alpha, beta * beta)
        is_coupled = tiles.abs_squared(gamma) > diagonal * ROTATION_THRESHOLD + MIN_SQUARED_COUPLING
    else:
        alpha, beta = tiles.sum_squares(left), tiles.sum_squares(right)
        gamma = tiles.compute_dots(left, right)
        is_coupled = tiles.abs_squared(gamma) > alpha * beta * ROTATION_THRESHOLD
        is_coupled &= (alpha > MIN_SQUARED_NORM) & (beta > MIN_SQUARED_NORM)
    return alpha, beta, gamma, is_coupled


@triton.jit
def _rotate_and_swap(left, right, cos, sin):
    minus_sin = tiles.scale(tiles.conjugate(sin), -1.0)
    return (
        tiles.add_product(tiles.scale(right, cos), sin, left),
        tiles.add_product(tiles.scale(left, cos), minus_sin, right),
    )


@triton.jit
def _rotate_pairs(left, right, v_left, v_right, is_enabled, HERMITIAN: tl.constexpr):
    """Diagonalise and swap the enabled pairs. Also returns which pairs call for another sweep."""
    alpha, beta, gamma, is_active = _measure_pairs(left, right, v_left, v_right, HERMITIAN)
    is_active &= is_enabled
    delta, coupling = beta - alpha, tiles.abs_squared(gamma)
    inverse_radius = tl.math.rsqrt(tl.where(is_active, delta * delta + 4.0 * coupling, 1.0))
    cos_squared = 0.5 + 0.5 * tl.abs(delta) * inverse_radius
    inverse_cos = tl.math.rsqrt(cos_squared)
    cos = tl.where(is_active, cos_squared * inverse_cos, is_enabled.to(tl.float64))
    sin = tiles.scale(gamma, tl.where(delta < 0, -inverse_radius, inverse_radius) * inverse_cos)
    # A quarter turn undoes the swap of a disabled pair, up to a sign.
    sin = tiles.select(is_active, sin, tiles.create_real(~is_enabled, len(sin)))
    is_large = coupling > tl.minimum(tl.abs(alpha * beta), delta * delta) * CONVERGENCE_THRESHOLD
    left, right = _rotate_and_swap(left, right, cos, sin)
    v_left, v_right = _rotate_and_swap(v_left, v_right, cos, sin)
    return left, right, v_left, v_right, is_active & is_large


@triton.jit
def _roll_pairs(x, SHIFT: tl.constexpr):
    pair = (tl.arange(0, x[0].shape[2]) + SHIFT) % x[0].shape[2]
    sources = tl.broadcast_to(pair[None, None, :], x[0].shape)
    return [tl.gather(part, sources, 2) for part in x]


@triton.jit
def _find_exponents(x):
    """Return the largest biased exponent in each matrix, which is 2047 for NaN and infinity."""
    exponents = (x[0].to(tl.int64, bitcast=True) >> 52).to(tl.int32) & 2047
    if len(x) == 2:
        exponents = tl.maximum(
            exponents, (x[1].to(tl.int64, bitcast=True) >> 52).to(tl.int32) & 2047
        )
    return _find_matrix_max(exponents)


@triton.jit
def _find_matrix_max(x):
    return tl.max(tl.max(x, 0, keep_dims=True), 2, keep_dims=True)


@triton.jit
def _compute_magnitude(x):
    return tl.abs(x[0]) if len(x) == 1 else tl.abs(x[0]) + tl.abs(x[1])


@triton.jit
def _symmetrize(x, transposed, row_max, skew_tolerance, round_off):
    """Return the Hermitian part, and which matrices have no skew part that counts.

    One counts if it exceeds both ``skew_tolerance`` relative to its row and column, and
    ``round_off`` relative to the largest entry.
    """
    skew = tiles.scale(tiles.add(tiles.conjugate(transposed), tiles.scale(x, -1.0)), 0.5)
    size, column_max = _compute_magnitude(skew), tl.max(_compute_magnitude(x), 0, keep_dims=True)
    is_skew = size * size > row_max * column_max * skew_tolerance * skew_tolerance
    is_skew &= size > tl.max(row_max, 0, keep_dims=True) * round_off
    return tiles.add(x, skew), _find_matrix_max(is_skew.to(tl.int32)) == 0


@triton.jit
def _store_columns(w, v, pointers, matrix, column, mask, m, n, HERMITIAN: tl.constexpr):
    """Store the values and unit vectors of half of the columns."""
    u_ptr, v_ptr, value_ptr = pointers
    # Dividing by the norm of v removes the drift that round-off gives both w and v.
    inverse_norm = tiles.invert_sqrt(tiles.sum_squares(v))
    if HERMITIAN:
        values = tiles.compute_dots(v, w)[0] * inverse_norm * inverse_norm
    else:
        squares = tiles.sum_squares(w)
        values = tl.sqrt(squares) * inverse_norm
        row = tl.arange(0, w[0].shape[0])[:, None, None]
        targets = u_ptr + ((matrix * m + row) * n + column) * len(w)
        tiles.store_tile(targets, tiles.scale(w, tiles.invert_sqrt(squares)), mask & (row < m))
    v_row = tl.arange(0, v[0].shape[0])[:, None, None]
    v_targets = v_ptr + ((matrix * n + v_row) * n + column) * len(v)
    tiles.store_tile(v_targets, tiles.scale(v, inverse_norm), mask & (v_row < n))
    tiles.store_real(value_ptr + matrix * n + column, values, mask)


@triton.jit(
    do_not_specialize=["batch_size", "m", "n", "matrix_stride", "row_stride", "column_stride"],
    do_not_specialize_on_alignment=["a_ptr"],
)
def jacobi_kernel(
    a_ptr, u_ptr, v_ptr, value_ptr, scale_ptr,
    batch_size, m, n, matrix_stride, row_stride, column_stride, skew_tolerance, round_off,
    PARTS: tl.constexpr, HERMITIAN: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Factor each m x n matrix, m >= n, as ``scale * U diag(values) V^H``, in no order.

    The outputs are contiguous and float64. ``scale`` is a power of two, or NaN for a matrix that is
    not finite, does not converge, or should be Hermitian and is not. ``HERMITIAN`` stores no ``U``.
    """
    matrix = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :, None]
    row = tl.arange(0, ROWS)[:, None, None].to(tl.int64)
    even = 2 * tl.arange(0, PAIRS)[None, None, :]
    has_left, has_right = (matrix < batch_size) & (even < n), (matrix < batch_size) & (even + 1 < n)
    origin = a_ptr + matrix * matrix_stride
    sources = origin + row * row_stride + even.to(tl.int64) * column_stride
    left = tiles.load_tile(sources, has_left & (row < m), PARTS)
    right = tiles.load_tile(sources + column_stride, has_right & (row < m), PARTS)

    exponent = tl.maximum(tl.maximum(_find_exponents(left), _find_exponents(right)), 1)
    is_valid = exponent < 2047
    scale = (exponent.to(tl.int64) << 52).to(tl.float64, bitcast=True)
    inverse_scale = 1.0 / scale
    left, right = tiles.scale(left, inverse_scale), tiles.scale(right, inverse_scale)
    if HERMITIAN:
        mirrors = origin + row * column_stride + even.to(tl.int64) * row_stride
        top = tiles.load_tile(mirrors, has_left & (row < m), PARTS)
        bottom = tiles.load_tile(mirrors + row_stride, has_right & (row < m), PARTS)
        top, bottom = tiles.scale(top, inverse_scale), tiles.scale(bottom, inverse_scale)
        magnitudes = tl.maximum(_compute_magnitude(left), _compute_magnitude(right))
        row_max = tl.max(magnitudes, 2, keep_dims=True)
        left, is_left_valid = _symmetrize(left, top, row_max, skew_tolerance, round_off)
        right, is_right_valid = _symmetrize(right, bottom, row_max, skew_tolerance, round_off)
        is_valid &= is_left_valid & is_right_valid
    left, right = tiles.keep_where(is_valid, left), tiles.keep_where(is_valid, right)

    v_row = tl.arange(0, 2 * PAIRS)[:, None, None]
    v_left = tiles.create_real((v_row == even) & has_left, PARTS)
    v_right = tiles.create_real((v_row == even + 1) & has_right, PARTS)
    is_pending = has_left
    sweep = tl.zeros([], tl.int32)
    while tiles.has_any(is_pending) & (sweep < MAX_SWEEPS):
        is_pending = tl.zeros([1, BLOCK, PAIRS], tl.int1)
        for _ in range((n + 1) // 2):
            left, right, v_left, v_right, is_large = _rotate_pairs(
                left, right, v_left, v_right, even + 1 < n, HERMITIAN
            )
            is_pending |= is_large
            if PAIRS > 1:
                left, v_left = _roll_pairs(left, 1), _roll_pairs(v_left, 1)
                right, left, v_right, v_left, is_large = _rotate_pairs(
                    right, left, v_right, v_left, even + 2 < n, HERMITIAN
                )
                is_pending |= is_large
                left, v_left = _roll_pairs(left, PAIRS - 1), _roll_pairs(v_left, PAIRS - 1)
        sweep += 1

    pointers = (u_ptr, v_ptr, value_ptr)
    _store_columns(left, v_left, pointers, matrix, even, has_left, m, n, HERMITIAN)
    _store_columns(right, v_right, pointers, matrix, even + 1, has_right, m, n, HERMITIAN)
    is_valid &= _find_matrix_max(is_pending.to(tl.int32)) == 0
    scale = tl.where(is_valid, scale, float("nan"))
    tl.store(scale_ptr + matrix, scale, matrix < batch_size)


@triton.jit(do_not_specialize=["tile_count", "m", "n"])
def triangularize_kernel(
    a_ptr, r_ptr, tile_count, m, n, PARTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Replace each tile of ``ROWS`` rows by the n x n factor ``R`` of its QR decomposition.

    Modified Gram-Schmidt gives as stable an ``R`` as Householder reflections do. Both arrays are
    contiguous and float64, with entries that can be squared.
    """
    program = tl.program_id(0).to(tl.int64)
    row = program % tile_count * ROWS + tl.arange(0, ROWS)[:, None, None]
    column = tl.arange(0, COLUMNS)[None, None, :]
    sources = a_ptr + ((program // tile_count * m + row) * n + column) * PARTS
    x = tiles.load_tile(sources, (row < m) & (column < n), PARTS)
    for i in range(n):
        pivot = tiles.sum_along(tiles.keep_where(column == i, x), 2)
        dots = tiles.compute_dots(pivot, x)
        inverse_norm = tiles.invert_sqrt(
            tl.sum(tl.where(column == i, dots[0], 0.0), 2, keep_dims=True)
        )
        r = tiles.keep_where(column >= i, tiles.scale(dots, inverse_norm))
        tiles.store_tile(r_ptr + ((program * n + i) * n + column) * PARTS, r, column < n)
        x = tiles.add_product(x, pivot, tiles.scale(r, -inverse_norm))
