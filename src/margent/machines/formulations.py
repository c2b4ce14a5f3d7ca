"""Each kernel machine as a choice of target, box, ridge and groups in the solver's problem."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from margent.kernels.gram import Floats, Gram
from margent.machines.schemes import Tasks
from margent.solver.problem import Batch, new_variables


class Solution(NamedTuple):
    """Solved problems in their machines' terms: f(x) = sum(coefs * K(x, rows)) + intercept."""

    coefs: Floats  # for each row of the tasks
    intercepts: Floats  # this and the rest: for each machine
    units: Floats  # the bound on a coefficient of weight 1
    violations: Floats
    duals: Floats
    gaps: Floats


class Formulation(ABC):
    sums_to_zero: ClassVar[bool] = True  # the coefficients do, so a linear kernel's origin is free to choose

    @abstractmethod
    def pose(self, tasks: Tasks, gram: Gram, tol: float, guess: Floats | None) -> Batch:
        """The problems, started near a guess at the coefficients if there is one."""

    @abstractmethod
    def read(self, tasks: Tasks, batch: Batch) -> Solution: ...


def rescaled(guess: Floats, bounds: Floats, sizes: np.ndarray) -> Floats:
    """A guess that was made for another C, scaled to this one if it overshoots, or mostly sat on its bounds."""
    starts, fill = sizes.cumsum() - sizes, abs(guess) / bounds
    fullest = np.maximum.reduceat(fill, starts).repeat(sizes)
    bounded, support = (np.add.reduceat(flags, starts) for flags in (fill > fullest * (1 - 1e-9), fill > 0))
    must_scale = (fullest > 1) | ((2 * bounded > support) & (bounded > 2)).repeat(sizes) & (fullest > 0)
    return np.divide(guess, fullest, out=guess.copy(), where=must_scale)


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """C-SVC: minimise |w|^2 / 2 + C sum(weight * hinge loss)."""

    C: float

    def pose(self, tasks: Tasks, gram: Gram, tol: float, guess: Floats | None) -> Batch:
        bounds = self.C * tasks.weights
        signed = bounds * tasks.targets
        variables = new_variables(tasks.rows, tasks.targets, np.minimum(signed, 0), np.maximum(signed, 0))
        batch = Batch.of(variables, tasks.sizes, tol)
        if guess is not None:
            batch.start_near(rescaled(guess, bounds, tasks.sizes))
        return batch

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        problems = batch.problems
        units, measures = np.full(problems.size, self.C), (problems[name] for name in ("violation", "dual", "gap"))
        return Solution(batch.variables["beta"], problems["level"][:, 0], units, *measures)
