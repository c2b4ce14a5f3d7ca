"""Apply a model to a table."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import IO, Any, NamedTuple, cast

import numpy as np

from margent.formats.files import PathLike, check_outputs, is_path, writing
from margent.formats.scene_model import SceneModel
from margent.formats.table import LIBSVM_TARGET, Table
from margent.formats.table_model import TableModel
from margent.workflows.models import opened
from margent.workflows.scores import Scores
from margent.workflows.targets import with_targets

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?\s*")


class Evaluation(NamedTuple):
    scores: Scores
    notes: list[str]


def as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets a quote in front."""
    return "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unseen_notes(unseen: Counter[str]) -> list[str]:
    return [
        f"{count:,} values in {name!r} were not seen in training, and count as none of those that were."
        for name, count in unseen.items()
        if count
    ]


def _open(model: Any, data: PathLike, others: Sequence[str]) -> tuple[TableModel, Table]:
    model = opened(model)
    if isinstance(model, SceneModel):
        raise ValueError("This model maps scenes, and takes no table.")
    expected = model.columns.names if isinstance(model, TableModel) else getattr(model, "feature_names_in_", ())
    table = Table(data, [*expected, *others])
    return model if isinstance(model, TableModel) else TableModel.around(model, table, others), table


def predict_table(
    model: Any,
    data: PathLike,
    output: PathLike | IO[str],
    *,
    scores: bool = False,
    probabilities: bool = False,
    keep: Sequence[str] = (),
) -> list[str]:
    """Write a CSV row for each row of `data`, in bounded memory, and return notes on what was unusual.

    `model` is a model or its file, and `output` a path or an open text file. `keep` names columns to copy.
    """
    if is_path(output):
        check_outputs([output], [data, model if is_path(model) else None])
    model, table = _open(model, data, keep)
    estimator = model.estimator
    names = model.names_in(table)
    kept = list(table.find(keep).values())
    unseen = Counter[str]()
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise ValueError("This model has no probabilities. Fit a classifier with --probability.")
    if scores and model.task == "regression":
        raise ValueError("A regression model has no scores beside its prediction.")
    classes = getattr(estimator, "classes_", np.empty(0)).tolist()
    header = [*(f"input_{name}" if name == "prediction" else name for name in kept), "prediction"]
    extras = []
    if scores:
        header += [f"score_{label}" for label in classes] if len(classes) > 2 else ["score"]
        extras.append(model.scores)
    if probabilities:
        header += [f"probability_{label}" for label in classes]
        extras.append(estimator.predict_proba)
    as_texts = {label: as_text(label) for label in classes}
    with writing(output) if is_path(output) else nullcontext(cast(IO[str], output)) as file:
        writer, pending = csv.writer(file, lineterminator="\n"), [list(map(as_text, header))]
        for rows in filter(len, table.batches()):
            X = model.features(rows, names, unseen)
            columns = [list(map(as_text, rows.typed(name).to_pylist())) for name in kept]
            predictions = model.predict_features(X).tolist()
            columns.append(list(map(as_texts.get, predictions)) if classes else predictions)
            for method in extras:
                columns += method(X).reshape(len(rows), -1).T.tolist()
            writer.writerows([*pending, *zip(*columns, strict=True)])
            pending = []
        writer.writerows(pending)
    return unseen_notes(unseen)


def evaluate_table(model: Any, data: PathLike, target: str | None = None) -> Evaluation:
    """Score a model, or its file, on a table that has the target column."""
    model = opened(model)
    target = target or getattr(model, "target", None)
    model, table = _open(model, data, [target] if target else [])
    names, rows, notes, unseen = model.names_in(table), table.read(), list[str](), Counter[str]()
    target = LIBSVM_TARGET if table.format == "libsvm" else target
    if model.task != "novelty":
        if target is None:
            raise ValueError("This model does not know its target's name. Give it with --target.")
        target = table.find([target])[target]
        rows, notes = with_targets(rows, target)
    return Evaluation(Scores.of_model(model, rows, names, target or "", unseen), notes + unseen_notes(unseen))
