"""Which pairs of rows a narrow radial kernel leaves at next to nothing, so that a product can skip them.

Rows are put in the order of a k-d tree and cut into *cells*. The gap between two cells' bounding boxes bounds
all their kernel values.
"""

import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Matrix
from margent.runtime.compile import compiled

_FEWEST_ROWS, _MOST_FEATURES, _MOST_VALUES = 8192, 512, 2**25
_SAMPLE_ROWS = 48
_WORTH_SKIPPING = 0.5  # the share of pairs
_SMALLEST_CELL, _MOST_CELLS = 64, 1536
_ROWS_PER_PART = 128
_PAIRS_PER_GROUP = 2**22  # of a part and a column


class Parts(NamedTuple):
    """Some of a product's rows and columns, by their places in it. The k-th starts bound the k-th part."""

    rows: Indices
    cols: Indices
    row_starts: Indices
    col_starts: Indices


@compiled
def _box_distances(lows: NDArray, highs: NDArray, power: int, out: NDArray) -> None:
    """The boxes are given by feature, then cell. `out` starts as zeros."""
    for a in range(len(out)):
        distances = out[a]
        for f in range(len(lows)):
            low, high, other_lows, other_highs = lows[f, a], highs[f, a], lows[f], highs[f]
            for b in range(distances.size):
                gap = max(other_lows[b] - high, low - other_highs[b], 0.0)
                distances[b] += gap * gap if power == 2 else gap


@compiled
def _list_near(
    are_near: NDArray,
    cells: NDArray,
    row_starts: NDArray,
    col_cells: NDArray,
    is_near: NDArray,
    near: NDArray,
    col_starts: NDArray,
) -> None:
    count = np.uint64(0)
    for part in range(row_starts.size - 1):
        for k in range(row_starts[part], row_starts[part + 1]):
            is_first, own = k == row_starts[part], are_near[cells[k]]
            if is_first or cells[k] != cells[k - 1]:
                for cell in range(is_near.size):
                    is_near[cell] = own[cell] | (is_near[cell] & (not is_first))
        for col in range(col_cells.size):
            near[count] = col  # overwritten unless it is near: a branch here would mispredict
            count += np.uint64(is_near[np.uint16(col_cells[col])])
        col_starts[part + 1] = count


class Cells:
    def __init__(self, X: Floats, kernel: Kernel) -> None:
        from scipy.spatial import KDTree  # slow to import, and seldom needed

        size = max(_SMALLEST_CELL, -(-len(X) // _MOST_CELLS))
        order, starts = KDTree(X, size, balanced_tree=False).indices, np.arange(0, len(X), size)
        self._cell = np.empty(len(X), np.int16)
        self._cell[order] = np.arange(len(X)) // size
        lows, highs = (extreme.reduceat(X[order], starts).T.copy() for extreme in (np.minimum, np.maximum))
        distances = np.zeros((starts.size, starts.size))
        _box_distances(lows, highs, 2 if kernel.function == "rbf" else 1, distances)
        self._are_near = {
            np.dtype(dtype): kernel.gamma * distances < _reach(dtype, len(X)) for dtype in (np.float32, np.float64)
        }

    @property
    def share_skipped(self) -> float:
        return 1 - float(self._are_near[np.dtype(np.float32)].mean())

    def near(self, rows: Indices, cols: Indices, dtype: np.dtype) -> Indices:
        """The places of the columns that are near any of the rows."""
        is_present = np.zeros(len(self._are_near[dtype]), bool)
        is_present[self._cell.take(rows)] = True
        return self._are_near[dtype][is_present].any(axis=0).take(self._cell.take(cols)).nonzero()[0]

    def parts(self, rows: Indices, cols: Indices, dtype: np.dtype) -> Iterator[Parts]:
        """Neighbouring rows together, each part with only the columns that are near it. Other rows have none."""
        are_near, cells, col_cells = self._are_near[dtype], self._cell.take(rows), self._cell.take(cols)
        reached = self.near(cols, rows, dtype)
        order = reached[cells[reached].argsort(kind="stable")]
        height = _ROWS_PER_PART * max(1, _PAIRS_PER_GROUP // cols.size)
        for start in range(0, order.size, height):
            places = order[start : start + height]
            row_starts = np.append(np.arange(0, places.size, _ROWS_PER_PART), places.size)
            near, col_starts = np.empty(row_starts.size * cols.size, np.intp), np.zeros(row_starts.size, np.intp)
            _list_near(are_near, cells[places], row_starts, col_cells, np.empty(len(are_near), bool), near, col_starts)
            yield Parts(places, near[: col_starts[-1]], row_starts, col_starts)


def _reach(dtype: type[np.floating], rows: int) -> float:
    """The gamma times distance beyond which all the values together are below a product's own rounding."""
    return math.log(math.sqrt(rows) / float(np.finfo(dtype).epsneg))


class Locality:
    """Finds the cells when a product first wants them, if they would let it skip enough."""

    def __init__(self, X: Matrix, kernel: Kernel) -> None:
        self._X, self._kernel, self._lock = X, kernel, threading.Lock()
        self._cells: Cells | None = None
        self._is_decided = False

    @staticmethod
    def may_help(X: Matrix, kernel: Kernel) -> bool:
        rows, features = X.shape
        is_in_range = rows >= _FEWEST_ROWS and features <= _MOST_FEATURES and rows * features <= _MOST_VALUES
        return is_in_range and kernel.is_radial

    def cells(self) -> Cells | None:
        with self._lock, np.errstate(over="ignore", invalid="ignore"):
            if not self._is_decided and self._share_far() > _WORTH_SKIPPING:
                cells = Cells(_dense(self._X), self._kernel)
                self._cells = cells if cells.share_skipped > _WORTH_SKIPPING else None
            self._is_decided = True
            return self._cells

    def _share_far(self) -> float:
        count = self._X.shape[0]
        sample = _dense(self._X[np.arange(0, count, count // _SAMPLE_ROWS)])
        gaps = abs(sample[:, None] - sample)
        distances = (gaps * gaps if self._kernel.function == "rbf" else gaps).sum(axis=2)
        return float((self._kernel.gamma * distances > _reach(np.float32, count)).mean())


def _dense(X: Matrix) -> Floats:
    return X.toarray() if sp.issparse(X) else X
