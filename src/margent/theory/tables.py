"""Results that print as tables, in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple, TypeVar

import numpy as np

_ROWS_SHOWN = 24


class Table(NamedTuple):
    title: str
    columns: Mapping[str, Any]
    notes: Sequence[str] = ()
    is_whole: bool = False  # or a long one shows only its ends

    @classmethod
    def of_pairs(cls, title: str, pairs: Mapping[str, Any]) -> "Table":
        """Names beside their values, with no header."""
        return cls(title, {"": list(pairs), " ": list(map(_cell, pairs.values()))})

    def _cells(self) -> list[list[str]]:
        count = len(next(iter(self.columns.values())))
        half = _ROWS_SHOWN // 2
        shown = (
            range(count) if self.is_whole or count <= _ROWS_SHOWN else [*range(half), None, *range(count - half, count)]
        )
        rows = [["..." if row is None else _cell(column[row]) for column in self.columns.values()] for row in shown]
        return rows if "" in self.columns else [list(self.columns), *rows]

    def as_text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.ljust if isinstance(column[0], str) else str.rjust for column in self.columns.values()]
        lines = (
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in cells
        )
        return "\n".join([self.title, *map(str.rstrip, lines), *self.notes])

    def as_html(self) -> str:
        cells = self._cells()
        tags = ["td" if "" in self.columns else "th", *["td"] * (len(cells) - 1)]
        rows = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, cells, strict=True))
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        table = "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
        return f"<p><b>{escape(self.title)}</b></p>{table}{notes}"


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return str(value) if str(value).isprintable() else repr(str(value))[1:-1]  # no escape code reaches a terminal


class Tabular(ABC):
    @abstractmethod
    def table(self) -> Table:
        """What is printed."""

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.table().columns)

    def __repr__(self) -> str:
        return self.table().as_text()

    def _repr_html_(self) -> str:
        return self.table().as_html()


class Summarised(Tabular):
    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The figures that stand for it in a table of several machines."""


Result = TypeVar("Result", bound=Summarised)


class ByMachine(Tabular, Mapping[tuple[Any, Any], Result]):
    """A result for each machine of a multiclass model, by its pair of classes: (positive, negative or "rest")."""

    def __init__(self, results: dict[tuple[Any, Any], Result]) -> None:
        self._results = results

    def __getitem__(self, pair: tuple[Any, Any]) -> Result:
        return self._results[pair]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def table(self) -> Table:
        rows = [{"class": pair[0], "against": pair[1], **result.summary()} for pair, result in self.items()]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return Table(f"{len(self)} machines; index by (class, against) for the whole of one", columns)
