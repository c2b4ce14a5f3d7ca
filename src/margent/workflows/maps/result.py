"""What `margent map` found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from margent.estimators.search import SVCCV
from margent.formats.files import PathLike
from margent.formats.scene_model import SceneModel
from margent.theory.tables import Table
from margent.workflows.describe import describe, description_tables
from margent.workflows.maps.mapping import Coverage
from margent.workflows.scores import Scores, percent


@dataclass(frozen=True)
class MapResult:
    """`scores` are None where nothing could be held out. `untested` classes had no held-out pixel."""

    model: SceneModel
    scores: Scores | None
    scored_on: str
    optimistic: Scores | None  # on random pixels, whose neighbours trained
    untested: list[str]
    coverage: Coverage
    notes: list[str]
    search: SVCCV | None
    scene: list[PathLike]
    output: PathLike

    def to_dict(self) -> dict[str, Any]:
        scores = None
        if self.scores is not None:
            scores = _accuracies(self.scores) | {"confusion_matrix": self.scores.to_dict()["confusion_matrix"]}
        return describe(self.model) | {
            "scored_on": self.scored_on,
            "scores": scores,
            "optimistic_random_pixel_scores": self.optimistic and _accuracies(self.optimistic),
            "untested_classes": self.untested,
            "per_class": self._by_class(),
            "notes": self.notes,
        }

    def tables(self) -> list[Table]:
        shown = {self.scored_on: self.scores, "random pixels (optimistic)": self.optimistic}
        columns = {title: _accuracy_column(scores) for title, scores in shown.items() if scores}
        accuracy = [Table("Accuracy", {"on": ["overall", "average", "kappa", "pixels"], **columns})] if columns else []
        confusion = self.scores.confusion_tables() if self.scores else []
        return [*accuracy, *confusion, self._class_table(), *description_tables(describe(self.model))]

    def _by_class(self) -> dict[str, Any]:
        unknown = [np.nan] * len(self.coverage.classes)
        shares = {"recall": unknown, "precision": unknown} if self.scores is None else self.scores.by_class()
        return {
            "class": self.coverage.classes,
            "value": self.model.codes.tolist(),
            "producers_accuracy": shares["recall"],
            "users_accuracy": shares["precision"],
            "mapped_pixels": self.coverage.pixels.tolist(),
            "mapped_hectares": self.coverage.hectares.tolist(),
        }

    def _class_table(self) -> Table:
        figures = self._by_class()
        columns = {
            "class": figures["class"],
            "value": figures["value"],
            "producer's accuracy": list(map(percent, figures["producers_accuracy"])),
            "user's accuracy": list(map(percent, figures["users_accuracy"])),
            "mapped pixels": figures["mapped_pixels"],
        }
        if not np.isnan(self.coverage.hectares).any():
            columns["hectares"] = figures["mapped_hectares"]
        return Table("By class", columns, is_whole=True)


def _accuracies(scores: Scores) -> dict[str, Any]:
    return {
        "overall_accuracy": scores.figures["accuracy"],
        "average_accuracy": scores.figures["balanced_accuracy"],
        "kappa": scores.figures["kappa"],
        "pixels": scores.rows,
    }


def _accuracy_column(scores: Scores) -> list[str]:
    overall, average, kappa, pixels = _accuracies(scores).values()
    return [percent(overall), percent(average), f"{kappa:.3f}", f"{pixels:,}"]
