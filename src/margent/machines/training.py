"""Train every machine of a scheme, within the memory budget and on all threads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.callable_gram import CallableGram, length, values
from margent.kernels.cpu_gram import coordinate_gram, precomputed_gram
from margent.kernels.gram import Floats, Gram, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout
from margent.machines.certificate import Certificate
from margent.machines.formulations import Formulation
from margent.machines.model import Model
from margent.machines.samples import Coefficients, Samples
from margent.machines.schemes import Scheme, Tasks
from margent.runtime.threads import each
from margent.solver.control import Control
from margent.solver.problem import SOLVED
from margent.solver.solve import Solver
from margent.solver.workspace import entries_for

EXACT_UP_TO = 500  # distinct rows
_WAVE_VARIABLES = 2**15  # small problems travel together, so that Python's share of the time stays small
_WAVE_OPERATIONS = 2e8
_WHOLE_CALLABLE_UP_TO = 2000  # rows, whose matrix takes 32 MB


class Fit(NamedTuple):
    model: Model
    certificate: Certificate
    steps: NDArray[np.int64]  # for each machine
    statuses: NDArray[np.int64]


class _Wave(NamedTuple):
    coefs: Coefficients
    intercepts: Floats
    units: Floats
    problems: NDArray
    certificates: list[Certificate]


@dataclass(frozen=True)
class Trainer:
    kernel: Kernel
    formulation: Formulation
    tol: float
    control: Control

    def train(self, scheme: Scheme, previous: Model | None = None) -> Fit:
        """Fit the scheme's machines, starting from those of a previous model if it could be of these rows."""
        samples, control, count = scheme.samples, self.control, scheme.sizes.size
        is_exact = samples.rows.size <= EXACT_UP_TO
        gram, layout = self._gram(samples, rough=not is_exact)
        # A problem's memory shapes its path, so it must not depend on the number of threads.
        memory, fastest = control.memory // min(count, 2), gram.rough or gram
        needed = min(memory, entries_for(int(scheme.sizes.max())) * fastest.dtype.itemsize)
        at_once = max(1, min(control.threads, control.memory // needed))
        if count > 1 and not is_exact:
            fastest.share(scheme.segments, control.memory - at_once * needed)
        solver, guesses = Solver(gram, control, memory, is_exact), _guesses(samples, previous, count)
        waves = _waves(scheme.sizes, fastest.cost)
        shares = dict.fromkeys(waves, 0.0)

        def solve(machines: range) -> _Wave:
            def report(share: float) -> None:
                if control.on_progress:
                    shares[machines] = max(shares[machines], share * len(machines))
                    control.on_progress(sum(shares.values()) / count)

            tasks = scheme.tasks(machines)
            batch = self.formulation.pose(tasks, gram, self.tol, _guess(guesses, tasks, machines))
            has_idle_threads = at_once < control.threads or machines in waves[-at_once:]
            solver.solve(batch, whole_segments=True, use_team=has_idle_threads, report=report)
            report(1.0)
            solution, problems = self.formulation.read(tasks, batch), batch.problems
            support = solution.coefs.nonzero()[0]
            owners = machines.start + tasks.sizes.cumsum().searchsorted(support, "right")
            measures = problems["status"] == SOLVED, solution.violations, solution.duals + solution.gaps
            columns = (column.tolist() for column in (*measures, solution.duals, solution.gaps))
            coefs = Coefficients(tasks.rows[support], owners, solution.coefs[support])
            return _Wave(coefs, solution.intercepts, solution.units, problems, list(map(Certificate, *columns)))

        try:
            done = each(solve, waves, control.threads, at_once=at_once, cancel=control.cancel)
        except OverflowError:
            raise self.kernel.overflow() from None
        return self._assemble(samples, layout, done)

    def _gram(self, samples: Samples, rough: bool) -> tuple[Gram, Layout | None]:
        kernel, X, threads = self.kernel, samples.X, self.control.threads
        if callable(kernel.function):
            if length(X) > _WHOLE_CALLABLE_UP_TO:
                return CallableGram(kernel.function, X), None
            X = values(kernel.function, X, X)
        if not kernel.has_coordinates:
            return precomputed_gram(X, threads), None
        is_centred = kernel.is_radial or (kernel.function == "linear" and self.formulation.sums_to_zero)
        layout = Layout.choose(X, samples.rows, is_centred)
        return coordinate_gram(kernel, layout, X, samples.rows, threads, rough), layout

    def _assemble(self, samples: Samples, layout: Layout | None, waves: list[_Wave]) -> Fit:
        parts = [(*wave.coefs, wave.intercepts, wave.units, wave.problems) for wave in waves]
        rows, machines, coefs, intercepts, units, problems = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        certificate = Certificate.of_machines(tuple(each for wave in waves for each in wave.certificates))
        if not np.isfinite(certificate.dual + intercepts.sum()):
            raise self.kernel.overflow()
        spread = samples.spread(Coefficients(rows, machines, coefs), units)
        model = Model.of(self.kernel, samples, spread, intercepts.copy(), layout)
        return Fit(model, certificate, problems["steps"], problems["status"])


def _waves(sizes: Indices, cost: float) -> list[range]:
    """Consecutive machines, grouped into units of work."""
    waves, start, load = [], 0, 0.0
    for stop, size in enumerate(sizes.tolist(), 1):
        load += max(size / _WAVE_VARIABLES, size * size**0.5 * 8 * cost / _WAVE_OPERATIONS)
        if load >= 1 or stop == sizes.size:
            waves.append(range(start, stop))
            start, load = stop, 0.0
    return waves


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


def _guess(guesses: sp.csr_array | None, tasks: Tasks, machines: range) -> Floats | None:
    return None if guesses is None else np.ravel(guesses[np.repeat(machines, tasks.sizes), tasks.rows])
