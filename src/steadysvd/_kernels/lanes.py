"""A Numba type that holds one number from each of ``SIMD_WIDTH`` problems, real or complex.

Arithmetic on lanes becomes vector instructions on any processor, with no help needed from
the auto-vectoriser, and a kernel written with them serves real and complex input alike.

Lanes live in C-contiguous float64 or complex128 arrays whose last axis has length ``SIMD_WIDTH``.
Along that axis a complex array holds all real parts and then all imaginary parts, so it must
be read and written only through this module.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: Two AVX-512 registers: one works while the other waits for a square root.
SIMD_WIDTH = 16

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_VECTOR, _FLAGS = ir.VectorType(_DOUBLE, SIMD_WIDTH), ir.VectorType(ir.IntType(1), SIMD_WIDTH)
_FUSED = ("contract",)

#: While code is generated, a value is the list of its vectors: [real] or [real, imaginary].
Parts = list[ir.Value]


class Lanes(types.Type):
    def __init__(self, parts: int) -> None:
        self.parts = parts
        super().__init__(f"Lanes({parts})")


class Mask(types.Type):
    def __init__(self) -> None:
        super().__init__("Mask")


_REAL, _COMPLEX, _MASK = Lanes(1), Lanes(2), Mask()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_VECTOR, lanes.parts))


@register_model(Mask)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager: Any, mask: Mask) -> None:
        super().__init__(manager, mask, _FLAGS)


def _unpack_parts(builder: ir.IRBuilder, value: ir.Value) -> Parts:
    """Unpack lanes or a mask, or copy a float64 into every lane."""
    if value.type == _FLAGS:
        return [value]
    if value.type == _DOUBLE:
        first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
        return [builder.shuffle_vector(first, first, ir.VectorType(_INDEX, SIMD_WIDTH)(None))]
    return cgutils.unpack_tuple(builder, value)


def _pack_parts(builder: ir.IRBuilder, result: Parts | ir.Value) -> ir.Value:
    return cgutils.pack_array(builder, result) if isinstance(result, list) else result


def _get_common_type(*operands: types.Type) -> Lanes:
    return _COMPLEX if _COMPLEX in operands else _REAL


def _call_intrinsic(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{SIMD_WIDTH}f64"
    )
    return builder.call(function, vectors)


def _define_operation(
    function: Any, arity: int, emit: Callable[..., Any], result: Any = None
) -> None:
    """Teach Numba ``function`` on lanes; ``emit`` generates its code from the operands' parts."""

    def infer_result_type(*operands: types.Type) -> types.Type | None:
        is_lane_type = [isinstance(operand, Lanes | Mask) for operand in operands]
        floats = operands.count(types.float64)
        return (
            (result or _get_common_type(*operands))
            if any(is_lane_type) and sum(is_lane_type) + floats == arity
            else None
        )

    # Numba reads the arity from the typer's own signature.
    typers = {
        1: lambda x: infer_result_type(x),
        2: lambda x, y: infer_result_type(x, y),
        3: lambda x, y, z: infer_result_type(x, y, z),
    }
    type_callable(function)(lambda context: typers[arity])

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _pack_parts(
            builder, emit(builder, *(_unpack_parts(builder, value) for value in values))
        )

    for first in (Lanes, Mask):
        lower_builtin(function, first, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(function, types.Float, Lanes)(lower)


def _create_operation(emit: Callable[..., Any], result: Any = None) -> Callable[..., Any]:
    """A new function of lanes, callable from kernels only."""

    def function(*operands: Any) -> Any:
        raise TypeError("lanes exist only inside compiled code")

    _define_operation(function, emit.__code__.co_argcount - 1, emit, result)
    return function


def _emit_add(builder: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    common = [builder.fadd(p, q, flags=_FUSED) for p, q in zip(x, y, strict=False)]
    return common + x[len(y) :] + y[len(x) :]


def _emit_negate(builder: ir.IRBuilder, x: Parts) -> Parts:
    return [builder.fneg(part) for part in x]


def _emit_multiply(builder: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    products = [builder.fmul(p, q, flags=_FUSED) for p in x for q in y]
    if len(products) < 4:
        return products
    real_real, real_imag, imag_real, imag_imag = products
    return _emit_add(builder, [real_real, real_imag], [builder.fneg(imag_imag), imag_real])


def _emit_abs_squared(builder: ir.IRBuilder, x: Parts) -> Parts:
    squares = [builder.fmul(part, part, flags=_FUSED) for part in x]
    return _emit_add(builder, squares[:1], squares[1:])


def _emit_maximum(builder: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    return [builder.select(builder.fcmp_ordered(">", x[0], y[0]), x[0], y[0])]


def _emit_max_abs_part(builder: ir.IRBuilder, x: Parts) -> Parts:
    return _emit_maximum(
        builder, [_call_intrinsic(builder, "fabs", x[0])], [_call_intrinsic(builder, "fabs", x[-1])]
    )


def _emit_select(builder: ir.IRBuilder, mask: Parts, x: Parts, y: Parts) -> Parts:
    x, y = (parts + [_VECTOR(None)] * (max(len(x), len(y)) - len(parts)) for parts in (x, y))
    return [builder.select(mask[0], p, q) for p, q in zip(x, y, strict=True)]


def _emit_floor_to_power_of_two(builder: ir.IRBuilder, x: Parts) -> Parts:
    integers = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
    exponent = builder.and_(builder.bitcast(x[0], integers), integers([0x7FF << 52] * SIMD_WIDTH))
    return [builder.bitcast(exponent, _VECTOR)]


def _emit_pack_mask(builder: ir.IRBuilder, mask: Parts) -> ir.Value:
    return builder.zext(builder.bitcast(mask[0], ir.IntType(SIMD_WIDTH)), ir.IntType(64))


_define_operation(operator.add, 2, _emit_add)
_define_operation(operator.sub, 2, lambda b, x, y: _emit_add(b, x, _emit_negate(b, y)))
_define_operation(operator.neg, 1, _emit_negate)
_define_operation(operator.mul, 2, _emit_multiply)
_define_operation(operator.truediv, 2, lambda b, x, y: [b.fdiv(part, *y) for part in x])
_define_operation(operator.gt, 2, lambda b, x, y: b.fcmp_ordered(">", *x, *y), _MASK)
_define_operation(operator.and_, 2, lambda b, x, y: b.and_(*x, *y), _MASK)
_define_operation(operator.or_, 2, lambda b, x, y: b.or_(*x, *y), _MASK)

conj = _create_operation(lambda b, x: x[:1] + _emit_negate(b, x[1:]))
real = _create_operation(lambda b, x: x[:1], _REAL)
sqrt = _create_operation(lambda b, x: [_call_intrinsic(b, "sqrt", *x)])
#: The squared modulus.
abs_squared = _create_operation(_emit_abs_squared, _REAL)
#: The larger absolute value of the real and the imaginary part.
max_abs_part = _create_operation(_emit_max_abs_part, _REAL)
maximum = _create_operation(_emit_maximum)
#: ``select(mask, x, y)`` is ``x`` where the mask is set and ``y`` elsewhere.
select = _create_operation(_emit_select)
#: The largest power of two that is at most ``x``, for normal positive ``x``.
floor_to_power_of_two = _create_operation(_emit_floor_to_power_of_two)
#: A mask as an integer, lane 0 in the lowest bit.
pack_mask = _create_operation(_emit_pack_mask, types.int64)


@intrinsic
def broadcast(typing: Any, value: types.Number) -> Any:
    """Lanes that all hold ``value``."""
    is_complex = isinstance(value, types.Complex)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        numbers = cgutils.unpack_tuple(builder, values[0], 2) if is_complex else values
        return _pack_parts(builder, [_unpack_parts(builder, number)[0] for number in numbers])

    return _COMPLEX(types.complex128) if is_complex else _REAL(types.float64), emit


def _emit_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    while (half := vector.type.count // 2) > 0:
        index_vectors = (
            ir.VectorType(_INDEX, half)(list(range(start, start + half))) for start in (0, half)
        )
        vector = builder.fadd(
            *(
                builder.shuffle_vector(vector, vector, index_vector)
                for index_vector in index_vectors
            )
        )
    return builder.extract_element(vector, _INDEX(0))


def _pack_scalar(builder: ir.IRBuilder, parts: Parts) -> ir.Value:
    return parts[0] if len(parts) == 1 else cgutils.make_anonymous_struct(builder, parts)


@intrinsic
def sum_lanes(typing: Any, value: Lanes) -> Any:
    """The sum of the lanes, added in the same order on every processor."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _pack_scalar(
            builder, [_emit_sum(builder, part) for part in _unpack_parts(builder, values[0])]
        )

    return (types.complex128 if value == _COMPLEX else types.float64)(value), emit


def _get_lane_type(array: types.Array) -> Lanes:
    if array.layout != "C":
        raise TypeError("lanes need a C-contiguous array")
    return {types.float64: _REAL, types.complex128: _COMPLEX}[array.dtype]


def _emit_addresses(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Parts:
    """Where the vectors of ``array[index]`` lie, given those as the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(
            cgutils.unpack_tuple(builder, values[1]), index_type, strict=True
        )
    ]
    shape = [*cgutils.unpack_tuple(builder, array.shape)[:-1], cgutils.intp_t(SIMD_WIDTH)]
    first = cgutils.get_item_pointer2(
        context, builder, array.data, shape, None, "C", [*index, cgutils.intp_t(0)]
    )
    vectors = builder.bitcast(first, _VECTOR.as_pointer())
    return [
        builder.gep(vectors, [_INDEX(part)]) for part in range(_get_lane_type(array_type).parts)
    ]


@intrinsic
def load(typing: Any, array: types.Array, index: types.BaseTuple) -> Any:
    """The lanes at ``array[index]``; ``index`` is a tuple that covers all but the last axis."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        addresses = _emit_addresses(context, builder, signature, values)
        return _pack_parts(builder, [builder.load(address, align=8) for address in addresses])

    return _get_lane_type(array)(array, index), emit


@intrinsic
def store(typing: Any, array: types.Array, index: types.BaseTuple, value: Lanes) -> Any:
    """Write lanes, or one float64 for all of them, to ``array[index]``."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        parts = [*_unpack_parts(builder, values[2]), _VECTOR(None)]
        addresses = _emit_addresses(context, builder, signature, values)
        for address, part in zip(addresses, parts, strict=False):
            builder.store(part, address, align=8)

    return types.none(array, index, value), emit


def _emit_lane_addresses(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Parts:
    return [
        builder.gep(builder.bitcast(address, _DOUBLE.as_pointer()), [values[2]])
        for address in _emit_addresses(context, builder, signature, values)
    ]


@intrinsic
def load_lane(typing: Any, array: types.Array, index: types.BaseTuple, lane: types.Integer) -> Any:
    """The number in one lane of ``array[index]``."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        addresses = _emit_lane_addresses(context, builder, signature, values)
        return _pack_scalar(builder, [builder.load(address) for address in addresses])

    return array.dtype(array, index, types.intp), emit


@intrinsic
def store_lane(
    typing: Any, array: types.Array, index: types.BaseTuple, lane: types.Integer, value: Any
) -> Any:
    """Write a number to one lane of ``array[index]``."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        addresses = _emit_lane_addresses(context, builder, signature, values)
        parts = values[3:] if len(addresses) == 1 else cgutils.unpack_tuple(builder, values[3], 2)
        for address, part in zip(addresses, parts, strict=True):
            builder.store(part, address)

    return types.none(array, index, types.intp, array.dtype), emit
