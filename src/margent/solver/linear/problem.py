"""The linear problem, for one or several machines at once:

    minimise  penalty(w) + sum(cost[i] * loss(target[i] - score[i])),   score = X w + b.

Each loss is a maximum over a dual variable a, which is beta / cost:

    loss(r) = max over lo <= a <= hi of  a r - epsilon |a| - softness a^2 / 2.

For the Crammer-Singer loss, a row's `target - a` lies in the simplex instead of a box. Arrays that have an entry
for each row and machine are of shape (rows, machines).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.runtime.compile import compiled, internal
from margent.solver.problem import RUNNING

HINGE, TUBE, SIMPLEX = range(3)


class Loss(NamedTuple):
    kind: int
    is_squared: bool = False
    epsilon: float = 0.0

    @property
    def softness(self) -> float:
        return 0.5 * self.is_squared


@dataclass(frozen=True)
class LinearProblem:
    design: Design
    rows: Indices
    targets: Floats  # signs for HINGE, and one-hot for SIMPLEX
    costs: Floats  # for each row
    loss: Loss
    tol: float
    intercept_penalty: float = 0.0  # 0 leaves the intercept free, and inf holds it at zero
    is_l1: bool = False
    needs_duals: bool = False  # whether they must give w to within `tol`, and not only be optimal for it
    sides: Floats | None = None  # the sign that a HINGE's dual variable has, if not its target's
    totals: Floats | None = None  # what X' beta must come to in the last entries of w, which are then unpenalised

    @property
    def spread(self) -> float:
        return float(self.targets.std()) or 1.0

    def scores(self, w: Floats) -> Floats:
        """`w` has a row for each machine, with the intercept last."""
        columns = [self.design.project(self.rows, own[:-1]) + own[-1] for own in w]
        return columns[0][:, None] if len(w) == 1 else np.stack(columns, axis=1)

    def pull(self, beta: Floats, among: Indices | None = None) -> Floats:
        """X' beta, in the shape of w. `beta` may cover only some of the rows."""
        rows, pull = (
            self.rows if among is None else self.rows[among],
            np.zeros((beta.shape[1], self.design.features + 1)),
        )
        for own, column in zip(pull, beta.T, strict=True):
            own[:-1], own[-1] = self.design.combine(rows, column), column.sum() * (self.intercept_penalty < np.inf)
        if self.totals is not None and among is None:
            pull[:, -self.totals.size :] -= self.totals
        return pull

    @property
    def penalties(self) -> Floats:
        """The weight of each entry of w in the penalty. An intercept that is held has nothing pulling on it."""
        penalties = np.ones(self.design.features + 1)
        penalties[-1] = self.intercept_penalty if self.intercept_penalty < np.inf else 1.0
        if self.totals is not None:
            penalties[-self.totals.size :] = 0
        return penalties


@dataclass
class Progress:
    """A point on the way, which the solvers improve in place."""

    w: Floats
    duals: Floats
    steps: int = 0
    status: int = RUNNING
    violation: float = np.inf

    @classmethod
    def at_zero(cls, problem: LinearProblem) -> "Progress":
        return cls(np.zeros((problem.targets.shape[1], problem.design.features + 1)), np.zeros(problem.targets.shape))


@internal
def respond_in_box(loss: Loss, target: float, side: float, score: float, prior: float, band: float) -> float:
    """The dual variable that is best at this score, less `band / 2` times its squared distance from the prior."""
    pull, limit = target - score + band * prior, np.inf if loss.is_squared else 1.0
    free = (max(pull - loss.epsilon, 0.0) + min(pull + loss.epsilon, 0.0)) * (1 / (band + 0.5 * loss.is_squared))
    lo, hi = (
        0.0 if (loss.kind == HINGE) & (side > 0) else -limit,
        0.0 if (loss.kind == HINGE) & (side < 0) else limit,
    )
    return min(max(free, lo), hi)


@internal
def respond_in_simplex(targets: NDArray, scores: NDArray, priors: NDArray, band: float, out: NDArray) -> None:
    """The same for a whole row, by Michelot's projection."""
    top = -np.inf
    for c in range(targets.size):
        out[c] = targets[c] - priors[c] - (targets[c] - scores[c]) / band
        top = max(top, out[c])
    shift, count = -1.0, 0
    while True:
        above, total = 0, 0.0
        for c in range(targets.size):
            if out[c] - top > shift:
                above, total = above + 1, total + (out[c] - top)
        if above == count or above == 0:
            break
        shift, count = max(shift, (total - 1) / above), above
    for c in range(targets.size):
        out[c] = targets[c] - max(out[c] - top - shift, 0.0)


@compiled
def respond(
    loss: Loss,
    targets: NDArray,
    sides: NDArray,
    scores: NDArray,
    priors: NDArray,
    band: float,
    machines: int,
    out: NDArray,
) -> None:
    """Every row's response, on flat arrays."""
    if loss.kind == SIMPLEX:
        for at in range(0, out.size, machines):
            respond_in_simplex(targets[at : at + machines], scores[at:], priors[at:], band, out[at:])
    else:
        for at in range(out.size):
            out[at] = respond_in_box(loss, targets[at], sides[at], scores[at], priors[at], band)


def responses(problem: LinearProblem, scores: Floats, priors: Floats, band: float) -> Floats:
    out, targets = np.empty(scores.shape), problem.targets.ravel()
    respond(
        problem.loss,
        targets,
        targets if problem.sides is None else problem.sides.ravel(),
        scores.ravel(),
        priors.ravel(),
        float(band),
        scores.shape[1],
        out.ravel(),
    )
    return out


def losses(problem: LinearProblem, scores: Floats) -> Floats:
    """Of each row and machine; for SIMPLEX, of each row."""
    loss, residuals = problem.loss, problem.targets - scores
    if loss.kind == SIMPLEX:
        return ((problem.targets * residuals).sum(axis=1) - residuals.min(axis=1))[:, None]
    excess = np.maximum(residuals * problem.targets if loss.kind == HINGE else abs(residuals) - loss.epsilon, 0)
    return excess * excess if loss.is_squared else excess


def objectives(problem: LinearProblem, progress: Progress) -> tuple[Floats, Floats]:
    """Each machine's primal objective and duality gap. For SIMPLEX, the machines count as one."""
    w, duals, loss, penalties = progress.w, progress.duals, problem.loss, problem.penalties
    scores, pull, is_held = problem.scores(w), problem.pull(problem.costs[:, None] * duals), penalties > 0
    if problem.is_l1:
        shrink = np.maximum(abs(pull[:, is_held] / penalties[is_held]).max(axis=1), 1)  # into the dual's domain
        duals, size = duals / shrink, (penalties * abs(w)).sum(axis=1)
        misfit = size - (pull * w)[:, is_held].sum(axis=1) / shrink
    else:
        size = (penalties * w * w).sum(axis=1) / 2
        misfit = ((penalties * w - pull)[:, is_held] ** 2 / penalties[is_held]).sum(axis=1) / 2
    attained = duals * (problem.targets - scores - loss.softness / 2 * duals) - loss.epsilon * abs(duals)
    attained, total = problem.costs @ attained, problem.costs @ losses(problem, scores)
    if loss.kind == SIMPLEX:
        size, misfit, attained = (part.sum(keepdims=True) for part in (size, misfit, attained))
    return size + total, np.clip(misfit + total - attained, 0, size + total)  # duals of zero attain zero
