"""Find equal rows."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.layout import Matrix, row_ranges
from margent.runtime.compile import compiled, internal, read_only
from margent.runtime.threads import each

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_NO_INDICES = read_only(np.empty(0, np.int64))


@internal
def _mix(value: float, place: int) -> np.uint64:
    bits = np.float64(value + 0.0).view(np.uint64) + np.uint64(place) * _ODD  # adding zero turns -0.0 into 0.0
    bits = (bits ^ (bits >> _HALF)) * _ODD
    return bits ^ (bits >> _HALF)


@compiled
def _hash_rows(values: NDArray, indices: NDArray, starts: NDArray, hashes: NDArray) -> None:
    """Dense rows come without indices."""
    for i in range(hashes.size):
        row, total = values[starts[i] : starts[i + 1]], np.uint64(0)
        for k in range(row.size):
            total += _mix(row[k], indices[starts[i] + k] if indices.size else k)
        hashes[i] = total


@compiled
def _match(
    values: NDArray, indices: NDArray, starts: NDArray, hashes: NDArray, keys: NDArray, table: NDArray, first: NDArray
) -> None:
    """`first` holds each row's own number, or -1 to leave it out. `table` is empty, and its size a power of two."""
    for i in range(first.size):
        if first[i] < 0:
            continue
        at = np.intp((((hashes[i] + _mix(keys[i], -1)) * _ODD) >> _HALF) & np.uint64(table.size - 1))
        while table[at]:
            other = table[at] - 1
            a, b, size = starts[i], starts[other], starts[i + 1] - starts[i]
            is_equal = hashes[i] == hashes[other] and keys[i] == keys[other] and size == starts[other + 1] - b
            for k in range(size * is_equal):
                is_equal &= values[a + k] == values[b + k] and (indices.size == 0 or indices[a + k] == indices[b + k])
            if is_equal:
                first[i] = other
                break
            at = (at + 1) & (table.size - 1)
        else:
            table[at] = i + 1


def can_compare_rows(X: object) -> bool:
    """Whether X is dense in the form that `first_equal_rows` takes."""
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype == np.float64


def first_equal_rows(X: Matrix, keys: NDArray, is_used: NDArray[np.bool_], threads: int) -> NDArray[np.intp]:
    """For each used row, the first used one with the same values and the same key. For the others, -1."""
    count = X.shape[0]
    if sp.issparse(X):
        values, indices, starts = X.data, read_only(X.indices.astype(np.int64)), X.indptr.astype(np.int64)
    else:
        values, indices, starts = X.reshape(-1), _NO_INDICES, np.arange(count + 1) * X.shape[1]
    values, hashes = read_only(values), np.empty(count, np.uint64)

    def hash_span(span: slice) -> None:
        _hash_rows(values, indices, starts[span.start :], hashes[span])

    each(hash_span, row_ranges(count, values.size // count), threads)
    first, table = np.where(is_used, np.arange(count), -1), np.zeros(2 << count.bit_length(), np.int32)
    _match(values, indices, starts, hashes, keys.astype(np.float64), table, first)
    return first
