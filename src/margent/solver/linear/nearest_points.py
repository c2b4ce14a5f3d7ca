"""The nearest points of two convex hulls, by Wolfe's method in the rows' own coordinates.

A kernel matrix holds squared distances, and so loses gaps below 1e-8 of the data's size. Orthogonal
factors keep them down to 1e-14. The method holds a *corral* of affinely independent rows, at most
features + 2, whose affine hulls' nearest points lie inside their convex hulls.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, qr_delete, qr_insert, solve_triangular

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.solver.control import Control
from margent.solver.problem import RUNNING, SOLVED

_ZERO = 16 * np.finfo(float).eps  # a distance, as a share of the longest row in the corral
_GOAL = 1e-11  # violation, as a share of the squared distance
_CANDIDATES = 800  # rows that are priced between passes over all


class NearestPoints(NamedTuple):
    places: Indices  # among the given rows
    weights: Floats  # summing to 1 on each side
    difference: Floats  # the positive side's point less the negative side's
    is_zero: bool
    steps: int
    status: int


class _Corral:
    """The first two members are anchors, one of each sign. The others' offsets from them are kept factored."""

    _Q: Floats
    _R: Floats

    def __init__(self, design: Design, rows: Indices, signs: Floats) -> None:
        self._design, self._rows, self._signs = design, rows, signs
        self.members, self.weights = np.array([signs.argmax(), signs.argmin()]), np.ones(2)
        self._refactor()
        self.difference = self._anchors.sum(axis=0)

    @property
    def is_zero(self) -> bool:
        longest = self._design.points.norms[self._rows[self.members]].max()
        return bool(self.difference @ self.difference <= _ZERO**2 * longest * self.members.size)

    def admit(self, new: int) -> bool:
        """Move to the nearest points with one more row. Returns False if rounding leaves nothing to gain."""
        offset, count = self._offsets(np.array([new]))[:, 0], self._R.shape[1]
        if count == offset.size or new in self.members:
            return False
        Q, R = qr_insert(self._Q, self._R, offset, count, "col", check_finite=False)
        if abs(R[count, count]) <= _ZERO * np.linalg.norm(offset):
            return False
        self._Q, self._R, self.members, self.weights = Q, R, np.append(self.members, new), np.append(self.weights, 0)
        while (target := self._affine_minimum()).min() <= 0:
            shares = np.where(target <= 0, self.weights / np.maximum(self.weights - target, 1e-300), np.inf)
            self.weights = np.maximum(self.weights + shares.min() * (target - self.weights), 0)
            self._expel(int(shares.argmin()))
        self.weights = target
        return new in self.members

    def _affine_minimum(self) -> Floats:
        count, start = self._R.shape[1], self._Q.T @ self._anchors.sum(axis=0)
        others = -solve_triangular(self._R[:count], start[:count], check_finite=False) if count else np.empty(0)
        self.difference, is_positive = self._Q[:, count:] @ start[count:], self._signs[self.members[2:]] > 0
        return np.concatenate([[1 - others[is_positive].sum(), 1 - others[~is_positive].sum()], others])

    def _expel(self, place: int) -> None:
        heir = place
        if place < 2:
            is_eligible = self._signs[self.members] == self._signs[self.members[place]]
            heir = 2 + int(np.where(is_eligible, self.weights, -1)[2:].argmax())
            self.members[place], self.weights[place] = self.members[heir], self.weights[heir]
        self.members, self.weights = np.delete(self.members, heir), np.delete(self.weights, heir)
        if place < 2:
            self._refactor()
        else:
            self._Q, self._R = qr_delete(self._Q, self._R, place - 2, which="col", check_finite=False)

    def _refactor(self) -> None:
        self._anchors = self._signed(self.members[:2])
        offsets = self._offsets(self.members[2:])
        self._Q, self._R = qr(offsets, check_finite=False) if offsets.size else (np.eye(len(offsets)), offsets)

    def _signed(self, places: Indices) -> Floats:
        points = self._design.matrix[self._rows[places]]
        return self._signs[places, None] * (points.toarray() if sp.issparse(points) else points)

    def _offsets(self, places: Indices) -> Floats:
        return (self._signed(places) - self._anchors[(self._signs[places] < 0).astype(int)]).T


def nearest_points(design: Design, rows: Indices, signs: Floats, control: Control) -> NearestPoints:
    corral, everyone, steps, status = _Corral(design, rows, signs), np.arange(rows.size), 1, RUNNING
    priced, is_barred = everyone, np.zeros(rows.size, bool)
    while status == RUNNING and not corral.is_zero:
        difference, own = corral.difference, signs[priced]
        levels = design.project(rows[corral.members[:2]], difference)
        shortfalls = (
            own * (levels[(own < 0).astype(int)] - design.project(rows[priced], difference)) * ~is_barred[priced]
        )
        worst = int(shortfalls.argmax())
        if shortfalls[worst] <= _GOAL * (difference @ difference):
            status, priced = SOLVED if priced is everyone else RUNNING, everyone
            continue
        status = control.status_after(steps)
        if status == RUNNING:
            new, steps = int(priced[worst]), steps + 1
            is_barred[new] = not corral.admit(new) or corral.difference @ corral.difference >= difference @ difference
            if priced.size > _CANDIDATES:
                priced = np.sort(np.argpartition(-shortfalls, _CANDIDATES)[:_CANDIDATES])
    return NearestPoints(corral.members, corral.weights, corral.difference, corral.is_zero, steps, status)
