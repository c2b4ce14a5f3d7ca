"""The BLAS and LAPACK routines that compiled code calls, from SciPy's own libraries."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

# Fortran stores by columns, so its upper triangle is the lower one of an array that is stored by rows.
LOWER_BY_ROWS, NOT_TRANSPOSED = ord("U"), ord("N")


def _routine(module: str, name: str) -> Any:
    """A function of one tuple of arguments. It returns the last, which is where LAPACK reports a failure."""
    symbol = f"margent_{name}"  # called by name, since an address would be stale in cached code
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.{module}", name))

    def definition(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            # On a little-endian CPU, an int64 also reads as a 32-bit integer and as a character.
            pointers = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else cgutils.alloca_once_value(builder, value)
                for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[0]), strict=True)
            ]
            signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, signature, symbol)
            builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
            return builder.load(pointers[-1])

        return types.int64(arguments), emit

    return intrinsic(definition)


dsyrk = _routine("cython_blas", "dsyrk")
dposv = _routine("cython_lapack", "dposv")
