"""The hard margin: the plane that bisects the nearest points of the two classes' convex hulls.

That problem always has a solution, and any two hull points prove that no margin is wider than their distance.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from margent.kernels.cluster_gram import RemoteRows
from margent.kernels.design import Design
from margent.kernels.duplicates import first_equal_rows
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.layout import Layout
from margent.machines.formulations import NuMargin, Solution
from margent.machines.grams import gram_of
from margent.machines.held_out import calibrate
from margent.machines.model import Model
from margent.machines.schemes import Classification, Tasks
from margent.machines.training import Fit, Trainer, Wave
from margent.runtime.blas import single_threaded_blas
from margent.runtime.threads import each
from margent.solver.linear.nearest_points import nearest_points
from margent.solver.problem import NO_MARGIN, OUT_OF_PRECISION, SOLVED, Batch, margin_variables
from margent.solver.solve import Solver

_COORDINATES_FIRST_UP_TO, _COORDINATES_UP_TO = 200, 2048  # features
_ROWS_NAMED = 12


class NotSeparableError(ValueError):
    """No hard margin exists, and here is the proof.

    Attributes
    ----------
    classes : tuple
        The two classes. For one-vs-rest, the second is the word "rest".
    rows : ndarray
        Rows of X, from both classes.
    weights : ndarray
        One for each of `rows`: positive, and summing to 1 within each class.
    distance : float
        Between the two classes' weighted means in feature space. No margin can be wider.
    is_below_resolution : bool
        Whether the kernel separates the classes in theory, by less than float64 can tell.
    """

    def __init__(
        self,
        classes: tuple[Any, Any],
        rows: Indices,
        weights: Floats,
        distance: float,
        is_below_resolution: bool,
        unit: str = "rows",
    ) -> None:
        super().__init__(classes, rows, weights, distance, is_below_resolution, unit)
        self.classes, self.rows, self.weights, self.distance = classes, rows, weights, distance
        self.is_below_resolution = is_below_resolution

    def __str__(self) -> str:
        pair, named = "classes {!r} and {!r}".format(*self.classes), ", ".join(map(str, self.rows[:_ROWS_NAMED]))
        if self.rows.size > _ROWS_NAMED:
            named += f" and {self.rows.size - _ROWS_NAMED} more"
        if self.is_below_resolution:
            finding = f"This kernel separates {pair} in theory, but by a margin below float64's resolution"
        else:
            finding = f"The {pair} are not separable with this kernel, since their convex hulls overlap"
        return (
            f"{finding}: weighted means of {self.args[-1]} {named}, one for each class, "
            f"lie {self.distance:.3g} apart in "
            "feature space, and no margin can be wider. Use a finite C."
        )


class _HullsMeet(Exception):
    def __init__(self, rows: Indices, beta: Floats, distance: float | None) -> None:
        order = rows.argsort()
        self.rows, self.beta, self.distance = rows[order], beta[order], distance


@dataclass(frozen=True)
class HardMargin(NuMargin):
    """nu-SVC at its limit: each class's coefficients sum to 1, and no bound is ever reached."""

    nu: float = 0.0
    needs_feature_space: ClassVar[str] = "hard margin (C=inf)"

    def pose(self, tasks: Tasks, gram: Gram, guess: Floats | None) -> Batch:
        signs, variables = tasks.targets, margin_variables(tasks.rows, tasks.targets, np.full(tasks.rows.size, 2.0))
        variables["target"], variables["group"] = 0, signs < 0
        for own in tasks.slices():
            for sign in (1, -1):
                side = own.start + (signs[own] == sign).nonzero()[0]
                start = np.zeros(side.size) if guess is None else np.maximum(sign * guess[side], 0)
                start[0] += not start.any()
                variables["beta"][side] = sign * start / start.sum()
        return Batch.of(variables, tasks.sizes, gram.diagonal[tasks.rows].mean() or 1.0)

    def scales(self, tasks: Tasks, batch: Batch) -> Floats:
        return self._margins(batch) / 2  # the two groups' violations can add up

    def read(self, tasks: Tasks, batch: Batch) -> Solution:
        solution = super().read(tasks, batch)
        has_no_margin = batch.problems["status"] == NO_MARGIN
        if has_no_margin.any():
            raise self._proof(batch.variables_of(int(has_no_margin.argmax())))
        half_norms = np.add.reduceat(abs(solution.coefs), batch.problems["start"]) - solution.duals
        feasible = half_norms / np.maximum(1 - batch.problems["violation"] * solution.units, 1e-8) ** 2
        return solution._replace(units=np.full(tasks.sizes.size, np.inf), gaps=np.maximum(feasible - solution.duals, 0))

    @staticmethod
    def _proof(variables: np.ndarray) -> _HullsMeet:
        support = variables[variables["beta"] != 0]
        squared = -(support["beta"] * support["gradient"]).sum()
        return _HullsMeet(support["row"].astype(np.intp), support["beta"], float(np.sqrt(max(squared, 0))))


