"""An augmented Lagrangian method with semismooth Newton steps, which no scaling of the columns can slow.

Tying each dual variable to its last value rounds off the loss's kink over a *band* of scores. A *round* of Newton
steps minimises that smooth problem, and only the rows inside the band enter its Hessian. Then the dual variables
are tied anew and the band narrows. A squared loss is smooth already, and needs no band.

Where C is so large that the margin is all but hard, every step ends at the next kink. The run then *softens*: it
starts again from a band so wide that the loss is no stiffer than the penalty can bear.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import add_rows, score_rows
from margent.kernels.gram import Floats
from margent.runtime.compile import compiled, internal
from margent.solver.control import Control
from margent.solver.linear.iterate import OVERFLOWED, Iterate, drive, restart, slide
from margent.solver.linear.newton_system import ALWAYS_SQUARE_UP_TO, NewtonSystem
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Progress
from margent.solver.linear.rounds import NEW_ROUND, end_round, first_state, is_round_over
from margent.solver.linear.square import Square, solve_definite, support_size, update_square
from margent.solver.problem import OUT_OF_STEPS, RUNNING

_INTERCEPT_DAMPING = 1e-8
_STEPS_PER_CALL = 64


class _Run(NamedTuple):
    """Beside the state, the system that gives the next direction."""

    state: NDArray
    curvatures: Floats  # of each row's smoothed loss
    penalties: Floats  # with some damping where they are zero
    downhill: Floats


@internal
def _with_churn(it: Iterate, state: np.record, count: int) -> int:
    """Note the size of the listed amounts, and pass their count on."""
    churn = 0.0
    for amount in it.amounts[: count * len(it.w)]:
        churn += abs(amount)
    state.churn += churn
    return count


@compiled
def _move(it: Iterate, run: _Run) -> int:
    """Start a round, or take a step. `shift` must hold the direction's scores. Returns the number of listed rows."""
    state = run.state[0]
    if state.steps_in_round == NEW_ROUND:
        state.steps_in_round, state.polishes, state.churn = 0, 0, 0.0
        return _with_churn(it, state, restart(it, state.band))
    first_slope = stiffness = largest = 0.0
    for m in range(len(it.w)):
        for f in range(it.penalties.size):
            first_slope -= run.downhill[m, f] * it.direction[m, f]
            stiffness += it.penalties[f] * it.direction[m, f] * it.direction[m, f]
    for shift in it.shift:
        largest = max(largest, abs(shift))
    if not abs(largest + first_slope) < np.inf:
        state.status = OVERFLOWED
        return 0
    state.shift = largest
    if state.steps >= state.most_steps:
        state.status = OUT_OF_STEPS
        return 0
    state.steps, state.steps_in_round, state.is_level = state.steps + 1, state.steps_in_round + 1, first_slope >= 0
    return 0 if state.is_level else _with_churn(it, state, slide(it, state.band, first_slope, stiffness, np.inf))


@internal
def _set_up_system(it: Iterate, run: _Run) -> None:
    steepness = 1 / (run.state[0].band + 0.5 * it.loss.is_squared)
    total_cost, inside = 0.0, 0
    for row in range(it.rows.size):
        if it.loss.kind == SIMPLEX:
            is_inside = support_size(it, row) > 1
        else:
            is_inside = (it.duals[row] != 0) & (it.loss.is_squared | (abs(it.duals[row]) < 1))
        run.curvatures[row] = it.costs[row] * steepness * is_inside
        total_cost, inside = total_cost + it.costs[row], inside + is_inside
    damping = total_cost / it.rows.size * steepness * (_INTERCEPT_DAMPING if inside else 1.0)
    for f in range(it.penalties.size):
        run.penalties[f] = it.penalties[f] or damping
        for m in range(len(it.w)):
            run.downhill[m, f] = it.pull[m, f] - it.penalties[f] * it.w[m, f]


@compiled
def _judge(it: Iterate, run: _Run) -> None:
    """After a move, with the pull up to date: end the round, or prepare the next step."""
    state = run.state[0]
    if state.status == OVERFLOWED:
        return
    if (state.steps_in_round or state.status != RUNNING) and is_round_over(it, state):
        end_round(it, state)
    else:
        _set_up_system(it, run)


@compiled
def _advance_alone(it: Iterate, run: _Run, square: Square, downhill: NDArray, direction: NDArray) -> None:
    """Some steps of a small problem. `downhill` and `direction` are the run's, as one line each."""
    state = run.state[0]
    for _ in range(_STEPS_PER_CALL):
        is_new_round = state.steps_in_round == NEW_ROUND
        if not is_new_round:
            update_square(it, square, run.curvatures)
            solve_definite(square.matrix, run.penalties, square.factor, downhill, direction, downhill.size)
        score_rows(it.points, it.rows, it.w if is_new_round else it.direction, it.shift)
        add_rows(it.points, it.listed[: _move(it, run)], it.amounts, it.pull)
        _judge(it, run)
        if state.status != RUNNING:
            return


def _advance_on_threads(problem: LinearProblem, it: Iterate, run: _Run, system: NewtonSystem) -> None:
    """One step of a large problem."""
    is_new_round = run.state["steps_in_round"][0] == NEW_ROUND
    if not is_new_round:
        it.direction[...] = system.solve(run.curvatures, run.penalties, run.downhill)
    it.find_shift(problem, it.w if is_new_round else it.direction)
    it.add_listed(problem, _move(it, run))
    _judge(it, run)


def newton(problem: LinearProblem, progress: Progress, control: Control, first_band: float) -> None:
    """Solve for one machine, or for the classes of SIMPLEX."""
    it, states = Iterate.of(problem, progress), first_state(problem, progress, first_band, control.most_steps)
    run, state = _Run(states, np.empty(problem.rows.size), it.penalties.copy(), np.empty(it.w.shape)), states[0]
    if problem.unknowns <= ALWAYS_SQUARE_UP_TO and not problem.design.is_worth_sharing(problem.rows):
        lines = run.downhill.reshape(1, -1), it.direction.reshape(1, -1)
        advance = partial(_advance_alone, it, run, Square.of(problem), *lines)
    else:
        advance = partial(_advance_on_threads, problem, it, run, NewtonSystem(problem, it, control))
    drive(advance, state, progress, control)
    progress.duals_give_w = bool(state["duals_give_w"])
    progress.soft_band = float(state["band"]) if state["is_softened"] else 0.0
