"""Opening what users give, and writing without ever leaving half a file."""

import io
import lzma
import os
import secrets
import shutil
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeGuard

from charset_normalizer import from_bytes
from xopen import xopen

PathLike = str | os.PathLike[str]

LONGEST_LINE = 2**24  # characters
MOST_CLASSES = 1000  # among the labels of any file
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_BLOCK = 2**16


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


@contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that may be compressed."""
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"{path} is not a regular file.")
    try:
        with xopen(os.fspath(path), "rb", threads=0) as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None


def encoding_of(path: PathLike) -> str:
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    padded = telling + b"\0" * (len(telling) % 2 and b"\0" in telling)
    guesses = from_bytes(padded, cp_isolation=_ENCODINGS, threshold=1.0)
    guess = next((own for own in guesses if own.encoding == "utf_8" and b"\0" not in telling), guesses.best())
    if guess is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return "utf-8-sig" if guess.encoding in ("ascii", "utf_8") else guess.encoding


def lines_of(path: PathLike, encoding: str) -> Generator[str, None, None]:
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding)
        try:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{path}, line {number}: a line may have at most {LONGEST_LINE:,} characters.")
                yield line
        except UnicodeError as error:
            raise ValueError(f"{path} mixes text encodings: {error}") from None


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input or each other."""
    taken = [Path(path) for path in inputs if path is not None]
    for output in (Path(path) for path in outputs if path is not None):
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise ValueError(
                f"Cannot write {output}: " + ("it is a folder." if output.is_dir() else "its folder does not exist.")
            )
        if output.is_file() or not output.exists():
            for other in taken:
                if output.resolve() == other.resolve() or (
                    output.exists() and other.exists() and output.samefile(other)
                ):
                    raise ValueError(f"Will not write {output}: this command also uses that file as {other}.")
            taken.append(output)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once the block has succeeded."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe has no old contents to protect
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    with replacing(path) as draft, draft.open(mode, **options) as file:
        yield file
