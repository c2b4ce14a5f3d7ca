"""From a table to a tuned model with an honest score."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.estimators.analysis import margins
from margent.estimators.classifiers import SVC
from margent.estimators.folds import folds_of
from margent.estimators.novelty import OneClassSVM
from margent.estimators.parameters import COMMON
from margent.estimators.regressors import SVR
from margent.estimators.search import SVCCV, SVRCV
from margent.formats.cells import Rows
from margent.formats.files import PathLike
from margent.formats.preprocessing import Columns, SparseColumns, numeric_columns
from margent.formats.table import LIBSVM_TARGET, Table, listed
from margent.formats.table_model import TASKS, TableModel
from margent.kernels.device import require_device
from margent.kernels.gram import Indices
from margent.machines.hard_margin import NotSeparableError
from margent.theory import tables
from margent.workflows.describe import describe, description_tables
from margent.workflows.predict import evaluate_table
from margent.workflows.scores import Scores
from margent.workflows.targets import class_weights, encode_labels, infer_task, with_targets

_KERNELS = ("rbf", "linear", "poly", "laplacian", "sigmoid")
_MOST_MARGINS = 2 * 10**7  # rows times machines


@dataclass(frozen=True)
class Settings:
    """How to fit. C, gamma and epsilon are tuned unless given; `epsilon` is in the target's own units."""

    task: str | None = None
    kernel: str = "rbf"
    C: float | None = None
    gamma: float | None = None
    epsilon: float | None = None
    degree: int = 3
    nu: float = 0.05
    hard_margin: bool = False
    probability: bool = False
    class_weight: str | dict[str, float] | None = None
    max_time: float | None = None
    seed: int = 0
    verbose: bool = False
    device: str = "cpu"

    def check(self, task: str) -> None:
        if task not in TASKS or self.kernel not in _KERNELS:
            raise ValueError(f"The task must be one of {listed(TASKS)}, and the kernel one of {listed(_KERNELS)}.")
        if self.hard_margin and self.C is not None:
            raise ValueError("A hard margin has no C. Give one or the other.")
        COMMON["device"].check(self.device, "device", "fit")
        require_device(self.device)
        options = {
            "hard_margin": TASKS[:1],
            "probability": TASKS[:1],
            "class_weight": TASKS[:1],
            "epsilon": TASKS[1:2],
            "C": TASKS[:2],
        }
        for name, tasks in options.items():
            if getattr(self, name) is not None and getattr(self, name) is not False and task not in tasks:
                raise ValueError(f"{name.replace('_', ' ')} applies to {' and '.join(tasks)}, but the task is {task}.")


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


class _Stage(NamedTuple):
    model: TableModel
    notes: list[str]
    search: Any
    X: Any
    y: NDArray


