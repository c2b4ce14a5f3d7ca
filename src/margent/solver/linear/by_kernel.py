"""Wide problems on which coordinate descent crawls, and whose Hessian is too large, go to the kernel solver.

Long rows that are nearly equal but differ in their targets are the usual cause. The kernel solver's steps are of
second order in a pair of rows, and it keeps the products between rows that it has computed.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.cpu_gram import coordinate_gram
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.solver.control import UNLIMITED, Control
from margent.solver.linear.problem import HINGE, LinearProblem, Progress
from margent.solver.problem import RUNNING, SOLVED, Batch, margin_variables, new_variables, tube_variables
from margent.solver.solve import Solver

_FLOAT32_UP_TO = 20_000  # rows; on more, products through w gain more


def solve_by_kernel(problem: LinearProblem, progress: Progress, control: Control, exact: bool) -> None:
    """For the HINGE and TUBE losses. Leaves the status RUNNING where kernel values are not precise enough."""
    X, count, is_free = _matrix(problem), problem.rows.size, problem.intercept_penalty == 0
    rows, most_steps = np.arange(X.shape[0]), min((control.most_steps - progress.steps) * count, UNLIMITED)
    layout, rough = Layout.choose(X, rows, centred=False), count <= _FLOAT32_UP_TO and not exact
    gram = coordinate_gram(Kernel("linear"), layout, X, rows, control.threads, rough)
    parts = [_variables(problem, targets, is_free) for targets in problem.targets.T]
    batch = Batch.of(np.concatenate(parts), [part.size for part in parts])
    batch.problems["inherits"][1:] = True
    batch.start_near(np.concatenate([_guess(problem, duals, is_free) for duals in progress.duals.T]))
    solver = Solver(gram, replace(control, most_steps=most_steps), control.memory // 2, exact)
    finer = problem.tol_for_small_gap(progress.duals)
    solver.solve(batch, lambda batch: np.ones(len(parts)), finer)

    statuses, steps = batch.problems["status"], int(batch.problems["steps"].max())
    stops = statuses[batch.was_stopped].tolist()
    if not stops and batch.proven_violations.max() > problem.tol:
        progress.status = RUNNING
        return
    for machine, w in enumerate(progress.w):
        variables = batch.variables_of(machine)
        beta = np.bincount(variables["row"], variables["beta"])[:count].astype(float)
        support = beta.nonzero()[0]
        w[:-1] = problem.design.combine(problem.rows[support], beta[support])
        w[-1] = batch.problems["level"][machine, 0] if is_free else beta.sum() / problem.intercept_penalty
        progress.duals[:, machine] = np.divide(beta, problem.costs, out=np.zeros(count), where=problem.costs > 0)
    progress.status, progress.steps = stops[0] if stops else SOLVED, progress.steps + math.ceil(steps / count)
    progress.violation = float(batch.problems["violation"].max())


def _matrix(problem: LinearProblem) -> Matrix:
    """A penalised intercept is one more column. A row of zeros then takes up the coefficients' sum, and so frees it."""
    X = problem.design.matrix[problem.rows]
    if problem.intercept_penalty == 0:
        return X
    column = np.full((X.shape[0], 1), problem.intercept_penalty**-0.5)
    if not sp.issparse(X):
        return np.pad(np.hstack([X, column]), ((0, 1), (0, 0)))
    return sp.vstack([sp.hstack([X, sp.csr_array(column)]), sp.csr_array((1, X.shape[1] + 1))], format="csr")


def _variables(problem: LinearProblem, targets: Floats, is_free: bool) -> NDArray:
    loss, costs, rows = problem.loss, problem.costs, np.arange(targets.size)
    bounds = np.where(costs > 0, np.inf, 0.0) if loss.is_squared else costs
    if loss.kind == HINGE:
        variables = margin_variables(rows, targets, bounds)
    else:
        variables = tube_variables(rows, targets, loss.epsilon, bounds)
    if loss.is_squared:
        variables["ridge"] = np.divide(0.5, costs, out=np.zeros(costs.size), where=costs > 0)[variables["row"]]
    return variables if is_free else np.concatenate((variables, new_variables(rows[-1:] + 1, 0.0, -np.inf, np.inf)))


def _guess(problem: LinearProblem, duals: Floats, is_free: bool) -> Floats:
    """For each variable. Those of a tube are then cut to their own side."""
    beta = problem.costs * duals
    guess = np.tile(beta, 1 if problem.loss.kind == HINGE else 2)
    return guess if is_free else np.append(guess, -beta.sum())
