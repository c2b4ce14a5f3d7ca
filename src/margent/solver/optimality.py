"""How far variables are from the optimum."""

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import compiled, internal

EVERYWHERE = np.empty(0, np.intp)


@compiled
def find_extremes(variables: NDArray, places: NDArray, is_trusting: np.bool_, extremes: NDArray) -> float:
    """Return the violation, and leave in `extremes[group]` the top gradient that can rise and the lowest that can fall.

    No `places` means all. Unless `is_trusting`, the extremes are those that are certain despite the doubts.
    """
    top_0 = top_1 = -np.inf
    bottom_0 = bottom_1 = np.inf
    for k in range(places.size or variables.size):
        v = variables[places[k] if places.size else k]
        doubt = 0.0 if is_trusting else v.doubt
        rising = v.gradient - doubt if v.beta < v.hi else -np.inf
        falling = v.gradient + doubt if v.beta > v.lo else np.inf
        if v.group == 0:
            top_0, bottom_0 = max(top_0, rising), min(bottom_0, falling)
        else:
            top_1, bottom_1 = max(top_1, rising), min(bottom_1, falling)
    extremes[0, 0], extremes[0, 1], extremes[1, 0], extremes[1, 1] = top_0, bottom_0, top_1, bottom_1
    return max(top_0 - bottom_0, top_1 - bottom_1, 0.0)


@internal
def midpoint(top: float, bottom: float) -> float:
    """A level between two extremes, either of which may not exist."""
    if top == -np.inf:
        return bottom if bottom < np.inf else 0.0
    return (top + bottom) / 2 if bottom < np.inf else top


@internal
def is_useful(v: np.record, extremes: NDArray) -> bool:
    """Whether a variable is free, or belongs to a violating pair."""
    top, bottom = extremes[v.group, 0], extremes[v.group, 1]
    return ((v.beta < v.hi) & (v.gradient >= bottom)) | ((v.beta > v.lo) & (v.gradient <= top))


def count_useful(variables: NDArray) -> int:
    """How many variables are in play, which is what pivoting's work grows with."""
    extremes = np.empty((2, 2))
    find_extremes(variables, EVERYWHERE, np.True_, extremes)
    (top, bottom), beta, gradient = extremes[variables["group"]].T, variables["beta"], variables["gradient"]
    level = (top + bottom) / 2
    return int(
        np.count_nonzero(
            (beta < variables["hi"]) & (gradient >= level) | (beta > variables["lo"]) & (gradient <= level)
        )
    )


@compiled
def certify(variables: NDArray, problems: NDArray, everywhere: NDArray, extremes: NDArray) -> None:
    """Fill in each problem's violation, levels, dual objective and duality gap."""
    for p in range(problems.size):
        problem = problems[p]
        own = variables[problem.start : problem.stop]
        problem.violation = find_extremes(own, everywhere, np.bool_(True), extremes)
        problem.dual = 0.0
        problem.gap = 0.0
        for group in range(2):
            top, bottom, total, free = extremes[group, 0], extremes[group, 1], 0.0, 0
            level = midpoint(top, bottom)
            if top == -np.inf and bottom == np.inf and group == 1:
                break
            for k in range(own.size):
                is_free = (own[k].group == group) & (own[k].beta > own[k].lo) & (own[k].beta < own[k].hi)
                total, free = total + (own[k].gradient - level) * is_free, free + is_free
            problem.level[group] = level + total / max(free, 1)
        for k in range(own.size):
            v = own[k]
            # Each variable's share of the gap is what it could gain alone, against its group's level.
            pull = v.gradient - problem.level[v.group]
            if v.ridge > 0:
                move = min(max(pull / v.ridge, v.lo - v.beta), v.hi - v.beta)
            else:
                move = (v.hi if pull > 0 else v.lo) - v.beta
            if abs(move) < np.inf:
                problem.gap += move * (pull - v.ridge * move / 2)
            problem.dual += v.beta * (v.target + v.gradient) / 2
