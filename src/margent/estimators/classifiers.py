"""Kernel classifiers."""

from abc import ABCMeta, abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from margent.estimators.docs import documented
from margent.estimators.inputs import Labels, checked_column, checked_weights, fingerprint
from margent.estimators.kernel_base import KernelEstimator
from margent.estimators.lazy import lazy_on_dask
from margent.estimators.parameters import COMMON, POSITIVE_OR_INFINITE, one_of
from margent.estimators.probability import ProbabilityMixin
from margent.kernels.callable_gram import length
from margent.kernels.cluster_gram import RemoteRows
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import KernelFunction
from margent.machines import voting
from margent.machines.calibration import probabilities
from margent.machines.formulations import Formulation, NuMargin, SoftMargin
from margent.machines.hard_margin import HardMargin, train_hard_margin
from margent.machines.schemes import OneVsOne, OneVsRest, layout_rows


class KernelClassifier(ClassifierMixin, ProbabilityMixin, KernelEstimator, metaclass=ABCMeta):
    class_weight: dict | str | None
    decision_function_shape: str
    break_ties: bool
    multi_class: str

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight equals repeating the row, and zero equals removing it.
        """
        with self._fitting_on(X) as (X, control):
            y, weights = checked_column(self, y, length(X)), checked_weights(sample_weight, length(X))
            labels = Labels.of(y, weights, self.class_weight)
            self.classes_, self.class_weight_, classes = labels.classes, labels.class_weights, labels.classes.size
            self._has_pairs = self.multi_class == "ovo" and classes > 2
            samples = self._samples(X, labels.numbers, labels.row_weights, control)
            scheme = (OneVsOne if self._has_pairs else OneVsRest)(samples, classes)
            formulation = self._formulation()
            trainer = self._trainer(samples, weights, formulation, control)
            is_hard = isinstance(formulation, HardMargin)
            fit = self._train(
                partial(train_hard_margin, trainer, classes=labels.classes.tolist()) if is_hard else trainer.train,
                scheme,
            )
            self._is_squared = isinstance(formulation, SoftMargin) and formulation.is_squared
            self._costs = np.full(fit.units.size, float(self.C)) if self._is_squared else fit.units
            is_matrix = not (callable(self.kernel) or isinstance(X, RemoteRows))
            self._fingerprint = fingerprint(X if is_matrix else None, labels, control.threads)
            self._lay_out_classes(labels.numbers[self.support_], fit.steps)
        return self

    def _lay_out_classes(self, support_classes: Indices, steps: Indices) -> None:
        coefs, classes = self._model.coefficients, self.classes_.size
        self.n_support_ = np.bincount(support_classes, minlength=classes).astype(np.int32)
        self.n_iter_ = np.minimum(steps, 2**31 - 1).astype(np.int32)
        if self._has_pairs:
            self._set_dual_coef(layout_rows(classes, coefs.machines, support_classes[coefs.rows]), classes - 1)
        else:
            self._set_dual_coef(coefs.machines, self.intercept_.size)

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Score rows, in float64.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes) or (n_samples, n_pairs)
            For two classes, positive means `classes_[1]`. For more, a score for each class; or, with
            `decision_function_shape="ovo"`, for each pair, where positive means its first class.
        """
        X, threads = self._new_rows(X)
        if self._has_pairs and self.decision_function_shape == "ovr":
            return self._scorer.scores(X, threads, voting.class_scores)
        scores = self._scorer.scores(X, threads)
        return scores.ravel() if self.classes_.size == 2 else scores

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray:
        """The class of each row, as its float64 scores give it."""
        self._require_fit()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.probability and self._model.sigmoids is not None:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        X, threads = self._new_rows(X)
        rule = voting.rule_for(self.classes_.size, self._has_pairs, self.break_ties)
        return self.classes_[self._scorer.labels(X, rule, threads)]

    def _probabilities(self, X: Any) -> Floats | None:
        X, threads = self._new_rows(X)
        sigmoids = self._model.sigmoids
        if sigmoids is None:
            return None
        return self._scorer.scores(X, threads, lambda scores: probabilities(scores, sigmoids, self._has_pairs))

    @property
    def probA_(self) -> Floats:
        """With `probB_`, LIBSVM's sigmoids: a pair's first class has probability 1 / (1 + exp(A f + B))."""
        return np.empty(0) if self._model.sigmoids is None else -self._model.sigmoids[:, 0]

    @property
    def probB_(self) -> Floats:
        sigmoids = self._model.sigmoids
        return np.empty(0) if sigmoids is None else sigmoids[:, 1] * (1 if self.classes_.size == 2 else -1)


@documented
class SVC(KernelClassifier):
    """Support vector classification. `C=np.inf` gives the hard margin, or raises `NotSeparableError`."""

    C: float
    loss: str
    _rules: ClassVar = COMMON | {"C": POSITIVE_OR_INFINITE, "loss": one_of("hinge", "squared_hinge")}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        loss: str = "hinge",
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return HardMargin() if np.inf == self.C else SoftMargin(float(self.C), self.loss == "squared_hinge")


@documented
class NuSVC(KernelClassifier):
    """Support vector classification in which a share `nu` of the rows may be inside the margin."""

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return NuMargin(float(self.nu))
