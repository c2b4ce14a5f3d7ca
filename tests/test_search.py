"""SVCCV and SVRCV against GridSearchCV."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, kernel_matrix
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from margent import SVC, SVCCV, SVR, SVRCV, plot, risk_bounds

GRID = {"C": [10, 0.1, 1], "gamma": [0.05, "scale"]}


def both(X, y, cv=3, scoring=None, fit=None, **params):
    ours = SVCCV(GRID["C"], GRID["gamma"], cv=cv, scoring=scoring, **params).fit(X, y, **fit or {})
    return ours, GridSearchCV(SVC(**params), GRID, cv=cv, scoring=scoring).fit(X, y, **fit or {})


def assert_same_results(ours, theirs, atol=1e-9):
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_:
        if key.endswith("test_score") and not key.startswith("rank"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=atol)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0), "class_weight": "balanced"},
        {"cv": TimeSeriesSplit(3), "multi_class": "ovr"},
        {"scoring": "f1_macro", "loss": "squared_hinge", "break_ties": True},
        {"scoring": "neg_log_loss", "probability": True},
        {"scoring": lambda model, X, y: model.score(X, y) - model.support_.size / 1000},
        {"cv": GroupKFold(3), "fit": {"groups": np.arange(150) // 7}, "kernel": "poly", "coef0": 1},
        {"fit": {"sample_weight": np.arange(150) % 3 * 1.5}},
    ],
    ids=str,
)
def test_an_explicit_grid_gives_what_gridsearchcv_gives(options, classes):
    X, y = blobs(150, classes)
    X[::9] = X[1::9]  # equal rows, in different folds and classes
    ours, theirs = both(X, y, **options)
    # Calibration solves its folds loosely, so rounding can choose between tied steps there.
    assert_same_results(ours, theirs, atol=1e-4 if "probability" in options else 1e-6)
    assert ours.best_params_ == theirs.best_params_
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.parametrize(
    ("data", "scoring"), [(blobs(1500, 3, 200), None), (blobs(6000, 2, 4), "roc_auc"), (blobs(1200, 2, 150), "roc_auc")]
)
def test_larger_searches_agree_to_the_tolerance_on_any_threads(data, scoring):
    ours, theirs = both(*data, scoring=scoring)
    assert_same_results(ours, theirs, atol=0.0021)
    alone = SVCCV(GRID["C"], GRID["gamma"], cv=3, scoring=scoring, n_jobs=1).fit(*data)
    assert_array_equal(alone.cv_results_["mean_test_score"], ours.cv_results_["mean_test_score"])


def test_a_class_that_a_fold_lacks():
    X, y = blobs(90, 3)
    order = y.argsort(kind="stable")
    assert_same_results(*both(X[order], y[order], cv=KFold(3)))


def test_other_kinds_of_input():
    X, y = blobs(120, 3)
    expected = SVCCV([1, 10], [1.0]).fit(X, y).cv_results_["mean_test_score"]
    for rows, kernel in (
        (sp.csr_array(X), "rbf"),
        (pd.DataFrame(X, columns=list("abc")), "rbf"),
        (kernel_matrix(X, X), "precomputed"),
        (X, kernel_matrix),
    ):
        for scoring in (None, lambda model, X, y: model.score(X, y)):
            search = SVCCV([1, 10], [1.0], kernel=kernel, scoring=scoring).fit(rows, y)
            assert_allclose(search.cv_results_["mean_test_score"], expected)
            assert search.score(rows, y) > 0.6


@pytest.mark.parametrize(("rows", "atol"), [(120, 1e-8), (2500, 1e-3)])
def test_regression_grid(rows, atol):
    X = blobs(rows)[0]
    y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.2 * np.random.default_rng(0).normal(size=rows)
    options = {"cv": 3, "scoring": "neg_mean_absolute_error"}
    ours = SVRCV([0.1, 1, 10], [0.1, 1], [0.01, 0.3], **options).fit(X, y)
    grid = {"C": [0.1, 1, 10], "gamma": [0.1, 1], "epsilon": [0.01, 0.3]}
    assert_same_results(ours, GridSearchCV(SVR(), grid, **options).fit(X, y), atol)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_without_a_grid_it_needs_no_advice(unit, kernel):
    (X, y), (T, truth) = make_moons(700, noise=0.2, random_state=0), make_moons(2000, noise=0.2, random_state=1)
    assert SVCCV(kernel=kernel, coef0=1).fit(X * unit, y).score(T * unit, truth) > (
        0.85 if kernel == "linear" else 0.955
    )


def test_the_range_extends_to_a_far_optimum():
    X = np.random.default_rng(0).uniform(size=(2400, 2))
    y = (X * 8).astype(int).sum(axis=1) % 2
    search = SVCCV().fit(X[:1800], y[:1800])
    assert search.score(X[1800:], y[1800:]) > 0.85
    assert np.isnan(search.cv_results_["mean_test_score"]).any()  # hopeless cells were dropped
    assert search.best_score_ == np.nanmax(search.cv_results_["mean_test_score"])
    values = 1e6 * np.sin(30 * X[:, 0]) + 5e7
    assert SVRCV().fit(X[:500], values[:500]).score(X[500:], values[500:]) > 0.99


def test_ties_go_to_the_smoother_model():
    search = SVCCV().fit(*blobs(100, spread=30))
    perfect = [
        own
        for own, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
        if score == 1
    ]
    assert search.best_params_ == min(perfect, key=lambda own: (own["gamma"], own["C"]))


def test_default_folds_cope_with_tiny_classes_and_keep_groups_whole():
    X, y = blobs(40)
    y[:3] = 2, 3, 3
    assert_array_equal(SVCCV().fit(X, y).classes_, [0, 1, 2, 3])
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    X, y = rng.normal(size=(60, 4))[groups] + 0.01 * rng.normal(size=(300, 4)), rng.integers(2, size=60)[groups]
    assert SVCCV().fit(X, y, groups=groups).best_score_ < 0.8 < SVCCV().fit(X, y).best_score_


def test_max_time_keeps_the_best_so_far_and_says_so(capsys):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = SVCCV(max_time=1e-9, verbose=True).fit(*blobs(300))
    assert search.timed_out_
    assert search.certificate_.converged
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("criterion", "figure"), [("span", "span"), ("vc", "risk_bound"), ("radius_margin", "radius_margin")]
)
def test_criteria_are_the_risk_bounds(criterion, figure):
    X, y = blobs(120, 3)
    search = SVCCV([0.3, 3], [0.1, 1], criterion=criterion, loss="squared_hinge").fit(X, y)
    for params, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
        bounds = risk_bounds(SVC(loss="squared_hinge", **params).fit(X, y), X, y)
        assert -score == pytest.approx(np.mean([getattr(own, figure) for own in bounds.values()]))
    assert SVCCV(criterion=criterion).fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize(
    "params", [{"Cs": []}, {"Cs": [-1]}, {"gammas": ["big"]}, {"criterion": "aic"}, {"scoring": ["f1"]}], ids=str
)
def test_bad_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SVCCV(**params).fit(*blobs())


def test_the_map_shows_every_cell():
    search = SVCCV([1, 10, 100], [0.1, 1]).fit(*blobs())
    image = plot.search_map(search, ax=matplotlib.figure.Figure().subplots()).images[0]
    assert_allclose(image.get_array().ravel(), search.cv_results_["mean_test_score"])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_copies_of_a_row_do_not_flatter_the_search(container):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 5)).repeat(3, axis=0), rng.integers(2, size=150).repeat(3)
    assert SVCCV().fit(container(X), y).best_score_ < 0.7


@pytest.mark.parametrize("levels", [(2, 2), (4, 4, 4), (60,)])
def test_repeats_of_coarse_rows_are_all_there_is_to_learn(levels):
    X = np.random.default_rng(0).integers(levels, size=(900, len(levels)))
    assert SVCCV([100], [2]).fit(X, X.sum(axis=1) % 2).best_score_ == 1


def test_a_rare_class_among_copies_is_in_every_fold():
    X, y = blobs(60)[0].repeat(5, axis=0), np.isin(np.arange(300), [4, 53, 101, 202, 299])
    assert np.isfinite(SVCCV([1], [1], scoring="roc_auc").fit(X, y).best_score_)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_a_scorer_gets_a_rare_class_in_every_fold(scoring):
    search = SVCCV([1], [0.1], scoring=scoring, probability=True).fit(blobs(120)[0], np.arange(120) < 3)
    assert search.n_splits_ == 3 and np.isfinite(search.best_score_)


def test_a_fold_of_weightless_rows_is_named():
    with pytest.raises(ValueError, match="that have weight"):
        SVCCV([1], [0.1], cv=3).fit(*blobs(120), np.arange(120) > 55)
