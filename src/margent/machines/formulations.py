"""Each kernel machine as a choice of target, box, ridge and groups in the solver's problem."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from margent.kernels.gram import Floats, Gram, Indices
from margent.machines.schemes import Scheme, Tasks
from margent.runtime.compile import compiled
from margent.runtime.draws import irregular
from margent.solver.linear.problem import HINGE, TUBE, Loss
from margent.solver.problem import NO_MARGIN, SOLVED, Batch, margin_variables, new_variables, tube_variables

EXACT_UP_TO = 500  # distinct rows; so few are solved as far as float64 allows


class Solution(NamedTuple):
    """Solved problems in their machines' terms: f(x) = sum(coefs * K(x, rows)) + intercept."""

    coefs: Floats  # for each row of the tasks
    intercepts: Floats  # this and the next: for each machine
    units: Floats  # the bound on a coefficient of weight 1
    duals: Floats
    gaps: Floats
    ridge: float = 0.0  # on a coefficient of weight 1


class Formulation(ABC):
    ignores_origin: ClassVar[bool] = True  # moving a linear kernel's origin leaves the coefficients as they are
    needs_feature_space: ClassVar[str] = ""  # what an indefinite kernel would lack

    @abstractmethod
    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        """The problems, started near a guess at the coefficients if there is one."""

    @abstractmethod
    def read(self, tasks: Tasks, batch: Batch) -> Solution: ...

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        """The size of each machine's scores in its problem's units, by which `tol` is multiplied."""
        return np.ones(tasks.sizes.size)

    def check(self, scheme: Scheme) -> None:  # noqa: B027
        """Refuse what has no solution, before any kernel work."""

    def as_linear(self) -> tuple[Loss, float] | None:
        """The loss and C with which the linear solvers find the same machine, if they can."""
        return None

    def better_conditioned(self, tasks: Tasks, coefs: Floats) -> "Formulation | None":
        """Another formulation that has the same solution, if that is near these coefficients, and keeps more digits."""
        return None


def target_scale(targets: Floats) -> float:
    """`tol` is absolute, unless the targets are so small that it means nothing or so large that it is out of reach."""
    spread = float(targets.max() - targets.min())
    return min(spread, max(1.0, 1e-8 * spread)) or 1.0


def _capped(scales: Floats, batch: Batch) -> Floats:
    """LIBSVM's `tol` is absolute. Scales above 1 loosen it only as far as rounding demands."""
    return np.minimum(scales, np.maximum(1, 1e6 * batch.problems["noise"]))


def _rescaled(guess: Floats, bounds: Floats, sizes: Indices) -> Floats:
    """A guess that was made for another C, scaled to this one if it overshoots, or mostly sat on its bounds."""
    starts, fill = sizes.cumsum() - sizes, abs(guess) / bounds
    fullest = np.maximum.reduceat(fill, starts).repeat(sizes)
    bounded, support = (np.add.reduceat(flags, starts) for flags in (fill > fullest * (1 - 1e-9), fill > 0))
    must_scale = (fullest > 1) | ((2 * bounded > support) & (bounded > 2)).repeat(sizes) & (fullest > 0)
    scaled = np.divide(guess, fullest, out=guess.copy(), where=must_scale)
    return np.where(abs(scaled) > bounds * (1 - 1e-12), np.copysign(bounds, guess), scaled)


def _filled(bounds: Floats, total: float, guess: Floats | None) -> Floats:
    """Values within the bounds that sum to `total`: the guess in proportion, topped up from a fair draw of rows."""
    if total >= bounds.sum() * (1 - 1e-14):
        return bounds
    values, draw = np.zeros(bounds.size), irregular(np.arange(bounds.size))
    if guess is not None and guess.max() > 0:
        values = np.minimum(np.maximum(guess, 0) * (total / np.maximum(guess, 0).sum()), bounds)
        values = np.where(values > bounds * (1 - 1e-12), bounds, values)
        draw -= (values > 0) & (values < bounds)
        total -= values.sum()
    _top_up(values, bounds, draw.argsort(), float(total))
    return values


@compiled
def _top_up(values: NDArray, bounds: NDArray, order: NDArray, missing: float) -> None:
    added = 0.0
    for k in order:
        room = bounds[k] - values[k]
        if missing - added < room:
            values[k] += max(missing - added, 0.0)
            return
        values[k], added = bounds[k], added + room


def _middles(batch: Batch) -> Floats:
    """Halfway between the two groups' levels."""
    levels = batch.problems["level"]
    return (levels[:, 0] + levels[:, 1]) / 2


def _objectives(batch: Batch, scale: ArrayLike = 1.0) -> tuple[Floats, Floats]:
    return batch.problems["dual"] * scale, batch.problems["gap"] * scale


