"""The vector type that compiled code computes with, and its loads and stores.

A vector spans a whole number of registers. Offsets are flat positions in a C-contiguous array and are
*not* bounds-checked: buffers come from `aligned`, padded to whole vectors.
"""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from margent.simd.cpu import REGISTER_BYTES
from margent.simd.tracing import I32, Traced, broadcast, call, resize, suffix

Lowering = tuple[Any, Callable[..., Any]]  # a signature, and the function that emits its code
_CACHE_LINE = 64


class Vector(types.Type):
    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def lane_count(dtype: DTypeLike, registers: int) -> int:
    return registers * REGISTER_BYTES // np.dtype(dtype).itemsize


def aligned(size: int, dtype: DTypeLike) -> NDArray:
    """An uninitialised buffer that starts on a cache line: split loads cost the tiles dearly."""
    raw = np.empty(size + _CACHE_LINE, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE // raw.itemsize
    return raw[start : start + size]


def vector_of(array: types.Array, registers: int) -> Vector:
    return Vector(array.dtype, lane_count(array.dtype.name, registers))


def address(context: Any, builder: ir.IRBuilder, kind: types.Array, array: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def read(builder: ir.IRBuilder, pointer: ir.Value, kind: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def write(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    """A mask of the first `count` lanes."""
    limit = broadcast(builder, builder.trunc(count, I32), lanes)
    return builder.icmp_signed("<", ir.Constant(limit.type, list(range(lanes))), limit)


def primitive(definition: Callable[..., Lowering | None]) -> Any:
    """An intrinsic whose constant arguments are known while its code is generated."""
    return intrinsic(prefer_literal=True)(definition)


@primitive
def lanes(_: Any, array: Any, registers: Any) -> Lowering:
    """How many of the array's elements fill that many registers."""
    count = vector_of(array, registers.literal_value).count
    return types.intp(array, registers), lambda context, *_: context.get_constant(types.intp, count)


@primitive
def load(_: Any, array: Any, offset: Any, registers: Any) -> Lowering:
    vector = vector_of(array, registers.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return read(builder, address(context, builder, array, *args[:2]), context.get_value_type(vector))

    return vector(array, types.intp, registers), emit


@primitive
def prefetch(_: Any, array: Any, offset: Any) -> Lowering:
    """Start to bring an element into the cache. It need not exist."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, *args), ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))  # data, to read and keep

    return types.none(array, types.intp), emit


def read_masked(builder: ir.IRBuilder, pointer: ir.Value, kind: ir.VectorType, mask: ir.Value) -> ir.Value:
    """Lanes outside the mask are not touched, and come back as zeros."""
    source = builder.bitcast(pointer, kind.as_pointer())
    return call(builder, f"llvm.masked.load.{suffix(kind)}.p0", kind, source, I32(4), mask, kind(None))


@primitive
def load_first(_: Any, array: Any, offset: Any, registers: Any, count: Any) -> Lowering:
    """Load the first `count` lanes only."""
    vector = vector_of(array, registers.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        pointer, mask = address(context, builder, array, *args[:2]), first_lanes(builder, args[3], vector.count)
        return read_masked(builder, pointer, context.get_value_type(vector), mask)

    return vector(array, types.intp, registers, types.intp), emit


@primitive
def splat(_: Any, array: Any, value: Any, registers: Any) -> Lowering:
    """A vector of the array's precision with `value` in every lane."""
    vector = vector_of(array, registers.literal_value)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return broadcast(builder, resize(builder, args[1], context.get_value_type(array.dtype)), vector.count)

    return vector(array, types.float64, registers), emit


@primitive
def store(_: Any, array: Any, offset: Any, vector: Any) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        write(builder, address(context, builder, array, *args[:2]), args[2])

    return types.none(array, types.intp, vector), emit


@primitive
def store_first(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Lowering:
    """Store the first `count` lanes only."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        value, pointer = args[2], address(context, builder, array, *args[:2])
        whole = builder.icmp_signed(">=", args[3], args[3].type(vector.count))
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                write(builder, pointer, value)
            with otherwise:
                target = builder.bitcast(pointer, value.type.as_pointer())
                mask = first_lanes(builder, args[3], vector.count)
                call(builder, f"llvm.masked.store.{suffix(value.type)}.p0", ir.VoidType(), value, target, I32(4), mask)

    return types.none(array, types.intp, vector, types.intp), emit


@primitive
def add_scaled(_: Any, array: Any, offset: Any, vector: Any, factor: Any) -> Lowering:
    """array[offset:] += factor * vector, in the array's precision."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        pointer = address(context, builder, array, *args[:2])
        value = Traced(builder, resize(builder, args[2], context.get_value_type(array.dtype)))
        write(builder, pointer, value.fma(args[3], Traced(builder, read(builder, pointer, value.value.type))).value)

    return types.none(array, types.intp, vector, types.float64), emit


def _reduction(combine: Callable[[Traced, Traced], Traced]) -> Any:
    def definition(_: Any, vector: Any) -> Lowering:
        def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
            rest = Traced(builder, args[0])
            while rest.value.type.count > 1:
                rest = combine(*rest.halves())
            return builder.extract_element(rest.value, I32(0))

        return vector.dtype(vector), emit

    return primitive(definition)


largest = _reduction(Traced.at_least)
total = _reduction(operator.add)


def _tracer(function: Callable[..., Traced]) -> Callable[..., ir.Value]:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        first = Traced(builder, args[0])
        rest = (Traced(builder, arg) if isinstance(arg.type, ir.VectorType) else first.like(arg) for arg in args[1:])
        return function(first, *rest).value

    return emit


def elementwise(function: Callable[..., Traced]) -> Any:
    """Let compiled code call a function of Traced vectors. Arguments after the first may be numbers."""
    typer = functools.wraps(function)(lambda first, *_: first if isinstance(first, Vector) else None)
    type_callable(function)(lambda _: typer)
    lower_builtin(function, Vector, types.VarArg(types.Any))(_tracer(function))
    return function


for _operator in (operator.add, operator.sub, operator.mul):
    type_callable(_operator)(lambda _: lambda left, right: left if isinstance(left, Vector) else None)
    lower_builtin(_operator, Vector, types.Any)(_tracer(_operator))
