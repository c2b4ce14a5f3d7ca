"""From scores to probabilities: Platt's sigmoid on held-out scores, and pairwise coupling."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax

from margent.kernels.gram import Floats, Indices
from margent.machines.voting import class_count
from margent.runtime.compile import compiled

Sigmoids = Floats  # a row for each machine: P(positive) = expit(slope * score + offset)

FOLDS = 5
_ENOUGH_HELD_OUT = 1000  # rows; two parameters need no more
_SEEN_WEIGHT = 2.0  # the training scores count for this many rows, which steadies tiny problems
_FEW_ROWS = 50
_LEAST_SLOPE = 1e-3  # per standard deviation of the scores: a higher score never means a lower probability
LEAST_PAIR_PROBABILITY = 1e-7


def deal_folds(strata: Indices, keys: Floats) -> Indices:
    """Deal each stratum's rows to the folds in order of their keys. A row alone in its stratum gets -1.

    Folds then resemble each other, and depend on neither chance nor the order of the rows.
    """
    order, sizes = np.lexsort((keys, strata)), np.bincount(strata)
    folds = np.empty(strata.size, np.intp)
    folds[order] = (np.arange(strata.size) - (sizes.cumsum() - sizes).repeat(sizes)) * 2 % FOLDS
    return np.where(sizes[strata] > 1, folds, -1)


def folds_needed(rows: int) -> int:
    """How many of the folds to train, when each class has at least that many rows to hold out."""
    return min(FOLDS, -(-_ENOUGH_HELD_OUT * FOLDS // (2 * max(rows, 1))))


@compiled
def _newton(scores: NDArray, targets: NDArray, weights: NDArray, starts: NDArray, sigmoids: NDArray) -> None:
    """Minimise each machine's weighted log loss from the sigmoid given. Scores have mean 0 and deviation 1."""
    for machine in range(len(sigmoids)):
        slope = last_slope = sigmoids[machine, 0]
        offset = last_offset = sigmoids[machine, 1]
        best = np.inf
        for _ in range(100):
            loss = d_slope = d_offset = h_cross = 0.0
            h_slope = h_offset = 1e-12
            for k in range(starts[machine], starts[machine + 1]):
                x, z = scores[k], slope * scores[k] + offset
                decay = np.exp(-abs(z))
                p = (1.0 if z >= 0 else decay) / (1 + decay)
                loss += weights[k] * (max(z, 0.0) - targets[k] * z + np.log(1 + decay))
                error, curve = weights[k] * (targets[k] - p), weights[k] * p * (1 - p)
                d_slope, d_offset = d_slope + error * x, d_offset + error
                h_slope, h_cross, h_offset = h_slope + curve * x * x, h_cross + curve * x, h_offset + curve
            if not loss <= best * (1 + 1e-12):
                slope, offset = (slope + last_slope) / 2, (offset + last_offset) / 2
                continue
            best, last_slope, last_offset = loss, slope, offset
            slope = max(
                slope + (h_offset * d_slope - h_cross * d_offset) / (h_slope * h_offset - h_cross**2), _LEAST_SLOPE
            )
            offset += (d_offset - h_cross * (slope - last_slope)) / h_offset
            if abs(slope - last_slope) + abs(offset - last_offset) < 0.01 * (1 + slope):
                break
        sigmoids[machine, 0], sigmoids[machine, 1] = slope, offset


def fit_sigmoids(
    unseen: Floats,
    seen: Floats,
    is_positive: NDArray[np.bool_],
    weights: Floats,
    shares: Floats,
    sizes: Indices,
    rivals: int,
) -> Sigmoids:
    """For machines' rows end to end, with their held-out and their training scores.

    A row's `share` is how many rows its held-out score stands for: 0 if it has none. Platt's prior is one
    imagined error for each side. Coupling adds up the doubts of a class's `rivals`, so they share it.
    """
    machine, starts, prior = np.arange(sizes.size).repeat(sizes), sizes.cumsum() - sizes, 1 / rivals
    weights = weights * np.maximum(1, sizes / np.add.reduceat(weights, starts))[machine]
    totals = np.bincount(2 * machine + is_positive, weights).reshape(-1, 2)
    doubts, total = prior / (totals + 2 * prior), totals.sum(axis=1)[machine]
    targets = np.where(is_positive, 1 - doubts[machine, 1], doubts[machine, 0])
    both = np.stack(
        [weights * shares / total, weights * (_SEEN_WEIGHT * (sizes < _FEW_ROWS))[machine] / total**2], axis=1
    )
    row, kind = both.nonzero()
    scores, weights, machine = np.where(kind, seen[row], unseen[row]), both[row, kind], machine[row]
    weights /= np.bincount(machine, weights)[machine]
    means = np.bincount(machine, weights * scores)
    scores -= means[machine]
    deviations = np.maximum(np.sqrt(np.bincount(machine, weights * scores**2)), 1e-12)
    sigmoids = np.stack([np.full(sizes.size, 2.0), np.log(totals[:, 1] / totals[:, 0])], axis=1)
    _newton(
        scores / deviations[machine], targets[row], weights, machine.searchsorted(np.arange(sizes.size + 1)), sigmoids
    )
    sigmoids[:, 0] /= deviations
    sigmoids[:, 1] -= sigmoids[:, 0] * means
    return sigmoids


def probabilities(scores: Floats, sigmoids: Sigmoids, has_pairs: bool) -> Floats:
    """Of each class, from the scores of one machine, of one for each class, or of one for each pair."""
    logits = scores * sigmoids[:, 0] + sigmoids[:, 1]
    if len(sigmoids) == 1:
        return expit(np.hstack([-logits, logits]))
    if not has_pairs:
        return softmax(log_expit(logits), axis=1)
    classes = class_count(len(sigmoids))
    result = np.empty((len(scores), classes))
    _couple(
        np.clip(expit(logits), LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY),
        np.empty((classes, classes)),
        result,
    )
    return result


@compiled
def _couple(pairs: NDArray, Q: NDArray, out: NDArray) -> None:
    """Wu, Lin and Weng's second method: p minimises p'Qp with sum 1, so (Q + 11') p is a multiple of 1."""
    classes = out.shape[1]
    for row in range(len(pairs)):
        p, pair, total = out[row], 0, 0.0
        for i in range(classes):
            p[i] = Q[i, i] = 1.0
        for i in range(classes):
            for j in range(i + 1, classes):
                first, pair = pairs[row, pair], pair + 1
                Q[i, j], Q[i, i], Q[j, j] = 1 - first * (1 - first), Q[i, i] + (1 - first) ** 2, Q[j, j] + first**2
        for i in range(classes):  # elimination on the upper triangle
            for j in range(i + 1, classes):
                factor, source, target = Q[i, j] / Q[i, i], Q[i, j:], Q[j, j:]
                p[j] -= factor * p[i]
                for k in range(target.size):
                    target[k] -= factor * source[k]
        for i in range(classes - 1, -1, -1):
            for j in range(i + 1, classes):
                p[i] -= Q[i, j] * p[j]
            p[i] = max(p[i] / Q[i, i], 1e-16)
            total += p[i]
        for i in range(classes):
            p[i] /= total
