"""Coordinate descent on w for the l1 penalty, over some features and the rows that are near the margin.

It needs no Hessian, and any number of signs can change in one pass.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Indices
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, inlined
from margent.simd.functions import fma, maximum
from margent.simd.vector import lanes, load_first, splat, store_first, total
from margent.solver.control import Control
from margent.solver.linear.iterate import Iterate
from margent.solver.linear.losses import shrunk
from margent.solver.linear.passes import before_first_pass, end_pass, extrapolate, shuffle
from margent.solver.linear.problem import LinearProblem

_NEAR_ROWS = 1.5  # for each row that falls short
_NEAR_PULL = 0.9  # of the penalty; a feature at zero with less goes to sleep
_NANOSECONDS_PER_CALL = 1e8


class _Run(NamedTuple):
    """Rows are scaled so that the loss is half the sum of the squares of the positive shortfalls."""

    state: NDArray
    columns: Points  # a line for each feature
    penalties: Floats
    w: Floats
    earlier_w: Floats
    shortfalls: Floats
    earlier_shortfalls: Floats
    order: Indices
    slack: Floats


@inlined
def _pull(columns: Points, f: int, shortfalls: NDArray) -> float:
    rows, sums, pull = columns.dense.shape[1], splat(shortfalls, 0, 4), 0.0
    for row in range(0, rows, lanes(shortfalls, 4)):
        active = maximum(load_first(shortfalls, row, 4, rows - row), 0.0)
        sums = fma(active, load_first(columns.dense, f * rows + row, 4, rows - row), sums)
    if rows:
        return total(sums)
    for at in range(np.uint64(columns.indptr[f]), np.uint64(columns.indptr[f + 1])):
        pull += columns.values[at] * max(shortfalls[np.uint32(columns.indices[at])], 0.0)
    return pull


@inlined
def _subtract(columns: Points, f: int, change: float, shortfalls: NDArray) -> None:
    rows = columns.dense.shape[1]
    for row in range(0, rows, lanes(shortfalls, 4)):
        values = load_first(columns.dense, f * rows + row, 4, rows - row)
        store_first(shortfalls, row, fma(values, -change, load_first(shortfalls, row, 4, rows - row)), rows - row)
    if not rows:
        for at in range(np.uint64(columns.indptr[f]), np.uint64(columns.indptr[f + 1])):
            shortfalls[np.uint32(columns.indices[at])] -= change * columns.values[at]


@compiled
def _advance(run: _Run, last_pass: int) -> bool:
    """Steps take the curvature that they would meet if all rows fell short, and so need no line search."""
    state, w, earlier = run.state[0], run.w, run.earlier_w
    while state.passes < last_pass:
        shuffle(run.order, state)
        extrapolate(w, earlier, state.momentum)
        extrapolate(run.shortfalls, run.earlier_shortfalls, state.momentum)
        for f in run.order[: state.awake]:
            curvature, penalty = run.columns.norms[f] + 1e-300, run.penalties[f]
            free = curvature * w[f] + _pull(run.columns, f, run.shortfalls)
            new = shrunk(free, penalty) / curvature
            change, run.slack[f] = new - w[f], 0.0 if new or earlier[f] or abs(free) > _NEAR_PULL * penalty else np.inf
            if change:
                state.worst = max(state.worst, abs(change) * curvature)
                state.agreement += curvature * change * (w[f] - earlier[f])
                w[f] = new
                _subtract(run.columns, f, change, run.shortfalls)
        if end_pass(run.order, run.slack, state):
            return True
    return False


def _columns(design: Design, rows: Indices, features: Indices, scales: Floats) -> Design:
    """The transpose of these rows, scaled, and of these features, which end with the intercept."""
    part = design.part(rows, features[:-1])
    if sp.issparse(part):
        lines = sp.vstack([part.T.tocsr(), sp.csr_array(np.ones((1, rows.size)))], format="csr")
        lines.data *= scales[lines.indices]
        norms = lines.power(2).sum(axis=1)
    else:
        lines = np.empty((features.size, rows.size))
        np.multiply(part.T, scales, out=lines[:-1])
        lines[-1] = scales
        norms = np.einsum("ij,ij->i", lines, lines)
    columns = Design.as_it_is(lines, 1)
    columns.points.norms[:] = norms
    return columns


def find_direction_by_passes(
    problem: LinearProblem, it: Iterate, chosen: Indices, goal: float, nanoseconds: float, control: Control
) -> bool:
    """Returns whether the violation fell to the goal in about that time."""
    margins = np.where(it.costs > 0, -it.residuals * it.sides, np.inf)
    count = min(int(_NEAR_ROWS * np.count_nonzero(margins < 0)) + 50, margins.size)
    near = np.sort(np.argpartition(margins, count - 1)[:count])
    scales = np.sqrt(2 * it.costs[near]) * it.sides[near]
    columns = _columns(problem.design, it.rows[near], chosen, scales)
    w, shortfalls = it.w[0, chosen], scales * it.residuals[near]
    point = w, w.copy(), shortfalls, shortfalls.copy()
    states, order = before_first_pass(goal, w.size), np.arange(w.size)
    run = _Run(states, columns.points, it.penalties[chosen], *point, order, np.zeros(w.size))
    pass_time = w.size * (10 + columns.entries_per_row * (1.0 if columns.is_sparse else 0.2)) + near.size
    last_pass, passes_per_call = int(max(nanoseconds / pass_time, 20)), int(_NANOSECONDS_PER_CALL / pass_time) + 1
    is_reached = False
    while not is_reached and states["passes"][0] < last_pass and not control.is_out_of_time():
        is_reached = _advance(run, min(last_pass, int(states["passes"][0]) + passes_per_call))
    it.direction[...] = 0
    it.direction[0, chosen] = w - it.w[0, chosen]
    return is_reached
