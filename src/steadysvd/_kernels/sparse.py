"""Products of a CSR matrix with a few vectors at once.

The vectors are interleaved, so that each stored entry multiplies one short row, held in a
vector register. The length of the tuple ``block_size`` is the number of vectors: being part of the
tuple's type, it is known when the kernel is compiled.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from steadysvd._kernels.jit import compile_inline, compile_kernel
from steadysvd._utils.arrays import Array

BlockSize = tuple[int, ...]
#: ``indptr``, ``indices`` and ``data``; the first two unsigned, which avoids a sign test per index.
Csr = tuple[Array, Array, Array]

#: Whether to multiply by the matrix, and by its adjoint, and whether a column of ones follows it.
Mode = tuple[bool, bool, bool]

_INDEX = ir.IntType(32)
CACHE_LINE = 64


class _Row(types.Type):
    """A row of real numbers, or of complex ones with their two parts interleaved."""

    def __init__(self, array: types.Array, block_size: types.UniTuple) -> None:
        doubles = len(block_size) * array.dtype.bitwidth // 64
        self.vector = ir.VectorType(ir.DoubleType(), doubles)
        super().__init__(f"Row({doubles})")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        super().__init__(manager, row, row.vector)


def _emit_address(
    context: Any, builder: ir.IRBuilder, signature: Any, values: Any, row: _Row
) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, row.vector.as_pointer()), [index])


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(order))


@intrinsic
def create_zero_row(typing: Any, array: types.Array, block_size: types.UniTuple) -> Any:
    row = _Row(array, block_size)
    return row(array, block_size), lambda *_: row.vector(None)


@intrinsic
def load_row(
    typing: Any, array: types.Array, index: types.Integer, block_size: types.UniTuple
) -> Any:
    row = _Row(array, block_size)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_emit_address(context, builder, signature, values, row), align=8)

    return row(array, index, block_size), emit_code


@intrinsic
def store_row(typing: Any, array: types.Array, index: types.Integer, row: _Row) -> Any:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values, row), align=8)

    return types.none(array, index, row), emit_code


@intrinsic
def add_row_multiple(typing: Any, total: _Row, factor: types.Number, row: _Row) -> Any:
    """Return ``total + factor * row``."""
    count = row.vector.count
    factor = types.complex128 if isinstance(factor, types.Complex) else types.float64

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        result, scalar, vector = values
        terms = [(scalar, vector)]
        if isinstance(factor, types.Complex):
            real, imaginary = cgutils.unpack_tuple(builder, scalar, 2)
            swapped = _emit_shuffle(builder, vector, [lane ^ 1 for lane in range(count)])
            times_i = builder.fmul(swapped, row.vector([-1.0, 1.0] * (count // 2)))
            terms = [(real, vector), (imaginary, times_i)]
        for scalar, vector in terms:
            first = builder.insert_element(row.vector(None), scalar, _INDEX(0))
            term = builder.fmul(
                _emit_shuffle(builder, first, [0] * count), vector, flags=("contract",)
            )
            result = builder.fadd(result, term, flags=("contract",))
        return result

    return row(total, factor, row), emit_code


@compile_inline
def gather_row(matrix: Csr, i: int, x: Array, stride: int, block_size: BlockSize) -> Any:
    """Return ``matrix[i] @ x[::stride]``, in two independent sums to hide latency."""
    indptr, indices, data = matrix
    entry, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
    one, two = np.uint64(1), np.uint64(2)
    even = odd = create_zero_row(x, block_size)
    while entry + one < stop:
        p, q = np.intp(indices[entry]) * stride, np.intp(indices[entry + one]) * stride
        even = add_row_multiple(even, data[entry], load_row(x, p, block_size))
        odd = add_row_multiple(odd, data[entry + one], load_row(x, q, block_size))
        entry += two
    if entry < stop:
        even = add_row_multiple(
            even, data[entry], load_row(x, np.intp(indices[entry]) * stride, block_size)
        )
    return add_row_multiple(even, 1.0, odd)


@compile_inline
def scatter_row(
    matrix: Csr, i: int, row: Any, out: Array, stride: int, block_size: BlockSize
) -> None:
    """``out[::stride] += outer(conj(matrix[i]), row)``."""
    indptr, indices, data = matrix
    for entry in range(indptr[i], indptr[i + 1]):
        j = np.intp(indices[entry]) * stride
        store_row(
            out, j, add_row_multiple(load_row(out, j, block_size), data[entry].conjugate(), row)
        )


@compile_kernel
def multiply_csr(
    matrix: Csr, start: int, stop: int, x: Array, out: Array, block_size: BlockSize, mode: Mode
) -> None:
    """Multiply each row of ``x`` by ``matrix[start:stop]``, by its adjoint, or by both in turn.

    Vectors on the side of the matrix's rows have their full length, and only their entries from
    ``start`` to ``stop`` are used or written.
    """
    gathers, scatters, is_bordered = mode
    count, n = len(block_size), x.shape[1] if gathers else out.shape[1]
    # With both, the sums for a column share a cache line with its entries of x.
    stride = 2 if gathers and scatters else 1
    buffer = np.zeros(n * stride * count + CACHE_LINE, out.dtype)
    columns = buffer[-np.intp(buffer.ctypes.data) % CACHE_LINE // buffer.itemsize :]
    sums, scratch = columns[(stride - 1) * count :], np.empty(count, out.dtype)
    if gathers:
        for j in range(n):
            for v in range(count):
                columns[j * stride * count + v] = x[v, j]

    last = (n - 1) * stride
    for i in range(start, stop):
        if gathers:
            row = gather_row(matrix, i, columns, stride, block_size)
            if is_bordered:
                row = add_row_multiple(row, 1.0, load_row(columns, last, block_size))
        else:
            for v in range(count):
                scratch[v] = x[v, i]
            row = load_row(scratch, 0, block_size)
        if scatters:
            scatter_row(matrix, i, row, sums, stride, block_size)
            if is_bordered:
                store_row(sums, last, add_row_multiple(load_row(sums, last, block_size), 1.0, row))
        else:
            store_row(scratch, 0, row)
            for v in range(count):
                out[v, i] = scratch[v]

    if scatters:
        for j in range(n):
            for v in range(count):
                out[v, j] = sums[j * stride * count + v]
