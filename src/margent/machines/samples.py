"""The training rows as the solver meets them: weightless rows gone, and equal ones merged.

After this step a weight *is* a repeated row, so the two cannot give different models.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.cluster_gram import RemoteRows
from margent.kernels.duplicates import first_equal_rows
from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Matrix, row_ranges
from margent.runtime.threads import each


class Coefficients(NamedTuple):
    """The non-zero dual coefficients of some machines."""

    rows: Indices
    machines: Indices
    values: Floats


@dataclass(frozen=True)
class Samples:
    """Arrays have an entry for each of the user's rows. The first of some equal rows stands for them all."""

    X: Any
    targets: NDArray  # class numbers, or values to regress on
    row_weights: Floats
    first: Indices  # the row that stands for this one; -1 for a weightless row
    weights: Floats  # of all that a row stands for
    rows: Indices  # those that stand for some

    @classmethod
    def of(cls, X: Any, targets: NDArray, row_weights: Floats, can_merge: bool, threads: int) -> "Samples":
        is_used = row_weights > 0
        if can_merge:
            first = first_equal_rows(X, targets, is_used, threads)
        else:
            first = np.where(is_used, np.arange(is_used.size), -1)
        weights = merged_weights(first, row_weights)
        return cls(X, targets, row_weights, first, weights, weights.nonzero()[0])

    def reweighted(self, targets: NDArray, row_weights: Floats) -> "Samples":
        weights = merged_weights(self.first, row_weights)
        return Samples(self.X, targets, row_weights, self.first, weights, weights.nonzero()[0])

    def spread(self, merged: Coefficients, units: Floats | None) -> Coefficients:
        """Hand merged coefficients back to the user's rows.

        Rows are filled in order up to their bound, `units[machine]` times their weight, so that few become
        support vectors. Without units, they share in proportion to their weights.
        """
        if (self.weights[merged.rows] == self.row_weights[merged.rows]).all():
            return merged
        is_support = np.zeros(self.first.size + 1, bool)
        is_support[merged.rows] = True
        copies = is_support[self.first].nonzero()[0]
        copies = copies[self.first[copies].argsort(kind="stable")]
        start, stop = (self.first[copies].searchsorted(merged.rows, side) for side in ("left", "right"))
        entry = np.arange(start.size).repeat(stop - start)
        place = np.arange(entry.size) + (stop - (stop - start).cumsum())[entry]
        rows, machines, values = copies[place], merged.machines[entry], merged.values[entry]
        weights, group_weights = self.row_weights[rows], self.weights[self.first[rows]]
        if units is None:
            return Coefficients(rows, machines, values * (weights / group_weights))
        # Summing shares, not weights, keeps one group's large weights from swamping the next one's small ones.
        shares = self.row_weights[copies] / self.weights[self.first[copies]]
        before = shares.cumsum() - shares
        unit = np.minimum(units[machines], abs(values) / weights.min())
        left = abs(values) - unit * group_weights * (before[place] - before[start[entry]])
        is_full = abs(values) >= units[machines] * group_weights
        left[is_full] = np.inf  # free of the sums' rounding
        slack, bound = 1e-10 * abs(values), unit * weights
        sizes, is_kept = np.where(left < bound - slack, left, bound), left > slack
        # Large kernel values magnify the least change in a group's sum, so its last row takes up what is missing.
        last = entry.searchsorted(np.arange(start.size)) + np.bincount(entry[is_kept], minlength=start.size) - 1
        missing = abs(merged.values) - np.bincount(entry, sizes * is_kept)
        sizes[last] += missing * (~is_full[last] & (abs(missing) > 1e-15 * abs(merged.values)))
        return Coefficients(rows[is_kept], machines[is_kept], np.copysign(sizes, values)[is_kept])


def merged_weights(first: Indices, row_weights: Floats) -> Floats:
    return np.bincount(first + 1, row_weights, first.size + 1)[1:].astype(np.float64, copy=False)


def variance(X: Matrix, weights: Floats, threads: int) -> float:
    """The variance of all entries of X, with a weight for each row."""
    count = weights.sum() * X.shape[1]
    if sp.issparse(X):
        entry_weights = weights.repeat(np.diff(X.indptr))
        mean = (entry_weights * X.data).sum() / count
        return float((entry_weights * (X.data - mean) ** 2).sum() + (count - entry_weights.sum()) * mean**2) / count
    if isinstance(X, RemoteRows):
        parts = [part for own in X.on_each(_moments, X.pieces, X.split(weights)) for part in own]
    else:
        parts = _moments(X, weights, threads)
    mean = parts[0][1] + sum(size * (own - parts[0][1]) for size, own, _ in parts) / count
    return float(sum(squares + size * (own - mean) * (own - mean) for size, own, squares in parts) / count)


def _moments(X: Floats, weights: Floats, threads: int = 1) -> list[tuple[float, float, float]]:
    """The weight, the mean and the sum of squares about it, for each range of the rows that have weight."""
    rows = weights.nonzero()[0]

    def moments(span: slice) -> tuple[float, float, float]:
        part, own = X.take(rows[span], axis=0), weights[rows[span]]
        origin = float(part[0, 0])
        part -= origin
        size = float(own.sum()) * X.shape[1]
        mean = float(np.einsum("ij,i->", part, own)) / size
        part -= mean
        return size, origin + mean, float((np.einsum("ij,ij->i", part, part) * own).sum())

    return each(moments, row_ranges(rows.size, X.shape[1]), threads)
