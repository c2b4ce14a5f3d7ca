"""Names and values as people type them, and as messages show them."""

import unicodedata
from collections.abc import Sequence
from typing import Any


def folded(name: str) -> str:
    """A column's name without its case, stray spaces, and the `#` that NumPy puts before the first."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removeprefix("# ")


def spelling(value: str) -> str:
    """What two spellings of one value share. One letter, alone or repeated, is often a code in which case matters."""
    value = value.strip('"')
    return value if len(set(value.casefold())) == 1 else folded(value).removesuffix(".")


def listed(names: Sequence[Any], most: int = 12) -> str:
    shown = ", ".join(repr(name) if len(str(name)) < 60 else repr(str(name)[:57] + "...") for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
