"""The memory in which one thread works on a set of variables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.row_source import MAX_BATCH
from margent.simd.vector import aligned
from margent.solver.problem import VARIABLE

PADDING = 64  # rows of `lanes` and `store` are padded to this many entries: whole vectors on any CPU

# The rows of `lanes`. A mask is 0 where a variable may move and -inf elsewhere. There are four of each kind,
# at 2 * group + side, where side 0 rises and side 1 falls.
GRADIENT, CURVATURE, POSITION, READY_MASKS, WAITING_MASKS, LANE_ROWS = 0, 1, 2, 3, 7, 11

STATE = np.dtype(
    [
        ("size", "i8"),
        ("last_problem", "i8"),  # whose kernel rows are still in the store
        ("stride", "i8"),
        ("active", "i8"),  # the steps look at this many positions
        ("groups", "i8"),
        ("filled", "i8"),  # kernel rows in the store
        ("wanted", "i8"),  # kernel rows being computed
        ("filled_at_steps", "i8"),  # when the steps last reached their aim
        ("is_permuted", "i8"),
        ("goal", "f8"),
        ("aim", "f8"),  # the goal among the rows that are at hand
        ("steps", "i8"),
        ("steps_at_refresh", "i8"),
        ("first_step", "i8"),
        ("steps_at_halving", "i8"),  # of the violation
        ("violation_to_halve", "f8"),
        ("effort", "f8"),  # lanes visited
        ("effort_at_refresh", "f8"),
    ],
    align=True,
)


class Workspace(NamedTuple):
    """Variables by *position*, with the kernel rows of some. Shrinking permutes the positions."""

    state: NDArray
    variables: NDArray  # with one to spare, for swapping
    settled: NDArray[np.float64]  # each beta when `variables`' gradients were last brought up to date
    slot: NDArray[np.intp]  # each variable's row of `store`; 0 while it has none
    rows: NDArray[np.intp]  # of the kernel matrix, in the original order
    lanes: NDArray
    store: NDArray  # its first row is zeros
    wanted: NDArray[np.intp]  # positions, then their rows of the kernel matrix
    spare: NDArray[np.float64]
    extremes: NDArray[np.float64]

    @classmethod
    def with_room(cls, size: int, entries: int, dtype: np.dtype) -> "Workspace":
        """Room for `size` variables and `entries` kernel values. Pages that are never touched cost nothing."""
        stride = size + 2 * PADDING
        return cls(
            np.zeros(1, STATE),
            np.empty(size + 1, VARIABLE),
            np.empty(size),
            np.empty(size, np.intp),
            np.empty(size, np.intp),
            aligned(LANE_ROWS * stride, dtype),
            aligned(entries, dtype),
            np.empty((2, MAX_BATCH), np.intp),
            aligned(stride + MAX_BATCH, np.float64),
            np.empty((2, 2)),
        )


def entries_for(size: int) -> int:
    """The store in which that many variables can never run out of room."""
    return (size + 1) * (size + 2 * PADDING)
