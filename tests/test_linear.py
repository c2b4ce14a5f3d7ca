"""The linear machines, against a QP solver and LIBLINEAR."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dense, solve_qp, sparse_blobs, svc_measures
from sklearn.exceptions import ConvergenceWarning

from margent import SVC, SVR, LinearSVC, LinearSVR, l1_min_c

SHAPES = {
    "small": blobs(60, 3, 5),
    "tall": blobs(9000, 3, 12),
    "tall sparse": sparse_blobs(3000, 90, 0.1, 3),
    "few rows": blobs(90, 3, 700),
    "wide": sparse_blobs(600, 2500, 0.01, 4),
    "wide dense": blobs(500, 2, 450),
}
OPTIONS = [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]


def objective(model, X, y):
    scores, scaling = X @ model.coef_.T + model.intercept_, model.intercept_scaling
    w = np.append(model.coef_, model.intercept_ / scaling if scaling else 0)
    if model.multi_class == "crammer_singer" and len(model.classes_) > 2:
        own = y[:, None] == model.classes_
        return w @ w / 2 + model.C * ((scores + ~own).max(axis=1) - scores[own]).sum()
    if model.multi_class == "crammer_singer":
        return w @ w / 4 + model.C * np.maximum(1 - (2 * y - 1) * scores[:, 0], 0).sum()
    slack = np.maximum(1 - np.where(y[:, None] == model.classes_[-scores.shape[1] :], scores, -scores), 0)
    return (abs(w).sum() if model.penalty == "l1" else w @ w / 2) + model.C * (
        slack ** (1 + (model.loss != "hinge"))
    ).sum()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_objective_is_no_worse_than_liblinears(shape, options):
    X, y = SHAPES[shape]
    X = sp.csr_array(X) if shape in ("wide", "tall sparse") else X
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = sklearn.svm.LinearSVC(C=0.3, random_state=0, **options).fit(X, y)
    penalised, free = (LinearSVC(C=0.3, intercept_scaling=scaling, **options).fit(X, y) for scaling in (1, None))
    slack = 0.3 * 1e-4 * len(y)  # what `tol` allows the loss
    assert objective(free, X, y) <= objective(penalised, X, y) + slack
    assert objective(penalised, X, y) <= objective(theirs, X, y) + slack
    for model in (penalised, free):
        assert model.certificate_.kkt_violation <= model.tol
        assert model.certificate_.primal == pytest.approx(objective(model, X, y), rel=1e-9)
        assert 0 <= model.certificate_.gap < 0.01 * model.certificate_.primal


@pytest.mark.parametrize("seed", range(12))
def test_classifiers_match_a_qp_solver(seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(int(rng.integers(8, 80)), features=int(rng.integers(1, 20)), seed=seed)
    C, weights, signs, is_squared = 10 ** rng.uniform(-2, 2), rng.uniform(0.5, 2, len(y)), 2.0 * y - 1, seed % 2
    intercept = [{}, {"intercept_scaling": 3}, {"fit_intercept": False}][seed % 3]
    K = X @ X.T + intercept.get("intercept_scaling", 0) ** 2 + np.diag(is_squared / (2 * C * weights))
    box = signs * (np.inf if is_squared else C * weights)
    beta, best = solve_qp(K, signs, np.minimum(box, 0), np.maximum(box, 0), [] if intercept else [(1, 0)])
    model = LinearSVC(loss=["hinge", "squared_hinge"][is_squared], C=C, **intercept).fit(X, y, weights)
    assert model.certificate_.primal == pytest.approx(best, rel=1e-7)
    assert_allclose(model.coef_[0], beta @ X, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_regressors_match_a_qp_solver(seed):
    rng, (X, y) = np.random.default_rng(seed), blobs(40, seed=seed)
    y, C, epsilon, is_squared = X[:, 0] + y + 50, 10 ** rng.uniform(-1, 2), 0.2 * (seed // 2 % 2), seed % 2
    Q, is_up = np.tile(X @ X.T, (2, 2)) + np.eye(80) * is_squared / (2 * C), np.arange(80) < 40
    box = np.inf if is_squared else C
    best = solve_qp(
        Q, np.append(y - epsilon, y + epsilon) - 50, np.where(is_up, 0, -box), np.where(is_up, box, 0), [(1, 0)]
    )[1]
    model = LinearSVR(C=C, epsilon=epsilon, loss="squared_" * is_squared + "epsilon_insensitive").fit(X, y)
    loss = (np.maximum(abs(y - model.predict(X)) - epsilon, 0) ** (1 + is_squared)).sum()
    assert model.coef_ @ model.coef_ / 2 + C * loss == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("shape", ["small", "tall", "few rows", "wide"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_unscaled_columns_converge(shape, options):
    X, y = SHAPES[shape]
    X = X * 10 ** np.random.default_rng(0).uniform(-2, 3, X.shape[1])
    certificate = LinearSVC(**options).fit(X, y).certificate_
    assert certificate.converged
    assert certificate.gap < 1e-3 * (certificate.primal + len(y))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_threads_containers_and_offsets_change_nothing(shape, options):
    X, y = SHAPES[shape]
    model = LinearSVC(n_jobs=1, **options).fit(X, y)
    assert_array_equal(LinearSVC(n_jobs=3, **options).fit(sp.csr_array(X), y).coef_, model.coef_)
    assert_array_equal(LinearSVC(**options).fit(X + 2.0**20, y).coef_, model.coef_)


@pytest.mark.parametrize("scaling", [None, 1, 10])
def test_l1_min_c_is_where_coefficients_begin(scaling):
    X, y = blobs(90, 3)[0] + 1, np.arange(90) % 5 // 3
    least = l1_min_c(X, y, intercept_scaling=scaling)
    below, above = (
        LinearSVC(penalty="l1", C=least * factor, intercept_scaling=scaling).fit(X, y) for factor in (0.99, 1.01)
    )
    assert not below.coef_.any()
    assert above.coef_.any() or (scaling and above.intercept_.any())
    if scaling:
        assert least == pytest.approx(sklearn.svm.l1_min_c(X, y, intercept_scaling=scaling))


@pytest.mark.parametrize("data", [blobs(5000, 2, 10), sparse_blobs(2400, 900, 0.02, 3)])
def test_the_linear_kernel_gives_exact_duals_by_the_linear_route(data):
    X, y = data
    model = SVC(kernel="linear", C=3).fit(sp.csr_array(X), y)
    assert svc_measures(model, X, y)[:, 0].max() <= model.tol
    regressor = SVR(kernel="linear").fit(X, y + X[:, 0])
    assert_allclose(regressor.coef_, regressor.dual_coef_ @ dense(regressor.support_vectors_), atol=1e-8)
    assert regressor.certificate_.primal == pytest.approx(
        LinearSVR(epsilon=0.1).fit(X, y + X[:, 0]).certificate_.primal, rel=1e-3
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_limits_and_warm_starts(options):
    X, y = SHAPES["tall"]
    for limit in ({"max_iter": 1}, {"max_time": 1e-9}):
        with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
            assert not LinearSVC(**limit, **options).fit(X, y).certificate_.converged
    model = LinearSVC(warm_start=True, **options).fit(X, y)
    cold = model.n_iter_, model.certificate_.primal
    assert model.fit(X, y).n_iter_ <= cold[0]
    assert model.certificate_.primal == pytest.approx(cold[1], rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("rows", "features", "C"), [(30, 20, 1e5), (8, 20, 1e6), (700, 70, 1e6), (40, 200, 1e4)])
def test_a_huge_C_on_large_separable_columns_gives_the_hard_margin(loss, rows, features, C):
    X = 1000 * np.random.default_rng(rows).normal(size=(rows, features))
    y = X[:, 0] > 0
    model, widest = LinearSVC(loss=loss, C=C).fit(X, y), SVC(kernel="linear", C=np.inf).fit(X, y)
    assert_allclose(model.coef_, widest.coef_, atol=2e-3 * abs(widest.coef_).max())


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("rows", "features", "classes"), [(60, 20, 3), (5000, 10, 2), (300, 250, 2)])
def test_past_a_hard_margin_larger_columns_change_nothing(options, rows, features, classes):
    X = np.random.default_rng(3).normal(size=(rows, features))
    y = X[:, :classes].argmax(axis=1)
    large, huge = (size * LinearSVC(**options).fit(size * X, y).coef_ for size in (1e5, 1e7))
    assert_allclose(huge, large, atol=5e-3 * abs(large).max())


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize(("rows", "features", "size"), [(8, 20, 1e-5), (30, 45, 1), (30, 70, 1e-5)])
def test_a_huge_C_on_few_rows_gives_the_shortest_interpolant(loss, rows, features, size):
    rng = np.random.default_rng(0)
    X, y = 1000 * rng.normal(size=(rows, features)), size * rng.normal(size=rows)
    shortest = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(LinearSVR(loss=loss, C=1e5).fit(X, y).coef_, shortest, atol=1e-3 * abs(shortest).max())


@pytest.mark.parametrize("intercept", [{}, {"intercept_scaling": 2}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("is_squared", [False, True])
@pytest.mark.parametrize("rows", [80, 600])
def test_wide_rows_of_very_different_lengths(intercept, is_squared, rows):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(3, 1.2, (rows, 1)) / np.arange(1, 3001) ** 1.5
    X, y = sp.csr_array(rng.poisson(rates) + (rng.random(rates.shape) < 1e-3) * 1.0), np.arange(rows) % 3
    classifier = LinearSVC(loss="squared_" * is_squared + "hinge", **intercept).fit(X, y)
    regressor = LinearSVR(epsilon=0.3, loss="squared_" * is_squared + "epsilon_insensitive", **intercept).fit(X, y)
    excess = np.maximum(abs(y - regressor.predict(X)) - 0.3, 0) ** (1 + is_squared)
    w = np.append(regressor.coef_, regressor.intercept_ / intercept.get("intercept_scaling", np.inf))
    assert regressor.certificate_.primal == pytest.approx(w @ w / 2 + excess.sum())
    assert regressor.certificate_.gap < 1e-3 * regressor.certificate_.primal
    assert classifier.certificate_.primal == pytest.approx(objective(classifier, X, y))
    K = dense(X @ X.T) + intercept.get("intercept_scaling", 0) ** 2 + np.eye(rows) * is_squared / 2
    signs = np.where(y == 0, 1.0, -1.0)
    box = signs * (np.inf if is_squared else 1)
    best = solve_qp(K, signs, np.minimum(box, 0), np.maximum(box, 0), [] if intercept else [(1, 0)])[1]
    first = classifier.certificate_.machines[0]
    assert first.primal == pytest.approx(best, rel=1e-3 if rows > 500 else 1e-5)  # the reference can stop short
    assert first.gap < (1e-3 if rows > 500 else 1e-10) * first.primal
