"""Problems too large for memory: optimise a working set, update the other gradients, and repeat.

Variables that cannot violate for now are put to sleep. When they wake, their gradients are caught up from
the coefficients that have moved since. A cold start puts all but a sample to sleep, and meets the rest in
ever larger cohorts, so that most rows only ever see a good model.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import compiled
from margent.runtime.draws import irregular
from margent.solver.descent import Descent
from margent.solver.optimality import find_extremes, is_useful, midpoint
from margent.solver.problem import OUT_OF_TIME, RUNNING, SOLVED, STALLED, Batch

# Shares of a violation
_ROUND_GOAL = 0.1  # what a round leaves in its working set
_LAST_SET_GOAL = 0.01  # the same, once the set holds all that are awake
_MEET_AT = 0.3  # of the first; then the next cohort joins
_WAKE_AT = 0.05  # of the first; then the sleepers are checked, before the slow last digits
_NOISE_LIMIT = 10.0  # rounding errors beyond this leave nothing to descend on

_SLEEP_BELOW = 0.8  # the share of variables that would stay awake
_STEPS_PER_VARIABLE = 80
_COHORT_GROWTH = 4
_SMALLEST_SET = 1536
_MOST_FREE_KEPT = 2000  # beyond, working sets are neighbourhoods
_FAR_SHARE = 0.1  # of a neighbourhood: the worst violators, wherever they are


class _Cohort(NamedTuple):
    places: NDArray[np.intp]
    support: NDArray[np.intp]  # the non-zero coefficients when it fell asleep
    beta: NDArray[np.float64]


@compiled
def _rank(variables: NDArray, places: NDArray, extremes: NDArray, seed: int, scores: NDArray, useful: NDArray) -> None:
    """Score each variable as a riser and as a faller. Lower is more urgent; inf where it cannot move.

    The worst violators crowd together, and moving a few of them satisfies the rest. So all but the very worst
    have their urgency cut by a pseudo-random factor, which makes a working set a fair sample of the violators.
    """
    for k in range(places.size):
        v = variables[places[k]]
        top, bottom = extremes[v.group, 0], extremes[v.group, 1]
        mixed = (places[k] + 1) * (2654435761 + 2 * seed * 40503) & 0xFFFFFFFF
        luck = ((mixed ^ (mixed >> 15)) * 2246822519 & 0xFFFFFFFF) * 2.0**-32
        excess, discount = v.gradient - midpoint(top, bottom), luck**8
        discount = 1 + luck if (v.gradient == top) | (v.gradient == bottom) else discount
        scores[0, k] = -excess * (discount if excess > 0 else 1.0) if v.beta < v.hi else np.inf
        scores[1, k] = excess * (discount if excess < 0 else 1.0) if v.beta > v.lo else np.inf
        useful[k] = is_useful(v, extremes)


def _lowest(scores: NDArray, count: int) -> NDArray[np.intp]:
    lowest = np.argpartition(scores, min(count, scores.size - 1))[:count]
    return lowest[scores[lowest] < np.inf]


class Decomposition:
    """One problem on its way to a goal. Its gradients are up to date before and after `run`."""

    def __init__(self, descent: Descent, variables: NDArray, problem: np.void, use_team: bool) -> None:
        self._descent, self._variables, self._problem, self._use_team = descent, variables, problem, use_team
        self._rows, self._beta = variables["row"].astype(np.intp), variables["beta"].copy()
        self._awake, self._extremes = np.arange(variables.size), np.empty((2, 2))
        self._asleep: list[_Cohort] = []
        self._unmet: list[_Cohort] = []
        self._scale = math.sqrt(max(1.0, descent.gram.cost / 64))  # dear kernels repay larger working sets

    def run(self, goal: float, pivots: bool, report: Callable[[float], None]) -> int:
        """Reach a violation of `goal`, or return the status that says why not.

        Working sets are solved by `pivots` or by SMO, which stalls once it has taken too many steps overall.
        """
        self._pivots = pivots
        last_step = math.inf if pivots else self._problem["steps"] + _STEPS_PER_VARIABLE * self._beta.size + 10**5
        status, first = RUNNING, self._violation()
        meet_at, wake_at = max(goal, _MEET_AT * first), max(goal, _WAKE_AT * first)
        if self._descent.control.shrinking and np.count_nonzero(self._beta) <= 2:
            self._start_from_sample()
        while True:
            violation = self._violation()
            if status == RUNNING and self._descent.control.is_out_of_time():
                status = OUT_OF_TIME
            if status == RUNNING and self._problem["steps"] > last_step:
                status = STALLED
            if self._unmet and (violation <= meet_at or status != RUNNING):
                self._wake([self._unmet.pop()])
            elif self._asleep and (violation <= wake_at or status != RUNNING):
                self._wake(self._asleep)
                self._asleep, wake_at = [], goal
            elif violation <= goal or status != RUNNING:
                return SOLVED if violation <= goal else status
            else:
                report(violation)
                status = self._round(violation, goal)

    def _violation(self) -> float:
        return find_extremes(self._variables, self._awake, np.True_, self._extremes)

    def _round(self, violation: float, goal: float) -> int:
        scores, useful = np.empty((2, self._awake.size)), np.empty(self._awake.size, bool)
        _rank(self._variables, self._awake, self._extremes, int(self._problem["steps"]) % 2**20, scores, useful)
        if self._descent.control.shrinking and np.count_nonzero(useful) < _SLEEP_BELOW * useful.size:
            support = self._beta.nonzero()[0]
            self._asleep.append(_Cohort(self._awake[~useful], support, self._beta[support]))
            self._awake, scores, useful = self._awake[useful], scores.compress(useful, axis=1), useful[useful]
        worst = self._rows[self._awake[scores.argmin(axis=1)]]
        is_chosen = self._choose(scores, useful)
        chosen, others = self._awake[is_chosen], self._awake[~is_chosen]
        share = _ROUND_GOAL if others.size or self._unmet else _LAST_SET_GOAL if self._asleep else 0.0
        subset = Batch.of(
            self._variables.take(chosen), [chosen.size], max(goal * (0.5 if others.size else 1), share * violation)
        )
        subset.problems["steps"] = self._problem["steps"]
        if self._pivots:
            self._descent.pivot(subset.variables, subset.problems[0], 1.0)
        else:
            self._descent.improve(subset, 1.0, self._use_team, largest_to_pivot=0)
        self._problem["steps"], status = subset.problems["steps"][0], subset.problems["status"][0]

        beta = subset.variables["beta"]
        self._catch_up(others, chosen, beta - self._beta[chosen])
        self._variables.put(chosen, subset.variables)
        self._beta[chosen] = beta
        # float32 only has to get the changes right, but in float64 there is nothing below the sum's own rounding.
        of_row, of_col = self._descent.gram.rounding
        if self._descent.can_pivot:
            is_noise = of_row[worst].sum() * math.sqrt(np.square(self._beta * of_col[self._rows]).sum()) > 5 * violation
        else:
            is_noise = of_row[worst].min() * abs(beta * of_col[self._rows[chosen]]).max() > _NOISE_LIMIT * violation
        return status if status != SOLVED else STALLED if is_noise else RUNNING

    def _choose(self, scores: NDArray, useful: NDArray) -> NDArray[np.bool_]:
        """The worst violators of each side, with the free variables or, if those are too many, the nearest."""
        is_chosen, largest = np.maximum(*scores) < np.inf, self._descent.largest_set
        free = int(np.count_nonzero(is_chosen))
        are_too_many = free > min(_MOST_FREE_KEPT * self._scale, 0.8 * largest)
        size = min(max(int(_SMALLEST_SET * self._scale), 0 if are_too_many else 2 * free), largest)
        if is_chosen.size <= size:
            return np.ones_like(is_chosen)
        if are_too_many:
            is_chosen[:] = False
            is_chosen[self._neighbours(scores, useful, size - int(size * _FAR_SHARE))] = True
        for side in range(2):
            room = (size - int(np.count_nonzero(is_chosen))) // (2 - side)
            is_chosen[_lowest(np.where(is_chosen, np.inf, scores[side]), room)] = True
        return is_chosen

    def _neighbours(self, scores: NDArray, useful: NDArray, count: int) -> NDArray[np.intp]:
        """The violators nearest to the worst pair: variables that pull on each other are best solved together."""
        gram, rows = self._descent.gram, self._rows[self._awake]
        seeds, K = rows[scores.argmin(axis=1)], np.empty((2, rows.size), gram.dtype)
        gram.block(seeds, rows, K)
        distances = np.minimum(*(gram.diagonal[seeds, None] - 2 * K)) + gram.diagonal[rows]
        return _lowest(np.where(useful, distances, np.inf), count)

    def _start_from_sample(self) -> None:
        count, can_rise = self._variables.size, self._variables["hi"] > 0
        risers = int(np.count_nonzero(can_rise))
        draw = irregular(np.arange(count))
        draw *= np.where(can_rise, min(count, 8 * risers), min(count, 8 * (count - risers)))  # a rare side comes early
        support = self._beta.nonzero()[0]
        draw[support], limit = 0, count / _COHORT_GROWTH
        while limit > _SMALLEST_SET * self._scale / 2:
            is_later = draw >= limit
            self._unmet.append(_Cohort(self._awake[is_later], support, self._beta[support]))
            self._awake, draw, limit = self._awake[~is_later], draw[~is_later], limit / _COHORT_GROWTH

    def _wake(self, cohorts: list[_Cohort]) -> None:
        is_awake = np.zeros(self._beta.size, bool)
        is_awake[self._awake] = True
        touched = np.unique(np.concatenate([self._beta.nonzero()[0], *(cohort.support for cohort in cohorts)]))
        for places, support, beta in cohorts:
            change = self._beta[touched]
            change[touched.searchsorted(support)] -= beta
            self._catch_up(places, touched, change)
            is_awake[places] = True
        self._awake = is_awake.nonzero()[0]

    def _catch_up(self, places: NDArray[np.intp], changed: NDArray[np.intp], change: NDArray[np.float64]) -> None:
        moved = change.nonzero()[0]
        if places.size and moved.size:
            product = self._descent.gram.product(self._rows[places], self._rows[changed[moved]], change[moved])
            self._variables["gradient"][places] -= product
