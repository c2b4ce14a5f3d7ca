"""Structural risk minimisation: nested sets of machines, |w|^2 <= a_1 < a_2 < ..., and the bound in each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats
from margent.theory.risk import Capacity
from margent.theory.tables import Summarised, Table

_COLUMNS = ("C", "squared_norm", "margin", "vc_dimension", "empirical_risk", "confidence_term", "risk_bound")


@dataclass(frozen=True, repr=False, eq=False)
class Structure(Summarised):
    """One entry in each array for each set, from the smallest set to the largest.

    Attributes
    ----------
    C : ndarray
        The C whose machine has the least loss in the set.
    squared_norm, margin : ndarray
        The set's a = |w|^2, and the geometric margin 1 / |w|.
    vc_dimension, empirical_risk, confidence_term, risk_bound : ndarray
        As in `RiskBounds`.
    best : int
        The index of the lowest `risk_bound`. `best_C` is its C.
    """

    classes: tuple[Any, Any]
    C: Floats
    squared_norm: Floats
    vc_dimension: NDArray[np.int64]
    empirical_risk: Floats
    confidence_term: Floats
    risk_bound: Floats

    @classmethod
    def of(cls, classes: tuple[Any, Any], path: list[tuple[float, float, Capacity]]) -> "Structure":
        """From each C's |w|^2 and capacity. A C that does not enlarge the set is left out."""
        nested = path[:1]
        for step in path[1:]:
            if step[1] > nested[-1][1] * (1 + 1e-3):
                nested.append(step)
        return cls(classes, *map(np.array, zip(*((C, norm, *capacity) for C, norm, capacity in nested), strict=True)))

    @property
    def margin(self) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / np.sqrt(self.squared_norm)

    @property
    def best(self) -> int:
        return int(self.risk_bound.argmin())

    @property
    def best_C(self) -> float:
        return float(self.C[self.best])

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name)[self.best] for name in _COLUMNS}

    def table(self) -> Table:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        columns["best"] = ["<- best" if row == self.best else "" for row in range(self.C.size)]
        notes = ["Even the best bound is vacuous: it is 1 or more."] if self.risk_bound[self.best] >= 1 else []
        return Table("Structure of {!r} against {!r}".format(*self.classes), columns, notes)
