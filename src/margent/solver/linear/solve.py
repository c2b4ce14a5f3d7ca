"""Choose among the linear solvers."""

from dataclasses import replace

import numpy as np

from margent.runtime.blas import single_threaded_blas
from margent.solver.control import Control
from margent.solver.linear.coordinate import MACHINES_PER_PASS, coordinate_descent
from margent.solver.linear.lasso import lasso
from margent.solver.linear.newton import newton
from margent.solver.linear.newton_system import LARGEST_SQUARE
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Progress, objectives
from margent.solver.problem import OUT_OF_STEPS, OUT_OF_TIME, RUNNING, SOLVED

_NEWTON_FIRST_UP_TO = 400  # features or rows
_EXACT_SHARE = 1e-6  # of `tol`
_EXACT_STEPS = 40
_SAMPLE_ABOVE, _SAMPLE_STRIDE = 100, 8  # rows per feature


def machines_per_problem(features: int, rows: int, is_l1: bool) -> int:
    """How many one-vs-rest machines are best solved together."""
    return 1 if is_l1 or min(features, rows) <= _NEWTON_FIRST_UP_TO else MACHINES_PER_PASS


def solve_linear(
    problem: LinearProblem, control: Control, start: Progress | None = None, exact: bool = False
) -> Progress:
    """Reach the problem's `tol`. With `exact`, go on toward what float64 allows."""
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        progress = _solve(problem, control, start)
        if exact and progress.status == SOLVED:
            limits = replace(control, most_steps=min(control.most_steps, progress.steps + _EXACT_STEPS))
            finer = Progress(progress.w.copy(), progress.duals.copy(), progress.steps)
            _second_order(replace(problem, tol=problem.tol * _EXACT_SHARE), finer, limits, first_band=1e-4)
            if finer.violation <= progress.violation:
                # So narrow a band can leave the duals noisier than the earlier ones, which hold for any w.
                options = [replace(finer, duals=duals, status=SOLVED) for duals in (finer.duals, progress.duals)]
                progress = min(options, key=lambda own: objectives(problem, own)[1].sum())
        return progress


def _solve(problem: LinearProblem, control: Control, start: Progress | None) -> Progress:
    progress, features, rows = start or Progress.at_zero(problem), problem.design.features, problem.rows.size
    unknowns = features * (len(progress.w) if problem.loss.kind == SIMPLEX else 1)
    band = 2.0 if start is None else 0.1
    is_wide = min(unknowns, rows) > _NEWTON_FIRST_UP_TO
    if not problem.is_l1 and (is_wide or (problem.loss.kind == SIMPLEX and start is None)):
        if unknowns > LARGEST_SQUARE:  # conjugate gradients need a well-conditioned start
            band = max(band, (problem.costs * problem.design.points.norms[problem.rows]).mean() / problem.spread / 30)
        coordinate_descent(problem, progress, control, most_passes=50 if min(unknowns, rows) <= LARGEST_SQUARE else 300)
    elif start is None and rows > _SAMPLE_ABOVE * (features + 50):
        few = slice(None, None, _SAMPLE_STRIDE)
        targets, costs = problem.targets[few].copy(), problem.costs[few] * _SAMPLE_STRIDE
        sample = replace(problem, rows=problem.rows[few].copy(), targets=targets, costs=costs, tol=0.1 * problem.spread)
        progress.w, band = _solve(sample, control, None).w, 0.2
    if progress.status == RUNNING:
        _second_order(problem, progress, control, band)
    return progress


def _second_order(problem: LinearProblem, progress: Progress, control: Control, first_band: float) -> None:
    """`first_band` is a share of the targets' spread."""
    if problem.is_l1:
        return lasso(problem, progress, control)
    if len(progress.w) == 1 or problem.loss.kind == SIMPLEX:
        return newton(problem, progress, control, first_band * problem.spread)
    machines = [
        Progress(w[None], duals[:, None].copy(), progress.steps)
        for w, duals in zip(progress.w, progress.duals.T, strict=True)
    ]
    for own, targets in zip(machines, problem.targets.T, strict=True):
        newton(replace(problem, targets=targets[:, None].copy()), own, control, first_band * problem.spread)
    worst = max(machines, key=lambda own: (own.status in (OUT_OF_STEPS, OUT_OF_TIME), own.violation))
    progress.duals, progress.steps = np.hstack([own.duals for own in machines]), max(own.steps for own in machines)
    progress.status, progress.violation = worst.status, max(own.violation for own in machines)
