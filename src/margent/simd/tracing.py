"""Arithmetic on LLVM vectors with Python's operators, for use while code is being generated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I32 = ir.IntType(32)
_BITS = {"float": 32, "double": 64}


def resize(builder: ir.IRBuilder, value: ir.Value, element: ir.Type) -> ir.Value:
    """Convert a number, or a vector of floats, to floats of another precision."""
    is_vector = isinstance(value.type, ir.VectorType)
    source = value.type.element if is_vector else value.type
    target = ir.VectorType(element, value.type.count) if is_vector else element
    if isinstance(source, ir.IntType):
        return builder.sitofp(value, target)
    if source == element:
        return value
    return (builder.fpext if _BITS[str(element)] == 64 else builder.fptrunc)(value, target)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), list(picks)))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * count)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def suffix(kind: ir.VectorType) -> str:
    """How LLVM's intrinsics spell a vector type."""
    return f"v{kind.count}f{_BITS[str(kind.element)]}"


@dataclass(frozen=True)
class Traced:
    """A vector of floats whose operators emit instructions. Numbers are broadcast."""

    builder: ir.IRBuilder
    value: ir.Value

    @property
    def bits(self) -> int:
        return _BITS[str(self.value.type.element)]

    def like(self, other: Any) -> Traced:
        """`other` as a vector of this type."""
        if isinstance(other, Traced):
            return other
        kind = self.value.type
        scalar = other if isinstance(other, ir.Value) else ir.Constant(kind.element, float(other))
        return Traced(self.builder, broadcast(self.builder, resize(self.builder, scalar, kind.element), kind.count))

    def apply(self, instruction: str, other: Any) -> Traced:
        return Traced(self.builder, getattr(self.builder, instruction)(self.value, self.like(other).value))

    def intrinsic(self, name: str, *others: Any) -> Traced:
        kind, args = self.value.type, (self.like(other).value for other in others)
        return Traced(self.builder, call(self.builder, f"llvm.{name}.{suffix(kind)}", kind, self.value, *args))

    def on_bits(self, instruction: str, other: Traced | int) -> Traced:
        """An integer instruction on the floats' bit patterns."""
        builder, kind = self.builder, self.value.type
        ints = ir.VectorType(ir.IntType(self.bits), kind.count)
        operand = ints([other] * kind.count) if isinstance(other, int) else builder.bitcast(other.value, ints)
        result = getattr(builder, instruction)(builder.bitcast(self.value, ints), operand)
        return Traced(builder, builder.bitcast(result, kind))

    def if_greater(self, other: Any, then: Any, otherwise: Any) -> Traced:
        """Lane by lane. A NaN on either side chooses `otherwise`."""
        test = self.builder.fcmp_ordered(">", self.value, self.like(other).value)
        return Traced(self.builder, self.builder.select(test, self.like(then).value, self.like(otherwise).value))

    def at_least(self, floor: Any) -> Traced:
        return self.if_greater(floor, self, floor)

    def at_most(self, ceiling: Any) -> Traced:
        return self.like(ceiling).if_greater(self, self, ceiling)

    def fma(self, factor: Any, addend: Any) -> Traced:
        return self.intrinsic("fmuladd", factor, addend)

    def halves(self) -> tuple[Traced, Traced]:
        count = self.value.type.count
        low, high = (
            shuffle(self.builder, self.value, self.value, range(at, at + count // 2)) for at in (0, count // 2)
        )
        return Traced(self.builder, low), Traced(self.builder, high)

    def __add__(self, other: Any) -> Traced:
        return self.apply("fadd", other)

    def __sub__(self, other: Any) -> Traced:
        return self.apply("fsub", other)

    def __mul__(self, other: Any) -> Traced:
        return self.apply("fmul", other)

    def __truediv__(self, other: Any) -> Traced:
        return self.apply("fdiv", other)

    def __abs__(self) -> Traced:
        return self.intrinsic("fabs")
