"""Rows as an explicit matrix: the linear kernel's products in time proportional to its entries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Layout, Matrix, row_ranges
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, internal
from margent.runtime.threads import each
from margent.simd.functions import fma
from margent.simd.vector import add_scaled, lanes, load_first, splat, total

_PADDING = 8  # a register of float64 on any CPU


@internal
def row_times(points: Points, row: int, w: NDArray) -> float:
    features = points.dense.shape[1]
    if features:
        sums = splat(w, 0, 1)
        for f in range(0, features, lanes(w, 1)):
            values = load_first(points.dense, row * features + f, 1, features - f)
            sums = fma(values, load_first(w, f, 1, features - f), sums)
        return total(sums)
    product = 0.0
    for at in range(np.uint64(points.indptr[np.uint64(row)]), np.uint64(points.indptr[np.uint64(row + 1)])):
        product += points.values[at] * w[np.uint32(points.indices[at])]
    return product


@compiled
def _project(points: Points, rows: NDArray, w: NDArray, out: NDArray) -> None:
    for k in range(rows.size):
        out[k] = row_times(points, rows[k], w)


@compiled
def _combine(points: Points, rows: NDArray, coefs: NDArray, out: NDArray) -> None:
    features, width = points.dense.shape[1], lanes(out, 1)
    for k in range(rows.size):
        row, coef = np.uint64(rows[k]), coefs[k]
        if coef == 0:
            continue
        for f in range(0, features, width):
            add_scaled(out, f, load_first(points.dense, rows[k] * features + f, 1, features - f), coef)
        if not features:
            for at in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + np.uint64(1)])):
                out[np.uint32(points.indices[at])] += coef * points.values[at]


@compiled
def _add_outer_products(points: Points, rows: NDArray, weights: NDArray, out: NDArray) -> None:
    """The lower triangle only, for sparse rows."""
    for k in range(rows.size):
        start, stop = np.uint64(points.indptr[rows[k]]), np.uint64(points.indptr[rows[k] + 1])
        for a in range(start, stop):
            line, scaled = out[np.uint32(points.indices[a])], weights[k] * points.values[a]
            for b in range(start, a + np.uint64(1)):
                line[np.uint32(points.indices[b])] += scaled * points.values[b]


@dataclass(frozen=True)
class Design:
    """A float64 matrix, dense or sparse, of which each operation uses some rows."""

    points: Points
    features: int
    threads: int

    @classmethod
    def of(cls, X: Matrix, layout: Layout, threads: int) -> "Design":
        """X, centred and stored as the layout says."""
        return cls(replace(layout, known_columns=None).points(X, np.float64, 2, threads), X.shape[1], threads)

    @classmethod
    def as_it_is(cls, X: Matrix, threads: int) -> "Design":
        norms = np.zeros(X.shape[0])
        if not sp.issparse(X):
            return cls(Points.of_dense(np.ascontiguousarray(X), norms), X.shape[1], threads)
        X.sort_indices()
        return cls(
            Points.of_sparse(X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data, norms), X.shape[1], threads
        )

    @property
    def is_sparse(self) -> bool:
        return self.points.indptr.size > 0

    @property
    def entries_per_row(self) -> float:
        return self.points.values.size / self.points.norms.size if self.is_sparse else self.features

    @cached_property
    def matrix(self) -> Matrix:
        points = self.points
        if not self.is_sparse:
            return points.dense
        indptr = points.indptr.astype(np.int32) if points.values.size < 2**31 else points.indptr
        return sp.csr_array((points.values, points.indices, indptr), shape=(points.norms.size, self.features))

    def project(self, rows: Indices, w: Floats) -> Floats:
        """X[rows] @ w."""
        w, out = np.ascontiguousarray(w, float), np.empty(rows.size)
        if w.shape != (self.features,):  # the loads are unchecked
            raise ValueError(f"w has shape {w.shape}, for {self.features} features.")
        each(lambda span: _project(self.points, rows[span], w, out[span]), self._spans(rows), self.threads)
        return out

    def combine(self, rows: Indices, coefs: Floats) -> Floats:
        """coefs @ X[rows]."""
        coefs = np.ascontiguousarray(coefs)

        def part(span: slice) -> Floats:
            out = np.zeros(self.features + _PADDING)
            _combine(self.points, rows[span], coefs[span], out)
            return out[: self.features]

        first, *rest = each(part, self._spans(rows), self.threads)
        return sum(rest, first)

    def weighted_square(self, rows: Indices, weights: Floats) -> Floats:
        """X[rows].T @ diag(weights) @ X[rows]; only its lower triangle is to be read."""

        def part(span: slice) -> Floats:
            out = np.zeros((self.features, self.features))
            if self.is_sparse:
                _add_outer_products(self.points, rows[span], weights[span], out)
                return out
            for sign in (1, -1):
                own = (sign * weights[span] > 0).nonzero()[0] + span.start
                for start, stop in row_ranges(own.size, min(self.features, 256)):
                    scaled = self.points.dense[rows[own[start:stop]]]
                    scaled *= np.sqrt(sign * weights[own[start:stop], None])
                    out += sign * (scaled.T @ scaled)
            return out

        first, *rest = each(part, self._spans(rows, 1 + self.entries_per_row / 16), self.threads)
        return sum(rest, first)

    def _spans(self, rows: Indices, cost: float = 1.0) -> list[slice]:
        """Up to eight, however many threads there are, so that sums round alike."""
        parts = min(8, 1 + int(rows.size * cost * (self.entries_per_row + 8) / (1e6 + 20 * self.features)))
        return [slice(rows.size * k // parts, rows.size * (k + 1) // parts) for k in range(parts)]
