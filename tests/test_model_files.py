"""Saving, loading and exporting."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from commands import as_csv, people, run
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dense, kernel_matrix
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold

import margent
from margent import SVC, SVCCV, SVDD, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from margent.formats import files

MODELS = [
    SVC(class_weight={"k0": 2}),
    SVC(probability=True, kernel="poly", coef0=1),
    SVC(kernel="linear", multi_class="ovr", probability=True),
    SVC(C=np.inf, break_ties=True),
    SVC(kernel="precomputed", loss="squared_hinge"),
    NuSVC(kernel="sigmoid", gamma=0.01, nu=0.8),
    SVR(),
    SVR(epsilon=99),
    NuSVR(kernel="linear"),
    OneClassSVM(),
    SVDD(),
    SVDD(kernel="poly"),
    SVDD(kernel="linear"),
    LinearSVC(probability=True),
    LinearSVC(multi_class="crammer_singer", fit_intercept=False),
    LinearSVR(),
    SVCCV(cv=KFold(3)),
    SVRCV([1, 10], [0.1, "scale"]),
]
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")
FIXTURES = Path(__file__).parent / "fixtures"


def fitted(model, classes=3, container=np.asarray):
    (X, y), T = blobs(70, classes), blobs(50, classes, seed=1)[0]
    y = np.char.add("k", y.astype(str)).astype(object) if is_classifier(model) else X[:, 0] + y
    X, T = (
        (kernel_matrix(X, X), kernel_matrix(T, X))
        if getattr(model, "kernel", "") == "precomputed"
        else (container(X), container(T))
    )
    return clone(model).fit(X, y), T


def named(X):
    return pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("classes", "container"), [(2, sp.csr_array), (4, named)])
def test_round_trip(model, classes, container, folder):
    model, T = fitted(model, classes, container)
    margent.save(model, "model")
    for copy in (margent.load("model"), pickle.loads(pickle.dumps(model))):
        assert vars(copy).keys() >= {name for name in vars(model) if not name.startswith("_")}
        assert copy.certificate_ == model.certificate_
        for method in (name for name in METHODS if hasattr(model, name)):
            assert_array_equal(getattr(copy, method)(T), getattr(model, method)(T))
        for name in (name for name in ("dual_coef_", "coef_", "support_", "classes_") if hasattr(model, name)):
            assert_array_equal(dense(getattr(copy, name)), dense(getattr(model, name)))


def test_the_theory_works_on_a_loaded_model(folder):
    X, y = blobs()
    for model in (SVC(), LinearSVC()):
        margent.save(model.fit(X, y), "model")
        assert_allclose(margent.margins(margent.load("model"), X, y).alpha, margent.margins(model, X, y).alpha)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*.margent")), ids=lambda path: path.name)
def test_files_of_every_released_version_open(path):
    model, expected = margent.load(path), json.loads(path.with_suffix(".json").read_text())
    rows = expected.pop("rows")
    for method, values in expected.items():
        result = getattr(model, method)(rows).tolist()
        assert result == values if isinstance(values[0], str) else np.allclose(result, values, rtol=1e-9, atol=1e-12)


def test_code_is_not_saved(folder):
    with pytest.raises(ValueError, match="callable kernel"):
        margent.save(SVC(kernel=kernel_matrix).fit(*blobs()), "model")
    assert not list(folder.iterdir())


def rewrite(change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile("model") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["model.json"])
    change(index, members)
    with zipfile.ZipFile("changed", "w", compression) as archive:
        for name, data in (members | {"model.json": json.dumps(index)}).items():
            archive.writestr(name, data)


def test_newer_oversized_and_truncated_files_are_refused(folder):
    margent.save(fitted(SVC())[0], "model")
    for change, compression, cause in (
        (lambda index, _: index.update(version=2), zipfile.ZIP_STORED, "newer"),
        (lambda _, members: members.update({"0.npy": bytes(10**7)}), zipfile.ZIP_DEFLATED, "compressed"),
        (
            lambda _, members: members.update(
                {"0.npy": members["0.npy"].replace(b"(3, 5), }" + b" " * 9, b"(3000000000, 5), }")}
            ),
            zipfile.ZIP_STORED,
            "size",
        ),
    ):
        rewrite(change, compression)
        with pytest.raises(ValueError, match=cause):
            margent.load("changed")
    whole = Path("model").read_bytes()
    for size in range(0, len(whole), 97):
        Path("changed").write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            margent.load("changed")


@pytest.mark.parametrize("model", [SVC(probability=True), SVDD(kernel="linear"), LinearSVC()], ids=repr)
def test_an_inconsistent_file_is_refused_or_harmless(model, folder):
    model, T = fitted(model, container=sp.csr_array)
    margent.save(model, "model")
    rng, refusals = np.random.default_rng(0), 0

    def spoil(index, members):
        names = [name for name in members if name.endswith("npy")]
        first, second = rng.choice(names, 2)
        if rng.random() < 0.3:
            members[first], members[second] = members[second], members[first]
        elif rng.random() < 0.5:
            members[first] = members[first][:-4] + rng.bytes(4)
        else:
            index["model"][rng.choice(list(index["model"]))] = [None, -1, 10**12, "x", [], {}, True, 2.5][
                rng.integers(8)
            ]

    for _ in range(250):
        rewrite(spoil)
        try:
            assert len(margent.load("changed").predict(T)) == 50
        except ValueError:
            refusals += 1
    assert refusals > 100


def test_a_failed_write_leaves_the_earlier_file_whole(folder, monkeypatch):
    margent.save(fitted(SVC())[0], "model")
    before = Path("model").read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        margent.save(fitted(SVR())[0], "model")
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


def test_a_kill_during_a_write_leaves_the_earlier_file_whole(folder):
    Path("model").write_text("earlier")
    script = (
        "import os; from margent.formats.files import replacing\n"
        "with replacing('model') as draft: open(draft, 'wb', 0).write(b'half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert Path("model").read_text() == "earlier"


def in_onnxruntime(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    kinds = {"tensor(float)": np.float32, "tensor(double)": float, "tensor(string)": object}
    feed = {own.name: np.asarray(inputs[own.name], kinds[own.type]) for own in session.get_inputs()}
    return dict(zip((own.name for own in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("classes", [2, 4])
def test_onnx_gives_the_same_answers(model, classes, folder):
    model, T = fitted(model, classes)
    T = T.astype(np.float32)
    margent.export(model, "model.onnx", "onnx")
    outputs, expected = in_onnxruntime("model.onnx", {"X": T}), model.predict(T)
    (assert_array_equal if is_classifier(model) else assert_allclose)(outputs["prediction"], expected)
    if hasattr(model, "predict_proba"):
        assert_allclose(outputs["probabilities"], model.predict_proba(T), atol=1e-9)


@pytest.mark.parametrize("target", ["kind", "pay"])
def test_onnx_includes_the_preprocessing(target, folder):
    Path("data.csv").write_text(as_csv(people()).replace("height,age", "value1,constant0"), "utf-8")
    run("fit", "data.csv", "--target", target, "--ignore", {"kind": "pay", "pay": "kind"}[target], "-o", "model")
    run("export", "model", "--format", "onnx")
    frame = pd.read_csv("data.csv").replace("Köln", "Lima")
    ours, theirs = (
        margent.load("model").predict(frame),
        in_onnxruntime("model.onnx", {name: frame[[name]] for name in frame})["prediction"],
    )
    assert_array_equal(theirs, ours) if target == "kind" else assert_allclose(theirs, ours, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "format", "cause"),
    [
        (SVR(kernel="laplacian"), "onnx", "laplacian"),
        (SVR(kernel="laplacian"), "libsvm", "laplacian"),
        (SVR(kernel=kernel_matrix), "onnx", "callable"),
        (SVC(), "libsvm", "labels that are not integers"),
        (SVDD(), "libsvm", "SVDD"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(model, format, cause, folder):
    with pytest.raises(ValueError, match=cause):
        margent.export(fitted(model)[0], "out", format)
    assert not list(folder.iterdir())
