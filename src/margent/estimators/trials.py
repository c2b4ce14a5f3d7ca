"""Score a search's cells. A *trial* is one fold and one kernel, with all the Cs that are wanted of it."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier

from margent.estimators.folds import Fold
from margent.estimators.inputs import Labels
from margent.kernels.callable_gram import take
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel
from margent.machines import voting
from margent.machines.formulations import EpsilonTube, SoftMargin
from margent.machines.grams import device_for, require_feature_space
from margent.machines.hard_margin import NotSeparableError
from margent.machines.samples import Samples, merged_weights
from margent.machines.schemes import OneVsOne, OneVsRest, Scheme, Single
from margent.machines.training import LINEAR_ROUTE_FROM
from margent.runtime.cluster import is_cluster_active, spread
from margent.runtime.threads import each
from margent.selection.criteria import risks
from margent.selection.path import Grams, Path
from margent.selection.strategy import Axis, Cell, Outcome
from margent.solver.control import Control
from margent.solver.workspace import entries_for
from margent.theory.risk import Space

Scorer = Callable[..., float]
_Trial = tuple[tuple[Cell, int], list[Cell]]  # the positions beside C's, the fold, and the cells


class _Answers(BaseEstimator):
    """Stands in for a fitted model before one of scikit-learn's named scorers, which only ask it about the fold."""

    def __init__(self, predictions: NDArray) -> None:
        self.predictions = predictions

    def predict(self, X: Any) -> NDArray:
        return self.predictions


class _RegressorAnswers(RegressorMixin, _Answers):
    pass


class _ClassifierAnswers(ClassifierMixin, _Answers):
    classes_: NDArray
    decision_function: Callable[[Any], Floats]


