"""Threaded products of a C-contiguous floating-point matrix with a few vectors, given as rows.

The work is partitioned by size alone, so the bits of a result do not depend on the thread count.
A complex matrix goes through the real kernels, as its real and imaginary parts interleaved.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from steadysvd._kernels import panels
from steadysvd._utils import parallel
from steadysvd._utils.arrays import COMPLEX128, FLOAT64, Array, adjoint, get_real_dtype, iter_slices

#: Entries that one pass with no arithmetic reads in the time that dispatch to a thread takes.
_MIN_PART_WORK = 1_900_000
_MAX_PART_COUNT = 16
_STRIP_COLUMNS = 1024
#: Multiplications that BLAS does in the time that dispatch to a thread takes.
_MIN_THREADED_WORK = 1 << 22
#: BLAS keeps a product with fewer on the calling thread.
_MIN_BLAS_THREADED_WORK = 1 << 13


def partition_work(count: int, work: float, max_count: float = _MAX_PART_COUNT) -> list[slice]:
    """Partition ``range(count)``. ``work`` is in units of the minimum work per thread.

    Each part has overhead, so their number grows slowly, up to ``max_count`` if that exceeds 2. It
    is a power of two, which divides evenly among the usual numbers of cores.
    """
    if work < 2:
        return [slice(0, count)]
    doublings = min(math.log(work / 2, 4), math.log2(min(max(max_count, 2), _MAX_PART_COUNT) / 2))
    return list(iter_slices(count, -(-count // (2 << int(doublings)))))


def sum_in_place(terms: Iterable[Array]) -> Array:
    """Return the sum, accumulated in order in the memory of the first term."""
    return reduce(iadd, terms)


def as_readonly(a: Array) -> Array:
    """Return a C-contiguous, read-only view, so that a kernel is compiled for one array type."""
    view = np.ascontiguousarray(a).view()
    view.setflags(write=False)
    return view


def compute_dots(x: Array, a: Array, workers: int | None = None) -> Array:
    """Return ``x @ a.T``."""
    if a.dtype.kind == "c":
        parts = compute_dots(_split_complex_vectors(x), _view_as_real(a), workers)
        return parts[: len(x)] + 1j * parts[len(x) :]
    return _run_kernel(panels.add_dots, a, x, np.zeros((len(x), len(a))), workers)


def combine_rows(weights: Array, a: Array, workers: int | None = None) -> Array:
    """Return ``weights @ a``."""
    if a.dtype.kind == "c":
        real_weights = np.concatenate([weights.real, weights.imag])
        parts = combine_rows(real_weights, _view_as_real(a), workers).view(COMPLEX128)
        return parts[: len(weights)] + 1j * parts[len(weights) :]
    return _run_kernel(
        panels.add_combinations, a, weights, np.zeros((len(weights), a.shape[1])), workers
    )


def apply_gram(x: Array, a: Array, workers: int | None = None) -> Array:
    """Return ``x @ a.T @ a.conj()``, in one pass over ``a``."""
    if a.dtype.kind == "c":
        parts = (
            apply_gram(_split_complex_vectors(x), _view_as_real(a), workers).view(COMPLEX128).conj()
        )
        return parts[: len(x)] + 1j * parts[len(x) :]
    return _run_kernel(panels.add_gram, a, x, np.zeros(x.shape), workers)


def project_out(rows: Array, block: Array, workers: int | None = None) -> None:
    """Remove from each row of the C-contiguous ``block`` its parts along orthonormal ``rows``."""
    if rows.dtype.kind == "c":
        block -= combine_rows(compute_dots(block.conj(), rows, workers).conj(), rows, workers)
    elif _estimate_work(rows, block) < 2:
        panels.project_out_rows(rows, block)
    else:
        _run_kernel(
            panels.add_combinations, rows, -compute_dots(block, rows, workers), block, workers
        )


def project_out_twice(rows: Array, block: Array, workers: int | None = None) -> Array:
    """Return a ``block`` that may lie almost wholly along ``rows``, without that part."""
    block = np.ascontiguousarray(block)
    for _ in range(2 if len(rows) else 0):
        project_out(rows, block, workers)
    return block


def compute_overlaps(rows: Array, workers: int | None = None) -> Array:
    """Return ``rows @ rows^H``, for any number of long rows."""
    strip_size = max(_STRIP_COLUMNS, rows.shape[1] // _MAX_PART_COUNT)
    return sum_in_place(
        _map_strips(lambda strip: strip @ adjoint(strip), rows, strip_size, workers)
    )


def transform_rows(weights: Array, rows: Array, workers: int | None = None) -> None:
    """Overwrite the first of any number of long ``rows`` with ``weights @ rows``."""

    def transform_strip(strip: Array) -> None:
        strip[: len(weights)] = weights @ strip

    _map_strips(transform_strip, rows, _STRIP_COLUMNS, workers)


def apply_cholesky_qr(rows: Array, norms: Array, workers: int | None) -> None:
    """Make nearly orthogonal rows of about these norms orthonormal, each against those above."""
    with parallel.limit_blas_threads():
        cosines = compute_overlaps(rows, workers) / np.outer(norms, norms)
        transform_rows(np.linalg.inv(np.linalg.cholesky(cosines)) / norms, rows, workers)


def _map_strips(
    function: Callable[[Array], Any], rows: Array, strip_size: int, workers: int | None
) -> list[Any]:
    if rows.size * len(rows) < _MIN_BLAS_THREADED_WORK:
        return [function(rows)]
    strips = (rows[:, columns] for columns in iter_slices(rows.shape[1], strip_size))
    is_large = rows.size * len(rows) > _MIN_THREADED_WORK
    with parallel.limit_blas_threads():
        return parallel.map_threads(function, strips, workers if is_large else 1)


def _estimate_work(a: Array, x: Array) -> float:
    return a.size * (1 + len(x) / 2) / _MIN_PART_WORK


def _view_as_real(a: Array) -> Array:
    return a.view(get_real_dtype(a.dtype))


def _split_complex_vectors(x: Array) -> Array:
    """Return real vectors whose products with interleaved rows give real, then imaginary parts."""
    conjugate = np.ascontiguousarray(x.conj(), COMPLEX128)
    return np.concatenate([conjugate, 1j * conjugate]).view(FLOAT64)


def _run_kernel(
    kernel: Callable[..., None], a: Array, x: Array, out: Array, workers: int | None
) -> Array:
    """Run ``kernel`` on windows of ``a``, which split its longer side if the product allows."""
    (m, n), is_gram = a.shape, kernel is panels.add_gram
    a, x = as_readonly(a), as_readonly(x)
    work = _estimate_work(a, x) * (2 if is_gram else 1)
    if work < 2:
        kernel(a, x, out, (0, m, 0, n))
        return out

    by_rows = is_gram or m >= n
    # Windows that split the side which is summed over would all add to the same entries.
    has_shared_output = by_rows != (kernel is panels.add_dots)

    def add_part(part_slice: slice) -> Array:
        part_out = np.zeros_like(out) if has_shared_output and part_slice.start else out
        kernel(
            a,
            x,
            part_out,
            (part_slice.start, part_slice.stop, 0, n)
            if by_rows
            else (0, m, part_slice.start, part_slice.stop),
        )
        return part_out

    outputs = parallel.map_threads(add_part, partition_work(m if by_rows else n, work), workers)
    return sum_in_place(outputs) if has_shared_output else out
