"""Tell a table's header from the titles above it, and find its delimiter."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from margent.formats.cells import MISSING
from margent.formats.words import folded

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_ROWS_COMPARED = 20
_FEWEST_WAVELENGTHS, _FEWEST_COMPARED = 8, 5


class _Evidence(NamedTuple):
    """That a line is the header, from the strongest kind down."""

    is_expected: bool
    fits_rows_below: bool
    is_full: bool
    expected_names: int
    earliness: int
    cells: int


class Header(NamedTuple):
    evidence: _Evidence
    delimiter: str
    names: list[str]
    line: int
    body: list[list[str]]
    is_made_up: bool = False

    def tidied(self) -> "Header":
        """With a name for every cell of a row; and, if this line is data, with names made up."""
        names = self.names
        if self._is_data():
            numbered = [f"column {place}" for place in range(1, len(names) + 1)]
            return self._replace(names=numbered, line=self.line - 1, body=[self.names, *self.body], is_made_up=True)
        if self.body and all(len(row) == len(names) + 1 for row in self.body):  # R's row names, or a last delimiter
            names = ["", *names] if any(row[-1].strip() for row in self.body) else [*names, ""]
        return self._replace(names=names)

    def _is_data(self) -> bool:
        """Numbers and labels like those below, unless they were asked for, count the columns, or are wavelengths."""
        names = [name.strip() for name in self.names if name.strip()]
        counts = any(names == [str(first + place) for place in range(len(names))] for first in (0, 1))
        is_axis = _is_monotonic(names) and not any(map(_is_monotonic, self.body[:1]))
        is_first_label, is_last_label = (any(row[end] == self.names[end] for row in self.body) for end in (0, -1))
        inner = self.names[is_first_label : len(self.names) - is_last_label]
        has_numbers = _numbers(self.names).size > 0 or _numbers(inner).size > 0
        if not has_numbers or self.evidence.expected_names or counts or is_axis:
            return False
        columns = zip(self.names, *self.body[:_ROWS_COMPARED], strict=False)
        return 2 * sum(_stands_out(first, rest) for first, *rest in columns) <= len(names)


def _stands_out(first: str, rest: list[str]) -> bool:
    """Whether a number is whole above fractions, or far outside their range."""
    own, others = _numbers([first]), _numbers(rest)
    if not own.size or others.size < _FEWEST_COMPARED or not np.isfinite(others).all():
        return False
    is_whole_alone = first.strip().isdecimal() and (others % 1).all()
    return bool(is_whole_alone or abs(own[0] - np.median(others)) > 10 * np.ptp(others))


def _numbers(cells: list[str]) -> np.ndarray:
    """None at all, if any cell is text."""
    try:
        return np.array(
            [float(cell.replace(",", ".").replace("_", "?")) for cell in cells if cell.strip() not in MISSING]
        )
    except ValueError:
        return np.empty(0)


def _is_monotonic(cells: list[str]) -> bool:
    numbers = _numbers(cells)
    earlier, later = numbers[:-1], numbers[1:]
    return numbers.size >= _FEWEST_WAVELENGTHS and bool((earlier < later).all() or (earlier > later).all())


def find_header(head: list[str], expected: Sequence[str]) -> Header | None:
    """The first line that has as many cells as the rows below it, and the most of the expected names."""
    text, wanted = "".join(head), set(map(folded, expected))
    first_absent = next((delimiter for delimiter in _DELIMITERS if delimiter not in text), None)  # for a lone column
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in text or delimiter == first_absent]
    if len(delimiters) == 1 and all(" " in line for line in filter(None, map(str.strip, head))):
        delimiters.append(" ")
    candidates = (header for delimiter in delimiters for header in _candidates(head, delimiter, wanted))
    best = max(candidates, key=lambda header: header.evidence, default=None)
    return None if best is None else best.tidied()


def _candidates(head: list[str], delimiter: str, wanted: set[str]) -> Iterator[Header]:
    reader, rows, lines = csv.reader(head, delimiter=delimiter, skipinitialspace=True), [], []
    with suppress(csv.Error):  # the rows up to there still count
        for row in reader:
            if any(map(str.strip, row)):
                rows.append(row)
                lines.append(reader.line_num)
    filled = [sum(map(bool, map(str.strip, row))) for row in rows[: _TITLE_LINES + _ROWS_COMPARED]]
    widths_below = Counter(map(len, rows))
    for place, row in enumerate(rows[:_TITLE_LINES]):
        widths_below[len(row)] -= 1
        fits = len(row) > 1 and 2 * widths_below[len(row)] >= len(rows) - place - 1
        is_full = 2 * filled[place] > max(filled[place + 1 : place + 1 + _ROWS_COMPARED], default=0)
        named = len(wanted.intersection(map(folded, row)))
        evidence = _Evidence(named > (0 if is_full else 1), fits, is_full, named, -place, len(row))
        yield Header(evidence, delimiter, row, lines[place], rows[place + 1 :])
        if fits and is_full and named == len(wanted):
            return  # no later line can do better
