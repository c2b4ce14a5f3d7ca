"""Small inputs on which other SVM libraries hang, crash or give a wrong answer, with the right one."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import margent as svm

KERNEL_MODELS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def column(*values):
    return np.array(values, dtype=float)[:, None]


def blobs(n=24, classes=2, seed=0):
    """Overlapping classes on a 1/64 grid, so that shifts and float32 casts are exact."""
    y = np.arange(n) % classes
    X = np.random.RandomState(seed).randn(n, 3) + 1.5 * np.eye(3)[y]
    return np.round(X * 64) / 64, y


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def counts(n):
    return 1 + np.arange(n) % 3 + 3 * (np.arange(n) % 4 == 0)


def ages_and_incomes():
    rng = np.random.RandomState(1)
    X = np.c_[rng.randint(18, 70, 30), rng.randint(15000, 120000, 30)].astype(float)
    return X, (X[:, 0] / 20 + X[:, 1] / 40000 + rng.randn(30) > 3.9).astype(int)


def thin_gap(gap=1e-4):
    X = np.array([[0, 1], [1, 1 - gap], [2, 1], [0, 1 + gap], [1, 1 + 2 * gap], [2, 1 + gap]])
    return X, [0, 0, 0, 1, 1, 1], [-1, -3, -1, 1, 3, 1]  # f = 2 (x2 - 1) / gap - 1


OVERLAP_X, OVERLAP_Y = column(0, 1, 2, 3, 4, 5), [0, 0, 1, 0, 1, 1]
# SVC(gamma=0.5, C=1) on blobs(): decision values of the first six rows (clarabel).
BLOBS_RBF = [-1.0, 1.0, -1.25608, 1.0, -1.25326, 1.0]


# ---------------------------------------------------------------- scale and precision


def test_poly_kernel_on_large_values():
    """Four separable five-digit values are separated by the default cubic kernel."""
    X = 50000 + column(0, 1, 3, 4)
    cube = X[:, 0] ** 3  # the kernel's only feature; rows 1 and 2 lie on the margin
    right = (2 * cube - cube[1] - cube[2]) / (cube[2] - cube[1])
    model = svm.SVC(kernel="poly").fit(X, [0, 0, 1, 1])
    assert_allclose(model.decision_function(X), right, atol=1e-2)


def test_linear_kernel_on_unscaled_columns_finishes():
    """Thirty rows of raw ages and incomes reach the optimal objective promptly."""
    X, y = ages_and_incomes()
    model = svm.SVC(kernel="linear").fit(X, y)
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X)).sum()
    assert 0.5 * (model.coef_**2).sum() + hinge == pytest.approx(7.94033, rel=1e-2)  # clarabel


def test_rbf_ignores_timestamp_sized_offset():
    """RBF depends only on distances, so a timestamp-sized column offset changes nothing."""
    X, y = blobs()
    X[:, 0] += 1.7e9
    model = svm.SVC(gamma=0.5).fit(X, y)
    assert_allclose(model.decision_function(X[:6]), BLOBS_RBF, atol=1e-2)


def test_kernel_values_beyond_float32_range():
    """Kernel values near 1e44 are ordinary doubles and give the right model."""
    X = column(-50, -40, 40, 50)
    model = svm.SVC(kernel="poly", degree=13, gamma=1.0).fit(X, [0, 0, 1, 1])
    assert_allclose(model.decision_function(X), (X[:, 0] / 40) ** 13, rtol=1e-2)


def test_kernel_overflow_is_an_error():
    """A kernel that overflows even doubles gives ValueError, not a hang or a junk model."""
    with pytest.raises(ValueError):
        svm.SVC(kernel="poly", degree=201, gamma=1.0).fit(column(-50, -40, 40, 50), [0, 0, 1, 1])


def test_sigmoid_kernel_reaches_a_stationary_point():
    """An indefinite kernel still ends at a feasible point meeting the KKT conditions."""
    X, y = blobs()
    K, sign = np.tanh(X @ X.T - 1), 2 * y - 1
    assert np.linalg.eigvalsh(K)[0] < -1
    model = svm.SVC(kernel="sigmoid", gamma=1.0, coef0=-1.0).fit(X, y)
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    alpha, margin = sign * beta, sign * (K @ beta + model.intercept_[0])
    assert abs(beta.sum()) < 1e-6
    assert alpha.min() >= 0
    assert alpha.max() <= 1 + 1e-9
    assert (margin[alpha < 1 - 1e-6] > 0.99).all()
    assert (margin[alpha > 1e-6] < 1.01).all()


# ---------------------------------------------------------------- hard margin


def test_infinite_C_separable():
    """C=inf on separable data gives the hard-margin solution."""
    X = column(0, 1, 3, 4)
    model = svm.SVC(kernel="linear", C=np.inf).fit(X, [0, 0, 1, 1])
    assert_allclose(model.decision_function(X), [-2, -1, 1, 2], atol=1e-2)


def test_huge_C_barely_separable():
    """C=1e10 finds a gap of 1e-4 between the classes."""
    X, y, right = thin_gap()
    model = svm.SVC(kernel="linear", C=1e10).fit(X, y)
    assert_allclose(model.decision_function(X), right, atol=1e-2)


def test_huge_C_not_separable():
    """C=1e10 on six overlapping rows promptly gives the line of least hinge loss."""
    model = svm.SVC(kernel="linear", C=1e10).fit(OVERLAP_X, OVERLAP_Y)
    assert_allclose(model.decision_function(OVERLAP_X), (OVERLAP_X[:, 0] - 2.5) * 2 / 3, atol=1e-2)


def test_infinite_C_not_separable():
    """C=inf has no solution on overlapping classes, and the library says so promptly."""
    with warnings.catch_warnings(), pytest.raises((ValueError, ConvergenceWarning)):
        warnings.simplefilter("error", ConvergenceWarning)
        svm.SVC(kernel="linear", C=np.inf).fit(OVERLAP_X, OVERLAP_Y)


# ---------------------------------------------------------------- nu and one-class


def test_infeasible_nu_fails_before_kernel_work():
    """An impossible nu is reported before an expensive kernel is evaluated."""
    calls = []

    def kernel(A, B):
        calls.append(1)
        return A @ B.T

    with pytest.raises(ValueError, match=r"\bnu\b"):
        svm.NuSVC(nu=0.9, kernel=kernel).fit(OVERLAP_X, [0, 0, 0, 0, 0, 1])
    assert not calls


def test_largest_feasible_nu():
    """nu exactly at its upper limit is feasible and gives a finite, sensible model."""
    X = column(-3, -2, -1, 2)
    f = svm.NuSVC(nu=0.5, gamma=0.5).fit(X, [0, 0, 0, 1]).decision_function(X)
    assert np.isfinite(f).all()
    assert f.argmax() == 3


def test_nu_too_small_for_the_overlap():
    """When nu leaves a zero margin, the error or warning names nu as the cause."""
    with warnings.catch_warnings(), pytest.raises((ValueError, UserWarning), match=r"\bnu\b"):
        warnings.simplefilter("error", UserWarning)
        svm.NuSVC(nu=0.25, gamma=0.5).fit(column(0, 0, -2, 2), [0, 1, 0, 1])


def test_one_class_tiny_nu_encloses_the_training_rows():
    """With nu below 1/n no training row is clearly outside the boundary."""
    X, _ = blobs()
    model = svm.OneClassSVM(nu=1e-6, gamma=0.1).fit(X)
    assert_allclose(model.offset_ / (1e-6 * len(X)), 0.31367, rtol=2e-2)  # clarabel
    assert (model.score_samples(X) > 0.98 * model.offset_).all()


def test_one_class_identical_rows_are_inliers():
    """A row equal to every training row is an inlier and a distant row is not."""
    model = svm.OneClassSVM(nu=0.5, gamma=1.0).fit(np.ones((8, 2)))
    assert_array_equal(model.predict([[1.0, 1.0], [9.0, 9.0]]), [1, -1])


# ---------------------------------------------------------------- probabilities and votes


def test_probabilities_are_not_inverted_on_small_data():
    """On two tight, distant clusters the true class is never the less probable one."""
    y = np.arange(8) % 2
    X = 0.3 * np.random.RandomState(0).randn(8, 2) + 3 * y[:, None]
    model = svm.SVC(C=0.1, probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert (model.predict_proba(X)[np.arange(8), y] >= 0.5).all()


def test_predict_agrees_with_predict_proba():
    """predict returns the class to which predict_proba gives most probability."""
    X, y = blobs(60, classes=3)
    T, _ = blobs(300, classes=3, seed=1)
    model = svm.SVC(probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict(T), model.predict_proba(T).argmax(1))


# ---------------------------------------------------------------- weights


@pytest.mark.parametrize("name", KERNEL_MODELS)
def test_zero_weights_keep_support_indices(name):
    """support_ indexes the rows the user passed, also when some have weight zero."""
    X, y = blobs()
    w = (np.arange(len(y)) >= 5).astype(float)
    model = getattr(svm, name)(gamma=0.5).fit(X, y, sample_weight=w)
    assert len(model.support_)
    assert (w[model.support_] > 0).all()
    assert_allclose(X[model.support_], model.support_vectors_)


def check_weightless_class(container):
    X, y = column(1, 2, 6, 7, 11, 12), np.array(list("aabbcc"))
    model = svm.SVC(kernel="linear").fit(container(X), y, sample_weight=[0, 0, 1, 1, 1, 1])
    assert list(model.predict(container(X))) == list("bbbbcc")
    k = len(model.classes_)  # keeping or dropping the class are both acceptable
    assert model.decision_function(container(X)).shape == ((6, 3) if k == 3 else (6,))


def test_class_with_zero_weight_dense():
    """A class whose rows all weigh zero is never predicted; the others keep their names."""
    check_weightless_class(np.asarray)


@pytest.mark.parametrize("name", KERNEL_MODELS)
def test_all_zero_weights_are_an_error(name):
    """Weights that are all zero give a ValueError that mentions weights."""
    X, y = blobs()
    with pytest.raises(ValueError, match=r"(?i)weight"):
        getattr(svm, name)().fit(X, y, sample_weight=np.zeros(len(y)))


def check_weights_equal_repeats(name, **params):
    X, y = blobs()
    target, w = X[:, 0] + y if name.endswith("R") else y, counts(len(y))
    weighted = getattr(svm, name)(tol=1e-6, **params).fit(X, target, sample_weight=w.astype(float))
    repeated = getattr(svm, name)(tol=1e-6, **params).fit(X.repeat(w, 0), target.repeat(w))
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=2e-3)


@pytest.mark.parametrize("name", KERNEL_MODELS)
def test_weights_equal_repeats(name):
    """With a fixed gamma, an integer weight equals repeating the row."""
    check_weights_equal_repeats(name, gamma=0.5)


def test_weights_equal_repeats_with_gamma_scale():
    """With gamma='scale', an integer weight still equals repeating the row."""
    check_weights_equal_repeats("SVC")


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LinearSVC", {"loss": "hinge"}),
        ("LinearSVC", {"class_weight": "balanced"}),
        ("LinearSVR", {}),
    ],
    ids=["hinge", "balanced", "svr"],
)
def test_linear_weights_equal_repeats(name, params):
    """The linear models treat an integer weight as a repeated row."""
    check_weights_equal_repeats(name, C=0.05, random_state=0, **params)


def test_nusvc_uses_class_weight():
    """NuSVC's class_weight acts like the same weight on each row of that class."""
    X, y = blobs()
    model = svm.NuSVC(nu=0.4, gamma=0.1, tol=1e-6, class_weight={0: 1, 1: 3}).fit(X, y)
    right = svm.NuSVC(nu=0.4, gamma=0.1, tol=1e-6).fit(X, y, sample_weight=1.0 + 2 * y)
    assert_allclose(model.decision_function(X), right.decision_function(X), atol=1e-2)


