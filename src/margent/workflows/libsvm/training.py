"""svm-train."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from margent.formats.libsvm_data import WIDTH
from margent.formats.libsvm_model import DENSITY_MARKS, SVM_TYPES, LibsvmModel
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Matrix
from margent.kernels.sparse_rows import used_columns, with_columns
from margent.machines.formulations import EpsilonTube, Formulation, NuMargin, NuTube, OneClass, SoftMargin
from margent.machines.samples import Samples
from margent.machines.schemes import OneVsOne, Single
from margent.machines.training import Fit, Trainer
from margent.runtime.threads import thread_count
from margent.solver.control import Control
from margent.workflows.libsvm.prediction import Predictor, Say, laplace_line
from margent.workflows.libsvm.problem import Problem, kernel_values, serials_of

_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_SIGMA_FOLDS = 5
_MARKS_PER_SIDE = DENSITY_MARKS // 2


@dataclass(frozen=True)
class TrainOptions:
    """svm-train's, with its defaults. A gamma of 0 means 1 / features."""

    svm_type: int = 0
    kernel_type: int = 2
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    cost: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    cache_size: float = 100.0
    tolerance: float = 1e-3
    shrinking: int = 1
    probability: int = 0
    weights: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rules = {
            "unknown svm type": 0 <= self.svm_type <= 4,
            "unknown kernel type": 0 <= self.kernel_type <= 4,
            "gamma < 0": self.gamma >= 0,
            "degree of polynomial kernel < 0": 0 <= self.degree < WIDTH,
            "cache_size <= 0": self.cache_size > 0,
            "eps <= 0": self.tolerance > 0,
            "C <= 0": self.cost > 0 or self.svm_type in (1, 2),
            "nu <= 0 or nu > 1": 0 < self.nu <= 1 or self.svm_type in (0, 3),
            "p < 0": self.epsilon >= 0,
            "shrinking != 0 and shrinking != 1": self.shrinking in (0, 1),
            "probability != 0 and probability != 1": self.probability in (0, 1),
            "weight <= 0": all(weight > 0 for weight in self.weights.values()),
        }
        for fault, holds in rules.items():
            if not holds:
                raise ValueError(fault)

    def formulation(self) -> Formulation:
        C, nu = self.cost, self.nu
        return (SoftMargin(C), NuMargin(nu), OneClass(nu), EpsilonTube(C, self.epsilon), NuTube(C, nu))[self.svm_type]

    def trainer(self, largest_index: int) -> Trainer:
        kernel = Kernel(_KERNELS[self.kernel_type], self.gamma or 1 / max(1, largest_index), self.degree, self.coef0)
        control = Control(int(self.cache_size * 2**20), thread_count(None), bool(self.shrinking))
        return Trainer(kernel, self.formulation(), self.tolerance, control, bool(self.probability and self.classifies))

    @property
    def classifies(self) -> bool:
        return SVM_TYPES[self.svm_type].endswith("svc")


def train(problem: Problem, options: TrainOptions, say: Say, warn: Say) -> LibsvmModel:
    """`say` hears the lines that svm-train prints."""
    svm_type, trainer = SVM_TYPES[options.svm_type], options.trainer(problem.largest_index)
    kernel, threads, count = trainer.kernel, trainer.control.threads, problem.y.size
    X, columns = _matrix(problem, kernel)
    if options.classifies:
        labels, classes = problem.classes()
        weights = _class_weights(labels, options, warn)[classes]
        if len(labels) == 1:
            warn("training data in only one class")
            return LibsvmModel.of_one_label(svm_type, kernel, labels[0])
        fit = trainer.train(OneVsOne(Samples.of(X, classes, weights, kernel.has_coordinates, threads), len(labels)))
        model = LibsvmModel.of(svm_type, fit.model, columns, labels, classes[fit.model.support])
    else:
        targets, weights = np.zeros(count) if svm_type == "one_class" else problem.y, np.ones(count)
        fit = trainer.train(Single(Samples.of(X, targets, weights, kernel.has_coordinates, threads)))
        model = LibsvmModel.of(svm_type, fit.model, columns, None, None)
    if not fit.certificate.converged:
        hint = "; nu may be too small to leave a margin" if svm_type == "nu_svc" else ""
        warn(f"the tolerance was not reached{hint}")
    for line in _log(fit, weights, svm_type):
        say(line)
    if options.probability and svm_type == "one_class":
        model = replace(model, probability=_density_marks(fit.model.scores(X, threads).ravel(), warn))
    elif options.probability and not options.classifies:
        errors = abs(problem.y - cross_validate(problem, replace(options, probability=0), _SIGMA_FOLDS, warn))
        model = replace(model, probability={"probA": errors[errors <= 5 * 2**0.5 * errors.mean()].mean(keepdims=True)})
        say(laplace_line(model, " "))
    return model


