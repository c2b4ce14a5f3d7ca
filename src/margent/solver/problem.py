"""The quadratic program behind every kernel machine, over signed coefficients beta = y * alpha:

    minimise    1/2 beta' (K + diag(ridge)) beta - target' beta
    subject to  lo <= beta <= hi,  and sum(beta) stays what it starts as in each of one or two groups.

`gradient` is the negative gradient, target - (K + diag(ridge)) beta. At the optimum each group has a *level*
(the intercept of a classifier) such that no variable that can rise has its gradient above it, and none that
can fall has it below. The *violation* is how far the two sets overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# One cache line each.
VARIABLE = np.dtype(
    [
        ("beta", "f8"),
        ("gradient", "f8"),
        ("lo", "f8"),
        ("hi", "f8"),
        ("target", "f8"),
        ("ridge", "f8"),
        ("row", "i4"),  # of the kernel matrix; several variables may share one
        ("group", "i4"),
        ("origin", "i4"),  # its place, while a copy of it is being worked on
        ("doubt", "f4"),  # how wrong rounding may have made the gradient
    ],
    align=True,
)

PROBLEM = np.dtype(
    [
        ("start", "i8"),  # its variables
        ("stop", "i8"),
        ("tol", "f8"),  # the violation that counts as converged
        ("inherits", "i8"),  # whether it has the very rows of the problem before, and may keep their kernel values
        ("steps", "i8"),
        ("status", "i8"),
        ("noise", "f8"),  # how well float64 can know the gradient
        ("violation", "f8"),
        ("level", "f8", 2),
        ("dual", "f8"),  # minus the objective above
        ("gap", "f8"),
    ],
    align=True,
)

RESOLUTION = 5.0  # times the noise: a smaller violation cannot be told from none

# What became of a problem or of a working set.
RUNNING, SOLVED, STALLED, OUT_OF_STEPS, OUT_OF_TIME, OUT_OF_PRECISION, OUT_OF_ROOM, NEEDS_ROWS, NO_MARGIN = range(9)


def new_variables(
    rows: NDArray[np.integer],
    target: ArrayLike,
    lo: ArrayLike,
    hi: ArrayLike,
    beta: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> NDArray:
    """Variables whose `beta` is a feasible start. What is not given is zero."""
    variables = np.zeros(rows.size, VARIABLE)
    given = {"row": rows, "target": target, "lo": lo, "hi": hi, "beta": beta, "ridge": ridge, "group": group}
    for field, values in given.items():
        if values is not None:
            variables[field] = values
    return variables


def margin_variables(
    rows: NDArray[np.intp], signs: NDArray, bounds: NDArray, ridge: ArrayLike | None = None
) -> NDArray:
    """A classifier's: each has its row's sign."""
    signed = bounds * signs
    return new_variables(rows, signs, np.minimum(signed, 0), np.maximum(signed, 0), ridge=ridge)


def tube_variables(rows: NDArray[np.intp], values: NDArray, epsilon: float, bounds: NDArray) -> NDArray:
    """A regression's: for each row one that pulls the function up, and then for each row one that pulls it down."""
    variables = np.zeros((2, values.size), VARIABLE)
    up, down = variables
    variables["row"] = rows
    up["target"], up["hi"] = values - epsilon, bounds
    down["target"], down["lo"] = values + epsilon, -bounds
    return variables.ravel()


class Batch(NamedTuple):
    """Problems over one kernel matrix, with their variables end to end. The solver works on it in place."""

    variables: NDArray
    problems: NDArray

    @classmethod
    def of(cls, variables: NDArray, sizes: Sequence[int] | NDArray[np.intp], tol: ArrayLike = 1.0) -> "Batch":
        problems, stops = np.zeros(len(sizes), PROBLEM), np.add.accumulate(sizes)
        problems["start"], problems["stop"], problems["tol"] = stops - sizes, stops, tol
        return cls(variables, problems)

    def variables_of(self, number: int) -> NDArray:
        problem = self.problems[number]
        return self.variables[problem["start"] : problem["stop"]]

    def start_near(self, guess: NDArray[np.float64]) -> None:
        """Move the start to a guess, then back as little as the boxes and the groups' sums require."""
        variables, counts = self.variables, np.diff(self.starts)
        lo, hi, old = variables["lo"], variables["hi"], variables["beta"]
        start, group = np.clip(guess, lo, hi), 2 * np.arange(counts.size).repeat(counts) + variables["group"]
        # Variables on a bound are best left there, and rounding alone never moves them.
        for may_move, negligible in (((lo < start) & (start < hi), 0.0), (True, 1e-14)):
            move = start - old
            sizes = np.bincount(group, abs(move))
            coarse = (move + 4 * sizes[group]) - 4 * sizes[group]  # has so few digits that it sums exactly
            excess = np.bincount(group, coarse) + np.bincount(group, move - coarse)
            excess *= abs(excess) > negligible * sizes
            if not excess.any():
                break
            back = np.where(may_move & (move * excess[group] > 0), move, 0)
            room = np.bincount(group, back)
            share = np.minimum(np.divide(excess, room, out=0 * room, where=room != 0), 1)
            start = np.clip(start - back * share[group], lo, hi)
        variables["beta"] = start

    @property
    def was_stopped(self) -> NDArray[np.bool_]:
        """For each problem, whether the caller's limits ended it."""
        return (self.problems["status"] == OUT_OF_STEPS) | (self.problems["status"] == OUT_OF_TIME)

    @property
    def proven_violations(self) -> NDArray[np.float64]:
        """Where precision ran out, float64's own noise may hide more than was measured."""
        problems = self.problems
        hidden = np.where(problems["status"] == OUT_OF_PRECISION, RESOLUTION * problems["noise"], 0.0)
        return np.maximum(problems["violation"], hidden)

    @property
    def starts(self) -> NDArray[np.intp]:
        """Where each problem starts, and where the last one stops."""
        return np.concatenate((self.problems["start"], self.problems["stop"][-1:]))
