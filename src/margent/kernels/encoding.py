"""A kernel in one precision: the formula that the tiles evaluate, the points they read, and the error to expect."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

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


@dataclass(frozen=True)
class Encoding:
    kernel: Kernel
    layout: Layout
    dtype: type[np.floating]
    formula: Formula

    @classmethod
    def of(
        cls, kernel: Kernel, layout: Layout, X: Matrix, dtype: type[np.floating], threads: int
    ) -> tuple["Encoding", Points]:
        """The encoding that suits these reference rows, and the rows in it."""
        if not kernel.is_radial:
            link = {"linear": tiles.IDENTITY, "poly": tiles.POWER, "sigmoid": tiles.TANH}[str(kernel.function)]
            measure = tiles.SPARSE_PRODUCT if layout.is_sparse else tiles.PRODUCT
            encoding = cls(
                kernel, layout, dtype, Formula(measure, link, kernel.gamma, 0.0, kernel.coef0, kernel.degree)
            )
            return encoding, encoding.points(X, threads)
        rate, is_rbf = kernel.gamma / math.log(2), kernel.function == "rbf"
        gaps = ((tiles.ABSOLUTE_GAP, tiles.SQUARED_GAP), (tiles.MERGED_ABSOLUTE, tiles.MERGED_SQUARED))
        by_gaps = cls(kernel, layout, dtype, Formula(gaps[layout.is_sparse][is_rbf], tiles.EXP2, -rate))
        points = by_gaps.points(X, threads)
        norms_cancel = kernel.gamma * float(points.norms.max()) > _LARGEST_SAFE_EXPONENT[dtype]
        if layout.is_sparse:
            if norms_cancel and dtype is np.float64:
                return by_gaps, points
            measure = tiles.SPARSE_PRODUCT if is_rbf else tiles.SPARSE_OVERLAP
        elif is_rbf and dtype is np.float32 and not norms_cancel and layout.features > _FLOAT32_GAPS_UP_TO:
            measure = tiles.PRODUCT
        else:
            return by_gaps, points
        return cls(kernel, layout, dtype, Formula(measure, tiles.EXP2, 2 * rate, -0.5)), points

    def points(self, X: Matrix, threads: int) -> Points:
        if self.dtype is np.float64 and self.formula.measure in (tiles.SQUARED_GAP, tiles.ABSOLUTE_GAP):
            return Points.of_dense(X.toarray() if sp.issparse(X) else X, np.zeros(X.shape[0]))  # gaps need no centre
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

    def rounding(self, points: Points) -> Rounding:
        kernel, norms = self.kernel, points.norms.astype(np.float64)
        unit, growth = float(np.finfo(self.dtype).epsneg), 1 + math.sqrt(self._terms) / 2
        with np.errstate(over="ignore", invalid="ignore"):
            if kernel.is_radial:
                reach = kernel.gamma * norms
                if self.formula.measure == tiles.SQUARED_GAP:
                    reach = np.sqrt(reach)
                error = 2 + growth * (0.5 + 2 * reach) if self.formula.norm_weight else 2 + growth / 2 + reach
                return Rounding(unit * error, np.ones_like(norms))
            inner = norms if kernel.function == "linear" else kernel.gamma * norms + abs(kernel.coef0)
            power = kernel.degree if kernel.function == "poly" else 1
            size = (inner + (kernel.function == "sigmoid")) ** (power / 2)
            return Rounding(unit * (1 + growth) * max(power, 1) * size, size)

    def is_usable(self, points: Points, rounding: Rounding, rows: Indices) -> bool:
        """Whether float32 can hold these rows and their kernel values, and get a few digits right."""
        extremes = math.sqrt(points.norms.max()), rounding.of_col.max(), math.sqrt(abs(self.formula.scale))
        is_in_range = all(1 / _FLOAT32_RANGE < extreme < _FLOAT32_RANGE for extreme in extremes)
        return is_in_range and rounding.of_row[rows].sum() < _HOPELESS_ERROR * rounding.of_col[rows].sum()

    def tiles(self, left: Points, right: Points, threads: int) -> Tiles:
        return Tiles(self.formula, left, right, self.layout.stored_features, self.cost, threads)
