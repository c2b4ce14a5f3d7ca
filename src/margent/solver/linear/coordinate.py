"""Dual coordinate descent (Hsieh et al., 2008): quick on wide, well-scaled data, where a Hessian is too large.

Several machines share a pass over the rows, one in each vector lane. A free intercept is tied to its value
after the last pass, which makes it one more feature.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import row_times
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled
from margent.simd.functions import fma
from margent.simd.vector import add_scaled, aligned, lane_count, lanes, load, store
from margent.solver.control import Control
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Loss, Progress, respond_in_box, respond_in_simplex
from margent.solver.problem import RUNNING, SOLVED

MACHINES_PER_PASS = 8
_INTERCEPT_SCALE = 0.1  # the intercept's squared feature, as a share of a typical row's squared norm
_ENTRIES_PER_CALL = 3e7


class _State(NamedTuple):
    w: NDArray  # by feature, then machine; the intercept last
    stride: int
    intercept_feature: float  # squared
    duals: NDArray
    slack: NDArray  # how far each row was from moving when last visited
    scores: NDArray
    changes: NDArray


@compiled
def _visit(
    loss: Loss, points: Points, rows: NDArray, targets: NDArray, costs: NDArray, order: NDArray, state: _State
) -> float:
    """Optimise the rows in `order` one by one, and return the largest violation that was met."""
    w, stride, scores, changes, machines = state.w, state.stride, state.scores, state.changes, targets.shape[1]
    features, intercept, worst = points.dense.shape[1], w.size - stride, 0.0
    for i in order:
        row, duals = rows[i], state.duals[i]
        start, stop = (0, features) if features else (points.indptr[row], points.indptr[row + 1])
        values, indices = points.dense[row] if features else points.values[start:stop], points.indices[start:stop]
        if stride == 1:
            scores[0] = w[intercept] + row_times(points, row, w)
        else:
            for lane in range(0, stride, lanes(w, 1)):
                sums = load(w, intercept + lane, 1)
                for k in range(values.size):
                    sums = fma(load(w, (k if features else indices[k]) * stride + lane, 1), values[k], sums)
                store(scores, lane, sums)
        band, moved, slack = costs[i] * (points.norms[row] + state.intercept_feature) + 1e-100, 0.0, np.inf
        if loss.kind == SIMPLEX:
            respond_in_simplex(targets[i], scores, duals, band, changes)
        for m in range(machines):
            target = targets[i, m]
            new = (
                changes[m] if loss.kind == SIMPLEX else respond_in_box(loss, target, target, scores[m], duals[m], band)
            )
            moved, changes[m], duals[m] = max(moved, abs(new - duals[m])), costs[i] * (new - duals[m]), new
            slack = min(slack, abs(abs(target - scores[m]) - loss.epsilon))
        if loss.kind == SIMPLEX:
            top = second = -np.inf
            for m in range(machines):
                top, second = max(top, scores[m] - targets[i, m]), max(second, min(top, scores[m] - targets[i, m]))
            slack = top - second
        state.slack[i], worst = slack * (moved == 0), max(worst, moved * (band + 0.5 * loss.is_squared))
        if moved and stride == 1:
            w[intercept] += changes[0] * state.intercept_feature
            change = changes[0]
            for k in range(values.size):
                w[np.uint32(k) if features else np.uint32(indices[k])] += change * values[k]
        elif moved:
            for lane in range(0, stride, lanes(w, 1)):
                step = load(changes, lane, 1)
                add_scaled(w, intercept + lane, step, state.intercept_feature)
                for k in range(values.size):
                    add_scaled(w, (k if features else indices[k]) * stride + lane, step, values[k])
    return worst


def coordinate_descent(problem: LinearProblem, progress: Progress, control: Control, most_passes: int) -> None:
    """Leaves the status RUNNING if `most_passes` over all the rows, or their equivalent, are not enough."""
    design, machines, count = problem.design, len(progress.w), problem.rows.size
    stride = 1 if machines == 1 else machines + -machines % lane_count(float, 1)
    is_free = problem.intercept_penalty == 0
    feature = (
        _INTERCEPT_SCALE * (design.points.norms[problem.rows].mean() or 1) if is_free else 1 / problem.intercept_penalty
    )
    flat, start = aligned((design.features + 1) * stride, float), problem.pull(problem.costs[:, None] * progress.duals)
    w = flat.reshape(-1, stride)
    w[:, machines:], w[:-1, :machines] = 0, start[:, :-1].T
    anchor = progress.w[:, -1] * is_free
    w[-1, :machines] = anchor + feature * start[:, -1]
    state = _State(flat, stride, float(feature), progress.duals, np.zeros(count), np.zeros(stride), np.zeros(stride))
    shuffler, everyone, visits = np.random.default_rng(0), problem.costs.nonzero()[0], 0
    order, rows_per_call = everyone, int(_ENTRIES_PER_CALL / (design.entries_per_row + 10) / -(-stride // 8)) + 1
    while visits < most_passes * count and progress.steps < control.most_steps / 2 and not control.is_out_of_time():
        order = shuffler.permutation(order)
        parts = (order[at : at + rows_per_call] for at in range(0, order.size, rows_per_call))
        worst = max(
            _visit(problem.loss, design.points, problem.rows, problem.targets, problem.costs, part, state)
            for part in parts
        )
        drift = (w[-1, :machines] - anchor) * is_free
        progress.violation, visits, progress.steps = (
            max(worst, abs(drift).max()),
            visits + order.size,
            progress.steps + 1,
        )
        if progress.violation <= problem.tol and order.size == everyone.size:
            progress.status = SOLVED
            break
        anchor += drift
        w[-1, :machines] += drift
        is_near = state.slack[order] <= 2 * worst
        order = (
            order[is_near] if progress.violation > problem.tol and progress.steps % 16 and is_near.any() else everyone
        )
    progress.w, progress.status = w[:, :machines].T.copy(), SOLVED if progress.status == SOLVED else RUNNING
