"""A fresh start for large problems on which SMO has stalled.

They stall because the kernel matrix is, to working precision, of low rank. So factor it as G G', and solve the
linear problem on G by Newton's method, whose number of steps hardly depends on the conditioning.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from margent.kernels.design import Design
from margent.kernels.gram import Floats, Gram, Indices
from margent.runtime.blas import single_threaded_blas
from margent.runtime.threads import each
from margent.solver.control import Control
from margent.solver.linear.newton import newton
from margent.solver.linear.problem import HINGE, LinearProblem, Loss, Progress

_CANDIDATES = 96  # pivots that are tried at once
_WEAKEST_PIVOT = 1e-3  # as a share of the largest residual
_WANTED_ERROR, _USELESS_ERROR = 1e-2, 10.0  # of a gradient, from the part of the matrix that is left out
_HIGHEST_RANK = 1000  # beyond, pivoting is the quicker
_MOST_STEPS = 600
_ROWS_PER_TASK = 2048


def factor(gram: Gram, rows: Indices, tolerance: float, most: int, control: Control) -> tuple[Floats, float]:
    """A pivoted Cholesky factor of up to `most` columns, and the largest diagonal entry that it leaves out."""
    residuals, floor = gram.diagonal[rows].copy(), 8 * gram.rounding.of_row[rows] * gram.rounding.of_col[rows]
    G, rank, draws = np.zeros((rows.size, most)), 0, np.random.default_rng(0)
    spans = [slice(start, start + _ROWS_PER_TASK) for start in range(0, rows.size, _ROWS_PER_TASK)]
    while True:
        residuals[residuals <= floor] = 0
        if residuals.max() <= tolerance or rank == most or control.is_out_of_time():
            return G[:, :rank], float(residuals.max())
        # The largest residuals crowd together, so a random factor spreads the candidates out.
        candidates = np.argsort(-residuals * draws.uniform(0.05, 1, rows.size))[: min(_CANDIDATES, most - rank)]
        candidates = candidates[residuals[candidates] > 0]
        K = np.empty((candidates.size, rows.size))
        gram.block(rows[candidates], rows, K)
        known = G[candidates, :rank]
        schur = K[:, candidates] - known @ known.T
        residuals[candidates] = np.minimum(residuals[candidates], schur.diagonal())
        lower, order, found, _ = dpstrf(
            schur, tol=max(_WEAKEST_PIVOT * residuals.max(), floor[candidates].max()), lower=True
        )
        chosen, lower = order[:found] - 1, lower[:found, :found]

        def extend(
            span: slice, rank: int = rank, K: Floats = K[chosen], known: Floats = known[chosen], lower: Floats = lower
        ) -> None:
            new = solve_triangular(lower, K[:, span] - known @ G[span, :rank].T, lower=True, check_finite=False)
            G[span, rank : rank + len(new)] = new.T
            residuals[span] -= np.einsum("ij,ij->j", new, new)

        if found:
            each(extend, spans, control.threads)
        residuals[candidates[chosen] if found else candidates], rank = 0, rank + found


def low_rank_start(gram: Gram, variables: NDArray, tol: float, memory: int, control: Control) -> Floats | None:
    """Coefficients near the optimum, or None where the rank is too high or the problem has another form."""
    lo, hi, ridge, group = (variables[field] for field in ("lo", "hi", "ridge", "group"))
    is_squared = bool(ridge.any())
    costs, groups = 0.5 / np.maximum(ridge, 1e-300) if is_squared else hi - lo, int(group.max()) + 1
    if ((lo != 0) & (hi != 0)).any() or not np.isfinite(costs).all() or (is_squared and (hi - lo < np.inf).any()):
        return None
    keys, places = np.unique(variables["row"].astype(np.intp) * 2 + group, return_inverse=True)
    spread = float(variables["target"].std()) or 1e3 * tol
    reach = float(np.sqrt((costs**2).sum())) / spread
    most = min(memory // (12 * keys.size), _HIGHEST_RANK, keys.size)
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        G, left_out = factor(gram, keys // 2, _WANTED_ERROR / reach, most, control)
        if left_out * reach > _USELESS_ERROR or not G.size:
            return None
        design = Design.as_it_is(np.hstack([G, keys[:, None] % 2][:groups], dtype=float), control.threads)
        totals = np.array([variables["beta"][group == 1].sum(), variables["beta"].sum()][-groups:])
        targets, sides = variables["target"][:, None].copy(), np.where(hi > 0, 1.0, -1.0)[:, None]
        problem = LinearProblem(
            design,
            places,
            targets,
            costs,
            Loss(HINGE, is_squared),
            tol / 4,
            sides=sides,
            totals=totals,
            needs_duals=True,
        )
        del G
        progress = Progress.at_zero(problem)
        newton(problem, progress, replace(control, most_steps=_MOST_STEPS), 2 * spread)
    return costs * progress.duals[:, 0]
