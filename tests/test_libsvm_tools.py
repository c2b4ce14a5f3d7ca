"""LIBSVM's tools and files, against the real ones where they are installed."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sklearn.svm
from commands import as_csv, as_libsvm, run
from numpy.testing import assert_allclose
from reference import blobs, kernel_matrix

import margent

needs_tools = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's tools")
CASES = [
    (2, "-c 4 -w-1 3"),
    (2, "-b 1 -t 1 -r 1 -d 2"),
    (4, "-b 1"),
    (4, "-s 1 -n 0.6 -h 0"),
    (3, "-t 0"),
    (3, "-t 3 -g 0.01"),
    (3, "-t 4 -b 1"),
    (2, "-s 2 -n 0.2"),
    (0, "-s 3 -p 0.05 -b 1"),
    (0, "-s 4 -t 4"),
]


def real(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def write_data(classes, flags=""):
    (X, y), (T, truth) = blobs(120, classes or 2), blobs(80, classes or 2, seed=1)
    for name, rows, labels in (("train", X, y), ("test", T, truth)):
        labels = np.array([-1, 1, 7, 3])[labels] if classes else rows[:, 0] + labels
        lines = as_libsvm(kernel_matrix(rows, X) if "-t 4" in flags else rows, labels).splitlines(keepends=True)
        Path(name).write_text(
            "".join(line.replace(" ", f" 0:{k} " if "-t 4" in flags else " ", 1) for k, line in enumerate(lines, 1))
        )


def numbers(path):
    return np.array(
        [line.split() for line in Path(path).read_text().splitlines() if not line.startswith("label")], float
    )


@needs_tools
@pytest.mark.parametrize(("classes", "flags"), CASES)
def test_models_pass_both_ways(classes, flags, folder):
    write_data(classes, flags)
    training, asks = [*flags.split(), "-e", "1e-7", "train"], ["-b", "1"] * ("-b" in flags)
    logs = run("svm-train", *training, "ours").out, real("svm-train", *training, "theirs")
    for model in ("ours", "theirs"):
        printed = run("svm-predict", *asks, "test", model, "a").out, real("svm-predict", *asks, "test", model, "b")
        assert printed[0] == printed[1]
        assert_allclose(numbers("a"), numbers("b"), atol=3e-3 if asks and classes else 1e-7)
        assert Path("a").read_text().split("\n")[0][:20] == Path("b").read_text().split("\n")[0][:20] or not classes
        real("svm-predict", "test", model, f"{model}.out")
    assert_allclose(numbers("ours.out"), numbers("theirs.out"), atol=1e-4)
    ours, theirs = (re.findall(r"obj = (\S+), rho = (\S+)\nnSV = (\d+), nBSV = (\d+)", log) for log in logs)
    assert_allclose(np.array(ours[-1], float), np.array(theirs[-1], float), rtol=1e-4, atol=1e-4)


def test_one_class_probabilities_pass_both_ways(folder):
    svmutil = pytest.importorskip("libsvm.svmutil")
    write_data(2)
    run("svm-train", "-s", 2, "-b", 1, "-e", 1e-9, "train", "ours")
    svmutil.svm_save_model("theirs", svmutil.svm_train(*svmutil.svm_read_problem("train"), "-s 2 -b 1 -e 1e-9 -q"))
    for model in ("ours", "theirs"):
        labels, _, chances = svmutil.svm_predict(
            *svmutil.svm_read_problem("test"), svmutil.svm_load_model(model), "-b 1 -q"
        )
        run("svm-predict", "-b", 1, "test", model, f"{model}.out")
        assert_allclose(numbers(f"{model}.out"), np.c_[labels, chances])
    assert_allclose(numbers("ours.out"), numbers("theirs.out"), atol=0.11)


@needs_tools
@pytest.mark.parametrize("flags", ["", "-l 0 -u 2", "-y -3 5"])
def test_scaling_is_identical(flags, folder):
    write_data(0)
    assert run("svm-scale", *flags.split(), "-s", "ours", "train").out == real(
        "svm-scale", *flags.split(), "-s", "theirs", "train"
    )
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert run("svm-scale", "-r", "theirs", "test").out == real("svm-scale", "-r", "ours", "test")


def test_result_lines_and_the_default_model_name(folder):
    write_data(2)
    assert re.fullmatch(r"Cross Validation Accuracy = [\d.]+%\n", run("svm-train", "-v", 5, "train").out)
    assert "Cross Validation Mean squared error = " in run("svm-train", "-s", 3, "-v", 5, "train").out
    assert run("svm-train", "-q", folder / "train").out == ""
    right = round(80 * sklearn.svm.SVC(gamma="auto").fit(*blobs(120)).score(*blobs(80, seed=1)))
    assert (
        run("svm-predict", "test", "train.model", "out").out
        == f"Accuracy = {right / 0.8:g}% ({right}/80) (classification)\n"
    )
    Path("one").write_text("5 1:1\n5 1:2\n")
    run("svm-train", "one")
    assert "100%" in run("svm-predict", "one", "one.model", "out").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("svm-train", "-c", "x", "train"), "-c lacks a valid value"),
        (("svm-train", "-c", 0, "train"), "C <= 0"),
        (("svm-train", "-s", 1, "-n", 1, "-z", "train"), "Unknown option"),
        (("svm-train", "-t", 4, "train"), "0:serial"),
        (("svm-train", "train", "train"), "Will not write"),
        (("svm-predict", "-b", 1, "test", "model", "out"), "does not support probability"),
        (("svm-predict", "test", "train", "out"), "no place in a LIBSVM model"),
        (("svm-scale", "-r", "train", "test"), "not a range file"),
    ],
    ids=str,
)
def test_mistakes_are_named(words, cause, folder):
    write_data(3)
    run("svm-train", "train", "model")
    assert cause in run(*words, fails=True).err


@pytest.mark.parametrize("spoiled", ["model", "test"])
def test_damaged_files_never_crash_the_parsers(spoiled, folder):
    write_data(3)
    run("svm-train", "-b", 1, "train", "model")
    rng, words, refusals = np.random.default_rng(0), re.split(r"([ :\n])", Path(spoiled).read_text()), 0
    for _ in range(200):
        changed = list(words)
        changed[rng.integers(90)] = rng.choice(["", "-1", "0", "9" * 12, "nan", "1e999", "x", "\n", ":", "1.5", "\0"])
        Path(spoiled).write_text("".join(changed))
        try:
            run("svm-predict", "-b", 1, "test", "model", "out", fails=True)
            refusals += 1
        except AssertionError:  # it was harmless
            assert len(numbers("out")) >= 79
    assert refusals > 80


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (margent.SVC(probability=True), 2),
        (margent.NuSVC(kernel="poly", nu=0.8), 4),
        (margent.LinearSVC(), 2),
        (margent.LinearSVR(), 2),
        (margent.OneClassSVM(), 2),
    ],
    ids=repr,
)
def test_exported_estimators(model, classes, folder):
    write_data(classes)
    (X, y), T = blobs(120, classes), blobs(80, classes, seed=1)[0]
    margent.export(model.fit(X, y), "model", "libsvm")
    asks = hasattr(model, "predict_proba")
    (real if shutil.which("svm-predict") else run)("svm-predict", "-b", str(int(asks)), "test", "model", "out")
    assert_allclose(numbers("out"), np.c_[model.predict(T), model.predict_proba(T) if asks else T[:, :0]], atol=1e-5)


def test_an_exported_table_model_comes_with_its_ranges(folder):
    X = blobs(100)[0] * [1, 100, 0.01] + 3
    y = 500 + 40 * X[:, 0] + X[:, 1]
    Path("data.csv").write_text(as_csv([[*"abcy"], *np.c_[X, y].tolist()]))
    Path("data").write_text(as_libsvm(X, y))
    run("fit", "data.csv", "--target", "y", "-o", "model")
    run("export", "model", "--format", "libsvm")
    Path("scaled").write_text(run("svm-scale", "-r", "model.libsvm.range", "data").out)
    run("svm-predict", "scaled", "model.libsvm", "out")
    assert_allclose(
        numbers("out").ravel(),
        [float(row["prediction"]) for row in run("predict", "model", "data.csv").rows],
        rtol=1e-4,
    )
