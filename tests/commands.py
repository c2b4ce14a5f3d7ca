"""Run the commands in this process, and make the tables that they read."""

import contextlib
import csv
import io
import json
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np

from margent.cli import libsvm_tools
from margent.cli.app import app

PROGRAMS = {"svm-train": libsvm_tools.train, "svm-predict": libsvm_tools.predict, "svm-scale": libsvm_tools.scale}


class Outcome(NamedTuple):
    out: str
    err: str
    has_failed: bool

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


def run(*words, fails=False):
    """With `fails=None`, either end is allowed."""
    out, err, program, code = io.StringIO(), io.StringIO(), PROGRAMS.get(words[0]), 0
    argv = list(map(str, words if program else ("margent", *words)))
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            (program or app)()
        except SystemExit as end:
            code = end.code
    message = err.getvalue() + (code if isinstance(code, str) else "")
    assert fails in (None, bool(code)), message
    return Outcome(out.getvalue(), message, bool(code))


def people(count=150, seed=0):
    """A header and rows with an identifier, a constant, a category, gaps, a class and a value."""
    rng, rows = np.random.default_rng(seed), [["id", "height", "age", "town", "planet", "kind", "pay"]]
    for number in range(count):
        height, age, town = rng.normal(1.7, 0.1), rng.integers(20, 70), rng.choice(["Köln", "São Paulo", "Oslo"])
        kind = "+1" if height + 0.1 * (town == "Oslo") > 1.75 else "007" if age > 45 else "-1"
        pay = 1e4 * height + 100 * age + 900 * (town == "Oslo")
        rows.append(
            [
                str(900 + 3 * number),
                f"{height:.2f}",
                "" if number % 17 == 5 else str(age),
                town,
                "Earth",
                kind,
                f"{pay:.1f}",
            ]
        )
    return rows


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_libsvm(X, y):
    return "".join(
        f"{label:.10g} " + " ".join(f"{k}:{value:.8g}" for k, value in enumerate(row, 1) if value) + "\n"
        for row, label in zip(X, y, strict=True)
    )
