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

# What became of a problem or of a working set.
RUNNING, SOLVED, STALLED, OUT_OF_STEPS, OUT_OF_TIME, OUT_OF_PRECISION, OUT_OF_ROOM, NEEDS_ROWS = range(8)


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


class Batch(NamedTuple):
    """Problems over one kernel matrix, with their variables end to end. The solver works on it in place."""

    variables: NDArray
    problems: NDArray

    @classmethod
    def of(cls, variables: NDArray, sizes: Sequence[int] | NDArray[np.intp], tol: ArrayLike) -> "Batch":
        problems, stops = np.zeros(len(sizes), PROBLEM), np.add.accumulate(sizes)
        problems["start"], problems["stop"], problems["tol"] = stops - sizes, stops, tol
        return cls(variables, problems)

    def variables_of(self, number: int) -> NDArray:
        problem = self.problems[number]
        return self.variables[problem["start"] : problem["stop"]]

    def start_near(self, guess: NDArray[np.float64]) -> None:
        """Move the start toward a guess, as far as the boxes and the groups' sums allow."""
        variables, sizes = self.variables, np.diff(self.starts)
        move = np.clip(guess, variables["lo"], variables["hi"]) - variables["beta"]
        group = 2 * np.arange(sizes.size).repeat(sizes) + variables["group"]
        up, down = (np.bincount(group, np.maximum(sign * move, 0))[group] for sign in (1, -1))
        own, other = np.where(move > 0, up, down), np.where(move > 0, down, up)
        is_too_much = own > other * (1 + 1e-14)
        move[is_too_much] *= other[is_too_much] / own[is_too_much]
        start = np.where(is_too_much, variables["beta"] + move, guess)
        variables["beta"] = np.clip(start, variables["lo"], variables["hi"])

    @property
    def starts(self) -> NDArray[np.intp]:
        """Where each problem starts, and where the last one stops."""
        return np.concatenate((self.problems["start"], self.problems["stop"][-1:]))
