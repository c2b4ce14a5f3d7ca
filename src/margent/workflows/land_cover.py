"""From a scene and some labelled pixels to a map with an honest accuracy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.estimators.classifiers import SVC
from margent.estimators.folds import Fold, TooFewRows
from margent.estimators.progress import progress_bar
from margent.estimators.search import SVCCV
from margent.formats.files import PathLike, check_outputs

from margent.formats.scene import Scene, open_scene  # isort: skip  # first, since it says what to install
from margent.formats.ground_truth import GroundTruth, files_of, read_ground_truth
from margent.formats.map_file import sidecar_of
from margent.formats.model_file import save
from margent.formats.scene_model import SceneModel
from margent.formats.table import listed
from margent.kernels.gram import Floats, Indices
from margent.theory.tables import Table
from margent.workflows.describe import describe, description_tables
from margent.workflows.mapping import Coverage, Paths, as_paths, write_map
from margent.workflows.scores import Scores, percent
from margent.workflows.spatial_folds import LEAST_BUFFER, blocks_of, share_of_each_class, spatial_folds
from margent.workflows.targets import encode_labels

_WIDEST_NEIGHBOURHOOD = 101
_OWN_WEIGHT = 0.5  # of a pixel's own spectrum against its neighbourhood's, which is far less noisy
_OPTIMISTIC_SHARE = 0.8  # of each class trains the random-pixel score

_Fit = tuple[SVC, Floats, Floats, SVCCV | None]  # with the features' means and scales, and the search if any


@dataclass(frozen=True)
class MapResult:
    """`scores` are None where nothing could be held out. `untested` classes had no held-out pixel."""

    model: SceneModel
    scores: Scores | None
    scored_on: str
    optimistic: Scores | None  # on random pixels, whose neighbours trained
    untested: list[str]
    coverage: Coverage
    notes: list[str]
    search: SVCCV | None
    scene: list[PathLike]
    output: PathLike

    def _by_class(self) -> dict[str, Any]:
        unknown = [np.nan] * len(self.coverage.classes)
        own = {"recall": unknown, "precision": unknown} if self.scores is None else self.scores.by_class()
        names = {"class": self.coverage.classes, "value": self.model.codes.tolist()}
        accuracies = {"producers_accuracy": own["recall"], "users_accuracy": own["precision"]}
        return (
            names
            | accuracies
            | {"mapped_pixels": self.coverage.pixels.tolist(), "mapped_hectares": self.coverage.hectares.tolist()}
        )

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores and _accuracies(self.scores) | {
            "confusion_matrix": self.scores.to_dict()["confusion_matrix"]
        }
        found = {
            "scored_on": self.scored_on,
            "scores": scores,
            "optimistic_random_pixel_scores": self.optimistic and _accuracies(self.optimistic),
        }
        return (
            describe(self.model)
            | found
            | {"untested_classes": self.untested, "per_class": self._by_class(), "notes": self.notes}
        )

    def tables(self) -> list[Table]:
        tables, shown = [], {self.scored_on: self.scores, "random pixels (optimistic)": self.optimistic}
        if columns := {
            title: [
                percent(own["overall_accuracy"]),
                percent(own["average_accuracy"]),
                f"{own['kappa']:.3f}",
                f"{own['pixels']:,}",
            ]
            for title, scores in shown.items()
            if scores and (own := _accuracies(scores))
        }:
            tables.append(Table("Accuracy", {"on": ["overall", "average", "kappa", "pixels"], **columns}))
        tables += self.scores.tables("")[1:-1] if self.scores else []
        own = self._by_class()
        accuracies = {f"{who}'s accuracy": list(map(percent, own[f"{who}s_accuracy"])) for who in ("producer", "user")}
        areas = {"mapped pixels": own["mapped_pixels"]} | (
            {} if np.isnan(self.coverage.hectares).any() else {"hectares": own["mapped_hectares"]}
        )
        by_class = Table(
            "By class", {"class": own["class"], "value": own["value"], **accuracies, **areas}, is_whole=True
        )
        return [*tables, by_class, *description_tables(describe(self.model))]


def _accuracies(scores: Scores) -> dict[str, Any]:
    figures = scores.figures
    return {
        "overall_accuracy": figures["accuracy"],
        "average_accuracy": figures["balanced_accuracy"],
        "kappa": figures["kappa"],
        "pixels": scores.rows,
    }


@dataclass(frozen=True)
class _Pixels:
    """The labelled pixels, and the way to fit some of them."""

    X: Floats
    y: Indices
    places: NDArray
    groups: Indices | None  # None where pixels are split at random
    buffer: int
    damped: int  # how many of the first features are a spectrum that has a neighbourhood mean beside it
    given: dict[str, float]  # C and gamma, as far as the user has fixed them
    options: dict[str, Any]
    seed: int

    def folds(self, rows: Indices) -> list[Fold]:
        return (
            []
            if self.groups is None
            else spatial_folds(self.places[rows], self.y[rows], self.groups[rows], self.buffer, self.seed)
        )

    def fit(self, rows: Indices) -> _Fit:
        means, scales = self.X[rows].mean(axis=0), self.X[rows].std(axis=0)
        scales[scales <= 1e-12 * abs(means)] = 1
        scales[: self.damped] /= _OWN_WEIGHT
        X, y, params, search = (self.X[rows] - means) / scales, self.y[rows], self.given, None
        if len(params) < 2:
            search = SVCCV(cv=self.folds(rows) or None, random_state=self.seed).set_params(
                **{f"{name}s": [value] for name, value in params.items()}
            )
            try:
                params = search.set_params(device=self.options["device"]).fit(X, y).best_params_
            except TooFewRows:
                search = None
        is_ready = search is not None and not self.options["probability"]
        return (
            search.best_estimator_ if search and is_ready else SVC().set_params(**params, **self.options).fit(X, y),
            means,
            scales,
            search,
        )

    def predictions(self, fit: _Fit, test: Indices) -> Indices:
        estimator, means, scales, _ = fit
        return estimator.predict((self.X[test] - means) / scales)


def map_scene(
    scene: Paths,
    labels: PathLike,
    output: PathLike,
    *,
    field: str | None = None,
    bands: str | Sequence[int] | None = None,
    spatial: int = 1,
    split: str = "spatial",
    model: PathLike | None = None,
    confidence: PathLike | None = None,
    C: float | None = None,
    gamma: float | None = None,
    max_pixels: int = 30_000,
    seed: int = 0,
    device: str = "cpu",
    verbose: bool = False,
    report: PathLike | None = None,
) -> MapResult:
    """Tune, score and fit a classifier of a scene's pixels, and write its map, as `margent map` does.

    Parameters
    ----------
    scene : path, or one for each band
    labels : path
        Polygons or points with the class in `field`, or a raster in which 0 and nodata mean no label.
    output, model, confidence, report : path
        The map; and optionally the model, each pixel's probability, and a page of results.
    bands : str or list of int
        Counted from 1, such as "1-5,7". By default, all.
    spatial : int
        The odd side of a neighbourhood whose mean joins each pixel's spectrum; 1 for none.
    split : "spatial" or "random:SHARE"
        Hold out polygons or buffered blocks; or train on that share of each class's pixels.
    max_pixels : int
        The most labelled pixels to use. Each class keeps its share of them.
    """
    share = _training_share(split)
    if spatial % 2 != 1 or not 1 <= spatial <= _WIDEST_NEIGHBOURHOOD or max_pixels < 1:
        raise ValueError(f"spatial must be an odd number from 1 to {_WIDEST_NEIGHBOURHOOD}, and max_pixels above 0.")
    with open_scene(as_paths(scene)) as source:
        check_outputs([output, sidecar_of(output), model, confidence, report], [*source.files, *files_of(labels)])
        wanted, truth = _band_numbers(bands, len(source.band_names)), read_ground_truth(labels, field, source)
        (classes, y), notes = encode_labels(truth.labels, "class"), list(truth.notes)
        chosen = share_of_each_class(
            y, np.ceil(np.bincount(y) * min(1, max_pixels / y.size)).clip(min=min(200, max_pixels)).astype(int), seed
        )
        notes += [f"Sampled {chosen.size:,} of {y.size:,} labelled pixels."] * (chosen.size < y.size)
        used, X, chosen = _sample(source, truth, chosen, wanted, spatial, notes)
        present, y = np.unique(y[chosen], return_inverse=True)
        notes += [f"No usable pixel is left of {listed(np.delete(classes, present).tolist())}."] * (
            present.size < classes.size
        )
        if present.size < 2:
            raise ValueError(" ".join(["A map needs labelled pixels of at least two classes.", *notes]))
        names, places = classes[present].tolist(), np.stack(np.divmod(truth.pixels[chosen], source.grid.width), axis=1)
        notes.insert(
            0,
            f"{y.size:,} labelled pixels of {len(names)} classes, in {used.size} bands"
            + f" with {spatial} x {spatial} means." * (spatial > 1)
            + "." * (spatial == 1),
        )
        groups, buffer, scored_on = (
            None if truth.polygons is None else truth.polygons[chosen],
            spatial - 1,
            "held-out polygons",
        )
        if share is not None:
            groups, scored_on = None, f"the other {1 - share:.0%} of pixels (optimistic)"
        elif groups is None:
            buffer = max(buffer, LEAST_BUFFER)
            (groups, side), scored_on = blocks_of(places, buffer), "held-out blocks"
            notes.append(f"Held out blocks of {side} x {side} pixels, with a buffer of {buffer}.")
        given = {name: value for name, value in (("C", C), ("gamma", gamma)) if value is not None}
        pixels = _Pixels(
            X,
            y,
            places,
            groups,
            buffer,
            used.size * (spatial > 1),
            given,
            {"probability": bool(confidence), "device": device},
            seed,
        )
        (estimator, means, scales, search), scores, optimistic = _assess(pixels, names, share, verbose)
        tested = np.zeros(len(names)) if scores is None else np.array(scores.by_class()["rows"])
        untested = [name for name, count in zip(names, tested, strict=True) if not count]
        notes += [f"Cannot be tested, since all their pixels lie together and must train: {listed(untested)}."] * bool(
            untested
        )
        estimator.classes_ = np.array(names)
        fitted = SceneModel(estimator, source.band_names, used, spatial, means, scales, _codes(names))
        coverage = write_map(fitted, source, output, confidence, verbose)
    result = MapResult(
        fitted, scores, scored_on, optimistic, untested, coverage, notes, search, as_paths(scene), output
    )
    if model:
        save(fitted, model)
    if report:
        from margent.workflows.map_report import write_map_report

        write_map_report(result, report)
    return result


def _assess(
    pixels: _Pixels, names: list[str], share: float | None, verbose: bool
) -> tuple[_Fit, Scores | None, Scores | None]:
    """The fit that draws the map, its scores, and the random-pixel ones. No fold's tuning sees its test pixels."""
    y, everything = pixels.y, np.arange(pixels.y.size)
    train = share_of_each_class(
        y, np.round(np.bincount(y) * (share or _OPTIMISTIC_SHARE)).astype(int).clip(min=1), pixels.seed
    )
    test = np.setdiff1d(everything, train)
    if share is not None:
        fit = pixels.fit(train)
        return fit, Scores.of_classes(names, y[test], pixels.predictions(fit, test)) if test.size else None, None
    folds, found = pixels.folds(everything), []
    with progress_bar("Tuning and scoring", verbose) as report:
        for number, fold in enumerate(folds, 1):
            found.append((y[fold[1]], pixels.predictions(pixels.fit(fold[0]), fold[1])))
            if report:
                report(number / (len(folds) + 1))
        fit = pixels.fit(everything)
        if report:
            report(1.0)
    at_random = replace(pixels, groups=None)
    optimistic = (
        Scores.of_classes(names, y[test], pixels.predictions(at_random.fit(train), test)) if test.size else None
    )
    return fit, Scores.of_classes(names, *map(np.concatenate, zip(*found, strict=True))) if found else None, optimistic


