"""The folds of a search."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from margent.kernels.gram import Indices

Fold = tuple[Indices, Indices]  # the rows to train on, and those to score
_DEFAULT_FOLDS = 5


class TooFewRows(ValueError):
    pass


def folds_of(
    cv: Any, X: Any, y: NDArray, groups: Any, classes: Indices | None, is_used: NDArray[np.bool_], seed: Any
) -> list[Fold]:
    """The user's folds, or by default shuffled ones that keep groups whole and every class in training."""
    everything = np.arange(len(y))
    if cv is not None:
        is_count = isinstance(cv, int | np.integer)
        cv = (GroupKFold if classes is None else StratifiedGroupKFold)(cv) if is_count and groups is not None else cv
        folds = [
            (everything[train], everything[test])
            for train, test in check_cv(cv, y, classifier=classes is not None).split(X, y, groups)
        ]
        if not folds or not all(train.size and test.size for train, test in folds):
            raise ValueError("cv must give at least one fold, each with rows to train on and rows to score.")
        return folds
    if groups is not None and len(groups) != len(y):
        raise ValueError(f"groups has {len(groups)} entries, but X has {len(y)} rows.")
    rows = everything[is_used]
    strata, groups = None if classes is None else classes[rows], None if groups is None else np.asarray(groups)[rows]
    count = min(_DEFAULT_FOLDS, rows.size // 2 if strata is None else np.bincount(strata).max())
    count = count if groups is None else min(count, len(set(groups.tolist())))
    folds = []
    if count >= 2:
        ungrouped, grouped = (KFold, GroupKFold) if strata is None else (StratifiedKFold, StratifiedGroupKFold)
        splitter = ungrouped if groups is None else grouped
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splits = list(splitter(count, shuffle=True, random_state=seed).split(rows, strata, groups))
        for train, test in splits:
            if strata is not None:
                is_unseen = ~np.isin(strata[test], strata[train])
                is_unseen = is_unseen if groups is None else np.isin(groups[test], groups[test[is_unseen]])
                train, test = np.union1d(train, test[is_unseen]), test[~is_unseen]
            if test.size:
                folds.append((rows[train], rows[test]))
    if not folds:
        raise TooFewRows(f"Too few rows or groups to cross-validate (n_samples={rows.size}): none can be held out.")
    return folds
