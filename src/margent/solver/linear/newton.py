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
from margent.solver.linear.losses import measure_penalty
from margent.solver.linear.newton_system import ALWAYS_SQUARE_UP_TO, NewtonSystem
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Progress
from margent.solver.linear.square import Square, solve_definite, support_size, update_square
from margent.solver.problem import OUT_OF_PRECISION, OUT_OF_STEPS, RUNNING, SOLVED

_NARROWING = 0.2
_QUICK = 0.1  # a round that leaves this share of the violation needs no narrower band
_SOFT_BAND = 0.01  # of the stiffness
_NARROWEST = 1e-9  # of the first band; a narrower band would amplify rounding in the scores too much
_INTERCEPT_DAMPING = 1e-8
_FRUITLESS_ROUNDS = 6
_STEPS_PER_ROUND = 100
_POLISHES = 8  # steps for the sake of the duals alone
_LEAST_MISFIT, _MOST_MISFIT = 1e-11, 1e-4
_TINY, _EPSILON = 1e-300, 1e-16
_STEPS_PER_CALL = 64
_NEW_ROUND = -1

_STATE = np.dtype(
    [
        ("tol", "f8"),
        ("last_shift", "f8"),  # a step that shifts no score by more ends the last round
        ("band", "f8"),
        ("narrowest", "f8"),
        ("stiffness", "f8"),  # 0 rules softening out
        ("churn", "f8"),  # the amounts that the pull has summed in this round, and so been rounded by
        ("is_softened", "i8"),
        ("wanted_misfit", "f8"),
        ("most_misfit", "f8"),
        ("most_steps", "i8"),
        ("steps", "i8"),
        ("steps_in_round", "i8"),
        ("polishes", "i8"),
        ("is_level", "i8"),  # whether rounding left the latest direction no slope
        ("fruitless_rounds", "i8"),
        ("status", "i8"),
        ("duals_give_w", "i8"),
        ("shift", "f8"),  # the largest along the latest direction
        ("violation", "f8"),
        ("least_violation", "f8"),
    ]
)


class _Run(NamedTuple):
    """Beside the state, the system that gives the next direction."""

    state: NDArray
    curvatures: Floats  # of each row's smoothed loss
    penalties: Floats  # with some damping where they are zero
    downhill: Floats


@internal
def _listed(it: Iterate, state: np.record, count: int) -> int:
    churn = 0.0
    for amount in it.amounts[: count * len(it.w)]:
        churn += abs(amount)
    state.churn += churn
    return count


@compiled
def _move(it: Iterate, run: _Run) -> int:
    """Start a round, or take a step. `shift` must hold the direction's scores. Returns the number of listed rows."""
    state = run.state[0]
    if state.steps_in_round == _NEW_ROUND:
        state.steps_in_round, state.polishes, state.churn = 0, 0, 0.0
        return _listed(it, state, restart(it, state.band))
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
    return 0 if state.is_level else _listed(it, state, slide(it, state.band, first_slope, stiffness, np.inf))


@internal
def _is_round_over(it: Iterate, state: np.record) -> bool:
    drift = 0.0
    for at in range(it.duals.size):
        drift = max(drift, state.band * abs(it.duals[at] - it.priors[at]))
    state.violation = max(state.shift, drift)
    if state.status != RUNNING or state.is_level or state.steps_in_round >= _STEPS_PER_ROUND:
        return True
    if drift > state.tol:
        return state.shift <= max(0.1 * drift, state.last_shift)
    if state.shift > state.last_shift:
        state.polishes = 0
        return False
    state.polishes += 1
    return state.polishes > _POLISHES or _misfit(it, state) <= state.wanted_misfit


@internal
def _misfit(it: Iterate, state: np.record) -> float:
    """How far the dual variables are from giving w, as a share of the objective.

    With large columns or a large C, the scores can stand still while w is far from its optimum.
    """
    objective = misfit = total_cost = total_beta = imbalance = 0.0
    for m in range(len(it.w)):
        size, own_misfit, _ = measure_penalty(it.w[m], it.pull[m], it.penalties, False)
        objective, misfit = objective + size, misfit + own_misfit
        imbalance += abs(it.pull[m, -1]) * (it.penalties[-1] == 0)
        for row in range(it.rows.size):
            at = np.uint64(row * len(it.w) + m)
            beta = it.costs[row] * abs(it.duals[at])
            objective, total_cost = objective + beta * abs(it.residuals[at]), total_cost + it.costs[row]
            total_beta += beta
    misfit += (_EPSILON * state.churn) ** 2 * state.stiffness * it.duals.size / total_cost
    return misfit / min(objective + _TINY, total_cost) + (imbalance / (total_beta + _TINY)) ** 2