@dataclass(frozen=True)
class _Job:
    rows: Rows
    features: list[str]
    numeric: set[str]
    forced: list[str]
    target: str | None
    task: str
    y: NDArray  # class numbers, or values
    classes: NDArray[np.str_]
    groups: NDArray | None
    settings: Settings

    def fit(self, chosen: Indices, params: dict[str, Any] | None) -> _Stage:
        """Preprocess some rows and fit them, with `params` or else with the best that a search of them finds."""
        rows, y, settings = self.rows.take(chosen), self.y[chosen], self.settings
        columns, notes = (
            SparseColumns.learn(rows)
            if rows.matrix is not None
            else Columns.learn(rows, self.features, self.numeric, self.forced)
        )
        X = columns.features(rows, {name: name for name in columns.names}, Counter())
        mean, scale = (float(y.mean()), float(y.std()) or 1.0) if self.task == "regression" else (0.0, 1.0)
        y = (y - mean) / scale if self.task == "regression" else y
        shared: dict[str, Any] = {
            "kernel": settings.kernel,
            "degree": settings.degree,
            "coef0": float(settings.kernel == "poly"),
            "verbose": settings.verbose,
            "device": settings.device,
        }
        if self.task == "classification":
            shared["class_weight"] = class_weights(settings.class_weight, self.classes)
        given: dict[str, Any] = {
            "C": np.inf if settings.hard_margin else settings.C,
            "gamma": settings.gamma,
            "epsilon": settings.epsilon and settings.epsilon / scale,
        }
        given = {name: value for name, value in given.items() if value is not None}
        is_tuned = self.task != "novelty" and not ("C" in given and ("gamma" in given or settings.kernel == "linear"))
        search, plain = None, {"classification": SVC, "regression": SVR, "novelty": OneClassSVM}[self.task]
        try:
            if is_tuned and params is None:
                search = (SVCCV() if plain is SVC else SVRCV()).set_params(
                    **shared | {f"{name}s": [value] for name, value in given.items()}
                )
                search.set_params(max_time=settings.max_time, random_state=settings.seed)
                estimator = search.fit(
                    X, y, groups=None if self.groups is None else self.groups[chosen]
                ).best_estimator_
                params = search.best_params_
            if search is None or settings.probability:
                own = (
                    {"probability": settings.probability}
                    if plain is SVC
                    else {"nu": settings.nu}
                    if plain is OneClassSVM
                    else {}
                )
                estimator = plain(
                    **shared, **own, **(params or {}) | given, max_time=None if is_tuned else settings.max_time
                ).fit(X, y)
        except NotSeparableError as proof:
            first, second = self.classes[list(proof.classes)].tolist()
            raise NotSeparableError(
                (first, second),
                rows.lines[proof.rows],
                proof.weights,
                proof.distance,
                proof.is_below_resolution,
                "lines",
            ) from None
        model = TableModel(estimator.set_params(verbose=False), columns, self.task, self.target, mean, scale)
        if self.task == "classification":
            estimator.classes_ = self.classes[estimator.classes_]
        return _Stage(model, notes, search, X, y)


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
        The fields of `Settings`.
    """
    table = Table(data, [name for name in (target, group, *ignore, *categorical, *numeric) if name])
    job, notes = _prepare(table, target, group, ignore, categorical, numeric, Settings(**settings))
    everything = np.arange(len(job.rows))
    if test is None:
        strata = job.y if job.task == "classification" else None
        train, held_out = folds_of(None, None, job.y, job.groups, strata, everything >= 0, job.settings.seed)[0]
        first, unseen = job.fit(train, None), Counter[str]()
        scores = Scores.of_model(
            first.model, job.rows.take(held_out), first.model.names_in(table), job.target or "", unseen
        )
        final, scored_on = (
            job.fit(everything, first.search and first.search.best_params_),
            "held-out groups" if group else "held-out rows",
        )
        if scores.confusion is not None and not scores.confusion.sum(axis=1).all():
            untested = [label for label, row in zip(scores.classes, scores.confusion, strict=True) if not row.any()]
            notes.append(f"Too rare to be held out, and so not scored: {listed(untested)}.")
    else:
        Table(test, table.names)  # a file that cannot be read fails before the long work
        first = final = job.fit(everything, None)
        (scores, test_notes), scored_on = evaluate_table(final.model, test), str(test)
        notes += test_notes
    notes[1:1] = final.notes + ["Scaled the target likewise."] * (job.task == "regression")
    if first.search:
        notes.append(
            f"Tuned over {len(first.search.cv_results_['params'])} cells "
            f"by {first.search.n_splits_}-fold cross-validation."
        )
    notes.append(f"The model is fitted on all {len(job.rows):,} rows.")
    return FitResult(final.model, scores, scored_on, notes, first.search, lambda: _margins(final))


def _margins(stage: _Stage) -> Any:
    estimator = stage.model.estimator
    if (
        not isinstance(estimator, SVC)
        or not estimator._model.kernel.is_definite
        or stage.y.size * estimator.intercept_.size > _MOST_MARGINS
    ):
        return None
    return margins(estimator, stage.X, stage.y)


def _prepare(
    table: Table,
    target: str | None,
    group: str | None,
    ignore: Sequence[str],
    categorical: Sequence[str],
    numeric: Sequence[str],
    settings: Settings,
) -> tuple[_Job, list[str]]:
    if settings.task:
        settings.check(settings.task)
    target = LIBSVM_TARGET if table.format == "libsvm" else target
    if target is None and settings.task != "novelty":
        raise ValueError(f"Name the column to predict with --target. {table.path} has {listed(table.names)}.")
    if table.format == "libsvm" and (group or ignore or categorical or numeric):
        raise ValueError(f"{table.path} is LIBSVM text, which has no named columns to group by, ignore or declare.")
    targets, groups, ignore, categorical, numeric = (
        list(table.find(names).values())
        for names in ([target] if target else [], [group] if group else [], ignore, categorical, numeric)
    )
    rows, notes, classes = table.read(), list[str](), np.empty(0, str)
    y: NDArray
    task, y = settings.task or "", np.zeros(len(rows))
    if task != "novelty":
        rows, notes = with_targets(rows, targets[0])
        task = task or infer_task(rows, targets[0])
        classes, y = (
            encode_labels(rows, targets[0]) if task == "classification" else (classes, rows.numbers(targets[0]))
        )
        if np.ptp(y) == 0:
            raise ValueError(f"The column {targets[0]!r} has only one value, so there is nothing to learn.")
    settings.check(task)
    kind = (
        f"classification into {classes.size} classes"
        if task == "classification"
        else task + " detection" * (task == "novelty")
    )
    notes.insert(
        0, f"Read {len(rows):,} rows. The task is {kind}" + ("." if settings.task else "; --task overrides that.")
    )
    features = [name for name in table.names if name not in {*targets, *groups, *ignore}]
    numbers = numeric_columns(rows, features, numeric, categorical)
    group_numbers = (
        rows.texts(groups[0]).dictionary_encode(null_encoding="encode").indices.to_numpy() if groups else None
    )
    return _Job(
        rows,
        features,
        numbers,
        [*numeric, *categorical],
        None if task == "novelty" else targets[0],
        task,
        y,
        classes,
        group_numbers,
        settings,
    ), notes
