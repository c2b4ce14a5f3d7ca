"""The loss's Hessian as a square matrix with a line for each entry of w. Only its lower triangle is kept."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.kernels.design import add_outer_products
from margent.kernels.gram import Floats
from margent.runtime.compile import compiled, internal
from margent.runtime.fortran import LOWER_BY_ROWS, dposv
from margent.solver.linear.iterate import Iterate, fill
from margent.solver.linear.problem import SIMPLEX, LinearProblem

LARGEST_SQUARE = 2048


class Square(NamedTuple):
    matrix: Floats
    factor: Floats
    block: Floats  # for SIMPLEX, the part between two classes
    buffer: Floats
    curvatures: Floats  # of each row, as the matrix has them

    @classmethod
    def of(cls, problem: LinearProblem) -> "Square":
        size, side = problem.unknowns, problem.design.features + 1 if problem.loss.kind == SIMPLEX else 0
        matrices = np.zeros((size, size)), np.empty((size, size)), np.empty((side, side))
        return cls(*matrices, problem.design.new_buffer(), np.zeros(problem.rows.size))


@compiled
def list_changes(it: Iterate, square: Square, curvatures: NDArray) -> int:
    """For one machine, list the rows to add to the matrix: those whose curvature changed, if they are few."""
    active = changed = count = 0
    for row in range(curvatures.size):
        active += curvatures[row] != 0
        changed += curvatures[row] != square.curvatures[row]
    is_afresh = 2 * changed >= active
    if is_afresh:
        fill(square.matrix, 0.0)
    for row in range(curvatures.size):
        amount = curvatures[row] if is_afresh else curvatures[row] - square.curvatures[row]
        it.listed[np.uint64(count)], it.amounts[np.uint64(count)] = it.rows[row], amount
        square.curvatures[row] = curvatures[row]
        count += amount != 0
    return count


@internal
def _list_pair(it: Iterate, curvatures: NDArray, shares: NDArray, first: int, second: int) -> int:
    """A row's Hessian is I - 11' / size, on the classes whose dual variables are off their bounds."""
    classes, count = len(it.w), 0
    for row in range(curvatures.size):
        a, b = np.uint64(row * classes + first), np.uint64(row * classes + second)
        if curvatures[row] and (it.duals[a] != it.targets[a]) & (it.duals[b] != it.targets[b]):
            it.listed[count], it.amounts[count] = it.rows[row], curvatures[row] * ((first == second) - shares[row])
            count += 1
    return count


@internal
def support_size(it: Iterate, row: int) -> int:
    size = 0
    for at in range(row * len(it.w), (row + 1) * len(it.w)):
        size += it.duals[at] != it.targets[at]
    return size


@compiled
def update_square(it: Iterate, square: Square, curvatures: NDArray) -> None:
    """On this thread alone."""
    if it.loss.kind != SIMPLEX:
        count = list_changes(it, square, curvatures)
        add_outer_products(it.points, it.listed[:count], it.amounts, square.buffer, square.matrix)
        return
    side, shares = len(square.block), square.curvatures
    for row in range(shares.size):
        shares[row] = 1 / support_size(it, row)
    for first in range(len(it.w)):
        for second in range(first + 1):
            count = _list_pair(it, curvatures, shares, first, second)
            fill(square.block, 0.0)
            add_outer_products(it.points, it.listed[:count], it.amounts, square.buffer, square.block)
            for i in range(side):
                for j in range(side):
                    square.matrix[first * side + i, second * side + j] = square.block[max(i, j), min(i, j)]


@compiled
def solve_definite(matrix: NDArray, ridge: NDArray, factor: NDArray, right: NDArray, out: NDArray, size: int) -> None:
    """Solve (matrix + diag(ridge, repeated)) x = each line of `right`, for the lines of `out`.

    Where rounding has made the matrix indefinite, its diagonal is raised; if that fails, x is NaN.
    Only the first `size` unknowns count.
    """
    count, jitter = len(out), 1e-15
    while jitter < 1:
        for i in range(size):
            for j in range(i):
                factor[i, j] = matrix[i, j]
            factor[i, i] = (matrix[i, i] + ridge[i % ridge.size]) * (1 + jitter)
            for line in range(count):
                out[line, i] = right[line, i]
        if not dposv((LOWER_BY_ROWS, size, count, factor, factor.shape[1], out, out.shape[1], 0)):
            return
        jitter *= 100
    fill(out, np.nan)
