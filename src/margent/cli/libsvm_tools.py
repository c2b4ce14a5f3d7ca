"""margent-svm-train, -predict and -scale. Their flags are LIBSVM's, which no option parser takes (`-w-1 5`)."""

import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from margent.cli.messages import plain_errors, tell

_TRAIN_USAGE = """Usage: margent-svm-train [options] training_file [model_file]
  -s type     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
  -t kernel   0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
  -d degree   of the polynomial (3)
  -g gamma    (1 / number of features)
  -r coef0    of the polynomial and the sigmoid (0)
  -c cost     C (1)
  -n nu       (0.5)
  -p epsilon  of epsilon-SVR (0.1)
  -m size     MB of kernel values (100)
  -e tol      (0.001)
  -h 0|1      shrinking (1)
  -b 0|1      probabilities (0)
  -wi weight  multiplies C for the class with label i (1)
  -v n        cross-validate in n folds, and save no model
  -q          quiet"""
_PREDICT_USAGE = """Usage: margent-svm-predict [options] test_file model_file output_file
  -b 0|1      probabilities (0)
  -q          quiet"""
_SCALE_USAGE = """Usage: margent-svm-scale [options] data_file
  -l lower    limit of the features (-1)
  -u upper    limit of the features (1)
  -y low up   scale the targets too
  -s file     save the ranges
  -r file     restore the ranges"""

_TRAIN_FLAGS = {
    "s": "svm_type", "t": "kernel_type", "d": "degree", "g": "gamma", "r": "coef0", "c": "cost", "n": "nu",
    "p": "epsilon", "m": "cache_size", "e": "tolerance", "h": "shrinking", "b": "probability",
}  # fmt: skip


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError
    return float(text)


def _parse(
    usage: str, kinds: dict[str, tuple[Callable[[str], Any], ...]], files: range
) -> tuple[dict[str, Any], list[str]]:
    """Flags by name, and the files after them. `kinds` converts the values of each pattern of names."""
    words, flags = sys.argv[1:], {}
    if words == ["--help"]:
        print(usage)
        sys.exit(0)
    while words and words[0].startswith("-"):
        name = words.pop(0)[1:]
        kind = next((kind for pattern, kind in kinds.items() if re.fullmatch(pattern, name)), None)
        if kind is None:
            sys.exit(f"Unknown option: -{name}\n{usage}")
        try:
            values = [convert(words.pop(0)) for convert in kind]
        except (ValueError, IndexError):
            sys.exit(f"The option -{name} lacks a valid value.\n{usage}")
        flags[name] = values[0] if len(values) == 1 else tuple(values)
    if len(words) not in files:
        sys.exit(usage)
    return flags, words


def _speaker(flags: dict[str, Any]) -> Callable[[str], object]:
    return (lambda line: None) if "q" in flags else print


def _warn(message: str) -> None:
    tell(f"WARNING: {message}")


def train() -> None:
    flags, files = _parse(_TRAIN_USAGE, {"[stdhbv]": (int,), r"[grcnpme]|w[+-]?\d+": (_finite,), "q": ()}, range(1, 3))
    with plain_errors():
        from margent.formats.files import check_outputs
        from margent.workflows.libsvm import training
        from margent.workflows.libsvm.prediction import regression_figures
        from margent.workflows.libsvm.problem import Problem

        weights = {int(name[1:]): value for name, value in flags.items() if name[0] == "w"}
        given = {_TRAIN_FLAGS[name]: value for name, value in flags.items() if name in _TRAIN_FLAGS}
        options = training.TrainOptions(**given, weights=weights)
        if "v" not in flags:
            output = files[1] if len(files) > 1 else Path(files[0]).name + ".model"
            check_outputs([output], files[:1])
            training.train(Problem.read(files[0]), options, _speaker(flags), _warn).write(output)
            return
        if flags["v"] < 2:
            raise ValueError("n-fold cross validation needs n >= 2")
        problem = Problem.read(files[0])
        predictions = training.cross_validate(problem, options, flags["v"], _warn)
        if options.svm_type < 3:
            print(f"Cross Validation Accuracy = {100 * (predictions == problem.y).mean():g}%")
        else:
            error, correlation = regression_figures(problem.y, predictions)
            print(
                f"Cross Validation Mean squared error = {error:g}\n"
                f"Cross Validation Squared correlation coefficient = {correlation:g}"
            )


def predict() -> None:
    flags, (data, model_file, output) = _parse(_PREDICT_USAGE, {"b": (int,), "q": ()}, range(3, 4))
    with plain_errors():
        from margent.formats.files import check_outputs
        from margent.formats.libsvm_model import LibsvmModel
        from margent.workflows.libsvm.prediction import predict_file, regression_figures

        check_outputs([output], [data, model_file])
        model, say = LibsvmModel.read(model_file), _speaker(flags)
        truth, predictions = predict_file(model, data, output, bool(flags.get("b")), say)
        if model.svm_type.endswith("svr"):
            error, correlation = regression_figures(truth, predictions)
            say(
                f"Mean squared error = {error:g} (regression)\n"
                f"Squared correlation coefficient = {correlation:g} (regression)"
            )
        else:
            right = (truth == predictions).sum()
            say(f"Accuracy = {100 * right / truth.size:g}% ({right}/{truth.size}) (classification)")


def scale() -> None:
    flags, (data,) = _parse(_SCALE_USAGE, {"[lu]": (_finite,), "y": (_finite, _finite), "[sr]": (str,)}, range(1, 2))
    with plain_errors():
        from margent.formats.files import check_outputs
        from margent.workflows.libsvm.problem import Problem
        from margent.workflows.libsvm.scaling import find_ranges, restored_ranges, scaled_lines

        limits = flags.get("l", -1.0), flags.get("u", 1.0)
        if any(lower >= upper for lower, upper in (limits, flags.get("y", limits))):
            raise ValueError("each lower limit must be below its upper limit")
        if "r" in flags and "s" in flags:
            raise ValueError("-r and -s cannot be used together")
        check_outputs([flags.get("s")], [data])
        problem = Problem.read(data)
        ranges = find_ranges(problem, limits, flags.get("y"))
        if "r" in flags:
            ranges = restored_ranges(flags["r"], ranges, _warn)
        if "s" in flags:
            ranges.write(flags["s"])
        sys.stdout.writelines(scaled_lines(problem, ranges))
