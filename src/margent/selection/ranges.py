"""Where to start looking, from the data's own distances."""

from typing import Any

import numpy as np

from margent.kernels.callable_gram import take, values
from margent.kernels.cpu_gram import coordinate_gram
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.selection.strategy import Axis

_SAMPLE_ROWS = 128
_SCOUT_UP_TO = 10_000  # rows; on more, narrow kernels are dear, and the slope toward them shows


def _sample(rows: Indices) -> Indices:
    return rows[np.unique((np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1 * rows.size).astype(np.intp))]


def _kernel_values(kernel: Kernel, X: Any, rows: Indices) -> Floats:
    if callable(kernel.function):
        return values(kernel.function, take(X, rows), take(X, rows))
    if kernel.function == "precomputed":
        return X[np.ix_(rows, rows)]
    X, rows, K = X[rows], np.arange(rows.size), np.empty((rows.size, rows.size))
    layout = Layout.choose(X, rows, kernel.is_radial or kernel.function == "linear")
    coordinate_gram(kernel, layout, X, rows, 1, rough=False).block(rows, rows, K)
    return K


def _typical(distances: Floats, quantile: float = 0.5) -> float:
    """A quantile among rows that differ, to the nearest power of two."""
    distances = distances[distances > 1e-12 * distances.max()]
    return float(2 ** np.round(np.log2(np.quantile(distances, quantile)))) if distances.size else 1.0


def _squared_distances(K: Floats) -> Floats:
    return K.diagonal()[:, None] + K.diagonal() - 2 * K


def gamma_axis(kernel: Kernel, X: Any, rows: Indices) -> Axis:
    rows, is_small = _sample(rows), rows.size <= _SCOUT_UP_TO
    if kernel.function == "laplacian":
        size = float(abs(X[rows]).sum()) / rows.size or 1.0  # with gamma = 1 / size, K cannot underflow
        distances = -np.log(np.maximum(_kernel_values(Kernel("laplacian", 1 / size), X, rows), 1e-300)) * size
    elif kernel.is_radial:
        distances = _squared_distances(_kernel_values(Kernel("linear"), X, rows))
    else:
        distances = np.asarray((X[rows] * X[rows]).sum(axis=1))
    typical = _typical(distances)
    if not kernel.is_radial:
        return Axis("gamma", None, 1 / typical, (-2, 0), (-12, 12))
    # In few dimensions, near rows are far nearer than typical ones, and fine structure may hide between them.
    scouts = [position for position in (4, 6, 8) if is_small and 2**position <= 4 * typical / _typical(distances, 0.01)]
    return Axis("gamma", None, 1 / typical, (0, 2), (-12, 14), scouts=scouts)


def cost_axis(kernel: Kernel, X: Any, rows: Indices, spread: float) -> Axis:
    """`spread` is that of the targets."""
    has_own_scale = kernel.function in ("linear", "precomputed") or callable(kernel.function)
    size = _typical(_squared_distances(_kernel_values(kernel, X, _sample(rows)))) if has_own_scale else 1.0
    return Axis("C", None, _typical(np.array([spread])) / size, (0, 2, 4), (-10, 14))


def epsilon_axis(spread: float) -> Axis:
    return Axis("epsilon", None, _typical(np.array([spread])), (-3,), (-11, -1), smoother=1)
