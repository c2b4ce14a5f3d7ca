"""The kernel matrix of rows that stay on a Dask cluster.

Only working sets and support vectors come to the client, which keeps them for a while. A product sends its
columns to each piece of the rows, and gets a number for each row back. Every piece is a task with its lineage,
so the scheduler rebuilds whatever a lost worker held.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.kernels.encoding import Encoding
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.kernels.row_source import MAX_BATCH
from margent.kernels.tiles import Points

_THIS_MACHINE = "127.0.0.1:0"
_PIECE_BYTES = 2**28
_MESSAGE_BYTES = 2**23  # of columns in one task
_HELD_BYTES = 2**26
_OPERATIONS_FOR_A_TRIP = 2e10  # a job that is smaller, on rows that are already here, is done here
_FETCHED_SHARE = 0.25  # of such a job's rows may still be fetched: they are next in line for a working set


def is_dask_array(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array")


class RemoteRows:
    """A float64 matrix in pieces on the workers. Indexing it fetches rows."""

    def __init__(self, client: Any, X: Any) -> None:
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
        if X.ndim != 2 or not X.size or X.dtype.kind not in "fiub" or not isinstance(X._meta, np.ndarray):
            raise ValueError(f"A Dask array must be a dense matrix of numbers with some rows; got {X!r}.")
        count = max(sum(client.nthreads().values()), math.ceil(8 * X.size / _PIECE_BYTES))
        X = X.rechunk((-(-len(X) // count), -1))
        self.client, self.shape, self._starts = client, X.shape, np.cumsum([0, *X.chunks[0]])
        parts, places = client.compute(list(X.to_delayed().ravel())), cycle(list(client.nthreads()) or [None])
        # Left to itself, the scheduler may keep every piece on the worker that made them.
        options = {"allow_other_workers": bool(client.nthreads()), "pure": False}
        self.pieces = [
            client.submit(np.ascontiguousarray, part, float, workers=next(places), **options) for part in parts
        ]
        if not all(self.on_each(lambda piece: np.isfinite(piece).all(), self.pieces)):
            raise ValueError("Input X contains NaN or infinity.")

    def __getitem__(self, rows: Indices) -> Floats:
        return (
            self.by_piece(lambda piece, own: piece[own], self.pieces, rows)
            if rows.size
            else np.empty((0, self.shape[1]))
        )

    def on_each(self, function: Callable[..., Any], *columns: list[Any]) -> list[Any]:
        return self.client.gather(self.client.map(function, *columns, pure=False))

    def by_piece(self, function: Callable[..., NDArray], pieces: list[Any], rows: Indices, *shared: Any) -> NDArray:
        """`function(piece, its rows, *shared)` for each piece that has some of `rows`, put back in their order."""
        owners = self._starts.searchsorted(rows, "right") - 1
        order, stops = owners.argsort(kind="stable"), np.bincount(owners).cumsum()
        tasks = [
            self.client.submit(function, pieces[k], (own - self._starts[k]).astype(np.int32), *shared, pure=False)
            for k, own in enumerate(np.split(rows[order], stops[:-1]))
            if own.size
        ]
        found = np.concatenate(self.client.gather(tasks))
        result = np.empty_like(found)
        result[order] = found
        return result

    def split(self, vector: NDArray) -> list[NDArray]:
        return np.split(vector, self._starts[1:-1])


@contextmanager
def remote_rows(X: Any) -> Iterator[RemoteRows]:
    """On the current client; where there is none, on a cluster of threads that lasts for the block."""
    try:
        from distributed import Client, get_client
    except ImportError:
        raise ValueError(
            "Fitting a Dask array needs dask.distributed: install margent with its `dask` extra."
        ) from None
    try:
        client, own = get_client(), None
    except ValueError:
        # Dask always starts its status servers, and by default they answer the whole network.
        local = {"dashboard_address": _THIS_MACHINE, "worker_dashboard_address": _THIS_MACHINE}
        client = own = Client(processes=False, scheduler_kwargs={"dashboard": False}, set_as_default=False, **local)
    try:
        yield RemoteRows(client, X)
    finally:
        if own is not None:
            own.close()


def _fetch(points: Points, rows: Indices) -> NDArray:
    return points.dense[rows]


def _evaluate(
    points: Points, rows: Indices, encoding: Encoding, dense: NDArray, norms: NDArray, coefs: Floats | None
) -> NDArray:
    """On a worker: its rows against the columns that were sent."""
    points = Points.of_dense(points.dense, np.require(points.norms, requirements="W"))
    matrix = encoding.tiles(points, Points.of_dense(dense, norms.copy()), 1)
    rows = rows.astype(np.intp)
    cols = np.arange(len(dense))
    if coefs is not None:
        return matrix.times(rows, cols, coefs.copy())
    K = np.empty((cols.size, rows.size), dense.dtype)
    matrix.transposed_block(rows, cols, K)
    return K.T


class _Held:
    """Rows on the client. Places are only ever added, so other threads may go on reading."""

    def __init__(self, encoding: Encoding, shape: tuple[int, int], room: int, threads: int) -> None:
        self.place, self.count = np.full(shape[0], -1, np.int32), 0
        self.dense, self.norms = np.empty((room, shape[1]), encoding.dtype), np.empty(room, encoding.dtype)
        points = Points.of_dense(self.dense, self.norms)
        self.matrix = encoding.tiles(points, points, threads)


class ClusterGram(Gram):
    def __init__(self, encoding: Encoding, X: RemoteRows, pieces: list[Any], norms: NDArray, threads: int) -> None:
        self.dtype, self.cost, self.batch = norms.dtype, encoding.cost, MAX_BATCH // 4
        self.diagonal, self.rounding = encoding.diagonal(norms), encoding.rounding(norms)
        self._encoding, self._X, self._pieces, self._norms, self._threads = encoding, X, pieces, norms, threads
        self._held, self._lock = _Held(encoding, X.shape, 0, threads), threading.Lock()

    def block(self, rows: Indices, cols: Indices, out: NDArray) -> None:
        # A few rows against very many are a search for neighbours, and no working set.
        if rows.size < self.batch // 8 and not self._is_quicker_here(cols, rows.size):
            out[:, : cols.size] = self._there(cols, rows, None).T
        else:
            held = self._hold(np.concatenate([rows, cols]))
            held.matrix.transposed_block(held.place[cols].astype(np.intp), held.place[rows].astype(np.intp), out)

    def product(self, rows: Indices, cols: Indices, coefs: Floats) -> Floats:
        if not (rows.size and cols.size):
            return np.zeros((rows.size, *coefs.shape[1:]))
        if self._is_quicker_here(rows, cols.size):
            held = self._hold(np.concatenate([rows, cols]))
            return held.matrix.times(held.place[rows].astype(np.intp), held.place[cols].astype(np.intp), coefs)
        width = max(1, _MESSAGE_BYTES // (self._X.shape[1] * self.dtype.itemsize + coefs[0].nbytes))
        return np.sum(
            [self._there(rows, cols[at : at + width], coefs[at : at + width]) for at in range(0, cols.size, width)],
            axis=0,
        )

    def _is_quicker_here(self, rows: Indices, columns: int) -> bool:
        is_small = rows.size * columns * self.cost < _OPERATIONS_FOR_A_TRIP
        return is_small and int(np.count_nonzero(self._held.place[rows] < 0)) <= _FETCHED_SHARE * rows.size

    def _there(self, rows: Indices, cols: Indices, coefs: Floats | None) -> NDArray:
        held = self._hold(cols)
        sent = self._encoding, held.dense[held.place[cols]], self._norms[cols], coefs
        return self._X.by_piece(_evaluate, self._pieces, rows, *sent)

    def _hold(self, rows: Indices) -> _Held:
        while (missing := rows[(held := self._held).place[rows] < 0]).size:
            missing = np.unique(missing)
            if min(held.count + missing.size, self._X.shape[0]) > len(held.dense):  # start afresh, with room to spare
                room = max(2 * rows.size, _HELD_BYTES // (self._X.shape[1] * self.dtype.itemsize))
                held = _Held(self._encoding, self._X.shape, min(room, self._X.shape[0]), self._threads)
                missing = np.unique(rows)
            fetched = self._X.by_piece(_fetch, self._pieces, missing)
            with self._lock:  # another thread may have fetched some meanwhile
                is_new = held.place[missing] < 0
                places = held.count + np.arange(np.count_nonzero(is_new))
                if held.count + places.size <= len(held.dense):
                    held.dense[places], held.norms[places] = fetched[is_new], self._norms[missing[is_new]]
                    held.place[missing[is_new]], held.count, self._held = places, held.count + places.size, held
                    break
        return held


def cluster_gram(kernel: Kernel, layout: Layout, X: RemoteRows, rows: Indices, threads: int, rough: bool) -> Gram:
    layout = replace(layout, is_sparse=False)

    def build(dtype: type[np.floating]) -> Gram | None:
        plain = Encoding.plain(kernel, layout, dtype)
        pieces = X.client.map(plain.points, X.pieces, threads=1, pure=False)
        norms = np.concatenate(X.on_each(lambda points: points.norms, pieces))
        encoding = plain.for_norms(norms)
        return ClusterGram(encoding, X, pieces, norms, threads) if encoding.accepts(norms, rows) else None

    return Gram.with_twin(build, rough)
