"""A stream of rows split into sliding or expanding windows, each reduced to a centred factor.

A window's numbers depend on its own rows and its index in the stream, and not on how the rows
arrived, so a stream that is resumed gives the same bits as one that never stopped.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from steadysvd._core.validation import to_dense
from steadysvd._kernels.windows import compute_expanding_factors, compute_sliding_factors
from steadysvd._utils.arrays import Array, DType, as_kernel_array

type RowReader = Callable[[int, int], Array]

#: A block's factors hold about this many entries, or up to the second where windows are large.
_BLOCK_ENTRIES, _MAX_BLOCK_ENTRIES = 1 << 16, 1 << 20
_MIN_BLOCK_SIZE = 8


class WindowLayout(NamedTuple):
    """Window ``i`` stops before row ``window + i * step``. It has ``window`` rows, or all."""

    window: int
    step: int
    expanding: bool
    column_count: int

    def count_windows(self, row_count: int) -> int:
        return max(0, (row_count - self.window) // self.step + 1)

    def get_stop(self, index: Any) -> Any:
        return self.window + index * self.step

    def get_row_count(self, index: Any) -> Any:
        return self.get_stop(index * self.expanding)

    def get_nominal_row_count(self, index: int) -> int:
        """Return the row count that sets a window's thresholds: within a factor of 2 of its own."""
        return self.window << (self.get_row_count(index) // self.window).bit_length() - 1

    def is_wide(self, index: int) -> bool:
        """Return whether a window's own rows are smaller than a triangular factor would be."""
        return self.get_row_count(index) <= self.column_count

    def find_first_needed_row(self, row_count: int) -> int:
        """Return the first of ``row_count`` rows that later windows need, and no factor holds."""
        count = self.count_windows(row_count)
        if not self.expanding:
            return min(count * self.step, row_count)
        return 0 if not count or self.is_wide(count - 1) else self.get_stop(count - 1)

    @property
    def block_size(self) -> int:
        """How many windows to process at once."""
        window, step, expanding, column_count = self
        entries = column_count * (column_count if expanding else min(window, column_count))
        # A block's sliding windows share the work on the rows that they all have.
        size = max(_MIN_BLOCK_SIZE, 0 if expanding else 2 * window // (column_count * step))
        return max(1, _BLOCK_ENTRIES // entries, min(size, _MAX_BLOCK_ENTRIES // entries))


class WindowBlock(NamedTuple):
    """Consecutive windows, with the last row of each minus the window's mean."""

    first_index: int
    factors: Array
    means: Array
    last_rows: Array


class WindowStream:
    """What later windows need of the rows so far: the latest, and the factor of any before."""

    def __init__(
        self, layout: WindowLayout, row_count: int, latest_rows: Array, factor: Array, pivot: Array
    ) -> None:
        self.layout, self.row_count, self.latest_rows = layout, row_count, latest_rows
        self.factor, self.pivot = factor, pivot

    @classmethod
    def create_empty(cls, layout: WindowLayout, dtype: DType) -> Self:
        shapes = (0, layout.column_count), (0, 0), (0,)
        return cls(layout, 0, *(np.empty(shape, dtype) for shape in shapes))

    def iter_block_tasks(self, values: Any) -> Iterator[Callable[[], WindowBlock]]:
        """Append rows, and yield a task for each block of the windows that they complete."""
        layout, total = self.layout, self.row_count + values.shape[0]
        read_rows = partial(_read_rows, self.latest_rows, values, self.row_count)
        first, count = layout.count_windows(self.row_count), layout.count_windows(total)
        while first < count:
            stop = min(first + layout.block_size - first % layout.block_size, count)
            if not layout.expanding:
                yield partial(_compute_sliding_block, layout, read_rows, first, stop)
            elif layout.is_wide(first):
                stop = first + 1
                yield partial(_centre_windows, first, read_rows(0, layout.get_stop(first))[None])
            else:
                # The windows of a block share one nominal row count.
                limit = layout.count_windows(2 * layout.get_nominal_row_count(first) - 1)
                stop = min(stop, limit) if self.factor.size else first + 1
                yield self._expand_factor(read_rows, first, stop)
            first = stop
        self.latest_rows = read_rows(layout.find_first_needed_row(total), total).copy()
        self.row_count = total

    def _expand_factor(
        self, read_rows: RowReader, first: int, stop: int
    ) -> Callable[[], WindowBlock]:
        layout, order = self.layout, self.layout.column_count + 1
        if self.factor.size:
            rows = read_rows(layout.get_stop(first - 1), layout.get_stop(stop - 1))
            step, self.factor = layout.step, self.factor.copy()
        else:
            rows, step = read_rows(0, layout.get_stop(first)), layout.get_stop(first)
            self.factor, self.pivot = np.zeros((order, order), rows.dtype), rows[-1].copy()
        factors = np.empty((stop - first, order, order), rows.dtype)
        compute_expanding_factors(self.factor, self.pivot, rows, step, factors)
        return partial(_split_factors, first, factors, self.pivot, rows[step - 1 :: step])


def _read_rows(latest_rows: Array, values: Any, offset: int, start: int, stop: int) -> Array:
    """Return rows by their index in the stream, in which ``values`` start at ``offset``."""
    rows = to_dense(values[max(start - offset, 0) : max(stop - offset, 0)])
    if start < offset:
        rows = np.vstack([latest_rows[start - offset :][: stop - start], rows])
    return as_kernel_array(rows, latest_rows.dtype)


def _compute_sliding_block(
    layout: WindowLayout, read_rows: RowReader, first: int, stop: int
) -> WindowBlock:
    window, step, _, column_count = layout
    rows = read_rows(first * step, layout.get_stop(stop - 1))
    if layout.is_wide(first):
        views = np.lib.stride_tricks.sliding_window_view(rows, window, axis=0)
        return _centre_windows(first, views[::step].mT)
    factors = np.empty((stop - first, column_count + 1, column_count + 1), rows.dtype)
    pivots = np.empty((stop - first, column_count), rows.dtype)
    run_length = min(layout.block_size, (window - 1) // step + 1)
    compute_sliding_factors(rows, window, step, run_length, first, factors, pivots)
    return _split_factors(first, factors, pivots, rows[window - 1 :: step])


def _split_factors(first: int, factors: Array, pivots: Array, last_rows: Array) -> WindowBlock:
    offsets = factors[:, 0, 1:] / factors[:, 0, :1]
    return WindowBlock(first, factors[:, 1:, 1:], pivots + offsets, last_rows - pivots - offsets)


def _centre_windows(first: int, windows: Array) -> WindowBlock:
    # Subtracting a row first is exact however large the mean is.
    centred = np.subtract(windows, windows[:, -1:], order="C")
    offsets = centred.mean(axis=1)
    centred -= offsets[:, None]
    return WindowBlock(first, centred, windows[:, -1] + offsets, -offsets)
