"""When a round of Newton steps is over, and what follows it: a narrower band, a softer loss, or the end."""

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import internal
from margent.solver.linear.iterate import Iterate
from margent.solver.linear.losses import measure_penalty
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.problem import OUT_OF_PRECISION, RUNNING, SOLVED

NEW_ROUND = -1  # in place of its number of steps
_NARROWING = 0.2
_NARROWEST = 1e-9  # of the first band; a narrower band would amplify rounding in the scores too much
_QUICK = 0.1  # a round that leaves this share of the violation needs no narrower band
_SOFT_BAND = 0.01  # of the stiffness
_FRUITLESS_ROUNDS = 6
_STEPS_PER_ROUND = 100
_POLISHES = 8  # steps for the sake of the duals alone
_LEAST_MISFIT, _MOST_MISFIT = 1e-11, 1e-4
_TINY, _EPSILON = 1e-300, 1e-16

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


def first_state(problem: LinearProblem, progress: Progress, first_band: float, most_steps: int) -> NDArray:
    """An array of one record."""
    states, tol, is_squared = np.zeros(1, _STATE), problem.tol, problem.loss.is_squared
    state = states[0]
    state["tol"], state["last_shift"] = tol, tol * (1e-6 if problem.needs_duals else 1.0 if is_squared else 0.1)
    state["band"] = progress.soft_band or (0.0 if is_squared else first_band)
    state["narrowest"], state["is_softened"] = max(_NARROWEST * first_band, 0.01 * tol), progress.soft_band > 0
    state["wanted_misfit"] = wanted = max(min(tol / problem.spread, 1.0) ** 2, _LEAST_MISFIT)
    # Where a kernel solver takes the dual variables, it also mends them.
    state["most_misfit"] = np.inf if problem.needs_duals else max(_MOST_MISFIT, wanted)
    state["stiffness"] = 0.0 if problem.needs_duals else problem.stiffness
    state["most_steps"], state["steps"], state["steps_in_round"] = most_steps, progress.steps, NEW_ROUND
    state["least_violation"] = np.inf
    return states


@internal
def is_round_over(it: Iterate, state: np.record) -> bool:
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
def end_round(it: Iterate, state: np.record) -> None:
    is_stuck, state.steps_in_round = state.steps_in_round >= _STEPS_PER_ROUND, NEW_ROUND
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