class Margin(Formulation):
    @abstractmethod
    def training_scores(self, tasks: Tasks, batch: Batch) -> Floats:
        """f(x) at each row of the solved tasks."""


@dataclass(frozen=True)
class SoftMargin(Margin):
    """C-SVC: minimise |w|^2 / 2 + C sum(weight * hinge loss).

    The squared hinge has a ridge of 1 / (2 C weight) in place of the bound.
    """

    C: float
    is_squared: bool = False

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        bounds, ridge = self._unit * tasks.weights, self._ridge / tasks.weights if self.is_squared else None
        batch = Batch.of(margin_variables(tasks.rows, tasks.targets, bounds, ridge), tasks.sizes)
        if guess is not None:
            batch.start_near(_rescaled(guess, bounds, tasks.sizes))
        return batch

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        units = np.full(tasks.sizes.size, self._unit)
        return Solution(batch.variables["beta"], batch.problems["level"][:, 0], units, *_objectives(batch), self._ridge)

    @property
    def _unit(self) -> float:
        return np.inf if self.is_squared else self.C

    @property
    def _ridge(self) -> float:
        return self.is_squared / (2 * self.C)

    def training_scores(self, tasks: Tasks, batch: Batch) -> Floats:
        variables = batch.variables
        sums = variables["target"] - variables["gradient"] - variables["ridge"] * variables["beta"]
        return sums + batch.problems["level"][:, 0].repeat(tasks.sizes)

    def as_linear(self) -> tuple[Loss, float]:
        return Loss(HINGE, self.is_squared), self.C


@dataclass(frozen=True)
class NuMargin(Margin):
    """nu-SVC: the nearest points of the classes' reduced hulls, rescaled to the C-SVC that they solve.

    Each class is a group whose coefficients sum to nu / 2 of the total weight.
    """

    nu: float

    def check(self, scheme: Scheme) -> None:
        limit = 2 * scheme.lightest_share()
        if self.nu > limit * (1 + 1e-12):
            shown = np.format_float_positional(limit * (1 + 1e-13), 6, fractional=False, trim="-")
            if float(shown) > limit * (1 + 1e-12):
                shown = repr(limit)
            raise ValueError(
                f"The specified nu is infeasible: nu={self.nu:g} is more than twice the lighter class's share "
                f"of the weight. The largest feasible nu is {shown}."
            )

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        signs, variables = tasks.targets, margin_variables(tasks.rows, tasks.targets, tasks.weights)
        variables["target"], variables["group"] = 0, signs < 0
        for own in tasks.slices():
            for sign in (1, -1):
                side = own.start + (signs[own] == sign).nonzero()[0]
                total, start = self.nu / 2 * tasks.weights[own].sum(), None if guess is None else sign * guess[side]
                variables["beta"][side] = sign * _filled(tasks.weights[side], total, start)
        return Batch.of(variables, tasks.sizes)

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        return _capped(self._margins(batch), batch)

    @staticmethod
    def _margins(batch: Batch) -> Floats:
        levels = batch.problems["level"]
        return (levels[:, 1] - levels[:, 0]) / 2

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        problems, margins = batch.problems, self._margins(batch)
        doubt = (problems["violation"] + problems["noise"]) * np.where(problems["status"] == SOLVED, 1, 100)
        problems["status"][(margins <= doubt) & ~batch.was_stopped] = NO_MARGIN
        units, is_flat = self._units(batch), problems["status"] == NO_MARGIN
        beta, (duals, gaps) = batch.variables["beta"], _objectives(batch, units**2)
        duals += units * np.add.reduceat(abs(beta), problems["start"])
        # With no margin w is zero, and all that is left is to name the heavier class.
        heavier = np.sign(np.add.reduceat(tasks.targets * tasks.weights, problems["start"]))
        intercepts = np.where(is_flat, heavier, _middles(batch) * units)
        return Solution(beta * units.repeat(tasks.sizes), intercepts, units, duals, gaps)

    def _units(self, batch: Batch) -> Floats:
        margins = np.where(
            batch.was_stopped, np.maximum(self._margins(batch), batch.problems["violation"]), self._margins(batch)
        )
        return np.divide(
            1, margins, out=np.zeros(margins.size), where=(batch.problems["status"] != NO_MARGIN) & (margins > 0)
        )

    def training_scores(self, tasks: Tasks, batch: Batch) -> Floats:
        intercepts = self.read(tasks, batch).intercepts.repeat(tasks.sizes)
        return intercepts - batch.variables["gradient"] * self._units(batch).repeat(tasks.sizes)


