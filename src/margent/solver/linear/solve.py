"""Choose among the linear solvers."""

import math
from dataclasses import replace

import numpy as np

from margent.runtime.blas import single_threaded_blas
from margent.solver.control import Control
from margent.solver.linear.by_kernel import solve_by_kernel
from margent.solver.linear.coordinate import MACHINES_PER_PASS, coordinate_descent
from margent.solver.linear.l1.solve import solve_l1
from margent.solver.linear.losses import objectives
from margent.solver.linear.newton import newton
from margent.solver.linear.newton_system import ALWAYS_SQUARE_UP_TO
from margent.solver.linear.problem import SIMPLEX, TUBE, LinearProblem, Progress
from margent.solver.linear.square import LARGEST_SQUARE
from margent.solver.problem import OUT_OF_STEPS, OUT_OF_TIME, RUNNING, SOLVED

_WIDE_FROM = 400  # unknowns; or half as many as rows
_EXACT_SHARE = 1e-6  # of `tol`
_ROUNDING = 1e-13  # of the spread of the targets
_EXACT_STEPS = 80
_SAMPLE_ABOVE, _SAMPLE_STRIDE = 100, 8  # rows per feature
_FEWEST_PASSES, _MOST_PASSES = 20, 10_000
_CACHED_ENTRIES = 3e6


def _is_wide(unknowns: int, rows: int) -> bool:
    return unknowns > min(_WIDE_FROM, max(50, rows // 2))


def _suits_kernel_solver(problem: LinearProblem) -> bool:
    is_square_small = problem.unknowns <= min(LARGEST_SQUARE, max(ALWAYS_SQUARE_UP_TO, problem.rows.size))
    return problem.loss.kind != SIMPLEX and not is_square_small


def machines_per_problem(features: int, rows: int, is_l1: bool) -> int:
    """How many one-vs-rest machines are best solved together."""
    return MACHINES_PER_PASS if _is_wide(features + 1, rows) and not is_l1 else 1


def solve_linear(
    problem: LinearProblem, control: Control, start: Progress | None = None, exact: bool = False
) -> Progress:
    """Reach the problem's `tol`. With `exact`, go on toward what float64 allows."""
    progress, features, rows = start or Progress.at_zero(problem), problem.design.features, problem.rows.size
    finest = problem
    if exact:
        finest = replace(problem, tol=min(problem.tol, max(_EXACT_SHARE * problem.tol, _ROUNDING * problem.spread)))
    band = 2.0 if start is None else 0.02
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        if _is_wide(problem.unknowns, rows) and not problem.is_l1:
            if not math.isfinite(problem.stiffness):
                raise OverflowError
            coordinate_descent(finest, progress, control, _passes_worth_trying(problem))
            if progress.status == RUNNING and _suits_kernel_solver(problem):
                solve_by_kernel(problem, progress, control, exact)
            if progress.status != RUNNING:
                return progress
            if problem.unknowns > LARGEST_SQUARE:  # conjugate gradients need a well-conditioned start
                band = max(band, problem.stiffness / problem.spread / 30)
        elif start is None and rows > _SAMPLE_ABOVE * (features + 50):
            progress.w, band = solve_linear(_sample_of(problem), control).w, 0.2
        _second_order(problem, progress, control, band)
        finest = finest if exact else replace(problem, tol=problem.tol_for_small_gap(progress.duals))
        is_rough = progress.status == SOLVED and (exact or progress.violation > finest.tol)
        return _polished(finest, progress, control) if is_rough else progress


def _passes_worth_trying(problem: LinearProblem) -> float:
    """As many passes of coordinate descent as take about as long as the method that would follow. Times are in ns."""
    design, rows, side = problem.design, problem.rows.size, min(problem.unknowns, problem.rows.size)
    if _suits_kernel_solver(problem):
        if problem.loss.kind == TUBE:  # nearly all rows are free, which the kernel solver likes least
            return _MOST_PASSES
        other_time = problem.machines * (1e6 + rows**2 * (1 + 0.015 * design.entries_per_row))
    else:
        systems = 1 if problem.loss.kind == SIMPLEX else problem.machines
        steps = (10 if problem.loss.is_squared else 40) + 5 * math.log10(min(1 + problem.stiffness, 1e10))
        other_time = systems * steps * (side**3 / 150 + 2 * side**2 + 1e5)
    dense_time = 0.15 * problem.machines + 0.4 * (rows * design.features > _CACHED_ENTRIES)
    entry_time = 1 + 2 * (problem.machines > 1) if design.is_sparse else dense_time
    pass_time = rows * (20 + entry_time * design.entries_per_row)
    return min(max(other_time / pass_time, _FEWEST_PASSES), _MOST_PASSES)


def _sample_of(problem: LinearProblem) -> LinearProblem:
    few = slice(None, None, _SAMPLE_STRIDE)
    targets, costs = problem.targets[few].copy(), problem.costs[few] * _SAMPLE_STRIDE
    return replace(problem, rows=problem.rows[few].copy(), targets=targets, costs=costs, tol=0.1 * problem.spread)


def _polished(finest: LinearProblem, solved: Progress, control: Control) -> Progress:
    """The better of a solution and of some more steps from it."""
    limits = replace(control, most_steps=min(control.most_steps, solved.steps + _EXACT_STEPS))
    finer = replace(solved, w=solved.w.copy(), duals=solved.duals.copy())
    _second_order(finest, finer, limits, first_band=1e-4)
    if finer.violation > max(solved.violation, finest.tol):
        return solved
    finer.status = SOLVED
    if finer.duals_give_w:
        return finer
    # So narrow a band can leave the duals noisier than the earlier ones, which hold for any w.
    options = finer, replace(finer, duals=solved.duals)
    return min(options, key=lambda option: sum(gap for _, gap in objectives(finest, option)))


def _second_order(problem: LinearProblem, progress: Progress, control: Control, first_band: float) -> None:
    """`first_band` is a share of the targets' spread."""
    if problem.is_l1:
        return solve_l1(problem, progress, control)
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
    progress.duals_give_w = all(own.duals_give_w for own in machines)
    progress.status, progress.violation = worst.status, max(own.violation for own in machines)
