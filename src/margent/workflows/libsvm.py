"""What LIBSVM's three tools do. Nothing here imports scikit-learn, which would double their running time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from margent.formats.files import PathLike, writing
from margent.formats.libsvm_data import WIDTH, blocks_of, format_pairs, joined
from margent.formats.libsvm_model import SVM_TYPES, LibsvmModel
from margent.formats.libsvm_range import Limits, Ranges, stretched
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.sparse_rows import used_columns, with_columns
from margent.machines import voting
from margent.machines.calibration import probabilities
from margent.machines.formulations import EpsilonTube, NuMargin, NuTube, OneClass, SoftMargin
from margent.machines.samples import Samples
from margent.machines.schemes import OneVsOne, Single
from margent.machines.training import Fit, Trainer
from margent.runtime.threads import thread_count
from margent.solver.control import Control

_MOST_CLASSES = 1000
_SIGMA_FOLDS, _MARKS_PER_SIDE = 5, 5
_VALUES_PER_CHUNK = 2**20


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
        for fault in (fault for fault, holds in rules.items() if not holds):
            raise ValueError(fault)


class Problem(NamedTuple):
    y: Floats
    matrix: sp.csr_array  # by feature index
    largest_index: int

    @classmethod
    def read(cls, path: PathLike) -> "Problem":
        rows = joined(path, blocks_of(path))
        return cls(rows.numbers(path).ravel(), rows.matrix, rows.largest_index)

    def take(self, rows: Indices) -> "Problem":
        return Problem(self.y[rows], self.matrix[rows], self.largest_index)


def _kernel_values(matrix: sp.csr_array, serials: Floats) -> Floats:
    """The columns of a precomputed kernel that some rows' serial numbers name."""
    if ((serials < 1) | (serials % 1 != 0) | (serials >= WIDTH)).any():
        raise ValueError(
            "A precomputed kernel's rows must start with 0:serial, where the serial is a whole number from 1 up."
        )
    columns, order = np.unique(serials.astype(np.intp), return_inverse=True)
    if matrix.shape[0] * serials.size > 100 * matrix.nnz + _VALUES_PER_CHUNK * 100:
        raise ValueError("The file does not hold a precomputed kernel: most of its values are missing.")
    return with_columns(matrix, columns).toarray().take(order, axis=1)


def _serials(matrix: sp.csr_array) -> Floats:
    return with_columns(matrix, np.zeros(1, np.intp)).toarray().ravel()


def _classes(y: Floats) -> tuple[list[int], Indices]:
    """In order of first appearance, except that +1 comes before -1."""
    if (y % 1).any() or abs(y).max() >= WIDTH:
        raise ValueError("Class labels must be integers. For regression, use -s 3 or -s 4.")
    labels = list(dict.fromkeys(y.astype(int).tolist()))
    if len(labels) > _MOST_CLASSES:
        raise ValueError(
            f"There are {len(labels):,} classes; the most is {_MOST_CLASSES:,}. For regression, use -s 3 or -s 4."
        )
    labels = [1, -1] if labels == [-1, 1] else labels
    order = np.argsort(labels)
    return labels, order[np.searchsorted(labels, y, sorter=order)]


def train(
    problem: Problem, options: TrainOptions, say: Callable[[str], object], warn: Callable[[str], object]
) -> LibsvmModel:
    """`say` hears the lines that svm-train prints."""
    svm_type, control = (
        SVM_TYPES[options.svm_type],
        Control(int(options.cache_size * 2**20), thread_count(None), bool(options.shrinking)),
    )
    function = ("linear", "poly", "rbf", "sigmoid", "precomputed")[options.kernel_type]
    kernel = Kernel(function, options.gamma or 1 / max(1, problem.largest_index), options.degree, options.coef0)
    if kernel.has_coordinates:
        columns = np.union1d(used_columns(problem.matrix), [1])
        X = with_columns(problem.matrix, columns)
    else:
        X, columns = _kernel_values(problem.matrix, _serials(problem.matrix)), _serials(problem.matrix).astype(np.intp)
    targets: Any
    labels, targets, weights = None, problem.y * (svm_type != "one_class"), np.ones(problem.y.size)
    if svm_type.endswith("svc"):
        labels, targets = _classes(problem.y)
        for label in options.weights.keys() - set(labels):
            warn(f"class label {label} specified in weight is not found")
        if svm_type == "c_svc":
            weights = np.array([options.weights.get(label, 1.0) for label in labels])[targets]
        if len(labels) == 1:
            warn("training data in only one class")
            return LibsvmModel(
                svm_type, kernel, np.zeros(0), np.zeros((0, 0)), sp.csr_array((0, WIDTH)), labels, np.zeros(1, np.intp)
            )
    C, nu, samples = options.cost, options.nu, Samples.of(X, targets, weights, kernel.has_coordinates, control.threads)
    formulation = (SoftMargin(C), NuMargin(nu), OneClass(nu), EpsilonTube(C, options.epsilon), NuTube(C, nu))[
        options.svm_type
    ]
    trainer = Trainer(kernel, formulation, options.tolerance, control, bool(options.probability and labels))
    fit = trainer.train(OneVsOne(samples, len(labels)) if labels else Single(samples))
    if not fit.certificate.converged:
        warn(f"the tolerance was not reached{'; nu may be too small to leave a margin' * (svm_type == 'nu_svc')}")
    model = LibsvmModel.of(svm_type, fit.model, columns, labels, targets[fit.model.support] if labels else None)
    for line in _log(fit, weights, svm_type):
        say(line)
    if options.probability and svm_type == "one_class":
        model = replace(model, probability=_density_marks(fit.model.scores(X, control.threads).ravel(), warn))
    elif options.probability and not labels:
        errors = abs(problem.y - cross_validate(problem, replace(options, probability=0), _SIGMA_FOLDS, warn))
        model = replace(model, probability={"probA": errors[errors <= 5 * 2**0.5 * errors.mean()].mean(keepdims=True)})
        say(laplace_line(model, " "))
    return model


