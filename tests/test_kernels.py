"""The tiles against kernels written out naively."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, kernel_matrix

from margent.kernels.cpu_gram import coordinate_gram
from margent.kernels.duplicates import first_equal_rows
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.kernels.normals import linear_scores
from margent.kernels.sparse_rows import is_canonical, less_row, used_columns, with_columns

SENTINEL = -7.0


def grams(X, kernel, threads=1):
    rows = np.arange(X.shape[0])
    exact = coordinate_gram(kernel, Layout.choose(X, rows, kernel.is_radial), X, rows, threads, rough=True)
    return [exact] if exact.rough is None else [exact, exact.rough]


def check_block(gram, K, rows, cols):
    out = np.full((rows.size, cols.size + 3), SENTINEL, gram.dtype)
    gram.block(rows, cols, out)
    allowed = 4 * np.outer(gram.rounding.of_row[rows], gram.rounding.of_col[cols]) + 1e-15
    assert (abs(out[:, : cols.size] - K[np.ix_(rows, cols)]) <= allowed).all()
    assert (out[:, cols.size :] == SENTINEL).all()


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("features", "density"), [(3, 1), (37, 1), (100, 0.1), (2000, 0.02)])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_operations_are_within_their_rounding_estimate(name, features, density, container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, features)) * (rng.random((150, features)) < density)
    kernel = Kernel(name, 1 / (features * density), 3, 0.5)
    K, coefs = kernel_matrix(X, X, name, kernel.gamma, 3, 0.5), rng.normal(size=101)
    rows, cols = rng.permutation(150)[:77], rng.integers(150, size=101)
    exact, rough = grams(container(X), kernel)
    assert_allclose(exact.diagonal, K.diagonal(), rtol=1e-13)
    for gram, tolerance in ((exact, 1e-12), (rough, 1e-5)):
        check_block(gram, K, rows, cols)
        assert_allclose(gram.product(rows, cols, coefs), K[np.ix_(rows, cols)] @ coefs, atol=tolerance * abs(K).max())


def test_every_remainder_of_rows_columns_and_features():
    rng = np.random.default_rng(0)
    for size in range(1, 131):
        X = rng.normal(size=(131, 1 + size % 35)) * (rng.random((131, 1 + size % 35)) < (1, 0.2)[size % 2])
        K, many, few = kernel_matrix(X, X, gamma=0.1), np.arange(size), np.arange(1 + size % 50)
        for gram in grams(X, Kernel("rbf", 0.1)):
            check_block(gram, K, few, many)
            assert_allclose(gram.product(many, few, np.ones(few.size)), K[:size, : few.size].sum(axis=1), rtol=1e-5)


def test_values_depend_on_neither_threads_nor_neighbours():
    rng = np.random.default_rng(0)
    X, coefs, rows = rng.normal(size=(3000, 20)), rng.normal(size=1000), np.arange(3000)
    for alone, shared in zip(grams(X, Kernel("rbf", 0.1)), grams(X, Kernel("rbf", 0.1), threads=3), strict=True):
        whole = shared.product(rows, rows[:1000], coefs)
        assert_array_equal(alone.product(rows[5::7].copy(), rows[:1000], coefs), whole[5::7])


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize("features", [3, 60, 900])
def test_close_rows_far_from_the_centre_keep_their_distance(name, features):
    rng = np.random.default_rng(0)
    X = np.zeros((90, features))
    X[np.arange(90), np.arange(90) % 3] = 1e9 + rng.normal(size=90)
    rows, out = np.arange(90), np.empty((90, 90))
    grams(X, Kernel(name))[0].block(rows, rows, out)
    assert_allclose(out, kernel_matrix(X, X, name), atol=1e-14)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_equal_rows_are_found(container):
    rng = np.random.default_rng(0)
    X, keys, is_used = rng.integers(-1, 2, (500, 3)) * -1.0, rng.integers(2, size=500), rng.random(500) < 0.9
    seen = {}
    expected = [seen.setdefault((*X[i], keys[i]), i) if is_used[i] else -1 for i in range(500)]
    assert_array_equal(first_equal_rows(container(X), keys, is_used, 2), expected)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_skipping_far_pairs_changes_nothing(name, container):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((9000, 2)), np.eye(20)[rng.integers(20, size=9000)]]
    rows, cols, coefs = rng.permutation(9000)[:8000], rng.integers(9000, size=700), rng.normal(size=700)
    K = kernel_matrix(X[rows], X[cols], name, 60)
    for gram, tolerance in zip(grams(container(X), Kernel(name, 60.0)), (1e-12, 2e-4), strict=True):
        assert_allclose(gram.product(rows, cols, coefs), K @ coefs, atol=tolerance)
        assert gram.row_source().scratch.entries[0] < 0.4 * K.size
        few = np.empty((2, rows.size), gram.dtype)
        gram.block(cols[:2], rows, few)
        assert_allclose(few, K[:, :2].T, atol=tolerance)


@pytest.mark.parametrize("seed", range(20))
def test_operations_on_sparse_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, (rng.integers(1, 90), 30)) * (rng.random(30) < rng.random()) * 1.0
    X[rng.random(len(X)) < 0.3], columns = 0, np.flatnonzero(rng.random(30) < rng.random())
    matrix, centre = sp.csr_array(X), np.isin(np.arange(30), columns) * 1.0
    assert is_canonical(matrix)
    assert_array_equal(used_columns(matrix), X.any(axis=0).nonzero()[0])
    assert_array_equal(with_columns(matrix, columns).toarray(), X[:, columns])
    shifted = sp.csr_array(less_row(matrix, columns, centre[columns])[::-1], shape=X.shape)
    assert is_canonical(shifted)
    assert_array_equal(shifted.toarray(), X - centre)
    normals = np.asfortranarray(rng.normal(size=(1 + seed, 30)))
    assert_allclose(linear_scores(matrix, normals, 2), X @ normals.T, atol=1e-13)


@pytest.mark.parametrize(
    ("array", "value"),
    [("indices", 0), ("indices", -1), ("indices", 4), ("data", 0), ("data", np.nan), ("data", np.inf), ("indptr", 99)],
)
def test_faults_in_a_sparse_matrix_are_noticed(array, value):
    matrix = sp.csr_array(np.ones((3, 4)))
    getattr(matrix, array)[1] = value
    assert not is_canonical(matrix)
