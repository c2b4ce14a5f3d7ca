"""The second-order float64 method: an active set with an updated Cholesky factor.

SMO crawls where the kernel is ill-conditioned; this does not. It keeps a set of *members* at the minimum of
the objective over them. A pivot lets the worst violator join, or drops a member that has run into its bound.

Each group's first member is its *anchor*, which takes up whatever the others move by, so the group's sum never
changes. The factor is that of the Hessian in the other members. A ridge at the level of rounding keeps it
definite; along a flat direction the step then becomes long, and ends on a bound as it should.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.runtime.compile import compiled, internal
from margent.simd.vector import add_scaled, lanes, load
from margent.solver.cholesky import drop_line, solve_lower, solve_upper
from margent.solver.problem import OUT_OF_STEPS, RUNNING, SOLVED, STALLED

_REGISTERS = 2
_PADDING = 16
_RIDGE = 2e-15
_EFFORT_PER_CALL = 2e8
_POLISHES = 3  # Newton steps in a row that fail to halve the members' residual, before giving up
_COUNT, _ANCHOR, _IS_AT_MINIMUM, _STEPS, _FAILURES = 0, 1, 3, 4, 5
_NONE = -1


class ActiveSet(NamedTuple):
    Q: NDArray[np.float64]  # K + diag(ridge), with padded rows
    factor: NDArray[np.float64]  # lower triangular, by rows
    members: NDArray[np.intp]  # other than the anchors
    is_member: NDArray[np.bool_]
    direction: NDArray[np.float64]
    change: NDArray[np.float64]
    counters: NDArray[np.intp]
    residual: NDArray[np.float64]

    @classmethod
    def with_room(cls, size: int, steps: int) -> "ActiveSet":
        stride = size + _PADDING - size % _PADDING
        return cls(
            np.zeros((size, stride)),
            np.empty((size, stride)),
            np.empty(size, np.intp),
            np.zeros(size, bool),
            np.empty(stride),
            np.empty(stride),
            np.array([0, _NONE, _NONE, 1, steps, 0], np.intp),
            np.full(1, np.inf),
        )

    @property
    def steps(self) -> int:
        return int(self.counters[_STEPS])


@internal
def _join(active: ActiveSet, variables: NDArray, new: int, least_pivot: float) -> None:
    """Make a variable a member, unless its pivot is below that share of its curvature."""
    Q, counters, count = active.Q, active.counters, active.counters[_COUNT]
    anchor = counters[_ANCHOR + variables[new].group]
    if anchor == _NONE:
        counters[_ANCHOR + variables[new].group], active.is_member[new] = new, True
        return
    row = active.factor[count]
    for k in range(count):
        other = active.members[k]
        its_anchor = counters[_ANCHOR + variables[other].group]
        row[k] = (Q[new, other] - Q[anchor, other]) - (Q[new, its_anchor] - Q[anchor, its_anchor])
    solve_lower(active.factor, row, count)
    ridge = _RIDGE * (abs(Q[new, new]) + abs(Q[anchor, anchor])) + 1e-290
    pivot = curvature = (Q[new, new] - Q[anchor, new]) - (Q[new, anchor] - Q[anchor, anchor])
    for k in range(count):
        pivot -= row[k] * row[k]
    if least_pivot == 0 or pivot > least_pivot * curvature + ridge:
        row[count], active.members[count], active.is_member[new] = np.sqrt(abs(pivot) + ridge), new, True
        counters[_COUNT] += 1


@internal
def _leave(active: ActiveSet, variables: NDArray, old: int) -> None:
    factor, members, counters, count = active.factor, active.members, active.counters, active.counters[_COUNT]
    group, active.is_member[old] = variables[old].group, False
    if counters[_ANCHOR + group] == old:  # every entry of the Hessian changes
        counters[_ANCHOR + group], counters[_COUNT] = _NONE, 0
        for k in range(count):
            _join(active, variables, members[k], 0.0)
        return
    place = 0
    while members[place] != old:
        place += 1
    drop_line(factor, place, count, active.direction, active.change)
    for i in range(place, count - 1):
        members[i] = members[i + 1]
    counters[_COUNT] -= 1


@internal
def _newton_step(active: ActiveSet, variables: NDArray) -> int:
    """Move the members toward their minimum. Returns the one that a bound stopped, if any."""
    counters, members, direction, change = active.counters, active.members, active.direction, active.change
    count = moving = counters[_COUNT]
    for k in range(count):
        v = variables[members[k]]
        direction[k] = v.gradient - variables[counters[_ANCHOR + v.group]].gradient
    solve_lower(active.factor, direction, count)
    slope = longest = 0.0
    for k in range(count):
        slope += direction[k] * direction[k]
    solve_upper(active.factor, direction, count)
    for group in range(2):
        if counters[_ANCHOR + group] != _NONE:
            members[moving], direction[moving] = counters[_ANCHOR + group], 0.0
            for k in range(count):
                direction[moving] -= direction[k] * (variables[members[k]].group == group)
            moving += 1
    for k in range(moving):
        longest = max(longest, abs(direction[k]))
    if not 0 < longest < np.inf:
        return _NONE
    for k in range(change.size):
        change[k] = 0
    for k in range(moving):
        direction[k] /= longest
        for at in range(0, change.size, lanes(change, _REGISTERS)):
            add_scaled(change, at, load(active.Q, members[k] * change.size + at, _REGISTERS), direction[k])
    curvature = 0.0
    for k in range(moving):
        curvature += direction[k] * change[members[k]]
    step, blocked = slope / longest / curvature if curvature > 0 else np.inf, _NONE
    for k in range(moving):
        v = variables[members[k]]
        room = ((v.hi if direction[k] > 0 else v.lo) - v.beta) / direction[k] if direction[k] else np.inf
        if room <= step and room < np.inf:
            step, blocked = room, k
    if step == np.inf:
        step = longest
    for k in range(moving):
        v = variables[members[k]]
        v.beta = (
            (v.hi if direction[k] > 0 else v.lo) if k == blocked else min(max(v.beta + step * direction[k], v.lo), v.hi)
        )
    for k in range(variables.size):
        variables[k].gradient -= step * change[k]
    return _NONE if blocked == _NONE else members[blocked]


@compiled
def pivot(active: ActiveSet, variables: NDArray, goal: float, most_steps: int) -> int:
    """Pivot until the violation is at most `goal`. Call again after RUNNING, which is a pause."""
    counters, spent = active.counters, 0.0
    if counters[_ANCHOR] == counters[_ANCHOR + 1] == _NONE:
        for k in range(variables.size):
            if variables[k].lo < variables[k].beta < variables[k].hi:
                _join(active, variables, k, 1e-8)
        counters[_IS_AT_MINIMUM] = 0
    while spent < _EFFORT_PER_CALL:
        if counters[_IS_AT_MINIMUM]:
            worst, chosen_group, riser, faller = goal, _NONE, _NONE, _NONE
            for group in range(2):
                top, bottom, i, j = -np.inf, np.inf, _NONE, _NONE
                for k in range(variables.size):
                    v = variables[k]
                    if (v.gradient > top) & (v.beta < v.hi) & (v.group == group):
                        top, i = v.gradient, k
                    if (v.gradient < bottom) & (v.beta > v.lo) & (v.group == group):
                        bottom, j = v.gradient, k
                if top - bottom > worst:
                    worst, chosen_group, riser, faller = top - bottom, group, i, j
            if chosen_group == _NONE:
                return SOLVED
            if counters[_ANCHOR + chosen_group] == _NONE:
                _join(active, variables, riser, 0.0)
            level = variables[counters[_ANCHOR + chosen_group]].gradient
            new = riser if variables[riser].gradient - level > level - variables[faller].gradient else faller
            if not active.is_member[new]:
                _join(active, variables, new, 0.0)
                counters[_FAILURES], active.residual[0] = 0, np.inf
            else:  # the members themselves are furthest off: polish
                counters[_FAILURES] += worst > active.residual[0] / 2
                active.residual[0] = min(worst, active.residual[0])
                if counters[_FAILURES] > _POLISHES:
                    return STALLED
        if counters[_STEPS] >= most_steps:
            return OUT_OF_STEPS
        blocked = _newton_step(active, variables)
        if blocked != _NONE:
            _leave(active, variables, blocked)
        counters[_IS_AT_MINIMUM] = blocked == _NONE
        counters[_STEPS] += 1
        spent += (counters[_COUNT] + 20.0) * (variables.size + 4 * counters[_COUNT])
    return RUNNING
