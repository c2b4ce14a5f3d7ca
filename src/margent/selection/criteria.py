"""Judge a path's machines by the risk bounds, without folds. Lower is better."""

from collections.abc import Sequence

import numpy as np

from margent.kernels.gram import Floats
from margent.machines.formulations import SoftMargin
from margent.selection.path import Path, Step
from margent.theory.margins import Machine
from margent.theory.risk import Space

CRITERIA = ("radius_margin", "span", "vc")
_CONFIDENCE = 0.95


def risks(
    criterion: str, path: Path, formulations: Sequence[SoftMargin], space: Space, counts: Floats, tol: float
) -> Floats:
    """The mean over the machines, for each formulation that had time. `counts` are the rows' sample weights."""
    found: list[list[float]] = [[] for _ in formulations]
    squared_radii: dict[int, float] = {}

    def judge(number: int, step: Step) -> None:
        assert step.training_scores is not None
        tasks, formulation = step.tasks, formulations[number]
        for index, own in zip(step.machines, tasks.slices(), strict=True):
            rows, beta, scores = tasks.rows[own], step.solution.coefs[own], step.training_scores[own]
            costs, norm = formulation.C * tasks.weights[own], max(float((beta * scores).sum()), 0.0)
            machine = Machine(
                (1, -1),
                rows,
                tasks.targets[own],
                scores,
                abs(beta),
                counts[rows],
                costs,
                formulation.is_squared,
                norm,
                tol,
            )
            if criterion != "span" and index not in squared_radii:
                squared_radii[index] = space.squared_radius(machine)
            found[number].append(_risk(criterion, machine, formulation.C, space, squared_radii.get(index, 0.0)))

    return np.array([np.mean(own) for own in found[: path.walk(formulations, judge)]])


def _risk(criterion: str, machine: Machine, C: float, space: Space, squared_radius: float) -> float:
    if criterion == "span":
        return space.span(machine)
    if criterion == "vc":
        return space.capacity(machine, squared_radius, _CONFIDENCE).risk_bound
    if machine.is_squared:
        return space.radius_margin(machine, squared_radius)
    # The plain figure ignores slack, and so always prefers the least C. This is Chung et al.'s form for the hinge.
    objective = machine.squared_norm + 2 * (machine.costs * machine.slack).sum()
    return float(4 * (squared_radius + 1 / C) * objective / machine.weights.sum())
