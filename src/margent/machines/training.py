"""Train every machine of a scheme, within the memory budget and on all threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.cluster_gram import RemoteRows
from margent.kernels.cpu_gram import LinearGram
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.machines.certificate import Certificate
from margent.machines.formulations import EXACT_UP_TO, Formulation, Margin, SoftMargin, Solution
from margent.machines.grams import device_for, gram_of, require_feature_space
from margent.machines.held_out import calibrate
from margent.machines.linear import linear_duals
from margent.machines.model import Model
from margent.machines.samples import Coefficients, Samples
from margent.machines.schemes import Scheme, Tasks
from margent.runtime.cluster import is_cluster_active, spread
from margent.runtime.threads import each
from margent.solver.control import Control
from margent.solver.problem import SOLVED
from margent.solver.solve import Solver
from margent.solver.workspace import entries_for

_WAVE_VARIABLES = 2**15  # small problems travel together, so that Python's share of the time stays small
_WAVE_OPERATIONS = 2e8
LINEAR_ROUTE_FROM = 1500  # rows of a typical machine


class Fit(NamedTuple):
    model: Model
    certificate: Certificate
    steps: NDArray[np.int64]  # for each machine
    statuses: NDArray[np.int64]
    units: Floats  # the bound on a coefficient of weight 1


class Wave(NamedTuple):
    """Some machines, solved. After the coefficients, each field has an entry for each machine."""

    rows: Indices
    machines: Indices
    coefs: Floats
    intercepts: Floats
    units: Floats
    measures: Floats  # the numbers of a Certificate
    steps: Indices
    statuses: Indices
    sigmoids: Floats

    @classmethod
    def of(
        cls,
        tasks: Tasks,
        first: int,
        solution: Solution,
        violations: Floats,
        steps: Indices,
        statuses: Indices,
        sigmoids: Floats,
    ) -> "Wave":
        support = solution.coefs.nonzero()[0]
        coefs = (
            tasks.rows[support],
            first + tasks.sizes.cumsum().searchsorted(support, "right"),
            solution.coefs[support],
        )
        measures = np.array((violations, solution.duals + solution.gaps, solution.duals, solution.gaps)).T
        return cls(*coefs, solution.intercepts, solution.units, measures, steps, statuses, sigmoids)


class _Job(NamedTuple):
    """A wave that is still to be solved."""

    solver: Solver
    gram: Gram
    tasks: Tasks
    first_machine: int
    use_team: bool
    report: Callable[[float], None]


@dataclass(frozen=True)
class Trainer:
    kernel: Kernel
    formulation: Formulation
    tol: float
    control: Control
    is_calibrated: bool = False

    def train(self, scheme: Scheme, previous: Model | None = None) -> Fit:
        """Fit the scheme's machines, starting from those of a previous model if it could be of these rows."""
        self.formulation.check(scheme)
        samples, guesses = scheme.samples, _guesses(scheme.samples, previous, scheme.sizes.size)
        machines = range(scheme.sizes.size)
        try:
            if len(machines) > 1 and not isinstance(samples.X, RemoteRows) and is_cluster_active():
                waves = spread(partial(self._train_some, scheme, guesses), machines)
            else:
                waves = self._train_some(scheme, guesses, machines)
            return self.assemble(samples, waves[0][1], [wave for wave, _ in waves])
        except OverflowError:
            raise self.kernel.overflow() from None

    def _train_some(
        self, scheme: Scheme, guesses: sp.csr_array | None, some: Sequence[int]
    ) -> list[tuple[Wave, Layout | None]]:
        samples, control, count = scheme.samples, self.control, scheme.sizes.size
        is_exact, device = samples.rows.size <= EXACT_UP_TO, device_for(scheme, control.device)
        is_routed = self.kernel.function == "linear" and scheme.sizes.sum() >= LINEAR_ROUTE_FROM * count
        as_linear = self.formulation.as_linear() if is_routed else None
        rough = not (is_exact or as_linear)
        gram, layout = gram_of(self.kernel, samples, self.formulation.ignores_origin, rough, control.threads, device)
        if self.formulation.needs_feature_space:
            require_feature_space(self.kernel, gram, samples.rows, self.formulation.needs_feature_space)

        # A problem's memory shapes its path, so it must not depend on the number of threads.
        memory, fastest = control.memory // min(count, 2), gram.rough or gram
        needed = max(1, min(memory, entries_for(int(scheme.sizes.max())) * fastest.dtype.itemsize))
        at_once = max(1, min(control.threads, control.memory // needed))
        if count > 1 and not is_exact:
            fastest.share(scheme.segments, control.memory - at_once * needed)
        solver, waves = Solver(gram, control, memory, is_exact), split_into_waves(scheme.sizes, fastest.cost, some)
        shares = dict.fromkeys(waves, 0.0)

        def solve(machines: range) -> Wave:
            def report(share: float) -> None:
                if control.on_progress:
                    shares[machines] = max(shares[machines], share * len(machines))
                    control.on_progress(sum(shares.values()) / count)

            tasks, steps = scheme.tasks(machines), np.zeros(len(machines), np.intp)
            guess = None if guesses is None else np.ravel(guesses[np.repeat(machines, tasks.sizes), tasks.rows])
            if as_linear and isinstance(gram, LinearGram):
                guess, steps = linear_duals(gram.design, tasks, *as_linear, guess, self.tol, control)
            has_idle_threads = at_once < control.threads or machines in waves[-at_once:]
            job = _Job(solver, gram, tasks, machines.start, has_idle_threads, report)
            wave = self._solve(job, self.formulation, guess, steps)
            report(1.0)
            return wave

        return [(wave, layout) for wave in each(solve, waves, control.threads, at_once=at_once, cancel=control.cancel)]

    def _solve(self, job: _Job, formulation: Formulation, guess: Floats | None, steps: Indices) -> Wave:
        solver, tasks, batch = job.solver, job.tasks, formulation.pose(job.tasks, job.gram, guess)
        problems = batch.problems
        problems["steps"] = steps
        scales = solver.solve(batch, partial(formulation.scales, tasks), self.tol, job.use_team, job.report)
        solution, sigmoids = formulation.read(tasks, batch), np.empty((0, 2))
        twin = formulation.better_conditioned(tasks, solution.coefs)
        if twin is not None and not batch.was_stopped.any():
            wave = self._solve(job, twin, solution.coefs, problems["steps"])
            if formulation.better_conditioned(tasks, wave.coefs) == twin:
                return wave
        if self.is_calibrated and isinstance(formulation, Margin):
            sigmoids = calibrate(solver, tasks, solution, formulation.training_scores(tasks, batch), job.use_team)
        outcomes = batch.proven_violations / scales, problems["steps"], problems["status"]
        return Wave.of(tasks, job.first_machine, solution, *outcomes, sigmoids)

    def assemble(
        self, samples: Samples, layout: Layout | None, waves: list[Wave], normals: Floats | None = None
    ) -> Fit:
        done = waves[0] if len(waves) == 1 else Wave(*map(np.concatenate, zip(*waves, strict=True)))
        certificate = Certificate.of_machines(np.column_stack((done.statuses == SOLVED, done.measures)))
        if not np.isfinite(certificate.dual + done.intercepts.sum()):
            raise OverflowError
        has_ridge = isinstance(self.formulation, SoftMargin) and self.formulation.is_squared
        coefs = samples.spread(Coefficients(*done[:3]), None if has_ridge else done.units)
        sigmoids = done.sigmoids if self.is_calibrated else None
        model = Model.of(self.kernel, samples, coefs, done.intercepts.copy(), layout, sigmoids, normals)
        return Fit(model, certificate, done.steps, done.statuses, done.units)


def split_into_waves(sizes: Indices, cost: float, some: Sequence[int]) -> list[range]:
    """Consecutive machines, grouped into units of work."""
    waves, start, load, own = [], some[0], 0.0, sizes[some[0] : some[-1] + 1]
    loads = own * np.maximum(1 / _WAVE_VARIABLES, np.sqrt(own) * (8 * cost / _WAVE_OPERATIONS))
    for stop, added in enumerate(loads.tolist(), start + 1):
        load += added
        if load >= 1:
            waves.append(range(start, stop))
            start, load = stop, 0.0
    return waves if start > some[-1] else [*waves, range(start, some[-1] + 1)]


def _guesses(samples: Samples, previous: Model | None, machines: int) -> sp.csr_array | None:
    """The previous coefficients as a matrix of machines by rows, merged as the samples are."""
    if (
        previous is None
        or previous.intercepts.size != machines
        or previous.support.max(initial=0) >= samples.first.size
    ):
        return None
    coefs = previous.coefficients
    rows = samples.first[previous.support[coefs.rows]]
    entries = coefs.values[rows >= 0], (coefs.machines[rows >= 0], rows[rows >= 0])
    return sp.csr_array(entries, shape=(machines, samples.first.size))
