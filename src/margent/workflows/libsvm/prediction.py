"""svm-predict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from margent.formats.files import PathLike, writing
from margent.formats.libsvm_data import blocks_of
from margent.formats.libsvm_model import DENSITY_MARKS, LibsvmModel
from margent.kernels.gram import Floats
from margent.machines import voting
from margent.machines.calibration import probabilities
from margent.runtime.threads import thread_count
from margent.workflows.libsvm.problem import kernel_values, serials_of

Say = Callable[[str], object]


class Predictions(NamedTuple):
    values: Floats
    probabilities: Floats | None = None  # of the labels, or of being normal and an outlier

    def lines(self) -> list[str]:
        if self.probabilities is None:
            return [f"{value:.17g}\n" for value in self.values.tolist()]
        form = "%.17g" + " %g" * self.probabilities.shape[1] + "\n"
        return [form % tuple(row) for row in np.c_[self.values, self.probabilities].tolist()]


class Predictor:
    def __init__(self, stored: LibsvmModel, wants_probabilities: bool) -> None:
        self._stored, self._model, self._wants_probabilities = stored, stored.as_model(), wants_probabilities

    def __call__(self, matrix: sp.csr_array) -> Predictions:
        stored, model, threads = self._stored, self._model, thread_count(None)
        X = matrix if model.kernel.has_coordinates else kernel_values(matrix, serials_of(stored.vectors))
        if stored.labels is None:
            scores = model.scores(X, threads).ravel()
            return self._of_one_class(scores) if stored.svm_type == "one_class" else Predictions(scores)
        labels, sigmoids = np.array(stored.labels, float), model.sigmoids
        if labels.size == 1:
            return Predictions(labels.repeat(X.shape[0]))
        if not self._wants_probabilities or sigmoids is None:
            return Predictions(labels[model.labels(X, voting.by_votes, threads)])
        chances = model.scores(X, threads, lambda scores: probabilities(scores, sigmoids, has_pairs=True))
        chances = chances[:, ::-1] if labels.size == 2 else chances
        return Predictions(labels[chances.argmax(axis=1)], chances)

    def _of_one_class(self, scores: Floats) -> Predictions:
        signs = np.where(scores > 0, 1.0, -1.0)
        if not self._wants_probabilities:
            return Predictions(signs)
        marks_below = self._stored.probability["prob_density_marks"].searchsorted(scores, "right")
        normal = np.clip(marks_below / DENSITY_MARKS, 0.001, 0.999)
        return Predictions(signs, np.c_[normal, 1 - normal])


def regression_figures(truth: Floats, predictions: Floats) -> tuple[float, float]:
    """The mean squared error, and the squared correlation."""
    spread = truth.var() * predictions.var()
    covariance = ((truth - truth.mean()) * (predictions - predictions.mean())).mean()
    return ((truth - predictions) ** 2).mean(), covariance**2 / spread if spread else np.nan


def laplace_line(model: LibsvmModel, gap: str = "") -> str:
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={gap}{model.probability['probA'][0]:g}"
    )


def predict_file(
    model: LibsvmModel, data: PathLike, output: PathLike, wants_probabilities: bool, say: Say
) -> tuple[Floats, Floats]:
    """Write svm-predict's output file, and return the true and the predicted values."""
    if wants_probabilities and not model.has_probabilities:
        raise ValueError("The model does not support probability estimates. Train it with -b 1.")
    if model.has_probabilities and not wants_probabilities:
        say("Model supports probability estimates, but disabled in prediction.")
    predict, truth, predicted = Predictor(model, wants_probabilities), [], []
    with writing(output) as file:
        if wants_probabilities and model.svm_type.endswith("svr"):
            say(laplace_line(model))
        elif wants_probabilities:
            words = ["label", "normal", "outlier"] if model.labels is None else ["labels", *map(str, model.labels)]
            file.write(" ".join(words) + "\n")
        for block in blocks_of(data):
            predictions = predict(block.matrix)
            truth.append(block.numbers(data).ravel())
            predicted.append(predictions.values)
            file.writelines(predictions.lines())
        if not truth:
            raise ValueError(f"{data} has no rows.")
    return np.concatenate(truth), np.concatenate(predicted)
