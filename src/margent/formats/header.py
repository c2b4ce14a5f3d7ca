"""Tell a table's header from the titles above it, and find its delimiter."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_ROWS_COMPARED = 20


def folded(name: str) -> str:
    """A column's name without its case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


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


def find_header(head: list[str], expected: Sequence[str]) -> Header | None:
    """The first line that has as many cells as the rows below it, and the most of the expected names."""
    text, wanted = "".join(head), set(map(folded, expected))
    first_absent = next((delimiter for delimiter in _DELIMITERS if delimiter not in text), None)  # for a lone column
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in text or delimiter == first_absent]
    candidates = (header for delimiter in delimiters for header in _candidates(head, delimiter, wanted))
    return max(candidates, key=lambda header: header.evidence, default=None)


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
