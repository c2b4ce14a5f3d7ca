"""Read CSV, TSV, Parquet and LIBSVM text, a batch of rows at a time. Arrow does the parsing."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse as sp

from margent.formats import libsvm_data
from margent.formats.cells import Rows, decimal_mark
from margent.formats.files import LONGEST_LINE, PathLike, encoding_of, lines_of, open_bytes
from margent.formats.header import find_header
from margent.formats.words import folded, listed

LIBSVM_TARGET = "label"
MOST_COLUMNS = 100_000
MOST_CELLS = 10**9  # of a file that is read whole
_HEAD_LINES, _HEAD_CHARACTERS = 500, 2**21
_CELLS_PER_BATCH = 2**20


class Table:
    """A file of rows. `expected` names help to tell the header from a title above it."""

    _frame: pa.Table

    def __init__(self, path: PathLike, expected: Sequence[str] = ()) -> None:
        self.path, self.decimal = path, "."
        with open_bytes(path) as file:
            magic = file.read(4)
        if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            raise ValueError(
                f"{path} is a workbook, a zip archive or a model. Data must be CSV, TSV, Parquet or LIBSVM text."
            )
        if magic == b"PAR1":
            self.format = "parquet"
            self._name_columns(self._parquet().schema_arrow.names)
        else:
            self._name_columns(self._inspect_text(expected))

    def _inspect_text(self, expected: Sequence[str]) -> list[str]:
        """Learn the format from the first lines, and return the columns' names."""
        self._encoding, head, size = encoding_of(self.path), [], 0
        with closing(lines_of(self.path, self._encoding)) as lines:
            for line in islice(lines, _HEAD_LINES):
                head.append(line)
                size += len(line)
                if size > _HEAD_CHARACTERS and len(head) > 3:
                    break
        if libsvm_data.looks_like_libsvm(head):
            self.format = "libsvm"
            return [LIBSVM_TARGET]
        header = find_header(head, expected)
        if header is None:
            raise ValueError(f"{self.path} is empty, or is not a table.")
        if header.is_made_up:
            warnings.warn(f"{self.path} has no header, so its columns are 'column 1', 'column 2', ...", stacklevel=2)
        self.format, self._header, self._longest = "text", header, max(map(len, head))
        self.decimal = decimal_mark(header.body, header.delimiter)
        return header.names

    @classmethod
    def in_memory(cls, frame: Any, name: str = "The table") -> "Table":
        table = cls.__new__(cls)
        table.path, table.format, table.decimal, table._frame = name, "memory", ".", pa.table(frame)
        table._name_columns(table._frame.column_names)
        return table

    def _name_columns(self, names: list[str]) -> None:
        path = self.path
        if len(names) > MOST_COLUMNS:
            raise ValueError(
                f"{path} has {len(names):,} columns; the most is {MOST_COLUMNS:,}. Sparse data fits LIBSVM text."
            )
        self.names = [name.strip() or f"unnamed {place}" for place, name in enumerate(names, 1)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"{path} has two columns named {repeated[0]!r}.")
        self._by_folded_name: dict[str, list[str]] = {}
        for name in self.names:
            self._by_folded_name.setdefault(folded(name), []).append(name)

    def find(self, wanted: Sequence[str]) -> dict[str, str]:
        """The file's own name for each wanted column."""
        matches = {name: self._by_folded_name.get(folded(name), []) for name in wanted}
        missing = [name for name, own in matches.items() if name not in own and len(own) != 1]
        if missing:
            raise ValueError(f"{self.path} has no column {listed(missing)}. Its columns are {listed(self.names)}.")
        return {name: name if name in own else own[0] for name, own in matches.items()}

    def batches(self) -> Iterator[Rows]:
        try:
            if self.format == "memory":
                yield self._rows(self._frame, 1 + np.arange(len(self._frame)))
            elif self.format == "parquet":
                yield from self._parquet_batches()
            else:
                yield from self._libsvm_batches() if self.format == "libsvm" else self._text_batches()
        except (pa.ArrowException, UnicodeError) as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from None

    def read(self) -> Rows:
        parts, cells = [], 0
        for rows in self.batches():
            parts.append(rows)
            cells += len(rows) * len(self.names) + (0 if rows.matrix is None else rows.matrix.nnz)
            if cells > MOST_CELLS:
                raise ValueError(
                    f"{self.path} has more than {MOST_CELLS:,} cells, which is the most that can be read whole."
                )
        if not sum(map(len, parts)):
            raise ValueError(f"{self.path} has no rows.")
        matrix = sp.vstack([rows.matrix for rows in parts], format="csr") if self.format == "libsvm" else None
        return self._rows(
            pa.concat_tables(rows.cells for rows in parts), np.concatenate([rows.lines for rows in parts]), matrix
        )

    def _rows(self, cells: pa.Table, lines: np.ndarray, matrix: Any = None) -> Rows:
        place = f"{self.path}, {'line' if self.format in ('text', 'libsvm') else 'row'}"
        cells = cells.rename_columns(self.names)
        return Rows(cells, lines, place, self.decimal, matrix, is_padded=self.format == "text")

    def _text_batches(self) -> Iterator[Rows]:
        header, blank, faults = self._header, list[int](), list[str]()

        def judge(row: Any) -> str:
            is_comment = row.text.startswith("#" if row.actual_columns == 1 else ("# ", "##"))  # "#1042" names a row
            if re.search(rf'[^\s"{re.escape(header.delimiter)}]', row.text) and not is_comment:
                faults.append(
                    f"line {row.number}: there are {row.actual_columns} cells, and not {row.expected_columns}."
                )
                return "error"
            blank.append(row.number)
            return "skip"

        options = (
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=min(2**22 + 20 * self._longest, 4 * LONGEST_LINE),
                skip_rows=header.line,
                column_names=self.names,
                encoding=self._encoding.removesuffix("-sig").replace("utf-8", "utf8"),
            ),
            pa.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
        )
        if not header.body:
            return
        next_line = header.line + 1
        with open_bytes(self.path) as file:
            try:
                for batch in pa.csv.open_csv(file, *options):
                    lines = np.arange(next_line, next_line + len(batch) + len(blank))
                    lines = np.setdiff1d(lines, blank, assume_unique=True)[: len(batch)] if blank else lines
                    next_line = lines[-1] + 1 if len(batch) else next_line
                    cells, is_filled = pa.table(batch), np.zeros(len(batch), bool)
                    for column in batch.columns:
                        is_filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
                        if is_filled.all():
                            break
                    yield self._rows(cells if is_filled.all() else cells.filter(is_filled), lines[is_filled])
            except pa.ArrowInvalid:
                if faults:
                    raise ValueError(f"{self.path}, {faults[0]}") from None
                raise

    def _parquet(self) -> Any:
        try:
            return pa.parquet.ParquetFile(self.path)
        except pa.ArrowException as error:
            raise ValueError(f"{self.path} is not a whole Parquet file: {error}") from None

    def _parquet_batches(self) -> Iterator[Rows]:
        done = 0
        for batch in self._parquet().iter_batches(max(256, _CELLS_PER_BATCH // len(self.names))):
            yield self._rows(pa.table(batch), done + 1 + np.arange(len(batch)))
            done += len(batch)

    def _libsvm_batches(self) -> Iterator[Rows]:
        for block in libsvm_data.blocks_of(self.path):
            yield self._rows(pa.table([[label for (label,) in block.heads]], self.names), block.lines, block.matrix)
