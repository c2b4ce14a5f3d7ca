"""What a table's target column asks for, and its labels."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from margent.formats.cells import Rows
from margent.formats.files import MOST_CLASSES
from margent.formats.words import listed, spelling
from margent.kernels.gram import Indices

_FEW_VALUES, _SOME_VALUES = 20, 200
_TYPO_BELOW = 0.1  # the share of text among numbers


def with_targets(rows: Rows, name: str) -> tuple[Rows, list[str]]:
    """The rows whose target is there, and a note if that is not all."""
    values, is_text = rows.numbers_or_text(name)
    known = (is_text | ~np.isnan(values)).nonzero()[0]
    if not known.size:
        raise ValueError(f"The column {name!r} has no values.")
    if known.size == len(rows):
        return rows, []
    return rows.take(known), [f"Left out {len(rows) - known.size} rows that have no {name!r}."]


def infer_task(rows: Rows, name: str) -> str:
    """Text, codes, and a few or evenly spread whole numbers are classes."""
    values, is_text = rows.numbers_or_text(name)
    if (is_text.mean() >= _TYPO_BELOW and len(np.unique(values[~is_text])) <= _FEW_VALUES) or is_text.mean() > 0.5:
        return "classification"
    rows.numbers(name, " Correct it, or pass --task classification.")
    counts = np.unique(values, return_counts=True)[1]
    if counts.size <= 2 or pc.any(pc.match_substring_regex(rows.texts(name), r"^0\d+$")).as_py():
        return "classification"
    is_few = counts.size <= min(_FEW_VALUES, len(rows) / 2)
    is_even = counts.size <= _SOME_VALUES and counts.min() >= max(5, counts.max() / 2)
    return "classification" if (is_few or is_even) and not (values % 1).any() else "regression"


def _identity(label: str) -> tuple[bool, float, str]:
    """`+1` is `1.0` and `Yes` is `yes`. Numbers sort by value, but codes that float64 would blur stay apart."""
    is_number = re.fullmatch(r"[+-]?\d{1,15}(?:[.,]\d*)?", label, re.ASCII)
    return (False, float(label.replace(",", ".")), "") if is_number else (True, 0.0, spelling(label))


def encode_labels(rows: Rows, name: str, known: Sequence[str] = ()) -> tuple[NDArray[np.str_], Indices]:
    """The classes as they were first typed, after those that are `known`, and each row's number among them."""
    encoded = pc.dictionary_encode(rows.texts(name))
    typed = encoded.dictionary.to_pylist()
    spellings = {_identity(label): label for label in reversed(typed)}
    order = list(dict.fromkeys([*map(_identity, known), *sorted(spellings)]))
    if len(order) > MOST_CLASSES:
        raise ValueError(
            f"The column {name!r} has {len(order):,} different labels, "
            f"such as {listed(typed, 3)}; the most is {MOST_CLASSES:,}."
        )
    number_of = {identity: number for number, identity in enumerate(order)}
    classes = np.array([*known, *(spellings[identity] for identity in order[len(known) :])])
    return classes, np.array([number_of[_identity(label)] for label in typed], np.intp)[encoded.indices.to_numpy()]


def class_weights(given: str | dict[str, float] | None, classes: NDArray[np.str_]) -> str | dict[int, float] | None:
    """By class number, from "balanced", a dict by label, or text such as "yes=3,no=1"."""
    if given is None or given == "balanced":
        return given
    try:
        pairs = given.items() if isinstance(given, dict) else (part.rsplit("=", 1) for part in given.split(","))
        weights = {str(label).strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise ValueError(
            f"A class weight must be 'balanced', or of the form LABEL=WEIGHT,LABEL=WEIGHT; got {given!r}."
        ) from None
    number_of = {_identity(label): number for number, label in enumerate(classes.tolist())}
    for label, weight in weights.items():
        if _identity(label) not in number_of or not 0 < weight < np.inf:
            raise ValueError(
                f"Cannot give {label!r} the weight {weight:g}: weights are above 0, "
                f"and the classes are {listed(classes.tolist())}."
            )
    return {number_of[_identity(label)]: weight for label, weight in weights.items()}