def _sample(
    scene: Scene, truth: GroundTruth, chosen: Indices, wanted: Indices, spatial: int, notes: list[str]
) -> tuple[Indices, Floats, Indices]:
    """The bands that vary among the chosen pixels; the features of those that have data; and which those are."""
    rows, cols = np.divmod(truth.pixels[chosen], scene.grid.width)
    visits = []
    for window in scene.windows(2 * wanted.size):
        own = np.arange(*rows.searchsorted([window.row_off, window.row_off + window.height]))
        if (own := own[(cols[own] >= window.col_off) & (cols[own] < window.col_off + window.width)]).size:
            visits.append((window, own, (rows[own] - window.row_off, cols[own] - window.col_off)))
    spectra = np.empty((wanted.size, chosen.size))
    for window, own, at in visits:
        values, is_data = scene.read(wanted, window)
        spectra[:, own] = np.where(is_data[:, *at], values[:, *at], np.nan)
    counts = np.isfinite(spectra).sum(axis=1)
    is_useful = (np.fmax.reduce(spectra, axis=1) > np.fmin.reduce(spectra, axis=1)) & (2 * counts > counts.max())
    if not is_useful.any():
        raise ValueError("No band varies among the labelled pixels: they are all nodata, or all alike.")
    notes += [f"Set aside as constant or mostly nodata: band {listed((wanted[~is_useful] + 1).tolist())}."] * (
        not is_useful.all()
    )
    used, has_data = wanted[is_useful], np.isfinite(spectra[is_useful]).all(axis=0)
    notes += [f"{(~has_data).sum():,} labelled pixels are nodata, and are left out."] * (not has_data.all())
    X = np.empty((chosen.size, used.size * (1 + (spatial > 1))))
    for window, own, at in visits:
        features, is_data = scene.features(used, spatial, window)
        X[own[has_data[own]]] = features[is_data.cumsum().reshape(is_data.shape)[at][has_data[own]] - 1]
    return used, X[has_data], chosen[has_data]


