"""Linear machines, for many rows or very many features."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_X_y

from margent.estimators.base import Estimator, as_configured
from margent.estimators.docs import documented
from margent.estimators.inputs import (
    Labels,
    checked_column,
    checked_matrix,
    checked_targets,
    checked_weights,
    fingerprint,
    require_finite,
)
from margent.estimators.lazy import lazy_on_dask
from margent.estimators.parameters import COMMON, NONE, POSITIVE, one_of
from margent.estimators.probability import ProbabilityMixin
from margent.kernels.gram import Floats
from margent.kernels.normals import linear_scores
from margent.machines.calibration import probabilities
from margent.machines.linear import LinearFit, LinearTrainer, leads
from margent.solver.control import Control
from margent.solver.linear.problem import HINGE, SIMPLEX, TUBE, Loss


class LinearEstimator(Estimator):
    C: float
    loss: str
    fit_intercept: bool
    intercept_scaling: float | None
    coef_: Any
    intercept_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _intercept_penalty(self) -> float:
        """For an l1 penalty, its square root."""
        if not self.fit_intercept:
            return math.inf
        return 0.0 if self.intercept_scaling is None else float(self.intercept_scaling) ** -2

    def _train(self, trainer: LinearTrainer, X: Any, targets: NDArray, weights: Floats) -> LinearFit:
        fit = trainer.train(X, targets, weights, vars(self).get("_last_w") if self.warm_start else None)
        self._last_w = np.c_[fit.normals, fit.intercepts] if self.warm_start else None
        self.coef_, self.intercept_ = fit.normals, fit.intercepts if self.fit_intercept else 0.0
        self.certificate_, self.n_iter_ = fit.certificate, fit.steps
        self._warn_unless_converged(fit.statuses)
        return fit

    def _scores(self, X: Any) -> Floats:
        self._require_fit()
        threads = self._threads_for(X)
        X = checked_matrix(self, X, False, threads, must_be_finite=False)
        scores = linear_scores(X, self.coef_ if self.coef_.ndim == 2 else self.coef_[None], threads) + self.intercept_
        # A value that is not finite shows in its row's scores, which saves a pass over X.
        if sp.issparse(self.coef_) or not np.isfinite(scores).all():
            require_finite(X, threads)
        return scores


@documented
class LinearSVC(ClassifierMixin, ProbabilityMixin, LinearEstimator):
    """Linear support vector classification."""

    penalty: str
    multi_class: str
    class_weight: dict | str | None
    _rules: ClassVar = COMMON | {
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: dict | str | None = None,
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        probability: bool = False,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight equals repeating the row, and zero equals removing it."""
        with self._fitting() as control:
            self._is_joint = self.multi_class == "crammer_singer"
            is_l1 = self.penalty == "l1" and not self._is_joint
            if is_l1 and self.loss == "hinge":
                raise ValueError(
                    "Unsupported set of arguments: penalty='l1' needs loss='squared_hinge', not loss='hinge'."
                )
            X = checked_matrix(self, X, True, control.threads)
            y, weights = checked_column(self, y, X.shape[0]), checked_weights(sample_weight, X.shape[0])
            labels = Labels.of(y, weights, self.class_weight)
            loss = Loss(SIMPLEX) if self._is_joint else Loss(HINGE, self.loss == "squared_hinge")
            penalty = self._intercept_penalty ** (0.5 if is_l1 else 1)
            trainer = LinearTrainer(
                loss, float(self.C), float(self.tol), penalty, control, is_l1, bool(self.probability)
            )
            self.classes_ = labels.classes
            self._sigmoids = self._train(trainer, X, labels.numbers, labels.row_weights).sigmoids
            self._fingerprint = fingerprint(X, labels, control.threads)
            self._fitted_with = (loss, trainer.C, trainer.tol, penalty, is_l1)
            if self._is_joint and self.classes_.size == 2:
                self._is_joint, self.coef_ = False, np.diff(self.coef_, axis=0)
                self.intercept_ = np.diff(self.intercept_) if self.fit_intercept else 0.0
                self._sigmoids = None if self._sigmoids is None else self._sigmoids[1:]
        return self

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """A score for each class; for two classes, one score, where positive means `classes_[1]`."""
        scores = self._scores(X)
        return scores.ravel() if scores.shape[1] == 1 else scores

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray:
        """The class of each row."""
        scores = self._probabilities(X) if self.probability else None
        scores = self._scores(X) if scores is None else scores
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)]

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        self._require_fit()
        self.coef_ = as_configured(sp.csr_array(self.coef_))
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        self._require_fit()
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self

    def _duals(self, X: Any, labels: Labels) -> tuple[sp.csc_array, Floats, bool]:
        """Beta by row and machine, each machine's C, and whether the loss is squared. The model keeps only w."""
        loss, C, tol, intercept_penalty, is_l1 = self._fitted_with
        trainer = LinearTrainer(loss, C, tol, intercept_penalty, Control())
        if is_l1 or loss.kind == SIMPLEX or intercept_penalty:
            raise ValueError(
                "Margins and risk bounds are for the standard machine: penalty='l2' and multi_class='ovr', with an "
                "intercept that is fitted and not penalised."
            )
        normals, is_used = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_, labels.row_weights > 0
        duals = np.zeros((is_used.size, len(normals)))
        duals[is_used] = np.hstack(
            trainer.train(X, labels.numbers, labels.row_weights, np.c_[normals, self.intercept_]).duals
        )
        return (
            sp.csc_array(duals * (trainer.C * labels.row_weights[:, None])),
            np.full(len(normals), trainer.C),
            trainer.loss.is_squared,
        )

    def _probabilities(self, X: Any) -> Floats | None:
        scores = self._scores(X)
        if self._sigmoids is None:
            return None
        return probabilities(leads(scores) if self._is_joint else scores, self._sigmoids, has_pairs=False)


