"""Read a table of numbers with one column of labels."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_table(path: Path, target: str) -> tuple[NDArray[np.float64], NDArray[np.str_]]:
    """The features and the labels of a comma-separated file with a header."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = [row for row in csv.reader(file) if any(row)] or [[]]
    if target not in header:
        raise ValueError(f"{path} has no column {target!r}. Its columns are: {', '.join(header)}.")
    cells, column = np.array(rows).reshape(len(rows), len(header)), header.index(target)
    return np.delete(cells, column, axis=1).astype(float), cells[:, column]
