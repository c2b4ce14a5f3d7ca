"""Weighted sums of kernel values between new rows and fixed vectors: what a fitted machine computes."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.array_gram import ArrayMatrix, dense_layout, uploaded
from margent.kernels.callable_gram import length, strips
from margent.kernels.device import Device
from margent.kernels.encoding import Encoding
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix, row_ranges
from margent.kernels.sweep import Weights
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled
from margent.runtime.threads import each
from margent.simd.functions import scalar_fma

_FEW_ROWS = 12  # up to here, the vectors fill the lanes and the new rows stream past them
_OPERATIONS_FOR_FLOAT32 = 2e6
_SAFETY = 32  # on a root sum of squares; up to 1024 vectors, the bound is then the plain worst case


class RoughSums(NamedTuple):
    """`sums[i, m]` is within `row_doubt[i] * output_doubt[m]` of the truth."""

    sums: Floats
    row_doubt: Floats
    output_doubt: Floats


@compiled
def _weigh(K: NDArray, weights: Weights, sums: NDArray) -> None:
    """sums += K @ weights, in the very order and rounding of a sweep."""
    for i in range(K.shape[0]):
        for j in range(K.shape[1]):
            for k in range(weights.starts[j], weights.starts[j + 1]):
                sums[i, weights.outputs[k]] = scalar_fma(K[i, j], weights.values[k], sums[i, weights.outputs[k]])


class Expansion:
    """K(X, vectors) @ weights. Each vector is evaluated once, however many outputs it serves.

    For a precomputed kernel, `vectors` are the columns to read.
    """

    def __init__(
        self, kernel: Kernel, vectors: Any, weights: Weights, outputs: int, device: Device | None = None
    ) -> None:
        self._kernel, self._vectors, self._weights, self._outputs = kernel, vectors, weights, outputs
        self._cols, self._device, self._uploads = np.arange(length(vectors)), device, dict[type, tuple[Any, Floats]]()

    def sums(self, X: Any, threads: int) -> Floats:
        """In float64."""
        count, function = length(X), self._kernel.function
        if self._cols.size and self._kernel.has_coordinates and count > _FEW_ROWS:
            return self._sweep(*self._exact, X, threads)[0]
        sums = np.zeros((count, self._outputs))
        if not self._cols.size:
            return sums
        if callable(function):
            for strip, K in strips(function, X, np.arange(count), self._vectors):
                _weigh(K, self._weights, sums[strip])
        elif function == "precomputed":
            spans = row_ranges(count, self._cols.size)
            each(lambda span: _weigh(X[span].take(self._vectors, axis=1), self._weights, sums[span]), spans, threads)
        else:
            (encoding, vectors), K = self._exact, np.empty((count, self._cols.size))
            matrix = encoding.tiles(vectors, encoding.points(X, threads), threads)
            matrix.transposed_block(self._cols, np.arange(count), K)
            _weigh(K, self._weights, sums)
        return sums

    def rough_sums(self, X: Any, threads: int) -> RoughSums | None:
        """In float32, where that is worth while."""
        operations = length(X) * self._cols.size
        if not (operations and self._kernel.has_coordinates and length(X) > _FEW_ROWS):
            return None
        if operations * (self._layout.entries_per_row + 8) < _OPERATIONS_FOR_FLOAT32 or self._rough is None:
            return None
        encoding, vectors, output_doubt = self._rough
        sums, points = self._sweep(encoding, vectors, X, threads)
        if not np.isfinite(sums).all():  # one term that overflows says nothing of the sum's sign
            sums[~np.isfinite(sums).all(axis=1)] = np.nan
        return RoughSums(sums, encoding.rounding(points.norms).of_row, output_doubt)

    def _sweep(self, encoding: Encoding, vectors: Points, X: Matrix, threads: int) -> tuple[Floats, Points]:
        points, weights = encoding.points(X, threads), self._weights
        device = self._device if self._layout_on_device else None
        if device and X.shape[0] * self._cols.size * encoding.cost >= device.least_operations:
            if encoding.dtype not in self._uploads:
                dense = sp.csr_array(weights[::-1], shape=(self._cols.size, self._outputs)).toarray()
                self._uploads[encoding.dtype] = uploaded(vectors, device), dense
            table, coefs = self._uploads[encoding.dtype]
            on_device = ArrayMatrix(encoding.formula, uploaded(points, device), table, device)
            return on_device.product(np.arange(X.shape[0]), self._cols, coefs), points
        if self._outputs == 1 and weights.values.size == self._cols.size:
            weights = Weights.single(weights.values)
        matrix = encoding.tiles(points, vectors, threads)
        return matrix.product(np.arange(X.shape[0]), self._cols, weights, self._outputs), points

    @cached_property
    def densifies(self) -> bool:
        """Whether new rows are made dense, however they come."""
        return bool(self._cols.size and self._kernel.has_coordinates and not self._layout.is_sparse)

    @cached_property
    def _layout_on_host(self) -> Layout:
        return Layout.choose(self._vectors, self._cols, self._kernel.is_radial)

    @cached_property
    def _layout_on_device(self) -> Layout | None:
        return self._device and dense_layout(self._layout_on_host, self._vectors, self._device, self._outputs)

    @property
    def _layout(self) -> Layout:
        return self._layout_on_device or self._layout_on_host

    @cached_property
    def _exact(self) -> tuple[Encoding, Points]:
        return Encoding.of(self._kernel, self._layout, self._vectors, np.float64, 1, bool(self._layout_on_device))

    @cached_property
    def _rough(self) -> tuple[Encoding, Points, Floats] | None:
        encoding, points = Encoding.of(
            self._kernel, self._layout, self._vectors, np.float32, 1, bool(self._layout_on_device)
        )
        rounding, weights = encoding.rounding(points.norms), self._weights
        if not encoding.accepts(points.norms, self._cols):
            return None
        sizes = abs(weights.values) * rounding.of_col.repeat(np.diff(weights.starts))
        plain, squares = (np.bincount(weights.outputs, sizes**power, self._outputs) for power in (1, 2))
        return encoding, points, np.minimum(2 * plain, _SAFETY * np.sqrt(squares))
