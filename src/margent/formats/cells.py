"""Cells as numbers and as text, however they were typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices

MISSING = ["", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>", "."]
_UNKNOWN, _POINTS_IN_DOUBT = "", "?"  # in place of a decimal mark
_DOUBTFUL_MARKS = {_UNKNOWN: (",", "comma"), _POINTS_IN_DOUBT: (".", "point")}
_CELLS_THAT_SHOW_A_FORMAT = 20
_CELLS_THAT_TELL = 5000
_CELLS_PER_GROUP, _COLUMNS_PER_GROUP = 2**17, 64


def _number(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\x{{a0}}\x{{202f}}]\d{{3}})+"
    unsigned = rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return rf"^(?:[+-]?(?:[$€£¥] ?)?|[$€£¥] ?-){unsigned}(?:[ \x{{a0}}\x{{202f}}]?[%$€£¥])?$"


_FORMS = {".": _number(".", ","), ",": _number(",", ".")}


def _matches(cells: pa.Array, mark: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(cells, _FORMS[mark]).fill_null(False))


def decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """The mark that a file's numbers show it to use; unknown where they do not tell."""
    marked = (cell.strip() for row in rows for cell in row if "." in cell or "," in cell)
    first = list(islice(marked, _CELLS_THAT_TELL))
    mark = _mark_among(first, delimiter) or _mark_among([*first, *marked], delimiter)
    if mark == _UNKNOWN and delimiter == ";" and any(map(_may_mark_thousands, zip_longest(*rows, fillvalue=""))):
        return _POINTS_IN_DOUBT
    return mark


def _may_mark_thousands(column: Sequence[str]) -> bool:
    """Whether it has numbers such as `1.200`, unless it is a long column that gives three places to all."""
    cells = [cell.strip() for cell in column]
    dotted = sum(bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)) for cell in cells)
    return dotted > 0 and (dotted < _CELLS_THAT_SHOW_A_FORMAT or any(map(str.isdecimal, cells)))


def _mark_among(cells: list[str], delimiter: str) -> str:
    marked = pa.array(cells, pa.string())
    point, comma = _matches(marked, "."), _matches(marked, ",")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    if points > 10 * commas or commas > 10 * points:
        return "." if points > commas else ","
    has_commas = (point & comma & np.asarray(pc.match_substring(marked, ","))).any()
    return "," if delimiter == ";" and has_commas and not points else _UNKNOWN


def _with_nulls(cells: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(texts, pa.array(MISSING, texts.type)), None, texts)


def _cast_to_floats(cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return _with_nulls(cells).cast(pa.float64())


@dataclass(frozen=True)
class Rows:
    """Some rows of a file. LIBSVM text has its features in `matrix`, and only its labels in `cells`."""

    cells: pa.Table
    lines: Indices
    place: str  # how a message starts, before the line's number
    decimal: str
    matrix: Any = None
    is_padded: bool = False  # whether spaces around a cell are only layout

    def __len__(self) -> int:
        return self.lines.size

    def take(self, rows: Indices) -> "Rows":
        return replace(
            self,
            cells=self.cells.take(rows),
            lines=self.lines[rows],
            matrix=None if self.matrix is None else self.matrix[rows],
        )

    def typed(self, name: str) -> pa.Array:
        """A column as it stands in the file."""
        try:
            cells = self.cells[name].cast(pa.large_string()).combine_chunks()
        except pa.ArrowException:
            raise ValueError(
                f"The column {name!r} holds {self.cells[name].type}, which is neither numbers nor text."
            ) from None
        if not self.is_padded:
            return cells
        if pc.any(pc.starts_with(cells, " ")).as_py():  # after a space, Arrow takes quotes for part of the cell
            cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
        return pc.utf8_trim_whitespace(cells)

    def texts(self, name: str) -> pa.Array:
        """With nulls for missing values."""
        return _with_nulls(self.typed(name))

    def numbers(self, name: str, advice: str = "") -> Floats:
        """With NaN for missing values."""
        values, is_text = self.numbers_or_text(name)
        is_wrong = is_text | np.isinf(values)
        if is_wrong.any():
            raise self.fault(int(is_wrong.argmax()), name, "is not a finite number." + advice)
        return values

    def groups(self, names: Sequence[str]) -> Iterator[tuple[slice, Floats | None]]:
        """A few columns at a time, so that a wide table does not pay for a call to Arrow for each.

        With each group come its values by column and row, if they are all plain numbers or missing.
        """
        width = min(max(1, _CELLS_PER_GROUP // max(1, len(self))), _COLUMNS_PER_GROUP)
        for start in range(0, len(names), width):
            group = slice(start, start + width)
            yield group, self._plain_numbers(names[group]) if width > 1 and self.decimal in (".", _UNKNOWN) else None

    def number_groups(self, names: Sequence[str]) -> Iterator[tuple[slice, Floats]]:
        """The same, for columns that must hold numbers."""
        for group, values in self.groups(names):
            yield group, np.array([self.numbers(name) for name in names[group]]) if values is None else values

    def _plain_numbers(self, names: Sequence[str]) -> Floats | None:
        chunks = [chunk for name in names for chunk in self.cells.column(name).chunks]
        try:
            cells = pa.concat_arrays(chunks)
            if pa.types.is_string(cells.type):
                cells = _cast_to_floats(cells)
        except pa.ArrowException:
            return None
        if not pa.types.is_floating(cells.type):
            return None
        values = cells.to_numpy(zero_copy_only=False).astype(float, copy=False).reshape(len(names), len(self))
        return None if np.isinf(values).any() else values

    def numbers_or_text(self, name: str) -> tuple[Floats, NDArray[np.bool_]]:
        """The values, and where a cell is text and no number."""
        column, nowhere = self.cells[name], np.zeros(len(self), bool)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(), nowhere
        texts = self.texts(name)
        if self.decimal in (".", _UNKNOWN):
            try:
                return texts.cast(pa.float64()).to_numpy(zero_copy_only=False), nowhere
            except pa.ArrowInvalid:
                pass
        texts = pc.replace_substring(texts, "\u2212", "-")
        point, comma = _matches(texts, "."), _matches(texts, ",")
        if self.decimal in _DOUBTFUL_MARKS:
            mark, word = _DOUBTFUL_MARKS[self.decimal]
            is_ambiguous = point & comma & np.asarray(pc.match_substring(texts, mark).fill_null(False))
            if is_ambiguous.any() and 2 * (point | comma).sum() > len(texts) - texts.null_count:
                problem = f"is ambiguous: its {word} could mark decimals or thousands. Add a place, or drop the mark."
                raise self.fault(int(is_ambiguous.argmax()), name, problem)
        comma &= ~point | (self.decimal == ",")
        swapped = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
        plain = pc.replace_substring_regex(pc.if_else(comma, swapped, texts), r"[^\d.eE+-]", "")
        values = pc.if_else(point | comma, plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values, ~(point | comma) & np.asarray(texts.is_valid())

    def fault(self, row: int, name: str, problem: str) -> ValueError:
        cell = self.typed(name)[int(row)].as_py() or ""
        return ValueError(f"{self.place} {self.lines[row]}: {cell[:60]!r} in column {name!r} {problem}")
