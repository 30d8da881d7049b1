"""Allocate the kernels' outputs, choose tile shapes and launch, all without synchronising."""

import math
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from steadysvd._core.factors import Factors
from steadysvd._core.results import Diagnostics
from steadysvd._core.tolerances import Thresholds
from steadysvd._kernels.triton.convention import convention_kernel
from steadysvd._kernels.triton.jacobi import jacobi_kernel, triangularize_kernel

#: The float64 numbers of ``W`` and ``V`` that a thread holds. Each takes two of its 255 registers.
_MAX_NUMBERS_PER_THREAD = 64
#: Longer matrices are reduced to triangular factors first.
_MAX_REGISTER_ENTRIES = 2048
#: Each pass resolves about 15 decades, and the convention keeps values down to 4e-27.
_REDUCTION_PASSES = 3
#: The interpreter's cost is per program, whatever the size of its tiles.
_INTERPRETED_BLOCK = 64


class RawFactors(NamedTuple):
    """``scales * u diag(values) v^H`` in double precision, contiguous and in no order."""

    u: Tensor
    v: Tensor
    values: Tensor
    scales: Tensor


def _get_padded_shape(m: int, n: int) -> tuple[int, int]:
    """Return the tile shape for m x n matrices. Matrices that share it share compiled code."""
    columns = max(_round_up_to_power(n), 2)
    return min(max(_round_up_to_power(m), columns), 2 * _MAX_REGISTER_ENTRIES // columns), columns


def compute_svd(a: Tensor) -> RawFactors:
    """Return the SVD of a batch of m x n matrices with m >= n, n <= 32, and any strides."""
    _, m, n = a.shape
    if math.prod(_get_padded_shape(m, n)) <= _MAX_REGISTER_ENTRIES:
        return _run_jacobi(a)
    w = a.to(_get_double_dtype(a), memory_format=torch.contiguous_format, copy=True).contiguous()
    largest = torch.linalg.vector_norm(_view_parts(w).flatten(1), math.inf, dim=1)
    scales = (largest.view(torch.int64) >> 52 << 52).clamp(min=1 << 52).view(torch.float64)
    _view_parts(w).flatten(1).div_(scales[:, None])
    # Columns of `w @ v` are orthogonal only relative to the largest, until they are solved again.
    v = None
    for remaining in reversed(range(_REDUCTION_PASSES)):
        _, rotation, values, pass_scales = _run_jacobi(_reduce_rows(w))
        v = rotation if v is None else v @ rotation
        if not remaining:
            norms = values * pass_scales[:, None]
            rotation = rotation * torch.where(norms > 1e-100, 1 / norms, 0)[:, None]
        w = w @ rotation
    return RawFactors(w, v, values, scales * pass_scales)


def compute_eigh(a: Tensor, skew_tolerances: tuple[float, float]) -> RawFactors:
    """Return the eigenpairs of a batch of Hermitian matrices of order up to 32; ``u`` is ``v``."""
    return _run_jacobi(a, skew_tolerances)


def apply_convention(
    raw: RawFactors,
    thresholds: Thresholds,
    input_epsilon: float,
    dtype: torch.dtype,
    *,
    is_wide: bool = False,
    is_signed: bool = False,
    has_vectors: bool = True,
) -> tuple[Factors, Diagnostics]:
    """Return canonical factors of type ``dtype``, and their diagnostics.

    ``raw`` is overwritten. The factors are laid out so that ``to_svd(is_wide)`` is contiguous.
    Without ``has_vectors``, only the values are meaningful. Eigenpairs are in ascending order.
    """
    batch_size, m, n = raw.u.shape
    device = raw.u.device

    def allocate_side(length: int, is_columns: bool) -> Tensor:
        strides = (n * length, 1, n) if is_columns else (n * length, length, 1)
        return torch.empty_strided((batch_size, n, length), strides, dtype=dtype, device=device)

    short = allocate_side(n * has_vectors, is_wide)
    long = allocate_side(m * (has_vectors and not is_signed), not is_wide)
    values, flags, margin = (
        torch.empty((batch_size, n), dtype=output_dtype, device=device)
        for output_dtype in (dtype.to_real(), torch.int8, dtype.to_real())
    )
    parts = 1 + dtype.is_complex
    rows, columns, block, warp_count = _choose_convention_tiles(m, n)
    short_parts, long_parts = _view_parts(short), _view_parts(long)
    convention_kernel[(-(-batch_size // block),)](
        _view_parts(raw.u), _view_parts(raw.v), raw.values, raw.scales,
        short_parts, values, long_parts, flags, margin,
        batch_size, m, n, *short_parts.stride()[1:3], *long_parts.stride()[1:3],
        *thresholds, input_epsilon, parts, is_signed, has_vectors, rows, columns, block,
        num_warps=warp_count, num_stages=1, enable_fp_fusion=True,
    )  # fmt: skip
    return Factors(short, values, long), Diagnostics(flags, margin, thresholds.tau)


def _run_jacobi(a: Tensor, skew_tolerances: tuple[float, float] | None = None) -> RawFactors:
    batch_size, m, n = a.shape
    is_hermitian = skew_tolerances is not None
    v = a.new_empty((batch_size, n, n), dtype=_get_double_dtype(a))
    u = v if is_hermitian else v.new_empty((batch_size, m, n))
    values = a.new_empty((batch_size, n), dtype=torch.float64)
    scales = values.new_empty(batch_size)
    parts, source = 1 + a.is_complex(), _view_parts(a)
    rows, columns = _get_padded_shape(m, n)
    block, warp_count = _choose_jacobi_tiles(rows, columns, parts)
    jacobi_kernel[(-(-batch_size // block),)](
        source, _view_parts(u), _view_parts(v), values, scales,
        batch_size, m, n, *source.stride()[:3], *(skew_tolerances or (0.0, 0.0)),
        parts, is_hermitian, rows, columns // 2, block,
        num_warps=warp_count, num_stages=1, enable_fp_fusion=True,
    )  # fmt: skip
    return RawFactors(u, v, values, scales)


def _reduce_rows(a: Tensor) -> Tensor:
    """Return n x n matrices with the same values and right vectors, by a tree of QR steps."""
    batch_size, m, n = a.shape
    rows, columns = _get_padded_shape(m, n)[0], _get_padded_shape(n, n)[1]
    parts = 1 + a.is_complex()
    while m > n:
        tile_count = -(-m // rows)
        r = a.new_empty((batch_size, tile_count * n, n))
        triangularize_kernel[(batch_size * tile_count,)](
            _view_parts(a), _view_parts(r), tile_count, m, n, parts, rows, columns,
            num_warps=4 * parts, num_stages=1, enable_fp_fusion=True,
        )  # fmt: skip
        a, m = r, tile_count * n
    return a


def _choose_jacobi_tiles(rows: int, columns: int, parts: int) -> tuple[int, int]:
    """Return the matrices and warps of a program: a thread for each pair, if its columns fit."""
    pair_size = _round_up_to_power(2 * (rows + columns) * parts)
    thread_count = columns // 2 * max(pair_size // _MAX_NUMBERS_PER_THREAD, 1)
    block = _INTERPRETED_BLOCK if triton.knobs.runtime.interpret else max(32 // thread_count, 1)
    return block, max(thread_count // 32, 1)


def _choose_convention_tiles(m: int, n: int) -> tuple[int, int, int, int]:
    """Return the rows, columns, matrices and warps of a program."""
    rows, columns = _get_padded_shape(m, n)
    if rows * columns > _MAX_REGISTER_ENTRIES:
        return rows, columns, 1, 16
    if triton.knobs.runtime.interpret:
        return rows, columns, _INTERPRETED_BLOCK, 1
    threads_per_vector = max(min(rows // 16, 32 // columns), 1)
    return min(rows, 8 * threads_per_vector), columns, 32 // (columns * threads_per_vector), 1


def _round_up_to_power(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _get_double_dtype(x: Tensor) -> torch.dtype:
    return torch.complex128 if x.is_complex() else torch.float64


def _view_parts(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.resolve_neg()
