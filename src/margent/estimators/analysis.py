"""The theory, applied to a fitted classifier and its training rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from margent.estimators.classifiers import SVC, KernelClassifier
from margent.estimators.linear import LinearSVC
from margent.estimators.parameters import number
from margent.estimators.training_set import TrainingSet
from margent.theory.margins import Margins
from margent.theory.risk import Capacity, RiskBounds
from margent.theory.structure import Structure
from margent.theory.tables import ByMachine, Result

_CONFIDENCE = number("a number between 0 and 1", lambda value: 0 < value < 1)
_STEPS_PER_DECADE, _MOST_DECADES = 3, 12


def _one_or_all(results: Sequence[Any]) -> Result | ByMachine[Result]:
    return results[0] if len(results) == 1 else ByMachine({result.classes: result for result in results})


def margins(
    model: KernelClassifier | LinearSVC, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> Margins | ByMachine[Margins]:
    """Each training row's dual variable, margin, slack and role.

    X, y and `sample_weight` must be what the model was fitted on. A multiclass model gives a mapping with a
    result for each machine.
    """
    return _one_or_all([Margins.of(machine) for machine in TrainingSet(model, X, y, sample_weight).machines()])


def risk_bounds(
    model: KernelClassifier | LinearSVC,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> RiskBounds | ByMachine[RiskBounds]:
    """The VC bound and the leave-one-out measures. The other arguments and the result are as for `margins`."""
    _CONFIDENCE.check(confidence, "confidence", "risk_bounds")
    training = TrainingSet(model, X, y, sample_weight)
    return _one_or_all([RiskBounds.of(machine, training.space, confidence) for machine in training.machines()])


def structure(
    model: SVC | LinearSVC,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
    Cs: ArrayLike | None = None,
) -> Structure | ByMachine[Structure]:
    """Walk the nested sets |w|^2 <= a by raising C, and bound the risk in each.

    `model` supplies the kernel and the other parameters; it need not be fitted, and is not changed. Without
    `Cs`, the walk starts where `w` moves no score by more than 1/2, and ends once the bound can only rise.
    """
    _CONFIDENCE.check(confidence, "confidence", "structure")
    if not isinstance(model, SVC | LinearSVC):
        raise TypeError(f"structure walks along C, so it needs an SVC or a LinearSVC; got {type(model).__name__}.")
    grid = None if Cs is None else np.unique(np.asarray(Cs, float))
    if grid is not None and not grid.size:
        raise ValueError("Cs is empty.")
    walker = clone(model).set_params(
        C=1e-9 if grid is None else grid[0], warm_start=True, probability=False, verbose=False
    )
    training = TrainingSet(walker.fit(X, y, sample_weight), X, y, sample_weight)
    space, machines = training.space, training.machines()
    squares = [space.squared_radius(machine) for machine in machines]
    if grid is None:
        reach = max(square * machine.weights.sum() for square, machine in zip(squares, machines, strict=True)) or 1.0
        first = math.floor(_STEPS_PER_DECADE * math.log10(0.5 / reach))
        grid = 10 ** (np.arange(first, first + _STEPS_PER_DECADE * _MOST_DECADES) / _STEPS_PER_DECADE)
    paths: list[list[tuple[float, float, Capacity]]] = [[] for _ in machines]
    for C in grid.tolist():
        walker.set_params(C=C).fit(X, y, sample_weight)
        for path, machine, square in zip(paths, training.machines(), squares, strict=True):
            path.append((C, machine.squared_norm, space.capacity(machine, square, confidence)))
        if Cs is None and all(map(_is_past_the_best, paths)):
            break
    return _one_or_all([Structure.of(machine.classes, path) for machine, path in zip(machines, paths, strict=True)])


def _is_past_the_best(path: list[tuple[float, float, Capacity]]) -> bool:
    """Whether |w| has stopped growing, or for a decade the confidence term alone has been above the best bound."""
    if len(path) <= 2 * _STEPS_PER_DECADE:
        return False
    (_, norm, capacity), best = path[-1 - _STEPS_PER_DECADE], min(step[2].risk_bound for step in path)
    return path[-1][1] <= norm * (1 + 1e-3) or capacity.confidence_term > best
