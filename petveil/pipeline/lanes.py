"""Sixteen float32 values as one Numba value.

Numba's own vectoriser gives up on a search that tracks where its minimum lies. LLVM maps these values to one AVX-512
register, two of AVX2 or four of NEON, so one kernel serves every processor. Lanes support `+`, `-`, `*` and `/`, with
each other or with numbers. The functions here can be called from compiled code only, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _splat(builder: Any, number: Any) -> Any:
    empty = ir.VectorType(number.type, WIDTH)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, number, _INDEX(0)), [0] * WIDTH)


@lower_cast(types.Number, _LANES)
def _broadcast(context: Any, builder: Any, number_type: Any, _: Any, value: Any) -> Any:
    return _splat(builder, context.cast(builder, value, number_type, types.float32))


def _as_lanes(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [context.cast(builder, value, kind, _LANES) for value, kind in zip(values, signature.args, strict=True)]


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def _typing(_: Any) -> Any:
        return lambda a, b: _LANES if _LANES in (a, b) else None

    @lower_builtin(function, _LanesType, _LanesType)
    @lower_builtin(function, _LanesType, types.Number)
    @lower_builtin(function, types.Number, _LanesType)
    def _lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_as_lanes(context, builder, signature, values), flags=["contract"])


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _lanewise(result: Any, emit: Callable[..., Any], *arguments: Any) -> Any:
    """The signature and code of an intrinsic whose arguments are lanes, or numbers that stand for them."""
    return result(*arguments), lambda context, builder, signature, values: emit(
        builder, *_as_lanes(context, builder, signature, values)
    )


def _where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _where_less(builder, a, b, a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _where_less(builder, b, a, a, b)


def _reduction(combine: Callable[..., Any], value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        while half := lanes.type.count // 2:
            low, high = (_shuffle(builder, lanes, list(range(start, start + half))) for start in (0, half))
            lanes = combine(builder, low, high)
        return builder.extract_element(lanes, _INDEX(0))

    return _lanewise(types.float32, emit, value)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(item, _VECTOR.as_pointer())


def _neighbours(builder: Any, start: Any, offsets: Any) -> tuple[Any, Any]:
    """The values at these offsets, and those after them. A pair is one load, which halves the cost of gathering."""
    pair = ir.DoubleType()
    pairs = ir.VectorType(pair, WIDTH)(ir.Undefined)
    for lane in map(_INDEX, range(WIDTH)):
        item = builder.gep(start, [builder.extract_element(offsets, lane)])
        loaded = builder.load(builder.bitcast(item, pair.as_pointer()), typ=pair, align=4)
        pairs = builder.insert_element(pairs, loaded, lane)
    both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * WIDTH))
    return _shuffle(builder, both, list(range(0, 2 * WIDTH, 2))), _shuffle(builder, both, list(range(1, 2 * WIDTH, 2)))


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]` of a C-ordered float32 array."""
    return _LANES(array, types.intp, types.intp), lambda *site: site[1].load(_address(*site), typ=_VECTOR, align=4)


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, types.intp, _LANES), emit


@intrinsic
def trilinear(_: Any, array: Any, a: Any, b: Any, c: Any) -> Any:
    """A C-ordered float32 volume of under 2³¹ voxels, at indices from 0 to just short of its last."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        volume = context.make_array(signature.args[0])(context, builder, values[0])
        _, height, width = cgutils.unpack_tuple(builder, volume.shape)
        wholes = [builder.fptosi(index, ir.VectorType(_INDEX, WIDTH)) for index in values[1:]]
        parts = [
            builder.fsub(index, builder.sitofp(whole, _VECTOR)) for index, whole in zip(values[1:], wholes, strict=True)
        ]
        offsets = wholes[0]
        for length, whole in zip((height, width), wholes[1:], strict=True):
            offsets = builder.add(builder.mul(offsets, _splat(builder, builder.trunc(length, _INDEX))), whole)

        def between(low: Any, high: Any, axis: int) -> Any:
            step = builder.fmul(builder.fsub(high, low), parts[axis], flags=["contract"])
            return builder.fadd(low, step, flags=["contract"])

        def in_plane(start: Any) -> Any:
            rows = (_neighbours(builder, row, offsets) for row in (start, builder.gep(start, [width])))
            near, far = (between(first, second, 2) for first, second in rows)
            return between(near, far, 1)

        return between(in_plane(volume.data), in_plane(builder.gep(volume.data, [builder.mul(height, width)])), 0)

    return _LANES(array, _LANES, _LANES, _LANES), emit


@intrinsic
def full(_: Any, number: Any) -> Any:
    return _lanewise(_LANES, lambda _, lanes: lanes, number)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """As `maximum` does, it gives `b` where either is NaN."""
    return _lanewise(_LANES, _minimum, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_LANES, _maximum, a, b)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), [lanes])

    return _lanewise(_LANES, emit, value)


@intrinsic
def squared_norm(_: Any, x: Any, y: Any, z: Any) -> Any:
    def emit(builder: Any, *axes: Any) -> Any:
        xx, yy, zz = (builder.fmul(axis, axis, flags=["contract"]) for axis in axes)
        return builder.fadd(builder.fadd(xx, yy, flags=["contract"]), zz, flags=["contract"])

    return _lanewise(_LANES, emit, x, y, z)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a < b, then, otherwise)`."""
    return _lanewise(_LANES, _where_less, a, b, then, otherwise)


@intrinsic
def less_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set where lane i of `a` is less than that of `b`."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH)), ir.IntType(64))

    return _lanewise(types.int64, emit, a, b)


@intrinsic
def total(_: Any, value: Any) -> Any:
    return _reduction(ir.IRBuilder.fadd, value)


@intrinsic
def least(_: Any, value: Any) -> Any:
    return _reduction(_minimum, value)


@intrinsic
def greatest(_: Any, value: Any) -> Any:
    return _reduction(_maximum, value)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set; there must be one."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)
