"""The nu machines, regression and novelty detection, against a QP solver and scikit-learn."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import DEFINITE_KERNELS, blobs, kernel_matrix, kernel_of, solve_qp
from sklearn.exceptions import ConvergenceWarning

import margent
from margent import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM

NAMES = ["NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def problem(name, rows, seed=0):
    X, y = blobs(rows, seed=seed, spread=2.5)
    return X, np.sin(X[:, 0]) + y + 0.2 * np.random.default_rng(seed).normal(size=rows) if name.endswith("R") else y


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def coefficients(model, rows):
    beta = np.zeros(rows)
    beta[model.support_] = model.dual_coef_[0]
    return beta


def random_case(name, seed):
    rng = np.random.default_rng(seed)
    X, y = problem(name, int(rng.integers(10, 80)), seed)
    options = {"kernel": DEFINITE_KERNELS[seed % 4], "coef0": 1.0, "gamma": 0.4}
    K = kernel_matrix(X, X, options["kernel"], 0.4, 3, 1.0)
    return X, y, rng.uniform(0.5, 2, len(y)), options, K, rng


@pytest.mark.parametrize("seed", range(12))
def test_nusvc_matches_a_qp_solver(seed):
    X, y, weights, options, K, _ = random_case("NuSVC", seed)
    nu, signs = 0.65, 2.0 * y - 1
    half, box = nu * weights.sum() / 2, weights * signs
    _, best = solve_qp(K, 0 * box, np.minimum(box, 0), np.maximum(box, 0), [(y == 1, half), (y == 0, -half)])
    model = NuSVC(nu=nu, **options).fit(X, y, weights)
    beta = coefficients(model, len(y))
    C = abs(beta).sum() / (2 * half)
    assert beta @ K @ beta / 2 / C**2 == pytest.approx(-best, rel=1e-6)
    equivalent = SVC(C=C, **options).fit(X, y, weights)
    assert model.certificate_.dual == pytest.approx(equivalent.certificate_.dual, rel=1e-7)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_regression_matches_a_qp_solver(name, seed):
    X, y, weights, options, K, rng = random_case(name, seed)
    C, is_up = 10 ** rng.uniform(-1, 2), np.arange(2 * len(y)) < len(y)
    box, half = np.tile(C * weights, 2), 0.4 * C * weights.sum() / 2
    epsilon, sums = (0.1, [(1, 0)]) if name == "SVR" else (0, [(is_up, half), (~is_up, -half)])
    _, best = solve_qp(np.tile(K, (2, 2)), np.append(y - epsilon, y + epsilon), -box * ~is_up, box * is_up, sums)
    model = (SVR(C=C, **options) if name == "SVR" else NuSVR(C=C, nu=0.4, **options)).fit(X, y, weights)
    beta = coefficients(model, len(y))
    assert beta @ y - epsilon * abs(beta).sum() - beta @ K @ beta / 2 == pytest.approx(best, rel=1e-7)
    assert_allclose([model.certificate_.primal, model.certificate_.dual], best, rtol=1e-7)
    if name == "SVR":
        loss = C * weights @ np.maximum(abs(y - model.predict(X)) - epsilon, 0)
        assert beta @ K @ beta / 2 + loss == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_novelty_matches_a_qp_solver(seed):
    X, _, weights, options, K, rng = random_case("OneClassSVM", seed)
    nu = rng.uniform(0.01, 0.9)
    total = nu * weights.sum()
    beta = coefficients(OneClassSVM(nu=nu, **options).fit(X, sample_weight=weights), len(X))
    assert -beta @ K @ beta / 2 == pytest.approx(solve_qp(K, 0 * beta, 0, weights, [(1, total)])[1], abs=1e-7, rel=1e-9)

    ball = SVDD(nu=nu, **options).fit(X, sample_weight=weights)
    beta, best = coefficients(ball, len(X)), solve_qp(2 * K, K.diagonal(), 0, weights / total, [(1, 1)])[1]
    distances = K.diagonal() - 2 * K @ beta + beta @ K @ beta
    assert_allclose(ball.score_samples(X), -distances, atol=1e-8)
    assert ball.radius_**2 + weights / total @ np.maximum(distances - ball.radius_**2, 0) == pytest.approx(
        best, rel=1e-7
    )
    assert_array_equal(ball.predict(X) == 1, ball.decision_function(X) >= 0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [70, 2000])
def test_same_model_as_scikit_learn(name, rows):
    X, y = problem(name, rows)
    ours, theirs = (getattr(module, name)(tol=1e-6).fit(X, y) for module in (margent, sklearn.svm))
    assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-3)
    assert ours.dual_coef_.shape == (1, ours.n_support_.sum())
    assert type(ours.n_iter_) is type(theirs.n_iter_)
    defaults = type(theirs)().get_params()
    assert {key: value for key, value in defaults.items() if key != "probability"}.items() <= type(
        ours
    )().get_params().items()


@pytest.mark.parametrize("name", [*NAMES, "SVDD"])
def test_kernels_containers_weights_and_warm_starts(name):
    X, y = problem(name, 900)
    make, counts = getattr(margent, name), np.arange(900) % 3
    model = make(gamma=1.0, tol=1e-7, warm_start=True).fit(X, y, counts)
    expected, cold_steps = scores(model, X), np.sum(model.n_iter_)
    assert counts[model.support_].all()
    for kernel, rows in (("rbf", sp.csr_array(X)), ("precomputed", kernel_matrix(X, X)), (kernel_matrix, X)):
        assert_allclose(
            scores(make(kernel=kernel, gamma=1.0, tol=1e-7).fit(rows, y, counts), rows), expected, atol=1e-5
        )
    repeated = make(gamma=1.0, tol=1e-7).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(scores(repeated, X), expected, atol=1e-9)
    assert np.sum(model.fit(X, y, counts).n_iter_) < cold_steps / 3


def test_the_largest_feasible_nu_is_named_and_works():
    X, y = blobs(70)[0], np.arange(70) < 10
    with pytest.raises(ValueError, match=r"largest feasible nu is 0\.285714") as refusal:
        NuSVC(nu=0.3).fit(X, y)
    assert NuSVC(nu=float(str(refusal.value).split()[-1][:-1])).fit(X, y).certificate_.converged


@pytest.mark.parametrize("rows", [100, 3000])
def test_a_nu_that_leaves_no_margin_is_named(rows):
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match=r"nu=0\.02 leaves no margin"):
        model = NuSVC(nu=0.02, kernel="linear").fit(*blobs(rows, spread=0.5))
    assert not model.certificate_.converged
    assert not model.coef_.any()


@pytest.mark.parametrize("rows", [40, 1500])
def test_tolerances_follow_the_problems_scale(rows):
    X, y = problem("SVR", rows)
    plain, tiny = SVR().fit(X, y), SVR(C=1e-8, epsilon=1e-9).fit(X, 1e-8 * y)
    assert_allclose(tiny.predict(X) * 1e8, plain.predict(X), atol=0.02)
    assert_allclose(SVR().fit(X, y + 1e9).predict(X) - 1e9, plain.predict(X), atol=0.01)
    smallest = OneClassSVM(nu=1e-9).fit(X)
    assert (smallest.score_samples(X) > 0.998 * smallest.offset_).all()
    X, y = blobs(rows, spread=12)
    assert_allclose(
        NuSVC(nu=1e-9).fit(X, y).decision_function(X), SVC(C=np.inf).fit(X, y).decision_function(X), atol=0.01
    )


def test_the_ends_of_the_ranges():
    X, y = problem("SVR", 30)
    flat = SVR(epsilon=50).fit(X, y)
    assert flat.support_.size == 0
    assert_allclose(flat.predict(X), (y.max() + y.min()) / 2)
    assert_allclose(NuSVR().fit(X, np.full(30, 7.0)).predict(X), 7)
    assert NuSVR(nu=1).fit(X, y).certificate_.converged
    for detector in (OneClassSVM, SVDD):
        assert detector(nu=1).fit(X).support_.size == 30
        assert (detector(nu=1e-3).fit(X).predict(X) == 1).all()
        for kernel in DEFINITE_KERNELS:
            assert detector(kernel=kernel).fit(np.full((9, 2), 0.3)).decision_function([[0.3, 0.3]]) == 0


def test_svr_with_infinite_C():
    X, y = problem("SVR", 30)
    assert abs(SVR(C=np.inf, gamma=1).fit(X, y).predict(X) - y).max() == pytest.approx(0.1)
    for rows in (30, 2000):
        with pytest.raises(ValueError, match="finite C"):
            SVR(C=np.inf, kernel="linear").fit(*problem("SVR", rows))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_linear_ball_is_the_plain_smallest_ball(container):
    X = np.array([[0, 0], [6, 8], [3, 3], [1, 5.0]]) + 1e8
    ball = SVDD(kernel="linear", nu=1e-3).fit(container(X))
    assert ball.radius_ == pytest.approx(5)
    assert_allclose(ball.decision_function(container(X)), [0, 0, 24, 20], atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("C", [1, 1e4, 1e8])
def test_ill_conditioned_problems_of_real_size_finish(kernel, C):
    X, y = blobs(4000, features=5)
    X = X * [1, 30, 0.01, 5, 0.1] + [0, 100, 0, 20, 1]
    model = SVC(kernel=kernel, C=C).fit(X, y)
    beta, margins = coefficients(model, 4000), (2 * y - 1) * model.decision_function(X)
    assert margins[abs(beta) < C].min() > 1 - 2e-3
    assert margins[beta != 0].max() < 1 + 2e-3
    if kernel == "poly":
        assert_allclose(
            kernel_of(model, X[:50], X) @ beta + model.intercept_, model.decision_function(X[:50]), atol=1e-3
        )


def test_beyond_float64_the_warning_says_so():
    X, y = blobs(3000, features=4)
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match="float64"):
        assert not SVC(kernel="poly", C=1e16).fit(X, y).certificate_.converged


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize(
    ("C", "seed"), [(1e6, 0), (1e7, 1), (3e7, 2), (1e8, 0), (1e8, 3), (1e9, 0), (1e10, 0), (1e12, 0)]
)
def test_convergence_is_claimed_only_where_float64_can_tell(kernel, C, seed):
    X, y = blobs(1600, features=4, seed=seed)
    X, y = X[y.argsort()] * [1, 30, 0.01, 5], np.sort(y)  # sorted classes make the running sums large
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = SVC(kernel=kernel, C=C, degree=2, gamma=0.01).fit(X, y)
    rows, signs, beta = X.astype(np.longdouble), 2 * y - 1, np.zeros(y.size, np.longdouble)
    beta[model.support_] = model.dual_coef_[0]
    gradient = signs - (rows @ rows.T if kernel == "linear" else (0.01 * (rows @ rows.T)) ** 2) @ beta
    violation = gradient[beta < np.maximum(signs * C, 0)].max() - gradient[beta > np.minimum(signs * C, 0)].min()
    assert bool(caught) != model.certificate_.converged
    assert model.certificate_.converged or (C > 1e6 and "float64" in str(caught[0].message))
    assert violation <= 2 * model.tol or not model.certificate_.converged


@pytest.mark.filterwarnings("ignore:.*float64")
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_linear_kernels_normal_survives_a_huge_C(container):
    X, y = blobs(4000, features=5)
    X, y = 30 * X[y.argsort()], np.sort(y)
    huge, large = (SVC(kernel="linear", C=C).fit(container(X), y) for C in (1e8, 1e2))
    assert_allclose(huge.decision_function(X), large.decision_function(X), atol=0.02)


def test_a_plane_through_centred_rows_is_found_in_few_steps():
    """The origin is among the rows, so w is zero, and float32's errors are all the slope that is left."""
    X = np.random.default_rng(0).gamma(2, size=(2500, 10))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = OneClassSVM(kernel="linear", nu=0.2).fit(X)
    assert_allclose(model.coef_, 0, atol=1e-9)
    assert model.n_iter_ < 50_000
