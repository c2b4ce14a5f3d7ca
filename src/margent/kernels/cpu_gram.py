"""The kernel matrix on the CPU's vector units."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels import tiles
from margent.kernels.design import Design
from margent.kernels.encoding import Encoding
from margent.kernels.gram import Floats, Gram, Indices, Rounding
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.kernels.row_source import MAX_BATCH, RowSource, SharedRows
from margent.kernels.sweep import Tiles, Weights

_LOOKUP_COST, _LOOKUP_BATCH = 60, 8
_WORTH_COMBINING = 64  # columns
_WORTH_SHARING = 64  # operations per entry; below, computing is about as quick as copying


class TiledGram(Gram):
    """The three operations, given the tiles."""

    def __init__(self, matrix: Tiles, diagonal: Floats, rounding: Rounding, cost: float, batch: int) -> None:
        self.dtype, self.diagonal, self.rounding = matrix.left.norms.dtype, diagonal, rounding
        self.cost, self.batch = cost, batch
        self._tiles, self._shared = matrix, SharedRows.none(self.dtype)

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        self._tiles.transposed_block(cols, rows, out)

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        return self._tiles.times(rows, cols, coefs)

    def products(self, rows: Indices, cols: Indices, coefs: Floats, row_starts: Indices, col_starts: Indices) -> Floats:
        return self._tiles.product(rows, cols, Weights.single(coefs), starts=(row_starts, col_starts)).ravel()

    @property
    def measure(self) -> int:
        return self._tiles.formula.measure

    def measures(self) -> NDArray:
        """The whole matrix of distances or dot products, which is the same for any gamma."""
        rows, out = np.arange(self.diagonal.size), np.empty((self.diagonal.size,) * 2, self.dtype)
        self._tiles.with_formula(tiles.Formula(self.measure, tiles.IDENTITY)).transposed_block(rows, rows, out)
        return out

    def from_measures(self, measures: NDArray) -> "TiledGram":
        """The same values, looked up."""
        points, formula = tiles.Points.of_dense(measures, self._tiles.left.norms), self._tiles.formula
        matrix = Tiles(formula._replace(measure=tiles.LOOKUP), points, points, 0, _LOOKUP_COST, self._tiles.threads)
        return TiledGram(matrix, self.diagonal, self.rounding, _LOOKUP_COST, batch=_LOOKUP_BATCH)

    def share(self, segments: list[Indices], budget: int) -> None:
        if self.cost >= _WORTH_SHARING:
            self._shared = SharedRows.within(budget, self.dtype, self.diagonal.size, segments)

    def row_source(self) -> RowSource:
        return RowSource.of(self._tiles.formula, self._tiles.left, self._tiles.scratch, self._shared)


class LinearGram(TiledGram):
    """The linear kernel, whose products go through w and so need no kernel values."""

    design: Design

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        if coefs.ndim == 2:
            return np.stack([self.product(rows, cols, column) for column in coefs.T], axis=1)
        return self.design.project(rows, self.design.combine(cols, coefs))

    def products(self, rows: Indices, cols: Indices, coefs: Floats, row_starts: Indices, col_starts: Indices) -> Floats:
        has_small_parts = cols.size < _WORTH_COMBINING * (col_starts.size - 1)
        return (TiledGram if has_small_parts else Gram).products(self, rows, cols, coefs, row_starts, col_starts)


def precomputed_gram(K: Floats, threads: int) -> Gram:
    points, diagonal = tiles.Points.of_dense(K, np.zeros(len(K))), K.diagonal().copy()
    matrix = Tiles(tiles.Formula(tiles.LOOKUP, tiles.IDENTITY), points, points, 0, _LOOKUP_COST, threads)
    return TiledGram(matrix, diagonal, Rounding.of_given_values(diagonal), _LOOKUP_COST, batch=_LOOKUP_BATCH)


def coordinate_gram(kernel: Kernel, layout: Layout, X: Matrix, rows: Indices, threads: int, rough: bool) -> Gram:
    """The matrix of a named kernel. Only `rows` will be used; `rough` asks for a float32 twin too."""
    # A batch must pay for packing the panels that it meets, and sparse ones are slow to pack.
    is_narrow = layout.stored_features <= tiles.NARROW
    batch = (96 if is_narrow else MAX_BATCH) if layout.is_sparse else (24 if is_narrow else 48)

    def build(dtype: type[np.floating]) -> Gram | None:
        encoding, points = Encoding.of(kernel, layout, X, dtype, threads)
        if not encoding.accepts(points.norms, rows):
            return None
        parts = encoding.diagonal(points.norms), encoding.rounding(points.norms), encoding.cost, batch
        if kernel.function != "linear" or dtype is np.float32:
            return TiledGram(encoding.tiles(points, points, threads), *parts)
        gram = LinearGram(encoding.tiles(points, points, threads), *parts)
        gram.design = Design(points, layout.stored_features, threads)
        return gram

    return Gram.with_twin(build, rough)
