"""What both kinds of coordinate descent do between passes: shuffle, shrink, and carry on with momentum.

Each pass starts from the last one's result plus a share of the move that led there, as in Nesterov's method. On
ill-conditioned data that takes about the square root of the passes. The share starts again from zero when a pass
turns against the move (O'Donoghue and Candès, 2015).
"""

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import internal

_PASSES_BEFORE_WAKING = 16
_PLAIN_PASSES = 8  # before any momentum: well-scaled data needs little more

_STATE = np.dtype(
    [
        ("tol", "f8"),
        ("awake", "i8"),  # a pass covers this many of the first coordinates in the order
        ("visited", "i8"),  # in this pass
        ("visits", "i8"),  # in all
        ("passes", "i8"),
        ("streak", "i8"),  # of passes that went on the same way
        ("seed", "u8"),
        ("momentum", "f8"),
        ("agreement", "f8"),  # of this pass's own steps with its momentum
        ("worst", "f8"),  # the largest violation that this pass has met
        ("violation", "f8"),  # of the last pass
    ]
)


def before_first_pass(tol: float, coordinates: int) -> NDArray:
    """An array of one record."""
    return np.array([(tol, coordinates, 0, 0, 0, -_PLAIN_PASSES, 0, 0, 0, 0, np.inf)], _STATE)


@internal
def shuffle(order: NDArray, state: np.record) -> None:
    for k in range(state.awake - 1, 0, -1):
        state.seed = state.seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state.seed >> np.uint64(32)) * np.uint64(k + 1) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


@internal
def extrapolate(now: NDArray, earlier: NDArray, momentum: float) -> None:
    for k in range(now.size):
        value = now[k]
        now[k], earlier[k] = value + momentum * (value - earlier[k]), value


@internal
def end_pass(order: NDArray, slack: NDArray, state: np.record) -> bool:
    """Returns whether `tol` is met. Coordinates whose `slack` exceeds twice the violation go to sleep."""
    state.violation, state.passes, state.visited = state.worst, state.passes + 1, 0
    is_solved, near = state.violation <= state.tol and state.awake == order.size, 0
    for k in range(state.awake):
        is_near = slack[order[k]] <= 2 * state.violation
        order[k], order[near] = order[near], order[k]
        near += is_near
    stays_shrunk = near > 0 and state.violation > state.tol and state.passes % _PASSES_BEFORE_WAKING != 0
    state.awake = near if stays_shrunk else order.size
    state.streak = 0 if state.momentum and state.agreement < 0 else state.streak + 1
    state.momentum, state.agreement, state.worst = max(state.streak, 0) / (abs(state.streak) + 3), 0.0, 0.0
    return is_solved
