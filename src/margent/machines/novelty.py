"""The boundary that a novelty model draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from margent.kernels.callable_gram import diagonal_of, length
from margent.kernels.gram import Floats, Indices
from margent.machines.model import Model
from margent.machines.voting import by_sign

_ROUNDING = 1e-11  # as a share of the terms that a score sums


@dataclass(frozen=True)
class Boundary:
    offset: float  # a row's raw score on the boundary
    rounding: float  # scores this near to zero are zero
    is_ball: bool = False
    constant_diagonal: float | None = None  # K(x, x), where it is the same for every x

    @np.errstate(over="ignore", invalid="ignore")
    def scores(self, model: Model, X: Any, threads: int) -> Floats:
        if not self.is_ball:
            scores = model.scores(X, threads).ravel()
        elif model.normals is not None:
            scores = -self.offset - _squared_distances(X, _centre(model))
        else:
            own = diagonal(model, X) if self.constant_diagonal is None else self.constant_diagonal
            scores = 2 * model.scores(X, threads).ravel() - own
        if not np.isfinite(scores).all():
            raise model.kernel.overflow()
        return np.where(abs(scores) <= self.rounding, 0.0, scores)

    def is_inside(self, model: Model, X: Any, threads: int) -> Indices:
        if self.is_ball and self.constant_diagonal is None:
            return (self.scores(model, X, threads) >= 0).astype(np.intp)
        shift = (self.rounding - (self.constant_diagonal or 0)) / (1 + self.is_ball)
        return model.labels(X, lambda scores, *doubts: by_sign(scores + shift, *doubts), threads)


def diagonal(model: Model, X: Any) -> Floats:
    """K(x, x) of each row."""
    kernel = model.kernel
    if callable(kernel.function):
        return diagonal_of(kernel.function, X)
    return np.ones(length(X)) if kernel.is_radial else kernel.of_products((X * X).sum(axis=1))


def _support_diagonal(model: Model, training_rows: Any) -> Floats:
    return training_rows.diagonal()[model.support] if model.vectors is None else diagonal(model, model.vectors)


def _centre(model: Model) -> Floats:
    coefs, vectors = model.coefficients, model.vectors
    first = np.ravel(vectors[[0]].toarray()) if sp.issparse(vectors) else vectors[0]
    return (
        coefs.values @ vectors[coefs.rows]
        if sp.issparse(vectors)
        else first + coefs.values @ (vectors - first)[coefs.rows]
    )


def _squared_distances(X: Any, centre: Floats) -> Floats:
    if not sp.issparse(X):
        return ((X - centre) ** 2).sum(axis=1)
    gaps, seen = X.copy(), X.copy()
    gaps.data, seen.data = (X.data - centre[X.indices]) ** 2, centre[X.indices] ** 2
    return gaps.sum(axis=1) + np.maximum((centre**2).sum() - seen.sum(axis=1), 0) * (np.diff(X.indptr) < X.shape[1])


def plane_boundary(model: Model, training_rows: Any) -> Boundary:
    size = model.coefficients.values @ abs(_support_diagonal(model, training_rows))[model.coefficients.rows]
    return Boundary(-float(model.intercepts[0]), _ROUNDING * float(size))


def ball_boundary(model: Model, training_rows: Any, threads: int) -> Boundary:
    own = _support_diagonal(model, training_rows)
    weights = np.bincount(model.coefficients.rows, model.coefficients.values)
    if model.normals is not None:
        # Around a point among the rows, where 2 f(x) - K(x, x) holds without the cancellation of an offset.
        centre = _centre(model)
        origin = centre - np.ravel(model.normals.toarray() if sp.issparse(model.normals) else model.normals)
        level = model.intercepts[0] + (centre - origin) @ origin
        squared_radius = max(2 * level + (centre - origin) @ (centre - origin), 0.0)
        return Boundary(-float(squared_radius), _ROUNDING * float(squared_radius + 1e-20 * own.max()), True)
    vectors = training_rows[model.support] if model.vectors is None else model.vectors
    squared_radius = max(weights @ model.scores(vectors, threads).ravel() + model.intercepts[0], 0.0)
    constant = float(own[0]) if model.kernel.is_radial or model.vectors is None else None
    return Boundary(-float(squared_radius), _ROUNDING * float(weights @ abs(own)), True, constant)
