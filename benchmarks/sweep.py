"""Look for slow corners: margent beside the faster of scikit-learn and oneDAL, on made-up data of many shapes.

python benchmarks/sweep.py [PATTERN]
"""

import logging
import re
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn.svm
import sklearnex.svm
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV

import margent


def blobs(rows, features=20, classes=2, spread=3.0):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    y[:classes] = np.arange(classes)
    return rng.normal(size=(rows, features)) + rng.normal(size=(classes, features))[y] * spread / (
        2 * features
    ) ** 0.5, y


def changed(data, X=lambda X: X, rows=slice(None)):
    return X(data[0][rows]), data[1][rows]


def values(rows, features=8):
    X = blobs(rows, features)[0]
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.2 * np.random.default_rng(1).normal(size=rows)


def words(rows, classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    columns = (rng.zipf(1.2, (rows, 80)) + 7 * y[:, None] * (rng.random((rows, 80)) < 0.1)) % 200_000
    X = sp.csr_matrix((np.full(columns.size, 0.05), columns.ravel(), 80 * np.arange(rows + 1)), shape=(rows, 200_000))
    X.sum_duplicates()
    return X, y


def counts(rows, classes):
    """Raw word counts, in texts of very different lengths."""
    X, y = words(rows, classes)
    return sp.csr_matrix(X.multiply(20 * np.random.default_rng(1).zipf(2, (rows, 1)))), y


def rare(rows):
    X, y = blobs(rows, 10)
    return changed((X, y), rows=(y == 0) | (np.arange(rows) % 1000 < 2))


MEDIUM = lambda: blobs(6000)  # noqa: E731
CASES = {
    **{f"{rows} rows": ("SVC", {}, lambda rows=rows: blobs(rows)) for rows in (50, 200, 500, 1000)},
    "1,000,000 rows": ("SVC", {}, lambda: blobs(1_000_000, 4, spread=14)),
    "2 features": ("SVC", {}, lambda: blobs(10_000, 2)),
    "5,000 features": ("SVC", {}, lambda: blobs(1500, 5000)),
    "5,000 features, 100 rows": ("SVC", {}, lambda: blobs(100, 5000)),
    "wide sparse": ("SVC", {}, lambda: words(4000, 2)),
    "100 classes": ("SVC", {}, lambda: blobs(3000, 20, 100, 6)),
    "1:1000": ("SVC", {"class_weight": "balanced"}, lambda: rare(60_000)),
    "sorted": ("SVC", {}, lambda: changed(MEDIUM(), rows=MEDIUM()[0][:, 0].argsort())),
    "duplicates": ("SVC", {}, lambda: changed(blobs(300), rows=np.arange(10_000) % 300)),
    "noise": ("SVC", {"C": 10}, lambda: blobs(6000, spread=0)),
    **{
        f"{key}={value:g}": ("SVC", {key: value}, MEDIUM)
        for key, value in (("gamma", 1e-6), ("gamma", 100), ("C", 1e-4), ("C", 1e5))
    },
    **{kernel: ("SVC", {"kernel": kernel}, MEDIUM) for kernel in ("linear", "poly", "sigmoid")},
    "laplacian": ("SVC", {"kernel": "laplacian", "gamma": 0.05}, MEDIUM),
    "callable": ("SVC", {"kernel": partial(rbf_kernel, gamma=0.05)}, lambda: blobs(3000)),
    "C=10000, noise": ("SVC", {"C": 1e4}, lambda: blobs(1500, 4, spread=0)),
    "sigmoid, 300 rows": ("SVC", {"kernel": "sigmoid"}, lambda: blobs(300)),
    "text labels, 150 rows": ("SVC", {}, lambda: (blobs(150)[0], pd.Series(blobs(150)[1]).map("class {}".format))),
    "linear, 300 rows": ("SVC", {"kernel": "linear"}, lambda: blobs(300)),
    "linear, wide sparse": ("SVC", {"kernel": "linear"}, lambda: words(4000, 2)),
    "precomputed": ("SVC", {"kernel": "precomputed"}, lambda: changed(blobs(4000), lambda X: np.exp(X @ X.T / 40))),
    "float32": ("SVC", {}, lambda: changed(MEDIUM(), np.float32)),
    "Fortran": ("SVC", {}, lambda: changed(MEDIUM(), np.asfortranarray)),
    "DataFrame, 150 rows": ("SVC", {}, lambda: changed(blobs(150), lambda X: pd.DataFrame(X).add_prefix("x"))),
    "sparse, 150 rows": ("SVC", {}, lambda: words(150, 2)),
    **{
        f"probabilities, {rows}": ("SVC", {"probability": True}, lambda rows=rows: blobs(rows, 20, 4))
        for rows in (60, 3000)
    },
    **{
        f"{name}, {rows}": (name, {}, lambda rows=rows, name=name: (values if name.endswith("R") else blobs)(rows))
        for name in ("NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
        for rows in (50, 500, 500_000 if name.startswith("Linear") else 6000)
    },
    **{
        f"LinearSVC {next(iter(params.values()), '')}, {shape}": ("LinearSVC", params, data)
        for params in ({}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"})
        for shape, data in (
            ("tall", lambda: blobs(20_000, 30, 4)),
            ("words", lambda: words(10_000, 4)),
            ("counts", lambda: counts(3000, 2)),
            ("square", lambda: blobs(1500, 1000)),
            ("small", lambda: blobs(150, 4, 3)),
            ("2,000 rows", lambda: blobs(2000, 50)),
            ("few rows", lambda: blobs(100, 2000)),
            ("few words", lambda: words(200, 2)),
            ("20 classes", lambda: blobs(1000, 30, 20, 6)),
        )
    },
}


def best_time(action, *args):
    times = []
    while len(times) < 20 and sum(times) < 0.3:
        start = time.perf_counter()
        action(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def timings(module, name, params, X, y):
    """Fit, predict 2,000 rows, score them, and predict one. Infinite for a peer that cannot."""
    try:
        if params.get("kernel") == "laplacian" and module is not margent:
            params = {"kernel": partial(laplacian_kernel, gamma=params["gamma"])}
        model = getattr(module, name)(**params)
        model.fit(X, y) if module is margent or len(y) <= 1000 else None
        fit, predict = best_time(model.fit, X, y), model.predict_proba if params.get("probability") else model.predict
        calls = (predict, X[:2000]), (getattr(model, "decision_function", predict), X[:2000]), (predict, X[:1])
        for method, rows in calls:
            method(rows)
        return np.array([fit, *(best_time(*call) for call in calls)])
    except (AttributeError, ValueError, RuntimeError):
        if module is margent:
            raise
        return np.full(4, np.inf)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Case | Fit, s | Fit | Predict | Scores | One row |\n|---|--:|--:|--:|--:|--:|")
    for title, (name, params, data) in CASES.items():
        if re.search(pattern, title):
            X, y = data()
            ours, *peers = (timings(module, name, params, X, y) for module in (margent, sklearn.svm, sklearnex.svm))
            print(
                f"| {title} | {ours[0]:.2g} | "
                + " | ".join(f"{ratio:.1f}x" for ratio in np.min(peers, axis=0) / ours)
                + " |",
                flush=True,
            )
    if re.search(pattern, "GridSearchCV"):
        searches = (
            GridSearchCV(module.SVC(), {"C": [1, 10], "gamma": [0.02, 0.1]}, n_jobs=-1)
            for module in (margent, sklearn.svm)
        )
        ours, theirs = (best_time(search.fit(*MEDIUM()).fit, *MEDIUM()) for search in searches)
        print(f"| in GridSearchCV(n_jobs=-1) | {ours:.2g} | {theirs / ours:.1f}x | | | |")
