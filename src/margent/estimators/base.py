"""What all estimators share, and what the kernel estimators add."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from margent.estimators.inputs import checked_matrix
from margent.estimators.parameters import COMMON, Allowed, check_parameters
from margent.estimators.progress import progress_bar
from margent.kernels.callable_gram import length
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel, KernelFunction
from margent.machines.certificate import Certificate
from margent.machines.formulations import Formulation
from margent.machines.model import Model
from margent.machines.samples import Samples, merged_weights, variance
from margent.machines.schemes import Scheme
from margent.machines.training import Fit, Trainer
from margent.runtime.compile import read_only
from margent.runtime.threads import thread_count
from margent.solver.control import UNLIMITED, Control
from margent.solver.problem import OUT_OF_STEPS, OUT_OF_TIME


class Estimator(BaseEstimator):
    tol: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool
    certificate_: Certificate
    _rules: ClassVar[Mapping[str, Allowed]] = COMMON

    def _keep_parameters(self, given: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, as scikit-learn asks."""
        self.__dict__.update((name, value) for name, value in given.items() if name not in ("self", "__class__"))

    @contextmanager
    def _fitting(self) -> Iterator[Control]:
        """The frame of every `fit`. One that fails or is interrupted leaves the estimator as it was."""
        check_parameters(self, self._rules)
        before = vars(self).copy()
        control = Control(
            threads=thread_count(self.n_jobs),
            most_steps=UNLIMITED if self.max_iter == -1 else min(int(self.max_iter), UNLIMITED),
            deadline=time.monotonic() + (self.max_time or math.inf),
        )
        try:
            with progress_bar(f"Fitting {type(self).__name__}", bool(self.verbose)) as control.on_progress:
                yield control
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _warn_unless_converged(self, statuses: NDArray) -> None:
        if self.certificate_.converged:
            return
        if OUT_OF_TIME in statuses:
            cause, remedy = f"Solver terminated early (max_time={self.max_time})", "Allow more time"
        elif OUT_OF_STEPS in statuses:
            cause, remedy = f"Solver terminated early (max_iter={self.max_iter})", "Allow more iterations"
        else:
            cause, remedy = "Solver stopped at the limit of float64's precision on this problem", "Lower C, raise tol"
        found = f"the KKT violation is {self.certificate_.kkt_violation:.3g}, with tol={self.tol:g}"
        warnings.warn(f"{cause}: {found}. {remedy}, or scale the features.", ConvergenceWarning, stacklevel=4)

    def _require_fit(self) -> None:
        if "certificate_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")


class KernelEstimator(Estimator):
    kernel: str | KernelFunction
    gamma: float | str
    degree: int
    coef0: float
    cache_size: float
    shrinking: bool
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
        is_single_row = getattr(X, "shape", (0,))[:1] == (1,)
        threads = 1 if is_single_row else thread_count(self.n_jobs)
        return _sliceable(X) if callable(function) else self._matrix(X, function, False, threads), threads

    def _matrix(self, X: Any, kernel: str, reset: bool, threads: int) -> Any:
        if kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        return checked_matrix(self, X, reset, threads)

    def _samples(self, X: Any, targets: NDArray, weights: Floats, control: Control) -> Samples:
        return Samples.of(X, targets, weights, Kernel(self.kernel).has_coordinates, control.threads)

    def _trainer(self, samples: Samples, sample_weights: Floats, formulation: Formulation, control: Control) -> Trainer:
        """`sample_weights` leave out the classes' weights, which have no say in gamma."""
        control.memory, control.shrinking = int(self.cache_size * 2**20), bool(self.shrinking)
        gamma, X = self.gamma, samples.X
        if self.kernel == "linear" or not Kernel(self.kernel).has_coordinates:
            gamma = 1.0
        elif gamma == "auto":
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            weights = merged_weights(samples.first, sample_weights)
            with np.errstate(over="ignore", invalid="ignore"):
                spread = variance(X, weights, control.threads) * X.shape[1]
            gamma = 1 / spread if spread else 1.0
            if not 0 < gamma < math.inf:
                raise ValueError("gamma='scale' overflows: the variance of X is beyond float64. Scale the features.")
        kernel = Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))
        return Trainer(kernel, formulation, float(self.tol), control)

    def _train(self, trainer: Trainer, scheme: Scheme) -> Fit:
        """Train, and set the attributes that every kernel estimator has."""
        fit = trainer.train(scheme, vars(self).get("_model") if self.warm_start else None)
        model, X = fit.model, scheme.samples.X
        self._model, self.certificate_, self.fit_status_ = model, fit.certificate, int(not fit.certificate.converged)
        self._gamma, self.shape_fit_ = model.kernel.gamma, getattr(X, "shape", (length(X),))
        self.support_, self.intercept_ = model.support.astype(np.int32), model.intercepts.copy()
        self.support_vectors_ = as_configured(model.vectors) if model.kernel.has_coordinates else np.empty((0, 0))
        self._warn_unless_converged(fit.statuses)
        return fit

    def _set_dual_coef(self, places: NDArray, height: int) -> None:
        """Lay the coefficients out, each in the row that `places` gives."""
        coefs, layout = self._model.coefficients, np.zeros((height, self.support_.size))
        layout[places, coefs.rows] = coefs.values
        self.dual_coef_ = as_configured(sp.csr_array(layout)) if sp.issparse(self.support_vectors_) else layout


def as_configured(matrix: Any) -> Any:
    """A sparse matrix in the interface that scikit-learn is set to return."""
    wants_matrix = sp.issparse(matrix) and get_config().get("sparse_interface", "spmatrix") == "spmatrix"
    return sp.csr_matrix(matrix) if wants_matrix else matrix


def _sliceable(X: Any) -> Any:
    if not length(X):
        raise ValueError("X has no rows.")
    return X.tocsr() if sp.issparse(X) else X
