"""Steps on a working set of features, each along a direction that Newton's method or coordinate descent finds."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import Design, add_rows, score_rows
from margent.kernels.gram import Floats, Indices
from margent.runtime.compile import compiled
from margent.solver.control import Control
from margent.solver.linear.iterate import OVERFLOWED, Iterate, drive, restart, slide
from margent.solver.linear.l1.coordinate import find_direction_by_passes
from margent.solver.linear.l1.newton import Model, find_newton_direction
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.linear.square import LARGEST_SQUARE, Square, update_square
from margent.solver.problem import OUT_OF_PRECISION, OUT_OF_STEPS, RUNNING, SOLVED

FEW_FEATURES = 200  # a working set has no fewer
_FRUITLESS_STEPS = 10
_STEPS_PER_CALL = 32
_ROWS_PER_FEATURE = 5  # from which on a Hessian costs less than the passes would
_PASSES_GOAL = 0.05  # of the violation
_NEWTON_TIME = 60  # ns, for each entry of the Hessian
_PATIENCE_GROWTH, _MOST_PATIENCE = 1.2, 20

_STATE = np.dtype(
    [
        ("tol", "f8"),
        ("typical_cost", "f8"),
        ("most_steps", "i8"),
        ("steps", "i8"),
        ("fruitless_steps", "i8"),
        ("status", "i8"),
        ("violation", "f8"),
        ("least_objective", "f8"),
    ]
)


class _Run(NamedTuple):
    state: NDArray
    curvatures: Floats  # of each row's loss
    excess: Floats  # of each feature's pull over its penalty


@compiled
def _find_newton_direction(it: Iterate, run: _Run, model: Model, hessian: NDArray) -> bool:
    state = run.state[0]
    return find_newton_direction(it, model, hessian, max(0.01 * state.violation, 0.1 * state.tol), state.typical_cost)


@compiled
def _move(it: Iterate) -> None:
    """By a step of at most 1, where the model's zeros are. The penalty is bounded from above by its chord."""
    w, direction, first_slope = it.w[0], it.direction[0], 0.0
    for f in range(w.size):
        first_slope += it.penalties[f] * (abs(w[f] + direction[f]) - abs(w[f])) - it.pull[0, f] * direction[f]
    slide(it, 0.0, first_slope, 0.0, 1.0)


@compiled
def _judge(it: Iterate, run: _Run) -> bool:
    """Returns whether another step is due. The violation is in the penalty's units: a pull of 1 balances it."""
    state, w, pull = run.state[0], it.w[0], it.pull[0]
    objective = violation = stiffness = 0.0
    for f in range(w.size):
        penalty = it.penalties[f]
        run.excess[f] = abs(pull[f] - np.copysign(penalty, w[f])) if w[f] else abs(pull[f]) - penalty
        objective, violation = objective + penalty * abs(w[f]), max(violation, run.excess[f])
    for row in range(it.rows.size):
        objective += it.costs[row] * it.duals[row] ** 2 / 4
        run.curvatures[row] = 2 * it.costs[row] * (it.duals[row] != 0)
        stiffness += run.curvatures[row]
    if stiffness:  # at a small C, even a weak pull moves the intercept far
        violation = max(violation, run.excess[-1] / stiffness)
    state.fruitless_steps = 0 if objective < state.least_objective * (1 - 1e-14) else state.fruitless_steps + 1
    state.violation, state.least_objective = violation, min(state.least_objective, objective)
    if not objective + violation < np.inf:
        state.status = OVERFLOWED
    elif violation <= state.tol:
        state.status = SOLVED
    elif state.steps >= state.most_steps:
        state.status = OUT_OF_STEPS
    elif state.fruitless_steps > _FRUITLESS_STEPS:
        state.status = OUT_OF_PRECISION
    else:
        state.steps += 1
    return state.status == RUNNING


@compiled
def _advance_alone(it: Iterate, run: _Run, square: Square, model: Model) -> None:
    """Some steps of a small problem, on all its features."""
    for _ in range(_STEPS_PER_CALL):
        score_rows(it.points, it.rows, it.w, it.shift)
        add_rows(it.points, it.listed[: restart(it, 0.0)], it.amounts, it.pull)
        if not _judge(it, run):
            return
        update_square(it, square, run.curvatures)
        _find_newton_direction(it, run, model, square.matrix)
        score_rows(it.points, it.rows, it.direction, it.shift)
        _move(it)


class _LargeSteps:
    """Passes get about the time of a Newton step. Where that is too little, Newton steps take over for a while."""

    def __init__(self, problem: LinearProblem, it: Iterate, run: _Run, control: Control) -> None:
        self._problem, self._it, self._run, self._control = problem, it, run, control
        narrow = max(FEW_FEATURES, min(problem.rows.size / _ROWS_PER_FEATURE, LARGEST_SQUARE))
        self._is_narrow = problem.design.features <= narrow
        self._newton_below, self._patience = 0.0, 1.0  # the size of the support, and the passes' share of time

    def advance(self) -> None:
        problem, it = self._problem, self._it
        it.find_shift(problem, it.w)
        it.add_listed(problem, restart(it, 0.0))
        if not _judge(it, self._run):
            return
        support = int(np.count_nonzero(it.w))
        size = max(FEW_FEATURES, 3 * support // 2)
        if self._is_narrow or support < self._newton_below:
            if not self._newton(self._working_set(min(size, LARGEST_SQUARE))):
                self._newton_below = 0
        elif not self._passes(self._working_set(size)):
            self._newton_below = min(1.2 * support + 1, LARGEST_SQUARE)
            self._patience = min(self._patience * _PATIENCE_GROWTH, _MOST_PATIENCE)
        it.find_shift(problem, it.direction)
        _move(it)

    def _passes(self, chosen: Indices) -> bool:
        state, time = self._run.state[0], self._patience * _NEWTON_TIME * min(chosen.size, 2 * LARGEST_SQUARE) ** 2
        goal = max(_PASSES_GOAL * state["violation"], 0.3 * state["tol"])
        return find_direction_by_passes(self._problem, self._it, chosen, goal, time, self._control)

    def _newton(self, chosen: Indices) -> bool:
        design, curvatures = self._problem.design, self._run.curvatures
        active = curvatures.nonzero()[0]
        rows = self._problem.rows[active]
        if chosen.size <= design.features:
            design, rows = Design.as_it_is(design.part(rows, chosen[:-1]), design.threads), np.arange(rows.size)
        return _find_newton_direction(self._it, self._run, Model.on(chosen), design.square(rows, curvatures[active]))

    def _working_set(self, size: int) -> Indices:
        """The support and the worst violators, then the intercept."""
        w, excess = self._it.w[0, :-1], self._run.excess[:-1]
        if size >= w.size:
            return np.arange(w.size + 1)
        return np.append(np.sort(np.argpartition(-np.where(w != 0, np.inf, excess), size - 1)[:size]), w.size)


def descend(problem: LinearProblem, progress: Progress, control: Control) -> None:
    it, features, typical_cost = Iterate.of(problem, progress), problem.design.features, problem.costs.mean()
    states = np.array([(problem.tol, typical_cost, control.most_steps, progress.steps, 0, RUNNING, 0, np.inf)], _STATE)
    run = _Run(states, np.empty(problem.rows.size), np.empty(features + 1))
    if features <= FEW_FEATURES and not problem.design.is_worth_sharing(problem.rows):
        model = Model.on(np.arange(features + 1))
        drive(partial(_advance_alone, it, run, Square.of(problem), model), states[0], progress, control)
    else:
        drive(_LargeSteps(problem, it, run, control).advance, states[0], progress, control)
