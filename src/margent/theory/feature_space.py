"""Measures of rows in a kernel's feature space."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri

from margent.kernels.gram import Floats, Gram, Indices
from margent.solver.control import Control
from margent.solver.problem import Batch, new_variables
from margent.solver.solve import Solver

_BALL_TOL = 1e-7  # of the squared radius; the radius itself is second order in it
_EXACT_BALL_UP_TO = 500
_ENTRIES_PER_BLOCK = 2**22
_LARGEST_SPAN, _SPAN_CLUSTER = 3000, 750


def squared_radius(gram: Gram, rows: Indices, ridge: Floats, control: Control) -> float:
    """Of the smallest ball around the rows, each of which has `ridge` added to its own kernel value."""
    diagonal, start = gram.diagonal[rows] + ridge, np.zeros(rows.size)
    start[0] = 1
    spread = float((diagonal + diagonal[0] - 2 * block(gram, rows[:1], rows)[0])[1:].max(initial=0))
    if spread <= 0:
        return 0.0
    batch = Batch.of(new_variables(rows, diagonal / 2, 0.0, 2.0, start, ridge), [rows.size], spread / 8)
    solver = Solver(gram, control, control.memory, exact=rows.size <= _EXACT_BALL_UP_TO)
    solver.solve(batch, lambda _: np.array([spread / 8]), _BALL_TOL)
    support = batch.variables["beta"].nonzero()[0]
    beta = batch.variables["beta"][support]
    return float(beta @ (diagonal[support] - ridge[support] * beta - gram.product(rows[support], rows[support], beta)))


def block(gram: Gram, rows: Indices, cols: Indices) -> Floats:
    K = np.empty((rows.size, cols.size))
    gram.block(rows, cols, K)
    return K


def least_values(gram: Gram, rows: Indices) -> Iterator[float]:
    """Ever lower kernel values among the rows. The first comes cheaply, and the last is the least of all."""
    least, far = np.inf, rows[:: -(-rows.size // 16)].copy()
    for _ in range(3):
        K = block(gram, far, rows)
        least, far = min(least, K.min()), rows[K.argmin(axis=1)]
    yield least
    height = max(1, _ENTRIES_PER_BLOCK // rows.size)
    for start in range(0, rows.size, height):
        least = min(least, block(gram, rows[start : start + height], rows[start:]).min())
        yield least


def squared_spans(gram: Gram, support: Indices, is_free: np.ndarray, ridge: Floats) -> Floats:
    """From each support vector to the affine hull of the free ones, itself left out (Vapnik and Chapelle, 2000).

    Where the free ones are very many, only those in its neighbourhood count.
    """
    free, everyone = is_free.nonzero()[0], np.arange(support.size)
    if free.size <= _LARGEST_SPAN:
        return _spans(gram, support, ridge, free, everyone)
    seeds, spans = support[free[:: _SPAN_CLUSTER // 2]], np.empty(support.size)
    distances = gram.diagonal[seeds, None] + gram.diagonal[support] - 2 * block(gram, seeds, support)
    nearest = distances.argmin(axis=0)
    for seed, own in enumerate(distances):
        cluster = (nearest == seed).nonzero()[0]
        for part in np.array_split(cluster, -(-cluster.size // _SPAN_CLUSTER)) if cluster.size else ():
            basis = np.union1d(free[own[free].argsort()[:_SPAN_CLUSTER]], part[is_free[part]])
            spans[part] = _spans(gram, support, ridge, basis, part)
    return spans


def _spans(gram: Gram, support: Indices, ridge: Floats, basis: Indices, wanted: Indices) -> Floats:
    if not basis.size:
        return gram.diagonal[support[wanted]] + ridge[wanted]
    K = block(gram, support[basis], support[basis]) + np.diag(ridge[basis])
    lift = K.diagonal().mean() or 1.0  # a constant added to K leaves affine distances alone, and K definite
    for jitter in 10.0 ** np.arange(-12, 1, 2):
        lower, failure = dpotrf(K + lift + jitter * lift * np.eye(basis.size), lower=True)
        if not failure:
            break
    ones, spans = solve_triangular(lower, np.ones(basis.size), lower=True), np.empty(support.size)
    inverse = dtrtri(lower, lower=True)[0]
    bordered = np.einsum("ij,ij->j", inverse, inverse) - (ones @ inverse) ** 2 / (ones @ ones)
    spans[basis] = 1 / np.maximum(bordered, 1e-3 / lift)
    others = np.setdiff1d(wanted, basis)
    for part in np.array_split(others, 1 + others.size * basis.size // _ENTRIES_PER_BLOCK):
        along = (block(gram, support[part], support[basis]) + lift) @ inverse.T
        own = gram.diagonal[support[part]] + ridge[part] + lift
        spans[part] = own - np.einsum("ij,ij->i", along, along) + (1 - along @ ones) ** 2 / (ones @ ones)
    return np.maximum(spans[wanted], 0)
