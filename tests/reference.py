"""Independent answers: kernels written out naively, a general QP solver, and KKT from public attributes."""

import itertools

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

KERNELS = ["linear", "poly", "rbf", "laplacian", "sigmoid"]
DEFINITE_KERNELS = KERNELS[:-1]


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def kernel_matrix(A, B, kernel="rbf", gamma=1.0, degree=3, coef0=0.0):
    A, B = dense(A), dense(B)
    if kernel in ("rbf", "laplacian"):
        return np.exp(-gamma * cdist(A, B, "sqeuclidean" if kernel == "rbf" else "cityblock"))
    inner = gamma * A @ B.T + coef0
    return A @ B.T if kernel == "linear" else inner**degree if kernel == "poly" else np.tanh(inner)


def kernel_of(model, A, B):
    gamma = model._gamma if isinstance(model.gamma, str) else model.gamma
    return kernel_matrix(A, B, model.kernel, gamma, model.degree, model.coef0)


def solve_qp(Q, target, lo, hi, sums=()):
    """Minimise b'Qb/2 - target'b within a box, with `mask @ b == total` for each of `sums`."""
    count = len(target)
    lo, hi, eye = np.broadcast_to(lo, count), np.broadcast_to(hi, count), np.eye(count)
    upper, lower = np.isfinite(hi), np.isfinite(lo)
    A = np.vstack([*(np.broadcast_to(mask, count) for mask, _ in sums), eye[upper], -eye[lower]])
    b = np.concatenate([[total for _, total in sums], hi[upper], -lo[lower]])
    cones = [clarabel.ZeroConeT(len(sums)), clarabel.NonnegativeConeT(len(b) - len(sums))]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    P = sp.csc_matrix(np.triu(Q))
    for tolerance, ridge, step in itertools.product((1e-11, 1e-9), (1e-8, 1e-6, 1e-10), (0.99, 0.8)):
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
        settings.max_step_fraction, settings.static_regularization_constant = step, ridge
        result = clarabel.DefaultSolver(P, -np.asarray(target, float), sp.csc_matrix(A), b, cones, settings).solve()
        if "Solved" in str(result.status):
            return np.array(result.x), -result.obj_val
    raise AssertionError(f"The reference solver failed: {result.status}")


def blobs(rows=60, classes=2, features=3, seed=0, spread=1.5):
    """Overlapping classes on a 1/64 grid, so that shifts and float32 casts are exact."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    centres = spread * np.random.default_rng(1000).normal(size=(classes, features)) / np.sqrt(features / 2)
    return np.round((rng.normal(size=(rows, features)) + centres[y]) * 64) / 64, y


def sparse_blobs(rows, features, density, classes=2, seed=0):
    X, y = blobs(rows, classes, features, seed, spread=6)
    return X * (np.random.default_rng(seed + 1).random(X.shape) < density), y


def machines(model, y):
    """(rows, signs, beta, intercept) for each machine of a classifier, from scikit-learn's layout."""
    coef, classes = np.zeros((model.dual_coef_.shape[0], len(y))), model.classes_
    coef[:, model.support_] = dense(model.dual_coef_)
    if len(classes) == 2 or model.multi_class == "ovr":
        for positive, beta, intercept in zip(classes[-len(coef) :], coef, model.intercept_, strict=True):
            yield np.arange(len(y)), np.where(y == positive, 1.0, -1.0), beta, intercept
        return
    for (i, j), intercept in zip(itertools.combinations(range(len(classes)), 2), model.intercept_, strict=True):
        rows = np.flatnonzero((y == classes[i]) | (y == classes[j]))
        is_first = y[rows] == classes[i]
        yield rows, np.where(is_first, 1.0, -1.0), np.where(is_first, coef[j - 1, rows], coef[i, rows]), intercept


def svc_measures(model, X, y, weights=None):
    """For each machine of a C-SVC: the KKT violation (of the intercept too), the primal and the dual."""
    measures, X = [], dense(X)
    for rows, signs, beta, intercept in machines(model, y):
        bound, support = model.C * (np.ones(len(y)) if weights is None else weights)[rows], np.flatnonzero(beta)
        assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
        assert ((signs * beta >= 0) & (signs * beta <= bound * (1 + 1e-12))).all()
        f = kernel_of(model, X[rows], X[rows[support]]) @ beta[support]
        below_bound, gradient = abs(beta) < bound * (1 - 1e-12), signs - f
        top = gradient[np.where(signs > 0, below_bound, beta != 0)].max(initial=intercept)
        bottom = gradient[np.where(signs < 0, below_bound, beta != 0)].min(initial=intercept)
        loss = bound @ np.maximum(0, 1 - signs * (f + intercept))
        measures.append((top - bottom, beta @ f / 2 + loss, abs(beta).sum() - beta @ f / 2))
    return np.array(measures)
