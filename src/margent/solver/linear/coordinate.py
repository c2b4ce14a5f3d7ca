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
from margent.simd.vector import add_scaled, aligned, lane_count, lanes, load, prefetch, store
from margent.solver.control import Control
from margent.solver.linear.losses import respond_in_box, respond_in_simplex
from margent.solver.linear.passes import before_first_pass, end_pass, extrapolate, shuffle
from margent.solver.linear.problem import SIMPLEX, LinearProblem, Loss, Progress
from margent.solver.problem import OUT_OF_TIME, RUNNING, SOLVED

MACHINES_PER_PASS = 8
_INTERCEPT_SCALE = 0.1  # the intercept's squared feature, as a share of a typical row's squared norm
_INTERCEPT_REACH = 10  # how far all rows together can move it in a pass, however short they are and small C is
_ENTRIES_PER_CALL = 3e7
_PASSES_PER_STEP = 10
_LEAST_PROBING_BAND = 1e3  # times `tol`; in a narrower band, even a step from bound to bound would seem small


class _Run(NamedTuple):
    state: NDArray
    loss: Loss
    points: Points
    rows: Indices
    targets: Floats
    costs: Floats
    duals: Floats
    earlier_duals: Floats  # before each row's last visit
    w: Floats  # flat: `normals` and `intercepts` are its two parts
    earlier_w: Floats  # after the pass before the last
    normals: Floats  # by machine and feature; or, if `is_in_lanes`, by feature and lane
    is_in_lanes: bool
    every_feature: NDArray[np.int32]  # the indices of a dense row
    intercepts: Floats  # less their anchors
    anchors: Floats  # what free intercepts are tied to; zero if they are penalised
    has_free_intercepts: bool
    intercept_feature: float  # squared
    order: Indices
    slack: Floats  # how far each row was from moving when last visited
    scores: Floats  # this and the next: of the row in hand, by machine
    changes: Floats


@inlined
def _score(run: _Run, row: int, values: NDArray, indices: NDArray) -> None:
    normals, stride = run.normals, run.scores.size
    if not run.is_in_lanes:
        for m in range(stride):
            run.scores[m] = run.anchors[m] + run.intercepts[m] + row_times(run.points, row, normals[m])
        return
    for lane in range(0, stride, lanes(normals, 1)):
        sums = load(run.anchors, lane, 1) + load(run.intercepts, lane, 1)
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


@internal
def _best_duals(loss: Loss, targets: NDArray, scores: NDArray, duals: NDArray, band: float, out: NDArray) -> float:
    """Returns the violation that the step to them shows."""
    largest = 0.0
    for m in range(targets.size):
        residual = targets[m] - scores[m]
        out[m] = residual if loss.kind == SIMPLEX else respond_in_box(loss, targets[m], residual, duals[m], band)
    if loss.kind == SIMPLEX:
        respond_in_simplex(targets, out, duals, band, out)
    for m in range(targets.size):
        largest = max(largest, abs(out[m] - duals[m]))
    return largest * (band + 0.5 * loss.is_squared)


@inlined
def _respond(run: _Run, state: np.record, i: int, band: float) -> bool:
    """Optimise a row's dual variables from where momentum has taken them. Returns whether they changed."""
    loss, targets, duals, earlier, changes = run.loss, run.targets[i], run.duals[i], run.earlier_duals[i], run.changes
    agreement, slack, top, second, is_moving = 0.0, np.inf, -np.inf, -np.inf, False
    extrapolate(duals, earlier, state.momentum)
    probing_band = max(band, _LEAST_PROBING_BAND * state.tol)
    violation = _best_duals(loss, targets, run.scores, duals, probing_band, changes)
    if violation and band < probing_band:
        _best_duals(loss, targets, run.scores, duals, band, changes)
    for m in range(targets.size):
        new, excess = changes[m], run.scores[m] - targets[m]
        agreement += (new - duals[m]) * (duals[m] - earlier[m])
        is_moving |= new != earlier[m]
        changes[m], duals[m] = run.costs[i] * (new - duals[m]), new
        slack = min(slack, abs(abs(excess) - loss.epsilon))
        top, second = max(top, excess), max(second, min(top, excess))
    run.slack[i] = 0.0 if is_moving else top - second if loss.kind == SIMPLEX else slack
    state.agreement += run.costs[i] * (band + 0.5 * loss.is_squared) * agreement
    state.worst = max(state.worst, violation)
    return violation > 0


@inlined
def _prefetch_row(run: _Run, i: int) -> None:
    """Rows come in random order, which the CPU cannot foresee."""
    points, at = run.points, i * run.targets.shape[1]
    prefetch(run.targets, at)
    prefetch(run.duals, at)
    prefetch(run.earlier_duals, at)
    if points.indptr.size:
        for entry in range(points.indptr[run.rows[i]], points.indptr[run.rows[i] + 1], 8):
            prefetch(points.values, entry)
            prefetch(points.indices, entry)


