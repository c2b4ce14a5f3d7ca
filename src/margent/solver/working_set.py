"""Optimise a set of variables whose kernel rows, computed on demand, fit in a workspace.

The steps run in the kernel's precision. A *refresh* brings the float64 gradients up to date from the stored
rows, and moves the variables that can matter to the front, where the next steps look.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.row_source import RowSource, fill_rows, is_available
from margent.runtime.compile import compiled, inlined, internal
from margent.simd.vector import add_scaled, lanes, load
from margent.solver.optimality import find_extremes, is_useful, midpoint
from margent.solver.problem import NEEDS_ROWS, OUT_OF_ROOM, OUT_OF_STEPS, RUNNING, SOLVED, STALLED
from margent.solver.row_demand import accept_rows, want_rows
from margent.solver.smo import STEP, STEP_OVERHEAD, set_masks, take_steps
from margent.solver.workspace import (
    CURVATURE,
    GRADIENT,
    LANE_ROWS,
    PADDING,
    POSITION,
    READY_MASKS,
    WAITING_MASKS,
    Workspace,
)

_EFFORT_PER_CALL = 5e8  # lanes visited: about 50 ms, after which Python can hear Ctrl-C and the clock
_LANES_PER_OPERATION = 0.08  # a kernel operation's time, in lanes visited
_SHRINK_BELOW = 0.7
_SWEEPS_TO_STALL = 100
_FLOAT32_ERROR = 1e-6  # of a kernel value, generously


class Effort(NamedTuple):
    """How the steps are paced."""

    goal: float  # the share of a problem's `tol` to reach
    most_steps: int
    patience: float  # stall after this many times the work that pivoting would need
    batch: int
    cost: float
    whole_segments: bool


@internal
def _settle(work: Workspace) -> None:
    """Bring the variables' float64 gradients up to date with their coefficients."""
    state, change = work.state[0], work.spare
    for k in range(state.stride):
        change[k] = 0
    for position in range(state.size):
        v = work.variables[position]
        moved = v.beta - work.settled[position]
        if moved != 0:
            row = work.slot[position] * state.stride
            for k in range(0, state.size, lanes(work.store, STEP)):
                add_scaled(change, k, load(work.store, row + k, STEP), moved)
            change[position] += moved * v.ridge
            work.settled[position] = v.beta
    for position in range(state.size):
        work.variables[position].gradient -= change[position]


@inlined
def _shrink(work: Workspace) -> None:
    state, variables, swaps = work.state[0], work.variables, work.lanes  # the lanes are rebuilt afterwards
    useful = count = 0
    for position in range(state.size):
        useful += is_useful(variables[position], work.extremes)
    state.active, back = state.size, useful
    if useful > _SHRINK_BELOW * state.size or state.filled == 0:
        return
    for front in range(useful):
        if not is_useful(variables[front], work.extremes):
            while not is_useful(variables[back], work.extremes):
                back += 1
            variables[state.size] = variables[front]
            variables[front] = variables[back]
            variables[back] = variables[state.size]
            work.slot[front], work.slot[back] = work.slot[back], work.slot[front]
            work.settled[front], work.settled[back] = work.settled[back], work.settled[front]
            swaps[count], swaps[count + 1], count = front, back, count + 2
    for slot in range(1, state.filled + 1):
        row = work.store[slot * state.stride :]
        for k in range(0, count, 2):
            a, b = np.uint32(swaps[np.uint64(k)]), np.uint32(swaps[np.uint64(k + 1)])
            row[a], row[b] = row[b], row[a]
    state.active, state.is_permuted = min(useful + -useful % lanes(work.lanes, STEP), state.size), 1


@inlined
def _chases_rounding(work: Workspace, start: NDArray, diagonal: NDArray, violation: float) -> bool:
    """Whether the violation has long failed to halve, and float32's errors could account for it.

    Where the kernel matrix has low rank, those errors are a gentle slope along which the steps never end.
    """
    state, doubt, largest, squares = work.state[0], 0.0, 0.0, 0.0
    if violation < state.violation_to_halve / 2:
        state.violation_to_halve, state.steps_at_halving = violation, state.steps
    if work.store.itemsize == 8 or state.steps < 2 * state.steps_at_halving - state.first_step + state.size:
        return False
    for position in range(state.active):
        v = work.variables[position]
        if v.lo < v.beta < v.hi:
            doubt, largest = max(doubt, v.doubt), max(largest, abs(diagonal[v.row]))
        squares += (v.beta - start[v.origin].beta) ** 2 * abs(diagonal[v.row])
    return violation < doubt + _FLOAT32_ERROR * np.sqrt(largest * squares)


