"""Damaged tables end in a result or in one line. `run` lets any other exception through."""

from pathlib import Path

import numpy as np
import pytest
from commands import as_csv, as_libsvm, people, run
from reference import blobs

from margent.formats.libsvm_data import parse_blocks

PIECES = [*(bytes([byte]) for byte in b'\n\r\t ,;|":#.-e0\x00\xff'), b"", b"1e999", b"nan", b"1e300", b"9" * 30]
FILES = {
    "data.csv": (as_csv(people(30)), ("--target", "kind")),
    "data.txt": (as_libsvm(*blobs(30)), ()),
}


def damaged(content, rng):
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(content) if rng.random() < 0.7 else 40)
        content = content[:at] + PIECES[rng.integers(len(PIECES))] + content[at + rng.choice([0, 1, 1, 9]) :]
    return content[: rng.integers(len(content))] if rng.random() < 0.1 else content


def succeeds(*words):
    outcome = run(*words, fails=None)
    assert Path("out").exists() != outcome.has_failed
    assert not outcome.has_failed or outcome.err.strip()
    Path("out").unlink(missing_ok=True)
    return not outcome.has_failed


@pytest.mark.parametrize("name", FILES)
def test_damaged_tables(name, folder, rounds=60):
    (text, options), rng, outcomes = FILES[name], np.random.default_rng(0), set()
    fit = "fit", name, *options, "-C", 1, "--gamma", 0.5
    Path(name).write_bytes(text.encode())
    run(*fit, "-o", "model")
    for _ in range(rounds):
        Path(name).write_bytes(damaged(text.encode(), rng))
        outcomes |= {succeeds(*fit, "-o", "out"), succeeds("predict", "model", name, "-o", "out")}
    assert outcomes == {True, False}


def test_libsvm_pairs_mean_what_python_reads_in_them():
    rng, outcomes = np.random.default_rng(0), set()
    pieces = ["1", "07", "23", "9007199254740993", ".", "+", "-", "e", "E", "x", "inf", "nan", ",", ":", '"', "_"]
    for _ in range(1500):
        value = "".join(rng.choice(pieces, rng.integers(1, 5)))
        try:
            expected = float(value.replace("_", "?"))
        except ValueError:
            expected = np.nan
        lines = [(1, "1 2:3\t"), (2, f"-1 1:1\t 5:{value}\r\n")]
        if np.isfinite(expected):
            assert next(parse_blocks("data", lines, 1)).matrix[1, 5] == expected
        else:
            with pytest.raises(ValueError, match="data, line 2"):
                next(parse_blocks("data", lines, 1))
        outcomes.add(np.isfinite(expected))
    assert len(outcomes) == 2


@pytest.mark.parametrize("pair", ["0x1:1", "-1:1", "1.0:1", "1e1:1", ":1", "1:", "1", "1 :1", "1: 1", "4294967297:1"])
def test_libsvm_indices_are_plain_whole_numbers(pair):
    with pytest.raises(ValueError, match="data, line 7"):
        next(parse_blocks("data", [(7, f"1 {pair}")], 1))
