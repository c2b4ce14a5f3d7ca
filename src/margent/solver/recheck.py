"""Keep account of rounding, and recompute in float64 the gradients that it could have tipped."""

import numpy as np
from numpy.typing import NDArray

from margent.kernels.gram import Floats, Gram, Indices
from margent.runtime.compile import compiled
from margent.solver.optimality import EVERYWHERE, find_extremes
from margent.solver.problem import RESOLUTION, Batch

_SAFETY = 3.0  # on a root sum of squares of errors that are each at most their estimate
_TYPICAL = 0.2  # an error, as a share of its estimate
_NEGLIGIBLE = 1e-8  # doubt, as a share of `tol`
_PROBES = 16  # variables of each problem whose gradients are recomputed only to test an estimate


@compiled
def add_doubt(variables: NDArray, problems: NDArray, before: NDArray, of_row: NDArray, of_col: NDArray) -> None:
    """Account for gradient updates from `before` to the present coefficients."""
    for p in range(problems.size):
        start, stop, squares = problems[p].start, problems[p].stop, 0.0
        for k in range(start, stop):
            squares += ((variables[k].beta - before[k]) * of_col[variables[k].row]) ** 2
        spread = _SAFETY * np.sqrt(squares)
        for k in range(start, stop):
            variables[k].doubt += spread * of_row[variables[k].row]


@compiled
def estimate_noise(variables: NDArray, problems: NDArray, of_row: NDArray, of_col: NDArray) -> None:
    """The error of a gradient that is computed from scratch, at a typical row among those that decide the level."""
    for p in range(problems.size):
        squares = inside = everywhere = 0.0
        count = 0
        for k in range(problems[p].start, problems[p].stop):
            v = variables[k]
            is_free = (v.lo < v.beta) & (v.beta < v.hi)
            squares += (v.beta * of_col[v.row]) ** 2
            inside, everywhere, count = inside + of_row[v.row] * is_free, everywhere + of_row[v.row], count + is_free
        typical = inside / count if count else everywhere / (problems[p].stop - problems[p].start)
        problems[p].noise = _TYPICAL * typical * np.sqrt(squares)


@compiled
def _mark_doubtful(
    variables: NDArray, problems: NDArray, everywhere: NDArray, extremes: NDArray, marks: NDArray
) -> None:
    """Mark in `marks[0]` the variables that could be an extreme, and in `marks[1]` their problems' support."""
    for p in range(problems.size):
        start, stop, negligible, found = problems[p].start, problems[p].stop, _NEGLIGIBLE * problems[p].tol, False
        find_extremes(variables[start:stop], everywhere, np.bool_(False), extremes)
        for k in range(start, stop):
            v = variables[k]
            could_be_top = (v.beta < v.hi) & (not v.gradient + v.doubt < extremes[v.group, 0])
            could_be_bottom = (v.beta > v.lo) & (not v.gradient - v.doubt > extremes[v.group, 1])
            marks[0, k], marks[1, k] = (not v.doubt <= negligible) & (could_be_top | could_be_bottom), v.beta != 0
            found |= marks[0, k]
        for k in range(start, stop, max(1, (stop - start) // _PROBES)):
            marks[0, k] |= found & (variables[k].doubt > negligible)


def hessian_times(gram: Gram, batch: Batch, places: Indices, support: Indices, coefs: Floats) -> Floats:
    """(K + diag(ridge)) @ coefs at `places`, each problem by itself. `coefs` matter only at `support`."""
    variables, starts, rows = batch.variables, batch.starts, batch.variables["row"]
    sides = rows[places].astype(np.intp), rows[support].astype(np.intp)
    product = gram.products(*sides, coefs[support], places.searchsorted(starts), support.searchsorted(starts))
    return product + variables["ridge"][places] * coefs[places]


def measure_noise(exact: Gram, batch: Batch) -> None:
    """Estimate each problem's noise; and where that may matter, see what summing in another order changes.

    The estimate leaves out that a long sum rounds at the size of its running total, which mixing the signs keeps small.
    """
    problems = batch.problems
    estimate_noise(*batch, *exact.rounding)
    may_matter = problems["noise"] * (problems["stop"] - problems["start"]) > problems["tol"] / RESOLUTION
    for number in may_matter.nonzero()[0].tolist():
        variables = batch.variables_of(number)
        support = variables[variables["beta"] != 0]
        free = support[(support["lo"] < support["beta"]) & (support["beta"] < support["hi"])]
        rows = (free if free.size else variables)["row"].astype(np.intp)
        probes = rows[exact.rounding.of_row[rows].argsort()[-_PROBES:]]
        shuffled = support[np.random.default_rng(0).permutation(support.size)]
        in_order, mixed = (
            exact.product(probes, own["row"].astype(np.intp), own["beta"].copy()) for own in (support, shuffled)
        )
        problems["noise"][number] = max(problems["noise"][number], abs(in_order - mixed).max() / RESOLUTION)


def correct(exact: Gram, batch: Batch, places: Indices, support: Indices) -> Floats:
    """Recompute some gradients from scratch, and return how wrong they were."""
    variables = batch.variables
    right = variables["target"][places] - hessian_times(exact, batch, places, support, variables["beta"])
    if not np.isfinite(right).all():
        raise OverflowError
    errors = abs(right - variables["gradient"][places])
    variables["gradient"][places], variables["doubt"][places] = right, 0
    return errors


def recheck(exact: Gram, batch: Batch) -> None:
    """Make each problem's violation the one that float64 gives.

    The errors that this finds test the estimate of the others. Where they come near it, it is raised.
    """
    doubt = batch.variables["doubt"]
    marks, extremes = np.empty((2, doubt.size), bool), np.empty((2, 2))
    while True:
        _mark_doubtful(*batch, EVERYWHERE, extremes, marks)
        places = marks[0].nonzero()[0]
        if not places.size:
            return
        doubts = doubt[places]
        with np.errstate(invalid="ignore"):
            surprise = correct(exact, batch, places, marks[1].nonzero()[0]) / doubts
        if surprise.max() > 0.5:
            owners = batch.problems["stop"].searchsorted(places, "right")
            for number in np.unique(owners[surprise > 0.5]):
                with np.errstate(over="ignore"):
                    batch.variables_of(number)["doubt"] *= min(4 * surprise[owners == number].max(), 1e30)
