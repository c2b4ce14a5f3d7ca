"""The linear problem, for one or several machines at once:

    minimise  penalty(w) + sum(cost[i] * loss(target[i] - score[i])),   score = X w + b.

Each loss is a maximum over a dual variable a, which is beta / cost:

    loss(r) = max over lo <= a <= hi of  a r - epsilon |a| - softness a^2 / 2.

A squared loss has a softness of 1/2 and no bound but its sign; the others have none, and bounds of size 1.

For the Crammer-Singer loss, a row's `target - a` lies in the simplex instead of a box. Arrays that have an entry
for each row and machine are of shape (rows, machines).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.solver.problem import RUNNING

HINGE, TUBE, SIMPLEX = range(3)
_FINEST_TOL = 1e-8  # of the spread
_HELD_AT_ZERO = 1e250  # a penalty that nothing can pull against


class Loss(NamedTuple):
    kind: int
    is_squared: bool = False
    epsilon: float = 0.0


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
        """Of the targets."""
        return 1.0 if self.loss.kind != TUBE and self.sides is None else float(self.targets.std()) or 1.0

    @property
    def stiffness(self) -> float:
        """How far a typical row's dual variable, at its bound, moves the row's own score."""
        return float((self.costs * self.design.points.norms[self.rows]).sum()) / self.rows.size

    @property
    def machines(self) -> int:
        return self.targets.shape[1]

    @property
    def unknowns(self) -> int:
        """How many entries of w have to be found together."""
        return (self.design.features + 1) * (self.machines if self.loss.kind == SIMPLEX else 1)

    @property
    def penalties(self) -> Floats:
        """The weight of each entry of a machine's w in the penalty."""
        penalties = np.ones(self.design.features + 1)
        penalties[-1] = min(self.intercept_penalty, _HELD_AT_ZERO)
        if self.totals is not None:
            penalties[-self.totals.size :] = 0
        return penalties

    def tol_for_small_gap(self, duals: Floats) -> float:
        """Where the margin is all but hard, the objective is so small that violations of `tol` would swamp it."""
        if self.needs_duals or self.is_l1:
            return self.tol
        typical = float(abs(duals).sum()) / max(int(np.count_nonzero(duals)), 1)
        wanted = 10 * typical * self.tol
        return min(self.tol, max(wanted**0.5 if self.loss.is_squared else wanted, _FINEST_TOL * self.spread))

    def scores(self, w: Floats) -> Floats:
        return self.design.scores(self.rows, w)

    def pull(self, duals: Floats) -> Floats:
        """The w that dual variables stand for, before it is divided by the penalties."""
        return self.design.pull(self.rows, self.costs[:, None] * duals)


@dataclass
class Progress:
    """A point on the way, which the solvers improve in place."""

    w: Floats
    duals: Floats
    steps: int = 0
    status: int = RUNNING
    violation: float = np.inf
    soft_band: float = 0.0  # where Newton's method had to soften the loss, the band that it ended with
    duals_give_w: bool = True  # closely enough for a small duality gap

    @classmethod
    def at_zero(cls, problem: LinearProblem) -> "Progress":
        return cls(np.zeros((problem.machines, problem.design.features + 1)), np.zeros(problem.targets.shape))
