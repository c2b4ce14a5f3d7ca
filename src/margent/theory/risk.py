"""Bounds and estimates of a machine's error on new rows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from margent.kernels.gram import Gram, Indices
from margent.kernels.kernel import Kernel
from margent.solver.control import Control
from margent.theory.feature_space import least_values, squared_radius, squared_spans
from margent.theory.margins import Machine
from margent.theory.tables import Summarised, Table

_MEANINGS = {
    "radius": "R, of the smallest ball around the rows in feature space",
    "norm": "|w|",
    "vc_dimension": "h = min(ceil(R^2 |w|^2), dimension of feature space) + 1",
    "training_error": "the share of rows on the wrong side; not part of the bound",
    "empirical_risk": "the share of rows with y f(x) < 1 - tol",
    "confidence_term": "sqrt((h (ln(2n/h) + 1) - ln(eta/4)) / n)",
    "risk_bound": "empirical_risk + confidence_term",
    "support_vector_fraction": "leave-one-out: the share of support vectors",
    "radius_margin": "leave-one-out: 4 R^2 |w|^2 / n",
    "xi_alpha": "leave-one-out: the share of rows with 2 alpha D + slack >= 1",
    "span": "leave-one-out: from each support vector's distance to the others' span",
}


class Capacity(NamedTuple):
    """The textbook's bound, and its parts."""

    vc_dimension: int
    empirical_risk: float
    confidence_term: float
    risk_bound: float


@dataclass(frozen=True)
class Space:
    """The feature space of some training rows."""

    kernel: Kernel
    gram: Gram  # for distances; a linear kernel's is centred
    plain_gram: Gram
    dimension: float
    first: Indices  # for each row, the first that equals it
    control: Control

    def squared_radius(self, machine: Machine, is_ridged: bool = False) -> float:
        is_used = machine.costs > 0
        if is_ridged:  # a ridge gives every row a direction of its own, so equal rows are equal no more
            ridge = machine.ridge * np.maximum(machine.weights, 1)
            return squared_radius(self.gram, machine.rows[is_used], ridge[is_used], self.control)
        rows = np.unique(self.first[machine.rows[is_used]])
        return squared_radius(self.gram, rows, np.zeros(rows.size), self.control)

    def capacity(self, machine: Machine, squared_radius: float, confidence: float) -> Capacity:
        count = float(machine.weights.sum())
        # The product is often a whole number, which rounding must not push up to the next.
        vc_dimension = int(min(math.ceil(squared_radius * machine.squared_norm * (1 - 1e-9)), self.dimension)) + 1
        h, risk = min(vc_dimension, 2 * count), machine.share(machine.functional < 1 - machine.tol)
        term = math.sqrt((h * (math.log(2 * count / h) + 1) - math.log((1 - confidence) / 4)) / count)
        return Capacity(vc_dimension, risk, term, risk + term)

    def radius_margin(self, machine: Machine, plain_squared_radius: float) -> float:
        square, norm = plain_squared_radius, machine.squared_norm
        if machine.is_squared:
            square, norm = self.squared_radius(machine, is_ridged=True), norm + float(machine.ridge @ machine.alpha**2)
        return float(4 * square * norm / machine.weights.sum())

    def xi_alpha(self, machine: Machine) -> float:
        """D needs the least of all n^2 kernel values, but the search ends as soon as the count is settled."""
        rows = np.unique(self.first[machine.rows[machine.costs > 0]])
        largest, alpha = self.plain_gram.diagonal[rows].max(), machine.alpha / np.maximum(machine.weights, 1)

        def share(least: float) -> float:
            return machine.share(2 * alpha * (largest - least) + machine.slack >= 1 - 1e-12)

        is_positive = self.kernel.is_radial or (self.kernel.function == "poly" and self.kernel.degree % 2 == 0)
        most = share(0.0 if is_positive else -largest)
        for least in least_values(self.plain_gram, rows):
            if (found := share(least)) == most:
                break
        return found

    def span(self, machine: Machine) -> float:
        support = machine.alpha.nonzero()[0]
        alpha, bounds, copies = machine.alpha[support], machine.bounds[support], np.maximum(machine.weights[support], 1)
        spans = squared_spans(self.gram, machine.rows[support], alpha < bounds * (1 - 1e-9), machine.ridge[support])
        # A row of weight 3 is three copies, and the other two take up what they can when one is left out.
        lost = (
            alpha / copies
            if machine.is_squared
            else np.maximum(alpha - np.where(copies > 1, bounds, 0) * (1 - 1 / copies), 0)
        )
        left_out = machine.functional.copy()
        left_out[support] -= lost * (spans - machine.ridge[support])
        return machine.share(left_out <= 0)


@dataclass(frozen=True, repr=False, eq=False)
class RiskBounds(Summarised):
    """What theory says about one machine's error on new rows. Printing it explains each figure.

    `kinds` tells, for each figure that speaks of that error, whether it is a "bound", an "estimate", or the
    textbook's "guide": R and |w| come from the data, so `risk_bound` is no strict guarantee. `vacuous` names
    those that reach 1, and so say nothing.
    """

    classes: tuple[Any, Any]
    confidence: float
    radius: float
    norm: float
    vc_dimension: int
    empirical_risk: float
    confidence_term: float
    risk_bound: float
    training_error: float
    support_vector_fraction: float
    radius_margin: float
    xi_alpha: float
    span: float
    kinds: dict[str, str]

    @classmethod
    def of(cls, machine: Machine, space: Space, confidence: float) -> "RiskBounds":
        machine = machine.merged(space.first)
        square, is_support = space.squared_radius(machine), machine.alpha > 0
        has_free = (is_support & (machine.alpha < machine.bounds * (1 - 1e-9))).any()
        kinds = {
            "risk_bound": "guide",
            "support_vector_fraction": "bound",
            "radius_margin": "bound" if machine.is_hard or machine.is_squared else "estimate",
            "xi_alpha": "bound" if has_free and not machine.is_squared else "estimate",
            "span": "estimate",
        }
        return cls(
            machine.classes,
            confidence,
            math.sqrt(square),
            math.sqrt(machine.squared_norm),
            *space.capacity(machine, square, confidence),
            machine.share(machine.functional <= 0),
            machine.share(is_support),
            space.radius_margin(machine, square),
            space.xi_alpha(machine),
            space.span(machine),
            kinds,
        )

    @property
    def vacuous(self) -> tuple[str, ...]:
        return tuple(name for name in self.kinds if getattr(self, name) >= 1)

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("vc_dimension", *self.kinds)} | {
            "vacuous": ", ".join(self.vacuous)
        }

    def table(self) -> Table:
        columns = {
            "figure": list(_MEANINGS),
            "value": [getattr(self, name) for name in _MEANINGS],
            "kind": [self.kinds.get(name, "") + (", vacuous" if name in self.vacuous else "") for name in _MEANINGS],
            "meaning": list(_MEANINGS.values()),
        }
        notes = [
            f"risk_bound is for {self.confidence:.4g} confidence. "
            "R and |w| come from the data, so it is a guide and no strict guarantee."
        ]
        if self.vacuous:
            notes.append("A vacuous figure is 1 or more, and says nothing about the error.")
        return Table("Risk of {!r} against {!r}".format(*self.classes), columns, notes)
