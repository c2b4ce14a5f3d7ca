"""A kernel in one precision: the formula that the tiles evaluate, the points they read, and the error to expect."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels import tiles
from margent.kernels.gram import Indices, Rounding
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.kernels.sweep import Tiles
from margent.kernels.tiles import Formula, Points

_LINK_COST = 8
_SPARSE_ENTRY_COST = 1.6
_SCALAR_COST = 200  # of one step outside the vector unit
_FLOAT32_GAPS_UP_TO = 12  # features; so few make the subtraction nearly free
_LARGEST_SAFE_EXPONENT = {np.float32: 100.0, np.float64: 1e5}  # beyond, norms cancel too many digits
_FLOAT32_RANGE = 1e8
_HOPELESS_ERROR = 1e-2
_LARGEST_SIZE = 1e153  # its square is nearly the largest float64


def _by_gaps(kernel: Kernel, layout: Layout) -> Formula:
    if kernel.function == "rbf":
        measure = tiles.MERGED_SQUARED if layout.is_sparse else tiles.SQUARED_GAP
    else:
        measure = tiles.MERGED_ABSOLUTE if layout.is_sparse else tiles.ABSOLUTE_GAP
    return Formula(measure, tiles.EXP2, -kernel.gamma / math.log(2))


@dataclass(frozen=True)
class Encoding:
    kernel: Kernel
    layout: Layout
    dtype: type[np.floating]
    formula: Formula

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        layout: Layout,
        X: Matrix,
        dtype: type[np.floating],
        threads: int,
        prefers_products: bool = False,
    ) -> tuple["Encoding", Points]:
        """The encoding that suits these reference rows, and the rows in it."""
        plain = cls.plain(kernel, layout, dtype, prefers_products)
        points = plain.points(X, threads)
        encoding = plain.for_norms(points.norms)
        return encoding, points if encoding._is_raw == plain._is_raw else encoding.points(X, threads)

    @classmethod
    def plain(
        cls, kernel: Kernel, layout: Layout, dtype: type[np.floating], prefers_products: bool = False
    ) -> "Encoding":
        """The quickest encoding, which serves unless the rows' norms turn out to be large."""
        measure = tiles.SPARSE_PRODUCT if layout.is_sparse else tiles.PRODUCT
        if not kernel.is_radial:
            link = {"linear": tiles.IDENTITY, "poly": tiles.POWER, "sigmoid": tiles.TANH}[str(kernel.function)]
            return cls(kernel, layout, dtype, Formula(measure, link, kernel.gamma, 0.0, kernel.coef0, kernel.degree))
        gains = prefers_products or (dtype is np.float32 and layout.features > _FLOAT32_GAPS_UP_TO)
        if not (layout.is_sparse or (kernel.function == "rbf" and gains)):
            return cls(kernel, layout, dtype, _by_gaps(kernel, layout))
        measure = tiles.SPARSE_OVERLAP if kernel.function == "laplacian" else measure
        return cls(kernel, layout, dtype, Formula(measure, tiles.EXP2, 2 * kernel.gamma / math.log(2), -0.5))

    def for_norms(self, norms: NDArray) -> "Encoding":
        """Where norms would cancel too many digits, distances are summed gap by gap. Sparse float32 just gives up."""
        may_cancel = self.formula.norm_weight and not (self.layout.is_sparse and self.dtype is np.float32)
        if may_cancel and self.kernel.gamma * float(norms.max()) > _LARGEST_SAFE_EXPONENT[self.dtype]:
            return replace(self, formula=_by_gaps(self.kernel, self.layout))
        return self

    @property
    def _is_raw(self) -> bool:
        """Gaps in float64 need no centre, and so no copy."""
        return self.dtype is np.float64 and self.formula.measure in (tiles.SQUARED_GAP, tiles.ABSOLUTE_GAP)

    def points(self, X: Matrix, threads: int) -> Points:
        if self._is_raw:
            return Points.of_dense(X.toarray() if sp.issparse(X) else X, np.zeros(X.shape[0]))
        return self.layout.points(X, self.dtype, 1 if self.kernel.function == "laplacian" else 2, threads)

    @property
    def _terms(self) -> float:
        return self.layout.entries_per_row if self.layout.is_sparse else self.layout.features

    @property
    def cost(self) -> float:
        """Float32 operations, or their equivalent in time, for one entry."""
        if self.formula.measure in (tiles.MERGED_SQUARED, tiles.MERGED_ABSOLUTE):
            return _SCALAR_COST * (1 + self._terms)
        per_term = _SPARSE_ENTRY_COST if self.layout.is_sparse else 1
        return (_LINK_COST + per_term * self._terms) * np.dtype(self.dtype).itemsize / 4

    def rounding(self, norms: NDArray) -> Rounding:
        kernel, norms = self.kernel, norms.astype(np.float64)
        unit, growth = float(np.finfo(self.dtype).epsneg), 1 + math.sqrt(self._terms) / 2
        with np.errstate(over="ignore", invalid="ignore"):
            if kernel.is_radial:
                reach = kernel.gamma * norms
                if self.formula.measure == tiles.SQUARED_GAP:
                    reach = np.sqrt(reach)
                error = 2 + growth * (0.5 + 2 * reach) if self.formula.norm_weight else 2 + growth / 2 + reach
                return Rounding(unit * error, np.ones(norms.size))
            inner = norms if kernel.function == "linear" else kernel.gamma * norms + abs(kernel.coef0)
            power = kernel.degree if kernel.function == "poly" else 1
            size = (inner + (kernel.function == "sigmoid")) ** (power / 2)
            return Rounding(unit * (1 + growth) * max(power, 1) * size, size)

    def diagonal(self, norms: NDArray) -> NDArray[np.float64]:
        return np.ones(norms.size) if self.kernel.is_radial else self.kernel.of_products(norms.astype(float))

    def accepts(self, norms: NDArray, rows: Indices) -> bool:
        """Whether float32 can hold these rows' kernel values to a few digits. If float64 cannot, this raises."""
        if self.dtype is np.float64 and self.kernel.is_radial:
            return True
        of_row, of_col = self.rounding(norms)
        if self.dtype is np.float64:
            if not of_col[rows].max() < _LARGEST_SIZE:
                raise self.kernel.overflow()
            return True
        extremes = math.sqrt(norms.max()), of_col.max(), math.sqrt(abs(self.formula.scale))
        is_in_range = all(1 / _FLOAT32_RANGE < extreme < _FLOAT32_RANGE for extreme in extremes)
        return is_in_range and of_row[rows].sum() < _HOPELESS_ERROR * of_col[rows].sum()

    def tiles(self, left: Points, right: Points, threads: int) -> Tiles:
        return Tiles(self.formula, left, right, self.layout.stored_features, self.cost, threads)
