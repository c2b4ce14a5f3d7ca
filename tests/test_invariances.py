"""What must not change a model."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, blobs, dense, sparse_blobs, svc_measures
from sklearn.metrics.pairwise import rbf_kernel

from margent import SVC, risk_bounds


def assert_same_model(first, second):
    assert_array_equal(first.support_, second.support_)
    assert_array_equal(dense(first.dual_coef_), dense(second.dual_coef_))
    assert_array_equal(first.intercept_, second.intercept_)


@pytest.mark.parametrize("data", [blobs(7000, 2, 5), blobs(3000, 5, 120)])
def test_thread_count(data):
    alone = SVC(n_jobs=1).fit(*data)
    for n_jobs in (2, 5, -1):
        assert_same_model(alone, SVC(n_jobs=n_jobs).fit(*data))


@pytest.mark.parametrize("convert", [np.float32, np.asfortranarray, pd.DataFrame, np.ndarray.tolist])
def test_dtype_and_container(convert):
    X, y = blobs(900, 3)
    assert_same_model(SVC().fit(X, y), SVC().fit(convert(X), y))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("data", [blobs(700), sparse_blobs(700, 60, 0.1), sparse_blobs(100, 900, 0.05)])
def test_sparse_and_dense_rows(kernel, data):
    (X, y), options = data, {"kernel": kernel, "gamma": 0.05}
    X = np.c_[X, 5 + X[:, :1]]  # a column that is centred, though the rest may be sparse
    models = SVC(**options).fit(X, y), SVC(**options).fit(sp.csc_matrix(X), y)
    assert sp.issparse(models[1].support_vectors_)
    for model in models:
        for rows in (X, sp.csr_array(X), sp.coo_matrix(X[:3])):
            assert_allclose(model.decision_function(rows), models[0].decision_function(X)[: rows.shape[0]], atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
def test_empty_columns_by_the_billion(kernel):
    X, y = sparse_blobs(200, 40, 0.2)
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, narrow.indices.astype(np.int64) * 10**8, narrow.indptr), shape=(200, 4 * 10**9))
    train = np.flatnonzero((X[:, 7] == 0) & (X[:, 8] == 0))  # so that new rows bring unseen columns
    first, second = (SVC(kernel=kernel, gamma=0.1).fit(rows[train], y[train]) for rows in (narrow, wide))
    assert_allclose(second.decision_function(wide), first.decision_function(narrow), atol=1e-9)
    assert_allclose(second.decision_function(wide[:9]), first.decision_function(narrow[:9]), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
@pytest.mark.parametrize("rows", [60, 1500])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_column_offsets(kernel, rows, container):
    X, y = blobs(rows)
    shifted = container(X + np.array([1.7e9, 0, -4096]))
    plain, moved = (SVC(kernel=kernel, gamma=0.5).fit(data, y) for data in (container(X), shifted))
    assert_array_equal(dense(plain.dual_coef_), dense(moved.dual_coef_))
    rounding = 4 * np.spacing(abs(moved.intercept_[0])) + 1e-6 * (kernel != "linear")  # a score is w.x less as much
    assert_allclose(moved.decision_function(shifted), plain.decision_function(X), atol=rounding)


@pytest.mark.parametrize("rows", [50, 1500])
@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"multi_class": "ovr", "class_weight": {2: 3}}])
def test_weights_are_repeats_and_zero_removes(rows, options):
    X, y = blobs(rows, 4)
    counts = np.random.default_rng(0).integers(4, size=rows) * (y != 1)
    weighted, repeated = SVC(**options).fit(X, y, counts), SVC(**options).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_array_equal(weighted.classes_, [0, 2, 3])
    assert_allclose(weighted.class_weight_, repeated.class_weight_)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-9)
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)
    assert counts[weighted.support_].all()


@pytest.mark.parametrize("C", [0.01, 1, 1000])
def test_equal_rows_get_coefficients_within_their_own_bounds(C):
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(4, size=(900, 2)), rng.integers(3, size=900), 10 ** rng.uniform(-3, 3, 900)
    model = SVC(C=C).fit(X, y, weights)
    assert svc_measures(model, X, y, weights)[:, 0].max() < 1e-6


@pytest.mark.parametrize("C", [100, np.inf])
def test_repeated_rows_have_the_risk_bounds_of_weights(C):
    X, y = blobs(60, features=5)
    repeated, weighted = (X.repeat(2, axis=0), y.repeat(2)), (X, y, np.full(60, 2))
    first, second = (risk_bounds(SVC(C=C, gamma=0.2).fit(*own), *own) for own in (repeated, weighted))
    assert first.summary() == pytest.approx(second.summary())


def test_repeated_rows_calibrate_alike_with_a_kernel_function():
    X, y = (own.repeat(3, axis=0) for own in blobs(100, features=5, spread=0))
    named, given = (
        SVC(C=100, gamma=0.2, kernel=kernel, probability=True).fit(X, y).predict_proba(X + 0.5)
        for kernel in ("rbf", partial(rbf_kernel, gamma=0.2))
    )
    assert_allclose(given, named, atol=0.02)
