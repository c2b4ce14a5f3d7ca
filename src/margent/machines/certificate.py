"""The evidence that a fit reached its optimum."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Certificate:
    """How close a fitted model is to the optimum.

    Attributes
    ----------
    converged : bool
        Whether `kkt_violation` is at most `tol`.
    kkt_violation : float
        The largest violation of the optimality conditions, in float64; the worst over the machines.
    primal, dual : float
        The objectives, summed over the machines. The optimum lies between them.
    gap : float
        `primal - dual`.
    machines : tuple of Certificate
        Each machine's own, in the order of `intercept_`.
    """

    converged: bool
    kkt_violation: float
    primal: float
    dual: float
    gap: float
    machines: tuple["Certificate", ...] = field(default=(), repr=False)

    @classmethod
    def of_machines(cls, table: NDArray[np.float64]) -> "Certificate":
        """The table has a row for each machine, with the five fields in their order."""
        flags, violations, *objectives = table.T.tolist()
        machines = tuple(map(cls, map(bool, flags), violations, *objectives))
        primal, dual, gap = map(sum, objectives)
        return cls(all(flags), max(violations), primal, dual, gap, machines)
