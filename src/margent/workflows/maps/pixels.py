"""The labelled pixels of a scene, as rows to learn from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from margent.formats.ground_truth import GroundTruth
from margent.formats.scene import Scene
from margent.formats.words import listed
from margent.kernels.gram import Floats, Indices
from margent.workflows.maps.spatial_folds import share_of_each_class
from margent.workflows.targets import encode_labels

_FEWEST_PER_CLASS = 200  # that thinning leaves


class Pixels(NamedTuple):
    X: Floats  # each pixel's spectrum, and then its neighbourhood's mean if there is one
    y: Indices
    classes: list[str]
    places: NDArray[np.intp]  # row and column
    polygons: Indices | None
    bands: Indices
    notes: list[str]


class _Visit(NamedTuple):
    """A window that holds some of the pixels."""

    window: Any
    pixels: Indices
    rows: Indices  # this and the next: within the window
    cols: Indices


def labelled_pixels(scene: Scene, truth: GroundTruth, wanted: Indices, spatial: int, most: int, seed: int) -> Pixels:
    """Up to about `most` pixels that have data, in those of the `wanted` bands that vary among them."""
    (classes, y), notes = encode_labels(truth.labels, "class"), list(truth.notes)
    counts = np.ceil(np.bincount(y) * min(1, most / y.size)).clip(min=min(_FEWEST_PER_CLASS, most))
    chosen = share_of_each_class(y, counts.astype(int), seed)
    if chosen.size < y.size:
        notes.append(f"Sampled {chosen.size:,} of {y.size:,} labelled pixels.")

    places = np.stack(np.divmod(truth.pixels[chosen], scene.grid.width), axis=1)
    visits = list(_visits(scene, places, wanted.size))
    bands, has_data = _useful_bands(scene, visits, wanted, chosen.size)
    if bands.size < wanted.size:
        numbers = (np.setdiff1d(wanted, bands) + 1).tolist()
        notes.append(f"Set aside as constant or mostly nodata: band {listed(numbers)}.")
    if not has_data.all():
        notes.append(f"{(~has_data).sum():,} labelled pixels are nodata, and are left out.")
    X, chosen, places = _features(scene, visits, bands, spatial, has_data), chosen[has_data], places[has_data]

    present, y = np.unique(y[chosen], return_inverse=True)
    if present.size < classes.size:
        notes.append(f"No usable pixel is left of {listed(np.delete(classes, present).tolist())}.")
    if present.size < 2:
        raise ValueError(" ".join(["A map needs labelled pixels of at least two classes.", *notes]))
    means = f" with {spatial} x {spatial} means" if spatial > 1 else ""
    notes.insert(0, f"{y.size:,} labelled pixels of {present.size} classes, in {bands.size} bands{means}.")
    polygons = None if truth.polygons is None else truth.polygons[chosen]
    return Pixels(X, y, classes[present].tolist(), places, polygons, bands, notes)


def _visits(scene: Scene, places: NDArray[np.intp], bands: int) -> Iterator[_Visit]:
    rows, cols = np.ascontiguousarray(places.T)
    for window in scene.windows(2 * bands):
        level = np.arange(*rows.searchsorted([window.row_off, window.row_off + window.height]))
        inside = level[(cols[level] >= window.col_off) & (cols[level] < window.col_off + window.width)]
        if inside.size:
            yield _Visit(window, inside, rows[inside] - window.row_off, cols[inside] - window.col_off)


def _useful_bands(scene: Scene, visits: list[_Visit], wanted: Indices, count: int) -> tuple[Indices, NDArray]:
    """The bands that vary and are mostly there, and which pixels have data in all of those."""
    spectra = np.empty((wanted.size, count))
    for window, pixels, rows, cols in visits:
        values, is_data = scene.read(wanted, window)
        spectra[:, pixels] = np.where(is_data[:, rows, cols], values[:, rows, cols], np.nan)
    counts = np.isfinite(spectra).sum(axis=1)
    is_useful = (np.fmax.reduce(spectra, axis=1) > np.fmin.reduce(spectra, axis=1)) & (2 * counts > counts.max())
    if not is_useful.any():
        raise ValueError("No band varies among the labelled pixels: they are all nodata, or all alike.")
    return wanted[is_useful], np.isfinite(spectra[is_useful]).all(axis=0)


def _features(scene: Scene, visits: list[_Visit], bands: Indices, spatial: int, has_data: NDArray) -> Floats:
    X = np.empty((has_data.size, bands.size * (2 if spatial > 1 else 1)))
    for window, pixels, rows, cols in visits:
        features, is_data = scene.features(bands, spatial, window)
        feature_rows, is_kept = is_data.cumsum().reshape(is_data.shape)[rows, cols] - 1, has_data[pixels]
        X[pixels[is_kept]] = features[feature_rows[is_kept]]
    return X[has_data]
