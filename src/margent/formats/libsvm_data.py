"""LIBSVM's text format: a line is some numbers, then `index:value` pairs."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.formats.files import PathLike, encoding_of, lines_of
from margent.kernels.gram import Floats, Indices

WIDTH = 2**31  # LIBSVM's indices are C ints
_NUMBER = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
_PAIR = re.compile(rf"\d++:{_NUMBER}", re.ASCII)
_PAIRS = re.compile(rf"(?:\d++:{_NUMBER}(?:\s++|$))*+", re.ASCII)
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
        for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
            raise ValueError(f"{path}, line {self.lines[row]}: {self.heads[row][column]!r} is not a finite number.")
        return numbers


def looks_like_libsvm(lines: Iterable[str]) -> bool:
    rows = [tokens for line in lines if (tokens := line.partition("#")[0].split())]
    matches = sum(
        len(tokens) > 1 and "," not in tokens[0] and ";" not in tokens[0] and bool(_PAIR.fullmatch(tokens[-1]))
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
        rest = fields[heads].strip() if len(fields) > heads else ""
        rest = " ".join(rest.split()[1:]) if rest.startswith("qid:") else rest
        if len(fields) < heads or ":" in fields[heads - 1]:
            raise ValueError(
                f"{path}, line {number}: the line must start with {'a label' if heads == 1 else f'{heads} numbers'}."
            )
        if not _PAIRS.fullmatch(rest):
            wrong = next((token for token in rest.split() if not _PAIR.fullmatch(token)), rest)
            raise ValueError(f"{path}, line {number}: {wrong[:60]!r} is not of the form index:number.")
        starts.append(fields[:heads])
        rests.append(rest)
        lines.append(number)
        size += len(line) + 50
        if size > _CHARACTERS_PER_BLOCK:
            yield _block(path, starts, rests, lines)
            starts, rests, lines, size = [], [], [], 0
    if starts:
        yield _block(path, starts, rests, lines)


def _block(path: PathLike, heads: list[list[str]], rests: list[str], lines: list[int]) -> SparseRows:
    indptr = np.cumsum([0, *(rest.count(":") for rest in rests)])
    indices, values = np.array(" ".join(rests).replace(":", " ").split(), float).reshape(-1, 2).T

    def refuse(entries: NDArray, fault: str) -> None:
        for entry in entries[:1]:
            raise ValueError(
                f"{path}, line {lines[indptr.searchsorted(entry, 'right') - 1]}: feature {indices[entry]:.0f} {fault}."
            )

    refuse(np.flatnonzero(indices >= WIDTH), f"is past the largest index, {WIDTH - 1}")
    refuse(np.flatnonzero(np.isinf(values)), "is too large a number")
    matrix = sp.csr_array((values.copy(), indices.astype(np.int64), indptr), shape=(len(rests), WIDTH))
    matrix.sort_indices()
    indices = matrix.indices
    refuse(np.setdiff1d(np.flatnonzero(np.diff(indices) == 0) + 1, indptr), "is given twice")
    largest_index = int(indices.max(initial=0))
    matrix.eliminate_zeros()
    return SparseRows(heads, matrix, np.array(lines), largest_index)


def joined(path: PathLike, blocks: Iterable[SparseRows]) -> SparseRows:
    parts = list(blocks)
    if not parts:
        raise ValueError(f"{path} has no rows.")
    matrix = sp.vstack([part.matrix for part in parts], format="csr")
    heads, lines = [own for part in parts for own in part.heads], np.concatenate([part.lines for part in parts])
    return SparseRows(heads, matrix, lines, max(part.largest_index for part in parts))


def format_pairs(matrix: sp.csr_array, form: str) -> Iterator[str]:
    """Each row's pairs, with a space after each."""
    for start, stop in zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True):
        pairs = zip(matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist(), strict=True)
        yield "".join([form % pair for pair in pairs])
