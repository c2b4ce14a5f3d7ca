"""Bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from reference import blobs
from sklearn.exceptions import NotFittedError

from margent import SVC

X, Y = blobs(20)


def spoiled(value):
    rows = X.copy()
    rows[3, 1] = value
    return rows


@pytest.mark.parametrize(
    "params",
    [
        {"C": 0},
        {"C": np.nan},
        {"C": "1"},
        {"gamma": -1},
        {"gamma": "big"},
        {"kernel": "gauss"},
        {"degree": 2.5},
        {"coef0": np.inf},
        {"tol": 0},
        {"cache_size": 0},
        {"max_iter": -2},
        {"max_time": 0},
        {"n_jobs": 0},
        {"multi_class": "all"},
        {"class_weight": {0: -1}},
        {"class_weight": "even"},
    ],
    ids=str,
)
def test_bad_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SVC(**params).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((spoiled(np.nan), Y), "NaN"),
        ((sp.csr_array(spoiled(np.inf)), Y), "infinity"),
        ((spoiled(1e200), Y), "overflow"),
        ((X, Y * 0), "1 class"),
        ((X, Y[1:]), "inconsistent numbers"),
        ((X, X[:, 0]), "continuous"),
        ((X, np.where(Y, 1, np.nan)), "NaN"),
        ((X, ["a", "b", None, "a"] * 5), "missing label"),
        ((X, pd.Series(["a", "b", None, "a"] * 5, dtype="string")), "missing label"),
        ((X, np.array(["a", 1] * 10, object)), "mixes text and numbers"),
        ((X, Y, Y), "same class"),
        ((X, Y, 0 * Y), "weights"),
        ((X, Y, Y[1:]), "sample_weight"),
        ((X, Y, np.where(Y, 1, np.nan)), "NaN"),
        ((X, Y, np.full(20, 1e308)), "weights"),
    ],
)
def test_bad_data_leaves_the_estimator_unfitted(arguments, cause):
    model = SVC()
    with pytest.raises(ValueError, match=cause):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_kernel_overflow():
    with pytest.raises(ValueError, match="poly kernel overflows"):
        SVC(kernel="poly", degree=201, gamma=100).fit(X, Y)
    with pytest.raises(ValueError, match="poly kernel overflows"):
        SVC(kernel="poly").fit(X, Y).predict(X * 1e200)


@pytest.mark.parametrize(("kernel", "cause"), [(lambda a, b: a, "shape"), (lambda a, b: a @ b.T * np.nan, "NaN")])
def test_bad_kernel_functions(kernel, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(kernel=kernel).fit(X, Y)


def test_sparse_indices_out_of_range():
    rows = sp.csr_array(X)
    rows.indices[-1] = 10**6
    with pytest.raises(ValueError, match="ind"):
        SVC().fit(rows, Y)