def train_hard_margin(trainer: Trainer, scheme: Classification, previous: Model | None, classes: list[Any]) -> Fit:
    """Train, or raise NotSeparableError."""
    kernel, samples = trainer.kernel, scheme.samples
    kernel.require_feature_space(HardMargin.needs_feature_space)
    is_here = kernel.has_coordinates and not isinstance(samples.X, RemoteRows)
    features = samples.X.shape[1] if kernel.function == "linear" and is_here else np.inf
    try:
        if is_here:
            _refuse_equal_rows(scheme, trainer.control.threads)
        if features > _COORDINATES_FIRST_UP_TO:
            try:
                fit = trainer.train(scheme, previous)
                if features > _COORDINATES_UP_TO or OUT_OF_PRECISION not in fit.statuses:
                    return fit
            except _HullsMeet:
                if features > _COORDINATES_UP_TO:
                    raise
        with single_threaded_blas():
            return _train_in_coordinates(trainer, scheme)
    except _HullsMeet as proof:
        sides = (set(samples.targets[proof.rows[sign * proof.beta > 0]].tolist()) for sign in (1, -1))
        first, second = sorted(sides, key=lambda side: (len(side), min(side)))
        pair = classes[min(first)], classes[min(second)] if len(second) == 1 else "rest"
        is_below_resolution = kernel.is_radial and kernel.gamma > 0 and proof.distance is not None
        raise NotSeparableError(pair, proof.rows, abs(proof.beta), proof.distance or 0.0, is_below_resolution) from None


def _refuse_equal_rows(scheme: Classification, threads: int) -> None:
    """The shortest proof there is: one point in two classes."""
    samples = scheme.samples
    first = first_equal_rows(samples.X, np.zeros(samples.first.size), samples.weights > 0, threads)[samples.rows]
    if (first != samples.rows).any():
        place = (first != samples.rows).argmax()
        raise _HullsMeet(np.array([first[place], samples.rows[place]]), np.array([1.0, -1.0]), None)


def _train_in_coordinates(trainer: Trainer, scheme: Classification) -> Fit:
    samples, control = scheme.samples, trainer.control
    layout = Layout.choose(samples.X, samples.rows, centred=True)
    design = Design.of(samples.X, layout, control.threads)
    if not np.isfinite(design.points.norms[samples.rows]).all():
        raise trainer.kernel.overflow()

    solver = None
    if trainer.is_calibrated:
        solver = Solver(gram_of(trainer.kernel, samples, True, False, control.threads)[0], control, control.memory // 2)

    def solve(machine: int) -> tuple[Wave, Floats]:
        tasks = scheme.tasks(range(machine, machine + 1))
        nearest = nearest_points(design, tasks.rows, tasks.targets, control)
        rows, beta = tasks.rows[nearest.places], nearest.weights * tasks.targets[nearest.places]
        if nearest.is_zero:
            raise _HullsMeet(rows, beta, float(np.linalg.norm(design.combine(rows, beta))))
        unit = 2 / (nearest.difference @ nearest.difference)
        normal = unit * nearest.difference
        scores = design.project(tasks.rows, normal)
        intercept = -(abs(beta) @ scores[nearest.places]) / 2
        margins = tasks.targets * (scores + intercept)
        violation = max(1 - margins.min(), 0) + max(margins[nearest.places].max() - 1, 0)
        primal = unit / max(min(margins.min(), 1), 1e-8) ** 2
        status = (
            SOLVED if violation <= trainer.tol else OUT_OF_PRECISION if nearest.status == SOLVED else nearest.status
        )
        solution = Solution(
            np.zeros(tasks.rows.size),
            np.array([intercept]),
            np.array([np.inf]),
            np.array([unit]),
            np.array([primal - unit]),
        )
        solution.coefs[nearest.places] = unit * beta
        sigmoids = np.empty((0, 2)) if solver is None else calibrate(solver, tasks, solution, scores + intercept, False)
        return Wave.of(
            tasks, machine, solution, np.array([violation]), np.array([nearest.steps]), np.array([status]), sigmoids
        ), normal

    waves, normals = zip(*each(solve, range(scheme.sizes.size), control.threads, cancel=control.cancel), strict=True)
    return trainer.assemble(samples, layout, list(waves), np.array(normals))
