"""Choose how a fit's kernel matrix is supplied."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from margent.kernels.array_gram import array_gram, dense_layout
from margent.kernels.callable_gram import WHOLE_CALLABLE_UP_TO, CallableGram, length, values
from margent.kernels.cluster_gram import RemoteRows, cluster_gram
from margent.kernels.cpu_gram import coordinate_gram, precomputed_gram
from margent.kernels.device import Device
from margent.kernels.gram import Gram, Indices
from margent.kernels.kernel import Kernel, indefinite
from margent.kernels.layout import Layout
from margent.machines.samples import Samples
from margent.machines.schemes import Scheme

_ROWS_TO_JUDGE = 500
_FLOAT32_SLACK = 1e-7  # the values may have been computed in single precision


def gram_of(
    kernel: Kernel, samples: Samples, ignores_origin: bool, rough: bool, threads: int, device: Device | None = None
) -> tuple[Gram, Layout | None]:
    """The matrix, and the layout of its points if it has any. `rough` asks for a float32 twin."""
    X = samples.X
    if callable(kernel.function):
        if length(X) > WHOLE_CALLABLE_UP_TO:
            return CallableGram(kernel.function, X), None
        X = values(kernel.function, X, X)
    if not kernel.has_coordinates:
        return precomputed_gram(X, threads), None
    layout = Layout.choose(X, samples.rows, kernel.is_radial or (kernel.function == "linear" and ignores_origin))
    if isinstance(X, RemoteRows):
        return cluster_gram(kernel, layout, X, samples.rows, threads, rough), layout
    if device and rough and (dense := dense_layout(layout, X, device)):
        return array_gram(kernel, dense, X, samples.rows, threads, device), layout
    return coordinate_gram(kernel, layout, X, samples.rows, threads, rough), layout


def device_for(scheme: Scheme, device: Device | None) -> Device | None:
    """Small machines, however many, are left to the host."""
    features = getattr(scheme.samples.X, "shape", (0, 0))[-1]
    return device if device and float(scheme.sizes.max()) ** 2 * (features + 8) >= device.least_operations else None


def require_feature_space(kernel: Kernel, gram: Gram, rows: Indices, purpose: str) -> None:
    """Refuse an indefinite kernel. One that is given by its values is judged on a sample of the rows."""
    kernel.require_feature_space(purpose)
    if not kernel.has_coordinates:
        rows = rows[:: -(-rows.size // _ROWS_TO_JUDGE)].copy()
        K = np.empty((rows.size, rows.size))
        gram.block(rows, rows, K)
        slack = _FLOAT32_SLACK * rows.size * abs(K).max() + 1e-300
        if abs(K - K.T).max() > slack or dpotrf(K + slack * np.eye(rows.size))[1]:
            raise indefinite("callable kernel" if callable(kernel.function) else "precomputed kernel", purpose)
