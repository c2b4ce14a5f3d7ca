"""Operations on CSR matrices for which SciPy would need several passes, or memory in proportion to the width."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.runtime.compile import compiled, read_only

_SEARCHES_IN_STEP = 256


class Entries(NamedTuple):
    """The arrays of a CSR matrix."""

    indptr: NDArray
    indices: NDArray
    values: NDArray

    @classmethod
    def of(cls, X: sp.csr_array) -> "Entries":
        return cls(*(read_only(np.ascontiguousarray(array)) for array in (X.indptr, X.indices, X.data)))


@compiled
def _is_canonical(X: Entries, features: int) -> bool:
    indptr, indices, values = X
    descents = faults = 0
    for row in range(indptr.size - 1):
        if indptr[row + 1] < indptr[row] or indptr[row + 1] > values.size:
            return False
        if 0 < indptr[row] < indptr[row + 1]:  # an index may fall where a row starts
            descents -= indices[indptr[row]] <= indices[indptr[row] - 1]
    later = indices[1:]
    for k in range(later.size):
        descents += later[k] <= indices[k]
    for k in range(values.size):
        faults += (indices[k] < 0) | (indices[k] >= features) | (values[k] == 0) | (not abs(values[k]) < np.inf)
    return descents == 0 and faults == 0


def is_canonical(X: sp.csr_array) -> bool:
    """Whether X is well formed and float64, with sorted, distinct indices and finite values that are not zero."""
    is_sized = X.indptr.size == X.shape[0] + 1 and X.indptr[0] == 0 and X.indptr[-1] == X.indices.size == X.data.size
    return X.data.dtype == np.float64 and is_sized and _is_canonical(Entries.of(X), X.shape[1])


def used_columns(X: sp.csr_array) -> NDArray[np.intp]:
    ordered = np.sort(X.indices)  # several times quicker than np.unique's hashing
    return np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]), dtype=np.intp)


@compiled
def _find(columns: NDArray, indices: NDArray, places: NDArray) -> None:
    """Binary searches, a block at a time and in step, since one after another they would mispredict every branch."""
    for start in range(0, indices.size, _SEARCHES_IN_STEP):
        wanted, found = indices[start : start + _SEARCHES_IN_STEP], places[start : start + _SEARCHES_IN_STEP]
        count = columns.size
        while count > 1:
            half = count // 2
            for k in range(wanted.size):
                found[k] += half & ((columns[np.uint64(found[k] + half)] - wanted[k] - 1) >> 63)
            count -= half
        for k in range(wanted.size):
            nearest = columns[np.uint64(found[k])]
            found[k] = 2 * found[k] + (nearest <= wanted[k]) + (nearest < wanted[k])


def places_among(columns: NDArray[np.intp], indices: NDArray) -> NDArray[np.int64]:
    """2k + 1 for an index that is `columns[k]`, and the even number in between for any other. The order stays."""
    places = np.zeros(indices.size, np.int64)
    if columns.size:
        _find(read_only(np.ascontiguousarray(columns, np.intp)), read_only(np.ascontiguousarray(indices)), places)
    return places


def with_columns(X: sp.csr_array, columns: NDArray[np.intp]) -> sp.csr_array:
    """`X[:, columns]`, for sorted columns."""
    places, shape = places_among(columns, X.indices), (X.shape[0], columns.size)
    is_kept = (places & 1).astype(bool)
    if is_kept.all():
        return sp.csr_array((X.data.copy(), places >> 1, X.indptr.copy()), shape=shape)
    return sp.csr_array((X.data[is_kept], places[is_kept] >> 1, np.append(0, is_kept.cumsum())[X.indptr]), shape=shape)


@compiled
def _subtract(X: Entries, columns: NDArray, centre: NDArray, out: Entries) -> None:
    count = out.indptr[0] = 0
    for row in range(X.indptr.size - 1):
        at, stop, place = np.intp(X.indptr[row]), X.indptr[row + 1], 0
        while at < stop or place < columns.size:
            own = X.indices[at] if at < stop else 2**62
            shifted = columns[place] if place < columns.size else 2**62
            value = (X.values[at] if own <= shifted else 0.0) - (centre[place] if shifted <= own else 0.0)
            out.indices[count], out.values[count] = min(own, shifted), value
            at, place, count = at + (own <= shifted), place + (shifted <= own), count + (value != 0)
        out.indptr[row + 1] = count


def less_row(X: sp.csr_array, columns: NDArray[np.intp], values: NDArray[np.float64]) -> Entries:
    """Each row of a canonical X, less the row that has these values in these columns."""
    if not columns.size:
        return Entries(X.indptr, X.indices, X.data)
    room = X.data.size + X.shape[0] * columns.size  # pages that are never touched cost nothing
    out = Entries(np.empty(X.shape[0] + 1, np.int64), np.empty(room, np.int64), np.empty(room))
    _subtract(Entries.of(X), columns, values, out)
    return Entries(out.indptr, out.indices[: out.indptr[-1]], out.values[: out.indptr[-1]])
