"""Triangular factors of moving windows of rows, built by adding rows and never removing one.

A window's factor is the R of a QR decomposition of ``[1, rows - pivot]``, where the pivot is one
of its own rows. The first row of R gives the mean, and the rest is a factor of the centred rows.
A row that has left the window took no part in its factor, so it leaves no round-off behind.
"""

import math

import numpy as np

from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._kernels.vectors import (
    abs_squared,
    add_multiple,
    clear_vector,
    copy_rows,
    copy_vector,
)
from steadysvd._kernels.workspace import SMALLEST_NORMAL
from steadysvd._utils.arrays import Array

#: Rows are added this many at a time where no factor in between is needed.
_PANEL_ROWS = 16


@compile_helper
def _update_factor(factor: Array, rows: Array, is_triangular: bool, work: Array) -> None:
    """Reflect ``rows``, which are overwritten, into the upper triangular ``factor``."""
    for j in range(len(factor)):
        row_count = j + 1 if is_triangular else len(rows)
        largest = 0.0
        for i in range(row_count):
            largest = max(largest, abs(rows[i, j].real), abs(rows[i, j].imag))
        if largest < SMALLEST_NORMAL:
            continue
        old = factor[j, j].real  # the diagonal is real
        largest = max(largest, abs(old))
        inverse = 1 / largest
        total = (old * inverse) ** 2
        for i in range(row_count):
            total += abs_squared(rows[i, j] * inverse)
        new = -math.copysign(largest * math.sqrt(total), old)
        factor[j, j] = new
        tau, normalizer = (new - old) / new, 1 / (old - new)

        projection, top = work[j + 1 :], factor[j, j + 1 :]
        copy_vector(top, projection)
        for i in range(row_count):
            add_multiple(projection, rows[i, j].conjugate() * normalizer, rows[i, j + 1 :])
        add_multiple(top, -tau, projection)
        for i in range(row_count):
            add_multiple(rows[i, j + 1 :], -tau * (rows[i, j] * normalizer), projection)


@compile_helper
def _add_rows(factor: Array, rows: Array, pivot: Array, panel: Array, work: Array) -> None:
    for start in range(0, len(rows), len(panel)):
        row_count = min(len(panel), len(rows) - start)
        for i in range(row_count):
            panel[i, 0] = 1.0
            for j in range(len(pivot)):
                panel[i, j + 1] = rows[start + i, j] - pivot[j]
        _update_factor(factor, panel[:row_count], False, work)


@compile_inline
def _clear_rows(rows: Array) -> None:
    for i in range(len(rows)):
        clear_vector(rows[i])


@compile_kernel
def compute_sliding_factors(
    rows: Array, window: int, step: int, run_length: int, first: int, factors: Array, pivots: Array
) -> None:
    """Fill in the factor and pivot of each window from index ``first``, where ``rows`` begin.

    Each ``run_length`` windows, counted from index 0, share a core of rows. One sweep adds the
    rows before the core, last first; another accumulates the rows after it; a window joins the two.
    """
    order, dtype = factors.shape[1], factors.dtype
    accumulated, scratch = np.empty((order, order), dtype), np.empty((order, order), dtype)
    panel, work = np.empty((_PANEL_ROWS, order), dtype), np.empty(order, dtype)
    for earliest in range(-(first % run_length), len(factors), run_length):
        latest = earliest + run_length - 1
        core_stop = earliest * step + window
        pivot = rows[core_stop - 1]

        _clear_rows(accumulated)
        stop = core_stop
        for index in range(latest, max(earliest, 0) - 1, -1):
            _add_rows(accumulated, rows[index * step : stop], pivot, panel, work)
            stop = index * step
            if index < len(factors):
                copy_rows(accumulated, factors[index])
                copy_vector(pivot, pivots[index])

        _clear_rows(accumulated)
        for index in range(earliest + 1, min(latest + 1, len(factors))):
            stop = index * step + window
            _add_rows(accumulated, rows[stop - step : stop], pivot, panel, work)
            if index >= 0:
                copy_rows(accumulated, scratch)
                _update_factor(factors[index], scratch, True, work)


@compile_kernel
def compute_expanding_factors(
    factor: Array, pivot: Array, rows: Array, step: int, factors: Array
) -> None:
    """Add ``rows`` to ``factor``, ``step`` at a time, and store a copy after each step."""
    order, dtype = len(factor), factor.dtype
    panel, work = np.empty((_PANEL_ROWS, order), dtype), np.empty(order, dtype)
    for index in range(len(factors)):
        _add_rows(factor, rows[index * step : (index + 1) * step], pivot, panel, work)
        copy_rows(factor, factors[index])
