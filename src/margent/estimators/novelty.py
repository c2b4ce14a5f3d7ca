"""Novelty detection: is a row like the training rows?"""

from abc import ABCMeta, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from margent.estimators.docs import documented
from margent.estimators.inputs import checked_weights
from margent.estimators.kernel_base import KernelEstimator
from margent.estimators.lazy import lazy_on_dask
from margent.kernels.callable_gram import length
from margent.kernels.gram import Floats
from margent.kernels.kernel import KernelFunction
from margent.machines.formulations import Ball, OneClass
from margent.machines.novelty import Boundary, ball_boundary, plane_boundary
from margent.solver.control import Control


class NoveltyDetector(OutlierMixin, KernelEstimator, metaclass=ABCMeta):
    nu: float
    _boundary: Boundary

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    @abstractmethod
    def _enclose(self, X: Any, weights: Floats, control: Control) -> Boundary: ...

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the boundary. `y` is ignored. A weight equals repeating the row, and zero equals removing it."""
        with self._fitting_on(X) as (X, control):
            self._adopt_boundary(self._enclose(X, checked_weights(sample_weight, length(X)), control))
        return self

    def _adopt_boundary(self, boundary: Boundary) -> None:
        self._boundary, self.offset_ = boundary, np.array([boundary.offset])
        if boundary.is_ball:
            self.radius_ = float(np.sqrt(-boundary.offset))

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Positive inside the boundary and negative outside. A score within rounding of zero is zero."""
        X, threads = self._new_rows(X)
        return self._boundary.scores(self._scorer, X, threads)

    @lazy_on_dask
    def score_samples(self, X: Any) -> Floats:
        """`decision_function(X) + offset_`: higher is more like the training rows."""
        return self.decision_function(X) + self.offset_

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[np.intp]:
        """1 for rows inside or on the boundary, and -1 for the others."""
        X, threads = self._new_rows(X)
        return 2 * self._boundary.is_inside(self._scorer, X, threads) - 1


@documented
class OneClassSVM(NoveltyDetector):
    """Novelty detection by the plane that best parts the rows from the origin of feature space."""

    def _enclose(self, X: Any, weights: Floats, control: Control) -> Boundary:
        self._train_single(X, np.zeros(weights.size), weights, OneClass(float(self.nu)), control)
        return plane_boundary(self._model, X)


@documented
class SVDD(NoveltyDetector):
    """Novelty detection by the smallest ball in feature space that holds all but a share `nu` of the rows.

    `decision_function` is the squared `radius_` less the squared distance from the centre, and `dual_coef_` sums
    to 1. With a radial kernel, the boundary is that of `OneClassSVM`.
    """

    def _enclose(self, X: Any, weights: Floats, control: Control) -> Boundary:
        if self.kernel == "precomputed" and np.ptp(X.diagonal()) > 1e-9 * abs(X.diagonal()).max():
            raise ValueError(
                "SVDD needs K(x, x) of new rows, which a precomputed kernel gives only if its diagonal is constant. "
                "Pass the kernel as a function instead."
            )
        self._train_single(X, np.zeros(weights.size), weights, Ball(float(self.nu)), control)
        return ball_boundary(self._model, X, control.threads)
