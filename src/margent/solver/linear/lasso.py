"""The l1 penalty with a squared loss, by proximal Newton steps on a working set of features."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import Design
from margent.kernels.gram import Floats
from margent.runtime.compile import compiled
from margent.solver.control import Control
from margent.solver.linear.newton import line_search
from margent.solver.linear.newton_system import LARGEST_SQUARE, bordered_square, solve_definite
from margent.solver.linear.problem import LinearProblem, Progress, responses
from margent.solver.problem import OUT_OF_PRECISION, RUNNING, SOLVED

_FEWEST_FEATURES = 200
_SWEEPS, _ATTEMPTS = 20, 6
_DAMPING = 1e-10
_FRUITLESS_STEPS = 10


@compiled
def _sweep(H: NDArray, penalties: NDArray, w: NDArray, pull: NDArray, goal: float) -> bool:
    """Coordinate descent on the quadratic model. Returns whether the goal was reached."""
    for _ in range(_SWEEPS):
        worst = 0.0
        for f in range(w.size):
            free = H[f, f] * w[f] + pull[f]
            new = (max(free - penalties[f], 0.0) + min(free + penalties[f], 0.0)) / H[f, f]
            change, w[f] = new - w[f], new
            if change:
                worst = max(worst, abs(change) * H[f, f])
                for g in range(w.size):
                    pull[g] -= change * H[f, g]
        if worst <= goal:
            return True
    return False


def _minimise_model(H: Floats, penalties: Floats, start: Floats, pull: Floats, goal: float) -> Floats:
    """Sweeps find the signs; where they crawl, Newton steps with the signs held cross the valley."""
    w, pull = start.copy(), pull.copy()
    for _ in range(_ATTEMPTS):
        if _sweep(H, penalties, w, pull, goal):
            break
        for _ in range(max(1, min(w.size, int(3e7 / w.size**3)))):
            support = ((w != 0) | (penalties == 0)).nonzero()[0]
            if not support.size:
                break
            step = solve_definite(H[np.ix_(support, support)], (pull - penalties * np.sign(w))[support])
            crosses = (step * w[support] < 0) & (penalties[support] > 0)
            rooms = np.divide(-w[support], step, out=np.full(step.size, np.inf), where=crosses)
            length = min(1.0, rooms.min())
            w[support] = np.where(rooms <= length, 0, w[support] + length * step)
            pull -= length * (step @ H[support])
            if length == 1:
                break
    return w


def lasso(problem: LinearProblem, progress: Progress, control: Control) -> None:
    """Solve for one machine. The violation is in the penalty's units: a pull of 1 balances it."""
    design, penalties, costs, w = problem.design, problem.penalties, problem.costs[:, None], progress.w[0]
    best, fruitless = np.inf, 0
    while True:
        scores = problem.scores(progress.w)
        progress.duals = duals = responses(problem, scores, scores, 0.0)
        pull = problem.pull(costs * duals)[0]
        excess = np.where(w == 0, abs(pull) - penalties, abs(pull - penalties * np.sign(w)))
        progress.violation = max(float(excess.max()), 0.0)
        progress.status = SOLVED if progress.violation <= problem.tol else control.status_after(progress.steps)
        objective = penalties @ abs(w) + np.vdot(costs, duals**2) / 4
        if not np.isfinite(objective + progress.violation):
            raise OverflowError
        best, fruitless = min(best, objective), 0 if objective < best * (1 - 1e-14) else fruitless + 1
        if progress.status == RUNNING and fruitless > _FRUITLESS_STEPS:
            progress.status = OUT_OF_PRECISION
        if progress.status != RUNNING:
            return
        progress.steps += 1

        chosen, active = _working_set(w[:-1], excess[:-1]), (costs * duals).nonzero()[0]
        rows, part = problem.rows[active], design
        if chosen.size <= design.features:
            rows, part = np.arange(active.size), Design.as_it_is(design.matrix[rows][:, chosen[:-1]], design.threads)
        H = bordered_square(part, rows, 2 * problem.costs[active], problem.intercept_penalty < np.inf)
        H = np.tril(H) + np.tril(H, -1).T
        H.ravel()[:: len(H) + 1] += _DAMPING * (H.diagonal() + 1e-6 * problem.costs.mean())
        direction = np.zeros_like(progress.w)
        goal = max(0.01 * progress.violation, 0.1 * problem.tol)
        direction[0, chosen] = _minimise_model(H, penalties[chosen], w[chosen], pull[chosen], goal) - w[chosen]
        w += _step_length(problem, w, direction, scores, duals) * direction[0]


def _working_set(w: Floats, excess: Floats) -> NDArray[np.intp]:
    """The support and as many of the worst violators, then the intercept."""
    size = max(_FEWEST_FEATURES, 2 * int(np.count_nonzero(w)))
    if size >= w.size <= LARGEST_SQUARE:
        return np.arange(w.size + 1)
    priority = np.where(w != 0, np.inf, excess) if size <= 1.5 * LARGEST_SQUARE else excess
    size = min(size, LARGEST_SQUARE)
    return np.append(np.sort(np.argpartition(-priority, size - 1)[:size]), w.size)


def _step_length(problem: LinearProblem, w: Floats, direction: Floats, scores: Floats, duals: Floats) -> float:
    """At most 1, where the model's zeros are. The penalty is bounded from above by its chord."""
    shift = problem.scores(direction)
    chord, weighted = problem.penalties @ (abs(w + direction[0]) - abs(w)), problem.costs[:, None] * shift

    def slope_at(step: float) -> float:
        slope = chord - np.vdot(responses(problem, scores + step * shift, scores, 0.0), weighted)
        return max(slope, 0.0) if step == 1 else slope

    first_slope = chord - np.vdot(duals, weighted)
    return line_search(slope_at, first_slope) if first_slope < 0 else 1.0
