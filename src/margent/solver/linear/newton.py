"""An augmented Lagrangian method with semismooth Newton steps, which no scaling of the columns can slow.

Tying each dual variable to its last value rounds off the loss's kink over a *band* of scores. Newton's method
minimises that smooth problem, and only the rows inside the band enter its Hessian. Then the dual variables are
updated and the band narrows. A squared loss is smooth already, and needs no band.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from margent.kernels.design import Design
from margent.kernels.gram import Floats
from margent.solver.control import Control
from margent.solver.linear.newton_system import NewtonSystem
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Progress, responses
from margent.solver.problem import OUT_OF_PRECISION, RUNNING, SOLVED

_NARROWING = 0.2
_NARROWEST = 1e-9  # of the first band; a narrower band would amplify rounding in the scores too much
_INTERCEPT_DAMPING = 1e-8
_FRUITLESS_ROUNDS = 6
_STEPS_PER_ROUND = 100
_POLISHES = 8  # steps for the sake of the duals alone


def line_search(slope_at: Callable[[float], float], first_slope: float) -> float:
    """A step at which a convex function's slope has all but vanished. The last call is at the step returned."""
    low, low_slope, high, high_slope, step = 0.0, first_slope, np.inf, np.inf, 1.0
    for _ in range(60):
        slope, tried = slope_at(step), step
        # Far past the minimum the slope can be small again, so a rising one counts only close to a falling one.
        if abs(slope) <= 0.05 * abs(first_slope) and (
            slope <= 0 or 2 * low >= step or (step == 1 and slope <= 1e-9 * -first_slope)
        ):
            break
        if slope < 0:
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope
        if high == np.inf:
            step *= 3
        else:
            step = low + (high - low) * min(max(low_slope / (low_slope - high_slope) * 0.99, 0.1), 0.9 if low else 0.99)
    return tried


class _Newton:
    def __init__(self, problem: LinearProblem, progress: Progress, control: Control) -> None:
        self._problem, self._progress, self._control = problem, progress, control
        self._system = NewtonSystem(problem.design, problem.rows, problem.intercept_penalty < np.inf)
        self._finish = 1e-6 if problem.needs_duals else 1.0 if problem.loss.is_squared else 0.1
        self._costs, self._penalties = problem.costs[:, None], problem.penalties

    def minimise(self, band: float) -> None:
        """One round: minimise the smoothed problem, and take its dual variables."""
        problem, progress, priors = self._problem, self._progress, self._progress.duals
        scores = problem.scores(progress.w)
        duals = responses(problem, scores, priors, band)
        pull, remaining, polishes = problem.pull(self._costs * duals), np.inf, 0
        for _ in range(_STEPS_PER_ROUND):
            progress.status = self._control.status_after(progress.steps)
            if progress.status != RUNNING:
                break
            progress.steps += 1
            downhill = pull - self._penalties * progress.w
            direction = self._direction(duals, band, downhill)
            shift, first_slope = problem.scores(direction), -float(np.vdot(downhill, direction))
            remaining = float(abs(shift).max())
            if not np.isfinite(remaining + first_slope):
                raise OverflowError
            if first_slope >= 0:
                break
            weighted, stiffness = self._costs * shift, np.vdot(self._penalties * direction, direction)
            trial = [scores, duals]

            def slope_at(step: float) -> float:
                trial[0] = scores + step * shift  # noqa: B023
                trial[1] = responses(problem, trial[0], priors, band)  # noqa: B023
                return first_slope + step * stiffness - np.vdot(trial[1] - duals, weighted)  # noqa: B023

            progress.w += line_search(slope_at, first_slope) * direction
            change, (scores, duals) = trial[1] - duals, trial
            changed = np.flatnonzero(change != 0 if change.shape[1] == 1 else change.any(axis=1))
            pull += problem.pull(self._costs[changed] * change[changed], changed)
            violation = band * abs(duals - priors).max()
            if violation > problem.tol:
                if remaining <= max(0.1 * violation, problem.tol * self._finish):
                    break
            elif remaining <= problem.tol * self._finish:
                polishes += 1
                if polishes > _POLISHES or self._duals_certify(pull):
                    break
        progress.violation, progress.duals = max(remaining, band * abs(duals - priors).max()), duals

    def _duals_certify(self, pull: Floats) -> bool:
        """With large columns, the scores settle before the duals give w closely enough for a small gap."""
        misfit = ((pull - self._penalties * self._progress.w)[:, self._penalties > 0] ** 2).sum()
        return bool(misfit <= max(self._problem.tol, 1e-9) * self._problem.costs.sum())

    def _direction(self, duals: Floats, band: float, downhill: Floats) -> Floats:
        problem, penalties = self._problem, self._penalties.copy()
        curvature = problem.costs / (band + problem.loss.softness)
        is_free = penalties == 0
        penalties[is_free] = _INTERCEPT_DAMPING * curvature.mean()
        if problem.loss.kind == SIMPLEX:
            return _simplex_direction(problem, duals != problem.targets, curvature, penalties, downhill)
        size = abs(duals[:, 0])
        is_inside = (size > 0) if problem.loss.is_squared else (size > 0) & (size < 1)
        if not is_inside.any():
            penalties[is_free] = curvature.mean()
        return self._system.solve(curvature * is_inside, penalties, downhill[0])[None]


def _simplex_direction(
    problem: LinearProblem, support: Floats, curvature: Floats, penalties: Floats, downhill: Floats
) -> Floats:
    """A row's Hessian is I - 11'/size on the classes in its support: a sum of squares in the stacked w."""
    active = (support.sum(axis=1) > 1).nonzero()[0]
    support, curvature, classes = support[active], curvature[active], len(downhill)
    ones = np.full((active.size, 1), float(problem.intercept_penalty < np.inf))
    X = sp.hstack([sp.csr_array(problem.design.matrix[problem.rows[active]]), sp.csr_array(ones)], format="csr")
    singles = sp.block_diag([X[own] for own in support.T])
    together = sp.hstack([sp.diags_array(own.astype(float)) @ X for own in support.T])
    weights = np.concatenate([*(curvature[own] for own in support.T), -curvature / support.sum(axis=1), [0.0]])
    stacked = Design.as_it_is(
        sp.vstack([singles, together, sp.csr_array((1, downhill.size))], format="csr"), problem.design.threads
    )
    system = NewtonSystem(stacked, np.arange(weights.size), has_ones=False)
    step = system.solve(weights, np.append(np.tile(penalties, classes), 1), np.append(downhill, 0))
    return step[:-1].reshape(downhill.shape)


def newton(problem: LinearProblem, progress: Progress, control: Control, first_band: float) -> None:
    """Solve for one machine, or for the classes of SIMPLEX."""
    band, best, fruitless = 0.0 if problem.loss.is_squared else first_band, np.inf, 0
    minimise = _Newton(problem, progress, control).minimise
    while True:
        minimise(band)
        is_narrowest = band <= max(_NARROWEST * first_band, 0.01 * problem.tol)
        best, fruitless = min(best, progress.violation), fruitless + (is_narrowest and progress.violation > best / 2)
        if progress.violation <= problem.tol:
            progress.status = SOLVED
        elif progress.status == RUNNING and fruitless >= _FRUITLESS_ROUNDS:
            progress.status = OUT_OF_PRECISION
        if progress.status != RUNNING:
            return
        band *= 1.0 if is_narrowest else _NARROWING
