"""Elementwise functions of vectors."""

import math
from typing import Any

from numba import types

from margent.simd.tracing import Traced, call
from margent.simd.vector import Lowering, elementwise, primitive

# 2**r on [-1/2, 1/2], highest power first: a minimax fit for float32, the Taylor series for float64.
_EXP2_SERIES = {
    32: (1.5353362e-4, 1.3398874e-3, 9.6184374e-3, 5.5503325e-2, 2.4022648e-1, 6.9314720e-1, 1.0),
    64: tuple(math.log(2) ** power / math.factorial(power) for power in range(13, -1, -1)),
}
_MANTISSA_BITS = {32: 23, 64: 52}
_LEAST_EXPONENT = {32: -60.0, 64: -900.0}  # keeps later products clear of denormals, which are slow


@elementwise
def fma(x: Traced, factor: Traced, addend: Traced) -> Traced:
    return x.fma(factor, addend)


@primitive
def scalar_fma(_: Any, x: Any, factor: Any, addend: Any) -> Lowering:
    """Rounds as one lane of `fma` does."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _, builder, __, args: call(builder, "llvm.fmuladd.f64", args[0].type, *args)


@elementwise
def maximum(x: Traced, y: Traced) -> Traced:
    return x.at_least(y)


@elementwise
def if_greater(x: Traced, y: Traced, then: Traced, otherwise: Traced) -> Traced:
    return x.if_greater(y, then, otherwise)


@elementwise
def overlap(x: Traced, y: Traced) -> Traced:
    """The length that [0, x] and [0, y] share, so that |x - y| = |x| + |y| - 2 overlap."""
    return abs(x.at_least(y.at_most(0)).at_most(y.at_least(0)))


@elementwise
def rough_quotient(x: Traced, y: Traced) -> Traced:
    """x / y within 13% for positive y. Negating a float's exponent field is much faster than dividing."""
    return x * x.like(1).on_bits("shl", 1).on_bits("sub", y)


@elementwise
def exp2(x: Traced) -> Traced:
    """2**min(x, 0), to within two roundings."""
    floor, mantissa = _LEAST_EXPONENT[x.bits], _MANTISSA_BITS[x.bits]
    exponent = x.at_most(0).at_least(floor)
    rounder = 1.5 * 2.0**mantissa  # adding it leaves the nearest integer in the low bits
    whole = exponent + rounder
    fraction = exponent - (whole - rounder)
    leading, *rest = _EXP2_SERIES[x.bits]
    series = x.like(leading)
    for coefficient in rest:
        series = series.fma(fraction, coefficient)
    power = series.on_bits("add", whole.on_bits("shl", mantissa))
    return power if x.bits == 32 else exponent.if_greater(floor, power, 0)


@elementwise
def tanh(x: Traced) -> Traced:
    decay = exp2(abs(x) * (-2 / math.log(2)))
    return ((x.like(1) - decay) / (decay + 1)).intrinsic("copysign", x)
