"""Predicting rows that are unlike those of training."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs

from margent import SVC, LinearSVC, OneClassSVM


def sparse_rows(count, width, entries):
    rng = np.random.default_rng(count)
    places = np.arange(count).repeat(entries), rng.integers(width, size=count * entries)
    return sp.csr_array((rng.random(count * entries), places), shape=(count, width))


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_follow_the_scores_where_float32_overflows(classes):
    model = SVC(kernel="poly", degree=8, multi_class="ovr").fit(*blobs(600, classes, 10))
    X = 6e4 * np.random.default_rng(1).normal(size=(2000, 10))
    scores = model.decision_function(X)
    assert_array_equal(model.predict(X), scores > 0 if classes == 2 else scores.argmax(axis=1))


def test_one_wide_sparse_vector_that_is_stored_dense():
    rng = np.random.default_rng(0)
    X = np.outer([1, 2, 3], rng.random(400_000) * (rng.random(400_000) < 0.35))
    model = OneClassSVM(kernel="poly", nu=0.1, gamma=1e-5).fit(sp.csr_array(X))
    assert_allclose(model.score_samples(sp.csr_array(X)), 0.3 * (1e-5 * X @ X[0]) ** 3)


@pytest.mark.parametrize(
    ("kernel", "width", "entries", "count"), [("rbf", 2000, 1000, 20_000), ("linear", 2**26, 10, 1)]
)
def test_sparse_rows_are_scored_in_little_memory(kernel, width, entries, count):
    model = SVC(kernel=kernel).fit(sparse_rows(100, width, entries), np.arange(100) % 2)
    X = sparse_rows(count, width, 10)
    model.predict(X)  # compiles
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_a_model_whose_w_is_zero_can_be_shown():
    model = LinearSVC(penalty="l1", C=1e-6).fit(*blobs())
    assert not hasattr(model, "hyperplane_")
    assert "LinearSVC" in model._repr_mimebundle_()["text/html"]
