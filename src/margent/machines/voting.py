"""From machines' scores to classes. Each rule is a `model.Rule`: empty doubts mean exact scores."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.runtime.compile import compiled


def by_sign(scores: Floats, row_doubt: Floats, machine_doubt: Floats) -> Indices:
    """One machine: class 1 from zero up."""
    labels = (scores[:, 0] >= 0).astype(np.intp)
    if row_doubt.size:
        labels[~(abs(scores[:, 0]) > row_doubt * machine_doubt)] = -1
    return labels


def by_top_score(scores: Floats, row_doubt: Floats, machine_doubt: Floats) -> Indices:
    """One-vs-rest."""
    labels = scores.argmax(axis=1)
    if row_doubt.size:
        doubts = np.outer(row_doubt, machine_doubt)
        with np.errstate(invalid="ignore"):
            is_beaten = scores + doubts < (scores - doubts).max(axis=1, keepdims=True)
        labels[is_beaten.sum(axis=1) < scores.shape[1] - 1] = -1
    return labels


def by_votes(scores: Floats, row_doubt: Floats, machine_doubt: Floats) -> Indices:
    """One-vs-one: the first class with the most votes."""
    labels = np.empty(len(scores), np.intp)
    _count_votes(scores, row_doubt, machine_doubt, np.empty((2, class_count(scores.shape[1])), np.intp), labels)
    return labels


def rule_for(classes: int, has_pairs: bool, break_ties: bool) -> Callable[[Floats, Floats, Floats], Indices]:
    if has_pairs:
        return by_class_scores if break_ties else by_votes
    return by_sign if classes == 2 else by_top_score


def by_class_scores(scores: Floats, row_doubt: Floats, machine_doubt: Floats) -> Indices:
    """One-vs-one, with ties broken by the scores."""
    if not row_doubt.size:
        return class_scores(scores).argmax(axis=1)
    labels = by_votes(scores, row_doubt, machine_doubt)
    last = class_count(scores.shape[1]) - 1
    first, second = np.triu_indices(last + 1, 1)
    # With the classes in reverse order, a tie would go the other way.
    mirrored = np.lexsort((last - first, last - second))
    return np.where(
        labels == last - by_votes(-scores.take(mirrored, axis=1), row_doubt, machine_doubt[mirrored]), labels, -1
    )


def class_count(pairs: int) -> int:
    return (1 + math.isqrt(1 + 8 * pairs)) // 2


@compiled
def _count_votes(scores: NDArray, row_doubt: NDArray, machine_doubt: NDArray, tally: NDArray, labels: NDArray) -> None:
    classes, wins, losses = tally.shape[1], tally[0], tally[1]
    for row in range(labels.size):
        pair = winner = 0
        for i in range(classes):
            wins[i] = losses[i] = 0
        for i in range(classes):
            for j in range(i + 1, classes):
                doubt = row_doubt[row] * machine_doubt[pair] if row_doubt.size else 0.0
                first_wins, second_wins = scores[row, pair] > doubt, scores[row, pair] <= -doubt
                wins[i], losses[j] = wins[i] + first_wins, losses[j] + first_wins
                wins[j], losses[i] = wins[j] + second_wins, losses[i] + second_wins
                pair += 1
            winner = i if wins[i] > wins[winner] else winner
        labels[row] = winner
        for i in range(classes):
            if i != winner and classes - 1 - losses[i] + (i < winner) > wins[winner]:
                labels[row] = -1


def class_scores(pair_scores: Floats) -> Floats:
    """A score for each class: its votes, with ties broken by its pairs' scores, squeezed into (-1/3, 1/3)."""
    classes, start = class_count(pair_scores.shape[1]), 0
    votes, sums = np.zeros((2, len(pair_scores), classes))
    for first in range(classes - 1):
        own = pair_scores[:, start : start + classes - 1 - first]
        votes[:, first] += (own >= 0).sum(axis=1)
        votes[:, first + 1 :] += own < 0
        sums[:, first] += own.sum(axis=1)
        sums[:, first + 1 :] -= own
        start += own.shape[1]
    return votes + sums / (3 * (abs(sums) + 1))
