"""How rows are centred and stored for the tiles.

The choice rests on the values alone, so dense and sparse input give the same points. The centre is the
median of a sample: it takes offsets out before float32 can round them, and it turns a column that mostly
holds one value into one that mostly holds zeros.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.sparse_rows import less_row, places_among, used_columns
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, read_only
from margent.runtime.threads import each

Matrix = Any  # a C-contiguous float64 array, or a canonical float64 CSR array

_SAMPLE_ROWS = 63
_FEWEST_SPARSE_FEATURES = 16
_SPARSE_BELOW = 0.3  # share of non-zeros; a sparse tile pays about three times as much for each
_NEVER_DENSIFY_BELOW = 0.05
_ELEMENTS_PER_TASK = 2**18
_NO_ROOM = np.empty(0, np.int32)


@compiled
def _centre_dense(X: NDArray, centre: NDArray, out: NDArray) -> None:
    for i in range(X.shape[0]):
        for f in range(X.shape[1]):
            out[i, f] = X[i, f] - centre[f]


@compiled
def _centre_sparse(X: NDArray, centre: NDArray, indptr: NDArray, indices: NDArray, values: NDArray) -> None:
    """Without room for the entries, count each row's into `indptr[i + 1]`."""
    for i in range(X.shape[0]):
        if indices.size == 0:
            count = 0
            for f in range(X.shape[1]):
                count += X[i, f] != centre[f]
            indptr[i + 1] = count
        else:
            at, feature = np.uint64(indptr[i]), np.uint64(0)
            while at < np.uint64(indptr[i + 1]):
                indices[at] = feature  # overwritten unless it is an entry: a branch here would mispredict
                at, feature = at + np.uint64(X[i, feature] != centre[feature]), feature + np.uint64(1)
            for k in range(indptr[i], indptr[i + 1]):
                values[k] = X[i, indices[k]] - centre[indices[k]]


@compiled
def _sum_powers(indptr: NDArray, values: NDArray, power: int, norms: NDArray) -> None:
    for row in range(norms.size):
        norm = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            size = abs(np.float64(values[at]))
            norm += size * size if power == 2 else size
        norms[row] = norm


