"""Seeded problems with many features, on which each of the linear solvers gets its turn."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import dense

from margent import SVC, SVR, LinearSVC, LinearSVR
from margent.solver.linear import solve


def wide_problem(seed):
    """Counts or pixels in any unit, some with rows or columns of very different sizes, and with idle rows."""
    rng = np.random.default_rng(seed)
    rows, features, classes = int(rng.choice([60, 520, 700])), int(rng.choice([210, 450, 2500])), rng.integers(2, 5)
    y = np.arange(rows) % classes
    if rng.random() < 0.5:
        rates = 30 / np.arange(1, features + 1) * rng.lognormal(0, 0.4, (classes, features))[y]
        X = sp.csr_array(rng.poisson(rates * rng.lognormal(0, rng.choice([0, 1]), (rows, 1))) * 1.0)
    else:
        X = rng.random((rows, 12)) @ rng.random((12, features)) + rng.normal(size=(rows, features)) + 0.1 * y[:, None]
        X *= 10 ** rng.uniform(-1, 1, features) if rng.random() < 0.3 else 1
    intercept = [{}, {"intercept_scaling": 3}, {"fit_intercept": False}][rng.integers(3)]
    return X * 10 ** rng.uniform(-2, 2), y, rng.choice([0, 0.5, 1, 1, 4], rows), intercept


@pytest.mark.parametrize("seed", range(12))
def test_the_l1_penalty_meets_its_optimality_conditions(seed):
    X, y, weights, intercept = wide_problem(seed)
    model = LinearSVC(penalty="l1", **intercept).fit(X, y == 1, weights)
    signs = np.where(y == 1, 1, -1)
    beta = 2 * weights * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    w, pull = model.coef_[0], X.T @ beta
    if "intercept_scaling" in intercept:
        w, pull = np.append(w, model.intercept_), np.append(pull, 3 * beta.sum())
    elif not intercept:
        assert abs(beta.sum()) <= 2e-4
    assert abs(pull).max() <= 1 + 1e-3
    assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_duality_gap_is_small_however_hard_the_margin(seed):
    X, y, weights, intercept = wide_problem(seed)
    model = [LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(multi_class="crammer_singer"), LinearSVR()][seed % 4]
    certificate = model.set_params(**intercept).fit(X, y, weights).certificate_
    assert certificate.converged
    assert certificate.gap <= 5e-3 * certificate.primal + 1e-8 * weights.sum()


@pytest.mark.parametrize("passes", [0.5, 12.5, 40, np.inf])
@pytest.mark.parametrize("features", [450, 2500])
def test_it_does_not_matter_where_coordinate_descent_hands_over(monkeypatch, features, passes):
    rng = np.random.default_rng(0)
    X = rng.poisson(30 / np.arange(1, features + 1) * rng.lognormal(0, 1, (600, 1))) * 1.0
    y = np.arange(600) % 2
    expected = SVC(kernel="precomputed", tol=1e-8).fit(X @ X.T, y).decision_function(X @ X.T)
    monkeypatch.setattr(solve, "_passes_worth_trying", lambda problem: passes)
    assert_allclose(LinearSVC(loss="hinge").fit(sp.csr_array(X), y).decision_function(X), expected, atol=5e-3)


@pytest.mark.parametrize("rows", [4, 600])
@pytest.mark.parametrize(("size", "C"), [(1, 1e-9), (1e-6, 1), (1e-4, 1e-3)])
def test_where_w_is_negligible_the_intercept_is_the_best_constant(rows, size, C):
    X, y = size * np.random.default_rng(0).normal(size=(rows, 500)), np.arange(rows) % 4
    assert LinearSVC(C=C).fit(X, y == 0).intercept_ == pytest.approx(-0.5, abs=1e-3)
    assert LinearSVC(C=C, penalty="l1").fit(X, y == 0).intercept_ == pytest.approx(-0.5, abs=1e-3)
    assert LinearSVC(C=C, loss="hinge").fit(X, y == 0).intercept_ == pytest.approx(-1, abs=1e-3)
    joint = LinearSVC(C=C, multi_class="crammer_singer").fit(X, y.clip(1))
    assert joint.certificate_.primal == pytest.approx(C * rows, rel=1e-3)
    regressor = LinearSVR(C=C, loss="squared_epsilon_insensitive").fit(X, y**2)
    assert regressor.intercept_ == pytest.approx(3.5, abs=1e-3)


@pytest.mark.parametrize("seed", range(16))
def test_no_scale_of_the_rows_or_of_C_passes_for_convergence(seed):
    """Neither the kernel solver, nor another intercept, nor a longer or shorter w does better."""
    (X, y, weights, _), rng = wide_problem(seed), np.random.default_rng([seed, 1])
    X, C, kind = X[:, : rng.choice([5, 60, 2500])] * 10 ** rng.uniform(-5, 1), 10 ** rng.uniform(-9, 3), seed % 5
    options = [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}, {}][kind]
    y, is_joint = y if kind > 2 else 1 * (y == 1), kind == 3 and y.max() > 1
    model = (LinearSVR if kind == 4 else LinearSVC)(C=C, **options).fit(X, y, weights)

    def objective(w, b):
        scores, own = (X @ w.T + b).reshape(y.size, -1), y[:, None] == np.arange(y.max() + 1)
        if is_joint:
            losses = (scores + ~own).max(axis=1) - scores[own]
        else:
            losses = abs(y - scores[:, 0]) if kind == 4 else np.maximum(1 - (2 * y - 1) * scores[:, 0], 0)
        penalty = abs(w).sum() if kind == 2 else (w**2).sum() / (4 if kind == 3 and not is_joint else 2)
        return penalty + C * weights @ losses ** (1 + (kind in (0, 2)))

    w, b = model.coef_, model.intercept_
    rivals = [(w * factor, b) for factor in (0, 0.9, 0.99, 1.01, 1.1, 2)]
    rivals += [(w, b + size * rng.normal(size=b.size)) for size in np.repeat([0.01, 0.1, 1], 5)]
    if kind in (0, 1, 4):
        peer = SVR(epsilon=0) if kind == 4 else SVC(loss=model.loss)
        with warnings.catch_warnings(action="ignore"):  # converged or not, it is a rival
            peer.set_params(kernel="precomputed", C=C, max_iter=200_000).fit(dense(X @ X.T), y, weights)
        rivals.append((dense(peer.dual_coef_) @ X[peer.support_], peer.intercept_))
    assert objective(w, b) <= 1.005 * min(objective(*rival) for rival in rivals) + 1e-8 * C * weights.sum()


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"multi_class": "crammer_singer"}], ids=str)
def test_one_pass_over_short_rows_is_not_convergence(options):
    rng, y = np.random.default_rng(0), np.arange(6000) % 3
    X = (rng.normal(size=(6000, 410)) + 2 * rng.normal(size=(3, 410))[y]) / 50
    certificate = LinearSVC(C=5e-3, tol=1e-2, fit_intercept=False, **options).fit(X, y).certificate_
    assert certificate.gap < 2e-3 * certificate.primal


def test_a_row_that_overflows_is_not_ignored():
    X = np.random.default_rng(0).normal(size=(600, 500))
    X[3, 3] = 1e200
    with pytest.raises(ValueError, match="overflows"):
        LinearSVC().fit(X, X[:, 0] > 0)


def test_a_warm_start_at_which_no_row_falls_short():
    y = np.arange(5000) % 2
    X = sp.hstack([sp.csr_array(2.0 * y[:, None] - 1), sp.random(5000, 500, 0.01, random_state=0)], format="csr")
    warm = LinearSVC(penalty="l1", warm_start=True).fit(X, y).fit(10 * X, y)
    assert_allclose(warm.coef_, 0.1 * np.eye(1, 501), atol=1e-5)


def test_a_barely_penalised_intercept_moves_at_a_tiny_C():
    X, y = np.random.default_rng(0).normal(size=(1000, 3)), np.arange(1000) % 10 > 0
    assert LinearSVC(penalty="l1", C=1e-8, intercept_scaling=1e6).fit(X, y).intercept_ == pytest.approx(0.75, abs=1e-3)


def test_huge_targets_need_no_limit_on_the_steps():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 1000)), 1e7 * rng.normal(size=200)
    model = LinearSVR(max_iter=-1, loss="squared_epsilon_insensitive", fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, X.T @ np.linalg.solve(X @ X.T + np.eye(200) / 2, y), atol=1e-3)
