"""The folds of a search."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from margent.kernels.duplicates import can_compare_rows, first_equal_rows
from margent.kernels.gram import Indices
from margent.kernels.sparse_rows import is_canonical, used_columns, with_columns

Fold = tuple[Indices, Indices]  # the rows to train on, and those to score
_DEFAULT_FOLDS = 5
_FEWEST_DISTINCT, _SAMPLE_ROWS = 50, 200


class TooFewRows(ValueError):
    pass


def given_folds(
    cv: Any, X: Any, y: NDArray, groups: Any, is_classified: bool, is_used: NDArray[np.bool_]
) -> list[Fold]:
    everything, is_count = np.arange(len(y)), isinstance(cv, int | np.integer)
    cv = (StratifiedGroupKFold if is_classified else GroupKFold)(cv) if is_count and groups is not None else cv
    splits = check_cv(cv, y, classifier=is_classified).split(X, y, groups)
    folds = [(everything[train], everything[test]) for train, test in splits]
    if not folds or not all(is_used[train].any() and is_used[test].any() for train, test in folds):
        raise ValueError("cv must give at least one fold, each with rows that have weight to train on and to score.")
    return folds


def default_folds(
    X: Any, groups: Any, classes: Indices | None, is_used: NDArray[np.bool_], seed: Any, tests_all: bool = False
) -> list[Fold]:
    """Shuffled folds that keep groups whole, or else the copies of a row together, and every class in training.

    With `tests_all`, they are few enough for each to test every class that can be split.
    """
    if groups is not None and len(groups) != is_used.size:
        raise ValueError(f"groups has {len(groups)} entries, but X has {is_used.size} rows.")
    first = _originals(X, is_used) if groups is None else None
    if first is not None:
        strata = None if classes is None else _rarest_of_copies(classes, first)
        folds = _shuffled_folds(None, strata, first == np.arange(first.size), seed, tests_all)
        folds = [(np.isin(first, train).nonzero()[0], np.isin(first, test).nonzero()[0]) for train, test in folds]
        if classes is None or all(np.isin(classes[test], classes[train]).all() for train, test in folds):
            return folds
    return _shuffled_folds(groups, classes, is_used, seed, tests_all)


def _originals(X: Any, is_used: NDArray[np.bool_]) -> Indices | None:
    """The first row that equals each. None if none repeats, or if the data is so coarse that new rows would too."""
    if not (can_compare_rows(X) or (sp.issparse(X) and X.format == "csr" and is_canonical(X))):
        return None
    first = first_equal_rows(X, np.zeros(is_used.size), is_used, 1)
    distinct, counts = np.unique(first[is_used], return_counts=True)
    if distinct.size < _FEWEST_DISTINCT or counts.max() == 1:
        return None
    if np.median(counts) == 1:
        return first
    sample = X[distinct[:: -(-distinct.size // _SAMPLE_ROWS)]]
    sample = with_columns(sample, used_columns(sample)).toarray() if sp.issparse(sample) else sample
    levels = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    combinations = np.log(levels[levels > 2]).sum()  # a category's indicators are not free to combine
    return first if combinations >= np.log(min(10 * counts.sum(), len(sample) ** 2 / 4)) else None


def _rarest_of_copies(classes: Indices, first: Indices) -> Indices:
    """For the first of some equal rows, the rarest class among them."""
    used, strata = (first >= 0).nonzero()[0], classes.copy()
    rarest_first = used[np.bincount(classes[used])[classes[used]].argsort(kind="stable")]
    distinct, places = np.unique(first[rarest_first], return_index=True)
    strata[distinct] = classes[rarest_first[places]]
    return strata


def _shuffled_folds(
    groups: Any, classes: Indices | None, is_used: NDArray[np.bool_], seed: Any, tests_all: bool
) -> list[Fold]:
    rows = is_used.nonzero()[0]
    strata, groups = None if classes is None else classes[rows], None if groups is None else np.asarray(groups)[rows]
    sizes = np.array([rows.size // 2]) if strata is None else np.bincount(strata)
    count = sizes.min(initial=min(_DEFAULT_FOLDS, sizes.max()), where=tests_all & (sizes > 1))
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
