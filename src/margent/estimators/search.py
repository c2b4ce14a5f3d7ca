"""Estimators that choose their own C and gamma."""

import math
import time
from abc import ABCMeta, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from margent.estimators.base import Estimator, warn
from margent.estimators.classifiers import SVC
from margent.estimators.docs import documented
from margent.estimators.folds import Fold, default_folds, given_folds
from margent.estimators.inputs import Labels, checked_column, checked_targets, checked_weights
from margent.estimators.parameters import COMMON, NONE, POSITIVE, Allowed, check_parameters, one_of
from margent.estimators.regressors import SVR
from margent.estimators.trials import Trials
from margent.kernels.callable_gram import length
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel, KernelFunction
from margent.selection.criteria import CRITERIA
from margent.selection.ranges import cost_axis, epsilon_axis, gamma_axis
from margent.selection.strategy import Axis, Search
from margent.solver.control import Control

_RACING_ROWS = 600  # held-out rows that suffice to tell a hopeless cell
_JOBS_OF_A_CLIMB = 45  # typically; for the progress bar


class SearchEstimator(Estimator, metaclass=ABCMeta):
    kernel: str | KernelFunction
    cv: Any
    scoring: Any
    random_state: Any
    cache_size: float
    shrinking: bool
    _rules: ClassVar = COMMON | {
        "criterion": one_of("cv", *CRITERIA),
        "scoring": Allowed(
            "the name of one scorer, or a function", lambda value: isinstance(value, str) or callable(value)
        )
        | NONE,
    }

    @abstractmethod
    def _plain(self) -> Any:
        """The estimator whose parameters are searched."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Search, and fit the best cell on all the rows. Weights count in training and in scoring."""
        with self._fitting() as control:
            template, given = self._template(), X
            check_parameters(template, template._rules)
            control.memory, control.shrinking = int(self.cache_size * 2**20), bool(self.shrinking)
            X = template._training_rows(X, control.threads)
            y = (checked_column if is_classifier(self) else checked_targets)(self, y, length(X))
            search = self._search(template, X, y, sample_weight, groups, control)
            self._keep_results(search)
            began = time.perf_counter()
            best = self._template().set_params(**self.best_params_).fit(given, y, sample_weight)
            self._adopt_best(best, time.perf_counter() - began)
            if control.on_progress:
                control.on_progress(1.0)
        return self

    def _adopt_best(self, best: Any, refit_time: float) -> None:
        self.best_estimator_, self.refit_time_, self.scorer_ = best, refit_time, check_scoring(best, self.scoring)
        for name in ("certificate_", "classes_", "n_features_in_", "feature_names_in_", "n_iter_"):
            self.__dict__.pop(name, None)
            if hasattr(best, name):
                setattr(self, name, getattr(best, name))

    def _adopt_results(self, results: dict[str, Any], best: int, folds: int, is_cut_short: bool) -> None:
        self.cv_results_, self.best_index_, self.n_splits_, self.timed_out_ = results, best, folds, is_cut_short
        self.best_params_, self.best_score_ = results["params"][best], float(results["mean_test_score"][best])

    def predict(self, X: Any) -> NDArray:
        """With `best_estimator_`."""
        self._require_fit()
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Of `best_estimator_`, by `scoring`."""
        self._require_fit()
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.scorer_(self.best_estimator_, X, y, **weights)

    def _template(self) -> Any:
        plain = self._plain()
        shared = vars(plain).keys() & vars(self).keys() - {"verbose", "max_time"}
        return plain.set_params(**{name: vars(self)[name] for name in shared})

    def _search(self, template: Any, X: Any, y: NDArray, sample_weight: Any, groups: Any, control: Control) -> Search:
        weights, criterion = checked_weights(sample_weight, len(y)), vars(self).get("criterion", "cv")
        labels = Labels.of(y, weights, template.class_weight) if is_classifier(self) else None
        is_used = (weights if labels is None else labels.row_weights) > 0
        spread = 1.0 if labels else float(np.sqrt(np.cov(y, aweights=weights, ddof=0)))
        axes = self._axes(template, X, is_used.nonzero()[0], spread, criterion)
        if criterion == "cv":
            folds = self._folds(X, y, groups, labels.numbers if labels else None, is_used)
        else:
            folds = [(np.arange(len(y)),) * 2]
        scorer = check_scoring(template, self.scoring)
        trials = Trials(
            template,
            axes,
            X,
            y,
            weights,
            sample_weight is not None,
            folds,
            self.scoring,
            scorer,
            criterion,
            control,
            _JOBS_OF_A_CLIMB,
        )
        search = Search(axes, len(folds), trials)
        if search.is_exhaustive:
            trials.jobs_expected = 0
        try:
            search.run(racing_folds=math.ceil(_RACING_ROWS / folds[0][1].size))
        except OverflowError:
            raise Kernel(self.kernel).overflow() from None
        if search.is_cut_short:
            warn(
                f"The search stopped at max_time={self.max_time}, after {len(search.outcomes)} fits, "
                "and keeps the best cell so far."
            )
        elif np.isnan(search.table(search.cells).sum(axis=1)).all():
            raise ValueError("No cell got a score on every fold: the scorer gave NaN, or no hard margin exists.")
        if not trials.is_converged:
            warn("Some of the search's fits stopped short of tol, at max_iter or at the limit of float64's precision.")
        return search

    def _folds(self, X: Any, y: NDArray, groups: Any, classes: NDArray | None, is_used: NDArray) -> list[Fold]:
        if self.cv is not None:
            return given_folds(self.cv, X, y, groups, classes is not None, is_used)
        return default_folds(X, groups, classes, is_used, self.random_state, self.scoring not in (None, "accuracy"))

    def _axes(self, template: Any, X: Any, rows: NDArray, spread: float, criterion: str) -> list[Axis]:
        kernel, rules = Kernel(self.kernel), template._rules
        given = {
            name: self._values(name, rule)
            for name, rule in (
                ("C", rules["C"] if criterion == "cv" else POSITIVE),
                ("epsilon", rules["epsilon"]),
                ("gamma", rules["gamma"]),
            )
        }
        axes = [given["C"] or cost_axis(kernel, X, rows, spread)]
        if not is_classifier(self):
            axes.append(given["epsilon"] or epsilon_axis(spread))
        if given["gamma"] or (kernel.has_coordinates and self.kernel != "linear"):
            axes.append(given["gamma"] or gamma_axis(kernel, X, rows))
        return axes

    def _values(self, name: str, rule: Allowed) -> Axis | None:
        given = vars(self).get(f"{name}s")
        if given is None:
            return None
        values = [given] if np.isscalar(given) else list(given)
        if not values:
            raise ValueError(f"The '{name}s' parameter of {type(self).__name__} is empty.")
        for value in values:
            rule.check(value, f"{name}s", type(self).__name__)
        return Axis(name, values, smoother=1 if name == "epsilon" else -1)

    def _keep_results(self, search: Search) -> None:
        """As GridSearchCV does. A cell that was dropped early has NaN for the folds it skipped, and for its mean."""
        best = search.best()
        cells, folds = search.cells or [best], search.judged_folds() or [0]
        params = [{axis.name: axis.value(at) for axis, at in zip(search.axes, cell, strict=True)} for cell in cells]
        scores, results = search.table(cells), dict[str, Any]()
        for column, name in ((1, "fit_time"), (2, "score_time")):
            times = np.ma.masked_invalid(search.table(cells, column))
            results |= {
                f"mean_{name}": times.mean(axis=1).filled(np.nan),
                f"std_{name}": times.std(axis=1).filled(np.nan),
            }
        for axis in search.axes:
            values = [own[axis.name] for own in params]
            results[f"param_{axis.name}"] = np.ma.array(
                values, object if any(isinstance(value, str) for value in values) else None, mask=False
            )
        results |= {"params": params} | {f"split{fold}_test_score": own for fold, own in enumerate(scores.T)}
        means = scores[:, folds].mean(axis=1)
        ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        results |= {
            "mean_test_score": means,
            "std_test_score": scores[:, folds].std(axis=1),
            "rank_test_score": ranks,
        }
        self._adopt_results(results, cells.index(best) if best in cells else 0, search.fold_count, search.is_cut_short)


@documented
class SVCCV(ClassifierMixin, SearchEstimator):
    """An `SVC` that chooses C and gamma, by cross-validation or by a risk bound."""

    probability: bool

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        criterion: str = "cv",
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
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
        random_state: int | np.random.RandomState | None = 0,
        loss: str = "hinge",
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _plain(self) -> SVC:
        return SVC()

    score = SearchEstimator.score

    def decision_function(self, X: Any) -> Floats:
        """With `best_estimator_`."""
        self._require_fit()
        return self.best_estimator_.decision_function(X)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Floats:
        """With `best_estimator_`."""
        self._require_fit()
        return self.best_estimator_.predict_proba(X)

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """With `best_estimator_`."""
        self._require_fit()
        return self.best_estimator_.predict_log_proba(X)


@documented
class SVRCV(RegressorMixin, SearchEstimator):
    """An `SVR` that chooses C, gamma and epsilon by cross-validation."""

    def __init__(
        self,
        Cs: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        epsilons: ArrayLike | None = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def _plain(self) -> SVR:
        return SVR()

    score = SearchEstimator.score
