"""Kernel rows for compiled callers, with the parts that recur between problems computed once.

Rows are divided into *segments*: for one-vs-one, the classes. A row's values against its own segment are
the same in every pair of classes, so the first problem to need them leaves them for the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.sweep import Job, Weights, sweep
from margent.kernels.tiles import IDENTITY, Formula, Points, Scratch
from margent.runtime.compile import inlined, internal
from margent.simd.atomic import exchange, fetch, fetch_add

_UNAVAILABLE = -1
MAX_BATCH = 256


class SharedRows(NamedTuple):
    """An append-only store that threads read and write at once. It never changes a result."""

    segment: NDArray[np.intp]  # of each row; empty when nothing is shared
    segment_size: NDArray[np.intp]
    kept_at: NDArray[np.int64]  # of each row, 0 while it is not kept; the last entry is the next free place
    values: NDArray

    @classmethod
    def within(cls, budget: int, dtype: np.dtype, rows: int, segments: list[NDArray[np.intp]]) -> "SharedRows":
        """A store of at most `budget` bytes."""
        segment, kept_at = np.zeros(rows, np.intp), np.zeros(rows + 1, np.int64)
        for number, members in enumerate(segments):
            segment[members] = number
        kept_at[-1] = 1
        sizes = np.array([members.size for members in segments], np.intp)
        return cls(segment, sizes, kept_at, np.empty(min(budget // dtype.itemsize, 1 + int(sizes @ sizes)), dtype))

    @classmethod
    def none(cls, dtype: np.dtype) -> "SharedRows":
        return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.int64), np.empty(0, dtype))


class RowSource(NamedTuple):
    """One thread's way to the rows of a kernel matrix."""

    formula: Formula
    points: Points
    scratch: Scratch
    shared: SharedRows
    notes: NDArray[np.intp]  # three rows of working space
    no_sums: NDArray[np.float64]

    @classmethod
    def of(cls, formula: Formula, points: Points, scratch: Scratch, shared: SharedRows) -> "RowSource":
        return cls(formula, points, scratch, shared, np.empty((3, MAX_BATCH), np.intp), np.empty((1, 0)))

    @classmethod
    def unavailable(cls, dtype: np.dtype) -> "RowSource":
        points = Points.of_dense(np.empty((0, 0), dtype), np.empty(0, dtype))
        return cls.of(Formula(_UNAVAILABLE, IDENTITY), points, Scratch.for_panels(points, 0), SharedRows.none(dtype))


@internal
def is_available(source: RowSource) -> bool:
    return source.formula.measure != _UNAVAILABLE


@internal
def _copy(source: NDArray, target: NDArray, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inlined
def fill_rows(source: RowSource, rows: NDArray, cols: NDArray, whole_segments: bool, out: NDArray, stride: int) -> None:
    """`out[k * stride + j]` = K[rows[k], cols[j]], for up to MAX_BATCH rows.

    `whole_segments` promises that `cols` is one segment after another, each in its own order.
    """
    shared, missing, offsets, counters = source.shared, source.notes[0], source.notes[1], source.notes[2]
    sharing, start = whole_segments and shared.segment.size > 0, 0
    while start < cols.size:
        segment = shared.segment[cols[start]] if sharing else -1
        size, count = shared.segment_size[segment] if sharing else cols.size, 0
        for k in range(rows.size):
            kept_at = fetch(shared.kept_at, rows[k]) if sharing and shared.segment[rows[k]] == segment else 0
            if kept_at:
                _copy(shared.values[kept_at:], out[k * stride + start :], size)
            else:
                missing[count], offsets[count] = rows[k], k * stride + start
                count += 1
        for k in range(20):
            counters[k] = 0
        counters[17], counters[19], none = size * (count > 0), count, source.no_sums[0]
        weights = Weights(missing[:0], missing[:0], none)
        job = Job(cols[start:], missing, counters[16:18], counters[18:20], out, offsets, weights, source.no_sums)
        sweep(source.formula, source.points, source.points, job, source.scratch, none, counters, np.intp(0))
        for k in range(count * sharing):
            if shared.segment[missing[k]] == segment:
                place = fetch_add(shared.kept_at, shared.kept_at.size - 1, size)
                if place + size <= shared.values.size:
                    _copy(out[offsets[k] :], shared.values[place:], size)
                    exchange(shared.kept_at, missing[k], place)
        start += size
