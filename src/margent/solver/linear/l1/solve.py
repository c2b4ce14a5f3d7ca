"""A run that drags on starts again from the interior, if that has a system small enough to factor."""

from dataclasses import replace

from margent.solver.control import Control
from margent.solver.linear.l1.interior import start_from_interior
from margent.solver.linear.l1.steps import FEW_FEATURES, descend
from margent.solver.linear.problem import LinearProblem, Progress
from margent.solver.linear.square import LARGEST_SQUARE
from margent.solver.problem import OUT_OF_STEPS

_FIRST_STEPS, _MORE_STEPS = 12, 60
_MOST_OPERATIONS = 1e11  # for the products between the rows, during which no clock is read


def _drags_on(problem: LinearProblem, progress: Progress, control: Control) -> bool:
    """Takes the steps that it needs to tell. Those on many dense features are so dear that it must tell early."""
    are_steps_dear = not problem.design.is_sparse and problem.design.features >= FEW_FEATURES
    for steps in (_FIRST_STEPS, _MORE_STEPS) if are_steps_dear else (_MORE_STEPS,):
        descend(problem, progress, replace(control, most_steps=min(control.most_steps, progress.steps + steps)))
        if progress.status != OUT_OF_STEPS or progress.violation > 1:
            break
    return progress.status == OUT_OF_STEPS and progress.steps < control.most_steps


def solve_l1(problem: LinearProblem, progress: Progress, control: Control) -> None:
    rows, design = problem.rows.size, problem.design
    are_rows_few = rows <= LARGEST_SQUARE and rows**2 * design.entries_per_row <= _MOST_OPERATIONS
    if are_rows_few or problem.unknowns <= LARGEST_SQUARE:
        if not _drags_on(problem, progress, control):
            return
        start_from_interior(problem, progress, control)
    descend(problem, progress, control)
