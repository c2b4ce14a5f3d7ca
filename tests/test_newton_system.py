"""Each way to a Newton direction, against the Hessian written out."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from margent.kernels.design import Design
from margent.solver.control import Control
from margent.solver.linear import newton_system
from margent.solver.linear.iterate import Iterate, duals_at
from margent.solver.linear.problem import HINGE, SIMPLEX, LinearProblem, Loss


@pytest.mark.parametrize(("always_square", "largest"), [(300, 2048), (0, 2048), (0, 0)], ids=["square", "rows", "cg"])
@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_directions(always_square, largest, classes, container, monkeypatch):
    for name, value in (("ALWAYS_SQUARE_UP_TO", always_square), ("LARGEST_SQUARE", largest), ("_CG_TOLERANCE", 1e-12)):
        monkeypatch.setattr(newton_system, name, value)
    rng, rows = np.random.default_rng(0), np.arange(3, 15)
    X, targets = rng.normal(size=(15, 37)), np.eye(classes)[rows % classes]
    loss = Loss(SIMPLEX if classes > 1 else HINGE)
    problem = LinearProblem(Design.as_it_is(container(X), 1), rows, targets, np.ones(12), loss, 1e-4)
    progress = duals_at(problem, 0.2 * rng.normal(size=(classes, 38)), band=3.0)
    curvatures, penalties = rng.random(12) * (rows % 5 > 0), np.append(np.ones(37), 0.01)
    hessian, downhill = np.diag(np.tile(penalties, classes)), rng.normal(size=(classes, 38))
    for row, curvature, is_free in zip(np.c_[X[rows], np.ones(12)], curvatures, progress.duals != targets, strict=True):
        own = np.diag(is_free) - np.outer(is_free, is_free) / is_free.sum() if classes > 1 else np.eye(1)
        hessian += curvature * np.kron(own, np.outer(row, row))
    system = newton_system.NewtonSystem(problem, Iterate.of(problem, progress), Control())
    direction = system.solve(curvatures, penalties, downhill)
    assert_allclose(direction.ravel(), np.linalg.solve(hessian, downhill.ravel()), atol=1e-7)
