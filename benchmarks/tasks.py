"""Look for slow corners beyond fit and predict: files, commands, searches, bounds and maps, beside their usual peers.

python benchmarks/tasks.py [PATTERN]

margent's commands run inside this process, so that the interpreter's start-up does not count.
"""

import contextlib
import logging
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import rasterio
import sklearn.svm
from maps import write
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics import classification_report
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sweep import best_time, blobs, values, words

import margent
from margent.cli import libsvm_tools
from margent.workflows.libsvm.problem import Problem

GRID = {"C": [1, 10, 100], "gamma": [0.01, 0.1]}


def write_csv(path, rows, features):
    X, y = blobs(rows, features)
    pd.DataFrame(X.round(5)).add_prefix("x").assign(kind=np.array(["yes", "no"])[y]).to_csv(path, index=False)


def write_libsvm(path, data):
    X, y = data
    dump_svmlight_file(X.round(5) if isinstance(X, np.ndarray) else X, y, path, zero_based=False)


def peer_pipeline(path):
    X = pd.read_csv(path)
    y = X.pop("kind")
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2)
    model = make_pipeline(StandardScaler(), sklearn.svm.SVC(C=1, gamma=0.05))
    classification_report(y_test, model.fit(X_train, y_train).predict(X_test))
    joblib.dump(model.fit(X, y), "theirs")


def fit_command(rows, features):
    write_csv("train.csv", rows, features)
    return (
        lambda: margent.save(margent.fit_table("train.csv", "kind", C=1, gamma=0.05).model, "ours"),
        partial(peer_pipeline, "train.csv"),
    )


def predict_command(rows, features, evaluates=False):
    for fit in fit_command(200, features):
        fit()
    write_csv("new.csv", rows, features)

    def theirs():
        X = pd.read_csv("new.csv")
        y, predictions = X.pop("kind"), joblib.load("theirs").predict(X)
        classification_report(y, predictions) if evaluates else pd.Series(predictions).to_csv("out", index=False)

    if evaluates:
        return partial(margent.evaluate_table, "ours", "new.csv"), theirs
    return partial(margent.predict_table, "ours", "new.csv", "out"), theirs


def read_libsvm(data):
    write_libsvm("data", data())
    return partial(Problem.read, "data"), partial(load_svmlight_file, "data")


def libsvm_tool(tool, data):
    write_libsvm("data", data())
    arguments = {
        "train": ["-q", "data", "model"],
        "predict": ["-q", "data", "model", "out"],
        "scale": ["-l", "0", "data"],
    }
    if tool == "predict":
        subprocess.run(["svm-train", *arguments["train"]], check=True)

    def ours():
        sys.argv[1:] = arguments[tool]
        with open("printed", "w") as file, contextlib.redirect_stdout(file):
            getattr(libsvm_tools, tool)()

    def theirs():
        with open("printed", "w") as file:
            subprocess.run([f"svm-{tool}", *arguments[tool]], stdout=file, stderr=subprocess.DEVNULL, check=True)

    return ours, theirs


def saving(data, loads):
    ours, theirs = (module.SVC().fit(*data()) for module in (margent, sklearn.svm))
    saves = partial(margent.save, ours, "ours"), partial(joblib.dump, theirs, "theirs")
    for save in saves:
        save()
    return (partial(margent.load, "ours"), partial(joblib.load, "theirs")) if loads else saves


def search(name, data):
    ours = getattr(margent, f"{name}CV")(GRID["C"], GRID["gamma"], **({"epsilons": [0.1]} if name == "SVR" else {}))
    theirs = GridSearchCV(getattr(sklearn.svm, name)(), GRID, n_jobs=-1 if len(data()[1]) > 200 else 1)
    return partial(ours.fit, *data()), partial(theirs.fit, *data())


def theory(function, data):
    """No peer has margins or bounds. Any that did would need at least the training rows' scores."""
    ours, theirs = (module.SVC().fit(*data()) for module in (margent, sklearn.svm))
    return partial(function, ours, *data()), partial(theirs.decision_function, data()[0])


def mapping(side):
    X, y = blobs(50 * 50, 6, 4, 8)
    cube, labels = X.T.reshape(6, 50, 50).astype("float32"), (1 + y.reshape(1, 50, 50)).astype("uint8")
    for path, patch, size in (("patch.tif", cube, 50), ("labels.tif", labels, 50), ("scene.tif", cube, side)):
        write(path, patch, size)
    ours = margent.map_scene("patch.tif", "labels.tif", "map.tif", C=1, gamma=0.1).model
    model = make_pipeline(StandardScaler(), sklearn.svm.SVC(gamma=0.1)).fit(X, y)

    def theirs():
        with rasterio.open("scene.tif") as scene:
            classes = model.predict(scene.read().reshape(6, -1).T).reshape(scene.shape).astype("uint8")
            profile = scene.profile | {"count": 1, "dtype": "uint8", "compress": "deflate"}
        with rasterio.open("map.tif", "w", **profile) as out:
            out.write(classes, 1)

    return partial(margent.predict_scene, ours, "scene.tif", "map.tif"), theirs


SMALL, MEDIUM, WORDS = partial(blobs, 150, 4, 3), partial(blobs, 5000, 20), partial(words, 3000, 2)
TEXTS = {"150 rows": SMALL, "5,000 rows": MEDIUM, "words": WORDS, "500 features": partial(blobs, 1000, 500)}
MODELS = {"150 rows": SMALL, "500 features": partial(blobs, 3000, 500), "100 classes": partial(blobs, 3000, 20, 100)}
TASKS = {
    **{f"fit, {n:,} x {d:,}": partial(fit_command, n, d) for n, d in ((150, 4), (10_000, 20), (500, 2000))},
    **{f"predict, {n:,} x {d:,}": partial(predict_command, n, d) for n, d in ((50, 4), (10**6, 4), (500, 2000))},
    **{f"evaluate, {n:,} x {d:,}": partial(predict_command, n, d, True) for n, d in ((50, 4), (100_000, 20))},
    **{f"read LIBSVM text, {name}": partial(read_libsvm, data) for name, data in TEXTS.items()},
    **{
        f"svm-{tool}, {name}": partial(libsvm_tool, tool, data)
        for tool in ("train", "predict", "scale")
        for name, data in TEXTS.items()
    },
    **{
        f"{verb}, {name}": partial(saving, data, verb == "load")
        for verb in ("save", "load")
        for name, data in MODELS.items()
    },
    **{f"SVCCV, {rows:,} rows": partial(search, "SVC", partial(blobs, rows)) for rows in (50, 3000)},
    **{f"SVRCV, {rows:,} rows": partial(search, "SVR", partial(values, rows)) for rows in (50, 3000)},
    **{
        f"{function.__name__}, {name}": partial(theory, function, data)
        for function in (margent.margins, margent.risk_bounds)
        for name, data in (("150 rows", SMALL), ("5,000 rows", MEDIUM))
    },
    **{f"map, {side} x {side}": partial(mapping, side) for side in (50, 500)},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Task | margent, s | Peer, s | Speed |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for title, prepare in TASKS.items():
            if re.search(pattern, title):
                contenders = prepare()
                for contender in contenders:
                    contender()
                ours, theirs = map(best_time, contenders)
                print(f"| {title} | {ours:.2g} | {theirs:.2g} | {theirs / ours:.1f}x |", flush=True)