def _matrix(problem: Problem, kernel: Kernel) -> tuple[Matrix, Indices]:
    """The rows as the solver takes them, and each column's feature index or serial number."""
    if kernel.has_coordinates:
        columns = np.union1d(used_columns(problem.matrix), [1])
        return with_columns(problem.matrix, columns), columns
    serials = serials_of(problem.matrix)
    return kernel_values(problem.matrix, serials), serials


def _class_weights(labels: list[int], options: TrainOptions, warn: Say) -> Floats:
    for label in options.weights.keys() - set(labels):
        warn(f"class label {label} specified in weight is not found")
    given = options.weights if SVM_TYPES[options.svm_type] == "c_svc" else {}
    return np.array([given.get(label, 1.0) for label in labels])


def _log(fit: Fit, weights: Floats, svm_type: str) -> Iterator[str]:
    model, count = fit.model, fit.steps.size
    rows, machines, values = model.coefficients
    is_bounded = abs(values) >= fit.units[machines] * weights[model.support[rows]] * (1 - 1e-9)
    support, bounded = np.bincount(machines, minlength=count), np.bincount(machines[is_bounded], minlength=count)
    sums = np.bincount(machines, abs(values), count)
    for machine, certificate in enumerate(fit.certificate.machines):
        yield f"optimization finished, #iter = {fit.steps[machine]}"
        objective = 0.0 - certificate.dual
        if svm_type == "nu_svc":
            objective += sums[machine]
            yield f"C = {fit.units[machine]:f}"
        yield f"obj = {objective:f}, rho = {-model.intercepts[machine]:f}"
        yield f"nSV = {support[machine]}, nBSV = {bounded[machine]}"
    if svm_type.endswith("svc"):
        yield f"Total nSV = {model.support.size}"


def _density_marks(scores: Floats, warn: Say) -> dict[str, Floats]:
    """The middles of five bins of equal count on each side of zero."""
    scores, steps = np.sort(scores), np.arange(_MARKS_PER_SIDE)
    outside = int(scores.searchsorted(0))
    if min(outside, scores.size - outside) < _MARKS_PER_SIDE:
        warn(f"fewer than {_MARKS_PER_SIDE} rows lie on one side of the boundary; too few to estimate probabilities")
        return {}
    above = outside - 1 + (steps + 1) * (scores.size - outside) // _MARKS_PER_SIDE
    edges = np.concatenate([scores[steps * outside // _MARKS_PER_SIDE], [0], scores[above]])
    return {"prob_density_marks": (edges[:-1] + edges[1:]) / 2}


def cross_validate(problem: Problem, options: TrainOptions, folds: int, warn: Say) -> Floats:
    """Each row's prediction by the model of the other folds, which are shuffled, and stratified for classes."""
    count = problem.y.size
    if count < 2:
        raise ValueError("Cross-validation needs at least two rows.")
    order = np.random.default_rng(0).permutation(count)
    if options.classifies:
        order = order[problem.y[order].argsort(kind="stable")]
    fold, predictions = np.empty(count, np.intp), np.empty(count)
    fold[order] = np.arange(count) % folds
    for number in range(min(folds, count)):
        model = train(problem.take((fold != number).nonzero()[0]), options, lambda line: None, warn)
        predict = Predictor(model, bool(options.probability) and options.classifies)
        held_out = (fold == number).nonzero()[0]
        predictions[held_out] = predict(problem.matrix[held_out]).values
    return predictions
