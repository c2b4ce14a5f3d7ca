"""Sequential minimal optimisation among the variables whose kernel rows are at hand.

A step moves two coefficients of one group in opposite directions: the one that most wants to rise, and the
partner that gains most with it to second order (Fan, Chen and Lin, 2005).
"""

import numpy as np

from margent.runtime.compile import internal
from margent.simd.functions import fma, if_greater, maximum, rough_quotient
from margent.simd.vector import lanes, largest, load, splat, store
from margent.solver.workspace import CURVATURE, GRADIENT, POSITION, READY_MASKS, Workspace

STEP = 2  # registers in a vector
STEP_OVERHEAD = 500  # a step's fixed cost, in lanes visited


@internal
def set_masks(work: Workspace, position: int, first_mask: int) -> None:
    v, stride = work.variables[position], work.state[0].stride
    at = (first_mask + 2 * v.group) * stride + position
    work.lanes[at] = 0.0 if v.beta < v.hi else -np.inf
    work.lanes[at + stride] = 0.0 if v.beta > v.lo else -np.inf


@internal
def take_steps(work: Workspace, most: int) -> bool:
    """Take up to `most` steps, and return whether the aim was reached."""
    state, table, K = work.state[0], work.lanes, work.store
    stride, active, width = state.stride, state.active, lanes(table, STEP)
    gradients, curvatures, positions = GRADIENT * stride, CURVATURE * stride, POSITION * stride
    flat = 1e-7 if K.itemsize == 4 else 1e-16  # curvature this far below the diagonal is rounding
    least = 1e-30 if K.itemsize == 4 else 1e-290
    row_i = row_j = quiet_groups = taken = 0
    step, zero = 0.0, splat(table, 0, STEP)
    while quiet_groups < state.groups:
        rising = (READY_MASKS + 2 * ((state.steps + quiet_groups) % state.groups)) * stride
        best, where = splat(table, -np.inf, STEP), zero
        for k in range(0, active, width):  # finish the last step, and find the top gradient
            g = fma(load(K, row_j + k, STEP) - load(K, row_i + k, STEP), step, load(table, gradients + k, STEP))
            store(table, gradients + k, g)
            g = g + load(table, rising + k, STEP)
            best, where = maximum(g, best), if_greater(g, best, load(table, positions + k, STEP), where)
        if taken == most:
            return False
        top = largest(best)
        i = int(largest(if_greater(zero + top, best, zero, where)))
        row_i, step = work.slot[i] * stride, 0.0

        own = table[curvatures + i]
        best, where, widest, floor = zero, zero, zero, flat * abs(own) + least
        for k in range(0, active, width):
            gap = maximum(load(table, rising + stride + k, STEP) + top - load(table, gradients + k, STEP), zero)
            curvature = maximum(fma(load(K, row_i + k, STEP), -2.0, load(table, curvatures + k, STEP) + own), floor)
            gain = rough_quotient(gap, curvature) * gap
            best, where = maximum(gain, best), if_greater(gain, best, load(table, positions + k, STEP), where)
            widest = maximum(gap, widest)
        gained = largest(best)
        if largest(widest) <= state.aim or gained == 0:
            quiet_groups += 1
            continue
        j = int(largest(if_greater(zero + gained, best, zero, where)))
        row_j = work.slot[j] * stride

        up, down = work.variables[i], work.variables[j]
        curve = np.float64(K[row_i + i]) + K[row_j + j] - K[row_i + j] - K[row_j + i] + up.ridge + down.ridge
        room_up, room_down = up.hi - up.beta, down.beta - down.lo
        step = min((top - table[gradients + j]) / max(curve, floor), room_up, room_down)
        up.beta = up.hi if step == room_up else min(up.beta + step, up.hi)
        down.beta = down.lo if step == room_down else max(down.beta - step, down.lo)
        table[gradients + i] -= step * up.ridge
        table[gradients + j] += step * down.ridge
        set_masks(work, i, READY_MASKS)
        set_masks(work, j, READY_MASKS)
        taken, quiet_groups = taken + 1, 0
        state.steps += 1
    return True
