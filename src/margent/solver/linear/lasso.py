"""The l1 penalty with a squared loss, by proximal Newton steps on a working set of features."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import add_rows, score_rows
from margent.kernels.gram import Floats, Indices
from margent.runtime.compile import compiled, internal
from margent.solver.control import Control
from margent.solver.linear.iterate import OVERFLOWED, Iterate, drive, restart, slide
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.linear.square import LARGEST_SQUARE, Square, solve_definite, update_square
from margent.solver.problem import OUT_OF_PRECISION, OUT_OF_STEPS, RUNNING, SOLVED

_FEWEST_FEATURES = 200
_SWEEPS, _ATTEMPTS = 20, 6
_OPERATIONS_PER_ATTEMPT = 3e7
_PATIENT_AFTER, _MOST_PATIENCE = 10, 30  # steps; a run that drags on minimises each model more closely
_DAMPING = 1e-10
_FRUITLESS_STEPS = 10
_STEPS_PER_CALL = 32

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


class _Model(NamedTuple):
    """The objective to second order in the `chosen` entries of w, with room to minimise it."""

    chosen: Indices
    H: Floats
    penalties: Floats
    w: Floats
    pull: Floats
    support: Indices
    H_of_support: Floats
    factor: Floats
    right: Floats
    step: Floats
    no_ridge: Floats

    @classmethod
    def on(cls, chosen: Indices) -> "_Model":
        size = chosen.size
        H, H_of_support, factor = np.empty((3, size, size))
        penalties, w, pull = np.empty((3, size))
        support = np.empty(size, np.intp)
        right, step = np.empty((2, 1, size))
        return cls(chosen, H, penalties, w, pull, support, H_of_support, factor, right, step, np.zeros(1))


@internal
def _change(model: _Model, f: int, new: float) -> None:
    change, line = new - model.w[f], model.H[f]
    model.w[f] = new
    for g in range(line.size):
        model.pull[g] -= change * line[g]


@internal
def _sweep(model: _Model, goal: float) -> bool:
    """Coordinate descent. Returns whether the goal was reached."""
    for _ in range(_SWEEPS):
        worst = 0.0
        for f in range(model.w.size):
            free, penalty = model.H[f, f] * model.w[f] + model.pull[f], model.penalties[f]
            new = (max(free - penalty, 0.0) + min(free + penalty, 0.0)) / model.H[f, f]
            if new != model.w[f]:
                worst = max(worst, abs(new - model.w[f]) * model.H[f, f])
                _change(model, f, new)
        if worst <= goal:
            return True
    return False


@internal
def _step_with_signs_held(model: _Model) -> bool:
    """A Newton step on the support, as far as the first change of sign. Returns whether it went all the way."""
    size, w, support, step = 0, model.w, model.support, model.step[0]
    for f in range(w.size):
        if w[f] != 0 or model.penalties[f] == 0:
            support[size], model.right[0, size] = f, model.pull[f] - np.copysign(model.penalties[f], w[f])
            for k in range(size + 1):
                model.H_of_support[size, k] = model.H[f, support[k]]
            size += 1
    if not size:
        return True
    solve_definite(model.H_of_support, model.no_ridge, model.factor, model.right, model.step, size)
    length, blocked = 1.0, -1
    for k in range(size):
        f = support[k]
        if step[k] * w[f] < 0 < model.penalties[f] and -w[f] / step[k] <= length:
            length, blocked = -w[f] / step[k], k
    for k in range(size):
        _change(model, support[k], 0.0 if k == blocked else w[support[k]] + length * step[k])
    return blocked < 0


@compiled
def _find_direction(it: Iterate, run: _Run, model: _Model, hessian: NDArray) -> None:
    """Sweeps find the signs; where they crawl, Newton steps with the signs held cross the valley."""
    state, size = run.state[0], model.chosen.size
    for i in range(size):
        f = model.chosen[i]
        model.penalties[i], model.w[i], model.pull[i] = it.penalties[f], it.w[0, f], it.pull[0, f]
        for j in range(i):
            model.H[i, j] = model.H[j, i] = hessian[i, j]
        model.H[i, i] = hessian[i, i] + _DAMPING * (hessian[i, i] + 1e-6 * state.typical_cost)
    operations = _OPERATIONS_PER_ATTEMPT * min(max(state.steps - _PATIENT_AFTER, 1), _MOST_PATIENCE)
    for _ in range(_ATTEMPTS):
        if _sweep(model, max(0.01 * state.violation, 0.1 * state.tol)):
            break
        for _ in range(max(1, min(size, int(operations / size**3)))):
            if _step_with_signs_held(model):
                break
    for f in range(it.penalties.size):
        it.direction[0, f] = 0
    for i in range(size):
        it.direction[0, model.chosen[i]] = model.w[i] - it.w[0, model.chosen[i]]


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
    objective = violation = 0.0
    for f in range(w.size):
        penalty = it.penalties[f]
        run.excess[f] = abs(pull[f] - np.copysign(penalty, w[f])) if w[f] else abs(pull[f]) - penalty
        objective, violation = objective + penalty * abs(w[f]), max(violation, run.excess[f])
    for row in range(it.rows.size):
        objective += it.costs[row] * it.duals[row] ** 2 / 4
        run.curvatures[row] = 2 * it.costs[row] * (it.duals[row] != 0)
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
def _advance_alone(it: Iterate, run: _Run, square: Square, model: _Model) -> None:
    """Some steps of a small problem, on all its features."""
    for _ in range(_STEPS_PER_CALL):
        score_rows(it.points, it.rows, it.w, it.shift)
        add_rows(it.points, it.listed[: restart(it, 0.0)], it.amounts, it.pull)
        if not _judge(it, run):
            return
        update_square(it, square, run.curvatures)
        _find_direction(it, run, model, square.matrix)
        score_rows(it.points, it.rows, it.direction, it.shift)
        _move(it)


def _advance_on_threads(problem: LinearProblem, it: Iterate, run: _Run) -> None:
    """One step of a large problem."""
    it.find_shift(problem, it.w)
    it.add_listed(problem, restart(it, 0.0))
    if not _judge(it, run):
        return
    chosen, active = _working_set(it.w[0, :-1], run.excess[:-1]), run.curvatures.nonzero()[0]
    design, rows = problem.design, problem.rows[active]
    if chosen.size <= design.features:
        design, rows = design.part(rows, chosen[:-1]), np.arange(rows.size)
    _find_direction(it, run, _Model.on(chosen), design.square(rows, run.curvatures[active]))
    it.find_shift(problem, it.direction)
    _move(it)


def _working_set(w: Floats, excess: Floats) -> Indices:
    """The support and as many of the worst violators, then the intercept."""
    size = max(_FEWEST_FEATURES, 2 * int(np.count_nonzero(w)))
    if size >= w.size <= LARGEST_SQUARE:
        return np.arange(w.size + 1)
    priority = np.where(w != 0, np.inf, excess) if size <= 1.5 * LARGEST_SQUARE else excess
    size = min(size, LARGEST_SQUARE)
    return np.append(np.sort(np.argpartition(-priority, size - 1)[:size]), w.size)


def lasso(problem: LinearProblem, progress: Progress, control: Control) -> None:
    """Solve for one machine."""
    it, features, typical_cost = Iterate.of(problem, progress), problem.design.features, problem.costs.mean()
    states = np.array([(problem.tol, typical_cost, control.most_steps, progress.steps, 0, RUNNING, 0, np.inf)], _STATE)
    run = _Run(states, np.empty(problem.rows.size), np.empty(features + 1))
    if features <= _FEWEST_FEATURES and not problem.design.is_worth_sharing(problem.rows):
        advance = partial(_advance_alone, it, run, Square.of(problem), _Model.on(np.arange(features + 1)))
    else:
        advance = partial(_advance_on_threads, problem, it, run)
    drive(advance, states[0], progress, control)
