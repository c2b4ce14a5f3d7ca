"""Seeded problems with many features, on which each of the linear solvers gets its turn."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from margent import SVC, LinearSVC, LinearSVR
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
