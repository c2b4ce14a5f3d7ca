"""A table that has been read for training, and the fit of some of its rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.formats.cells import Rows
from margent.formats.preprocessing import Columns, SparseColumns, numeric_columns
from margent.formats.table import LIBSVM_TARGET, Table
from margent.formats.table_model import TableModel
from margent.formats.words import listed
from margent.kernels.gram import Indices
from margent.machines.hard_margin import NotSeparableError
from margent.workflows.settings import Settings
from margent.workflows.targets import encode_labels, infer_task, with_targets


class Roles(NamedTuple):
    """What the user has said of the columns."""

    target: str | None
    group: str | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]

    @property
    def names(self) -> list[str]:
        return [name for name in (self.target, self.group, *self.ignore, *self.categorical, *self.numeric) if name]

    def as_named_in(self, table: Table) -> "Roles":
        if table.format == "libsvm":
            if self._replace(target=None).names:
                raise ValueError(
                    f"{table.path} is LIBSVM text, which has no named columns to group by, ignore or declare."
                )
            return self._replace(target=LIBSVM_TARGET)
        found = table.find(self.names)
        ignore, categorical, numeric = (list(table.find(names).values()) for names in self[2:])
        return Roles(found.get(self.target or ""), found.get(self.group or ""), ignore, categorical, numeric)


class Preprocessed(NamedTuple):
    X: Any
    columns: Columns | SparseColumns
    notes: list[str]


class Stage(NamedTuple):
    """A fit of some rows, with the features and the targets that it was given."""

    model: TableModel
    notes: list[str]
    search: Any
    X: Any
    y: NDArray


@dataclass(frozen=True)
class TrainingTable:
    rows: Rows
    roles: Roles
    features: list[str]
    numeric: set[str]
    task: str
    y: NDArray  # class numbers, or values
    classes: NDArray[np.str_]
    groups: NDArray | None
    settings: Settings
    notes: list[str]

    @classmethod
    def read(cls, table: Table, roles: Roles, settings: Settings) -> "TrainingTable":
        if settings.task:
            settings.check(settings.task)
        roles = roles.as_named_in(table)
        if roles.target is None and settings.task != "novelty":
            raise ValueError(f"Name the column to predict with --target. {table.path} has {listed(table.names)}.")
        rows, notes, task = table.read(), list[str](), "novelty"
        classes, y = np.empty(0, str), np.zeros(len(rows))
        if roles.target is not None and settings.task != "novelty":
            rows, notes = with_targets(rows, roles.target)
            task = settings.task or infer_task(rows, roles.target)
            classes, y = _targets(rows, roles.target, task)
        settings.check(task)
        kind = {"classification": f"classification into {classes.size} classes", "novelty": "novelty detection"}
        ending = "." if settings.task else "; --task overrides that."
        notes.insert(0, f"Read {len(rows):,} rows. The task is {kind.get(task, task)}{ending}")

        others = {roles.target, roles.group, *roles.ignore}
        features, groups = [name for name in table.names if name not in others], None
        numeric = numeric_columns(rows, features, roles.numeric, roles.categorical)
        if roles.group:
            groups = rows.texts(roles.group).dictionary_encode(null_encoding="encode").indices.to_numpy()
        return cls(rows, roles, features, numeric, task, y, classes, groups, replace(settings, task=task), notes)

    def fit(self, chosen: Indices, tuned: dict[str, Any] | None) -> Stage:
        """Preprocess some rows and fit them, with `tuned` parameters or else with the best that a search finds."""
        is_whole, y, mean, scale = chosen.size == len(self.rows), self.y[chosen], 0.0, 1.0
        rows = self.rows if is_whole else self.rows.take(chosen)
        X, columns, notes = self.whole if is_whole else self._preprocess(rows)
        if self.task == "regression":
            mean, scale = float(y.mean()), float(y.std()) or 1.0
            y, notes = (y - mean) / scale, [*notes, "Scaled the target likewise."]
        try:
            estimator, search = self._train(X, y, None if self.groups is None else self.groups[chosen], scale, tuned)
        except NotSeparableError as proof:
            first, second = self.classes[list(proof.classes)].tolist()
            evidence = rows.lines[proof.rows], proof.weights, proof.distance, proof.is_below_resolution
            raise NotSeparableError((first, second), *evidence, unit="lines") from None
        if self.task == "classification":
            estimator.classes_ = self.classes[estimator.classes_]
        target = None if self.task == "novelty" else self.roles.target
        model = TableModel(estimator.set_params(verbose=False), columns, self.task, target, mean, scale)
        return Stage(model, notes, search, X, y)

    def require_columns(self, test: Table) -> None:
        """Refuse a table that a fit of all the rows could not be scored on."""
        target = [self.roles.target] if self.roles.target and self.task != "novelty" else []
        test.find([*self.whole.columns.names, *target])

    @cached_property
    def whole(self) -> Preprocessed:
        """Of all the rows."""
        return self._preprocess(self.rows)

    def _preprocess(self, rows: Rows) -> Preprocessed:
        columns, notes = self._learn_columns(rows)
        return Preprocessed(columns.features(rows, {name: name for name in columns.names}, Counter()), columns, notes)

    def _learn_columns(self, rows: Rows) -> tuple[Columns | SparseColumns, list[str]]:
        if rows.matrix is not None:
            return SparseColumns.learn(rows)
        return Columns.learn(rows, self.features, self.numeric, [*self.roles.numeric, *self.roles.categorical])

    def _train(
        self, X: Any, y: NDArray, groups: NDArray | None, scale: float, tuned: dict[str, Any] | None
    ) -> tuple[Any, Any]:
        """The estimator, and the search if there was one."""
        search = None
        if self.settings.is_tuned and tuned is None:
            search = self.settings.search(self.classes, scale).fit(X, y, groups=groups)
            if not self.settings.probability:
                return search.best_estimator_, search
            tuned = search.best_params_
        return self.settings.estimator(self.classes, scale, tuned or {}).fit(X, y), search


def _targets(rows: Rows, name: str, task: str) -> tuple[NDArray[np.str_], NDArray]:
    classes, y = encode_labels(rows, name) if task == "classification" else (np.empty(0, str), rows.numbers(name))
    if np.ptp(y) == 0:
        raise ValueError(f"The column {name!r} has only one value, so there is nothing to learn.")
    return classes, y
