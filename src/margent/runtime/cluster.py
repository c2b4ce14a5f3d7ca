"""Spread independent work over a Dask cluster, when joblib is set to use one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_WORKER = 3  # each task sets up for itself, so there should be few; but their lengths differ


def is_cluster_active() -> bool:
    return type(joblib.parallel.get_active_backend()[0]).__name__ == "DaskDistributedBackend"


def spread(function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
    """`function(items)`, in consecutive parts on the workers."""
    count = min(len(items), _TASKS_PER_WORKER * joblib.effective_n_jobs(-1))
    parts = (items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count))
    return [
        result for part in joblib.Parallel(-1, batch_size=1)(map(joblib.delayed(function), parts)) for result in part
    ]
