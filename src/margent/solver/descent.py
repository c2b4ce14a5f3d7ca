"""Reduce the violation of sets of variables that fit in memory, by SMO and, where that stalls, by pivoting."""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Gram
from margent.kernels.row_source import RowSource
from margent.solver.control import Control
from margent.solver.pivoting import ActiveSet, pivot
from margent.solver.problem import NEEDS_ROWS, OUT_OF_STEPS, OUT_OF_TIME, RUNNING, SOLVED, STALLED, Batch
from margent.solver.working_set import Effort, advance
from margent.solver.workspace import PADDING, Workspace, entries_for

_PATIENCE = {4: 3.0, 8: 0.5}  # by item size: leaving float32 costs more than the pivots alone
_OPERATIONS_TO_SHARE = 8e6  # in a batch of rows; more is worth a return to Python and the other threads
_PIVOTS_PER_VARIABLE = 50  # more would mean that rounding has made them cycle
_LEAST_ENTRIES = entries_for(512)


class Descent:
    """The in-memory methods on one kernel matrix, with a workspace for each thread that calls them."""

    def __init__(self, gram: Gram, control: Control, memory: int) -> None:
        self.gram, self.control = gram, control
        self.entries = max(memory // gram.dtype.itemsize, _LEAST_ENTRIES)
        self.can_pivot = gram.dtype == np.float64
        # Pivoting holds two square matrices beside the steps' one.
        self.largest_set = math.isqrt(self.entries // (3 if self.can_pivot else 1)) - PADDING
        self._workspaces: dict[int, Workspace] = {}
        self._last_variables: dict[int, NDArray] = {}

    def improve(
        self, batch: Batch, goal: float, use_team: bool, largest_to_pivot: int, whole_segments: bool = False
    ) -> None:
        """Bring each RUNNING problem's violation to `goal` times its `tol`, or give it the status that says why not."""
        gram, problems = self.gram, batch.problems
        sizes = problems["stop"] - problems["start"]
        size = int(sizes[problems["status"] == RUNNING].max(initial=0))
        work = self._workspace(size)
        # A lone problem that comes back finds its kernel rows still there.
        thread, is_back = threading.get_ident(), work.state["last_problem"][0] == 0 and problems.size == 1
        is_back = is_back and self._last_variables.get(thread) is batch.variables
        self._last_variables[thread], work.state["last_problem"] = batch.variables, -1 if is_back else -2
        problems["inherits"][0] = is_back
        is_shared_out = use_team and self.control.threads > 1 and size * gram.batch * gram.cost > _OPERATIONS_TO_SHARE
        source = RowSource.unavailable(gram.dtype) if is_shared_out else gram.row_source()
        effort = Effort(
            goal, self.control.most_steps, _PATIENCE[gram.dtype.itemsize], gram.batch, gram.cost, whole_segments
        )
        status = RUNNING
        while status != SOLVED:
            if status == NEEDS_ROWS:
                self._fill(work)
            if self.control.is_out_of_time():  # a step limit of zero winds the problems up in good order
                unfinished = problems["status"] == RUNNING
                advance(work, source, gram.diagonal, *batch, effort._replace(most_steps=0))
                problems["status"][unfinished & (problems["status"] == OUT_OF_STEPS)] = OUT_OF_TIME
                if (problems["status"] != RUNNING).all():
                    return
                continue
            status = advance(work, source, gram.diagonal, *batch, effort)
        for number in (problems["status"] == STALLED).nonzero()[0].tolist():
            if self.can_pivot and sizes[number] <= min(largest_to_pivot, self.largest_set):
                self.pivot(batch.variables_of(number), problems[number], goal)

    def pivot(self, variables: NDArray, problem: np.void, goal: float) -> None:
        rows = variables["row"].astype(np.intp)
        active = ActiveSet.with_room(rows.size, problem["steps"])
        self.gram.block(rows, rows, active.Q)
        active.Q.ravel()[:: active.Q.shape[1] + 1] += variables["ridge"]
        most_steps = min(self.control.most_steps, active.steps + _PIVOTS_PER_VARIABLE * (rows.size + 10))
        status = RUNNING
        while status == RUNNING:
            is_late = self.control.is_out_of_time()
            status = OUT_OF_TIME if is_late else pivot(active, variables, float(goal * problem["tol"]), most_steps)
        problem["steps"] = active.steps
        problem["status"] = STALLED if status == OUT_OF_STEPS and most_steps < self.control.most_steps else status

    def release(self) -> None:
        """Give back the calling thread's memory."""
        self._workspaces.pop(threading.get_ident(), None)
        self._last_variables.pop(threading.get_ident(), None)

    def _workspace(self, size: int) -> Workspace:
        thread = threading.get_ident()
        if thread not in self._workspaces or self._workspaces[thread].rows.size < size:
            self.release()
            self._workspaces[thread] = Workspace.with_room(size, min(entries_for(size), self.entries), self.gram.dtype)
        return self._workspaces[thread]

    def _fill(self, work: Workspace) -> None:
        state = work.state[0]
        stride, first, count = state["stride"], state["filled"] + 1, state["wanted"]
        out = work.store[first * stride : (first + count) * stride].reshape(count, stride)
        self.gram.block(work.wanted[1, :count], work.rows[: state["size"]], out)
