"""The general problem against a QP solver."""

import numpy as np
import pytest
from reference import kernel_matrix, solve_qp

from margent.kernels.callable_gram import CallableGram
from margent.kernels.cpu_gram import coordinate_gram, precomputed_gram
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.solver.control import Control
from margent.solver.descent import Descent
from margent.solver.problem import SOLVED, Batch, new_variables
from margent.solver.solve import Solver


def random_problem(seed, rows, size):
    """Any boxes, ridges and groups, several variables to a row, and a start inside the box."""
    rng = np.random.default_rng(seed)
    X, kernel = rng.normal(size=(rows, 4)), Kernel(["rbf", "linear", "poly"][seed % 3], 0.3, 2, 1.0)
    lo, hi = -rng.exponential(size=size) * (rng.random(size) < 0.7), rng.exponential(size=size)
    ridge, group = rng.random(size) * (seed % 4 == 1), rng.integers(1 + seed % 2, size=size)
    variables = new_variables(
        rng.integers(rows, size=size), rng.normal(size=size), lo, hi, 0.1 * (lo + hi), ridge, group
    )
    K = kernel_matrix(X, X, kernel.function, 0.3, 2, 1.0)
    return X, kernel, K, variables


def hessian(K, variables):
    return K[np.ix_(variables["row"], variables["row"])] + np.diag(variables["ridge"])


def optimum(K, variables):
    masks = [variables["group"] == group for group in np.unique(variables["group"])]
    sums = [(mask, variables["beta"][mask].sum()) for mask in masks]
    return solve_qp(hessian(K, variables), variables["target"], variables["lo"], variables["hi"], sums)[1]


@pytest.mark.parametrize("seed", range(24))
def test_exact_solutions_match_a_qp_solver(seed):
    _, _, K, variables = random_problem(seed, 50, 70)
    best, batch = optimum(K, variables), Batch.of(variables, [70])
    Solver(precomputed_gram(K, 1), Control(), 2**24, exact=True).solve(batch, lambda _: np.ones(1), 1e-3)
    assert batch.problems["violation"][0] < 1e-9
    assert batch.problems["dual"][0] == pytest.approx(best, rel=1e-8, abs=1e-8)
    assert 0 <= batch.problems["gap"][0] < 1e-8


@pytest.mark.parametrize("seed", range(12))
def test_pivoting_alone_matches_a_qp_solver(seed):
    _, _, K, variables = random_problem(seed, 50, 70)
    best, Q, batch = optimum(K, variables), hessian(K, variables), Batch.of(variables, [70], 1e-9)
    variables["gradient"] = variables["target"] - Q @ variables["beta"]
    Descent(precomputed_gram(K, 1), Control(), 2**24).pivot(variables, batch.problems[0], 1.0)
    beta = variables["beta"]
    assert batch.problems["status"][0] == SOLVED
    assert variables["target"] @ beta - beta @ Q @ beta / 2 == pytest.approx(best, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("supplier", ["tiles", "function"])
def test_decomposition_in_little_memory_meets_the_kkt_conditions(seed, supplier):
    X, kernel, K, variables = random_problem(seed, 900, 1500)
    rows, start = np.arange(900), variables["beta"].copy()
    if supplier == "tiles":
        gram = coordinate_gram(kernel, Layout.choose(X, rows, False), X, rows, 2, rough=True)
    else:
        gram = CallableGram(lambda a, b: K[np.ix_(a, b)], rows)
    batch = Batch.of(variables, [1500])
    Solver(gram, Control(threads=2), memory=1).solve(batch, lambda _: np.ones(1), 1e-4)
    beta, violations = variables["beta"], []
    gradient = variables["target"] - hessian(K, variables) @ beta
    assert ((variables["lo"] <= beta) & (beta <= variables["hi"])).all()
    for group in np.unique(variables["group"]):
        own = variables["group"] == group
        assert beta[own].sum() == pytest.approx(start[own].sum(), abs=1e-8)
        violations.append(
            gradient[own & (beta < variables["hi"])].max() - gradient[own & (beta > variables["lo"])].min()
        )
    assert max(violations) <= 1e-4
    assert batch.problems["violation"][0] == pytest.approx(max(*violations, 0), abs=1e-10)