def _training_share(split: str) -> float | None:
    if split == "spatial":
        return None
    if not re.fullmatch(r"random:0?\.\d*[1-9]\d*", split):
        raise ValueError(f"The split must be 'spatial', or 'random:SHARE' with a share between 0 and 1; got {split!r}.")
    return float(split.partition(":")[2])


def _band_numbers(bands: str | Sequence[int] | None, count: int) -> Indices:
    if bands is None:
        return np.arange(count)
    parts = [
        re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", str(part))
        for part in (bands.split(",") if isinstance(bands, str) else bands)
    ]
    ranges = [(int(part[1]), int(part[2] or part[1])) if part else (0, 0) for part in parts]
    if not ranges or not all(1 <= first <= last <= count for first, last in ranges):
        raise ValueError(f"The bands must be numbers from 1 to {count}, such as '1-3,5'; got {bands!r}.")
    return np.unique([band - 1 for first, last in ranges for band in range(first, last + 1)])


def _codes(names: list[str]) -> Indices:
    """Integer classes keep their values, where a GeoTIFF's colour table has room for them."""
    are_codes = all(re.fullmatch(r"\d{1,5}", name, re.ASCII) and int(name) < 65535 for name in names)
    return np.array(list(map(int, names))) if are_codes else 1 + np.arange(len(names))
