"""What the caller decides about a run, and how a run learns that it must end."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from margent.kernels.device import Device, require_device
from margent.solver.problem import OUT_OF_STEPS, OUT_OF_TIME, RUNNING

UNLIMITED = 2**62


class Cancelled(Exception):
    """Another thread of the same fit has failed or was interrupted."""


@dataclass
class Control:
    """One fit's limits, shared by all its threads."""

    memory: int = 200 * 2**20  # bytes of kernel values
    threads: int = 1
    shrinking: bool = True
    most_steps: int = UNLIMITED  # for each problem
    deadline: float = math.inf  # on the monotonic clock
    on_progress: Callable[[float], None] | None = None  # is told the share that is done
    device_name: str = "cpu"
    cancellation: threading.Event = field(default_factory=threading.Event)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another machine, which has its own clock and gives each task one thread."""
        return _elsewhere, (
            self.memory,
            self.shrinking,
            self.most_steps,
            self.deadline - time.monotonic(),
            self.device_name,
        )

    @property
    def device(self) -> Device | None:
        return require_device(self.device_name)

    def cancel(self) -> None:
        self.cancellation.set()

    def status_after(self, steps: int) -> int:
        """RUNNING, or the limit that has been reached."""
        return OUT_OF_TIME if self.is_out_of_time() else OUT_OF_STEPS if steps >= self.most_steps else RUNNING

    def is_out_of_time(self) -> bool:
        if self.cancellation.is_set():
            raise Cancelled
        return time.monotonic() > self.deadline


def _elsewhere(memory: int, shrinking: bool, most_steps: int, seconds: float, device_name: str) -> Control:
    return Control(memory, 1, shrinking, most_steps, time.monotonic() + seconds, device_name=device_name)
