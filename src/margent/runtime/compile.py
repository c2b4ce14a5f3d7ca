"""How margent's functions are compiled and cached.

Compiled code never allocates: callers pass every buffer. That lets it run without reference counting,
which halves its compile time, and without the GIL.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
_LAYERS = ("runtime", "simd", "kernels", "solver", "machines")


@cache
def _digest(layer: str) -> str:
    """A hash of every source that code in this layer can call."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for below in _LAYERS[: _LAYERS.index(layer) + 1]:
        for source in sorted((package / below).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


def compiled(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba names the cache file after the function, and would not notice a changed callee in another file.
    function.__qualname__ += "_" + _digest(function.__module__.split(".")[1])
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return njit(**_OPTIONS)(function)


def internal(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Like `internal`, for a function with one caller. LLVM would otherwise optimise it twice."""
    return njit(inline="always", **_OPTIONS)(function)


def read_only(array: NDArray) -> NDArray:
    """A view through which nothing can be written. Users' arrays, writable or not, then need one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view
