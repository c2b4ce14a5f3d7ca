"""Kernel regressors."""

from abc import ABCMeta, abstractmethod
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from margent.estimators.docs import documented
from margent.estimators.inputs import checked_targets, checked_weights
from margent.estimators.kernel_base import KernelEstimator
from margent.estimators.lazy import lazy_on_dask
from margent.estimators.parameters import COMMON, POSITIVE_OR_INFINITE
from margent.kernels.callable_gram import length
from margent.kernels.gram import Floats
from margent.kernels.kernel import KernelFunction
from margent.machines.formulations import EpsilonTube, Formulation, NuTube


class KernelRegressor(RegressorMixin, KernelEstimator, metaclass=ABCMeta):
    C: float

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight equals repeating the row, and zero equals removing it."""
        with self._fitting_on(X) as (X, control):
            y, weights = checked_targets(self, y, length(X)), checked_weights(sample_weight, length(X))
            self._train_single(X, y, weights, self._formulation(), control)
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The value at each row, in float64."""
        X, threads = self._new_rows(X)
        return self._scorer.scores(X, threads).ravel()


@documented
class SVR(KernelRegressor):
    """Support vector regression: errors of up to `epsilon` are free."""

    epsilon: float
    _rules: ClassVar = COMMON | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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

    def _formulation(self) -> Formulation:
        return EpsilonTube(float(self.C), float(self.epsilon))


@documented
class NuSVR(KernelRegressor):
    """Support vector regression whose tube is as wide as leaves a share `nu` of the rows outside."""

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return NuTube(float(self.C), float(self.nu))