@internal
def _refresh(work: Workspace, start: NDArray, diagonal: NDArray, patience: float) -> int:
    """Start afresh from float64 gradients. Returns SOLVED, STALLED or RUNNING."""
    state, table, extremes = work.state[0], work.lanes, work.extremes
    if state.filled:
        _settle(work)
    violation = find_extremes(work.variables[: state.size], work.rows[:0], np.bool_(True), extremes)
    if violation <= state.goal:
        return SOLVED
    if _chases_rounding(work, start, diagonal, violation):
        return STALLED
    _shrink(work)
    stride, size, free = state.stride, state.size, 0.0
    for k in range(LANE_ROWS * stride):
        table[k] = -np.inf if k >= READY_MASKS * stride else 0.0
    for position in range(state.active):
        v = work.variables[position]
        # Relative to the level, the gradients that matter are small and lose least to rounding.
        table[GRADIENT * stride + position] = v.gradient - midpoint(extremes[v.group, 0], extremes[v.group, 1])
        table[CURVATURE * stride + position] = diagonal[v.row] + v.ridge
        table[POSITION * stride + position] = position
        set_masks(work, position, READY_MASKS if work.slot[position] else WAITING_MASKS)
        free += (v.beta > v.lo) & (v.beta < v.hi)
    state.effort_at_refresh, state.aim = state.effort, np.inf
    active, setting_up = state.active, 3e5 if table.itemsize == 8 else 4e6
    pivoting = 10.0 * active * size + (free + 50) * (free * active + 5 * free * free + 30.0 * active) + setting_up
    sweeping = _SWEEPS_TO_STALL * size * (size + STEP_OVERHEAD)
    return STALLED if state.effort > patience * min(pivoting, sweeping) else RUNNING


@internal
def _load(work: Workspace, variables: NDArray, goal: float, steps: int, keeps_rows: bool) -> None:
    state, size = work.state[0], variables.size
    stride = size + -size % PADDING
    state.stride = stride + PADDING * (stride % 512 == 0)  # a power of two would crowd a few cache sets
    state.size, state.groups, state.goal, state.steps, state.steps_at_refresh = size, 1, goal, steps, -1
    state.filled, state.is_permuted = state.filled * keeps_rows, state.is_permuted * keeps_rows
    state.first_step, state.violation_to_halve = steps, np.inf
    state.filled_at_steps = state.wanted = state.effort = 0
    for position in range(size):
        origin = work.variables[position].origin if keeps_rows else position
        work.variables[position] = variables[origin]
        v = work.variables[position]
        v.origin, work.rows[origin], work.settled[position] = origin, v.row, v.beta
        work.slot[position], state.groups = work.slot[position] * keeps_rows, max(state.groups, v.group + 1)
    for k in range(state.stride):
        work.store[k] = 0


@compiled
def advance(
    work: Workspace, source: RowSource, diagonal: NDArray, variables: NDArray, problems: NDArray, effort: Effort
) -> int:
    """Work on the RUNNING problems in turn, until each has another status. Then return SOLVED.

    Call again after RUNNING, which is a pause, and after NEEDS_ROWS, once the wanted rows are in the store.
    """
    state, spent = work.state[0], 0.0
    for number in range(problems.size):
        problem = problems[number]
        if problem.status != RUNNING:
            continue
        own, status = variables[problem.start : problem.stop], RUNNING
        must_refresh = state.size == 0
        if must_refresh:
            _load(
                work,
                own,
                effort.goal * problem.tol,
                problem.steps,
                problem.inherits and state.last_problem == number - 1,
            )
        while status == RUNNING:
            accept_rows(work)
            if spent > _EFFORT_PER_CALL and not must_refresh:
                return RUNNING
            refresh_cost = 2.0 * (state.filled + 50) * state.size + 1e4
            if (
                must_refresh
                or state.effort - state.effort_at_refresh > refresh_cost
                or state.steps >= effort.most_steps
            ):
                is_stuck = must_refresh and state.steps == state.steps_at_refresh  # at the limit of the precision
                status = _refresh(work, own, diagonal, effort.patience)
                must_refresh = False
                state.steps_at_refresh = state.steps
                if status != SOLVED and (is_stuck or state.steps >= effort.most_steps):
                    status = STALLED if state.steps < effort.most_steps else OUT_OF_STEPS
                spent += refresh_cost
            elif state.aim < np.inf:
                before, step_cost = state.steps, state.active + STEP_OVERHEAD
                most = min(effort.most_steps - before, 1 + int(min(refresh_cost, _EFFORT_PER_CALL) / step_cost))
                if take_steps(work, most):
                    must_refresh = state.steps == before and state.filled == state.filled_at_steps
                    state.aim, state.filled_at_steps = np.inf, state.filled
                state.effort += (state.steps - before) * step_cost
                spent += (state.steps - before) * step_cost
            elif want_rows(work, effort.batch) <= state.goal:
                must_refresh = True
            elif (state.filled + state.wanted + 1) * state.stride > work.store.size:
                _settle(work)
                status = OUT_OF_ROOM
            elif state.wanted:
                if not is_available(source):
                    return NEEDS_ROWS
                out = work.store[(state.filled + 1) * state.stride :]
                rows, cols = work.wanted[1, : state.wanted], work.rows[: state.size]
                fill_rows(source, rows, cols, effort.whole_segments, out, state.stride)
                spent += state.wanted * state.size * effort.cost * _LANES_PER_OPERATION
        for position in range(state.size):
            v = work.variables[position]
            own[v.origin].beta, own[v.origin].gradient = v.beta, v.gradient
        state.last_problem = -2 if status == OUT_OF_ROOM else number
        problem.status, problem.steps, state.size, state.wanted = status, state.steps, 0, 0
    return SOLVED
