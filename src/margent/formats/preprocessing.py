"""From a table's columns to features: what is learnt from the training rows, and stored with the model."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from margent.formats.cells import Rows
from margent.formats.words import listed, spelling
from margent.kernels.gram import Floats, Indices
from margent.kernels.sparse_rows import used_columns, with_columns

MOST_LEVELS = 1000  # of a category; rarer values are all zeros
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|uuid|key|row|no|nr|unnamed \d+|index_level_\d+)_*$)|[a-z](Id|ID)$")
_FEWEST_ROWS_FOR_IDS = 10
_CONSTANT, _IDENTIFIERS = "constant", "identifiers"  # reasons to set a column aside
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
    names, found = [name for name in names if name not in categorical], set[str]()
    for group, plain in rows.groups(names):
        found.update(name for name in names[group] if plain is not None or _holds_numbers(rows, name, name in numeric))
    return found


def _holds_numbers(rows: Rows, name: str, is_declared: bool) -> bool:
    values, is_text = rows.numbers_or_text(name)
    holds_numbers = is_declared or bool(np.count_nonzero(~np.isnan(values)) >= is_text.sum())
    if holds_numbers and (is_text | np.isinf(values)).any():
        rows.numbers(name, " Correct it, or name the column as --categorical.")
    return holds_numbers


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
        filled, forced = dict[str, int](), names if len(names) == 1 and names[0] in numeric else forced
        learnt = dict(_numbers(rows, [name for name in names if name in numeric], forced, filled))
        found = [learnt[name] if name in numeric else _category(rows, name, name in forced) for name in names]
        numbers = [column for column in found if isinstance(column, Number)]
        categories = [column for column in found if isinstance(column, Category)]
        notes = []
        for reason in (_CONSTANT, _IDENTIFIERS):
            if aside := [name for name, column in zip(names, found, strict=True) if column == reason]:
                notes.append(f"Set aside as {reason}: {listed(aside)}.")
        if not (numbers or categories):
            raise ValueError(" ".join(["No column is left to learn from.", *notes]))
        if numbers:
            notes.append(f"Scaled {len(numbers)} number columns to mean 0 and deviation 1.")
        if filled:
            count = sum(filled.values())
            notes.append(f"Filled {count} missing numbers with their column's median: {listed(list(filled))}.")
        if categories:
            notes.append(f"Encoded as categories: {listed([column.name for column in categories])}.")
        return cls(numbers, categories), notes

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.numbers] + [column.name for column in self.categories]

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(len(column.levels) for column in self.categories)

    def features(self, rows: Rows, names: dict[str, str], unseen: Counter[str]) -> Any:
        """`names` are the file's own. Values of a category that training did not see are counted into `unseen`."""
        numbers, indicators = self._scaled_numbers(rows, [names[column.name] for column in self.numbers]), []
        for name, levels in self.categories:
            codes = _codes(rows.texts(names[name]), levels)
            unseen[name] += int((codes < 0).sum())
            known = (codes >= 0).nonzero()[0]
            indicators.append(
                sp.csr_array((np.ones(known.size), (known, codes[known])), shape=(len(rows), len(levels)))
            )
        if self.width - len(self.numbers) > _DENSE_UP_TO:
            return sp.hstack([sp.csr_array(numbers), *indicators], format="csr")
        parts = [numbers, *(part.toarray() for part in indicators)]
        return np.ascontiguousarray(np.hstack(parts) if indicators else numbers)

    def _scaled_numbers(self, rows: Rows, names: list[str]) -> Floats:
        scaled = np.empty((len(names), len(rows)))
        fills, means, scales = np.array([column[1:] for column in self.numbers]).reshape(-1, 3).T[:, :, None]
        for group, values in rows.number_groups(names):
            values = np.where(np.isnan(values), fills[group], values)
            if np.isnan(values).any():
                column, row = np.argwhere(np.isnan(values))[0]
                raise rows.fault(row, names[group][column], "is missing, and this model has nothing to fill it with.")
            scaled[group] = (values - means[group]) / scales[group]
        return scaled.T


def _numbers(
    rows: Rows, names: list[str], forced: Collection[str], filled: dict[str, int]
) -> Iterator[tuple[str, Number | str]]:
    """Each column's scaling, or the reason to set it aside. Missing values are counted into `filled`."""
    for group, values in rows.number_groups(names):
        ordered, counts, each = np.sort(values), np.count_nonzero(~np.isnan(values), axis=1), np.arange(len(values))
        least, most = ordered[:, 0], ordered[each, counts - 1]
        fills = ordered[each, (counts - 1) // 2] / 2 + ordered[each, counts // 2] / 2
        sizes = np.maximum(np.maximum(-least, most), np.finfo(float).tiny)  # squares of the values might overflow
        whole = np.where(np.isnan(values), fills[:, None], values) / sizes[:, None]
        means, scales = whole.mean(axis=1) * sizes, whole.std(axis=1) * sizes
        for k, name in enumerate(names[group]):
            may_identify = least[k] % 1 == 0 and name not in forced
            if not least[k] < most[k]:
                yield name, _CONSTANT
            elif may_identify and _identifies(rows, name, values[k], ordered[k, : counts[k]]):
                yield name, _IDENTIFIERS
            else:
                if counts[k] < len(rows):
                    filled[name] = len(rows) - int(counts[k])
                yield name, Number(name, float(fills[k]), float(means[k]), float(scales[k]))


def _identifies(rows: Rows, name: str, values: Floats, known: Floats) -> bool:
    """Whether a column holds distinct whole numbers, and is either named as an identifier or counts the lines."""
    if known.size < _FEWEST_ROWS_FOR_IDS or not np.diff(known).all() or (known % 1).any():
        return False
    spans_lines = known[-1] - known[0] == rows.lines[-1] - rows.lines[0] and known[0] <= rows.lines[0]
    return bool(_ID_NAME.search(name) or (spans_lines and (np.diff(values) > 0).all()))


def _category(rows: Rows, name: str, is_forced: bool) -> Category | str:
    spellings, tallies = dict[str | None, str | None](), Counter[str | None]()
    for entry in rows.texts(name).value_counts().to_pylist():
        value = entry["values"]
        tallies[spellings.setdefault(value and spelling(value), value)] += entry["counts"]
    known = tallies.total() - tallies[None]
    if len(tallies) < 2:
        return _CONSTANT
    if not is_forced and known >= _FEWEST_ROWS_FOR_IDS and len(tallies.keys() - {None}) > 0.8 * known:
        return _IDENTIFIERS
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
        note = f"Scaled {np.count_nonzero(ranges)} features to a range of 1."
        return cls(indices, np.where(ranges > 0, ranges, np.inf)), [note]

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
        matrix.eliminate_zeros()  # of constant features
        return matrix
