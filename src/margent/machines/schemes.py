"""Which machines a task needs, and which rows each is trained on."""

from typing import NamedTuple

import numpy as np

from margent.kernels.gram import Floats, Indices
from margent.machines.samples import Samples

MOST_PAIRED_CLASSES = 3000  # which make 4.5 million machines


class Tasks(NamedTuple):
    """The rows of some machines, end to end."""

    rows: Indices
    targets: Floats  # signs, or values to regress on
    weights: Floats
    sizes: Indices  # for each machine
    rivals: int = 1  # how many machines each class is in

    def slices(self) -> list[slice]:
        return [
            slice(stop - size, stop)
            for size, stop in zip(self.sizes.tolist(), self.sizes.cumsum().tolist(), strict=True)
        ]


class Scheme:
    """Each machine trains on some whole segments of the rows."""

    def __init__(self, samples: Samples, segments: list[Indices], machine_segments: Indices) -> None:
        self.samples, self.segments, self._machine_segments = samples, segments, machine_segments
        self.sizes = np.array([segment.size for segment in segments])[machine_segments].sum(axis=1)

    def tasks(self, machines: range) -> Tasks:
        parts = self._machine_segments[machines.start : machines.stop].ravel().tolist()
        rows = np.concatenate([self.segments[part] for part in parts])
        sizes = self.sizes[machines.start : machines.stop]
        return Tasks(
            rows,
            self._targets(rows, machines, sizes),
            self.samples.weights[rows],
            sizes,
            max(1, len(self.segments) - 1),
        )

    def _targets(self, rows: Indices, machines: range, sizes: Indices) -> Floats:
        return self.samples.targets[rows]

    def lightest_share(self) -> float:
        """The least share of a machine's weight that one of its two sides has."""
        return 1.0


class Single(Scheme):
    """One machine on all the rows."""

    def __init__(self, samples: Samples) -> None:
        super().__init__(samples, [samples.rows], np.zeros((1, 1), np.intp))


class Classification(Scheme):
    positives: Indices  # the class of each machine whose sign is +1

    def _class_totals(self) -> Floats:
        rows = self.samples.rows
        return np.bincount(self.samples.targets[rows], self.samples.weights[rows]).astype(float)

    def _targets(self, rows: Indices, machines: range, sizes: Indices) -> Floats:
        return 2.0 * (self.samples.targets[rows] == self.positives[machines.start : machines.stop].repeat(sizes)) - 1


def _pairs(classes: int) -> Indices:
    """A row for each: (0, 1), (0, 2), ..., (1, 2), ..."""
    return np.array(np.less.outer(np.arange(classes), np.arange(classes)).nonzero()).T


class OneVsOne(Classification):
    """A machine for each pair of classes, in which the first is positive."""

    def __init__(self, samples: Samples, classes: int) -> None:
        if classes > MOST_PAIRED_CLASSES:
            raise ValueError(
                f"There are {classes:,} classes, and one-vs-one takes at most {MOST_PAIRED_CLASSES:,}. "
                "Use multi_class='ovr' or, if the labels are quantities, a regressor."
            )
        labels, pairs = samples.targets[samples.rows], _pairs(classes)
        ordered, stops = samples.rows[labels.argsort(kind="stable")], np.bincount(labels).cumsum().tolist()
        super().__init__(samples, [ordered[a:b] for a, b in zip([0, *stops], stops, strict=False)], pairs)
        self.positives = pairs[:, 0]

    def lightest_share(self) -> float:
        totals = self._class_totals()
        return float(totals.min() / (totals.min() + totals.max()))


class OneVsRest(Classification):
    """A machine for each class. Two classes need only one, in which the second is positive."""

    def __init__(self, samples: Samples, classes: int) -> None:
        self.positives = np.arange(classes) if classes > 2 else np.array([1])
        super().__init__(samples, [samples.rows], np.zeros((self.positives.size, 1), np.intp))

    def lightest_share(self) -> float:
        totals = self._class_totals()
        return float(totals.min() / totals.sum())


def layout_rows(classes: int, pairs: Indices, own: Indices) -> Indices:
    """In LIBSVM's layout, a vector of class `own` has a row of coefficients for each class but its own."""
    other = _pairs(classes).sum(axis=1)[pairs] - own
    return other - (other > own)
