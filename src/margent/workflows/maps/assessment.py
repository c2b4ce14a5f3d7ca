"""Tune, fit and score a classifier of pixels. No fit's tuning sees the pixels that it is scored on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from margent.estimators.classifiers import SVC
from margent.estimators.folds import Fold, TooFewRows
from margent.estimators.progress import progress_bar
from margent.estimators.search import SVCCV
from margent.kernels.gram import Floats, Indices
from margent.workflows.maps.pixels import Pixels
from margent.workflows.maps.spatial_folds import LEAST_BUFFER, blocks_of, share_of_each_class, spatial_folds
from margent.workflows.scores import Scores

_OWN_WEIGHT = 0.5  # of a pixel's own spectrum against its neighbourhood's, which is far less noisy
_OPTIMISTIC_SHARE = 0.8  # of each class trains the random-pixel score


class Fit(NamedTuple):
    estimator: SVC
    means: Floats
    scales: Floats
    search: SVCCV | None

    def predict(self, X: Floats) -> Indices:
        return self.estimator.predict((X - self.means) / self.scales)


class Assessment(NamedTuple):
    fit: Fit  # the one that draws the map
    scores: Scores | None
    scored_on: str
    optimistic: Scores | None
    notes: list[str]


@dataclass(frozen=True)
class Learner:
    """Fits some of the pixels."""

    pixels: Pixels
    given: dict[str, float]  # C and gamma, as far as the user has fixed them
    probability: bool
    device: str
    seed: int
    groups: Indices | None = None  # of pixels that are held out together; None where they are split at random
    buffer: int = 0

    def folds(self, rows: Indices) -> list[Fold]:
        if self.groups is None:
            return []
        return spatial_folds(self.pixels.places[rows], self.pixels.y[rows], self.groups[rows], self.buffer, self.seed)

    def fit(self, rows: Indices) -> Fit:
        X, y, bands = self.pixels.X[rows], self.pixels.y[rows], self.pixels.bands.size
        means, scales = X.mean(axis=0), X.std(axis=0)
        scales[scales <= 1e-12 * abs(means)] = 1
        if scales.size > bands:
            scales[:bands] /= _OWN_WEIGHT
        X = (X - means) / scales
        search = self._search(X, y, rows)
        if search is not None and not self.probability:
            return Fit(search.best_estimator_, means, scales, search)
        estimator = SVC(probability=self.probability, device=self.device)
        estimator.set_params(**(self.given if search is None else search.best_params_))
        return Fit(estimator.fit(X, y), means, scales, search)

    def _search(self, X: Floats, y: Indices, rows: Indices) -> SVCCV | None:
        if len(self.given) == 2:
            return None
        search = SVCCV(cv=self.folds(rows) or None, random_state=self.seed, device=self.device)
        try:
            return search.set_params(**{f"{name}s": [value] for name, value in self.given.items()}).fit(X, y)
        except TooFewRows:
            return None


def assess_at_random(learner: Learner, share: float) -> Assessment:
    """Train on a share of each class's pixels, and score on the others."""
    X, y, classes = learner.pixels.X, learner.pixels.y, learner.pixels.classes
    train = share_of_each_class(y, np.round(np.bincount(y) * share).astype(int).clip(min=1), learner.seed)
    fit, test = learner.fit(train), np.setdiff1d(np.arange(y.size), train)
    scores = Scores.of_classes(classes, y[test], fit.predict(X[test])) if test.size else None
    return Assessment(fit, scores, f"the other {1 - share:.0%} of pixels (optimistic)", None, [])


def assess_spatially(learner: Learner, spatial: int, verbose: bool) -> Assessment:
    """Hold out whole polygons, or else blocks; then fit all the pixels."""
    pixels, everything = learner.pixels, np.arange(learner.pixels.y.size)
    if pixels.polygons is not None:
        grouped, scored_on = replace(learner, groups=pixels.polygons, buffer=spatial - 1), "held-out polygons"
        notes = []
    else:
        buffer = max(spatial - 1, LEAST_BUFFER)
        blocks, side = blocks_of(pixels.places, buffer)
        grouped, scored_on = replace(learner, groups=blocks, buffer=buffer), "held-out blocks"
        notes = [f"Held out blocks of {side} x {side} pixels, with a buffer of {buffer}."]
    folds, truth, predicted = grouped.folds(everything), [], []
    with progress_bar("Tuning and scoring", verbose) as report:
        for number, (train, test) in enumerate(folds, 1):
            truth.append(pixels.y[test])
            predicted.append(grouped.fit(train).predict(pixels.X[test]))
            if report:
                report(number / (len(folds) + 1))
        fit = grouped.fit(everything)
        if report:
            report(1.0)
    scores = Scores.of_classes(pixels.classes, np.concatenate(truth), np.concatenate(predicted)) if folds else None
    return Assessment(fit, scores, scored_on, assess_at_random(learner, _OPTIMISTIC_SHARE).scores, notes)
