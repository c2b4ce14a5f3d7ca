"""A proximal Newton step: the minimum of the penalty plus the loss to second order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.runtime.compile import inlined, internal
from margent.solver.cholesky import drop_line, solve_lower, solve_upper
from margent.solver.linear.iterate import Iterate
from margent.solver.linear.losses import shrunk
from margent.solver.linear.square import solve_definite

_SWEEPS, _ATTEMPTS = 20, 6
_OPERATIONS_PER_ATTEMPT = 5e8
_DAMPING = 1e-10


class Model(NamedTuple):
    """The objective to second order in the `chosen` entries of w, with room to minimise it."""

    chosen: Indices
    H: Floats
    penalties: Floats
    w: Floats
    pull: Floats
    support: Indices
    target: Floats  # for the support's entries of w
    H_of_support: Floats
    factor: Floats
    right: Floats
    step: Floats
    no_ridge: Floats

    @classmethod
    def on(cls, chosen: Indices) -> "Model":
        size = chosen.size
        H, H_of_support, factor = np.empty((3, size, size))
        penalties, w, pull, target = np.empty((4, size))
        support = np.empty(size, np.intp)
        right, step = np.empty((2, 1, size))
        return cls(chosen, H, penalties, w, pull, support, target, H_of_support, factor, right, step, np.zeros(1))


@internal
def _change(model: Model, f: int, new: float) -> None:
    change, line = new - model.w[f], model.H[f]
    model.w[f] = new
    for g in range(line.size):
        model.pull[g] -= change * line[g]


@internal
def _sweep(model: Model, goal: float) -> bool:
    """Coordinate descent. Returns whether the goal was reached."""
    for _ in range(_SWEEPS):
        worst = 0.0
        for f in range(model.w.size):
            new = shrunk(model.H[f, f] * model.w[f] + model.pull[f], model.penalties[f]) / model.H[f, f]
            if new != model.w[f]:
                worst = max(worst, abs(new - model.w[f]) * model.H[f, f])
                _change(model, f, new)
        if worst <= goal:
            return True
    return False


@internal
def _first_change_of_sign(model: Model, size: int) -> tuple[float, int]:
    """The share of the step that reaches it, and its place in the support; or 1 and -1."""
    length, blocked, step = 1.0, -1, model.step[0]
    for k in range(size):
        if step[k] * model.target[k] < 0 < model.penalties[model.support[k]] and -model.target[k] / step[k] <= length:
            length, blocked = -model.target[k] / step[k], k
    return length, blocked


@internal
def _steps_with_signs_held(model: Model) -> None:
    """Newton steps on the support, which each feature leaves as it reaches zero, until one goes all the way."""
    size, w, support, target, right, step = 0, model.w, model.support, model.target, model.right[0], model.step[0]
    for f in range(w.size):
        if w[f] != 0 or model.penalties[f] == 0:
            support[size], target[size], right[size] = f, w[f], model.pull[f] - np.copysign(model.penalties[f], w[f])
            for k in range(size + 1):
                model.H_of_support[size, k] = model.H[f, support[k]]
            size += 1
    if not size:
        return
    solve_definite(model.H_of_support, model.no_ridge, model.factor, model.right, model.step, size)
    for _ in range(int(_OPERATIONS_PER_ATTEMPT / size**2)):
        length, blocked = _first_change_of_sign(model, size)
        for k in range(size):
            target[k], right[k] = target[k] + length * step[k], right[k] * (1 - length)
        if blocked < 0:
            break
        _change(model, support[blocked], 0.0)
        drop_line(model.factor, blocked, size, step, model.H_of_support[0])
        size -= 1
        for k in range(size):
            if k >= blocked:
                support[k], target[k], right[k] = support[k + 1], target[k + 1], right[k + 1]
            step[k] = right[k]
        solve_lower(model.factor, step, size)
        solve_upper(model.factor, step, size)
    for k in range(size):
        _change(model, support[k], target[k])


@inlined
def find_newton_direction(it: Iterate, model: Model, hessian: NDArray, goal: float, typical_cost: float) -> bool:
    """Sweeps find the signs; where they crawl, Newton steps with the signs held cross the valley.

    Returns whether the model's violation fell to the goal.
    """
    size = model.chosen.size
    for i in range(size):
        f = model.chosen[i]
        model.penalties[i], model.w[i], model.pull[i] = it.penalties[f], it.w[0, f], it.pull[0, f]
        for j in range(i):
            model.H[i, j] = model.H[j, i] = hessian[i, j]
        model.H[i, i] = hessian[i, i] + _DAMPING * (hessian[i, i] + 1e-6 * typical_cost)
    for _ in range(_ATTEMPTS):
        is_minimised = _sweep(model, goal)
        if is_minimised:
            break
        _steps_with_signs_held(model)
    for f in range(it.penalties.size):
        it.direction[0, f] = 0
    for i in range(size):
        it.direction[0, model.chosen[i]] = model.w[i] - it.w[0, model.chosen[i]]
    return is_minimised
