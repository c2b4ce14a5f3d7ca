"""Calibrated probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from margent import SVC, LinearSVC, NuSVC
from margent.machines.calibration import probabilities

MODELS = [
    SVC(),
    SVC(C=100, gamma=1),
    SVC(kernel="linear"),
    SVC(loss="squared_hinge"),
    SVC(multi_class="ovr"),
    NuSVC(nu=0.7),
    LinearSVC(),
    LinearSVC(multi_class="crammer_singer"),
]


def calibrated(model):
    return type(model)(**model.get_params() | {"probability": True})


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (600, 4), (5000, 2)])
def test_log_loss_is_as_good_as_refitting_every_fold(model, rows, classes):
    (X, y), (T, truth) = blobs(rows, classes, 5), blobs(4000, classes, 5, seed=1)
    fitted = calibrated(model).fit(X, y)
    ours, theirs = fitted.predict_proba(T), CalibratedClassifierCV(model, ensemble=False).fit(X, y).predict_proba(T)
    # For several classes the reference calibrates votes and not pairs, which suits an overfitted model better.
    assert log_loss(truth, ours) <= log_loss(truth, theirs) * (
        1.1 if classes > 2 and model.get_params().get("C") == 100 else 1.03
    )
    assert_allclose(ours.sum(axis=1), 1)
    assert_array_equal(fitted.predict(T), ours.argmax(axis=1))
    assert_array_equal(calibrated(model).set_params(n_jobs=1).fit(X, y).predict_proba(T), ours)


@pytest.mark.parametrize(
    "model",
    [SVC(C=0.01), SVC(), SVC(C=np.inf), SVC(C=np.inf, kernel="linear"), NuSVC(nu=0.2), LinearSVC(C=0.01)],
    ids=repr,
)
def test_tight_clusters_are_never_inverted(model):
    for seed, sizes in enumerate([(1, 1), (2, 2), (1, 3), (2, 5), (3, 3), (4, 4), (5, 7), (3, 3, 3), (2, 4, 6)] * 3):
        y = np.arange(len(sizes)).repeat(sizes)
        X = 0.2 * np.random.default_rng(seed).normal(size=(len(y), 3)) + 4 * np.eye(3)[y]
        assert_array_equal(calibrated(model).fit(X, y).predict(X), y, str(sizes))


def test_an_overfitted_model_of_noise_knows_that_it_knows_nothing():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 30)), rng.random(400) < 0.3
    assert_allclose(
        SVC(C=100, probability=True).fit(X, y).predict_proba(rng.normal(size=(200, 30)))[:, 1], y.mean(), atol=0.12
    )


def test_weights_are_repeats():
    X, y = blobs(200, 3)
    counts = np.arange(200) % 4
    weighted, repeated = (
        SVC(probability=True).fit(X, y, counts),
        SVC(probability=True).fit(X.repeat(counts, 0), y.repeat(counts)),
    )
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)
    for model in (SVC(probability=True), LinearSVC(probability=True)):
        plain = model.fit(X, y).predict_proba(X)[:, 0].mean()
        assert model.fit(X, y, np.where(y == 0, 9, 1)).predict_proba(X)[:, 0].mean() > plain + 0.03


def test_coupling_recovers_consistent_probabilities():
    truth = np.random.default_rng(0).dirichlet(np.ones(6), 20)
    first, second = np.triu_indices(6, 1)
    logits = np.log(truth[:, first] / truth[:, second])
    assert_allclose(probabilities(logits, np.tile([1.0, 0.0], (15, 1)), has_pairs=True), truth, atol=1e-10)


def test_libsvms_sigmoid_parameters():
    X, y = blobs(100)
    model = SVC(probability=True).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 0], expit(model.probA_ * model.decision_function(X) - model.probB_))


def test_probabilities_must_be_asked_for_before_fitting():
    model = SVC().fit(*blobs())
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(blobs()[0])
