"""Which cells of a search to score, and on which folds."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from margent.kernels.gram import Floats

Cell = tuple[int, ...]  # a position on each axis; C comes first
_COARSE = 2  # positions
_CONTENDERS = 4
_HOPELESS = 3.0  # fold-to-fold deviations below the leader


class Axis(NamedTuple):
    """Either the user's values, or the powers of two times a unit that the data suggest."""

    name: str
    given: Sequence[Any] | None = None
    unit: float = 1.0
    first: Sequence[int] = ()
    limits: tuple[int, int] = (0, 0)
    smoother: int = -1  # the direction in which models get smoother
    scouts: Sequence[int] = ()  # far positions that get one early look, since no slope may lead there

    @property
    def start(self) -> Sequence[int]:
        return self.first if self.given is None else range(len(self.given))

    def value(self, position: int) -> Any:
        return self.unit * 2.0**position if self.given is None else self.given[position]

    def roughness(self, position: int) -> float:
        value = self.value(position)
        return 0.0 if isinstance(value, str) else -self.smoother * value


class Outcome(NamedTuple):
    score: float
    fit_time: float
    score_time: float


# Scores each cell on each fold, and leaves out what it had no time for.
Evaluate = Callable[[list[tuple[Cell, int]]], dict[tuple[Cell, int], Outcome]]


@dataclass
class Search:
    axes: Sequence[Axis]
    fold_count: int
    evaluate: Evaluate
    outcomes: dict[tuple[Cell, int], Outcome] = field(default_factory=dict)
    is_cut_short: bool = False

    @property
    def is_exhaustive(self) -> bool:
        return all(axis.given is not None for axis in self.axes)

    def run(self, racing_folds: int) -> None:
        """Score a given grid in full. Otherwise climb on a few folds, then let the best cells race on all."""
        cells, everything = list(itertools.product(*(axis.start for axis in self.axes))), range(self.fold_count)
        if self.is_exhaustive:
            self._score(cells, everything)
            return
        few = range(min(racing_folds, self.fold_count))
        middle = tuple(axis.start[len(axis.start) // 2] for axis in self.axes[:-1])
        self._score(cells + [(*middle, position) for position in self.axes[-1].scouts], few)
        self._climb(few)
        contenders = self._ranked(self.cells, few)[:_CONTENDERS]
        if not contenders:
            return
        self._score(contenders[:1], everything)
        spread = float(np.nan_to_num(self.table([contenders[0]])[0]).std()) / len(few) ** 0.5
        floor = self._mean(contenders[0], few) - _HOPELESS * spread
        self._score([cell for cell in contenders if self._mean(cell, few) >= floor], everything)
        leader = self.best()
        finer = [cell for cell in self._neighbours(leader, 1) if cell[1:] != leader[1:] or len(self._free_axes) == 1]
        self._score(finer, everything)
        # The folds that joined may have moved the best cell to an edge.
        while not self.is_cut_short and (beyond := self._beyond_the_edge(leader := self.best())):
            self._score(beyond, everything)
            if self._mean(self.best(), everything) <= self._mean(leader, everything):
                break

    @property
    def cells(self) -> list[Cell]:
        """Those with any score, in GridSearchCV's order."""
        return sorted({cell for cell, _ in self.outcomes})

    def table(self, cells: Sequence[Cell], column: int = 0) -> Floats:
        """A field of the outcomes by cell and fold; NaN where there is none."""
        nothing = Outcome(np.nan, np.nan, np.nan)
        rows = [[self.outcomes.get((cell, fold), nothing)[column] for fold in range(self.fold_count)] for cell in cells]
        return np.array(rows).reshape(len(cells), self.fold_count)

    def judged_folds(self) -> list[int]:
        """The folds of the cell that got furthest: all, unless time ran out."""
        folds = ([fold for fold in range(self.fold_count) if (cell, fold) in self.outcomes] for cell in self.cells)
        return max(folds, key=len, default=[])

    def best(self) -> Cell:
        """A grid's ties go to the first cell, as in GridSearchCV; otherwise to the smoother model."""
        ranked = self._ranked(self.cells, self.judged_folds())
        return ranked[0] if ranked else tuple(axis.start[len(axis.start) // 2] for axis in self.axes)

    @property
    def _free_axes(self) -> list[int]:
        return [number for number, axis in enumerate(self.axes) if axis.given is None]

    def _score(self, cells: Iterable[Cell], folds: Iterable[int]) -> None:
        wanted = [job for job in itertools.product(cells, folds) if job not in self.outcomes]
        if wanted and not self.is_cut_short:
            self.outcomes |= self.evaluate(wanted)
            self.is_cut_short = any(job not in self.outcomes for job in wanted)

    def _mean(self, cell: Cell, folds: Sequence[int]) -> float:
        scores = [self.outcomes[cell, fold].score if (cell, fold) in self.outcomes else np.nan for fold in folds]
        return sum(scores) / len(scores)

    def _ranked(self, cells: list[Cell], folds: Sequence[int]) -> list[Cell]:
        def key(cell: Cell) -> tuple[float, ...]:
            roughness = [axis.roughness(position) for axis, position in zip(self.axes, cell, strict=True)]
            return -float(f"{self._mean(cell, folds):.13g}"), *(() if self.is_exhaustive else reversed(roughness))

        return sorted((cell for cell in cells if not np.isnan(self._mean(cell, folds))), key=key)

    def _neighbours(self, cell: Cell, step: int) -> list[Cell]:
        moves = ((number, cell[number] + sign * step) for number in self._free_axes for sign in (-1, 1))
        limits = [axis.limits for axis in self.axes]
        return [(*cell[:k], to, *cell[k + 1 :]) for k, to in moves if limits[k][0] <= to <= limits[k][1]]

    def _beyond_the_edge(self, cell: Cell) -> list[Cell]:
        low, high = np.min(self.cells, axis=0), np.max(self.cells, axis=0)
        is_edge = (np.array(cell) == low, np.array(cell) == high)
        return [
            other
            for other in self._neighbours(cell, _COARSE)
            if ((np.array(other) < low) & is_edge[0] | (np.array(other) > high) & is_edge[1]).any()
        ]

    def _climb(self, folds: Sequence[int]) -> None:
        """Score the leader's neighbours for as long as that finds a better one."""
        reached = -np.inf
        while (ranked := self._ranked(self.cells, folds)) and self._mean(ranked[0], folds) > reached:
            reached, neighbours = self._mean(ranked[0], folds), self._neighbours(ranked[0], _COARSE)
            # Good cells lie along a ridge on which a wider kernel wants a larger C.
            ridge = [(cell[0] + ranked[0][-1] - cell[-1], *cell[1:]) for cell in neighbours if 0 in self._free_axes]
            is_allowed = range(self.axes[0].limits[0], self.axes[0].limits[1] + 1)
            self._score(
                neighbours + [cell for cell in ridge if cell[0] in is_allowed and cell not in neighbours], folds
            )
