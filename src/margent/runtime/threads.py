"""Helper threads for compiled code that releases the GIL.

The calling thread always works too, and never waits for a helper to *start*. Nested and concurrent use
therefore cannot deadlock, and a forked child only has to forget its parent's helpers.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")
_Offer = list[Callable[[], object]]  # one entry for each helper that may still take it up

_physical_limit = cache(joblib.cpu_count)  # reads cgroup files, which is slow


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` stands for. None means all cores, or this joblib worker's share of them."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _physical_limit()
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    share = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets it in its worker processes
    if share.isdigit():
        return max(1, min(cores, int(share)))
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else cores


def _help_forever(offers: "SimpleQueue[_Offer]") -> None:
    while True:
        _take_up(offers.get())


def _take_up(offer: _Offer) -> None:
    try:
        task = offer.pop()
    except IndexError:  # withdrawn
        return
    task()


@cache
def _team(threads: int) -> "SimpleQueue[_Offer]":
    offers: SimpleQueue[_Offer] = SimpleQueue()
    for _ in range(threads - 1):
        threading.Thread(target=_help_forever, args=(offers,), name="margent", daemon=True).start()
    return offers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)


@contextmanager
def offered(task: Callable[[], object], threads: int, helpers: int) -> Iterator[None]:
    """While the block runs, up to `helpers` idle members of a team of `threads` may each start `task`."""
    offer = [task] * min(helpers, threads - 1)
    for _ in range(len(offer)):
        _team(threads).put(offer)
    try:
        yield
    finally:
        offer.clear()


def each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    *,
    at_once: int | None = None,
    cancel: Callable[[], object] | None = None,
) -> list[Result]:
    """`[function(item) for item in items]` on up to `at_once` threads of a team.

    After an exception, Ctrl-C included, no further item starts. `cancel` tells the running ones to end; without
    it, they are waited for.
    """
    helpers = min(threads, at_once or threads, len(items)) - 1
    if helpers <= 0:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting, failures = iter(range(len(items))), list[BaseException]()
    outcomes: SimpleQueue[None] = SimpleQueue()

    def fail(failure: BaseException) -> None:
        failures.append(failure)
        if cancel:
            cancel()

    def work() -> None:
        for index in waiting:
            try:
                if not failures:
                    results[index] = function(items[index])
            except BaseException as failure:
                fail(failure)
            outcomes.put(None)

    try:
        with offered(work, threads, helpers):
            work()
        for _ in items:
            if not (failures and cancel):
                outcomes.get()
    except BaseException as interruption:
        fail(interruption)
    if failures:
        raise failures[0]
    return results
