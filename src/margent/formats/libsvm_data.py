"""LIBSVM's text format: a line is some numbers, then `index:value` pairs."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.formats.files import PathLike, encoding_of, lines_of
from margent.kernels.gram import Floats, Indices

WIDTH = 2**31  # LIBSVM's indices are C ints
_NUMBER = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
_PAIR = re.compile(rf"\d++:{_NUMBER}", re.ASCII)
_ONE_PAIR_PER_LINE = bytes.maketrans(b" \t\r\v\fxX\xef", b"\n\n\n\n\n???")  # Arrow would take hexadecimals, and a BOM
_PAIR_OPTIONS = (
    pyarrow.csv.ReadOptions(use_threads=False, column_names=["index", "value"]),
    pyarrow.csv.ParseOptions(delimiter=":", quote_char=False),
    pyarrow.csv.ConvertOptions(column_types={"index": pa.uint32(), "value": pa.float64()}, null_values=[]),
)
_CHARACTERS_PER_BLOCK = 2**22


class SparseRows(NamedTuple):
    """A feature's column is its index, so column 0 is usually empty."""

    heads: list[list[str]]  # what each line starts with, as typed
    matrix: sp.csr_array
    lines: Indices
    largest_index: int  # even of a zero

    def numbers(self, path: PathLike) -> Floats:
        """The heads, which must all be numbers."""
        try:
            numbers = np.array(self.heads, float)
        except ValueError:
            numbers = np.array(
                [[text if re.fullmatch(_NUMBER, text) else "nan" for text in own] for own in self.heads], float
            )
        if not np.isfinite(numbers).all():
            row, column = np.argwhere(~np.isfinite(numbers))[0]
            raise ValueError(f"{path}, line {self.lines[row]}: {self.heads[row][column]!r} is not a finite number.")
        return numbers


def looks_like_libsvm(lines: list[str]) -> bool:
    if not any(":" in line for line in lines):
        return False
    rows = [tokens for line in lines if (tokens := line.partition("#")[0].split())]
    matches = sum(
        len(tokens) > 1 and not re.search("[,;]", "".join(tokens)) and bool(_PAIR.fullmatch(tokens[-1]))
        for tokens in rows
    )
    return 2 * matches > sum(len(tokens) > 1 for tokens in rows) and not any(":" not in token for token in rows[0][1:])


def blocks_of(path: PathLike) -> Iterator[SparseRows]:
    return parse_blocks(path, enumerate(lines_of(path, encoding_of(path)), 1), heads=1)


def parse_blocks(path: PathLike, numbered_lines: Iterable[tuple[int, str]], heads: int) -> Iterator[SparseRows]:
    """Comments and blank lines are skipped."""
    starts, rests, lines, size = [], [], [], 0
    for number, line in numbered_lines:
        fields = line.partition("#")[0].split(None, heads)
        if not fields:
            continue
        if len(fields) < heads or ":" in fields[heads - 1]:
            start = "a label" if heads == 1 else f"{heads} numbers"
            raise ValueError(f"{path}, line {number}: the line must start with {start}.")
        rest = fields.pop().rstrip() if len(fields) > heads else ""
        starts.append(fields)
        rests.append(" ".join(rest.split()[1:]) if rest.startswith("qid:") else rest)
        lines.append(number)
        size += len(line) + 50
        if size > _CHARACTERS_PER_BLOCK:
            yield _block(path, starts, rests, lines)
            starts, rests, lines, size = [], [], [], 0
    if starts:
        yield _block(path, starts, rests, lines)


def _read_pairs(rests: list[str]) -> tuple[NDArray, NDArray] | None:
    """With a line for each, the pairs are a CSV file of two columns. None if any pair is amiss."""
    text = " ".join(rests).encode().translate(_ONE_PAIR_PER_LINE)
    if b":" not in text:
        return None if text.strip() else (np.empty(0, np.int64), np.empty(0))
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(text), *_PAIR_OPTIONS)
    except pa.ArrowInvalid:
        return None
    indices, values = (np.concatenate([np.from_dlpack(chunk) for chunk in own.chunks]) for own in table.columns)
    return (indices.astype(np.int64), values) if indices.max() < WIDTH and np.isfinite(values).all() else None


def _first_fault(rests: list[str], lines: list[int]) -> str:
    for line, rest in zip(lines, rests, strict=True):
        for token in re.findall(r"\S+", rest, re.ASCII):
            index, _, value = token.partition(":")
            if not _PAIR.fullmatch(token):
                return f"line {line}: {token[:60]!r} is not of the form index:number."
            if float(index) >= WIDTH:
                return f"line {line}: feature {index[:60]} is past the largest index, {WIDTH - 1}."
            if math.isinf(float(value)):
                return f"line {line}: feature {index} is too large a number."
    return f"lines {lines[0]} to {lines[-1]}: a pair is too long to read."


def _block(path: PathLike, heads: list[list[str]], rests: list[str], lines: list[int]) -> SparseRows:
    pairs = _read_pairs(rests)
    if pairs is None:
        raise ValueError(f"{path}, {_first_fault(rests, lines)}")
    (indices, values), indptr = pairs, np.cumsum([0, *(rest.count(":") for rest in rests)])
    matrix = sp.csr_array((values, indices, indptr), shape=(len(rests), WIDTH))
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        repeats = np.setdiff1d(np.flatnonzero(np.diff(matrix.indices) == 0) + 1, indptr)
        if repeats.size:
            line = lines[indptr.searchsorted(repeats[0], "right") - 1]
            raise ValueError(f"{path}, line {line}: feature {matrix.indices[repeats[0]]} is given twice.")
    largest_index = int(indices.max(initial=0))
    matrix.eliminate_zeros()
    return SparseRows(heads, matrix, np.array(lines), largest_index)


def joined(path: PathLike, blocks: Iterable[SparseRows]) -> SparseRows:
    parts = list(blocks)
    if not parts:
        raise ValueError(f"{path} has no rows.")
    if len(parts) == 1:
        return parts[0]
    matrix = sp.vstack([part.matrix for part in parts], format="csr")
    heads, lines = [own for part in parts for own in part.heads], np.concatenate([part.lines for part in parts])
    return SparseRows(heads, matrix, lines, max(part.largest_index for part in parts))


def format_pairs(matrix: sp.csr_array, form: str) -> Iterator[str]:
    """Each row's pairs, with a space after each."""
    for start, stop in zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True):
        numbers = [0] * (2 * (stop - start))
        numbers[::2], numbers[1::2] = matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist()
        yield form * (stop - start) % tuple(numbers)
