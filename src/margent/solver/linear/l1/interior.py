"""A start for the l1 penalty where the margin is all but hard, by Mehrotra's interior-point method.

The problem is then close to a linear program, on which other steps end at the next kink. This takes some thirty
steps whatever the scales. With w = u - v, and g the pull of the dual variables alpha, it drives each product to zero:

    alpha * (margin - 1 + alpha / (2 cost)),    u * (penalty - g),    v * (penalty + g).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve

from margent.kernels.gram import Floats
from margent.solver.control import Control
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.linear.square import solve_definite
from margent.solver.problem import RUNNING

_MOST_STEPS = 100
_GOAL, _USEFUL = 1e-8, 1e-2  # the sum of the products, as a share of the penalty
_TO_BOUNDARY = 0.995

# Given (a, b), it finds  dalpha = curvatures * (a - margins(dw))  and  dw = ease * (b + pull(dalpha)).
_System = Callable[[Floats, Floats], tuple[Floats, Floats]]


def _inverse(matrix: Floats, ridge: Floats) -> Callable[[Floats], Floats]:
    factor, nothing = np.zeros(matrix.shape), np.zeros((1, len(matrix)))
    solve_definite(np.ascontiguousarray(matrix), ridge, factor, nothing, nothing, len(matrix))
    return lambda right: cho_solve((factor.T, False), right, check_finite=False)


class _Interior:
    """`x` holds alpha, u and v end to end, and `slack` their other factors. All stay positive."""

    def __init__(self, problem: LinearProblem) -> None:
        self._problem, self._signs = problem, problem.targets[:, 0]
        self._split = problem.design.features + (0 < problem.intercept_penalty < np.inf)  # entries of w with a u and v
        self._penalties, self._w = problem.penalties[: self._split], np.zeros(problem.design.features + 1)
        self._slack = np.concatenate((np.ones(problem.rows.size), self._penalties, self._penalties))
        self._x = 2 * problem.costs.mean() / self._slack

    @property
    def gap(self) -> float:
        _, u, v = self._parts(self._x)
        return float(self._x @ self._slack / (self._penalties @ (u + v)))

    def step(self) -> None:
        system, products = self._system(), self._x * self._slack
        _, dx, dslack = self._direction(system, -products)
        length = self._longest(dx, dslack)
        gain = (self._x + length * dx) @ (self._slack + length * dslack) / products.sum()
        dw, dx, dslack = self._direction(system, products.mean() * gain**3 - products - dx * dslack)
        length = _TO_BOUNDARY * self._longest(dx, dslack)
        self._w, self._x, self._slack = self._w + length * dw, self._x + length * dx, self._slack + length * dslack
        _, u, v = self._parts(self._x)
        self._w[: self._split] = u - v

    def with_zeros(self) -> Floats:
        """w, less the entries that are vanishing faster than their slack."""
        (_, u, v), (_, zu, zv), w = self._parts(self._x), self._parts(self._slack), self._w.copy()
        w[: self._split] *= (u + v) / (u + v).mean() > np.minimum(zu, zv) / self._penalties
        w[-1] *= self._problem.intercept_penalty < np.inf
        return w

    def _parts(self, joined: Floats) -> list[Floats]:
        return np.split(joined, [self._signs.size, self._signs.size + self._split])

    def _margins(self, w: Floats) -> Floats:
        return self._signs * self._problem.scores(w[None])[:, 0]

    def _pull(self, alpha: Floats) -> Floats:
        return self._problem.design.pull(self._problem.rows, (self._signs * alpha)[:, None])[0]

    def _longest(self, dx: Floats, dslack: Floats) -> float:
        return 1 / max(1.0, (-dx / self._x).max(), (-dslack / self._slack).max())

    def _system(self) -> _System:
        """Factored in the features or in the rows, whichever are fewer."""
        problem, (alpha, u, v), (s, zu, zv) = self._problem, self._parts(self._x), self._parts(self._slack)
        curvatures, ease = 1 / (s / alpha + 0.5 / problem.costs), 1 / problem.penalties.clip(1e-100)
        ease[: self._split] = u / zu + v / zv

        def in_features(a: Floats, b: Floats) -> tuple[Floats, Floats]:
            dw = inverse(b + self._pull(curvatures * a))
            return curvatures * (a - self._margins(dw)), dw

        def in_rows(a: Floats, b: Floats) -> tuple[Floats, Floats]:
            dalpha = self._signs * inverse(self._signs * (a - self._margins(ease * b)))
            return dalpha, ease * (b + self._pull(dalpha))

        if problem.unknowns <= problem.rows.size:
            inverse = _inverse(problem.design.square(problem.rows, curvatures), 1 / ease)
            return in_features
        X = problem.design.matrix[problem.rows] * np.sqrt(ease[:-1])
        inner = (X @ X.T).toarray() if sp.issparse(X) else X @ X.T
        if problem.intercept_penalty == 0:  # enough to leave it as good as free
            ease[-1] = 100 * (inner.diagonal() + 1 / curvatures).mean()
        inverse = _inverse(inner + ease[-1], 1 / curvatures)
        return in_rows

    def _direction(self, system: _System, changes: Floats) -> tuple[Floats, Floats, Floats]:
        """Of w, x and the slack: to where each slack is what it stands for, and the products have changed so."""
        (alpha, u, v), (s, zu, zv), (of_alpha, of_u, of_v) = map(self._parts, (self._x, self._slack, changes))
        pull, split = self._pull(alpha), self._split
        miss_s = self._margins(self._w) - 1 + 0.5 * alpha / self._problem.costs - s
        miss_u, miss_v = self._penalties - pull[:split] - zu, self._penalties + pull[:split] - zv
        push = ((of_u - u * miss_u) / zu - (of_v - v * miss_v) / zv) / (u / zu + v / zv)
        dalpha, dw = system(of_alpha / alpha - miss_s, np.append(push, pull[split:]))
        dpull = self._pull(dalpha)[:split]
        dzu, dzv = miss_u - dpull, miss_v + dpull
        dx = np.concatenate((dalpha, (of_u - u * dzu) / zu, (of_v - v * dzv) / zv))
        return dw, dx, np.concatenate(((of_alpha - s * dalpha) / alpha, dzu, dzv))


def start_from_interior(problem: LinearProblem, progress: Progress, control: Control) -> None:
    """Leaves w as it is if the method does not get near the optimum."""
    has_cost = problem.costs > 0
    interior = _Interior(
        replace(problem, rows=problem.rows[has_cost], targets=problem.targets[has_cost], costs=problem.costs[has_cost])
    )
    last_step = progress.steps + _MOST_STEPS
    while interior.gap > _GOAL and progress.steps < last_step and control.status_after(progress.steps) == RUNNING:
        interior.step()
        progress.steps += 1
    if interior.gap < _USEFUL:
        progress.w[0] = interior.with_zeros()
