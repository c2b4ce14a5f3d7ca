"""Kernel values on the CPU, a panel of rows against a few dozen columns at a time.

Every kernel is a *link* applied to a *measure* between two points. One side is transposed into a panel,
one point per vector lane; the other streams past it. An entry's value never depends on its neighbours, so
results are the same for any batch and any number of threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import inlined, internal, read_only
from margent.simd.functions import exp2, fma, overlap, tanh
from margent.simd.register_tile import PANEL, TILE_ROWS, tile_of_sums, transpose
from margent.simd.vector import aligned, lane_count, lanes, load, splat, store

# Measures
PRODUCT, SQUARED_GAP, ABSOLUTE_GAP, LOOKUP, SPARSE_PRODUCT, SPARSE_OVERLAP, MERGED_SQUARED, MERGED_ABSOLUTE = range(8)
# Links
IDENTITY, EXP2, POWER, TANH = range(4)

CHUNK = 8 * TILE_ROWS  # columns whose values wait in the L1 cache
NARROW = 512  # up to this many features, a sparse panel has a row for each


class Formula(NamedTuple):
    """K = link(scale * (measure + norm_weight * (norm of x + norm of z)) + shift)."""

    measure: int
    link: int
    scale: float = 1.0
    norm_weight: float = 0.0
    shift: float = 0.0
    degree: int = 1


class Points(NamedTuple):
    """Rows as the tiles read them: either `dense`, or the three CSR arrays."""

    dense: NDArray
    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: NDArray
    norms: NDArray

    @classmethod
    def of_dense(cls, dense: NDArray, norms: NDArray) -> "Points":
        return cls(read_only(dense), np.empty(0, np.int64), np.empty(0, np.int32), norms[:0], norms)

    @classmethod
    def of_sparse(cls, indptr: NDArray, indices: NDArray, values: NDArray, norms: NDArray) -> "Points":
        return cls(read_only(np.empty((0, 0), values.dtype)), indptr, indices, values, norms)


class Scratch(NamedTuple):
    """One thread's buffers."""

    panel: NDArray  # the norms, then a row for each feature
    values: NDArray  # CHUNK rows, as wide as the panel
    panel_row: NDArray[np.int32]  # of each sparse feature; 0 is a row of zeros
    entries: NDArray[np.int64]  # how many this thread has computed: a measure of work that no clock disturbs

    @classmethod
    def for_panels(cls, points: Points, features: int) -> "Scratch":
        dtype, is_sparse = points.norms.dtype, points.indptr.size > 0
        width = lane_count(dtype, PANEL)
        if is_sparse and features > NARROW:
            panel_row = np.zeros(features, np.int32)
            features = min(features, width * int(np.diff(points.indptr).max(initial=0)))
        else:
            panel_row = np.arange(1, 1 + features * is_sparse, dtype=np.int32)
        buffer = aligned(width * (CHUNK + features + width), dtype)
        return cls(buffer[CHUNK * width :], buffer[: CHUNK * width], panel_row, np.zeros(1, np.int64))


_products = tile_of_sums(lambda x, z, total: x.fma(z, total))
_squared_gaps = tile_of_sums(lambda x, z, total: (gap := x - z).fma(gap, total))
_absolute_gaps = tile_of_sums(lambda x, z, total: total + abs(x - z))


@inlined
def pack(measure: int, points: Points, rows: NDArray, scratch: Scratch) -> None:
    """Put up to a panel's width of rows in the panel. `unpack` must follow."""
    width = lanes(scratch.panel, PANEL)
    panel, panel_row, zero = scratch.panel[width:], scratch.panel_row, splat(scratch.panel, 0, PANEL)
    store(scratch.panel, 0, zero)
    used = 1 + panel_row.size * (panel_row.size <= NARROW)
    if measure < LOOKUP:
        transpose(panel, points.dense, rows, 0, rows.size)
    else:
        for k in range(used):
            store(panel, k * width, zero)
    for lane in range(rows.size):
        row = rows[lane]
        scratch.panel[lane] = points.norms[row]
        if measure in (SPARSE_PRODUCT, SPARSE_OVERLAP):
            for k in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + 1])):
                feature = np.uint32(points.indices[k])
                if panel_row[feature] == 0:
                    panel_row[feature] = used
                    store(panel, used * width, zero)
                    used += 1
                panel[np.uint64(panel_row[feature] * width + lane)] = points.values[k]


