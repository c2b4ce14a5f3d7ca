"""How far a fitted model is from the optimum, recomputed in float64 from its public attributes alone."""

import itertools

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import pairwise_kernels


def kernel_times(X, beta, params):
    support = np.flatnonzero(beta)
    options = {"degree": 3, "coef0": 0.0} | params
    blocks = (
        pairwise_kernels(
            X[start : start + 2048], X[support], params.get("kernel", "rbf"), filter_params=True, **options
        )
        for start in range(0, X.shape[0], 2048)
    )
    return np.concatenate([block @ beta[support] for block in blocks])


def _violation(rise, fall, beta, lo, hi, total=0.0, intercept=None):
    """LIBSVM's stopping measure, widened to cover a misplaced intercept. Infeasible coefficients give inf."""
    slack = 1e-6 * np.max(hi - lo)  # a float32 model rounds its bounds
    if (
        abs(beta.sum() - total) > 100 * slack + 1e-6 * abs(total)
        or (beta < lo - slack).any()
        or (beta > hi + slack).any()
    ):
        return np.inf
    top, bottom = rise[beta < hi - slack].max(initial=-np.inf), fall[beta > lo + slack].min(initial=np.inf)
    return top - bottom if intercept is None else max(top - bottom, top - intercept, intercept - bottom)


def pair_violation(X, signs, beta, params, intercept=None):
    if "nu" not in params:
        g, C = signs - kernel_times(X, beta, params), params["C"]
        return _violation(g, g, beta, np.minimum(signs, 0) * C, np.maximum(signs, 0) * C, intercept=intercept)
    half = params["nu"] * len(signs) / 2
    beta = beta * 2 * half / abs(beta).sum()  # back to the nu problem's own box, [0, 1]
    return _two_groups(-kernel_times(X, beta, params), beta, signs > 0, signs < 0, 1.0, half)


def _two_groups(g, beta, up, down, C, half):
    return max(
        _violation(g[up], g[up], np.maximum(beta[up], 0), 0.0, C, half),
        _violation(g[down], g[down], np.minimum(beta[down], 0), -C, 0.0, -half),
    )


def _dense(matrix):
    return (matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)).astype(float)


def _machines(model, y):
    """(rows, signs, beta, intercept) for each machine, read from scikit-learn's layout of dual_coef_."""
    coef = np.zeros((model.dual_coef_.shape[0], len(y)))
    coef[:, np.asarray(model.support_, int)] = _dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield np.arange(len(y)), None, coef[0], model.intercept_[0]
        return
    pairs = itertools.combinations(enumerate(model.classes_), 2)
    for ((i, first), (j, second)), intercept in zip(pairs, model.intercept_, strict=True):
        rows = np.flatnonzero((y == first) | (y == second))
        signs = np.where(y[rows] == (second if len(model.classes_) == 2 else first), 1.0, -1.0)
        yield rows, signs, np.where(y[rows] == first, coef[j - 1, rows], coef[i, rows]), intercept


def violation(kind, model, X, y, params):
    """The worst KKT violation over the model's machines."""
    if kind in ("SVC", "NuSVC"):
        return max(pair_violation(X[rows], signs, beta, params, b) for rows, signs, beta, b in _machines(model, y))
    rows, _, beta, b = next(_machines(model, y))
    f = kernel_times(X, beta, params)
    if kind == "OneClassSVM":
        return _violation(-f, -f, beta, 0.0, 1.0, params["nu"] * len(y), b)
    g, tube, C = y - f, params.get("epsilon", 0.1), params["C"]
    if kind == "NuSVR":
        return _two_groups(g, beta, rows, rows, C, C * params.get("nu", 0.5) * len(y) / 2)
    return _violation(
        g - np.where(beta < 0, -tube, tube), g - np.where(beta > 0, tube, -tube), beta, -C, C, intercept=b
    )


def score_error(model, X, y, params):
    """How far the first machine's scores are from those that its public attributes give."""
    rows, _, beta, intercept = next(_machines(model, y))
    if hasattr(model, "classes_"):
        model.set_params(decision_function_shape="ovo")
    scores = getattr(model, "decision_function", model.predict)(X[rows[:500]])
    return abs(scores.reshape(len(scores), -1)[:, 0] - kernel_times(X[rows], beta, params)[:500] - intercept).max()


def linear_objective(model, X, y, params):
    """The primal objective with an unpenalised intercept, summed over one-vs-rest machines."""
    if hasattr(model, "classes_"):
        scores = model.decision_function(X).reshape(len(y), -1)
        loss = np.maximum(0, 1 - np.where(y[:, None] == model.classes_[-scores.shape[1] :], scores, -scores))
        squared = params.get("loss", "squared_hinge") == "squared_hinge"
    else:
        loss = np.maximum(0, abs(y - model.predict(X)) - params.get("epsilon", 0.0))
        squared = params.get("loss") == "squared_epsilon_insensitive"
    return 0.5 * (_dense(model.coef_) ** 2).sum() + params["C"] * (loss ** (1 + squared)).sum()
