"""Keep BLAS on one thread while margent's own threads call it. Its results then never depend on a thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS before the controller looks for it
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # a fresh one costs milliseconds


class _Limit:
    """The limit belongs to the process, so the first caller sets it and the last lifts it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._callers, self._setting = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._setting.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._setting.close()


single_threaded_blas = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.reset)
