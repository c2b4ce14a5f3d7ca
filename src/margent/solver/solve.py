"""Solve batches of problems to a tolerance that holds in float64.

float32 is an accelerator, never a result. Each pass descends in the quickest precision that still works, and
is then judged on float64 gradients. Corrected gradients let float32 carry on, since its error is in proportion
to the distance still to go. When a pass stalls, or fails to halve the violation, float64 takes over.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Gram
from margent.solver.control import Control
from margent.solver.decomposition import Decomposition
from margent.solver.descent import Descent
from margent.solver.low_rank import low_rank_start
from margent.solver.optimality import EVERYWHERE, certify, count_useful
from margent.solver.problem import (
    OUT_OF_PRECISION,
    OUT_OF_ROOM,
    RESOLUTION,
    RUNNING,
    SOLVED,
    STALLED,
    Batch,
)
from margent.solver.recheck import add_doubt, correct, estimate_noise, hessian_times, measure_noise, recheck

_GOAL = 0.9  # the share of `tol` that a pass aims for, which leaves room for its rounding
_EXACT_VIOLATION = 1e-12  # at the default `tol`
_DEFAULT_TOL = 1e-3
_WHOLE_UP_TO = 3500  # variables, for a cheap kernel; beyond, a step is too slow without decomposition
_PIVOT_FIRST_UP_TO = 1000  # variables; larger problems that stall try a low-rank factor first
_DEAR = 64  # operations for a kernel entry
_STAGE = 1e-3
_RUNAWAY_DOUBT = 1e8  # times `tol`
_FEWEST_STORED_ROWS = 1000


def _undo_runaways(batch: Batch, start: NDArray) -> None:
    """Rounding can make a matrix indefinite, and then coefficients that have no bound grow without end."""
    variables, problems = batch
    is_lost = ~(np.minimum.reduceat(variables["doubt"], problems["start"]) <= _RUNAWAY_DOUBT * problems["tol"])
    problems["status"][is_lost & ~batch.was_stopped] = STALLED
    np.copyto(variables, start, where=is_lost.repeat(problems["stop"] - problems["start"]))


class Solver:
    """Solves batches over one kernel matrix; several threads may do so at once, each within `memory` bytes.

    With `exact`, problems are solved as far as float64 allows, whatever their `tol`.
    """

    def __init__(self, gram: Gram, control: Control, memory: int, exact: bool = False) -> None:
        self._gram, self._control, self._memory, self._exact = gram, control, memory, exact
        grams = [gram] if exact or gram.rough is None else [gram.rough, gram]
        self._descents = [Descent(each, control, memory) for each in grams]

    def solve(
        self,
        batch: Batch,
        scales: Callable[[Batch], Floats],
        tol: float,
        use_team: bool = True,
        report: Callable[[float], None] = lambda share: None,
        is_resumed: bool = False,
    ) -> Floats:
        """Optimise problems made of whole segments in place, and fill in their records.

        A problem's own `tol` is the given one times its scale. Scales may depend on the solution: the problems
        come with a first guess as their `tol`, and the last ones are returned. `report` hears the share that is done.
        A batch that `is_resumed` comes with its gradients.
        """
        variables, problems = batch
        problems["tol"], problems["status"] = tol * problems["tol"], RUNNING
        if not is_resumed:
            variables["gradient"] = variables["target"]
        if not is_resumed and variables["beta"].any():
            self._account(batch, np.zeros(variables.size), self._descents[0].gram)
            recheck(self._gram, batch)
        while True:
            self._reach_tol(batch, use_team, report)
            floor, violation = 2 * RESOLUTION * problems["noise"], problems["violation"]
            scale = np.maximum(scales(batch), 1e-200)
            wanted = tol * scale
            if self._exact:
                is_loose = (problems["tol"] > 2 * np.maximum(wanted, floor)) & (violation > floor)
            else:
                is_loose = violation > np.maximum(wanted, floor)
            is_loose &= (problems["status"] == SOLVED) & (violation > 0) & (tol * (scale + violation) > floor)
            if not is_loose.any():
                problems["status"][violation <= wanted] = SOLVED
                is_unproven = np.maximum(violation, RESOLUTION * problems["noise"]) > wanted
                problems["status"][is_unproven & (problems["status"] == SOLVED)] = OUT_OF_PRECISION
                return np.maximum(scale, np.minimum(violation, 1) * (violation > wanted))
            # A scale that is smaller than the violation is not known yet, so it is approached in stages.
            tighter = np.maximum(np.maximum(_GOAL * wanted, floor), _STAGE * np.minimum(violation, problems["tol"]))
            problems["tol"][is_loose], problems["status"][is_loose] = tighter[is_loose], RUNNING

    def approximate(self, batch: Batch, known_beta: Floats, known_gradient: Floats, use_team: bool) -> None:
        """Optimise to a loose `tol` that rounding cannot spoil, given the gradient at a point near the start."""
        problems, descents = batch.problems, self._descents
        estimate_noise(*batch, *descents[0].gram.rounding)
        descents = descents if (2 * RESOLUTION * problems["noise"] < problems["tol"]).all() else descents[-1:]
        batch.variables["gradient"] = known_gradient
        self._account(batch, known_beta, descents[0].gram)
        for descent in descents:
            problems["status"][problems["status"] == STALLED] = RUNNING
            if (problems["status"] == RUNNING).any():
                self._descend(descent, batch, False, use_team, lambda share: None)
        certify(*batch, EVERYWHERE, np.empty((2, 2)))

    def _account(self, batch: Batch, before: Floats, gram: Gram) -> None:
        """Bring gradients that held for the coefficients `before` up to date."""
        variables, change = batch.variables, batch.variables["beta"] - before
        if gram.cost < _DEAR or not batch.problems["inherits"][1:].any():
            variables["gradient"] -= hessian_times(gram, batch, np.arange(variables.size), change.nonzero()[0], change)
        else:  # problems on the same rows share one pass
            firsts = batch.problems[np.append(True, batch.problems["inherits"][1:] == 0)]
            for first, stop in zip(firsts, [*firsts["start"][1:], variables.size], strict=True):
                own = slice(first["start"], stop)
                rows = variables["row"][first["start"] : first["stop"]].astype(np.intp)
                changes = change[own].reshape(-1, rows.size)
                moved = changes.any(axis=0).nonzero()[0]
                product = gram.product(rows, rows[moved], changes[:, moved].T).T.ravel()
                variables["gradient"][own] -= product + variables["ridge"][own] * change[own]
        add_doubt(*batch, before, *gram.rounding)

    def _reach_tol(self, batch: Batch, use_team: bool, report: Callable[[float], None]) -> None:
        variables, problems = batch
        status, violation, extremes = problems["status"], problems["violation"], np.empty((2, 2))
        is_pending = status == RUNNING
        for descent in self._descents:
            previous, is_improving = np.full(problems.size, np.inf), is_pending
            while is_improving.any():
                for other in self._descents:
                    if other is not descent:
                        other.release()
                status[is_improving], before = RUNNING, variables["beta"].copy()
                if descent.can_pivot and len(self._descents) > 1:
                    self._forget_float32(batch, is_improving)
                can_run_away = not descent.can_pivot and np.isinf(variables["hi"] - variables["lo"]).any()
                start = variables.copy() if can_run_away else None
                self._descend(descent, batch, True, use_team, report)
                add_doubt(variables, problems, before, *descent.gram.rounding)
                if start is not None:
                    _undo_runaways(batch, start)
                recheck(self._gram, batch)
                certify(variables, problems, EVERYWHERE, extremes)
                is_pending = is_pending & (violation > problems["tol"]) & ~batch.was_stopped
                is_improving = is_pending & is_improving & (status == SOLVED) & (violation < previous / 2)
                previous = violation.copy()
        measure_noise(self._gram, batch)
        status[is_pending] = OUT_OF_PRECISION
        status[violation <= problems["tol"]] = SOLVED

    def _forget_float32(self, batch: Batch, is_chosen: NDArray[np.bool_]) -> None:
        """Recompute the gradients that float32 has left in doubt, since float64 may move far from here."""
        variables, problems = batch
        limits = np.where(is_chosen, 0.1 * problems["tol"], np.inf).repeat(problems["stop"] - problems["start"])
        correct(self._gram, batch, (variables["doubt"] > limits).nonzero()[0], variables["beta"].nonzero()[0])

    def _descend(
        self, descent: Descent, batch: Batch, whole_segments: bool, use_team: bool, report: Callable[[float], None]
    ) -> None:
        problems = batch.problems
        status, sizes = problems["status"], problems["stop"] - problems["start"]
        goal = min(_GOAL, _EXACT_VIOLATION / _DEFAULT_TOL) if self._exact else _GOAL
        whole_up_to = min(_WHOLE_UP_TO * max(1, descent.gram.cost / _DEAR), descent.entries / _FEWEST_STORED_ROWS)
        status[(status == RUNNING) & (sizes > max(whole_up_to, 512))] = OUT_OF_ROOM
        descent.improve(batch, goal, use_team, _PIVOT_FIRST_UP_TO, whole_segments)
        for number in (status != SOLVED).nonzero()[0].tolist():
            variables, problem = batch.variables_of(number), problems[number]
            was_too_large_to_pivot = sizes[number] > min(_PIVOT_FIRST_UP_TO, descent.largest_set)
            if not (problem["status"] == OUT_OF_ROOM or was_too_large_to_pivot):
                continue

            def report_violation(violation: float, number: int = number) -> None:
                done = 1 - math.log(max(violation / problems["tol"][number], 1)) / math.log(4 / _DEFAULT_TOL)
                report((number + max(done, 0)) / problems.size)

            if problem["status"] == OUT_OF_ROOM:
                problem["status"] = Decomposition(descent, variables, problem, use_team).run(
                    goal * problem["tol"], False, report_violation
                )
            if problem["status"] == STALLED and descent.can_pivot:
                descent.release()
                if count_useful(variables) > _PIVOT_FIRST_UP_TO:
                    self._restart(variables, problem)
                problem["status"] = Decomposition(descent, variables, problem, use_team).run(
                    goal * problem["tol"], True, report_violation
                )

    def _restart(self, variables: NDArray, problem: np.void) -> None:
        """Move to the solution on a low-rank factor, if there is one and it is better."""
        guess = low_rank_start(self._gram, variables, problem["tol"], self._memory, self._control)
        if guess is not None:
            moved = Batch.of(variables.copy(), [variables.size])
            moved.start_near(guess)
            moved.variables["gradient"], moved.variables["doubt"] = variables["target"], 0
            self._account(moved, np.zeros(variables.size), self._gram)
            old, new = ((own["beta"] * (own["target"] + own["gradient"])).sum() for own in (variables, moved.variables))
            if new > old - 1e-9 * abs(old):
                variables[...] = moved.variables
