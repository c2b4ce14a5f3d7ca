"""The kernel matrix as products of dense arrays, on a Device."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels import tiles
from margent.kernels.device import Device
from margent.kernels.encoding import Encoding
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.kernels.row_source import MAX_BATCH
from margent.kernels.tiles import Formula, Points

_COLUMNS_PER_SUM = 4096  # float32 sums stay this short
_BLOCK_SHARE, _POINTS_SHARE = 32, 3  # of the free memory; several threads may each hold a block
_MOST_BLOCK_BYTES = 2**30
_WIDEST_SPARSE = 4096


def dense_layout(layout: Layout, X: Matrix, device: Device, outputs: int = 1) -> Layout | None:
    """None where the rows are better left to the host: wide and sparse, or too large for the device."""
    is_wide = layout.is_sparse and layout.features > _WIDEST_SPARSE
    fits = 12 * X.shape[0] * (layout.features + 2 + outputs) < device.free_bytes() / _POINTS_SHARE
    return replace(layout, is_sparse=False, known_columns=None) if fits and not is_wide else None


def uploaded(points: Points, device: Device) -> Any:
    """Each row followed by its norm and a 1, so that one matrix product gives the link's whole argument."""
    xp, (count, features) = device.xp, points.dense.shape
    table = xp.ones((count, features + 2), points.dense.dtype)
    table[:, :features], table[:, features] = xp.asarray(points.dense), xp.asarray(points.norms)
    return table


class ArrayMatrix:
    """The kernel between two uploaded sets of points."""

    def __init__(self, formula: Formula, left: Any, right: Any, device: Device) -> None:
        self._formula, self._left, self._right, self._device = formula, left, right, device
        self._entries = min(device.free_bytes() // _BLOCK_SHARE, _MOST_BLOCK_BYTES) // left.dtype.itemsize

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        for down, across, K in self._blocks(rows, cols):
            out[down, across] = self._device.to_host(K)

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        xp = self._device.xp
        sums, coefs = xp.zeros((rows.size, *coefs.shape[1:])), xp.asarray(coefs.astype(self._left.dtype))
        for down, across, K in self._blocks(rows, cols):
            sums[down] += K @ coefs[across]
        return self._device.to_host(sums)

    def _blocks(self, rows: Indices, cols: Indices) -> Iterator[tuple[slice, slice, Any]]:
        xp, width = self._device.xp, max(1, min(cols.size, _COLUMNS_PER_SUM))
        height, rows, cols = max(1, self._entries // (width + self._left.shape[1])), xp.asarray(rows), xp.asarray(cols)
        for top in range(0, rows.size, height):
            left = self._left[rows[top : top + height]]
            for start in range(0, cols.size, width):
                right = self._right[cols[start : start + width]]
                yield slice(top, top + len(left)), slice(start, start + len(right)), self._values(left, right)

    def _values(self, left: Any, right: Any) -> Any:
        xp, (measure, link, scale, norm_weight, shift, degree) = self._device.xp, self._formula
        scale = 1.0 if link == tiles.IDENTITY else scale
        if measure == tiles.PRODUCT:
            right[:, -1] = right[:, -2] * (scale * norm_weight) + (0.0 if link == tiles.IDENTITY else shift)
            right[:, -2] = scale * norm_weight
            right[:, :-2] *= scale
            K = left @ right.T
        else:
            K = xp.zeros((len(left), len(right)), left.dtype)
            for feature in range(left.shape[1] - 2):
                gaps = left[:, feature, None] - right[:, feature]
                K += gaps * gaps if measure == tiles.SQUARED_GAP else xp.abs(gaps)
            K *= scale
        if link == tiles.EXP2:
            return xp.exp2(xp.minimum(K, 0, out=K), out=K)
        return xp.tanh(K, out=K) if link == tiles.TANH else K**degree if link == tiles.POWER else K


class ArrayGram(Gram):
    def __init__(self, encoding: Encoding, points: Points, device: Device) -> None:
        self.dtype, self.cost, self.batch = points.norms.dtype, encoding.cost, MAX_BATCH
        self.diagonal, self.rounding = encoding.diagonal(points.norms), encoding.rounding(points.norms)
        table = uploaded(points, device)
        self._matrix = ArrayMatrix(encoding.formula, table, table, device)

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        self._matrix.block(rows, cols, out)

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        return self._matrix.product(rows, cols, coefs)


def array_gram(kernel: Kernel, layout: Layout, X: Matrix, rows: Indices, threads: int, device: Device) -> Gram:
    """`layout` must be dense."""
    X = X.toarray() if sp.issparse(X) else X

    def build(dtype: type[np.floating]) -> Gram | None:
        encoding, points = Encoding.of(kernel, layout, X, dtype, threads, prefers_products=True)
        return ArrayGram(encoding, points, device) if encoding.accepts(points.norms, rows) else None

    return Gram.with_twin(build, rough=True)