def row_ranges(rows: int, features: int) -> list[slice]:
    """Ranges of rows that each fit the L2 cache or so."""
    height = max(1, _ELEMENTS_PER_TASK // max(1, features))
    return [slice(start, min(start + height, rows)) for start in range(0, rows, height)]


def _common_columns(X: Matrix, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray, int]:
    """The columns that at least half of some sparse rows fill, the rows in those, and their other entries' count."""
    starts, sizes = X.indptr[rows], X.indptr[rows + 1] - X.indptr[rows]
    owners = np.arange(rows.size).repeat(sizes)
    entries = np.arange(owners.size) + (starts - (sizes.cumsum() - sizes))[owners]
    indices, half = X.indices[entries], (rows.size + 1) // 2
    ordered = np.sort(indices)
    heads, tails = ordered[: max(0, ordered.size - half + 1)], ordered[half - 1 :]
    columns = np.unique(heads[heads == tails]).astype(np.intp)
    places = places_among(columns, indices)
    common, found = np.zeros((rows.size, columns.size)), (places & 1).nonzero()[0]
    common[owners[found], places[found] >> 1] = X.data[entries[found]]
    return columns, common, indices.size - found.size


def _median(sample: NDArray) -> NDArray:
    middle = (len(sample) - 1) // 2
    return np.sort(sample, axis=0)[middle]


@dataclass(frozen=True)
class Layout:
    """A recipe that turns rows into Points, chosen from reference rows and applied to any others."""

    features: int
    centre_columns: NDArray[np.intp]
    centre_values: NDArray[np.float64]
    is_sparse: bool
    entries_per_row: float
    known_columns: NDArray | None  # where nearly all columns are empty, the ones that are not

    @classmethod
    def choose(cls, X: Matrix, rows: NDArray[np.intp], centred: bool) -> "Layout":
        features, sample = X.shape[1], rows[:: -(-rows.size // _SAMPLE_ROWS)]
        if sp.issparse(X):
            columns, common, entries = _common_columns(X, sample)
        else:
            columns, common, entries = np.arange(features), X[sample], 0
        centre = _median(common) if centred else np.zeros(columns.size)
        per_row = (entries + np.count_nonzero(common != centre)) / sample.size
        is_sparse = features >= _FEWEST_SPARSE_FEATURES and (
            per_row < _SPARSE_BELOW * features
            or (sp.issparse(X) and X.nnz < _NEVER_DENSIFY_BELOW * X.shape[0] * features)
        )
        is_mostly_empty = is_sparse and sp.issparse(X) and features > 2**16 + 2 * X.nnz
        shifted, known_columns = centre != 0, used_columns(X) if is_mostly_empty else None
        return cls(features, columns[shifted], centre[shifted], bool(is_sparse), float(per_row), known_columns)

    @property
    def stored_features(self) -> int:
        return self.features if self.known_columns is None else 2 * self.known_columns.size + 1

    @property
    def centre(self) -> NDArray[np.float64]:
        centre = np.zeros(self.features)
        centre[self.centre_columns] = self.centre_values
        return centre

    def centred(self, X: Matrix) -> Matrix:
        """X - centre, as sparse or dense as X is."""
        if not self.centre_columns.size:
            return X
        if not sp.issparse(X):
            return X - self.centre
        return sp.csr_array(less_row(X, self.centre_columns, self.centre_values)[::-1], shape=X.shape)

    def points(self, X: Matrix, dtype: type[np.floating], norm_power: int, threads: int) -> Points:
        """The centred rows, with the sums of their absolute values raised to `norm_power` as norms."""
        with np.errstate(over="ignore", invalid="ignore"):  # float32 results that overflow are never used
            if not self.is_sparse:
                return self._dense_points(X.toarray() if sp.issparse(X) else X, dtype, norm_power, threads)
            X = X if sp.issparse(X) or self.known_columns is None else sp.csr_array(X)
            indptr, indices, values = self._from_csr(X) if sp.issparse(X) else self._from_dense(X, threads)
            values, norms = values.astype(dtype), np.empty(X.shape[0], dtype)
            _sum_powers(indptr, values, norm_power, norms)
            return Points.of_sparse(indptr, indices, values, norms)

    def _dense_points(self, X: NDArray, dtype: type[np.floating], norm_power: int, threads: int) -> Points:
        dense, norms, centre = np.empty(X.shape, dtype), np.empty(len(X), dtype), self.centre

        def convert(span: slice) -> None:
            part = dense[span]
            _centre_dense(read_only(X[span]), centre, part)
            norms[span] = np.einsum("ij,ij->i", part, part) if norm_power == 2 else np.einsum("ij->i", abs(part))

        each(convert, row_ranges(*X.shape), threads)
        return Points.of_dense(dense, norms)

    def _from_csr(self, X: Matrix) -> tuple[NDArray, NDArray, NDArray]:
        indptr, indices, values = less_row(X, self.centre_columns, self.centre_values)
        indices = indices if self.known_columns is None else places_among(self.known_columns, indices)
        return indptr.astype(np.int64), indices.astype(np.int32), values

    def _from_dense(self, X: NDArray, threads: int) -> tuple[NDArray, NDArray, NDArray]:
        centre = self.centre

        def compress(span: slice) -> tuple[NDArray, NDArray, NDArray]:
            part = read_only(X[span])
            counts = np.zeros(len(part) + 1, np.int64)
            _centre_sparse(part, centre, counts, _NO_ROOM, centre[:0])
            indptr = counts.cumsum()
            indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
            if indices.size:
                _centre_sparse(part, centre, indptr, indices, values)
            return counts[1:], indices, values

        counts, indices, values = zip(*each(compress, row_ranges(*X.shape), threads), strict=True)
        return np.concatenate([[0], *counts]).cumsum(), np.concatenate(indices), np.concatenate(values)
