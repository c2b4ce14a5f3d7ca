"""The evidence that a fit reached its optimum."""

from dataclasses import dataclass, field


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
    def of_machines(cls, machines: tuple["Certificate", ...]) -> "Certificate":
        return cls(
            all(machine.converged for machine in machines),
            max(machine.kkt_violation for machine in machines),
            sum(machine.primal for machine in machines),
            sum(machine.dual for machine in machines),
            sum(machine.gap for machine in machines),
            machines,
        )
