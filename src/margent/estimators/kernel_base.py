"""What the kernel estimators share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import Tags

from margent.estimators.base import Estimator, as_configured
from margent.estimators.inputs import checked_matrix
from margent.kernels.callable_gram import length
from margent.kernels.cluster_gram import RemoteRows, is_dask_array, remote_rows
from margent.kernels.device import device_if_present
from margent.kernels.duplicates import can_compare_rows
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel, KernelFunction
from margent.machines.certificate import Certificate
from margent.machines.formulations import Formulation
from margent.machines.model import Model
from margent.machines.samples import Samples, merged_weights, variance
from margent.machines.schemes import Scheme, Single
from margent.machines.training import Fit, Trainer
from margent.runtime.compile import read_only
from margent.solver.control import Control


class KernelEstimator(Estimator):
    kernel: str | KernelFunction
    gamma: float | str
    degree: int
    coef0: float
    cache_size: float
    shrinking: bool
    device: str
    n_iter_: Any
    _model: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @property
    def coef_(self) -> Any:
        """The normal w of each machine's hyperplane, for a linear kernel. Shape (n_machines, n_features)."""
        self._require_fit()
        normals = self._model.normals
        if normals is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if not sp.issparse(normals):
            return read_only(normals)
        normals = as_configured(normals.copy())
        normals.data.flags.writeable = False
        return normals

    @contextmanager
    def _fitting_on(self, X: Any) -> Iterator[tuple[Any, Control]]:
        """The frame of `fit`, with the checked rows. Those of a Dask array stay on the workers."""
        with self._fitting() as control:
            if not (is_dask_array(X) and Kernel(self.kernel).has_coordinates):
                yield self._training_rows(X, control.threads), control
                return
            with remote_rows(X) as rows:
                self.n_features_in_ = rows.shape[1]
                self.__dict__.pop("feature_names_in_", None)
                yield rows, control

    @property
    def _scorer(self) -> Model:
        """A model that was fitted on a GPU predicts on the CPU where there is none."""
        return self._model.on(device_if_present(self.device))

    def _training_rows(self, X: Any, threads: int) -> Any:
        if callable(self.kernel):
            return _sliceable(X)
        X = self._matrix(X, self.kernel, True, threads)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _new_rows(self, X: Any) -> tuple[Any, int]:
        """Rows to score, and the threads to do it with."""
        self._require_fit()
        function = self._model.kernel.function
        threads = self._threads_for(X)
        return _sliceable(X) if callable(function) else self._matrix(X, function, False, threads), threads

    def _matrix(self, X: Any, kernel: str, reset: bool, threads: int) -> Any:
        if kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        return checked_matrix(self, X, reset, threads)

    def _samples(self, X: Any, targets: NDArray, weights: Floats, control: Control) -> Samples:
        can_merge = Kernel(self.kernel).has_coordinates and not isinstance(X, RemoteRows)
        # A row that calibration holds out must not have a twin in training.
        must_merge = bool(vars(self).get("probability")) and can_compare_rows(X)
        return Samples.of(X, targets, weights, can_merge or must_merge, control.threads)

    def _trainer(self, samples: Samples, sample_weights: Floats, formulation: Formulation, control: Control) -> Trainer:
        control.memory, control.shrinking = int(self.cache_size * 2**20), bool(self.shrinking)
        kernel = self._resolved_kernel(self.gamma, samples, sample_weights, control.threads)
        return Trainer(kernel, formulation, float(self.tol), control, bool(vars(self).get("probability")))

    def _resolved_kernel(self, gamma: float | str, samples: Samples, sample_weights: Floats, threads: int) -> Kernel:
        """`sample_weights` leave out the classes' weights, which have no say in gamma."""
        X = samples.X
        if self.kernel == "linear" or not Kernel(self.kernel).has_coordinates:
            gamma = 1.0
        elif gamma == "auto":
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            weights = merged_weights(samples.first, sample_weights)
            with np.errstate(over="ignore", invalid="ignore"):
                spread = variance(X, weights, threads) * X.shape[1]
            gamma = 1 / spread if spread else 1.0
            if not 0 < gamma < math.inf:
                raise ValueError("gamma='scale' overflows: the variance of X is beyond float64. Scale the features.")
        return Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))

    def _train(self, train: Callable[[Scheme, Model | None], Fit], scheme: Scheme) -> Fit:
        fit = train(scheme, vars(self).get("_model") if self.warm_start else None)
        X = scheme.samples.X
        self._adopt(fit.model, fit.certificate, getattr(X, "shape", (length(X),)))
        self._warn_unless_converged(fit.statuses)
        return fit

    def _adopt(self, model: Model, certificate: Certificate, shape: tuple[int, ...]) -> None:
        """Set the attributes that every kernel estimator has."""
        self._model, self.certificate_, self.fit_status_ = model, certificate, int(not certificate.converged)
        self._gamma, self.shape_fit_ = model.kernel.gamma, shape
        self.support_, self.intercept_ = model.support.astype(np.int32), model.intercepts.copy()
        self.support_vectors_ = as_configured(model.vectors) if model.kernel.has_coordinates else np.empty((0, 0))

    def _train_single(
        self, X: Any, targets: Floats, weights: Floats, formulation: Formulation, control: Control
    ) -> None:
        samples = self._samples(X, targets, weights, control)
        fit = self._train(self._trainer(samples, weights, formulation, control).train, Single(samples))
        self._lay_out_single(int(fit.steps[0]))

    def _lay_out_single(self, steps: int) -> None:
        self.n_support_, self.n_iter_ = np.array([self.support_.size], np.int32), steps
        self._set_dual_coef(self._model.coefficients.machines, 1)

    def _set_dual_coef(self, places: NDArray, height: int) -> None:
        """Lay the coefficients out, each in the row that `places` gives."""
        coefs, layout = self._model.coefficients, np.zeros((height, self.support_.size))
        layout[places, coefs.rows] = coefs.values
        self.dual_coef_ = as_configured(sp.csr_array(layout)) if sp.issparse(self.support_vectors_) else layout


def _sliceable(X: Any) -> Any:
    if not length(X):
        raise ValueError("X has no rows.")
    return X.tocsr() if sp.issparse(X) else X
