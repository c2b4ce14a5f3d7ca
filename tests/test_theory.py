"""Hyperplanes, margins, risk bounds and structures."""

import itertools

import matplotlib.figure
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, kernel_of, solve_qp
from sklearn.model_selection import LeaveOneOut, cross_val_score

from margent import SVC, SVR, Hyperplane, LinearSVC, NuSVC, margins, plot, risk_bounds, structure

FIVE = np.array([[1, 2], [2, 3], [3, 3], [2, 1], [3, 2]]), np.array([1, 1, 1, -1, -1])


def test_hyperplane_geometry():
    plane, X, y = Hyperplane([3, 4], -10), [[2, 6], [0, 0], [2, 1]], [1, -1, -1]
    assert_allclose(plane.distance(X), [4, 2, 0])
    assert_allclose(plane.project(sp.csr_array(X)), [[-0.4, 2.8], [1.2, 1.6], [2, 1]])
    assert_allclose(plane.functional_margin(X, [-1, -1, 1]), [-20, 10, 0])
    assert_allclose(plane.geometric_margin(X, y), [4, 2, 0])
    assert_allclose(plane.canonical(X[:2], y[:2]).w, [0.3, 0.4])
    for action, cause in (
        (lambda: plane.canonical(X, y), "does not separate"),
        (lambda: plane.distance([[1, 2, 3]]), "2 features"),
        (lambda: plane.functional_margin(X, [1, 2, 2]), "labels"),
        (lambda: Hyperplane([0, 0], 1), "zero"),
    ):
        with pytest.raises(ValueError, match=cause):
            action()


@pytest.mark.parametrize("model", [SVC(kernel="linear"), LinearSVC(loss="hinge")], ids=repr)
def test_margins_of_the_textbook_example(model):
    X, y = FIVE[0], np.where(FIVE[1] > 0, "yes", "<no>")
    found = margins(model.fit(X, y), X, y)
    assert_allclose(found.alpha, [5 / 9, 0, 8 / 9, 4 / 9, 1], atol=1e-8)
    assert_allclose(found.slack, [0, 0, 0, 0, 2 / 3], atol=1e-9)
    assert_allclose(found.geometric, model.hyperplane_.geometric_margin(X, y))
    assert list(found.role) == ["on the margin", "outside", "on the margin", "on the margin", "inside"]
    assert_allclose([found.width, found.primal, found.dual], [3 / 5**0.5, 16 / 9, 16 / 9])
    assert "on the margin" in repr(found)
    assert "&lt;no&gt;" in found._repr_html_()
    assert_allclose(found.to_frame()["slack"], found.slack, atol=1e-11)
    assert not hasattr(SVC().fit(X, y), "hyperplane_")


@pytest.mark.parametrize(
    "model", [SVC(), SVC(loss="squared_hinge"), SVC(multi_class="ovr"), NuSVC(), LinearSVC()], ids=repr
)
def test_multiclass_objectives_agree_with_the_certificate(model):
    (X, y), weights = blobs(150, 3), np.arange(150) % 4
    found = margins(model.set_params(class_weight={1: 1.5}).fit(X, y, weights), X, y, weights)
    assert len(found) == len(found.to_frame()) == 3
    for own, certificate in zip(found.values(), model.certificate_.machines, strict=True):
        assert_allclose([own.primal, own.dual], [certificate.primal, certificate.dual], rtol=1e-6)
        assert_array_equal(own.y == 1, y[own.rows] == own.classes[0])


def test_other_rows_are_noticed():
    X, y = blobs()
    model, nudged = SVC().fit(X, y), X.copy()
    nudged[np.setdiff1d(np.arange(60), model.support_)[0], 1] += 1e-6
    assert margins(model, sp.csr_array(X), list(y)).alpha.size == 60
    for arguments, name in (
        ((nudged, y), "X"),
        ((X[::-1], y[::-1]), "X"),
        ((X[:50], y[:50]), "X"),
        ((X, 1 - y), "y"),
        ((X, y, 2), "sample_weight"),
    ):
        with pytest.raises(ValueError, match=f"{name} is not what the model was fitted on"):
            margins(model, *arguments)
    with pytest.raises(TypeError, match="SVR"):
        margins(SVR().fit(X, y), X, y)


