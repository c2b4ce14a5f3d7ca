"""Dual coordinate descent (Hsieh et al., 2008): quick on wide, well-scaled data, where a Hessian is too large.

Several machines share a pass over the rows; on sparse or short rows, each has a vector lane. A free intercept is
tied to its value after the last pass, which makes it one more feature.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import row_times
from margent.kernels.gram import Floats, Indices
from margent.kernels.tiles import Points
from margent.runtime.compile import compiled, inlined, internal
from margent.simd.functions import fma
from margent.simd.vector import add_scaled, aligned, lane_count, lanes, load, store
from margent.solver.control import Control
from margent.solver.linear.losses import respond_in_box, respond_in_simplex
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Loss, Progress
from margent.solver.problem import RUNNING, SOLVED

MACHINES_PER_PASS = 8
_INTERCEPT_SCALE = 0.1  # the intercept's squared feature, as a share of a typical row's squared norm
_ENTRIES_PER_CALL = 3e7
_PASSES_BEFORE_WAKING = 16
_FIRST_CHECK, _BENEFIT_OF_DOUBT = 16, 1.5  # of the rate of convergence; the passes between checks double

_STATE = np.dtype(
    [
        ("tol", "f8"),
        ("intercept_feature", "f8"),  # squared
        ("awake", "i8"),  # a pass covers this many of the first rows in the order
        ("visited", "i8"),  # in this pass
        ("visits", "i8"),  # in all
        ("passes", "i8"),
        ("seed", "u8"),
        ("worst", "f8"),  # the largest violation that this pass has met
        ("violation", "f8"),  # of the last pass
    ]
)


class _Run(NamedTuple):
    state: NDArray
    loss: Loss
    points: Points
    rows: Indices
    targets: Floats
    costs: Floats
    duals: Floats
    normals: Floats  # by machine and feature; or, if `is_in_lanes`, by feature and lane
    is_in_lanes: bool
    every_feature: NDArray[np.int32]  # the indices of a dense row
    intercepts: Floats
    anchors: Floats  # what free intercepts are tied to; empty if they are penalised
    order: Indices
    slack: Floats  # how far each row was from moving when last visited
    scores: Floats  # this and the next: of the row in hand, by machine
    changes: Floats


@inlined
def _score(run: _Run, row: int, values: NDArray, indices: NDArray) -> None:
    normals, stride = run.normals, run.scores.size
    if not run.is_in_lanes:
        for m in range(stride):
            run.scores[m] = run.intercepts[m] + row_times(run.points, row, normals[m])
        return
    for lane in range(0, stride, lanes(normals, 1)):
        sums = load(run.intercepts, lane, 1)
        for k in range(values.size):
            sums = fma(load(normals, indices[k] * stride + lane, 1), values[k], sums)
        store(run.scores, lane, sums)


@inlined
def _update_normals(run: _Run, values: NDArray, indices: NDArray) -> None:
    normals, stride = run.normals, run.scores.size
    if run.is_in_lanes:
        for lane in range(0, stride, lanes(normals, 1)):
            changes = load(run.changes, lane, 1)
            for k in range(values.size):
                add_scaled(normals, indices[k] * stride + lane, changes, values[k])
        return
    for m in range(stride):
        normal, change = normals[m], run.changes[m]
        if change and run.points.indptr.size:
            for k in range(values.size):
                normal[np.uint32(indices[k])] += change * values[k]
        elif change:
            for k in range(values.size):
                normal[k] += change * values[k]


@inlined
def _respond(run: _Run, i: int, band: float) -> float:
    """Optimise a row's dual variables, and return the largest move."""
    loss, targets, duals, changes = run.loss, run.targets[i], run.duals[i], run.changes
    moved, slack, top, second = 0.0, np.inf, -np.inf, -np.inf
    if loss.kind == SIMPLEX:
        for m in range(targets.size):
            changes[m] = targets[m] - run.scores[m]
        respond_in_simplex(targets, changes, duals, band, changes)
    for m in range(targets.size):
        excess = run.scores[m] - targets[m]
        new = changes[m] if loss.kind == SIMPLEX else respond_in_box(loss, targets[m], -excess, duals[m], band)
        moved = max(moved, abs(new - duals[m]))
        changes[m], duals[m] = run.costs[i] * (new - duals[m]), new
        slack = min(slack, abs(abs(excess) - loss.epsilon))
        top, second = max(top, excess), max(second, min(top, excess))
    run.slack[i] = 0.0 if moved else top - second if loss.kind == SIMPLEX else slack
    return moved


@internal
def _visit(run: _Run, order: NDArray, intercept_feature: float) -> float:
    """Optimise the rows in `order` one by one, and return the largest violation that was met."""
    points, features, worst = run.points, run.points.dense.shape[1], 0.0
    for i in order:
        row = int(run.rows[i])
        start, stop = (0, features) if features else (points.indptr[row], points.indptr[row + 1])
        values = points.dense[row] if features else points.values[start:stop]
        indices = run.every_feature if features else points.indices[start:stop]
        _score(run, row, values, indices)
        band = run.costs[i] * (points.norms[row] + intercept_feature) + 1e-100
        moved = _respond(run, i, band)
        if moved:
            worst = max(worst, moved * (band + 0.5 * run.loss.is_squared))
            _update_normals(run, values, indices)
            for m in range(run.changes.size):
                run.intercepts[m] += run.changes[m] * intercept_feature
    return worst