@documented
class LinearSVR(RegressorMixin, LinearEstimator):
    """Linear support vector regression."""

    epsilon: float
    _rules: ClassVar = COMMON | {"loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")}

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight equals repeating the row, and zero equals removing it."""
        with self._fitting() as control:
            X = checked_matrix(self, X, True, control.threads)
            y, weights = checked_targets(self, y, X.shape[0]), checked_weights(sample_weight, X.shape[0])
            loss = Loss(TUBE, self.loss.startswith("squared"), float(self.epsilon))
            trainer = LinearTrainer(loss, float(self.C), float(self.tol), self._intercept_penalty, control)
            self.coef_ = self._train(trainer, X, y, weights).normals[0]
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The value at each row."""
        return self._scores(X).ravel()


def l1_min_c(
    X: Any,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:
    """The C up to which `LinearSVC(penalty="l1")` leaves every coefficient at zero.

    With `loss="log"`, the same for an l1-penalised logistic regression. The intercept's options are `LinearSVC`'s.
    """
    for name, value, allowed in (
        ("loss", loss, one_of("squared_hinge", "log")),
        ("intercept_scaling", intercept_scaling, POSITIVE | NONE),
    ):
        allowed.check(value, name, "l1_min_c")
    X, labels = check_X_y(X, y, accept_sparse="csr", dtype=np.float64)
    classes, numbers = Labels.of(labels, np.ones(len(labels)), None)[:2]
    signs = 2.0 * (numbers[:, None] == np.arange(classes.size)) - 1
    if fit_intercept and intercept_scaling is None:
        signs -= signs.mean(axis=0)  # what is left once the intercept has done its best
    pull = max(abs(X.T @ signs).max(), fit_intercept * (intercept_scaling or 0) * abs(signs.sum(axis=0)).max())
    if pull == 0:
        raise ValueError(
            "Ill-posed l1_min_c calculation: the coefficients are zero at every C, as no feature varies with y."
        )
    return float((0.5 if loss == "squared_hinge" else 2.0) / pull)
