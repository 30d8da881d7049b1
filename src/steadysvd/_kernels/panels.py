"""Products of a real dense matrix with a few vectors, at the speed at which memory can be read.

BLAS first copies the matrix into a packed form, which costs more than a product this thin. Here
a tile of rows meets up to four vectors in registers. All arrays are C-contiguous, vectors are
rows in double precision, and a single-precision matrix is widened as it is read.
"""

from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steadysvd._kernels.jit import compile_helper, compile_kernel
from steadysvd._kernels.vectors import scale_vector
from steadysvd._utils.arrays import Array

#: First row, end of the rows, first column, end of the columns.
Window = tuple[int, int, int, int]

_TILE_ROWS = 6
#: Sums that fit in sixteen vector registers beside their operands.
_ACCUMULATOR_COUNT = 12
_LANES = 4
#: Four vectors of this length stay in the first-level cache while the rows stream past.
_STRIP_COLUMNS = 512
#: Rows that are used twice must stay in the second-level cache in between.
_PANEL_BYTES = 1 << 17

_DOUBLE, _INT32, _intp = ir.DoubleType(), ir.IntType(32), cgutils.intp_t
_FUSED = ("contract",)


class _TileEmitter:
    """Generates the loops over one window of at most ``_TILE_ROWS`` rows."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        self.builder = builder
        self.a, self.vectors, self.weights = (
            context.make_array(value_type)(context, builder, value)
            for value_type, value in zip(signature.args[:3], values[:3], strict=True)
        )
        self.top, self.bottom, self.left, self.right = cgutils.unpack_tuple(builder, values[3])
        self.prefetch_offset = None if signature.args[4] == types.none else values[4]

    def emit_address(self, array: Any, row: ir.Value, column: ir.Value) -> ir.Value:
        length = self.builder.extract_value(array.shape, 1)
        return self.builder.gep(
            array.data, [self.builder.add(self.builder.mul(row, length), column)]
        )

    def emit_vector_address(self, row: ir.Value, column: ir.Value, lanes: int) -> ir.Value:
        value_type = ir.VectorType(row.type.pointee, lanes)
        return self.builder.bitcast(self.builder.gep(row, [column]), value_type.as_pointer())

    def load_vector(self, row: ir.Value, column: ir.Value, lanes: int) -> ir.Value:
        value = self.builder.load(self.emit_vector_address(row, column, lanes), align=4)
        return self.builder.fpext(value, ir.VectorType(_DOUBLE, lanes))

    def load_entries(self, row: ir.Value, column: ir.Value, lanes: int) -> ir.Value:
        """Load from the matrix, and prefetch the entry at ``prefetch_offset`` from it, if given."""
        if self.prefetch_offset is None:
            return self.load_vector(row, column, lanes)
        builder, byte_pointer = self.builder, cgutils.voidptr_t
        signature = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        prefetch_address = builder.bitcast(
            builder.gep(row, [builder.add(column, self.prefetch_offset)]), byte_pointer
        )
        builder.call(prefetch, [prefetch_address, _INT32(0), _INT32(2), _INT32(1)])
        return self.load_vector(row, column, lanes)

    def add_product(self, total: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.builder.fadd(total, self.builder.fmul(x, y, flags=_FUSED), flags=_FUSED)

    def iter_groups(self) -> Iterator[tuple[list[Any], list[Any], list[list[Any]], list[Any]]]:
        """Loop over rows and vectors in groups that fill the registers.

        Yields pointers to the rows, to the vectors and to the weight of each pair, and whether
        each row exists: the last row is repeated for those outside the window.
        """
        builder, start = self.builder, _intp(0)
        count = builder.extract_value(self.vectors.shape, 0)
        for vector_count in (4, 2, 1):
            stop = builder.and_(count, _intp(-vector_count))
            row_count = min(_TILE_ROWS, _ACCUMULATOR_COUNT // vector_count)
            with (
                cgutils.for_range_slice(builder, start, stop, _intp(vector_count)) as (j, _),
                cgutils.for_range_slice(builder, self.top, self.bottom, _intp(row_count)) as (i, _),
            ):
                rows = [builder.add(i, _intp(r)) for r in range(row_count)]
                row_mask = [builder.icmp_signed("<", row, self.bottom) for row in rows]
                rows = [
                    builder.select(is_valid, row, i)
                    for is_valid, row in zip(row_mask, rows, strict=True)
                ]
                vectors = [builder.add(j, _intp(v)) for v in range(vector_count)]
                yield (
                    [self.emit_address(self.a, row, _intp(0)) for row in rows],
                    [self.emit_address(self.vectors, vector, _intp(0)) for vector in vectors],
                    [
                        [self.emit_address(self.weights, vector, row) for vector in vectors]
                        for row in rows
                    ],
                    row_mask,
                )
            start = stop

    def iter_pairs(
        self, rows: list[Any], vectors: list[Any], column: ir.Value, lanes: int
    ) -> Iterator[tuple[int, int, ir.Value, ir.Value]]:
        """Yield each row and vector with its entries, in the order that needs fewest registers."""
        entry = cache(lambda r: self.load_entries(rows[r], column, lanes))
        x = cache(lambda v: self.load_vector(vectors[v], column, lanes))
        order = np.ndindex(len(rows), len(vectors))
        for r, v in sorted(order, key=itemgetter(len(vectors) > len(rows))):
            yield r, v, entry(r), x(v)

    def iter_column_loops(self) -> Iterator[tuple[int, Any]]:
        """Yield the lane count and the loop for the vectorised columns, then for the remainder."""
        builder = self.builder
        remainder = builder.and_(builder.sub(self.right, self.left), _intp(_LANES - 1))
        middle = builder.sub(self.right, remainder)
        for lanes, start, stop in ((_LANES, self.left, middle), (1, middle, self.right)):
            with builder.if_then(builder.icmp_signed("<", start, stop)):
                yield lanes, cgutils.for_range_slice(builder, start, stop, _intp(lanes))

    def emit_dots(self) -> None:
        builder = self.builder
        for rows, vectors, weights, row_mask in self.iter_groups():
            for lanes, loop in self.iter_column_loops():
                zero = ir.VectorType(_DOUBLE, lanes)(None)
                sums = [[cgutils.alloca_once_value(builder, zero) for _ in vectors] for _ in rows]
                with loop as (column, _):
                    for r, v, entry, x in self.iter_pairs(rows, vectors, column, lanes):
                        total = self.add_product(builder.load(sums[r][v]), entry, x)
                        builder.store(total, sums[r][v])
                for r, v in np.ndindex(len(rows), len(vectors)):
                    total = builder.select(
                        row_mask[r], self.emit_sum(builder.load(sums[r][v])), _DOUBLE(0)
                    )
                    builder.store(builder.fadd(builder.load(weights[r][v]), total), weights[r][v])

    def emit_sum(self, vector: ir.Value) -> ir.Value:
        terms = [self.builder.extract_element(vector, _INT32(i)) for i in range(vector.type.count)]
        while len(terms) > 1:
            terms = [*terms[2:], self.builder.fadd(*terms[:2])]
        return terms[0]

    def emit_broadcast(self, weight: ir.Value, exists: ir.Value, lanes: int) -> ir.Value:
        value = self.builder.select(exists, self.builder.load(weight), _DOUBLE(0))
        first = self.builder.insert_element(ir.VectorType(_DOUBLE, lanes)(None), value, _INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))

    def emit_combinations(self) -> None:
        for rows, vectors, weights, row_mask in self.iter_groups():
            for lanes, loop in self.iter_column_loops():
                factors = [
                    [self.emit_broadcast(weight, exists, lanes) for weight in row_weights]
                    for row_weights, exists in zip(weights, row_mask, strict=True)
                ]
                with loop as (column, _):
                    totals: dict[int, ir.Value] = {}
                    for r, v, entry, x in self.iter_pairs(rows, vectors, column, lanes):
                        totals[v] = self.add_product(totals.get(v, x), entry, factors[r][v])
                        if r == len(rows) - 1:
                            address = self.emit_vector_address(vectors[v], column, lanes)
                            self.builder.store(totals[v], address, align=8)


def _create_tile_intrinsic(generate: Callable[[_TileEmitter], None]) -> Any:
    @intrinsic
    def define_intrinsic(
        typing: Any, a: Any, vectors: Any, weights: Any, window: Any, prefetch_offset: Any
    ) -> Any:
        signature = types.none(a, vectors, weights, types.UniTuple(types.intp, 4), prefetch_offset)
        return signature, lambda *arguments: generate(_TileEmitter(*arguments))

    return define_intrinsic


_add_tile_dots, _add_tile_combinations = (
    _create_tile_intrinsic(_TileEmitter.emit_dots),
    _create_tile_intrinsic(_TileEmitter.emit_combinations),
)


@compile_helper
def _add_window_dots(
    a: Array, x: Array, out: Array, window: Window, prefetch_offset: int | None
) -> None:
    top, bottom, left, right = window
    for j in range(left, right, _STRIP_COLUMNS):
        for i in range(top, bottom, _TILE_ROWS):
            tile = i, min(i + _TILE_ROWS, bottom), j, min(j + _STRIP_COLUMNS, right)
            _add_tile_dots(a, x, out, tile, prefetch_offset)


@compile_helper
def _add_window_combinations(
    a: Array, weights: Array, out: Array, window: Window, prefetch_offset: int | None
) -> None:
    top, bottom, left, right = window
    for j in range(left, right, _STRIP_COLUMNS):
        for i in range(top, bottom, _TILE_ROWS):
            tile = i, min(i + _TILE_ROWS, bottom), j, min(j + _STRIP_COLUMNS, right)
            _add_tile_combinations(a, out, weights, tile, prefetch_offset)


@compile_kernel
def add_dots(a: Array, x: Array, out: Array, window: Window) -> None:
    """``out += x @ a.T``, as if ``a`` were zero outside the window."""
    _add_window_dots(a, x, out, window, _TILE_ROWS * a.shape[1])


@compile_kernel
def add_combinations(a: Array, weights: Array, out: Array, window: Window) -> None:
    """``out += weights @ a``, as if ``a`` were zero outside the window."""
    _add_window_combinations(a, weights, out, window, _TILE_ROWS * a.shape[1])


@compile_kernel
def project_out_rows(rows: Array, block: Array) -> None:
    """``block -= block @ rows.T @ rows``, for rows that are all in cache."""
    full_window, weights = (0, len(rows), 0, rows.shape[1]), np.zeros((len(block), len(rows)))
    _add_window_dots(rows, block, weights, full_window, None)
    scale_vector(weights.reshape(-1), -1.0)
    _add_window_combinations(rows, weights, block, full_window, None)


@compile_kernel
def add_gram(a: Array, x: Array, out: Array, window: Window) -> None:
    """``out += x @ a.T @ a`` for the window, which is read from memory once."""
    top, bottom, left, right = window
    row_count = _TILE_ROWS * max(1, _PANEL_BYTES // (_TILE_ROWS * a.strides[0]))
    weights = np.empty((len(x), row_count))
    for i in range(top, bottom, row_count):
        panel = a[i : min(i + row_count, bottom)]
        full_window = 0, len(panel), left, right
        weights.fill(0.0)
        _add_window_dots(panel, x, weights, full_window, None)
        _add_window_combinations(panel, weights, out, full_window, row_count * a.shape[1])
