"""Solve (diag(penalties) + Z' diag(weights) Z) step = right, where Z is some rows of a matrix with a column of ones.

It is solved in whichever is small, the features or the rows, and by conjugate gradients if neither is.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import LinearOperator, cg

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices

LARGEST_SQUARE = 2048
_ALWAYS_IN_FEATURES = 300
_CG_TOLERANCE, _CG_STEPS = 1e-3, 200


def solve_definite(matrix: Floats, right: Floats) -> Floats:
    """From the lower triangle. Where rounding has made the matrix indefinite, its diagonal is raised."""
    for jitter in 10.0 ** np.arange(-15, 1, 2):
        raised = np.array(matrix, order="F")
        raised.ravel("F")[:: len(matrix) + 1] *= 1 + jitter
        _, solution, failure = dposv(raised, right, lower=True, overwrite_a=True)
        if not failure:
            return solution
    raise OverflowError


def bordered_square(design: Design, rows: Indices, weights: Floats, has_ones: bool) -> Floats:
    """The lower triangle of Z' diag(weights) Z."""
    square = np.zeros((design.features + 1, design.features + 1))
    square[:-1, :-1] = design.weighted_square(rows, weights)
    if has_ones:
        square[-1, :-1], square[-1, -1] = design.combine(rows, weights), weights.sum()
    return square


class NewtonSystem:
    """For a sequence of weights on the same rows. Only the rows whose weight changed are visited."""

    def __init__(self, design: Design, rows: Indices, has_ones: bool) -> None:
        self._design, self._rows, self._has_ones = design, rows, has_ones
        self._weights, self._square = np.zeros(rows.size), np.zeros((0, 0))

    def solve(self, weights: Floats, penalties: Floats, right: Floats) -> Floats:
        active, features = weights.nonzero()[0], self._design.features
        has_few_rows = active.size <= LARGEST_SQUARE and weights.min() >= 0
        if features <= _ALWAYS_IN_FEATURES or (
            features <= LARGEST_SQUARE and not (has_few_rows and 2 * active.size < features)
        ):
            return solve_definite(self._updated_square(weights, active) + np.diag(penalties), right)
        method = self._in_rows if has_few_rows else self._iteratively
        return method(self._rows[active], weights[active], penalties, right) if active.size else right / penalties

    def _updated_square(self, weights: Floats, active: Indices) -> Floats:
        changed = (weights != self._weights).nonzero()[0]
        if self._square.size and 2 * changed.size < active.size:
            change = weights[changed] - self._weights[changed]
            self._square += bordered_square(self._design, self._rows[changed], change, self._has_ones)
        else:
            self._square = bordered_square(self._design, self._rows[active], weights[active], self._has_ones)
        self._weights = weights
        return self._square

    def _times(self, rows: Indices, w: Floats) -> Floats:
        return self._design.project(rows, w[:-1]) + w[-1] * self._has_ones

    def _transposed_times(self, rows: Indices, coefs: Floats) -> Floats:
        return np.append(self._design.combine(rows, coefs), coefs.sum() * self._has_ones)

    def _in_rows(self, rows: Indices, weights: Floats, penalties: Floats, right: Floats) -> Floats:
        """Woodbury's identity, with the intercept eliminated apart because its penalty may be next to nothing."""
        Z, free = self._design.matrix[rows], right[:-1] / penalties[:-1]
        inner = (Z * (1 / penalties[:-1])) @ Z.T
        inner = (inner.toarray() if sp.issparse(inner) else inner) + np.diag(1 / weights)
        of_free, of_ones = solve_definite(inner, np.c_[Z @ free, np.full(rows.size, float(self._has_ones))]).T
        intercept = (right[-1] - of_free.sum() * self._has_ones) / (penalties[-1] + of_ones.sum())
        return np.append(free - (Z.T @ (of_free + intercept * of_ones)) / penalties[:-1], intercept)

    def _iteratively(self, rows: Indices, weights: Floats, penalties: Floats, right: Floats) -> Floats:
        Z, shape = self._design.matrix[rows], (right.size, right.size)
        diagonal = np.append(weights @ (Z * Z), weights.sum() * self._has_ones)
        scaling = 1 / (penalties + 0.01 * abs(diagonal))  # the whole diagonal would scatter the many eigenvalues of 1

        def times(w: Floats) -> Floats:
            return penalties * w + self._transposed_times(rows, weights * self._times(rows, w))

        system, preconditioner = (LinearOperator(shape, apply, dtype=float) for apply in (times, scaling.__mul__))
        return cg(system, right, rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=preconditioner)[0]
