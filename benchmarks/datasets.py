"""Load a benchmark case as (X, y, X_test, y_test), scaled as the case says."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))  # Debian: dataset-fashion-mnist
SCALERS = {"minmax": lambda: MinMaxScaler((-1, 1)), "standard": StandardScaler, "tfidf": TfidfTransformer}


def _idx(name, header):
    return np.frombuffer(gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)


def _matrix(arrays, key):
    if key in arrays:
        return arrays[key]
    indices, indptr = (arrays[f"{key}_{part}"].astype(np.int32) for part in ("indices", "indptr"))
    return sp.csr_matrix((arrays[f"{key}_data"], indices, indptr), shape=tuple(arrays[f"{key}_shape"]))


def _split(folder, name):
    """The published split where there is one, else a seeded 80/20 split."""
    if name == "fashion_mnist":
        return [
            array
            for part in ("train", "t10k")
            for array in (_idx(f"{part}-images-idx3", 16).reshape(-1, 784), _idx(f"{part}-labels-idx1", 8))
        ]
    arrays = dict(np.load(folder / f"{name}.npz"))
    if "cube" in arrays:
        labelled = arrays["labels"] > 0
        arrays.update(X=arrays["cube"][labelled], y=arrays["labels"][labelled])
    X, y = _matrix(arrays, "X"), arrays["y"]
    if "y_test" in arrays:
        return X, y, _matrix(arrays, "X_test"), arrays["y_test"]
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
    return X[train], y[train], X[test], y[test]


def load(folder, case):
    X, y, X_test, y_test = _split(folder, case["data"])
    X, y, X_test = X[: case.get("rows")].astype(float), y[: case.get("rows")], X_test.astype(float)
    if sp.issparse(X) and not case.get("sparse"):
        X, X_test = X.toarray(), X_test.toarray()
    if "scale" in case:
        scaler = SCALERS[case["scale"]]().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if "SVR" in case["model"]:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    return X, y, X_test, y_test
