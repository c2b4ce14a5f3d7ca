"""The hard margin, and the proof where there is none."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import DEFINITE_KERNELS, blobs, kernel_matrix, kernel_of, solve_qp, sparse_blobs

from margent import SVC, NotSeparableError, margins

FIVE = [[1, 2], [2, 3], [3, 3], [2, 1], [3, 2]], [1, 1, 1, -1, -1]
XOR = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]), [-1, 1, 1, -1]


@pytest.mark.parametrize(
    ("data", "C", "w", "b", "alpha"),
    [
        (([[3, 3], [4, 3], [1, 1]], [1, 1, -1]), np.inf, [1 / 2, 1 / 2], -2, [1 / 4, 0, 1 / 4]),
        (FIVE, np.inf, [-1, 2], -2, [1 / 2, 0, 2, 0, 5 / 2]),
        (FIVE, 1, [-2 / 3, 4 / 3], -1, [5 / 9, 0, 8 / 9, 4 / 9, 1]),
    ],
)
def test_textbook_examples(data, C, w, b, alpha):
    model = SVC(kernel="linear", C=C).fit(*data)
    assert_allclose(
        [*model.coef_[0], *model.intercept_, *margins(model, *data).alpha], [*w, b, *alpha], atol=1e-9, rtol=0
    )


def test_xor():
    model, T = SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf).fit(*XOR), blobs(features=2)[0]
    assert_allclose(model.decision_function(T), -T[:, 0] * T[:, 1], atol=1e-9, rtol=0)
    assert_allclose(margins(model, *XOR).alpha, 1 / 8, atol=1e-9, rtol=0)
    with pytest.raises(NotSeparableError, match=r"rows 0, 1, 2, 3.*finite C") as refusal:
        SVC(kernel="linear", C=np.inf).fit(*XOR)
    assert_allclose(pickle.loads(pickle.dumps(refusal.value)).weights, 1 / 2, atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("loss", ["hard", "squared_hinge"])
def test_matches_a_qp_solver(seed, loss):
    X, y = blobs(40, features=[6, 300][seed // 8], seed=seed, spread=9 if loss == "hard" else 1)
    options = {"C": np.inf} if loss == "hard" else {"C": 2, "loss": loss}
    model, signs = SVC(kernel=DEFINITE_KERNELS[seed % 4], coef0=1, **options).fit(X, y), 2.0 * y - 1
    Q = kernel_of(model, X, X) + np.eye(40) / (2 * model.C)
    beta, best = solve_qp(Q, signs, np.where(y, 0, -np.inf), np.where(y, np.inf, 0), [(1, 0)])
    assert_allclose([model.certificate_.primal, model.certificate_.dual], best, rtol=1e-7)
    assert_allclose(margins(model, X, y).alpha, abs(beta), atol=1e-4 * abs(beta).max())


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8, 1e-10])
@pytest.mark.parametrize(("rows", "features"), [(30, 2), (3000, 12), (600, 210)])
def test_thin_gaps(gap, rows, features):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, features)), np.arange(rows) % 2
    X[:, 0] = (2 * y - 1) * (gap / 2 + abs(X[:, 0]) * (np.arange(rows) >= rows // 5))
    X[1 : rows // 5 : 2, 1:] = X[0 : rows // 5 - 1 : 2, 1:]  # pairs that face each other across the gap
    X = X @ np.linalg.qr(rng.normal(size=(features, features)))[0]
    model = SVC(kernel="linear", C=np.inf).fit(X, y)
    assert 2 / np.linalg.norm(model.coef_) == pytest.approx(gap, rel=3 * model.tol)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("kernel", "rows"), [("rbf", 5000), ("laplacian", 1500), ("linear", 9000)])
def test_large_separable_problems(kernel, rows):
    X = blobs(rows, features=4)[0]
    y = (X[:, 0] > 0.3 * X[:, 1] + 1e-3).astype(int) + (X[:, 0] > 3) * (kernel != "linear")
    model = SVC(kernel=kernel, C=np.inf, decision_function_shape="ovo").fit(X, y)
    found = margins(model, X, y)
    for own in found.values() if kernel != "linear" else [found]:
        assert own.functional.min() > 1 - model.tol
        assert own.functional[own.alpha > 0].max() < 1 + model.tol


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (blobs(50, spread=0.3), {"kernel": "linear"}),
        (blobs(4000, 3, 20), {"kernel": "linear"}),
        (blobs(200, 3), {"kernel": "linear", "multi_class": "ovr"}),
        (sparse_blobs(3000, 210, 0.05), {"kernel": "linear"}),
        (blobs(300, 2, 2), {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 1}),
        (blobs(5000, 2, 4), {"kernel": "poly", "degree": 3, "coef0": 1, "gamma": 0.3}),
        (blobs(900, 2, 2, spread=0.3), {"kernel": "rbf", "gamma": 0.01}),
    ],
)
def test_the_proof_can_be_checked(data, options):
    X, y = (
        data[0] + 1e-3 * np.random.default_rng(0).normal(size=data[0].shape) * (data[0] != 0),
        np.array(list("abc"))[data[1]],
    )
    with pytest.raises(NotSeparableError) as refusal:
        SVC(C=np.inf, **options).fit(sp.csr_array(X), y)
    proof = refusal.value
    is_first, K = (
        y[proof.rows] == proof.classes[0],
        kernel_matrix(X[proof.rows], X[proof.rows], **{k: v for k, v in options.items() if k != "multi_class"}),
    )
    assert proof.classes[1] == "rest" or (y[proof.rows[~is_first]] == proof.classes[1]).all()
    assert (proof.weights > 0).all()
    assert_allclose([proof.weights[is_first].sum(), proof.weights[~is_first].sum()], 1, atol=1e-9)
    beta = np.where(is_first, proof.weights, -proof.weights)
    assert max(beta @ K @ beta, proof.distance**2) < 1e-12 * K.max()
    assert ("resolution" in str(proof)) == ("overlap" not in str(proof)) == (options["kernel"] == "rbf")
    if options["kernel"] == "linear":
        assert proof.rows.size <= X.shape[1] + 2
        assert proof.distance < 1e-12


def test_one_point_in_two_classes_is_true_overlap_for_any_kernel():
    with pytest.raises(NotSeparableError, match=r"overlap.* rows 1, 3,"):
        SVC(C=np.inf).fit([[0], [1], [2], [1]], [0, 0, 1, 1])
    assert SVC(C=np.inf).fit([[0], [1], [2], [1]], [0, 0, 1, 1], [1, 1, 1, 0]).certificate_.converged


def test_indefinite_kernels_are_refused_by_name():
    X, y = blobs()
    for rows, options in (
        (X, {"kernel": "sigmoid"}),
        (X, {"kernel": "poly", "coef0": -1}),
        (np.tanh(X @ X.T - 1), {"kernel": "precomputed"}),
    ):
        with pytest.raises(ValueError, match=options["kernel"] + ".*indefinite"):
            SVC(C=np.inf, **options).fit(rows, y)
        with pytest.raises(ValueError, match=options["kernel"] + ".*indefinite"):
            margins(SVC(**options).fit(rows, y), rows, y)
