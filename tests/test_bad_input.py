"""Bad input gets an error that names the cause."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from reference import blobs
from sklearn.exceptions import NotFittedError

from margent import SVC, LinearSVC, margins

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


def test_too_many_classes_for_pairs_are_refused():
    with pytest.raises(ValueError, match=r"3,500 classes.*multi_class='ovr'"):
        SVC().fit(np.arange(7000.0)[:, None], np.arange(7000) // 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [SVC, LinearSVC])
def test_a_frames_names_are_kept_and_checked(estimator):
    X, y = blobs(features=3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype({"a": "float32"})
    model = estimator().fit(frame, pd.Series(y))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert margins(model, frame, y).width == margins(estimator().fit(X, y), X, y).width
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])
    with pytest.raises(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_model_notices_a_missing_value_that_has_no_weight(value, container, classes):
    X, y = blobs(classes=classes)
    X[:, 1] = 0
    model = LinearSVC().fit(X, y)
    X[7, 1] = value
    for fitted in (model, copy(model).sparsify()):
        with pytest.raises(ValueError, match="NaN" if np.isnan(value) else "infinity"):
            fitted.predict(container(X))