@internal
def _end_round(it: Iterate, state: np.record) -> None:
    is_stuck, state.steps_in_round = state.steps_in_round >= _STEPS_PER_ROUND, _NEW_ROUND
    can_soften = not state.is_softened and state.band < _SOFT_BAND * state.stiffness
    if state.violation <= state.tol:
        misfit = _misfit(it, state)
        state.duals_give_w = misfit <= state.wanted_misfit
        is_stuck = misfit > state.most_misfit or (can_soften and not state.duals_give_w)
        if is_stuck:
            state.violation = state.tol * min(max(misfit / state.most_misfit, 2.0), 1e3)
    if state.violation <= state.tol:
        state.status = SOLVED
    if state.status != RUNNING:
        return
    if is_stuck and can_soften:
        state.band = _SOFT_BAND * state.stiffness
        state.is_softened = True
        state.fruitless_rounds = 0
        state.least_violation = np.inf
        for at in range(it.duals.size):
            it.duals[at] = 0
        return
    is_narrowest, is_quick = state.band <= state.narrowest, state.violation < _QUICK * state.least_violation
    state.fruitless_rounds += is_narrowest and state.violation > state.least_violation / 2
    state.least_violation = min(state.least_violation, state.violation)
    if state.fruitless_rounds >= _FRUITLESS_ROUNDS:
        state.status = OUT_OF_PRECISION
    if not (is_narrowest or (is_quick and state.is_softened)):
        state.band *= _NARROWING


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
    if (state.steps_in_round or state.status != RUNNING) and _is_round_over(it, state):
        _end_round(it, state)
    else:
        _set_up_system(it, run)


@compiled
def _advance_alone(it: Iterate, run: _Run, square: Square, downhill: NDArray, direction: NDArray) -> None:
    """Some steps of a small problem. `downhill` and `direction` are the run's, as one line each."""
    state = run.state[0]
    for _ in range(_STEPS_PER_CALL):
        is_new_round = state.steps_in_round == _NEW_ROUND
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
    is_new_round = run.state["steps_in_round"][0] == _NEW_ROUND
    if not is_new_round:
        it.direction[...] = system.solve(run.curvatures, run.penalties, run.downhill)
    it.find_shift(problem, it.w if is_new_round else it.direction)
    it.add_listed(problem, _move(it, run))
    _judge(it, run)


def newton(problem: LinearProblem, progress: Progress, control: Control, first_band: float) -> None:
    """Solve for one machine, or for the classes of SIMPLEX."""
    it, states = Iterate.of(problem, progress), np.zeros(1, _STATE)
    run, state = _Run(states, np.empty(problem.rows.size), it.penalties.copy(), np.empty(it.w.shape)), states[0]
    tol, is_squared = problem.tol, problem.loss.is_squared
    state["tol"], state["last_shift"] = tol, tol * (1e-6 if problem.needs_duals else 1.0 if is_squared else 0.1)
    state["band"], state["is_softened"] = progress.soft_band or first_band * (not is_squared), progress.soft_band > 0
    state["narrowest"] = max(_NARROWEST * first_band, 0.01 * tol)
    # Where a kernel solver takes the dual variables, it also mends them.
    state["stiffness"] = 0.0 if problem.needs_duals else problem.stiffness
    state["wanted_misfit"] = wanted = max(min(tol / problem.spread, 1.0) ** 2, _LEAST_MISFIT)
    state["most_misfit"] = np.inf if problem.needs_duals else max(_MOST_MISFIT, wanted)
    state["most_steps"], state["steps"], state["steps_in_round"] = control.most_steps, progress.steps, _NEW_ROUND
    state["least_violation"] = np.inf
    if problem.unknowns <= ALWAYS_SQUARE_UP_TO and not problem.design.is_worth_sharing(problem.rows):
        lines = run.downhill.reshape(1, -1), it.direction.reshape(1, -1)
        advance = partial(_advance_alone, it, run, Square.of(problem), *lines)
    else:
        advance = partial(_advance_on_threads, problem, it, run, NewtonSystem(problem, it))
    drive(advance, state, progress, control)
    progress.duals_give_w = bool(state["duals_give_w"])
    progress.soft_band = float(state["band"]) if state["is_softened"] else 0.0
