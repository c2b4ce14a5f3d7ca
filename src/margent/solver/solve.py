"""Solve batches of problems to a tolerance that holds in float64.

float32 is an accelerator, never a result. Each pass descends in the quickest precision that still works, and
is then judged on float64 gradients. Corrected gradients let float32 carry on, since its error is in proportion
to the distance still to go. When a pass stalls, or fails to halve the violation, float64 takes over.
"""

import math
from collections.abc import Callable

import numpy as np

from margent.kernels.gram import Gram
from margent.solver.control import Control
from margent.solver.decomposition import Decomposition
from margent.solver.descent import Descent
from margent.solver.optimality import EVERYWHERE, certify
from margent.solver.problem import (
    OUT_OF_PRECISION,
    OUT_OF_ROOM,
    OUT_OF_STEPS,
    OUT_OF_TIME,
    RUNNING,
    SOLVED,
    STALLED,
    Batch,
)
from margent.solver.recheck import add_doubt, recheck, recompute

_GOAL = 0.9  # the share of `tol` that a pass aims for, which leaves room for its rounding
_EXACT_VIOLATION = 1e-12  # at the default `tol`
_DEFAULT_TOL = 1e-3
_WHOLE_UP_TO = 3500  # variables, for a cheap kernel; beyond, a step is too slow without decomposition
_FEWEST_STORED_ROWS = 1000


class Solver:
    """Solves batches over one kernel matrix; several threads may do so at once, each within `memory` bytes.

    With `exact`, problems are solved as far as float64 allows, whatever their `tol`.
    """

    def __init__(self, gram: Gram, control: Control, memory: int, exact: bool = False) -> None:
        self._gram, self._control, self._exact = gram, control, exact
        grams = [gram] if exact or gram.rough is None else [gram.rough, gram]
        self._descents = [Descent(each, control, memory) for each in grams]

    def solve(
        self,
        batch: Batch,
        whole_segments: bool = False,
        use_team: bool = True,
        report: Callable[[float], None] = lambda share: None,
    ) -> None:
        """Optimise in place, and fill in the problems' records. `report` hears the share that is done."""
        variables, problems = batch
        status, extremes = problems["status"], np.empty((2, 2))
        variables["gradient"], status[:] = variables["target"], RUNNING
        is_pending, before = np.ones(problems.size, bool), np.zeros(variables.size)
        if variables["beta"].any():
            self._start_warm(batch)
        for descent in self._descents:
            previous, is_improving = np.full(problems.size, np.inf), is_pending
            for other in self._descents:
                if other is not descent and is_pending.any():
                    other.release()
            while is_improving.any():
                status[is_improving] = RUNNING
                self._descend(descent, batch, whole_segments, use_team, report)
                add_doubt(variables, problems, before, *descent.gram.rounding)
                recheck(self._gram, batch)
                certify(variables, problems, EVERYWHERE, extremes)
                violation = problems["violation"]
                is_pending = (violation > problems["tol"]) & (status != OUT_OF_STEPS) & (status != OUT_OF_TIME)
                is_improving = is_pending & is_improving & (status == SOLVED) & (violation < previous / 2)
                if not is_pending.any():
                    break
                previous, before = violation.copy(), variables["beta"].copy()
        status[is_pending] = OUT_OF_PRECISION
        status[problems["violation"] <= problems["tol"]] = SOLVED

    def _start_warm(self, batch: Batch) -> None:
        places, support = np.arange(batch.variables.size), np.flatnonzero(batch.variables["beta"])
        batch.variables["gradient"] = recompute(self._descents[0].gram, batch, places, support)

    def _descend(
        self, descent: Descent, batch: Batch, whole_segments: bool, use_team: bool, report: Callable[[float], None]
    ) -> None:
        problems = batch.problems
        status, sizes = problems["status"], problems["stop"] - problems["start"]
        goal = min(_GOAL, _EXACT_VIOLATION / _DEFAULT_TOL) if self._exact else _GOAL
        whole_up_to = min(_WHOLE_UP_TO * max(1, descent.gram.cost / 64), descent.entries / _FEWEST_STORED_ROWS)
        status[(status == RUNNING) & (sizes > max(whole_up_to, 512))] = OUT_OF_ROOM
        descent.improve(batch, goal, whole_segments, use_team)
        is_too_large_to_pivot = (status == STALLED) & (sizes > descent.largest_set) & descent.can_pivot
        for number in np.flatnonzero((status == OUT_OF_ROOM) | is_too_large_to_pivot).tolist():
            tol = problems["tol"][number]

            def report_violation(violation: float, number: int = number, tol: float = tol) -> None:
                done = 1 - math.log(max(violation / tol, 1)) / math.log(4 / _DEFAULT_TOL)
                report((number + max(done, 0)) / problems.size)

            rounds = Decomposition(descent, batch.variables_of(number), problems[number], use_team)
            status[number] = rounds.run(goal * tol, report_violation)
