"""The two inner loops of a matrix product: transposing rows into a panel, and a tile of running sums.

A panel holds `PANEL` registers' worth of rows, one per lane: element (feature, lane) is at
`feature * width + lane`. Both loops pick their rows by index, and repeat the last where too few are left.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from margent.simd.cpu import REGISTER_COUNT
from margent.simd.tracing import Traced, broadcast, shuffle
from margent.simd.vector import Lowering, address, first_lanes, primitive, read, read_masked, vector_of, write

PANEL = 4
TILE_ROWS = 6
_TILE_REGISTERS = 4 if REGISTER_COUNT >= 32 else 2  # the sums then fill three quarters of the registers


def _smaller(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


def _row_pointers(
    context: Any, builder: ir.IRBuilder, signature: Any, args: Any, first: ir.Value, count: int
) -> tuple[list[ir.Value], ir.Value]:
    """Where `matrix[indices[first + k]]` starts, and the row length, for arguments (_, matrix, indices, _, stop)."""
    matrix = context.make_array(signature.args[1])(context, builder, args[1])
    features, last = builder.extract_value(matrix.shape, 1), builder.sub(args[4], first.type(1))
    pointers = []
    for k in range(count):
        position = _smaller(builder, builder.add(first, first.type(k)), last)
        row = builder.load(address(context, builder, signature.args[2], args[2], position))
        pointers.append(builder.gep(matrix.data, [builder.mul(row, features)]))
    return pointers, features


def _transposed(builder: ir.IRBuilder, square: list[ir.Value]) -> list[ir.Value]:
    size, half = len(square), len(square) // 2
    low, high = ([side * size + at + k for k in range(half) for side in (0, 1)] for at in (0, half))
    for _ in range(size.bit_length() - 1):
        square = [shuffle(builder, square[k], square[k + half], picks) for k in range(half) for picks in (low, high)]
    return square


@primitive
def transpose(_: Any, panel: Any, matrix: Any, indices: Any, start: Any, stop: Any) -> Lowering:
    """Copy `matrix[indices[start:stop]]` into a panel whose features are padded to a whole register."""
    register = vector_of(panel, 1)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        kind, size, index = context.get_value_type(register), register.count, args[3].type
        with cgutils.for_range_slice(builder, index(0), index(PANEL * size), index(size)) as (lane, _):
            rows, features = _row_pointers(context, builder, signature, args, builder.add(args[3], lane), size)
            with cgutils.for_range_slice(builder, index(0), features, index(size)) as (feature, _):
                mask = first_lanes(builder, builder.sub(features, feature), size)
                square = [read_masked(builder, builder.gep(row, [feature]), kind, mask) for row in rows]
                offset = builder.add(builder.mul(feature, index(PANEL * size)), lane)
                target = address(context, builder, panel, args[0], offset)
                for k, column in enumerate(_transposed(builder, square)):
                    write(builder, builder.gep(target, [index(k * PANEL * size)]), column)

    return types.none(panel, matrix, indices, types.intp, types.intp), emit


def tile_of_sums(add_term: Callable[[Traced, Traced, Traced], Traced]) -> Any:
    """An intrinsic `(panel, matrix, indices, start, stop, out)` for `add_term(x, z, total)`.

    Row k of `out`, as wide as the panel, becomes the sum over features between every lane of the panel
    and `matrix[indices[start + k]]`. `out` has room for a whole number of tiles.
    """

    def definition(_: Any, panel: Any, matrix: Any, indices: Any, start: Any, stop: Any, out: Any) -> Lowering:
        vector, width = vector_of(panel, _TILE_REGISTERS), vector_of(panel, PANEL).count

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            kind, index = context.get_value_type(vector), args[3].type
            sums = [cgutils.alloca_once(builder, kind) for _ in range(TILE_ROWS)]

            def in_row(buffer: int, row: ir.Value, lane: ir.Value) -> ir.Value:
                offset = builder.add(builder.mul(row, index(width)), lane)
                return address(context, builder, signature.args[buffer], args[buffer], offset)

            with (
                cgutils.for_range_slice(builder, args[3], args[4], index(TILE_ROWS)) as (first, _),
                cgutils.for_range_slice(builder, index(0), index(width), index(vector.count)) as (lane, _),
            ):
                rows, features = _row_pointers(context, builder, signature, args, first, TILE_ROWS)
                for total in sums:
                    builder.store(kind(None), total)
                with cgutils.for_range(builder, features) as loop:
                    x = Traced(builder, read(builder, in_row(0, loop.index, lane), kind))
                    for row, total in zip(rows, sums, strict=True):
                        z = Traced(
                            builder, broadcast(builder, builder.load(builder.gep(row, [loop.index])), kind.count)
                        )
                        builder.store(add_term(x, z, Traced(builder, builder.load(total))).value, total)
                for k, total in enumerate(sums):
                    row = builder.add(builder.sub(first, args[3]), index(k))
                    write(builder, in_row(5, row, lane), builder.load(total))

        return types.none(panel, matrix, indices, types.intp, types.intp, out), emit

    return primitive(definition)