@pytest.mark.parametrize("seed", range(12))
def test_bounds_by_their_definitions_and_against_leave_one_out(seed):
    options = [{"C": 0.3}, {"C": 30}, {"C": np.inf}, {"C": 3, "loss": "squared_hinge"}][seed % 4]
    X, y = blobs(50, seed=seed, spread=8 if options["C"] == np.inf else 2)
    model = SVC(kernel=["rbf", "linear", "poly"][seed % 3], gamma=0.3, coef0=1, **options).fit(X, y)
    bounds, found, K = risk_bounds(model, X, y, confidence=0.9), margins(model, X, y), kernel_of(model, X, X)
    square = solve_qp(2 * K, K.diagonal(), 0, 1, [(1, 1)])[1]
    assert bounds.radius**2 == pytest.approx(square, rel=1e-8)
    dimension = {"rbf": np.inf, "linear": 3, "poly": 20}[model.kernel]
    assert bounds.vc_dimension == min(np.ceil(square * found.norm**2), dimension) + 1
    h = min(bounds.vc_dimension, 100)
    assert bounds.confidence_term == pytest.approx(np.sqrt((h * (np.log(100 / h) + 1) - np.log(0.1 / 4)) / 50))
    assert bounds.risk_bound == pytest.approx(np.mean(found.functional < 1 - 1e-3) + bounds.confidence_term)
    assert bounds.xi_alpha == np.mean(2 * found.alpha * (K.diagonal().max() - K.min()) + found.slack >= 1)
    ridged, beta = K + np.eye(50) * ("loss" in options) / (2 * model.C), found.alpha * found.y
    square = solve_qp(2 * ridged, ridged.diagonal(), 0, 1, [(1, 1)])[1]
    assert bounds.radius_margin == pytest.approx(4 * square * (beta @ ridged @ beta) / 50)

    error = 1 - cross_val_score(model, X, y, cv=LeaveOneOut()).mean()
    assert all(getattr(bounds, name) >= error - 1e-12 for name, kind in bounds.kinds.items() if kind == "bound")
    assert bounds.span == pytest.approx(error, abs=0.1)


def test_random_labels_get_no_guarantee():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 40)), np.arange(3000) % 2
    bounds = risk_bounds(SVC(C=1e-4, gamma=1).fit(X, y), X, y)
    assert bounds.training_error == 0
    assert "risk_bound" in bounds.vacuous
    assert "vacuous" in repr(bounds)


def test_the_span_of_many_free_vectors_tracks_the_test_error():
    (X, y), test = blobs(4500, features=8), blobs(4000, features=8, seed=1)
    model = SVC(C=100, gamma=0.8).fit(X, y)
    assert risk_bounds(model, X, y).span == pytest.approx(1 - model.score(*test), abs=0.04)


def test_structure_is_nested_and_agrees_with_single_fits():
    X, y = blobs(2000, spread=2)
    model = SVC(gamma=0.1)
    found = structure(model, X, y)
    assert not hasattr(model, "support_")
    assert all(a < b for a, b in itertools.pairwise(found.squared_norm))
    assert 0 < found.best < found.C.size - 1
    alone = risk_bounds(model.set_params(C=found.best_C).fit(X, y), X, y)
    assert alone.risk_bound == pytest.approx(found.risk_bound.min(), abs=0.01)
    assert "<- best" in repr(found)
    assert list(structure(LinearSVC(), *blobs(90, 3), Cs=[0.1, 1])) == [(0, "rest"), (1, "rest"), (2, "rest")]


@pytest.mark.parametrize("classes", [2, 3])
def test_pictures(classes, tmp_path):
    X, y = blobs(80, classes, 2)
    y = np.array([r"$\bad$", "_hidden", "c"])[y]
    model, figure = SVC().fit(X, y), matplotlib.figure.Figure()
    first, second, third = figure.subplots(3)
    legend = [text.get_text() for text in plot.boundary(model, X, y, ax=first).get_legend().get_texts()]
    assert {" _hidden", "support vector"} <= set(legend)
    assert ("slack" in legend) == (classes == 2)
    plot.margin_distribution(margins(model, X, y), ax=second)
    assert sum(bar.get_height() for bar in second.patches) == 80 * (classes - 1)
    found = structure(model, X, y == y[0])
    assert_array_equal(plot.risk_curve(found, ax=third).lines[2].get_ydata(), found.risk_bound)
    figure.savefig(tmp_path / "pictures.png")
