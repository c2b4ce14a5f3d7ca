"""The kernel matrix on the CPU's vector units."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels import tiles
from margent.kernels.design import Design
from margent.kernels.encoding import Encoding
from margent.kernels.gram import Floats, Gram, Indices, Rounding
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.kernels.locality import Cells, Locality
from margent.kernels.row_source import MAX_BATCH, RowSource, SharedRows
from margent.kernels.sweep import Tiles, Weights

_LOOKUP_COST, _LOOKUP_BATCH = 60, 8
_WORTH_COMBINING = 64  # columns
_WORTH_SKIPPING = 2e7  # operations
_FEW_ROWS, _MANY_COLUMNS = 4, 4096
_WORTH_SHARING = 64  # operations per entry; below, computing is about as quick as copying

_Parts = tuple[Tiles, Floats, Rounding, float, int]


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


class RadialGram(TiledGram):
    """A radial kernel, whose large products skip the pairs that are too far apart to count."""

    def __init__(self, locality: Locality, *parts: *_Parts) -> None:
        super().__init__(*parts)
        self._locality = locality

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        cells = self._locality.cells() if rows.size <= _FEW_ROWS and cols.size >= _MANY_COLUMNS else None
        if cells is None:
            return super().block(rows, cols, out)
        near = cells.near(rows, cols, self.dtype)
        values = np.empty((rows.size, near.size), self.dtype)
        if near.size:
            super().block(rows, cols[near], values)
        out[:, : cols.size], out[:, near] = 0, values

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        cells = self._cells_for(rows.size * cols.size) if coefs.ndim == 1 else None
        if cells is None:
            return super().product(rows, cols, coefs)
        sums = np.zeros(rows.size)
        for own_rows, own_cols, *starts in cells.parts(rows, cols, self.dtype):
            sums[own_rows] = super().products(rows[own_rows], cols[own_cols], coefs[own_cols], *starts)
        return sums

    def products(self, rows: Indices, cols: Indices, coefs: Floats, row_starts: Indices, col_starts: Indices) -> Floats:
        has_cells = self._cells_for(rows.size * cols.size // (row_starts.size - 1) ** 2) is not None
        return (Gram if has_cells else TiledGram).products(self, rows, cols, coefs, row_starts, col_starts)

    def _cells_for(self, entries: int) -> Cells | None:
        return self._locality.cells() if entries * self.cost >= _WORTH_SKIPPING else None


class LinearGram(TiledGram):
    """The linear kernel, whose products go through w and so need no kernel values."""

    def __init__(self, design: Design, *parts: *_Parts) -> None:
        super().__init__(*parts)
        self.design = design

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
    locality = Locality(X, kernel) if Locality.may_help(X, kernel) else None

    def build(dtype: type[np.floating]) -> Gram | None:
        encoding, points = Encoding.of(kernel, layout, X, dtype, threads)
        if not encoding.accepts(points.norms, rows):
            return None
        matrix, norms = encoding.tiles(points, points, threads), points.norms
        parts = matrix, encoding.diagonal(norms), encoding.rounding(norms), encoding.cost, batch
        if locality is not None:
            return RadialGram(locality, *parts)
        if kernel.function == "linear" and dtype is np.float64:
            return LinearGram(Design(points, layout.stored_features, threads), *parts)
        return TiledGram(*parts)

    return Gram.with_twin(build, rough)
