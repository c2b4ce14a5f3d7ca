"""The point that a second-order method improves, and its moves along a line."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, internal
from margent.simd.functions import fma
from margent.simd.vector import lanes, load_first, splat, total
from margent.solver.control import Control
from margent.solver.linear.losses import respond_in_box, respond_in_simplex
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Loss, Progress
from margent.solver.problem import OUT_OF_STEPS, OUT_OF_TIME, RUNNING

OVERFLOWED = -1  # a status
_TRIES = 60
_FLAT_ENOUGH = 0.05  # of the first slope


class Iterate(NamedTuple):
    """A problem and its Progress, for compiled code. What has an entry for each row and machine is flat."""

    loss: Loss
    points: Points
    rows: Indices
    costs: Floats
    targets: Floats
    sides: Floats
    penalties: Floats
    totals: Floats

    w: Floats
    residuals: Floats  # targets less scores; near zero, where it matters, they keep digits that scores would lose
    duals: Floats
    priors: Floats  # what the dual variables are tied to
    pull: Floats  # of the dual variables on w

    direction: Floats  # of w
    shift: Floats  # of the scores, along the direction
    trial: Floats  # the dual variables at the step that was last tried

    listed: Indices  # rows of the matrix that are to be added to a sum, and by how much
    amounts: Floats

    @classmethod
    def of(cls, problem: LinearProblem, progress: Progress) -> "Iterate":
        """It shares `w` and `duals` with the progress. `restart` fills in the rest."""
        targets = problem.targets.ravel()
        sides = targets if problem.sides is None else problem.sides.ravel()
        totals = targets[:0] if problem.totals is None else problem.totals
        residuals, priors, shift, trial, amounts = np.empty((5, targets.size))
        pull, direction = np.empty((2, *progress.w.shape))
        given = problem.loss, problem.design.points, problem.rows, problem.costs, targets, sides, problem.penalties
        point = progress.w, residuals, progress.duals.ravel(), priors, pull
        return cls(*given, totals, *point, direction, shift, trial, np.empty(problem.rows.size, np.intp), amounts)

    def find_shift(self, problem: LinearProblem, direction: Floats) -> None:
        """On all threads."""
        problem.design.scores(self.rows, direction, self.shift.reshape(self.rows.size, -1))

    def add_listed(self, problem: LinearProblem, count: int) -> None:
        """Bring the pull up to date, on all threads."""
        self.pull[...] += problem.design.pull(self.listed[:count], self.amounts.reshape(self.rows.size, -1)[:count])


@internal
def _try_step(it: Iterate, band: float, step: float) -> None:
    machines, trial = len(it.w), it.trial
    if it.loss.kind == SIMPLEX:
        for at in range(trial.size):
            trial[at] = it.residuals[at] - step * it.shift[at]
        for at in range(0, trial.size, machines):
            respond_in_simplex(it.targets[at : at + machines], trial[at:], it.priors[at:], band, trial[at:])
    else:
        for at in range(trial.size):
            residual = it.residuals[at] - step * it.shift[at]
            trial[at] = respond_in_box(it.loss, it.sides[at], residual, it.priors[at], band)


@internal
def _accept_trial(it: Iterate) -> int:
    """List the rows whose dual variables change, and return how many they are."""
    machines, count = np.uint64(len(it.w)), np.uint64(0)
    for row in range(np.uint64(it.rows.size)):
        has_changed = False
        for m in range(machines):
            change = it.trial[row * machines + m] - it.duals[row * machines + m]
            it.amounts[count * machines + m] = it.costs[row] * change
            it.duals[row * machines + m] = it.trial[row * machines + m]
            has_changed |= change != 0
        it.listed[count] = it.rows[row]  # overwritten unless it has changed: a branch here would mispredict
        count += np.uint64(has_changed)
    return int(np.intp(count))


@compiled
def restart(it: Iterate, band: float) -> int:
    """Tie the dual variables to where they are, and shed all rounding. `shift` must hold the scores of w.

    Returns the number of listed rows, which the caller adds to the pull.
    """
    for at in range(it.residuals.size):
        it.residuals[at], it.priors[at], it.duals[at] = it.targets[at] - it.shift[at], it.duals[at], 0.0
    for pull in it.pull:
        first_total = pull.size - it.totals.size
        for f in range(pull.size):
            pull[f] = 0.0 if f < first_total else -it.totals[f - first_total]
    _try_step(it, band, 0.0)
    return _accept_trial(it)


@internal
def _line_search(it: Iterate, band: float, first_slope: float, stiffness: float, longest: float) -> float:
    """A step at which the slope has all but vanished. It is the last one tried."""
    machines, weighted_shift = len(it.w), it.amounts
    for m in range(machines):
        for row in range(it.rows.size):
            weighted_shift[np.uint64(row * machines + m)] = it.costs[row] * it.shift[np.uint64(row * machines + m)]
    low, low_slope, high, high_slope, step = 0.0, first_slope, np.inf, np.inf, 1.0
    for tries_left in range(_TRIES - 1, -1, -1):
        _try_step(it, band, step)
        sums = splat(weighted_shift, 0, 2)
        for at in range(0, it.trial.size, lanes(weighted_shift, 2)):
            left = min(it.trial.size - at, lanes(weighted_shift, 2))
            change = load_first(it.trial, at, 2, left) - load_first(it.duals, at, 2, left)
            sums = fma(change, load_first(weighted_shift, at, 2, left), sums)
        slope = first_slope + step * stiffness - total(sums)
        # Far past the minimum the slope can be small again, so a rising one counts only close to a falling one.
        is_near = slope <= 0 or 2 * low >= step or (step == 1 and slope <= 1e-9 * -first_slope)
        is_flat = is_near and abs(slope) <= _FLAT_ENOUGH * -first_slope
        if is_flat or (slope <= 0 and step >= longest) or first_slope >= 0 or not tries_left:
            break
        if slope < 0:
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope
        secant = 0.99 * low_slope / (low_slope - high_slope)
        step = 3 * step if high == np.inf else low + (high - low) * min(max(secant, 0.1), 0.9 if low else 0.99)
    return step


@internal
def slide(it: Iterate, band: float, first_slope: float, stiffness: float, longest: float) -> int:
    """Move along the direction to about the minimum. `stiffness` is the penalty's curvature. Returns as `restart`."""
    step = _line_search(it, band, first_slope, stiffness, longest)
    for m in range(len(it.w)):
        for f in range(it.penalties.size):
            it.w[m, f] += step * it.direction[m, f]
    for at in range(it.residuals.size):
        it.residuals[at] -= step * it.shift[at]
    return _accept_trial(it)


@internal
def fill(array: NDArray, value: float) -> None:
    for line in array:
        for k in range(line.size):
            line[k] = value


def drive(advance: Callable[[], None], state: np.void, progress: Progress, control: Control) -> None:
    """Advance a method until its state has a status. A step limit of zero winds it up in good order."""
    is_late = False
    while state["status"] == RUNNING:
        if is_late := control.is_out_of_time():
            state["most_steps"] = 0
        advance()
    if state["status"] == OVERFLOWED:
        raise OverflowError
    progress.status = OUT_OF_TIME if is_late and state["status"] == OUT_OF_STEPS else int(state["status"])
    progress.steps, progress.violation = int(state["steps"]), float(state["violation"])


def duals_at(problem: LinearProblem, w: Floats, band: float) -> Progress:
    """A start at w, with the dual variables that answer its scores."""
    progress = Progress(w, np.zeros(problem.targets.shape))
    it = Iterate.of(problem, progress)
    it.find_shift(problem, w)
    restart(it, band)
    return progress
