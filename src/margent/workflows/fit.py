"""From a table to a tuned model with an honest score."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from margent.estimators.analysis import margins
from margent.estimators.classifiers import SVC
from margent.estimators.folds import default_folds
from margent.estimators.search import SVCCV, SVRCV
from margent.formats.files import PathLike
from margent.formats.table import Table
from margent.formats.table_model import TableModel
from margent.formats.words import listed
from margent.theory import tables
from margent.workflows.describe import describe, description_tables
from margent.workflows.predict import evaluate_table
from margent.workflows.scores import Scores
from margent.workflows.settings import Settings
from margent.workflows.training_table import Roles, Stage, TrainingTable

_MOST_MARGINS = 2 * 10**7  # rows times machines


@dataclass(frozen=True)
class FitResult:
    """`scores` come from rows that neither tuning nor preprocessing saw. `model` was then fitted on all the rows."""

    model: TableModel
    scores: Scores
    scored_on: str
    notes: list[str]
    search: SVCCV | SVRCV | None
    margins: Callable[[], Any]  # of the training rows, computed on demand; None where there are none

    def to_dict(self) -> dict[str, Any]:
        search = self.search and {
            "cells": len(self.search.cv_results_["params"]),
            "best_score": self.search.best_score_,
            "timed_out": self.search.timed_out_,
        }
        return describe(self.model) | {
            "scored_on": self.scored_on,
            "scores": self.scores.to_dict(),
            "search": search,
            "notes": self.notes,
        }

    def tables(self) -> list[tables.Table]:
        return [*self.scores.tables(f"Scores on {self.scored_on}"), *description_tables(describe(self.model))]


def fit_table(
    data: PathLike,
    target: str | None = None,
    *,
    test: PathLike | None = None,
    group: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    **settings: Any,
) -> FitResult:
    """Read a table, preprocess, tune, score and fit, as `margent fit` does.

    Parameters
    ----------
    data : path
        CSV, TSV, Parquet or LIBSVM text.
    target : str
        The column to predict. LIBSVM text and novelty detection need none.
    test : path, optional
        Rows to score on. By default, a fifth of `data` is held out.
    group : str, optional
        A column whose equal values stay together in every split.
    ignore, categorical, numeric : list of str
        Columns to leave out, and columns whose kind is not to be guessed.
    **settings
        The options of `margent fit`: task, kernel, C, gamma, epsilon, degree, nu, hard_margin, probability,
        class_weight, max_time, seed, verbose and device.
    """
    roles = Roles(target, group, ignore, categorical, numeric)
    table = Table(data, roles.names)
    training = TrainingTable.read(table, roles, Settings(**settings))
    everything = np.arange(len(training.rows))
    if test is None:
        first, scores = _held_out(training, table)
        final = training.fit(everything, first.search and first.search.best_params_)
        scored_on, remarks = "held-out groups" if group else "held-out rows", []
        if scores.absent_classes:
            remarks.append(f"Too rare to be held out, and so not scored: {listed(scores.absent_classes)}.")
    else:
        training.require_columns(Table(test, table.names))  # before the long work
        first = final = training.fit(everything, None)
        (scores, remarks), scored_on = evaluate_table(final.model, test), str(test)
    notes = [training.notes[0], *final.notes, *training.notes[1:], *remarks]
    if first.search:
        cells, folds = len(first.search.cv_results_["params"]), first.search.n_splits_
        notes.append(f"Tuned over {cells} cells by {folds}-fold cross-validation.")
    notes.append(f"The model is fitted on all {everything.size:,} rows.")
    return FitResult(final.model, scores, scored_on, notes, first.search, partial(_margins, final))


def _held_out(training: TrainingTable, table: Table) -> tuple[Stage, Scores]:
    """A fit of four fifths of the rows, and its scores on the others."""
    y, seed = training.y, training.settings.seed
    strata = y if training.task == "classification" else None
    X = training.whole.X if training.groups is None else None  # tells which rows are copies
    train, test = default_folds(X, training.groups, strata, np.ones(y.size, bool), seed)[0]
    stage = training.fit(train, None)
    model, rows = stage.model, training.rows.take(test)
    return stage, Scores.of_model(model, rows, model.names_in(table), model.target or "", Counter())


def _margins(stage: Stage) -> Any:
    estimator = stage.model.estimator
    has_margins = isinstance(estimator, SVC) and estimator._model.kernel.is_definite
    is_small = stage.y.size * estimator.intercept_.size <= _MOST_MARGINS
    return margins(estimator, stage.X, stage.y) if has_margins and is_small else None
