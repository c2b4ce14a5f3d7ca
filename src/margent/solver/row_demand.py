"""Which kernel rows to compute next: those of the variables that violate most and have none yet."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels.row_source import MAX_BATCH
from margent.runtime.compile import inlined, internal
from margent.simd.functions import fma, maximum
from margent.simd.vector import lanes, largest, load, splat
from margent.solver.optimality import midpoint
from margent.solver.smo import STEP, set_masks
from margent.solver.workspace import GRADIENT, READY_MASKS, WAITING_MASKS, Workspace

_GROWTH = 0.4  # a batch may add this share to the rows at hand
_AIM = 0.25  # how far to reduce the violation before looking at the waiting variables again


@internal
def _strongest(work: Workspace, mask: int, sign: float) -> float:
    """The largest `sign * gradient` under a mask."""
    state, table = work.state[0], work.lanes
    best = splat(table, -np.inf, STEP)
    for k in range(0, state.active, lanes(table, STEP)):
        g = load(table, GRADIENT * state.stride + k, STEP)
        best = maximum(fma(g, sign, load(table, mask * state.stride + k, STEP)), best)
    return largest(best)


@internal
def _replace_least(scores: NDArray, items: NDArray, size: int, score: float, item: int) -> None:
    """Put an item in place of the root of a min-heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        scores[at], items[at], at = scores[child], items[child], child
    scores[at], items[at] = score, item


@inlined
def _want_side(work: Workspace, mask: int, sign: float, level: float, fewest: int, most: int) -> None:
    """Want the waiting variables beyond the level, or the nearest to it where they are too few."""
    state, heap = work.state[0], work.spare
    gradients, masks = work.lanes[GRADIENT * state.stride :], work.lanes[mask * state.stride :]
    chosen, beyond = work.wanted[0, state.wanted :], 0
    for k in range(state.active):
        beyond += sign * gradients[k] + masks[k] > sign * level
    size = min(max(beyond, fewest), most)
    for k in range(size):
        heap[k] = -np.inf
    for k in range(state.active):
        score = sign * gradients[k] + masks[k]
        if score > heap[0]:
            _replace_least(heap, chosen, size, score, k)
    for k in range(size):
        if heap[k] > -np.inf:
            position = chosen[k]
            work.wanted[0, state.wanted], work.wanted[1, state.wanted] = position, work.variables[position].row
            state.wanted += 1
            for side in range(2):
                work.lanes[
                    (WAITING_MASKS + 2 * work.variables[position].group + side) * state.stride + position
                ] = -np.inf


@internal
def want_rows(work: Workspace, batch: int) -> float:
    """List the next rows in `work.wanted`, set the aim for the steps after them, and return the violation."""
    state, violation = work.state[0], 0.0
    most = min(max(batch, int(_GROWTH * state.filled)), MAX_BATCH) // (2 * state.groups)
    for group in range(state.groups):
        ready, waiting = READY_MASKS + 2 * group, WAITING_MASKS + 2 * group
        ready_top, ready_bottom = _strongest(work, ready, 1.0), -_strongest(work, ready + 1, -1.0)
        top = max(ready_top, _strongest(work, waiting, 1.0))
        bottom = min(ready_bottom, -_strongest(work, waiting + 1, -1.0))
        violation = max(violation, top - bottom)
        if top - bottom > state.goal and (top > ready_top or bottom < ready_bottom):
            level = midpoint(ready_top, ready_bottom) if ready_top - ready_bottom > -np.inf else midpoint(top, bottom)
            for side in range(2):
                _want_side(work, waiting + side, 1.0 - 2 * side, level, min(max(1, batch // 4), most), max(1, most))
    state.aim = max(state.goal, _AIM * violation)
    return violation


@internal
def accept_rows(work: Workspace) -> None:
    """Take in the wanted rows, which have been written after the store's last in the original order."""
    state = work.state[0]
    for k in range(state.wanted):
        state.filled += 1
        row = work.store[state.filled * state.stride :]
        if state.is_permuted:
            for position in range(state.size):
                work.spare[position] = row[np.uint32(work.variables[position].origin)]
            for position in range(state.size):
                row[position] = work.spare[position]
        for position in range(state.size, state.stride):
            row[position] = 0
        work.slot[work.wanted[0, k]] = state.filled
        set_masks(work, work.wanted[0, k], READY_MASKS)
    state.wanted = 0
