"""The kernel matrix of a Python function, a block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Gram, Indices, Rounding
from margent.kernels.kernel import KernelFunction

WHOLE_CALLABLE_UP_TO = 2000  # rows, whose matrix takes 32 MB
_ENTRIES_PER_CALL = WHOLE_CALLABLE_UP_TO**2 // 2
_DIAGONAL_BLOCK = 64


def length(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(X: Any, rows: Indices) -> Any:
    """Some rows of an array, a sparse matrix, a DataFrame or a sequence, in the same kind of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


def values(function: KernelFunction, left: Any, right: Any) -> Floats:
    """Call the function and check what it gives."""
    result = function(left, right)
    result = np.ascontiguousarray(result.toarray() if sp.issparse(result) else result, dtype=np.float64)
    if result.shape != (length(left), length(right)):
        raise ValueError(
            f"The kernel function must return a matrix of shape {(length(left), length(right))}, with a row for each "
            f"row of its first argument and a column for each row of its second; got shape {result.shape}."
        )
    if not np.isfinite(result).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return result


def diagonal_of(function: KernelFunction, X: Any) -> Floats:
    rows = np.arange(length(X))
    squares = (take(X, rows[start : start + _DIAGONAL_BLOCK]) for start in rows[::_DIAGONAL_BLOCK])
    return np.concatenate([values(function, part, part).diagonal() for part in squares])


def strips(function: KernelFunction, X: Any, rows: Indices, right: Any) -> Iterator[tuple[slice, Floats]]:
    """The kernel between X[rows] and `right`, in strips of bounded size."""
    height = max(1, _ENTRIES_PER_CALL // length(right))
    for start in range(0, rows.size, height):
        strip = slice(start, start + height)
        yield strip, values(function, take(X, rows[strip]), right)


class CallableGram(Gram):
    def __init__(self, function: KernelFunction, X: Any) -> None:
        self._function, self._X = function, X
        self.dtype, self.cost, self.batch = np.dtype(float), 1000.0, 128
        self.diagonal = diagonal_of(function, X)
        self.rounding = Rounding.of_given_values(self.diagonal)

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        for strip, K in strips(self._function, self._X, rows, take(self._X, cols)):
            out[strip, : cols.size] = K

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        result = np.zeros((rows.size, *coefs.shape[1:]))
        if cols.size:
            for strip, K in strips(self._function, self._X, rows, take(self._X, cols)):
                result[strip] = K @ coefs
        return result
