"""Solve (diag(penalties) + Hessian of the loss) direction = downhill, for a large problem.

It is solved in whichever is small, the entries of w or the rows that have curvature, and by conjugate gradients
if neither is.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from margent.kernels.gram import Floats, Indices
from margent.solver.control import Control
from margent.solver.linear.iterate import Iterate
from margent.solver.linear.problem import SIMPLEX, LinearProblem
from margent.solver.linear.square import LARGEST_SQUARE, Square, list_changes, solve_definite, update_square

ALWAYS_SQUARE_UP_TO = 300  # unknowns
_CG_TOLERANCE, _CG_STEPS = 1e-3, 200


def _solved(matrix: Floats, ridge: Floats, right: Floats) -> Floats:
    solution = np.empty(right.shape)
    matrix, right = np.ascontiguousarray(matrix), np.ascontiguousarray(right)
    solve_definite(matrix, ridge, np.empty(matrix.shape), right, solution, len(matrix))
    return solution


class NewtonSystem:
    def __init__(self, problem: LinearProblem, it: Iterate, control: Control) -> None:
        self._problem, self._design, self._it, self._control = problem, problem.design, it, control

    def solve(self, curvatures: Floats, penalties: Floats, downhill: Floats) -> Floats:
        unknowns = self._problem.unknowns
        if unknowns <= ALWAYS_SQUARE_UP_TO:
            return self._in_square(curvatures, penalties, downhill)
        active = curvatures.nonzero()[0]
        support = self._support(active)
        rank = active.size if support is None else int(support.sum()) - active.size
        if not rank:
            return downhill / penalties
        if unknowns <= min(LARGEST_SQUARE, 2 * rank):
            return self._in_square(curvatures, penalties, downhill)
        method = self._in_rows if rank <= LARGEST_SQUARE else self._iteratively
        return method(self._problem.rows[active], curvatures[active], support, penalties, downhill)

    def _support(self, active: Indices) -> np.ndarray | None:
        """For SIMPLEX, which of each row's dual variables are off their bounds."""
        targets = self._problem.targets
        if self._problem.loss.kind != SIMPLEX:
            return None
        return self._it.duals.reshape(targets.shape)[active] != targets[active]

    @cached_property
    def _square(self) -> Square:
        return Square.of(self._problem)

    def _in_square(self, curvatures: Floats, penalties: Floats, downhill: Floats) -> Floats:
        it, square, direction = self._it, self._square, np.empty((1, downhill.size))
        if it.loss.kind == SIMPLEX:
            update_square(it, square, curvatures)
        else:
            count = list_changes(it, square, curvatures)
            square.matrix[...] += self._design.square(it.listed[:count], it.amounts[:count])
        solve_definite(square.matrix, penalties, square.factor, downhill.reshape(1, -1), direction, downhill.size)
        return direction.reshape(downhill.shape)

    def _in_rows(
        self, rows: Indices, curvatures: Floats, support: np.ndarray | None, penalties: Floats, downhill: Floats
    ) -> Floats:
        """Woodbury's identity, with the intercepts eliminated apart because their penalty may be next to nothing."""
        owners, contrasts = (np.arange(rows.size), np.ones((rows.size, 1))) if support is None else _contrasts(support)
        X, free = self._design.matrix[rows[owners]], downhill[:, :-1] / penalties[:-1]
        inner = (X * (1 / penalties[:-1])) @ X.T
        inner = (inner.toarray() if sp.issparse(inner) else inner) * (contrasts @ contrasts.T)
        right = np.vstack([((X @ free.T) * contrasts).sum(axis=1), contrasts.T])
        solution = _solved(inner, 1 / curvatures[owners], right)
        of_free, of_ones = solution[0], solution[1:]
        intercepts = _solved(of_ones @ contrasts, penalties[-1:], downhill[None, :, -1] - of_free @ contrasts)[0]
        coefs = (of_free + intercepts @ of_ones)[:, None] * contrasts
        return np.c_[free - (X.T @ coefs).T / penalties[:-1], intercepts]

    def _iteratively(
        self, rows: Indices, curvatures: Floats, support: np.ndarray | None, penalties: Floats, downhill: Floats
    ) -> Floats:
        X, weights = self._design.matrix[rows], curvatures[:, None] * (1 if support is None else support)
        diagonal = np.c_[((X * X).T @ weights).T, weights.sum(axis=0)]
        scaling = 1 / (penalties + 0.01 * diagonal)  # the whole diagonal would scatter the many eigenvalues of 1

        def times(flat: Floats) -> Floats:
            w = flat.reshape(downhill.shape)
            scores = self._design.scores(rows, w)
            if support is not None:
                scores -= scores.mean(axis=1, where=support, keepdims=True)
            return (penalties * w + self._design.pull(rows, weights * scores)).ravel()

        def keep(latest: Floats) -> None:
            direction[:] = latest
            if self._control.is_out_of_time():
                raise TimeoutError

        shape, direction = (downhill.size, downhill.size), np.zeros(downhill.size)
        system, preconditioner = LinearOperator(shape, times, dtype=float), sp.diags_array(scaling.ravel())
        with suppress(TimeoutError):
            cg(system, downhill.ravel(), rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=preconditioner, callback=keep)
        return direction.reshape(downhill.shape)


def _contrasts(support: np.ndarray) -> tuple[Indices, Floats]:
    """Each row's I - 11' / size as a sum of squares: of each class against those before it. Also whose each is."""
    places = support.cumsum(axis=1)
    owners, classes = (support & (places > 1)).nonzero()
    place = places[owners, classes, None]
    contrasts = support[owners] * np.where(places[owners] == place, 1 - place, places[owners] < place)
    return owners, contrasts / np.sqrt(place * (place - 1))
