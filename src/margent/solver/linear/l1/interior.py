"""A start for the l1 penalty where the margin is all but hard, by Mehrotra's interior-point method.

The problem is then close to a linear program, on which other steps end at the next kink. This takes some thirty
steps whatever the scales. With w = u - v, and g the pull of the dual variables alpha, it drives each product to zero:

    alpha * (margin - 1 + alpha / (2 cost)),    u * (penalty - g),    v * (penalty + g).
"""

from dataclasses import replace

import numpy as np

from margent.kernels.gram import Floats
from margent.solver.control import Control
from margent.solver.linear.iterate import Iterate
from margent.solver.linear.newton_system import NewtonSystem
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.problem import RUNNING

_MOST_STEPS = 100
_GOAL = 1e-8  # the sum of the products, as a share of the penalty
_TO_BOUNDARY = 0.995


class _Interior:
    """`x` holds alpha, u and v end to end, and `slack` their other factors. All stay positive."""

    def __init__(self, problem: LinearProblem) -> None:
        self._problem, self._signs = problem, problem.targets[:, 0]
        self._system = NewtonSystem(problem, Iterate.of(problem, Progress.at_zero(problem)))
        self._split = problem.design.features + (0 < problem.intercept_penalty < np.inf)  # entries of w with a u and v
        self._penalties, self.w = problem.penalties[: self._split], np.zeros(problem.design.features + 1)
        self.slack = np.concatenate((np.ones(problem.rows.size), self._penalties, self._penalties))
        self.x = 2 * problem.costs.mean() / self.slack

    def _parts(self, joined: Floats) -> list[Floats]:
        return np.split(joined, [self._signs.size, self._signs.size + self._split])

    def _margins(self, w: Floats) -> Floats:
        return self._signs * self._problem.scores(w[None])[:, 0]

    def _pull(self, alpha: Floats) -> Floats:
        return self._problem.design.pull(self._problem.rows, (self._signs * alpha)[:, None])[0]

    def _direction(self, products: Floats) -> tuple[Floats, Floats, Floats]:
        """Of w, x and the slack: toward where each slack is what it stands for, and the products have changed so."""
        problem, split = self._problem, self._split
        (alpha, u, v), (s, zu, zv), (of_alpha, of_u, of_v) = map(self._parts, (self.x, self.slack, products))
        pull, softness = self._pull(alpha), 0.5 / problem.costs
        miss_u, miss_v = self._penalties - pull[:split] - zu, self._penalties + pull[:split] - zv
        curvatures = 1 / (s / alpha + softness)
        wanted = of_alpha / alpha - (self._margins(self.w) - 1 + softness * alpha - s)
        ridge, downhill = np.maximum(problem.penalties, 1e-12 * curvatures.mean()), pull
        ridge[:split] = 1 / (u / zu + v / zv)
        downhill[:split] = ridge[:split] * ((of_u - u * miss_u) / zu - (of_v - v * miss_v) / zv)
        dw = self._system.solve(curvatures, ridge, (downhill + self._pull(curvatures * wanted))[None])[0]
        dalpha = curvatures * (wanted - self._margins(dw))
        dpull = self._pull(dalpha)[:split]
        dz = np.concatenate((miss_u - dpull, miss_v + dpull))
        rest = slice(alpha.size, None)
        dx = np.concatenate((dalpha, (products[rest] - self.x[rest] * dz) / self.slack[rest]))
        return dw, dx, np.concatenate(((of_alpha - s * dalpha) / alpha, dz))

    def _longest(self, dx: Floats, dslack: Floats) -> float:
        return 1 / max(1.0, (-dx / self.x).max(), (-dslack / self.slack).max())

    def step(self) -> bool:
        """Returns whether another is due."""
        products = self.x * self.slack
        _, dx, dslack = self._direction(-products)
        length = self._longest(dx, dslack)
        gain = (self.x + length * dx) @ (self.slack + length * dslack) / products.sum()
        dw, dx, dslack = self._direction(products.mean() * gain**3 - products - dx * dslack)
        length = _TO_BOUNDARY * self._longest(dx, dslack)
        if not np.isfinite(dx @ dslack):
            return False
        self.w, self.x, self.slack = self.w + length * dw, self.x + length * dx, self.slack + length * dslack
        _, u, v = self._parts(self.x)
        self.w[: self._split] = u - v
        return bool(self.x @ self.slack > _GOAL * (self._penalties @ (u + v)))

    def with_zeros(self) -> Floats:
        """w, less the entries that are vanishing faster than their slack."""
        (_, u, v), (_, zu, zv), w = self._parts(self.x), self._parts(self.slack), self.w.copy()
        w[: self._split] *= (u + v) / (u + v).mean() > np.minimum(zu, zv) / self._penalties
        return w


def start_from_interior(problem: LinearProblem, progress: Progress, control: Control) -> None:
    has_cost = problem.costs > 0
    interior = _Interior(
        replace(problem, rows=problem.rows[has_cost], targets=problem.targets[has_cost], costs=problem.costs[has_cost])
    )
    for _ in range(_MOST_STEPS):
        if control.status_after(progress.steps) != RUNNING:
            return
        progress.steps += 1
        if not interior.step():
            break
    progress.w[0] = interior.with_zeros()
