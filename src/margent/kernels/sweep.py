"""Blocks and products of a kernel matrix, panel by panel, shared among threads."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.tiles import CHUNK, Formula, Points, Scratch, evaluate, pack, unpack
from margent.runtime.compile import compiled
from margent.runtime.threads import offered
from margent.simd.atomic import fetch, fetch_add
from margent.simd.functions import fma
from margent.simd.register_tile import PANEL
from margent.simd.vector import add_scaled, aligned, lane_count, lanes, load, splat, store_first

_OPERATIONS_PER_THREAD = 6e6  # less is over before a helper wakes
_OPERATIONS_PER_CALL = 4e9  # then the lead returns to Python, which can hear Ctrl-C
_NEXT_PANEL, _ROWS_DONE = 0, 8  # a cache line apart
_NO_INDICES, _NO_FLOATS, _NO_SUMS = np.empty(0, np.intp), np.empty(0), np.empty((0, 0))


class Weights(NamedTuple):
    """Coefficients for several outputs: a CSR matrix with a row per column of the kernel matrix."""

    starts: NDArray[np.intp]  # empty for a single output, which has one value per column
    outputs: NDArray[np.intp]
    values: NDArray[np.float64]

    @classmethod
    def single(cls, values: NDArray[np.float64]) -> "Weights":
        return cls(_NO_INDICES, _NO_INDICES, values)

    @classmethod
    def of_matrix(cls, matrix: NDArray[np.float64]) -> "Weights":
        cols, outputs = matrix.nonzero()
        return cls(cols.searchsorted(np.arange(len(matrix) + 1)), outputs.copy(), matrix[cols, outputs])


class Job(NamedTuple):
    """Part k pairs `rows[row_starts[k]:row_starts[k + 1]]` with the like slice of `cols`.

    A block writes the values of `cols[j]` into `block`, from `offsets[j]` on. A product, which has no
    offsets, fills `sums`: one row for each of `rows`, one column for each output.
    """

    rows: NDArray[np.intp]
    cols: NDArray[np.intp]
    row_starts: NDArray[np.intp]
    col_starts: NDArray[np.intp]
    block: NDArray
    offsets: NDArray[np.intp]
    weights: Weights
    sums: NDArray[np.float64]


@compiled
def sweep(
    formula: Formula,
    left: Points,
    right: Points,
    job: Job,
    scratch: Scratch,
    sums: NDArray,
    tickets: NDArray,
    limit: int | np.intp,
) -> bool:
    """Claim and work through panels. With a `limit`, return False after that many entries, or True once all is done."""
    values, weights, width = scratch.values, job.weights, lanes(scratch.values, PANEL)
    outputs, part, panels_before, entries = job.sums.shape[1], 0, 0, 0
    while limit == 0 or entries < limit:
        ticket = fetch_add(tickets, _NEXT_PANEL, 1)
        while part + 1 < job.row_starts.size:
            panels = (job.row_starts[part + 1] - job.row_starts[part] + width - 1) // width
            if ticket < panels_before + panels:
                break
            part, panels_before = part + 1, panels_before + panels
        else:
            while limit and fetch(tickets, _ROWS_DONE) < job.rows.size:
                pass  # a helper is on its last panel
            return True
        first = job.row_starts[part] + (ticket - panels_before) * width
        rows, last_col = job.rows[first : min(first + width, job.row_starts[part + 1])], job.col_starts[part + 1]
        pack(formula.measure, left, rows, scratch)
        for k in range(outputs * width):
            sums[k] = 0
        total = splat(values, 0, PANEL)
        for start in range(job.col_starts[part], last_col, CHUNK):
            stop = min(start + CHUNK, last_col)
            evaluate(formula, left, rows, right, job.cols[start:stop], scratch)
            if job.offsets.size:
                for j in range(start, stop):
                    store_first(job.block, job.offsets[j] + first, load(values, (j - start) * width, PANEL), rows.size)
            elif weights.starts.size:
                for j in range(start, stop):
                    column = load(values, (j - start) * width, PANEL)
                    for k in range(np.uint64(weights.starts[j]), np.uint64(weights.starts[j + 1])):
                        add_scaled(sums, weights.outputs[k] * width, column, weights.values[k])
            else:
                for j in range(start, stop):
                    total = fma(load(values, (j - start) * width, PANEL), weights.values[np.uint64(j)], total)
                if values.itemsize == 4 or stop == last_col:  # float32 sums stay short
                    add_scaled(sums, 0, total, 1.0)
                    total = splat(values, 0, PANEL)
        unpack(left, rows, scratch)
        for lane in range(rows.size * (outputs > 0)):
            for output in range(outputs):
                job.sums[first + lane, output] = sums[output * width + lane]
        entries += width * (last_col - job.col_starts[part])
        scratch.entries[0] += rows.size * (last_col - job.col_starts[part])
        fetch_add(tickets, _ROWS_DONE, rows.size)
    return False


class Tiles:
    """The kernel matrix between two sets of points, on `threads` threads."""

    def __init__(self, formula: Formula, left: Points, right: Points, features: int, cost: float, threads: int) -> None:
        self.formula, self.left, self.right = formula, left, right
        self._features, self._cost, self.threads = features, cost, threads
        self._scratches: dict[int, Scratch] = {}

    @property
    def scratch(self) -> Scratch:
        """The calling thread's buffers."""
        thread = threading.get_ident()
        if thread not in self._scratches:
            self._scratches[thread] = Scratch.for_panels(self.left, self._features)
        return self._scratches[thread]

    def with_formula(self, formula: Formula) -> "Tiles":
        return Tiles(formula, self.left, self.right, self._features, self._cost, self.threads)

    def transposed_block(self, rows: NDArray[np.intp], cols: NDArray[np.intp], out: NDArray) -> None:
        """`out[j, i]` = K(left[rows[i]], right[cols[j]])."""
        if cols.size:
            offsets = np.arange(0, out.size, out.shape[1])
            starts = np.array((0, rows.size)), np.array((0, cols.size))
            self._run(Job(rows, cols, *starts, out.reshape(-1), offsets, Weights.single(_NO_FLOATS), _NO_SUMS))

    def product(
        self,
        rows: NDArray[np.intp],
        cols: NDArray[np.intp],
        weights: Weights,
        outputs: int = 1,
        starts: tuple[NDArray[np.intp], NDArray[np.intp]] | None = None,
    ) -> NDArray[np.float64]:
        sums = np.empty((rows.size, outputs))
        starts = starts or (np.array((0, rows.size)), np.array((0, cols.size)))
        self._run(Job(rows, cols, *starts, self.left.norms[:0], _NO_INDICES, weights, sums))
        return sums

    def times(self, rows: NDArray[np.intp], cols: NDArray[np.intp], coefs: NDArray[np.float64]) -> NDArray[np.float64]:
        """The product with a vector or a dense matrix."""
        if coefs.ndim == 2:
            return self.product(rows, cols, Weights.of_matrix(coefs), coefs.shape[1])
        return self.product(rows, cols, Weights.single(coefs)).ravel()

    def _run(self, job: Job) -> None:
        tickets = np.zeros(2 * _ROWS_DONE, np.int64)
        sum_count = job.sums.shape[1] * lane_count(job.block.dtype, PANEL)

        def work(limit: int = 0) -> bool:
            sums = aligned(sum_count, np.float64)
            return sweep(self.formula, self.left, self.right, job, self.scratch, sums, tickets, limit)

        operations = job.rows.size * (job.cols.size / (job.col_starts.size - 1) + 8) * self._cost
        if operations < _OPERATIONS_PER_THREAD:
            work()
            return
        with offered(work, self.threads, int(operations / _OPERATIONS_PER_THREAD)):
            try:
                while not work(int(_OPERATIONS_PER_CALL / self._cost) + 1):
                    pass
            finally:
                tickets[_NEXT_PANEL] = job.rows.size  # after Ctrl-C, nothing is left for the helpers
