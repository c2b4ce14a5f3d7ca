"""The command line's model: an estimator with the preprocessing that feeds it."""

import warnings
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor

from margent.formats.cells import Rows
from margent.formats.preprocessing import Columns, Number, SparseColumns
from margent.formats.scene_model import SceneModel
from margent.formats.table import Table

TASKS = ("classification", "regression", "novelty")


@dataclass(frozen=True)
class TableModel:
    """A classifier's `classes_` are the labels as they were typed. A regressor predicts (y - mean) / scale."""

    estimator: Any
    columns: Columns | SparseColumns
    task: str
    target: str | None
    target_mean: float = 0.0
    target_scale: float = 1.0

    @classmethod
    def around(cls, estimator: Any, table: Table, others: Sequence[str]) -> "TableModel":
        """A bare estimator takes its columns by name if it knows them, and else all but the `others`, in order."""
        estimator = copy(plain_estimator(estimator))
        names, width = vars(estimator).pop("feature_names_in_", None), estimator.n_features_in_
        if table.format == "libsvm":
            indices = _first_index(table, width) + np.arange(width)
            return cls(estimator, SparseColumns(indices, np.ones(width)), task_of(estimator), None)
        if names is None:
            names = [name for name in table.names if name not in table.find(others).values()]
        if len(names) != width:
            raise ValueError(f"The model takes {width} unnamed features, but {table.path} offers {len(names)} columns.")
        return cls(estimator, Columns([Number(name, np.nan, 0.0, 1.0) for name in names], []), task_of(estimator), None)

    def scores(self, X: Any) -> NDArray:
        """One for each class; for two classes and for novelty, just one."""
        estimator = copy(self.estimator)
        estimator.decision_function_shape = "ovr"
        return estimator.decision_function(X)

    def names_in(self, table: Table) -> dict[str, str]:
        """The table's own names for the columns that the model needs."""
        if (table.format == "libsvm") != isinstance(self.columns, SparseColumns):
            kinds = "LIBSVM text", "named columns"
            given, needed = kinds if table.format == "libsvm" else reversed(kinds)
            raise ValueError(f"{table.path} holds {given}, but the model was fitted on {needed}.")
        return table.find(self.columns.names)

    def features(self, rows: Rows, names: dict[str, str], unseen: Counter[str]) -> Any:
        return self.columns.features(rows, names, unseen)

    def predict_features(self, X: Any) -> NDArray:
        predictions = self.estimator.predict(X)
        return predictions * self.target_scale + self.target_mean if self.task == "regression" else predictions

    def predict(self, frame: Any) -> NDArray:
        """For a DataFrame, an Arrow table or a dict of columns."""
        table = Table.in_memory(frame)
        return np.asarray(self.predict_features(self.features(table.read(), self.names_in(table), Counter())))


def _first_index(table: Table, width: int) -> int:
    """LIBSVM counts features from 1, but scikit-learn writes them from 0."""
    for rows in table.batches():
        if (rows.matrix.indices == 0).any():
            return 0
        if (rows.matrix.indices >= width).any():
            return 1
    warnings.warn(f"{table.path} has neither feature 0 nor {width}, so it is taken to count from 1.", stacklevel=2)
    return 1


def plain_estimator(model: Any) -> Any:
    """The estimator inside a TableModel, a SceneModel or a search."""
    estimator = model.estimator if isinstance(model, TableModel | SceneModel) else model
    return getattr(estimator, "best_estimator_", estimator)


def task_of(estimator: Any) -> str:
    return "classification" if is_classifier(estimator) else "regression" if is_regressor(estimator) else "novelty"