@inlined
def _shuffle(order: NDArray, state: np.record) -> None:
    for k in range(state.awake - 1, 0, -1):
        state.seed = state.seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state.seed >> np.uint64(32)) * np.uint64(k + 1) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]


@inlined
def _end_pass(run: _Run, state: np.record) -> bool:
    """Move the anchors, and put to sleep the rows that are far from moving. Returns whether `tol` is met."""
    order, intercepts = run.order, run.intercepts
    state.violation, state.passes, state.visited = state.worst, state.passes + 1, 0
    for m in range(run.anchors.size):
        state.violation = max(state.violation, abs(intercepts[m] - run.anchors[m]))
    if state.violation <= state.tol and state.awake == order.size:
        return True
    for m in range(run.anchors.size):
        run.anchors[m], intercepts[m] = intercepts[m], 2 * intercepts[m] - run.anchors[m]
    near = 0
    for k in range(state.awake):
        is_near = run.slack[order[k]] <= 2 * state.worst
        order[k], order[near] = order[near], order[k]
        near += is_near
    stays_shrunk = near > 0 and state.violation > state.tol and state.passes % _PASSES_BEFORE_WAKING != 0
    state.awake, state.worst = near if stays_shrunk else order.size, 0.0
    return False


@compiled
def _advance(run: _Run, last_visit: int) -> bool:
    state = run.state[0]
    while state.visits < last_visit:
        if state.visited == 0:
            _shuffle(run.order, state)
        count = min(state.awake - state.visited, last_visit - state.visits)
        worst = _visit(run, run.order[state.visited : state.visited + count], state.intercept_feature)
        state.worst, state.visited, state.visits = max(state.worst, worst), state.visited + count, state.visits + count
        if state.visited == state.awake and _end_pass(run, state):
            return True
    return False


def _start(problem: LinearProblem, progress: Progress) -> _Run:
    design, machines, start = problem.design, problem.machines, problem.pull(progress.duals)
    is_in_lanes = machines > (1 if design.is_sparse else design.features // 4 + 2)
    normals, stride = start[:, :-1].copy(), machines
    if is_in_lanes:
        stride += -machines % lane_count(float, 1)
        normals = aligned(design.features * stride, float).reshape(-1, stride)
        normals[:, machines:], normals[:, :machines] = 0, start[:, :-1].T
    if problem.intercept_penalty == 0:
        anchors = progress.w[:, -1].copy()
        norms = np.sort(design.points.norms[problem.rows[:: 1 + problem.rows.size // 100]])
        feature = _INTERCEPT_SCALE * (norms[norms.size // 2] or norms[-1] or 1.0)
    else:
        anchors, feature = np.zeros(0), 1 / problem.intercept_penalty
    intercepts, scores, changes = np.zeros((3, stride))
    intercepts[:machines] = feature * start[:, -1]
    intercepts[: anchors.size] += anchors
    order, slack = problem.costs.nonzero()[0].copy(), np.zeros(problem.rows.size)
    states = np.array([(problem.tol, feature, order.size, 0, 0, 0, 0, 0, np.inf)], _STATE)
    given = problem.loss, design.points, problem.rows, problem.targets, problem.costs, progress.duals
    layout = is_in_lanes, np.arange(design.points.dense.shape[1], dtype=np.int32)
    return _Run(states, *given, normals, *layout, intercepts, anchors, order, slack, scores, changes)


def coordinate_descent(problem: LinearProblem, progress: Progress, control: Control, most_passes: float) -> None:
    """Leaves the status RUNNING if `most_passes` are, or look to be, too few.

    A step is as many visits as there are rows.
    """
    run, machines, count = _start(problem, progress), problem.machines, problem.rows.size
    most_visits = int(count * min(most_passes, control.most_steps // 2 - progress.steps))
    visits_per_call = int(_ENTRIES_PER_CALL / (problem.design.entries_per_row + 10) / -(-machines // 8)) + 1
    state, is_solved, checkpoint, earlier = run.state[0], False, _FIRST_CHECK * count, np.inf
    while not is_solved and state["visits"] < most_visits and not control.is_out_of_time():
        is_solved = _advance(run, min(most_visits, checkpoint, int(state["visits"]) + visits_per_call))
        if state["visits"] == checkpoint and not is_solved:
            gain, periods_left = state["violation"] / earlier, (most_visits - checkpoint) / (checkpoint / 2)
            if state["violation"] * min(gain, 1) ** (_BENEFIT_OF_DOUBT * periods_left) > problem.tol:
                break
            checkpoint, earlier = 2 * checkpoint, max(float(state["violation"]), problem.tol)
    progress.w[:, :-1] = run.normals[:, :machines].T if run.is_in_lanes else run.normals
    progress.w[:, -1] = run.intercepts[:machines]
    progress.status, progress.violation = SOLVED if is_solved else RUNNING, float(state["violation"])
    progress.steps += math.ceil(state["visits"] / count)
