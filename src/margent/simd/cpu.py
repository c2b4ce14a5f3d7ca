"""The vector registers of the CPU that Numba compiles for."""

import platform

from llvmlite.binding import get_host_cpu_features
from numba import config


def _registers() -> tuple[int, int]:
    features = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 64, 32
    if "+avx" in enabled:
        return 32, 16
    return 16, 32 if platform.machine().lower() in ("arm64", "aarch64") else 16


REGISTER_BYTES, REGISTER_COUNT = _registers()