# ---------------------------------------------------------------- sparse and other input


def test_sparse_int64_indices():
    """A sparse matrix with 64-bit indices is accepted and gives the dense result."""
    X, y = blobs()
    S = sp.csr_array(X)
    S.indices, S.indptr = S.indices.astype(np.int64), S.indptr.astype(np.int64)
    assert_allclose(svm.SVC(gamma=0.5).fit(S, y).decision_function(S)[:6], BLOBS_RBF, atol=1e-2)


def reversed_csr(X):
    n, d = X.shape
    return sp.csr_matrix((X[:, ::-1].flatten(), np.tile(np.arange(d)[::-1], n), d * np.arange(n + 1)))


def test_sparse_unsorted_indices():
    """Unsorted sparse indices give the dense result, for a batch and for single rows."""
    X, y = blobs()
    model = svm.SVC(gamma=0.5).fit(reversed_csr(X), y)
    assert_allclose(model.decision_function(reversed_csr(X[:6])), BLOBS_RBF, atol=1e-2)
    singly = [model.decision_function(reversed_csr(X[[i]]))[0] for i in range(6)]
    assert_allclose(singly, BLOBS_RBF, atol=1e-2)


def test_sparse_duplicate_entries_are_summed():
    """Repeated entries in a CSR row mean their sum, as they do in SciPy."""
    X, y = blobs()
    S = sp.csr_matrix(X)
    S = sp.csr_matrix((S.data.repeat(2) / 2, S.indices.repeat(2), 2 * S.indptr), shape=X.shape)
    assert_array_equal(S.toarray(), X)
    assert_allclose(svm.SVC(gamma=0.5).fit(S, y).decision_function(S)[:6], BLOBS_RBF, atol=1e-2)


