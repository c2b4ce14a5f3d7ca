"""Train a scheme's machines for one C after another, each from the last."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from margent.kernels.cpu_gram import TiledGram
from margent.kernels.device import Device
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.kernel import Kernel
from margent.machines.formulations import EXACT_UP_TO, Formulation, Margin, Solution
from margent.machines.grams import gram_of
from margent.machines.samples import Samples
from margent.machines.schemes import Scheme, Tasks
from margent.machines.training import split_into_waves
from margent.solver.control import Control
from margent.solver.problem import OUT_OF_TIME, SOLVED, Batch
from margent.solver.solve import Solver

_WORTH_KEEPING = 128  # operations for a kernel entry; below, computing it is as quick as looking it up
_SCALE_UP_FROM = 0.3  # the share of support vectors that are on their bounds
_VALUES_PER_PRODUCT = 2**22


class Grams:
    """The kernel matrix of all the rows for each gamma, which every fold shares.

    Where the kernel is dear and the matrix fits, its distances or dot products are computed once for all gammas.
    """

    def __init__(self, samples: Samples, control: Control, device: Device | None) -> None:
        self._samples, self._control, self._lock = samples, control, threading.Lock()
        self._device = device
        self._recent: dict[Kernel, Gram] = {}
        self._measures: tuple[int, np.ndarray] | None = None
        self.may_keep_measures = 4 * samples.first.size**2 <= control.memory // 2

    def __getitem__(self, kernel: Kernel) -> Gram:
        with self._lock:
            if kernel not in self._recent:
                self._recent = dict(list(self._recent.items())[-1:])
                self._recent[kernel] = self._build(kernel)
            return self._recent[kernel]

    def _build(self, kernel: Kernel) -> Gram:
        gram = gram_of(
            kernel, self._samples, True, self._samples.rows.size > EXACT_UP_TO, self._control.threads, self._device
        )[0]
        if isinstance(gram.rough, TiledGram) and gram.rough.cost >= _WORTH_KEEPING and self.may_keep_measures:
            if self._measures is None or self._measures[0] != gram.rough.measure:
                self._measures = gram.rough.measure, gram.rough.measures()
            gram.rough = gram.rough.from_measures(self._measures[1])
        return gram


class Step(NamedTuple):
    """One wave of machines at one C."""

    machines: range
    tasks: Tasks
    solution: Solution
    training_scores: Floats | None
    is_converged: bool


class Path:
    def __init__(self, gram: Gram, scheme: Scheme, tol: float, memory: int, control: Control, use_team: bool) -> None:
        self._gram, self._scheme, self._tol, self._use_team = gram, scheme, tol, use_team
        self._is_exact = scheme.samples.rows.size <= EXACT_UP_TO
        self._solver = Solver(gram, control, memory, self._is_exact)

    def walk(self, formulations: Sequence[Formulation], visit: Callable[[int, Step], None]) -> int:
        """Visit each formulation's solutions, which must be in order of rising C. Returns how many had time."""
        reached = len(formulations)
        for machines in split_into_waves(
            self._scheme.sizes, (self._gram.rough or self._gram).cost, range(self._scheme.sizes.size)
        ):
            tasks, batch = self._scheme.tasks(machines), None
            for number, formulation in enumerate(formulations[:reached]):
                fresh = formulation.pose(tasks, self._gram, None)
                batch = fresh if batch is None else _carried_over(batch, fresh)
                scales = partial(formulation.scales, tasks)
                self._solver.solve(batch, scales, self._tol, self._use_team, is_resumed=number > 0)
                if OUT_OF_TIME in batch.problems["status"]:
                    reached = number
                    break
                scores = formulation.training_scores(tasks, batch) if isinstance(formulation, Margin) else None
                is_converged = bool((batch.problems["status"] == SOLVED).all())
                visit(number, Step(machines, tasks, formulation.read(tasks, batch), scores, is_converged))
        return reached

    def scores(self, formulations: Sequence[Formulation], rows: Indices) -> tuple[Floats, bool]:
        """Of other rows, by formulation, row and machine; and whether every fit converged."""
        count, training = self._scheme.sizes.size, self._scheme.samples.rows
        entries, intercepts, convergence = [], np.zeros((len(formulations), count)), list[bool]()

        def keep(number: int, step: Step) -> None:
            support = step.solution.coefs.nonzero()[0]
            machines = step.machines.start + step.tasks.sizes.cumsum().searchsorted(support, "right")
            entries.append((step.tasks.rows[support], number * count + machines, step.solution.coefs[support]))
            intercepts[number, step.machines.start : step.machines.stop] = step.solution.intercepts
            convergence.append(step.is_converged)

        reached = self.walk(formulations, keep)
        sums = np.zeros((rows.size, intercepts.size))
        if entries:
            cols, outputs, values = map(np.concatenate, zip(*entries, strict=True))
            gram = self._precise_enough(rows, cols, outputs, values)
            places, width = training.searchsorted(cols), max(1, _VALUES_PER_PRODUCT // training.size)
            for first in range(0, intercepts.size, width):
                is_own = (outputs >= first) & (outputs < first + width)
                coefs = np.zeros((training.size, min(width, intercepts.size - first)))
                coefs[places[is_own], outputs[is_own] - first] = values[is_own]
                support = np.bincount(places[is_own], minlength=training.size).nonzero()[0]
                sums[:, first : first + width] = gram.product(rows, training[support], coefs[support])
        scores = (sums + intercepts.ravel()).reshape(rows.size, -1, count).transpose(1, 0, 2)
        return scores[:reached], all(convergence)

    def _precise_enough(self, rows: Indices, cols: Indices, outputs: Indices, values: Floats) -> Gram:
        """float32 serves where its error is below what `tol` leaves open anyway."""
        rough = None if self._is_exact else self._gram.rough
        if rough is None or not values.size:
            return self._gram
        spread = np.sqrt(np.bincount(outputs, (values * rough.rounding.of_col[cols]) ** 2).max())
        return (
            rough if spread * rough.rounding.of_row[rows].max() < self._tol * min(1, abs(values).max()) else self._gram
        )


def _carried_over(batch: Batch, fresh: Batch) -> Batch:
    """Give a solved batch the next C's bounds. A solution that mostly sits on its bounds grows with them."""
    old, new, starts, sizes = batch.variables, fresh.variables, batch.problems["start"], np.diff(batch.starts)
    beta, is_high, is_low = old["beta"], old["beta"] == old["hi"], old["beta"] == old["lo"]
    sums = old["target"] - old["gradient"] - old["ridge"] * beta
    if not new["ridge"].any():
        bounded, support = (np.add.reduceat(flags & (beta != 0), starts) for flags in (is_high | is_low, True))
        grows = (bounded > _SCALE_UP_FROM * support).repeat(sizes)
        factors = np.where(grows, (new["hi"][0] - new["lo"][0]) / (old["hi"][0] - old["lo"][0]), 1.0)
        grown = np.where(is_high, new["hi"], np.where(is_low, new["lo"], (beta * factors).clip(new["lo"], new["hi"])))
        beta, sums = np.where(grows, grown, beta), sums * factors
        old["doubt"] *= factors
    old["beta"], old["gradient"] = beta, old["target"] - sums - new["ridge"] * beta
    old["lo"], old["hi"], old["ridge"], batch.problems[...] = new["lo"], new["hi"], new["ridge"], fresh.problems
    return batch
