"""Where array code runs: on a GPU through CuPy, or on the host through NumPy, which is how it is tested."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Device(NamedTuple):
    xp: ModuleType
    to_host: Callable[[Any], NDArray]
    free_bytes: Callable[[], int]
    least_operations: float = 2e9  # a smaller job is quicker on the host than on the way here


def require_device(name: str) -> Device | None:
    """None stands for the CPU's own tiles."""
    if name == "cpu":
        return None
    found = _cuda()
    if isinstance(found, str):
        raise ValueError(f"device='cuda' cannot be used: {found}")
    return found


def device_if_present(name: str) -> Device | None:
    found = None if name == "cpu" else _cuda()
    return None if isinstance(found, str) else found


@cache
def _cuda() -> Device | str:
    try:
        import cupy
    except ImportError:
        return "CuPy is missing. Install margent with its `cuda` extra, or the CuPy package for your CUDA version."
    try:
        cupy.cuda.runtime.memGetInfo()
    except RuntimeError as error:
        return f"CuPy finds no GPU ({error}). Install an NVIDIA driver, on a machine that has one."

    def free_bytes() -> int:
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    return Device(cupy, cupy.asnumpy, free_bytes)


def on_host(array: Any) -> Any:
    """A CuPy array or sparse matrix as its NumPy or SciPy twin, and anything else as it is."""
    return array.get() if type(array).__module__.startswith("cupy") else array
