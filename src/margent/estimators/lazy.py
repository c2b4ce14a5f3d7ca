"""Answers for a Dask array are a Dask array."""

import functools
from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar, cast

import numpy as np

from margent.kernels.cluster_gram import is_dask_array

Method = TypeVar("Method", bound=Callable[..., Any])


def _answer(block: np.ndarray, estimator: Any, name: str, nothing: np.ndarray) -> np.ndarray:
    return getattr(estimator, name)(block) if len(block) else nothing


def lazy_on_dask(method: Method) -> Method:
    @functools.wraps(method)
    def dispatch(self: Any, X: Any) -> Any:
        if not is_dask_array(X):
            return method(self, X)
        import dask

        if X.ndim != 2:
            raise ValueError(f"X must have two dimensions; got shape {X.shape}.")
        nothing, estimator = method(self, np.zeros((1, X.shape[1])))[:0], copy(self)
        estimator.n_jobs = 1  # Dask runs a block on each core
        X, extra = X.rechunk({1: -1}), (dask.delayed(estimator, traverse=False), method.__name__, nothing)
        shape = {"drop_axis": 1} if nothing.ndim == 1 else {"chunks": (X.chunks[0], nothing.shape[1:])}
        return X.map_blocks(_answer, *extra, dtype=nothing.dtype, meta=nothing, **shape)

    return cast(Method, dispatch)