@dataclass(frozen=True)
class _Regression(Formulation):
    C: float

    def _variables(self, tasks: Tasks, epsilon: float) -> NDArray:
        return tube_variables(tasks.rows, tasks.targets - self._offset(tasks), epsilon, self.C * tasks.weights)

    @staticmethod
    def _offset(tasks: Tasks) -> float:
        return tasks.targets[abs(tasks.targets - tasks.targets.sum() / tasks.targets.size).argmin()]

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        return np.array([target_scale(tasks.targets)])

    def _solution(self, tasks: Tasks, batch: Batch, level: Floats) -> Solution:
        coefs = batch.variables["beta"].reshape(2, -1).sum(axis=0)
        return Solution(coefs, level + self._offset(tasks), np.array([self.C]), *_objectives(batch))


@dataclass(frozen=True)
class EpsilonTube(_Regression):
    """SVR: minimise |w|^2 / 2 + C sum(weight * max(0, |error| - epsilon))."""

    epsilon: float

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        batch = Batch.of(self._variables(tasks, self.epsilon), 2 * tasks.sizes, target_scale(tasks.targets))
        if guess is not None:
            batch.start_near(np.tile(_rescaled(guess, self.C * tasks.weights, tasks.sizes), 2))
        return batch

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        if np.inf == self.C and batch.problems["status"][0] != SOLVED and not batch.was_stopped[0]:
            raise ValueError(
                "With C=inf every row must be fitted to within epsilon, which this kernel cannot do. Use a finite C."
            )
        return self._solution(tasks, batch, batch.problems["level"][:, 0])

    def as_linear(self) -> tuple[Loss, float] | None:
        return (Loss(TUBE, False, self.epsilon), self.C) if np.inf > self.C else None


@dataclass(frozen=True)
class NuTube(_Regression):
    """nu-SVR: the two directions are groups of fixed sum, and the tube is half the distance between their levels."""

    nu: float

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        variables, bounds = self._variables(tasks, 0.0), self.C * tasks.weights
        total = self.nu / 2 * bounds.sum()
        up, down = (_filled(bounds, total, None if guess is None else sign * guess) for sign in (1, -1))
        variables["beta"], variables["group"][bounds.size :] = np.concatenate((up, -down)), 1
        return Batch.of(variables, 2 * tasks.sizes, target_scale(tasks.targets))

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        return self._solution(tasks, batch, _middles(batch))

    def better_conditioned(self, tasks: Tasks, coefs: Floats) -> Formulation | None:
        """Once the tube has closed, the surplus of nu sits in pairs that cancel, and take the coefficients' digits."""
        is_closed = abs(coefs).sum() < (1 - 1e-9) * self.nu * self.C * tasks.weights.sum()
        return EpsilonTube(self.C, 0.0) if is_closed else None


@dataclass(frozen=True)
class OneClass(Formulation):
    """Separate the rows from the origin, with coefficients that sum to nu of the total weight."""

    nu: float
    ignores_origin: ClassVar[bool] = False

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        start = _filled(tasks.weights, self._total(tasks), guess)
        return Batch.of(new_variables(tasks.rows, 0.0, 0.0, tasks.weights, start), tasks.sizes)

    def _total(self, tasks: Tasks) -> float:
        return self.nu * tasks.weights.sum()

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        return _capped(np.maximum(abs(batch.problems["level"][:, 0]), 1e6 * batch.problems["noise"]), batch)

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        return Solution(batch.variables["beta"], batch.problems["level"][:, 0], np.ones(1), *_objectives(batch))


@dataclass(frozen=True)
class Ball(OneClass):
    """SVDD: the smallest ball in feature space that leaves out at most nu of the weight.

    The coefficients sum to 1 and give the centre. The intercept is such that
    radius^2 - distance^2 = 2 f(x) - K(x, x).
    """

    ignores_origin: ClassVar[bool] = True

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        batch = super().pose(tasks, gram, guess)
        batch.variables["target"] = self._total(tasks) / 2 * gram.diagonal[tasks.rows]
        return batch

    def _squared_radius(self, tasks: Tasks, batch: Batch) -> Floats:
        variables, total = batch.variables, self._total(tasks)
        centre = (variables["beta"] * (variables["target"] - variables["gradient"])).sum() / total**2
        return np.maximum(2 * batch.problems["level"][:, 0] / total + centre, 0)

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        size = self._squared_radius(tasks, batch) * self._total(tasks) / 2
        return _capped(np.maximum(size, 1e6 * batch.problems["noise"]), batch)

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        unit = np.array([1 / self._total(tasks)])
        coefs, intercepts = batch.variables["beta"] * unit, batch.problems["level"][:, 0] * unit
        return Solution(coefs, intercepts, unit, *_objectives(batch, 2 * unit**2))
