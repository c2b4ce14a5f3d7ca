"""The losses: the dual variables that answer some scores, and the objectives."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats
from margent.runtime.compile import compiled, internal
from margent.solver.linear.problem import HINGE, SIMPLEX, LinearProblem, Loss, Progress


@internal
def shrunk(value: float, amount: float) -> float:
    """Moved toward zero by the amount, but not past it."""
    return max(value - amount, 0.0) + min(value + amount, 0.0)


@internal
def respond_in_box(loss: Loss, side: float, residual: float, prior: float, band: float) -> float:
    """The dual variable that is best at this residual, less `band / 2` times its squared distance from the prior."""
    pull, limit = residual + band * prior, np.inf if loss.is_squared else 1.0
    free = shrunk(pull, loss.epsilon) * (1 / (band + 0.5 * loss.is_squared))
    lo = 0.0 if (loss.kind == HINGE) & (side > 0) else -limit
    hi = 0.0 if (loss.kind == HINGE) & (side < 0) else limit
    return min(max(free, lo), hi)


@internal
def respond_in_simplex(targets: NDArray, residuals: NDArray, priors: NDArray, band: float, out: NDArray) -> None:
    """The same for a whole row, by Michelot's projection. `out` may be `residuals`."""
    # All is relative to the class that gives way most, so that neither tiny nor huge bands cost digits.
    leader, least, steepness = 0, np.inf, 1 / band
    for c in range(targets.size):
        room = priors[c] - targets[c] + residuals[c] * steepness
        if room < least:
            leader, least = c, room
    prior, residual = priors[leader], residuals[leader]
    for c in range(targets.size):
        out[c] = (priors[c] - prior) + (residuals[c] - residual) * steepness
    shift, count = 1 - targets[leader], 0
    while True:
        free, total = 0, 0.0
        for c in range(targets.size):
            is_free = out[c] - shift < targets[c]
            free, total = free + is_free, total + (out[c] if is_free else targets[c])
        if free == count or free == 0:
            break
        shift, count = min(shift, total / free), free
    for c in range(targets.size):
        out[c] = min(out[c] - shift, targets[c])


@internal
def _row_loss(loss: Loss, target: float, score: float) -> float:
    excess = max((target - score) * target if loss.kind == HINGE else abs(target - score) - loss.epsilon, 0.0)
    return excess * excess if loss.is_squared else excess


@compiled
def _add_losses(loss: Loss, targets: NDArray, scores: NDArray, duals: NDArray, costs: NDArray, sums: NDArray) -> None:
    """Add each machine's loss to `sums[0]`, and what its dual variables attain of that to `sums[1]`."""
    for row in range(costs.size):
        least = np.inf
        for m in range(targets.shape[1]):
            target, dual, residual = targets[row, m], duals[row, m], targets[row, m] - scores[row, m]
            own = target * residual if loss.kind == SIMPLEX else _row_loss(loss, target, scores[row, m])
            sums[0, m] += costs[row] * own
            sums[1, m] += costs[row] * (dual * (residual - 0.25 * loss.is_squared * dual) - loss.epsilon * abs(dual))
            least = min(least, residual)
        if loss.kind == SIMPLEX:
            sums[0, 0] -= costs[row] * least


@compiled
def measure_penalty(w: NDArray, pull: NDArray, penalties: NDArray, is_l1: bool) -> tuple[float, float, float]:
    """One machine's penalty; its share of the duality gap; and by how much the dual variables must shrink for that."""
    size = misfit = aligned = 0.0
    shrink = 1.0
    for f in range(w.size):
        if penalties[f] and is_l1:
            size, aligned = size + penalties[f] * abs(w[f]), aligned + pull[f] * w[f]
            shrink = max(shrink, abs(pull[f]) / penalties[f])
        elif penalties[f]:
            size += penalties[f] * w[f] * w[f] / 2
            misfit += (penalties[f] * w[f] - pull[f]) ** 2 / penalties[f] / 2
    return size, size - aligned / shrink if is_l1 else misfit, shrink


def objectives(problem: LinearProblem, progress: Progress) -> list[tuple[float, float]]:
    """Each machine's primal objective and duality gap. For SIMPLEX, the machines count as one."""
    w, duals, penalties = progress.w, progress.duals, problem.penalties
    pull, sums = problem.pull(duals), np.zeros((5, len(w)))
    for machine in range(len(w)):
        sums[2:, machine] = measure_penalty(w[machine], pull[machine], penalties, problem.is_l1)
    feasible: Floats = duals / sums[4] if problem.is_l1 else duals
    _add_losses(problem.loss, problem.targets, problem.scores(w), feasible, problem.costs, sums)
    by_machine = [sums.sum(axis=1).tolist()] if problem.loss.kind == SIMPLEX else sums.T.tolist()
    # The gap is never wider than the objective, since dual variables of zero attain zero.
    return [
        (size + loss, min(max(misfit + loss - attained, 0.0), size + loss))
        for loss, attained, size, misfit, _ in by_machine
    ]
