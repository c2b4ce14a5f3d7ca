"""From a table's columns to features: what is learnt from the training rows, and stored with the model."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from margent.formats.cells import Rows
from margent.formats.table import listed, spelling
from margent.kernels.gram import Floats, Indices
from margent.kernels.sparse_rows import used_columns, with_columns

MOST_LEVELS = 1000  # of a category; rarer values are all zeros
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|uuid|key|row|no|nr|unnamed \d+|index_level_\d+)_*$)|[a-z](Id|ID)$")
_FEWEST_ROWS_FOR_IDS = 10
_DENSE_UP_TO = 200  # indicator columns


class Number(NamedTuple):
    """(value - mean) / scale, where a missing value counts as `fill`."""

    name: str
    fill: float
    mean: float
    scale: float


class Category(NamedTuple):
    """An indicator for each level. None is the level of missing values."""

    name: str
    levels: list[str | None]


def numeric_columns(
    rows: Rows, names: Sequence[str], numeric: Collection[str], categorical: Collection[str]
) -> set[str]:
    """Those that hold numbers. A column that mostly does, but not quite, is an error."""
    found = set()
    for name in (name for name in names if name not in categorical):
        values, is_text = rows.numbers_or_text(name)
        if name in numeric or np.count_nonzero(~np.isnan(values)) >= is_text.sum():
            if (is_text | np.isinf(values)).any():
                rows.numbers(name, " Correct it, or name the column as --categorical.")
            found.add(name)
    return found


@dataclass(frozen=True)
class Columns:
    """The features of a table: first the numbers, then the categories."""

    numbers: list[Number]
    categories: list[Category]

    @classmethod
    def learn(
        cls, rows: Rows, names: Sequence[str], numeric: Collection[str], forced: Collection[str]
    ) -> tuple["Columns", list[str]]:
        """Also returns what was done, in words. `forced` columns are never taken for identifiers."""
        numbers, categories, filled = list[Number](), list[Category](), dict[str, int]()
        aside = dict[str, list[str]](constant=[], identifiers=[])
        for name in names:
            column = (
                _number(rows, name, name in forced or len(names) == 1, filled)
                if name in numeric
                else _category(rows, name, name in forced)
            )
            if isinstance(column, str):
                aside[column].append(name)
            elif isinstance(column, Number):
                numbers.append(column)
            else:
                categories.append(column)
        notes = [f"Set aside as {reason}: {listed(own)}." for reason, own in aside.items() if own]
        if not (numbers or categories):
            raise ValueError(" ".join(["No column is left to learn from.", *notes]))
        notes += [f"Scaled {len(numbers)} number columns to mean 0 and deviation 1."] * bool(numbers)
        notes += [
            f"Filled {sum(filled.values())} missing numbers with their column's median: {listed(list(filled))}."
        ] * bool(filled)
        notes += [f"Encoded as categories: {listed([column.name for column in categories])}."] * bool(categories)
        return cls(numbers, categories), notes

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.numbers] + [column.name for column in self.categories]

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(len(column.levels) for column in self.categories)

    def features(self, rows: Rows, names: dict[str, str], unseen: Counter[str]) -> Any:
        """`names` are the file's own. Values of a category that training did not see are counted into `unseen`."""
        numbers, indicators = np.empty((len(rows), len(self.numbers)), order="F"), []
        for out, (name, fill, mean, scale) in zip(numbers.T, self.numbers, strict=True):
            values = rows.numbers(names[name])
            for row in np.isnan(values).nonzero()[0][: int(np.isnan(fill))]:
                raise rows.fault(row, names[name], "is missing, and this model has nothing to fill it with.")
            out[:] = (np.where(np.isnan(values), fill, values) - mean) / scale
        for name, levels in self.categories:
            codes = _codes(rows.texts(names[name]), levels)
            unseen[name] += int((codes < 0).sum())
            known = (codes >= 0).nonzero()[0]
            indicators.append(
                sp.csr_array((np.ones(known.size), (known, codes[known])), shape=(len(rows), len(levels)))
            )
        if self.width - len(self.numbers) > _DENSE_UP_TO:
            return sp.hstack([sp.csr_array(numbers), *indicators], format="csr")
        return np.ascontiguousarray(np.hstack([numbers, *(part.toarray() for part in indicators)]))


def _number(rows: Rows, name: str, is_forced: bool, filled: dict[str, int]) -> Number | str:
    values = rows.numbers(name)
    known = np.sort(values[~np.isnan(values)])
    if not known.size or known[0] == known[-1]:
        return "constant"
    if not is_forced and known.size >= _FEWEST_ROWS_FOR_IDS and not (known % 1).any() and np.diff(known).all():
        counts_rows = (
            (np.diff(values) > 0).all()
            and known[-1] - known[0] == rows.lines[-1] - rows.lines[0]
            and known[0] <= rows.lines[0]
        )
        if _ID_NAME.search(name) or counts_rows:
            return "identifiers"
    if known.size < values.size:
        filled[name] = values.size - known.size
    fill, size = float(np.median(known)), abs(known).max()
    values = np.where(np.isnan(values), fill, values) / size
    return Number(name, fill, float(values.mean() * size), float(values.std() * size))


def _category(rows: Rows, name: str, is_forced: bool) -> Category | str:
    spellings, tallies = dict[str | None, str | None](), Counter[str | None]()
    for entry in rows.texts(name).value_counts().to_pylist():
        value = entry["values"]
        tallies[spellings.setdefault(value and spelling(value), value)] += entry["counts"]
    known = tallies.total() - tallies[None]
    if len(tallies) < 2:
        return "constant"
    if not is_forced and known >= _FEWEST_ROWS_FOR_IDS and len(tallies.keys() - {None}) > 0.8 * known:
        return "identifiers"
    return Category(name, [level for level, _ in tallies.most_common(MOST_LEVELS)])


def _codes(texts: pa.Array, levels: list[str | None]) -> Indices:
    """A value that is no level may still be one in another letter case."""
    encoded = pc.dictionary_encode(texts, null_encoding="encode")
    exact = {level: code for code, level in enumerate(levels)}
    loose = {spelling(level): code for level, code in reversed(exact.items()) if level is not None}
    codes = [
        exact.get(value, -1 if value is None else loose.get(spelling(value), -1))
        for value in encoded.dictionary.to_pylist()
    ]
    return np.array(codes, np.intp)[encoded.indices.to_numpy()]


@dataclass(frozen=True)
class SparseColumns:
    """The features of LIBSVM text. Each is divided by its range, so zeros stay zeros."""

    indices: Indices
    scales: Floats

    @classmethod
    def learn(cls, rows: Rows) -> tuple["SparseColumns", list[str]]:
        indices = used_columns(rows.matrix)
        matrix = with_columns(rows.matrix, indices)
        ranges = np.ravel((matrix.max(axis=0) - matrix.min(axis=0)).toarray()) if indices.size else np.zeros(0)
        if not ranges.any():
            raise ValueError("No feature varies, so there is nothing to learn from.")
        return cls(indices, np.where(ranges > 0, ranges, np.inf)), [
            f"Scaled {np.count_nonzero(ranges)} features to a range of 1."
        ]

    @property
    def names(self) -> list[str]:
        return []

    @property
    def width(self) -> int:
        return self.indices.size

    def features(self, rows: Rows, names: dict[str, str], unseen: Counter[str]) -> Any:
        matrix = with_columns(rows.matrix, self.indices)
        unseen["features"] += rows.matrix.nnz - matrix.nnz
        matrix.data /= self.scales[matrix.indices]
        return matrix
