"""Linear machines, trained on w itself."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Layout, Matrix
from margent.kernels.sparse_rows import used_columns, with_columns
from margent.machines.calibration import FOLDS, Sigmoids, deal_folds, fit_sigmoids, folds_needed
from margent.machines.certificate import Certificate
from margent.machines.formulations import EXACT_UP_TO, target_scale
from margent.machines.schemes import Tasks
from margent.runtime.blas import single_threaded_blas
from margent.runtime.threads import each
from margent.solver.control import Control
from margent.solver.linear.iterate import duals_at
from margent.solver.linear.losses import objectives
from margent.solver.linear.problem import HINGE, SIMPLEX, TUBE, LinearProblem, Loss, Progress
from margent.solver.linear.solve import machines_per_problem, solve_linear
from margent.solver.problem import SOLVED

_FOLD_TOL = 0.1
_MOST_ROUTED_STEPS = 1000
_WORTH_A_THREAD = 10_000  # entries; smaller machines would only fight over the GIL


class LinearFit(NamedTuple):
    normals: Floats  # of shape (machines, features)
    intercepts: Floats
    certificate: Certificate
    steps: int
    statuses: Indices
    sigmoids: Sigmoids | None
    duals: list[Floats]  # by groups of machines, for the rows that have weight


class _Solved(NamedTuple):
    progress: Progress
    certificates: list[tuple[float, ...]]  # the fields of each
    sigmoids: Sigmoids


@dataclass(frozen=True)
class LinearTrainer:
    loss: Loss
    C: float
    tol: float
    intercept_penalty: float
    control: Control
    is_l1: bool = False
    is_calibrated: bool = False

    def train(self, X: Matrix, targets: np.ndarray, weights: Floats, previous: Floats | None = None) -> LinearFit:
        """`targets` are class numbers, or values for the TUBE loss. `previous` holds normals, with intercepts last."""
        features = X.shape[1]
        if not (sp.issparse(X) and 0 < X.nnz < 2 * features):
            return self._train(X, targets, weights, previous)
        used = used_columns(X)  # an empty column has no weight, and should cost no time
        if previous is not None:
            previous = previous[:, np.append(used, -1)] if previous.shape[1] == features + 1 else None
        fit = self._train(with_columns(X, used), targets, weights, previous)
        normals = np.zeros((len(fit.normals), features), order="F")
        normals[:, used] = fit.normals
        return fit._replace(normals=normals)

    def _train(self, X: Matrix, targets: np.ndarray, weights: Floats, previous: Floats | None) -> LinearFit:
        rows, control, is_free = weights.nonzero()[0], self.control, self.intercept_penalty == 0
        layout, targets, weights = Layout.choose(X, rows, centred=is_free), targets[rows], weights[rows]
        design = Design.of(X, layout, control.threads)
        groups, scale, offset = self._groups(targets, X.shape[1]), 1.0, 0.0
        if self.loss.kind == TUBE:
            sample = np.sort(targets[:: 1 + rows.size // 100])
            scale, offset = target_scale(targets), float(sample[sample.size // 2]) if is_free else 0.0
        starts = None
        if previous is not None and previous.shape == (sum(map(len, groups)), X.shape[1] + 1):
            starts = np.array(previous, order="C")
            starts[:, -1] += starts[:, :-1] @ layout.centre - offset
            starts[:, -1] *= self.intercept_penalty < np.inf
        costs, tol, finished = self.C * weights, self.tol * scale, list[range]()

        def solve(group: range) -> _Solved:
            own = (targets - offset)[:, None] if self.loss.kind == TUBE else self._coded(targets, group)
            problem = LinearProblem(design, rows, own, costs, self.loss, tol, self.intercept_penalty, self.is_l1)
            start = None
            if starts is not None:
                w = starts[group.start - groups[0].start : group.stop - groups[0].start]
                start = duals_at(problem, w, 0.0 if self.loss.is_squared else 1e-3 * scale)
            progress = solve_linear(problem, control, start, exact=rows.size <= EXACT_UP_TO)
            certificates: list[tuple[float, ...]] = [
                (progress.status == SOLVED, progress.violation / scale, primal, primal - gap, gap)
                for primal, gap in objectives(problem, progress)
            ]
            sigmoids = self._calibrate(problem, progress, targets, weights) if self.is_calibrated else np.empty((0, 2))
            finished.append(group)
            if control.on_progress:
                control.on_progress(len(finished) / len(groups))
            return _Solved(progress, certificates, sigmoids)

        threads = control.threads if rows.size * (design.entries_per_row + 8) > _WORTH_A_THREAD else 1
        try:
            with single_threaded_blas():
                done = each(solve, groups, threads, cancel=control.cancel)
        except OverflowError:
            raise ValueError("The objective overflows float64 on this data. Scale the features, or lower C.") from None
        w = np.empty((sum(map(len, groups)), X.shape[1] + 1), order="F")  # the order in which sparse rows read it
        np.concatenate([solved.progress.w for solved in done], out=w)
        return LinearFit(
            normals=w[:, :-1],
            intercepts=w[:, -1] - (w[:, layout.centre_columns] * layout.centre_values).sum(axis=1) + offset,
            certificate=Certificate.of_machines(np.array([own for solved in done for own in solved.certificates])),
            steps=max(solved.progress.steps for solved in done),
            statuses=np.array([solved.progress.status for solved in done]),
            sigmoids=np.concatenate([solved.sigmoids for solved in done]) if self.is_calibrated else None,
            duals=[solved.progress.duals for solved in done],
        )

    def _coded(self, classes: Indices, group: range) -> Floats:
        """Each row's target in each of the group's machines."""
        is_positive = classes[:, None] == np.arange(group.start, group.stop)
        return np.where(is_positive, 1.0, -1.0 if self.loss.kind == HINGE else 0.0)

    def _groups(self, targets: np.ndarray, features: int) -> list[range]:
        """The positive classes of the machines, by the problem that solves them."""
        if self.loss.kind == TUBE:
            return [range(1)]
        classes = int(targets.max()) + 1
        if self.loss.kind == SIMPLEX:
            return [range(classes)]
        if classes == 2:
            return [range(1, 2)]
        count = -(-classes // machines_per_problem(features, targets.size, self.is_l1))
        count += count % 2 * (count < classes)  # an even number shares out better
        return [range(classes * k // count, classes * (k + 1) // count) for k in range(count)]

    def _calibrate(self, problem: LinearProblem, full: Progress, classes: Indices, weights: Floats) -> Sigmoids:
        """Fit a sigmoid for each machine to scores of rows that were held out."""
        seen = problem.scores(full.w)
        unseen, folds = seen.copy(), deal_folds(classes, seen[:, 0])
        count, shares = folds_needed(np.bincount(classes).min()), np.where(folds < 0, 1.0, 0.0)
        for fold in range(count):
            is_held_out = folds == fold
            rest = replace(problem, costs=problem.costs * ~is_held_out, tol=max(problem.tol, _FOLD_TOL))
            w = solve_linear(rest, self.control, Progress(full.w.copy(), full.duals.copy())).w
            unseen[is_held_out] = problem.design.scores(problem.rows[is_held_out], w)
            shares[is_held_out] = FOLDS / count
        is_positive = problem.targets > 0
        if self.loss.kind == SIMPLEX:
            seen, unseen = leads(seen), leads(unseen)
        sizes, machines = np.full(len(full.w), classes.size), len(full.w)
        weights, shares = np.tile(weights, machines), np.tile(shares, machines)
        return fit_sigmoids(unseen.T.ravel(), seen.T.ravel(), is_positive.T.ravel(), weights, shares, sizes, rivals=1)


def linear_duals(
    design: Design, tasks: Tasks, loss: Loss, C: float, guess: Floats | None, tol: float, control: Control
) -> tuple[Floats, Indices]:
    """A linear kernel's coefficients, and the steps that each machine took. The kernel solver can finish from them."""
    coefs, steps = np.empty(tasks.rows.size), []
    limits = replace(control, most_steps=min(control.most_steps, _MOST_ROUTED_STEPS))
    for own in tasks.slices():
        targets, costs, start = tasks.targets[own, None], C * tasks.weights[own], None
        centred = targets - targets.mean() * (loss.kind == TUBE)
        problem = LinearProblem(design, tasks.rows[own], centred, costs, loss, tol * target_scale(targets) / 4)
        if guess is not None:
            w = design.pull(problem.rows, guess[own, None])
            is_support = guess[own] != 0
            w[:, -1] = np.median((centred - problem.scores(w))[is_support]) if is_support.any() else 0
            start = Progress(w, (guess[own] / costs).clip(*(-np.inf, np.inf) if loss.is_squared else (-1, 1))[:, None])
        progress = solve_linear(replace(problem, needs_duals=True), limits, start)
        coefs[own] = costs * progress.duals[:, 0]
        steps.append(progress.steps)
    return coefs, np.array(steps)


def leads(scores: Floats) -> Floats:
    """Each class's score less the best of the others'. Only these differences mean anything to Crammer-Singer."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T[:, :, None]
    return scores - np.where(scores == best, second, best)
