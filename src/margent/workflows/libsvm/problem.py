"""The rows of a LIBSVM data file."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from margent.formats.files import MOST_CLASSES, PathLike
from margent.formats.libsvm_data import WIDTH, blocks_of, joined
from margent.kernels.gram import Floats, Indices
from margent.kernels.sparse_rows import with_columns

_ALWAYS_DENSIFIED = 100 * 2**20  # values


class Problem(NamedTuple):
    y: Floats
    matrix: sp.csr_array  # by feature index
    largest_index: int

    @classmethod
    def read(cls, path: PathLike) -> "Problem":
        rows = joined(path, blocks_of(path))
        return cls(rows.numbers(path).ravel(), rows.matrix, rows.largest_index)

    def take(self, rows: Indices) -> "Problem":
        return Problem(self.y[rows], self.matrix[rows], self.largest_index)

    def classes(self) -> tuple[list[int], Indices]:
        """The labels in order of first appearance, except that +1 comes before -1; and each row's number."""
        advice = "For regression, use -s 3 or -s 4."
        if (self.y % 1).any() or abs(self.y).max() >= WIDTH:
            raise ValueError(f"Class labels must be integers. {advice}")
        labels = list(dict.fromkeys(self.y.astype(int).tolist()))
        if len(labels) > MOST_CLASSES:
            raise ValueError(f"There are {len(labels):,} classes; the most is {MOST_CLASSES:,}. {advice}")
        labels = [1, -1] if labels == [-1, 1] else labels
        order = np.argsort(labels)
        return labels, order[np.searchsorted(labels, self.y, sorter=order)]


def serials_of(matrix: sp.csr_array) -> Indices:
    """The serial number that each row of a precomputed kernel has as its feature 0."""
    serials = with_columns(matrix, np.zeros(1, np.intp)).toarray().ravel()
    if ((serials < 1) | (serials % 1 != 0) | (serials >= WIDTH)).any():
        raise ValueError(
            "A precomputed kernel's rows must start with 0:serial, where the serial is a whole number from 1 up."
        )
    return serials.astype(np.intp)


def kernel_values(matrix: sp.csr_array, serials: Indices) -> Floats:
    """The columns of a precomputed kernel that some rows' serial numbers name."""
    if matrix.shape[0] * serials.size > 100 * matrix.nnz + _ALWAYS_DENSIFIED:
        raise ValueError("The file does not hold a precomputed kernel: most of its values are missing.")
    columns, order = np.unique(serials, return_inverse=True)
    return with_columns(matrix, columns).toarray().take(order, axis=1)
