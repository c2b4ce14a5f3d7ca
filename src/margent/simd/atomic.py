"""Atomic operations on int64 arrays, by which threads share out work without the GIL."""

from typing import Any

from llvmlite import ir
from numba import types

from margent.simd.vector import Lowering, address, primitive


def _read_modify_write(operation: str) -> Any:
    def definition(_: Any, array: Any, offset: Any, value: Any) -> Lowering:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            return builder.atomic_rmw(operation, address(context, builder, array, *args[:2]), args[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), emit

    return primitive(definition)


# Each takes (array, offset, value) and returns what the element held before.
fetch_add = _read_modify_write("add")
exchange = _read_modify_write("xchg")


@primitive
def fetch(_: Any, array: Any, offset: Any) -> Lowering:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.load_atomic(address(context, builder, array, *args), "acquire", 8)

    return types.int64(array, types.intp), emit
