"""Held-out scores of a kernel classifier, for a fraction of the cost of refitting.

A row that is no support vector has no say in the model, so its training score is its leave-one-out score
already. Only support vectors are held out, a fold at a time. Each fold starts from the full solution, and sees
only the support vectors and the rows that are nearest to becoming one.
"""

import numpy as np

from margent.kernels.gram import Floats
from margent.machines.calibration import FOLDS, Sigmoids, deal_folds, fit_sigmoids, folds_needed
from margent.machines.formulations import Solution
from margent.machines.schemes import Tasks
from margent.solver.problem import Batch, margin_variables
from margent.solver.solve import Solver

_FOLD_TOL = 0.05
_MANY_RIVALS, _FOLDS_AMONG_MANY = 5, 3  # coupling averages the errors of a class's sigmoids
_SPARE_ROWS, _SPARE_SHARE = 40, 0.5  # beyond the support vectors


def calibrate(solver: Solver, tasks: Tasks, solution: Solution, seen: Floats, use_team: bool) -> Sigmoids:
    """`seen` are the training scores."""
    count, signs, beta = tasks.sizes.size, tasks.targets, solution.coefs
    machine, margins, is_support = np.arange(count).repeat(tasks.sizes), signs * seen, beta != 0
    strata, folds = 2 * machine + (signs > 0), np.full(beta.size, -1)
    fill = abs(beta) / tasks.weights
    folds[is_support] = deal_folds(strata[is_support], (fill - np.round(margins, 2))[is_support])
    support_sizes = np.bincount(strata[is_support], minlength=2 * count).reshape(count, 2)

    places, held_out, shares = [], [], np.where(folds < 0, 1.0, 0.0)
    for start, size, support in zip(tasks.sizes.cumsum() - tasks.sizes, tasks.sizes, support_sizes, strict=True):
        own, wanted = slice(start, start + size), int(support.sum() * (1 + _SPARE_SHARE)) + _SPARE_ROWS
        nearness = np.where(is_support[own], -np.inf, margins[own])
        near = start + (np.sort(nearness.argpartition(wanted)[:wanted]) if wanted < size else np.arange(size))
        needed = min(folds_needed(support.sum() // 2), FOLDS if tasks.rivals < _MANY_RIVALS else _FOLDS_AMONG_MANY)
        for fold in range(needed):
            places.append(near)
            held_out.append(folds[near] == fold)
            shares[near[held_out[-1]]] = FOLDS / needed
    sizes = np.array([near.size for near in places])
    place = np.concatenate(places)
    is_held_out = np.concatenate(held_out)

    weights, owner = tasks.weights[place], machine[place]
    variables = margin_variables(
        tasks.rows[place], signs[place], solution.units[owner] * weights, solution.ridge / weights
    )
    variables["lo"][is_held_out] = variables["hi"][is_held_out] = 0
    batch = Batch.of(variables, sizes, _FOLD_TOL)
    batch.problems["inherits"][1:] = np.diff(owner[batch.problems["start"]]) == 0
    batch.start_near(beta[place])
    offsets = solution.intercepts[owner] - variables["ridge"] * beta[place]
    solver.approximate(batch, beta[place], signs[place] - seen[place] + offsets, use_team)

    unseen = seen.copy()
    levels = batch.problems["level"][:, 0].repeat(sizes)
    unseen[place[is_held_out]] = (variables["target"] - variables["gradient"] + levels)[is_held_out]
    return fit_sigmoids(unseen, seen, signs > 0, tasks.weights, shares, tasks.sizes, tasks.rivals)