def laplace_line(model: LibsvmModel, gap: str = "") -> str:
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={gap}{model.probability['probA'][0]:g}"
    )


def _log(fit: Fit, weights: Floats, svm_type: str) -> Iterator[str]:
    model, count = fit.model, fit.steps.size
    rows, machines, values = model.coefficients
    is_bounded = abs(values) >= fit.units[machines] * weights[model.support[rows]] * (1 - 1e-9)
    support, bounded = np.bincount(machines, minlength=count), np.bincount(machines[is_bounded], minlength=count)
    sums = np.bincount(machines, abs(values), count)
    for machine, certificate in enumerate(fit.certificate.machines):
        yield f"optimization finished, #iter = {fit.steps[machine]}"
        yield from [f"C = {fit.units[machine]:f}"] * (svm_type == "nu_svc")
        objective = sums[machine] * (svm_type == "nu_svc") - certificate.dual
        yield f"obj = {objective:f}, rho = {-model.intercepts[machine]:f}"
        yield f"nSV = {support[machine]}, nBSV = {bounded[machine]}"
    yield from [f"Total nSV = {model.support.size}"] * svm_type.endswith("svc")


def _density_marks(scores: Floats, warn: Callable[[str], object]) -> dict[str, Floats]:
    """The middles of five bins of equal count on each side of zero."""
    scores, steps = np.sort(scores), np.arange(_MARKS_PER_SIDE)
    outside = int(scores.searchsorted(0))
    if min(outside, scores.size - outside) < _MARKS_PER_SIDE:
        warn(f"fewer than {_MARKS_PER_SIDE} rows lie on one side of the boundary; too few to estimate probabilities")
        return {}
    above = outside - 1 + (steps + 1) * (scores.size - outside) // _MARKS_PER_SIDE
    edges = np.concatenate([scores[steps * outside // _MARKS_PER_SIDE], [0], scores[above]])
    return {"prob_density_marks": (edges[:-1] + edges[1:]) / 2}


def cross_validate(problem: Problem, options: TrainOptions, folds: int, warn: Callable[[str], object]) -> Floats:
    """Each row's prediction by the model of the other folds, which are shuffled, and stratified for classes."""
    count, is_classifier = problem.y.size, options.svm_type < 2
    if count < 2:
        raise ValueError("Cross-validation needs at least two rows.")
    order, fold, predictions = np.random.default_rng(0).permutation(count), np.empty(count, np.intp), np.empty(count)
    fold[order[problem.y[order].argsort(kind="stable")] if is_classifier else order] = np.arange(count) % folds
    for number in range(min(folds, count)):
        model = train(problem.take((fold != number).nonzero()[0]), options, lambda line: None, warn)
        held_out = (fold == number).nonzero()[0]
        predictions[held_out] = Predictor(model)(problem.matrix[held_out], bool(options.probability and is_classifier))[
            0
        ]
    return predictions


class Predictor:
    def __init__(self, stored: LibsvmModel) -> None:
        self._stored, self._model = stored, stored.as_model()

    @property
    def has_probabilities(self) -> bool:
        needed = {"c_svc": "probB", "nu_svc": "probB", "one_class": "prob_density_marks"}.get(
            self._stored.svm_type, "probA"
        )
        return needed in self._stored.probability

    def __call__(self, matrix: sp.csr_array, wants_probabilities: bool) -> tuple[Floats, Floats | None]:
        """Predictions, and the probabilities of the labels or of being normal and an outlier."""
        stored, model, threads = self._stored, self._model, thread_count(None)
        X = matrix if model.kernel.has_coordinates else _kernel_values(matrix, _serials(stored.vectors))
        if stored.labels is None:
            scores = model.scores(X, threads).ravel()
            if stored.svm_type != "one_class":
                return scores, None
            bins = (
                stored.probability["prob_density_marks"].searchsorted(scores, "right") if wants_probabilities else None
            )
            normal = None if bins is None else np.clip(bins / (2 * _MARKS_PER_SIDE), 0.001, 0.999)
            return np.where(scores > 0, 1.0, -1.0), None if normal is None else np.c_[normal, 1 - normal]
        labels, sigmoids = np.array(stored.labels, float), model.sigmoids
        if labels.size == 1:
            return labels.repeat(X.shape[0]), None
        if not wants_probabilities or sigmoids is None:
            return labels[model.labels(X, voting.by_votes, threads)], None
        chances = model.scores(X, threads, lambda scores: probabilities(scores, sigmoids, has_pairs=True))
        chances = chances[:, ::-1] if labels.size == 2 else chances
        return labels[chances.argmax(axis=1)], chances


def predict_file(
    model: LibsvmModel, data: PathLike, output: PathLike, wants_probabilities: bool, say: Callable[[str], object]
) -> tuple[Floats, Floats]:
    """Write svm-predict's output file, and return the true and the predicted values."""
    predictor, pairs = Predictor(model), []
    if wants_probabilities and not predictor.has_probabilities:
        raise ValueError("The model does not support probability estimates. Train it with -b 1.")
    if predictor.has_probabilities and not wants_probabilities:
        say("Model supports probability estimates, but disabled in prediction.")
    with writing(output) as file:
        if wants_probabilities and model.svm_type.endswith("svr"):
            say(laplace_line(model))
        elif wants_probabilities:
            file.write(
                "label normal outlier\n" if model.labels is None else f"labels {' '.join(map(str, model.labels))}\n"
            )
        for block in blocks_of(data):
            predictions, chances = predictor(block.matrix, wants_probabilities)
            pairs.append((block.numbers(data).ravel(), predictions))
            rests = (
                [""] * predictions.size
                if chances is None
                else ("".join(f" {own:g}" for own in row) for row in chances.tolist())
            )
            file.writelines(f"{value:.17g}{rest}\n" for value, rest in zip(predictions.tolist(), rests, strict=True))
        if not pairs:
            raise ValueError(f"{data} has no rows.")
    truth, predictions = map(np.concatenate, zip(*pairs, strict=True))
    return truth, predictions


def find_ranges(problem: Problem, limits: Limits, target_limits: Limits | None) -> Ranges:
    features = used_columns(problem.matrix)
    matrix = with_columns(problem.matrix, features)
    least, most = (
        np.ravel(own(axis=0).toarray()) if features.size else np.zeros(0) for own in (matrix.min, matrix.max)
    )
    varies, target = least != most, target_limits and (target_limits, (problem.y.min(), problem.y.max()))
    return Ranges(limits, features[varies], least[varies], most[varies], target)


def scaled_lines(problem: Problem, ranges: Ranges) -> Iterator[str]:
    """Features that the ranges do not name become zero."""
    y = problem.y if ranges.target is None else stretched(problem.y, *ranges.target[1], ranges.target[0])
    matrix, zeros = (
        with_columns(problem.matrix, ranges.features),
        stretched(0 * ranges.least, ranges.least, ranges.most, ranges.limits),
    )
    shifted = zeros.nonzero()[0]
    height = max(1, _VALUES_PER_CHUNK // (shifted.size + 100))
    for start in range(0, y.size, height):
        part = matrix[start : start + height]
        fill = sp.csr_array(np.ones((part.shape[0], 1))) @ sp.csr_array(zeros[None])
        part.data = stretched(part.data, ranges.least[part.indices], ranges.most[part.indices], ranges.limits)
        given = sp.csr_array((zeros[part.indices], part.indices, part.indptr), shape=part.shape)
        part = ((fill - given) + part).sorted_indices()
        part = sp.csr_array((part.data, ranges.features[part.indices], part.indptr), shape=(part.shape[0], WIDTH))
        for label, pairs in zip(y[start : start + height].tolist(), format_pairs(part, "%d:%g "), strict=True):
            yield f"{label:.17g} {pairs}\n"
