"""Rows as an explicit matrix: the linear kernel's products in time proportional to its entries.

Z stands for the matrix with a column of ones after it. So w has a row for each machine, with the intercept last.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Layout, Matrix
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, inlined, internal
from margent.runtime.fortran import LOWER_BY_ROWS, NOT_TRANSPOSED, dsyrk
from margent.runtime.threads import each
from margent.simd.functions import fma
from margent.simd.vector import lanes, load_first, splat, store_first, total

_ROWS_PER_BLOCK = 16  # they stay in the cache for all the machines
_ROWS_PER_PRODUCT = 256


@internal
def row_times(points: Points, row: int, w: NDArray) -> float:
    features = points.dense.shape[1]
    if features:
        sums = splat(w, 0, 2)
        for f in range(0, features, lanes(w, 2)):
            values = load_first(points.dense, row * features + f, 2, features - f)
            sums = fma(values, load_first(w, f, 2, features - f), sums)
        return total(sums)
    product = 0.0
    for at in range(np.uint64(points.indptr[np.uint64(row)]), np.uint64(points.indptr[np.uint64(row + 1)])):
        product += points.values[at] * w[np.uint32(points.indices[at])]
    return product


@compiled
def score_rows(points: Points, rows: NDArray, w: NDArray, out: NDArray) -> None:
    """out = Z[rows] @ w.T, flat."""
    machines, last = w.shape[0], w.shape[1] - 1
    for start in range(0, rows.size, _ROWS_PER_BLOCK):
        for machine in range(machines):
            own, intercept = w[machine], w[machine, last]
            for k in range(np.uint64(start), np.uint64(min(start + _ROWS_PER_BLOCK, rows.size))):
                out[k * np.uint64(machines) + np.uint64(machine)] = row_times(points, rows[k], own) + intercept


@compiled
def add_rows(points: Points, rows: NDArray, coefs: NDArray, out: NDArray) -> None:
    """out += coefs.T @ Z[rows], for flat coefs."""
    features, machines, last = points.dense.shape[1], out.shape[0], out.shape[1] - 1
    for start in range(0, rows.size, _ROWS_PER_BLOCK):
        block = rows[start : start + _ROWS_PER_BLOCK]
        for machine in range(machines):
            own, own_coefs, total_coef = out[machine], coefs[start * machines + machine :], 0.0
            for k in range(block.size):
                row, coef = np.uint64(block[k]), own_coefs[np.uint64(k * machines)]
                total_coef += coef
                if not features and coef:
                    for at in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + np.uint64(1)])):
                        own[np.uint32(points.indices[at])] += coef * points.values[at]
            own[last] += total_coef
            for f in range(0, features, lanes(own, 2)):
                sums = load_first(own, f, 2, features - f)
                for k in range(block.size):
                    values = load_first(points.dense, block[k] * features + f, 2, features - f)
                    sums = fma(values, own_coefs[np.uint64(k * machines)], sums)
                store_first(own, f, sums, features - f)


@compiled
def add_outer_products(points: Points, rows: NDArray, weights: NDArray, buffer: NDArray, out: NDArray) -> None:
    """out += Z[rows].T @ diag(weights) @ Z[rows], in the lower triangle. `buffer` has some rows as wide as `out`."""
    size, last = len(out), len(out) - 1
    if points.indptr.size:
        for k in range(rows.size):
            start, stop = np.uint64(points.indptr[rows[k]]), np.uint64(points.indptr[rows[k] + 1])
            out[last, last] += weights[k]
            for a in range(start, stop):
                feature, scaled = np.uint32(points.indices[a]), weights[k] * points.values[a]
                out[last, feature] += scaled
                line = out[feature]
                for b in range(start, a + np.uint64(1)):
                    line[np.uint32(points.indices[b])] += scaled * points.values[b]
        return
    for sign in (1.0, -1.0):
        count = 0
        for k in range(rows.size):
            if sign * weights[k] > 0:
                root, source, target = np.sqrt(sign * weights[k]), points.dense[rows[k]], buffer[count]
                for f in range(last):
                    target[f] = root * source[f]
                target[last] = root
                count += 1
            if count == len(buffer) or (count and k == rows.size - 1):
                dsyrk((LOWER_BY_ROWS, NOT_TRANSPOSED, size, count, sign, buffer, size, 1.0, out, size))
                count = 0


@compiled
def _add_rows_exactly(points: Points, rows: NDArray, coefs: NDArray, sums: NDArray, errors: NDArray) -> None:
    """sums + errors += coefs @ X[rows], with no rounding but that of each product."""
    for k in range(rows.size):
        row, coef = rows[k], coefs[k]
        if points.indptr.size:
            for at in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + 1])):
                _add_product(coef, points.values[at], np.uint64(points.indices[at]), sums, errors)
        else:
            values = points.dense[row]
            for f in range(np.uint64(values.size)):
                _add_product(coef, values[f], f, sums, errors)


@inlined
def _add_product(coef: float, value: float, f: int | np.uint64, sums: NDArray, errors: NDArray) -> None:
    """Knuth's two-sum."""
    old, product = sums[f], coef * value
    sums[f] = new = old + product
    added = new - old
    errors[f] += (old - (new - added)) + (product - added)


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
        points = Points.of_sparse(X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data, norms)
        return cls(points, X.shape[1], threads)

    @property
    def is_sparse(self) -> bool:
        return self.points.indptr.size > 0

    @property
    def entries_per_row(self) -> float:
        return self.points.values.size / max(1, self.points.norms.size) if self.is_sparse else self.features

    @cached_property
    def matrix(self) -> Matrix:
        points = self.points
        if not self.is_sparse:
            return points.dense
        indptr = points.indptr.astype(np.int32) if points.values.size < 2**31 else points.indptr
        return sp.csr_array((points.values, points.indices, indptr), shape=(points.norms.size, self.features))

    def part(self, rows: Indices, columns: Indices) -> Matrix:
        if not self.is_sparse:
            return self.matrix[rows] if columns.size == self.features else self.matrix[rows].take(columns, axis=1)
        is_tall = rows.size > self.points.norms.size / 2
        return self.matrix[:, columns][rows] if is_tall else self.matrix[rows][:, columns]

    def scores(self, rows: Indices, w: Floats, out: Floats | None = None) -> Floats:
        """Z[rows] @ w.T."""
        if w.shape[1] != self.features + 1:  # the loads are unchecked
            raise ValueError(f"w has shape {w.shape}, for {self.features} features and an intercept.")
        w, scores = np.ascontiguousarray(w), np.empty((rows.size, len(w))) if out is None else out

        def part(span: slice) -> None:
            score_rows(self.points, rows[span], w, scores[span].ravel())

        each(part, self._spans(rows, len(w)), self.threads)
        return scores

    def pull(self, rows: Indices, coefs: Floats) -> Floats:
        """coefs.T @ Z[rows]."""

        def part(span: slice) -> Floats:
            out = np.zeros((coefs.shape[1], self.features + 1))
            add_rows(self.points, rows[span], coefs[span].ravel(), out)
            return out

        first, *rest = each(part, self._spans(rows, coefs.shape[1]), self.threads)
        return sum(rest, first)

    def square(self, rows: Indices, weights: Floats) -> Floats:
        """The lower triangle of Z[rows].T @ diag(weights) @ Z[rows]."""

        def part(span: slice) -> Floats:
            out = np.zeros((self.features + 1, self.features + 1))
            add_outer_products(self.points, rows[span], weights[span], self.new_buffer(), out)
            return out

        first, *rest = each(part, self._spans(rows, 1 + self.entries_per_row / 16), self.threads)
        return sum(rest, first)

    def new_buffer(self) -> Floats:
        """For `add_outer_products`."""
        return np.empty((0 if self.is_sparse else _ROWS_PER_PRODUCT, self.features + 1))

    def project(self, rows: Indices, normal: Floats) -> Floats:
        """X[rows] @ normal."""
        return self.scores(rows, np.append(normal, 0.0)[None]).ravel()

    def combine(self, rows: Indices, coefs: Floats) -> Floats:
        """coefs @ X[rows]. At a large C its terms all but cancel, so their rounding must not pile up."""
        sums, errors = np.zeros((2, self.features))
        _add_rows_exactly(self.points, rows, np.ascontiguousarray(coefs), sums, errors)
        return sums + errors

    def is_worth_sharing(self, rows: Indices) -> bool:
        """Whether a pass over the rows is split among threads."""
        return len(self._spans(rows, 1)) > 1

    def _spans(self, rows: Indices, cost: float) -> list[slice]:
        """Up to eight, however many threads there are, so that sums round alike."""
        parts = min(8, 1 + int(rows.size * cost * (self.entries_per_row + 8) / (1e6 + 20 * self.features)))
        if parts == 1:
            return [slice(None)]
        return [slice(rows.size * k // parts, rows.size * (k + 1) // parts) for k in range(parts)]
