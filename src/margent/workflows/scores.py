"""How well predictions match the truth."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.formats.cells import Rows
from margent.formats.table_model import TableModel
from margent.kernels.gram import Floats
from margent.theory.tables import Table
from margent.workflows.targets import encode_labels

_WIDEST_MATRIX = 30  # classes


def _ratios(parts: Any, wholes: Any) -> Floats:
    return np.divide(parts, wholes, out=np.full(np.shape(parts), np.nan), where=np.asarray(wholes) > 0)


@dataclass(frozen=True)
class Scores:
    """`figures` are accuracy and its kin, R^2 and its kin, or the share of outliers. NaN means undefined."""

    rows: int
    figures: dict[str, float]
    classes: list[str] = field(default_factory=list)
    confusion: NDArray[np.intp] | None = None  # the truth by row, and the prediction by column
    pairs: Floats | None = field(default=None, repr=False)  # for regression: the truth, and the prediction

    @classmethod
    def of_classes(cls, classes: list[str], truth: NDArray, predictions: NDArray) -> "Scores":
        count = len(classes)
        confusion = np.bincount(truth * count + predictions, minlength=count**2).reshape(count, count)
        accuracy, chance = confusion.trace() / truth.size, confusion.sum(axis=0) @ confusion.sum(axis=1) / truth.size**2
        recalls = _ratios(confusion.diagonal(), confusion.sum(axis=1))
        figures = {
            "accuracy": accuracy,
            "balanced_accuracy": np.nanmean(recalls),
            "kappa": _ratios(accuracy - chance, 1 - chance),
        }
        return cls(truth.size, {name: float(value) for name, value in figures.items()}, classes, confusion)

    @classmethod
    def of_values(cls, truth: Floats, predictions: Floats) -> "Scores":
        errors = predictions - truth
        figures = {
            "r2": 1 - _ratios((errors**2).mean(), truth.var()),
            "rmse": np.sqrt((errors**2).mean()),
            "mae": abs(errors).mean(),
        }
        return cls(
            truth.size, {name: float(value) for name, value in figures.items()}, pairs=np.stack([truth, predictions])
        )

    @classmethod
    def of_model(
        cls, model: TableModel, rows: Rows, names: dict[str, str], target: str, unseen: Counter[str]
    ) -> "Scores":
        predictions = model.predict_features(model.features(rows, names, unseen))
        if model.task == "novelty":
            return cls(len(rows), {"outlier_share": float((predictions < 0).mean())})
        if model.task == "regression":
            return cls.of_values(rows.numbers(target), predictions)
        known = model.estimator.classes_
        classes, truth = encode_labels(rows, target, list(map(str, known.tolist())))
        order = known.argsort()
        return cls.of_classes(classes.tolist(), truth, order[known.searchsorted(predictions, sorter=order)])

    def by_class(self) -> dict[str, Any]:
        assert self.confusion is not None
        right, true, called = self.confusion.diagonal(), self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        ratios = {
            "precision": _ratios(right, called),
            "recall": _ratios(right, true),
            "f1": _ratios(2 * right, true + called),
        }
        return {"class": self.classes, "rows": true.tolist()} | {name: own.tolist() for name, own in ratios.items()}

    def to_dict(self) -> dict[str, Any]:
        classes = (
            {}
            if self.confusion is None
            else {"classes": self.classes, "confusion_matrix": self.confusion.tolist(), "per_class": self.by_class()}
        )
        return {"rows": self.rows, **self.figures, **classes}

    def tables(self, title: str) -> list[Table]:
        shown = {
            name.replace("_", " "): percent(value) if name.endswith(("accuracy", "share")) else f"{value:.4g}"
            for name, value in self.figures.items()
        }
        tables = [Table.of_pairs(f"{title} ({self.rows:,} rows)", shown)]
        if self.confusion is not None:
            figures = self.by_class()
            shares = {name: list(map(percent, figures[name])) for name in ("precision", "recall", "f1")}
            tables += [*self.confusion_tables(), Table("By class", figures | shares, is_whole=True)]
        return tables

    def confusion_tables(self) -> list[Table]:
        """One, unless the matrix would be too wide to read."""
        if self.confusion is None or len(self.classes) > _WIDEST_MATRIX:
            return []
        numbers = range(1, len(self.classes) + 1)
        counts = dict(zip(map(str, numbers), self.confusion.T, strict=True))
        columns = {"#": numbers, "true class": self.classes, **counts}
        return [Table("Confusion matrix, with a column for each predicted class", columns, is_whole=True)]

    @property
    def absent_classes(self) -> list[str]:
        """Those that no row truly belongs to."""
        counts = [] if self.confusion is None else self.confusion.sum(axis=1)
        return [label for label, count in zip(self.classes, counts, strict=True) if not count]


def percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"