@dataclass
class Trials:
    template: Any  # an unfitted SVC or SVR with the parameters that are not searched
    axes: Sequence[Axis]
    X: Any
    y: NDArray
    weights: Floats
    is_weighted: bool
    folds: list[Fold]
    scoring: Any
    scorer: Scorer
    criterion: str
    control: Control
    jobs_expected: int
    is_converged: bool = True
    jobs_done: int = 0

    def __call__(self, jobs: list[tuple[Cell, int]]) -> dict[tuple[Cell, int], Outcome]:
        by_trial = defaultdict(list)
        for cell, fold in jobs:
            by_trial[cell[1:], fold].append(cell)
        trials = sorted(by_trial, key=lambda trial: (trial[0][::-1], trial[1]))  # those of a gamma share its matrix
        work = [(trial, by_trial[trial]) for trial in trials]
        # The workers get a copy that has none of what was prepared here.
        done = spread(replace(self)._run, work) if is_cluster_active() else self._run(work)
        self.is_converged = all(is_converged for _, is_converged in done) and self.is_converged
        return dict(job for outcomes, _ in done for job in outcomes)

    def _run(self, trials: Sequence[_Trial]) -> list[tuple[list[tuple[tuple[Cell, int], Outcome]], bool]]:
        """Each trial's outcomes, and whether all fits so far have converged."""
        control, jobs = self.control, sum(len(cells) for _, cells in trials)
        jobs_in_all = max(self.jobs_expected, self.jobs_done + jobs)
        at_once = max(
            1, control.memory // (1 + self._grams.may_keep_measures) // min(self._memory, 8 * entries_for(len(self.y)))
        )

        def run(work: _Trial) -> list[tuple[tuple[Cell, int], Outcome]]:
            if control.is_out_of_time():
                return []
            trial, cells = work[0], sorted(work[1], key=lambda cell: self.axes[0].value(cell[0]))
            others = {axis.name: axis.value(position) for axis, position in zip(self.axes[1:], trial[0], strict=True)}
            Cs = [float(self.axes[0].value(cell[0])) for cell in cells]
            use_team = min(len(trials), at_once) < control.threads
            outcomes = (self._on_a_path if self._can_walk(Cs) else self._by_refitting)(Cs, others, trial[1], use_team)
            self.jobs_done += len(outcomes)
            if control.on_progress:
                control.on_progress(self.jobs_done / jobs_in_all)
            return [((cell, trial[1]), outcome) for cell, outcome in zip(cells, outcomes, strict=False)]

        done = each(run, trials, control.threads, at_once=at_once, cancel=control.cancel)
        return [(outcomes, self.is_converged) for outcomes in done]

    @property
    def _memory(self) -> int:
        return max(1, self.control.memory // (4 if self._grams.may_keep_measures else 2))

    @cached_property
    def _samples(self) -> Samples:
        """Of all rows, weightless ones too, since they may be scored."""
        targets = np.unique(self.y, return_inverse=True)[1] if is_classifier(self.template) else self.y
        return self.template._samples(self.X, targets, np.ones(len(self.y)), self.control)

    @cached_property
    def _grams(self) -> Grams:
        return Grams(self._samples, self.control, device_for(self._scheme(0)[0], self.control.device))

    @cached_property
    def _schemes(self) -> dict[int, tuple[Scheme, Floats, NDArray | None]]:
        return {}

    def _scheme(self, fold: int) -> tuple[Scheme, Floats, NDArray | None]:
        """A fold's machines, sample weights and classes. The rows that it leaves out have no weight."""
        if fold not in self._schemes:
            weights = self.weights * np.bincount(self.folds[fold][0], minlength=len(self.y))
            if is_classifier(self.template):
                labels = Labels.of(self.y, weights, self.template.class_weight)
                samples, count = self._samples.reweighted(labels.numbers, labels.row_weights), labels.classes.size
                has_pairs = self.template.multi_class == "ovo" and count > 2
                self._schemes[fold] = (OneVsOne if has_pairs else OneVsRest)(samples, count), weights, labels.classes
            else:
                self._schemes[fold] = Single(self._samples.reweighted(self.y, weights)), weights, None
        return self._schemes[fold]

    def _can_walk(self, Cs: list[float]) -> bool:
        """Whether scores can come straight from the solver, with no estimator built for each cell."""
        is_routed = self.template.kernel == "linear" and len(self.y) >= LINEAR_ROUTE_FROM
        needs_estimators = not isinstance(self.scoring, str | None) or vars(self.template).get("probability")
        return self.criterion != "cv" or not (needs_estimators or is_routed or np.inf in Cs)

    def _on_a_path(self, Cs: list[float], others: dict[str, Any], fold: int, use_team: bool) -> list[Outcome]:
        began, template, (scheme, weights, classes) = time.perf_counter(), self.template, self._scheme(fold)
        kernel: Kernel = template._resolved_kernel(others.get("gamma", 1.0), scheme.samples, weights, 1)
        gram, tol = self._grams[kernel], float(template.tol)
        path = Path(gram, scheme, tol, self._memory, self.control, use_team)
        margins = [SoftMargin(C, vars(template).get("loss") == "squared_hinge") for C in Cs]
        if self.criterion != "cv":
            require_feature_space(kernel, gram, scheme.samples.rows, "risk bounds")
            dimension = kernel.dimension(self.X.shape[1] if kernel.has_coordinates else 0)
            space = Space(
                kernel, gram, gram, dimension, self._samples.first, Control(self._memory, self.control.threads)
            )
            found = risks(self.criterion, path, margins, space, merged_weights(self._samples.first, weights), tol)
            return [Outcome(-float(risk), (time.perf_counter() - began) / len(found), 0.0) for risk in found]
        formulations = [EpsilonTube(C, float(others["epsilon"])) for C in Cs] if classes is None else margins
        scores, is_converged = path.scores(formulations, self.folds[fold][1])
        self.is_converged &= is_converged
        fit_time, outcomes = (time.perf_counter() - began) / max(1, len(scores)), []
        for own in scores:
            began = time.perf_counter()
            score = self._judge(np.ascontiguousarray(own), classes, isinstance(scheme, OneVsOne), fold)
            outcomes.append(Outcome(score, fit_time, time.perf_counter() - began))
        return outcomes

    def _judge(self, scores: Floats, classes: NDArray | None, has_pairs: bool, fold: int) -> float:
        test = self.folds[fold][1]
        if classes is None:
            return self._score(_RegressorAnswers(scores.ravel()), None, test)
        predictions = classes[
            voting.rule_for(classes.size, has_pairs, self.template.break_ties)(scores, np.zeros(0), np.zeros(0))
        ]
        if (
            self.scoring in (None, "accuracy") and self.weights[test].any()
        ):  # the scorer's checks take longer than a fit
            return float(np.average(predictions == self.y[test], weights=self.weights[test]))
        answers = _ClassifierAnswers(predictions)
        answers.classes_ = classes
        answers.decision_function = lambda X: (
            voting.class_scores(scores) if has_pairs else scores.squeeze(1) if classes.size == 2 else scores
        )
        answers.decision_function.__name__ = "decision_function"
        return self._score(answers, None, test)

    def _by_refitting(self, Cs: list[float], others: dict[str, Any], fold: int, use_team: bool) -> list[Outcome]:
        (train, test), outcomes = self.folds[fold], list[Outcome]()
        model = clone(self.template).set_params(**others, warm_start=True, cache_size=self._memory / 2**20)
        model.set_params(n_jobs=self.control.threads if use_team else 1)
        X, X_test = (
            self.X[np.ix_(rows, train)] if model.kernel == "precomputed" else take(self.X, rows)
            for rows in (train, test)
        )
        for C in Cs:
            if self.control.is_out_of_time():
                break
            began = time.perf_counter()
            try:
                model.set_params(C=C).fit(X, self.y[train], self.weights[train])
            except NotSeparableError:
                outcomes.append(Outcome(np.nan, time.perf_counter() - began, 0.0))
                continue
            fitted = time.perf_counter()
            outcomes.append(Outcome(self._score(model, X_test, test), fitted - began, time.perf_counter() - fitted))
        return outcomes

    def _score(self, model: Any, X: Any, test: NDArray) -> float:
        if self.is_weighted:
            try:
                return float(self.scorer(model, X, self.y[test], sample_weight=self.weights[test]))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
        return float(self.scorer(model, X, self.y[test]))
