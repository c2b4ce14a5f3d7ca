"""The interface between a kernel and the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.row_source import RowSource

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]


class Rounding(NamedTuple):
    """Entry (i, j) is wrong by about `of_row[i] * of_col[j]`."""

    of_row: Floats
    of_col: Floats

    @classmethod
    def of_given_values(cls, diagonal: Floats) -> "Rounding":
        """For float64 values from elsewhere, of which only the size is known."""
        size = np.sqrt(np.abs(diagonal))
        return cls(np.finfo(float).eps * size, size)


class Gram(ABC):
    """The kernel matrix of the training rows, in one precision. It is never held whole."""

    dtype: np.dtype
    diagonal: Floats
    rounding: Rounding
    cost: float  # arithmetic operations per entry, roughly
    batch: int  # the fewest rows that are worth a call to `block`
    rough: "Gram | None" = None  # the same matrix in float32, where that is faster and not hopelessly wrong

    @staticmethod
    def with_twin(build: "Callable[[type[np.floating]], Gram | None]", rough: bool) -> "Gram":
        """The float64 matrix, with its float32 twin if that is asked for and `build` gives one."""
        exact = build(np.float64)
        assert exact is not None
        exact.rough = build(np.float32) if rough else None
        return exact

    @abstractmethod
    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        """Set `out[:, : cols.size]` to K[rows, cols]. `out` is C-contiguous and has this matrix's dtype."""

    @abstractmethod
    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        """K[rows, cols] @ coefs, for a vector or a matrix of coefs."""

    def products(self, rows: Indices, cols: Indices, coefs: Floats, row_starts: Indices, col_starts: Indices) -> Floats:
        """Several products end to end: the k-th takes its rows and its columns from the k-th starts."""
        parts = zip(pairwise(row_starts), pairwise(col_starts), strict=True)
        return np.concatenate([self.product(rows[a:b], cols[c:d], coefs[c:d]) for (a, b), (c, d) in parts])

    def share(self, segments: list[Indices], budget: int) -> None:  # noqa: B027
        """A hint: many problems will consist of whole segments, and `budget` bytes may keep what recurs."""

    def row_source(self) -> RowSource:
        """What compiled code needs to compute rows itself. By default it cannot, and asks for a `block`."""
        return RowSource.unavailable(self.dtype)
