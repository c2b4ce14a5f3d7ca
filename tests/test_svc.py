"""SVC: the right answer, in scikit-learn's layout."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import DEFINITE_KERNELS, KERNELS, blobs, kernel_matrix, kernel_of, solve_qp, sparse_blobs, svc_measures
from sklearn.multiclass import OneVsRestClassifier

from margent import SVC


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_attributes_match_scikit_learn(kernel, classes):
    X, y = blobs(90, classes, features=5)
    y, T = np.array(list("dbca"))[y], blobs(50, classes, features=5, seed=1)[0]
    params = {"kernel": kernel, "C": 2.0, "coef0": 1.0, "class_weight": {"b": 2.0}}
    ours, theirs = SVC(**params).fit(X, y), sklearn.svm.SVC(tol=1e-9, **params).fit(X, y)
    for name in (
        "classes_",
        "support_",
        "support_vectors_",
        "n_support_",
        "class_weight_",
        "shape_fit_",
        "fit_status_",
    ):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ("dual_coef_", "intercept_") + ("coef_",) * (kernel == "linear"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-4)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for options in ({"decision_function_shape": "ovo"}, {"decision_function_shape": "ovr"}, {"break_ties": True}):
        ours.set_params(**options), theirs.set_params(**options)
        assert_allclose(ours.decision_function(T), theirs.decision_function(T), atol=2e-4)
        assert_array_equal(ours.predict(T), theirs.predict(T))


def test_defaults_match_scikit_learn():
    theirs = sklearn.svm.SVC().get_params() | {"probability": False}
    assert theirs.items() <= SVC().get_params().items()


@pytest.mark.parametrize("seed", range(20))
def test_small_problems_are_exact(seed):
    rng = np.random.default_rng(seed)
    (X, y), weights = blobs(int(rng.integers(4, 150)), seed=seed), None
    weights, signs = rng.uniform(0.2, 3, len(y)), 2.0 * y - 1
    model = SVC(kernel=DEFINITE_KERNELS[seed % 4], C=10 ** rng.uniform(-2, 3), coef0=1).fit(X, y, weights)
    box = model.C * weights * signs
    best = solve_qp(kernel_of(model, X, X), signs, np.minimum(box, 0), np.maximum(box, 0), [(1, 0)])[1]
    assert svc_measures(model, X, y, weights)[0, 0] < 1e-9
    assert_allclose([model.certificate_.primal, model.certificate_.dual], best, rtol=1e-7)


@pytest.mark.parametrize(
    ("data", "params"),
    [
        *((blobs(1500, 3, 6), {"kernel": kernel, "coef0": -0.5 if kernel == "sigmoid" else 1}) for kernel in KERNELS),
        (blobs(6000, 2, 4), {"C": 300}),
        (blobs(6000, 2, 4), {"C": 3, "shrinking": False}),
        (blobs(4000, 2, 8), {"C": 10, "gamma": 2}),
        (blobs(2000, 2, 4), {"tol": 1e-8}),
        (blobs(2000, 4, 150), {"C": 10}),
        (blobs(2000, 4, 150), {"C": 10, "cache_size": 1}),
        (blobs(1500, 3, 150), {"multi_class": "ovr"}),
        (sparse_blobs(2000, 80, 0.1, 3), {"C": 10}),
        (sparse_blobs(900, 3000, 0.03, 3), {"C": 10, "kernel": "laplacian", "gamma": 0.01}),
    ],
)
def test_tol_holds_in_float64_and_the_certificate_is_true(data, params):
    model = SVC(**params).fit(*data)
    measures, certificate = svc_measures(model, *data), model.certificate_
    assert certificate.converged
    assert measures[:, 0].max() <= model.tol
    assert_allclose([machine.kkt_violation for machine in certificate.machines], measures[:, 0], atol=1e-10)
    assert certificate.kkt_violation == max(machine.kkt_violation for machine in certificate.machines)
    assert_allclose([certificate.primal, certificate.dual], measures[:, 1:].sum(axis=0), rtol=1e-5)
    assert certificate.gap == pytest.approx(certificate.primal - certificate.dual, abs=1e-9 * certificate.dual)


def test_one_vs_rest_is_a_binary_machine_per_class():
    X, y = blobs(120, 4)
    model, separate = SVC(multi_class="ovr").fit(X, y), OneVsRestClassifier(SVC()).fit(X, y)
    assert_allclose(model.decision_function(X), separate.decision_function(X), atol=1e-9)
    assert_array_equal(model.predict(X), separate.predict(X))


@pytest.mark.parametrize("rows", [80, 2100])
def test_precomputed_and_callable_kernels_give_the_named_kernels_model(rows):
    (X, y), T = blobs(rows, 3), blobs(40, 3, seed=1)[0]
    options = {"tol": 1e-8, "decision_function_shape": "ovo"}
    expected = SVC(gamma=1.0, **options).fit(X, y).decision_function(T)
    precomputed = SVC(kernel="precomputed", **options).fit(kernel_matrix(X, X), y)
    assert_allclose(precomputed.decision_function(kernel_matrix(T, X)), expected, atol=1e-6)
    assert_allclose(SVC(kernel=kernel_matrix, **options).fit(X, y).decision_function(T), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("data", [blobs(700, features=20), sparse_blobs(700, 200, 0.1)])
def test_scores_are_float64_accurate_in_any_batch(kernel, data):
    X, y = data
    model = SVC(kernel=kernel, coef0=0.3).fit(X, y)
    scores = model.decision_function(X)
    assert_allclose(
        scores, kernel_of(model, X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_, atol=1e-11
    )
    for rows in (slice(3, 4), slice(5, 12), slice(100, 133)):
        assert_allclose(model.decision_function(X[rows]), scores[rows], rtol=0, atol=1e-13 * (kernel == "linear"))


@pytest.mark.parametrize(("classes", "scheme"), [(2, "ovo"), (4, "ovo"), (4, "ovr")])
def test_rows_a_hair_from_the_boundary_get_the_float64_label(classes, scheme):
    X, y = blobs(2000, classes, features=14)
    model = SVC(C=100, multi_class=scheme).fit(X, y)

    def exact_labels(rows):
        return np.concatenate([model.predict(part) for part in np.array_split(rows, len(rows) // 8)])

    left, right = X[0:600:2].copy(), X[1:600:2].copy()
    for _ in range(30):
        middle = (left + right) / 2
        is_left = exact_labels(middle) == exact_labels(left)
        left[is_left], right[~is_left] = middle[is_left], middle[~is_left]
    close = np.vstack([left, right])
    assert (exact_labels(left) != exact_labels(right)).sum() > 100
    assert_array_equal(model.predict(close), exact_labels(close))