def test_dense_model_accepts_sparse_rows():
    """A model fitted on dense rows scores the same rows given in sparse form."""
    X, y = blobs()
    model = svm.SVC(gamma=0.5).fit(X, y)
    assert_allclose(model.decision_function(sp.csr_matrix(X[:6])), BLOBS_RBF, atol=1e-2)


def test_callable_kernel_on_strings():
    """A callable kernel may take objects that are not numbers."""

    def shared_letters(A, B):
        return np.array([[float(len(set(a) & set(b))) for b in B] for a in A])

    model = svm.SVC(kernel=shared_letters).fit(["ab", "abc", "xy", "xyz"], [0, 0, 1, 1])
    assert_array_equal(model.predict(["ba", "zyx"]), [0, 1])


# ---------------------------------------------------------------- running it


def check_threads(fit_once):
    alone = fit_once(0)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fit_once, range(16)):
            assert_allclose(result, alone, rtol=0, atol=1e-9)


def test_seeded_probability_fits_in_threads():
    """Seeded probability fits give the same output alone and in concurrent threads."""
    X, y = blobs(150, classes=3)
    check_threads(lambda _: svm.SVC(probability=True, random_state=0).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("name", [*KERNEL_MODELS, "LinearSVC", "LinearSVR"])
def test_pickle_round_trip(name):
    """A pickled model scores as before and does not alias the training array."""
    X, y = blobs()
    T = X.copy()
    model = getattr(svm, name)().fit(X, y)
    before = scores(model, T)
    X[:] = 0
    assert_allclose(scores(pickle.loads(pickle.dumps(model)), T), before, atol=1e-12)


def test_crammer_singer_iteration_count():
    """A Crammer-Singer fit reports a real iteration count and no false warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        model = svm.LinearSVC(multi_class="crammer_singer", C=0.1, random_state=0).fit(*blobs(30, 3))
    assert 1 <= model.n_iter_ <= model.max_iter
