"""Folds whose test pixels are not next door to training pixels. Neighbours are near copies, and flatter a score."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from margent.estimators.folds import Fold, TooFewRows, default_folds
from margent.kernels.gram import Indices

LEAST_BUFFER = 2  # pixels, between blocks
_BLOCKS_ACROSS = 5  # smaller blocks would share fields with their neighbours


def blocks_of(places: NDArray, buffer: int) -> tuple[Indices, int]:
    """The block of each (row, column), and the blocks' side."""
    side = max(int(np.sqrt(np.prod(np.ptp(places, axis=0) + 1)) / _BLOCKS_ACROSS), 3 * buffer)
    return np.unique((places - places.min(axis=0)) // side, axis=0, return_inverse=True)[1].ravel(), side


def _is_near(places: NDArray, others: NDArray, buffer: int) -> NDArray[np.bool_]:
    return np.isfinite(KDTree(others).query(places, p=np.inf, distance_upper_bound=buffer + 0.5)[0])


def spatial_folds(places: NDArray, classes: Indices, groups: Indices, buffer: int, seed: int) -> list[Fold]:
    """Whole groups are held out, with no training pixel within `buffer` of a test pixel. Every class trains."""
    try:
        candidates = default_folds(None, groups, classes, np.ones(classes.size, bool), seed)
    except TooFewRows:
        return []
    folds = []
    for train, test in candidates:
        if buffer:
            far = train[~_is_near(places[train], places[test], buffer)]
            rescued = train[~np.isin(classes[train], classes[far])]
            train = np.union1d(far, rescued)
            if rescued.size:
                test = test[~_is_near(places[test], places[rescued], buffer)]
        if test.size:
            folds.append((train, test))
    return folds


def share_of_each_class(classes: Indices, counts: Indices, seed: int) -> Indices:
    """`counts[k]` random rows of each class k, or all that it has."""
    order = np.random.default_rng(seed).permutation(classes.size)
    order = order[classes[order].argsort(kind="stable")]
    return np.sort(order[np.arange(order.size) - classes[order].searchsorted(classes[order]) < counts[classes[order]]])
