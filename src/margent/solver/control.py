"""What the caller decides about a run, and how a run learns that it must end."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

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
    _is_cancelled: bool = field(default=False, init=False)

    def cancel(self) -> None:
        self._is_cancelled = True

    def is_out_of_time(self) -> bool:
        if self._is_cancelled:
            raise Cancelled
        return time.monotonic() > self.deadline