@internal
def unpack(points: Points, rows: NDArray, scratch: Scratch) -> None:
    if scratch.panel_row.size > NARROW:
        for row in rows:
            for k in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + 1])):
                scratch.panel_row[np.uint32(points.indices[k])] = 0


@internal
def _merged_gap(left: Points, row: int, right: Points, col: int, squared: bool) -> float:
    """The distance between two sparse rows, free of the cancellation that going through their norms brings."""
    a, b, total = left.indptr[row], right.indptr[col], 0.0
    while a < left.indptr[row + 1] or b < right.indptr[col + 1]:
        feature_a = left.indices[a] if a < left.indptr[row + 1] else 2**31
        feature_b = right.indices[b] if b < right.indptr[col + 1] else 2**31
        gap = (left.values[a] if feature_a <= feature_b else 0.0) - (right.values[b] if feature_b <= feature_a else 0.0)
        total += gap * gap if squared else abs(gap)
        a, b = a + (feature_a <= feature_b), b + (feature_b <= feature_a)
    return total


@inlined
def evaluate(formula: Formula, left: Points, rows: NDArray, right: Points, cols: NDArray, scratch: Scratch) -> None:
    """Row j of `scratch.values` becomes the kernel between the packed rows and `cols[j]`, for up to CHUNK columns."""
    width = lanes(scratch.panel, PANEL)
    measure, panel, out = formula.measure, scratch.panel[width:], scratch.values
    if measure == PRODUCT:
        _products(panel, right.dense, cols, 0, cols.size, out)
    elif measure == SQUARED_GAP:
        _squared_gaps(panel, right.dense, cols, 0, cols.size, out)
    elif measure == ABSOLUTE_GAP:
        _absolute_gaps(panel, right.dense, cols, 0, cols.size, out)
    elif measure in (SPARSE_PRODUCT, SPARSE_OVERLAP):
        for j in range(cols.size):
            total = splat(out, 0, PANEL)
            for k in range(np.uint64(right.indptr[cols[j]]), np.uint64(right.indptr[cols[j] + 1])):
                x = load(panel, scratch.panel_row[np.uint32(right.indices[k])] * width, PANEL)
                z = right.values[k]
                total = fma(x, z, total) if measure == SPARSE_PRODUCT else total + overlap(x, z)
            store(out, j * width, total)
    else:
        for j in range(cols.size):
            store(out, j * width, splat(out, 0, PANEL))
            for lane in range(rows.size):
                if measure == LOOKUP:
                    out[np.uint64(j * width + lane)] = right.dense[np.uint64(cols[j]), np.uint64(rows[lane])]
                else:
                    out[j * width + lane] = _merged_gap(left, rows[lane], right, cols[j], measure == MERGED_SQUARED)

    if formula.link == EXP2:
        norms = load(scratch.panel, 0, PANEL)
        for j in range(cols.size):
            exponent = fma(norms + right.norms[np.uint64(cols[j])], formula.norm_weight, load(out, j * width, PANEL))
            store(out, j * width, exp2(exponent * formula.scale))
    elif formula.link == TANH:
        for j in range(cols.size):
            store(out, j * width, tanh(fma(load(out, j * width, PANEL), formula.scale, formula.shift)))
    elif formula.link == POWER:
        for j in range(cols.size):
            base, power = fma(load(out, j * width, PANEL), formula.scale, formula.shift), splat(out, 1, PANEL)
            degree = formula.degree
            while degree:
                power = power * base if degree & 1 else power
                base, degree = base * base, degree >> 1
            store(out, j * width, power)
