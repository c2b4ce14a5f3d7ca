"""Linear machines, trained on w itself."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Layout, Matrix
from margent.machines.calibration import FOLDS, Sigmoids, deal_folds, fit_sigmoids, folds_needed
from margent.machines.certificate import Certificate
from margent.machines.formulations import EXACT_UP_TO, Formulation, target_scale
from margent.machines.schemes import Tasks
from margent.runtime.threads import each
from margent.solver.control import Control
from margent.solver.linear.problem import HINGE, SIMPLEX, TUBE, LinearProblem, Loss, Progress, objectives, responses
from margent.solver.linear.solve import machines_per_problem, solve_linear
from margent.solver.problem import SOLVED

_FOLD_TOL = 0.1
_MOST_ROUTED_STEPS = 1000


class LinearFit(NamedTuple):
    normals: Floats  # of shape (machines, features)
    intercepts: Floats
    certificate: Certificate
    steps: int
    statuses: Indices
    sigmoids: Sigmoids | None
    duals: list[Floats]  # by groups of machines, for the rows that have weight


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
        rows, control, is_free = weights.nonzero()[0], self.control, self.intercept_penalty == 0
        layout, targets, weights = Layout.choose(X, rows, centred=is_free), targets[rows], weights[rows]
        groups, scale = self._groups(targets, X.shape[1]), target_scale(targets) if self.loss.kind == TUBE else 1.0
        design, centre = Design.of(X, layout, control.threads), layout.centre
        offset = float(np.median(targets[:: 1 + rows.size // 100])) if self.loss.kind == TUBE and is_free else 0.0
        if previous is not None and previous.shape != (sum(map(len, groups)), X.shape[1] + 1):
            previous = None
        finished = list[range]()

        def solve(group: range) -> tuple[Progress, list[Certificate], Sigmoids | None]:
            own = (targets - offset)[:, None] if self.loss.kind == TUBE else 1.0 * (targets[:, None] == group)
            own = 2 * own - 1 if self.loss.kind == HINGE else own
            problem = LinearProblem(
                design, rows, own, self.C * weights, self.loss, self.tol * scale, self.intercept_penalty, self.is_l1
            )
            start = None
            if previous is not None:
                w = previous[group.start - groups[0].start : group.stop - groups[0].start].copy()
                w[:, -1] = (w[:, -1] + w[:, :-1] @ centre - offset) * (self.intercept_penalty < np.inf)
                start = Progress(
                    w, responses(problem, problem.scores(w), 0 * own, 0.0 if self.loss.is_squared else 1e-3 * scale)
                )
            progress = solve_linear(problem, control, start, exact=rows.size <= EXACT_UP_TO)
            certificates = [
                Certificate(progress.status == SOLVED, float(progress.violation / scale), primal, primal - gap, gap)
                for primal, gap in np.transpose(objectives(problem, progress)).tolist()
            ]
            sigmoids = self._calibrate(problem, progress, targets, weights) if self.is_calibrated else None
            finished.append(group)
            if control.on_progress:
                control.on_progress(len(finished) / len(groups))
            return progress, certificates, sigmoids

        try:
            done = each(solve, groups, control.threads, cancel=control.cancel)
        except OverflowError:
            raise ValueError("The objective overflows float64 on this data. Scale the features, or lower C.") from None
        w = np.concatenate([progress.w for progress, _, _ in done])
        return LinearFit(
            w[:, :-1].copy(order="F"),  # the order in which sparse rows read them
            w[:, -1] - (w[:, :-1] * centre).sum(axis=1) + offset,
            Certificate.of_machines(tuple(own for _, certificates, _ in done for own in certificates)),
            max(progress.steps for progress, _, _ in done),
            np.array([progress.status for progress, _, _ in done]),
            np.concatenate([sigmoids for _, _, sigmoids in done]) if self.is_calibrated else None,
            [progress.duals for progress, _, _ in done],
        )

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
            unseen[is_held_out], shares[is_held_out] = (
                replace(problem, rows=problem.rows[is_held_out]).scores(w),
                FOLDS / count,
            )
        is_positive = problem.targets > 0
        if self.loss.kind == SIMPLEX:
            seen, unseen = leads(seen), leads(unseen)
        sizes, machines = np.full(len(full.w), classes.size), len(full.w)
        weights, shares = np.tile(weights, machines), np.tile(shares, machines)
        return fit_sigmoids(unseen.T.ravel(), seen.T.ravel(), is_positive.T.ravel(), weights, shares, sizes, rivals=1)


def linear_duals(
    design: Design, tasks: Tasks, formulation: Formulation, guess: Floats | None, tol: float, control: Control
) -> tuple[Floats, Indices]:
    """A linear kernel's coefficients, and the steps that each machine took. The kernel solver can finish from them."""
    (loss, C), coefs, steps = formulation.as_linear() or (Loss(HINGE), 1.0), np.empty(tasks.rows.size), []
    limits = replace(control, most_steps=min(control.most_steps, _MOST_ROUTED_STEPS))
    for own in tasks.slices():
        targets, costs, start = tasks.targets[own, None], C * tasks.weights[own], None
        centred = targets - targets.mean() * (loss.kind == TUBE)
        problem = LinearProblem(design, tasks.rows[own], centred, costs, loss, tol * target_scale(targets) / 4)
        if guess is not None:
            w = problem.pull(guess[own, None])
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
