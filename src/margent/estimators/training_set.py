"""A fitted classifier reunited with its training rows, in the plain terms that the theory works with."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from margent.estimators.classifiers import KernelClassifier
from margent.estimators.inputs import Labels, checked_column, checked_matrix, checked_weights, fingerprint
from margent.estimators.linear import LinearSVC
from margent.kernels.callable_gram import length
from margent.kernels.gram import Floats
from margent.kernels.kernel import Kernel
from margent.kernels.normals import linear_scores
from margent.machines.grams import gram_of, require_feature_space
from margent.machines.samples import Samples
from margent.runtime.threads import thread_count
from margent.solver.control import Control
from margent.theory.margins import Machine
from margent.theory.risk import Space

_PURPOSE = "margins or risk bounds"


class TrainingSet:
    def __init__(
        self, model: KernelClassifier | LinearSVC, X: Any, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> None:
        if not isinstance(model, KernelClassifier | LinearSVC):
            raise TypeError(
                f"Margins and risk bounds are for margent's SVC, NuSVC and LinearSVC; got {type(model).__name__}. "
                "Of a pipeline or a search, pass the fitted classifier and the rows that reached it."
            )
        model._require_fit()
        self._model, self._control = model, Control(threads=thread_count(model.n_jobs))
        if isinstance(model, LinearSVC):
            self._kernel, self._X = Kernel("linear"), checked_matrix(model, X, False, self._control.threads)
        else:
            self._kernel, self._X = model._model.kernel, model._new_rows(X)[0]
        self._kernel.require_feature_space(_PURPOSE)
        count = length(self._X)
        self._weights = checked_weights(sample_weight, count)
        self._labels = Labels.of(checked_column(model, y, count), self._weights, model.class_weight)
        own = fingerprint(self._X if model._fingerprint[0][-1] else None, self._labels, self._control.threads)
        for name, given, fitted in zip(("X", "y", "sample_weight"), own, model._fingerprint, strict=True):
            if not np.allclose(given, fitted, rtol=0, atol=1e-12 * fitted[-1]):
                raise ValueError(
                    f"{name} is not what the model was fitted on. Margins and risk bounds need the training rows, in "
                    "the same order and with the same labels and weights."
                )
        if not self._kernel.has_coordinates:
            self.space  # noqa: B018  # refuses an indefinite matrix

    @cached_property
    def space(self) -> Space:
        kernel, X, threads, weights = self._kernel, self._X, self._control.threads, self._labels.row_weights
        samples = Samples.of(X, np.zeros(weights.size), weights, kernel.has_coordinates, threads)
        gram, _ = gram_of(kernel, samples, False, True, threads)
        require_feature_space(kernel, gram, samples.rows, _PURPOSE)
        centred = gram_of(kernel, samples, True, True, threads)[0] if kernel.function == "linear" else gram
        dimension = kernel.dimension(X.shape[1] if kernel.has_coordinates else 0)
        return Space(kernel, centred, gram, dimension, samples.first, self._control)

    def machines(self) -> list[Machine]:
        """As the model stands now."""
        model, labels = self._model, self._labels
        names, numbers = labels.classes.tolist(), labels.numbers
        if isinstance(model, LinearSVC):
            normals, has_pairs = model.coef_, False
            scores = linear_scores(self._X, normals, self._control.threads) + model.intercept_
            duals, units, is_squared = model._duals(self._X, labels)
        else:
            fitted, has_pairs = model._model, model._has_pairs
            normals, (rows, machines, values) = fitted.normals, fitted.coefficients
            duals = sp.csc_array(
                (values, (fitted.support[rows], machines)), shape=(numbers.size, fitted.intercepts.size)
            )
            units, is_squared = model._costs, model._is_squared
            scores = fitted.scores(self._X, self._control.threads)
        pairs: list[tuple[int, int | None]] = [(1, 0)] if len(names) == 2 else [(k, None) for k in range(len(names))]
        found = []
        for number, (positive, negative) in enumerate(combinations(range(len(names)), 2) if has_pairs else pairs):
            rows = ((numbers == positive) | (numbers == negative) if has_pairs else numbers >= 0).nonzero()[0]
            beta, own, weights = duals[:, [number]].toarray()[rows, 0], scores[rows, number], labels.row_weights[rows]
            found.append(
                Machine(
                    (names[positive], "rest" if negative is None else names[negative]),
                    rows,
                    np.where(numbers[rows] == positive, 1.0, -1.0),
                    own,
                    abs(beta),
                    self._weights[rows],
                    np.multiply(units[number], weights, out=np.zeros(rows.size), where=weights > 0),
                    is_squared,
                    max(float(beta @ own), 0.0) if normals is None else _squared_norm(normals, number),
                    float(model.tol),
                )
            )
        return found


def _squared_norm(normals: Any, number: int) -> float:
    normal: Floats = sp.csr_array(normals)[[number]].data if sp.issparse(normals) else normals[number]
    return float(normal @ normal)
