"""Seeded random problems of every formulation, scale and degeneracy, with an independent check of each answer."""

import warnings

import numpy as np
import scipy.sparse as sp
from reference import dense, kernel_of, solve_qp
from sklearn.exceptions import ConvergenceWarning

import margent

NAMES = ["SVC", "squared", "hard", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVDD", "LinearSVC", "LinearSVR"]


def random_rows(rng, count):
    X = rng.normal(size=(count, int(rng.choice([1, 2, 5, 20, 70]))))
    quirk = rng.integers(9)
    if quirk == 0:
        X = np.round(X)
    elif quirk == 1:
        X = X[rng.integers(1 + count // 4, size=count)]
    elif quirk == 2:
        X *= 10 ** rng.uniform(-3, 3, X.shape[1])
    elif quirk == 3:
        X *= rng.random(X.shape) < 0.15
    elif quirk == 4:
        X = X[:, :1] * rng.normal(size=X.shape[1]) + 1e-7 * X
    elif quirk == 5:
        X[0] *= 100
    return X * 10.0 ** rng.choice([-4, 0, 0, 0, 3])


def random_problem(seed):
    rng, name = np.random.default_rng(seed), NAMES[seed % len(NAMES)]
    count = int(rng.choice([2, 3, 8, 30, 90, 700, 4000], p=[0.05, 0.05, 0.2, 0.3, 0.25, 0.12, 0.03]))
    X = random_rows(rng, count)
    signal = X[:, 0] / (X[:, 0].std() or 1) + rng.choice([0, 0.3, 5]) * rng.normal(size=count)
    y = (
        signal * 10.0 ** rng.choice([-5, 0, 0, 4])
        if name.endswith("R")
        else 1 * (signal > np.quantile(signal, rng.choice([0.5, 0.9])))
    )
    weights = [np.ones(count), rng.integers(4, size=count) * 1.0, 10 ** rng.uniform(-3, 3, count)][rng.integers(3)]
    weights[:2] += 1
    y[:2] = y[:2] if name.endswith("R") else (0, 1)
    C, nu = 10 ** rng.uniform(-4, 6), rng.choice([1e-6, 0.05, 0.5, 1.0])
    kernel = {"kernel": rng.choice(["linear", "poly", "rbf", "laplacian"]).item(), "coef0": float(rng.integers(2))}
    kernel["gamma"] = 10 ** rng.uniform(-2, 1.5) / (X.shape[1] * X.var() or 1)
    lighter = 2 * min(weights[y == 0].sum(), weights[y == 1].sum()) / weights.sum()
    model = {
        "SVC": margent.SVC(C=C, **kernel),
        "squared": margent.SVC(C=C, loss="squared_hinge", **kernel),
        "hard": margent.SVC(C=np.inf, **kernel),
        "NuSVC": margent.NuSVC(nu=nu * lighter, **kernel),
        "SVR": margent.SVR(C=C, epsilon=y.std() * rng.choice([0, 0.1, 5]), **kernel),
        "NuSVR": margent.NuSVR(C=C, nu=nu, **kernel),
        "OneClassSVM": margent.OneClassSVM(nu=nu, **kernel),
        "SVDD": margent.SVDD(nu=nu, **kernel),
        "LinearSVC": margent.LinearSVC(C=C, loss=rng.choice(["hinge", "squared_hinge"]).item()),
        "LinearSVR": margent.LinearSVR(C=C, epsilon=y.std() * rng.choice([0, 0.1])),
    }[name]
    return name, model, sp.csr_array(X) if rng.random() < 0.3 else X, y, weights


def check(seed, max_time=None):
    """Returns "solved", "proved", "warned" or "late". A wrong answer that claims to be right fails an assertion."""
    name, model, X, y, weights = random_problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.set_params(max_time=max_time).fit(X, y, weights)
        except margent.NotSeparableError as proof:
            K, beta = kernel_of(model, X[proof.rows], X[proof.rows]), proof.weights * (2 * y[proof.rows] - 1)
            assert abs(beta.sum()) < 1e-8 and abs(proof.weights.sum() - 2) < 1e-8
            assert beta @ K @ beta <= 1e-10 * max(K.max(), kernel_of(model, X, X).diagonal().mean())
            return "proved"
    assert np.isfinite(getattr(model, "decision_function", model.predict)(X)).all()
    assert bool(caught) != model.certificate_.converged
    if caught:
        return "late" if "max_time" in str(caught[0].message) else "warned"
    is_used = weights > 0
    (_check_linear if name.startswith("Linear") else _check_kernel)(name, model, dense(X), y, weights, is_used)
    return "solved"


def _check_kernel(name, model, X, y, weights, is_used):
    """The KKT conditions from the public attributes, and the objective against a QP solver where that is reliable."""
    beta = np.zeros(len(y))
    beta[model.support_] = dense(model.dual_coef_)[0]
    assert not beta[~is_used].any()
    X, y, weights, beta, b = X[is_used], y[is_used], weights[is_used], beta[is_used], model.intercept_[0]
    X = X - np.median(X, axis=0) * (model.kernel == "linear" and name != "OneClassSVM")
    K, signs, ridge, tube, scale = kernel_of(model, X, X), 2.0 * y - 1, 0 * weights, 0.0, 1.0
    if name.endswith("R"):
        target, lo, hi, total, tube = y, -model.C * weights, model.C * weights, 0, getattr(model, "epsilon", None)
        scale = min(np.ptp(y), 1) or 1
    elif name in ("OneClassSVM", "SVDD"):
        total = model.nu * weights.sum()
        beta, target = (beta * total, K.diagonal() * total / 2) if name == "SVDD" else (beta, 0 * weights)
        lo, hi, scale = 0 * weights, weights, max(1, 1e-9 * total * K.max())
    else:
        C = abs(beta).sum() / (model.nu * weights.sum()) if name == "NuSVC" else model.C
        box, ridge = signs * (np.inf if name == "squared" else C * weights), (name == "squared") / (2 * C * weights)
        target, lo, hi, total = signs, np.minimum(box, 0), np.maximum(box, 0), 0
    slack = 1e-9 * np.where(np.isfinite(hi - lo), hi - lo, 0)
    assert ((lo - slack <= beta) & (beta <= hi + slack)).all()
    assert abs(beta.sum() - total) <= 1e-8 * abs(beta).sum() + 1e-12 * slack.sum() * 1e9
    gradient, noise = target - K @ beta - ridge * beta, 1e-14 * (abs(K) @ abs(beta)).max()
    can_rise, can_fall = beta < hi - slack, beta > lo + slack
    if tube is None:  # the least tube that the conditions allow
        tube = max(
            0,
            (
                gradient[can_rise & (beta >= 0)].max(initial=-np.inf)
                - gradient[can_fall & (beta <= 0)].min(initial=np.inf)
            )
            / 2,
        )
    top = (gradient - np.where(beta < 0, -tube, tube))[can_rise].max(initial=-np.inf)
    bottom = (gradient - np.where(beta > 0, tube, -tube))[can_fall].min(initial=np.inf)
    assert (
        top - bottom <= 2 * model.tol * scale + noise
        if name.startswith("Nu")
        else top - bottom <= 1.01 * model.tol * scale + noise
    )
    if name in ("SVC", "squared") and len(y) <= 100 and 1e-3 < model.C * K.max() * weights.max() < 1e4:
        unit = max(model.C, 1.0)  # the reference wants a box of about 1
        best = unit * solve_qp(unit * (K + np.diag(ridge)), target, lo / unit, hi / unit, [(1, 0)])[1]
        assert -1e-6 <= (model.certificate_.dual - best) / (abs(best) + 1e-2) <= 1e-3  # the reference can stop short
    assert np.isfinite(b)


def _check_linear(name, model, X, y, weights, is_used):
    """No nearby point may be better than the certified gap allows."""

    def objective(w, b):
        scores = X @ w + b
        excess = np.maximum(1 - (2 * y - 1) * scores if name == "LinearSVC" else abs(y - scores) - model.epsilon, 0)
        return w @ w / 2 + model.C * weights @ excess ** (1 + model.loss.startswith("squared"))

    w, b, rng, certificate = model.coef_.ravel(), model.intercept_[0], np.random.default_rng(0), model.certificate_
    unit = 1.0 if name == "LinearSVC" else min(np.ptp(y[is_used]), 1) or 1
    allowed = 2 * model.tol * unit * model.C * weights.sum() + 1e-9 * certificate.primal
    assert abs(objective(w, b) - certificate.primal) <= allowed
    assert certificate.gap <= allowed
    for size in 10.0 ** -np.arange(5):
        assert (
            objective(w * (1 + size * rng.normal(size=w.size)), b + size * unit * rng.normal())
            >= certificate.primal - 2 * allowed
        )
