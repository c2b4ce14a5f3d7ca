"""A Cholesky factor that is kept up to date: the first `count` lines of a lower triangle, stored by rows."""

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import internal
from margent.simd.functions import fma
from margent.simd.vector import lanes, load, splat, total

_REGISTERS = 2


@internal
def solve_lower(factor: NDArray, x: NDArray, count: int) -> None:
    width = lanes(x, _REGISTERS)
    for i in range(count):
        whole, sums = i - i % width, splat(x, 0, _REGISTERS)
        for k in range(0, whole, width):
            sums = fma(load(factor, i * factor.shape[1] + k, _REGISTERS), load(x, k, _REGISTERS), sums)
        rest = x[i] - total(sums)
        for k in range(whole, i):
            rest -= factor[i, k] * x[k]
        x[i] = rest / factor[i, i]


@internal
def solve_upper(factor: NDArray, x: NDArray, count: int) -> None:
    for i in range(count - 1, -1, -1):
        x[i] = value = x[i] / factor[i, i]
        for k in range(i):
            x[k] -= factor[i, k] * value


@internal
def drop_line(factor: NDArray, place: int, count: int, cosines: NDArray, sines: NDArray) -> None:
    """Take out an unknown: move the later lines up, and rotate them back to a triangle. The last two are scratch."""
    for i in range(place, count - 1):
        source, target = factor[i + 1], factor[i]
        for k in range(place):
            target[k] = source[k]
        carried = source[place]
        for k in range(np.uint64(place), np.uint64(i)):
            following = source[k + np.uint64(1)]
            target[k], carried = (
                cosines[k] * carried + sines[k] * following,
                cosines[k] * following - sines[k] * carried,
            )
        target[i] = np.sqrt(carried * carried + source[i + 1] * source[i + 1])
        cosines[i], sines[i] = carried / target[i], source[i + 1] / target[i]
