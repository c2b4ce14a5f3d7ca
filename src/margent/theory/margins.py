"""Where each training row stands relative to a machine's margin."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Indices
from margent.theory.tables import Summarised, Table

ROLES = ("outside", "on the margin", "inside", "misclassified")


@dataclass(frozen=True)
class Machine:
    """One fitted two-class machine, with its training rows in the user's order."""

    classes: tuple[Any, Any]  # positive, negative
    rows: Indices
    signs: Floats
    scores: Floats
    alpha: Floats
    weights: Floats  # how many rows each counts for
    costs: Floats  # C times all of a row's weights; inf for a hard margin
    is_squared: bool
    squared_norm: float
    tol: float

    @property
    def functional(self) -> Floats:
        return self.signs * self.scores

    @property
    def slack(self) -> Floats:
        return np.maximum(1 - self.functional, 0)

    @property
    def is_hard(self) -> bool:
        return bool(np.isinf(self.costs).any())

    @property
    def bounds(self) -> Floats:
        return np.full(self.rows.size, np.inf) if self.is_squared else self.costs

    @property
    def ridge(self) -> Floats:
        return np.divide(0.5 * self.is_squared, self.costs, out=np.zeros(self.rows.size), where=self.costs > 0)

    def merged(self, first: Indices) -> "Machine":
        """With equal rows of one class as one row of their summed weight. `first` has the first that equals each."""
        _, kept, place = np.unique(2 * first[self.rows] + (self.signs > 0), return_index=True, return_inverse=True)
        if kept.size == place.size:
            return self
        sums: dict[str, Any] = {name: np.bincount(place, getattr(self, name)) for name in ("alpha", "weights", "costs")}
        return replace(self, rows=self.rows[kept], signs=self.signs[kept], scores=self.scores[kept], **sums)

    def share(self, is_counted: NDArray[np.bool_]) -> float:
        return float(self.weights[is_counted].sum() / self.weights.sum())


@dataclass(frozen=True, repr=False, eq=False)
class Margins(Summarised):
    """The training rows of one machine, in the order of X.

    Attributes
    ----------
    classes : tuple
        The positive class, and the negative one.
    rows : ndarray
        Which rows of X the arrays describe: all, unless the machine is one of several.
    y : ndarray
        1 or -1.
    alpha : ndarray
        The dual variables; positive for support vectors.
    functional, geometric : ndarray
        y f(x), and y f(x) / |w|.
    slack : ndarray
        max(0, 1 - y f(x)).
    role : ndarray of str
        "outside", "on the margin" (to within the model's `tol`), "inside" or "misclassified".
    norm, width : float
        |w| in feature space, and 2 / |w|.
    primal, dual : float
        The objectives.
    """

    classes: tuple[Any, Any]
    rows: Indices
    y: NDArray[np.intp]
    alpha: Floats
    functional: Floats
    geometric: Floats
    slack: Floats
    role: NDArray[np.str_]
    norm: float
    width: float
    primal: float
    dual: float

    @classmethod
    def of(cls, machine: Machine) -> "Margins":
        functional = machine.functional
        slack = machine.slack
        alpha = machine.alpha
        half_square = machine.squared_norm / 2
        norm = np.sqrt(machine.squared_norm)
        role = np.select([functional <= 0, functional < 1 - machine.tol, functional <= 1 + machine.tol], [3, 2, 1])
        loss = 0.0 if machine.is_hard else machine.costs @ slack ** (1 + machine.is_squared)
        dual = alpha.sum() - half_square - machine.ridge @ alpha**2 / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            geometric, width = functional / norm, 2 / norm
        arrays = machine.rows, machine.signs.astype(np.intp), alpha, functional, geometric, slack, np.array(ROLES)[role]
        return cls(machine.classes, *arrays, float(norm), float(width), float(half_square + loss), float(dual))

    def summary(self) -> dict[str, Any]:
        counts = {role: np.count_nonzero(self.role == role) for role in ROLES}
        return {"width": self.width, "support vectors": np.count_nonzero(self.alpha), **counts}

    def table(self) -> Table:
        columns = {"row": self.rows} | {
            name: getattr(self, name) for name in ("y", "alpha", "functional", "geometric", "slack", "role")
        }
        columns["slack"] = np.where(self.slack < 1e-11, 0, self.slack)  # rounding would clutter the table
        counts = ", ".join(f"{count} {name}" for name, count in self.summary().items() if name != "width")
        figures = f"|w| = {self.norm:.6g}, width = {self.width:.6g}, primal = {self.primal:.6g}, dual = {self.dual:.6g}"
        return Table("Margins of {!r} (y = 1) against {!r}".format(*self.classes), columns, (counts, figures))