@internal
def _visit(run: _Run, state: np.record, order: NDArray) -> None:
    """Optimise the rows in `order` one by one."""
    points, features = run.points, run.points.dense.shape[1]
    for k in range(order.size):
        _prefetch_row(run, order[min(k + 2, order.size - 1)])
        i = order[k]
        row = int(run.rows[i])
        start, stop = (0, features) if features else (points.indptr[row], points.indptr[row + 1])
        values = points.dense[row] if features else points.values[start:stop]
        indices = run.every_feature if features else points.indices[start:stop]
        _score(run, row, values, indices)
        band = run.costs[i] * (points.norms[row] + run.intercept_feature) + 1e-100
        if _respond(run, state, i, band):
            _update_normals(run, values, indices)
            for m in range(run.changes.size):
                run.intercepts[m] += run.changes[m] * run.intercept_feature


@compiled
def _advance(run: _Run, last_visit: int) -> bool:
    state, free_intercepts = run.state[0], run.anchors.size * run.has_free_intercepts
    while state.visits < last_visit:
        if state.visited == 0:
            shuffle(run.order, state)
            for m in range(free_intercepts * (state.passes > 0)):
                run.anchors[m] += run.intercepts[m]
            if state.streak >= 0:
                extrapolate(run.w, run.earlier_w, state.momentum)
        count = min(state.awake - state.visited, last_visit - state.visits)
        _visit(run, state, run.order[state.visited : state.visited + count])
        state.visited, state.visits = state.visited + count, state.visits + count
        if state.visited == state.awake:
            for m in range(free_intercepts):
                state.worst = max(state.worst, abs(run.intercepts[m]))
            if end_pass(run.order, run.slack, state):
                return True
    return False


def _start(problem: LinearProblem, progress: Progress) -> _Run:
    design, machines, start = problem.design, problem.machines, problem.pull(progress.duals)
    is_in_lanes = machines > (1 if design.is_sparse else design.features // 4 + 2)
    stride = machines + is_in_lanes * (-machines % lane_count(float, 1))
    w, is_free = aligned((design.features + 1) * stride, float), problem.intercept_penalty == 0
    w[:] = 0
    normals, intercepts = w[:-stride].reshape((-1, stride) if is_in_lanes else (stride, -1)), w[-stride:]
    (normals.T if is_in_lanes else normals)[:machines] = start[:, :-1]
    anchors, scores, changes = np.zeros((3, stride))
    if is_free:
        anchors[:machines] = progress.w[:, -1]
        norms = np.sort(design.points.norms[problem.rows[:: 1 + problem.rows.size // 100]])
        typical = float(norms[norms.size // 2] or norms[-1])
        feature = max(_INTERCEPT_SCALE * typical, _INTERCEPT_REACH / float(problem.costs.sum()))
    else:
        feature = 1 / problem.intercept_penalty
    intercepts[:machines] = feature * start[:, -1]
    order, slack = problem.costs.nonzero()[0].copy(), np.zeros(problem.rows.size)
    given = problem.loss, design.points, problem.rows, problem.targets, problem.costs
    point = progress.duals, progress.duals.copy(), w, np.zeros(w.size), normals
    layout = is_in_lanes, np.arange(design.points.dense.shape[1], dtype=np.int32)
    states = before_first_pass(problem.tol, order.size)
    return _Run(states, *given, *point, *layout, intercepts, anchors, is_free, feature, order, slack, scores, changes)


def coordinate_descent(problem: LinearProblem, progress: Progress, control: Control, most_passes: float) -> None:
    """Leaves the status RUNNING if `most_passes` are too few. A pass counts by its share of the rows."""
    run, machines, count = _start(problem, progress), problem.machines, problem.rows.size
    most_visits = int(count * min(most_passes, _PASSES_PER_STEP * (control.most_steps // 2 - progress.steps)))
    visits_per_call = int(_ENTRIES_PER_CALL / (problem.design.entries_per_row + 10) / -(-machines // 8)) + 1
    state, is_solved = run.state[0], False
    while not is_solved and state["visits"] < most_visits and not control.is_out_of_time():
        if _advance(run, min(most_visits, int(state["visits"]) + visits_per_call)):
            state["tol"] = problem.tol_for_small_gap(progress.duals)
            is_solved = state["violation"] <= state["tol"]
    if is_solved:
        progress.w[:, :-1] = (run.normals.T if run.is_in_lanes else run.normals)[:machines]
    else:  # w has momentum that the rows yet to be visited lack
        progress.w[...] = problem.pull(progress.duals)
        run.intercepts[:machines] = run.intercept_feature * progress.w[:, -1]
    progress.w[:, -1] = (run.anchors + run.intercepts)[:machines]
    progress.status = SOLVED if is_solved else OUT_OF_TIME if control.is_out_of_time() else RUNNING
    progress.violation = float(state["violation"])
    progress.steps += math.ceil(state["visits"] / count / _PASSES_PER_STEP)
