"""Apply a land-cover model to a scene, window by window."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from margent.estimators.progress import progress_bar
from margent.formats.files import PathLike, check_outputs, is_path
from margent.formats.map_file import new_map, new_raster, sidecar_of
from margent.formats.scene import Scene, open_scene
from margent.formats.scene_model import SceneModel
from margent.formats.words import folded, listed
from margent.kernels.gram import Floats, Indices
from margent.runtime.threads import each, thread_count
from margent.workflows.models import opened

Paths = PathLike | Sequence[PathLike]
_MOST_WINDOWS_AT_ONCE = 6  # which bounds the memory on a large machine


class Coverage(NamedTuple):
    """Of each class. Hectares are NaN where the scene has no coordinate system."""

    classes: list[str]
    pixels: Indices
    hectares: Floats


def as_paths(scene: Paths) -> list[Any]:
    return [scene] if is_path(scene) else list(scene)  # type: ignore[arg-type]


def predict_scene(
    model: SceneModel | PathLike,
    scene: Paths,
    output: PathLike,
    *,
    confidence: PathLike | None = None,
    verbose: bool = False,
) -> Coverage:
    """Map a scene that has the bands which the model was fitted on.

    `confidence` gets the probability of each pixel's class, for a model that has probabilities.
    """
    inputs, fitted = [model] if is_path(model) else [], opened(model)
    if not isinstance(fitted, SceneModel):
        raise ValueError("This model was not made by `margent map`, so it cannot map a scene.")
    with open_scene(as_paths(scene), len(fitted.band_names)) as opened_scene:
        check_outputs([output, sidecar_of(output), confidence], [*inputs, *opened_scene.files])
        return write_map(fitted, opened_scene, output, confidence, verbose)


def _check_bands(model: SceneModel, scene: Scene) -> None:
    ours, theirs = model.band_names, scene.band_names
    if len(ours) != len(theirs):
        raise ValueError(
            f"The model was fitted on a scene of {len(ours)} bands, but {scene.grid.name} has {len(theirs)}."
        )
    # Names often hold a date or a file's name, so wholly different ones prove nothing.
    expected, found = list(map(folded, ours)), list(map(folded, theirs))
    moved = [name for name, own, other in zip(ours, expected, found, strict=True) if own != other]
    if all(ours) and moved and set(expected) & set(found):
        raise ValueError(f"{scene.grid.name} has other bands where the model expects {listed(moved)}.")


def write_map(
    model: SceneModel, scene: Scene, output: PathLike, confidence: PathLike | None, verbose: bool
) -> Coverage:
    _check_bands(model, scene)
    if confidence and not model.estimator.probability:
        raise ValueError("This model has no probabilities. Make it with `margent map --confidence`.")
    estimator, count = copy(model.estimator), model.codes.size
    windows, threads = scene.windows(model.means.size + count), thread_count(None)
    at_once = min(threads, len(windows), _MOST_WINDOWS_AT_ONCE)
    lock, finished, areas = threading.Lock(), list[Any](), scene.pixel_areas()
    estimator.classes_, estimator.n_jobs = np.arange(count), max(1, threads // at_once)
    with ExitStack() as stack:
        report = stack.enter_context(progress_bar("Mapping", verbose))
        classes = stack.enter_context(new_map(output, scene, model))
        chances = stack.enter_context(new_raster(confidence, scene, "float32", np.nan)) if confidence else None

        code_of = np.append(model.codes, model.nodata).astype(classes.dtypes[0])

        def draw(window: Any) -> tuple[Indices, Floats]:
            X, is_data = scene.features(model.bands, model.spatial, window)
            numbers, sureness = np.full(is_data.shape, count), np.full(is_data.shape, np.nan, np.float32)
            if len(X):
                X -= model.means
                X /= model.scales
                if chances is None:
                    numbers[is_data] = estimator.predict(X)
                else:
                    probabilities = estimator.predict_proba(X)
                    numbers[is_data], sureness[is_data] = probabilities.argmax(axis=1), probabilities.max(axis=1)
            codes = code_of[numbers]
            with lock:
                classes.write(codes, 1, window=window)
                if chances is not None:
                    chances.write(sureness, 1, window=window)
                finished.append(window)
                if report:
                    report(len(finished) / len(windows))
            return _coverage(numbers, count, areas[window.row_off : window.row_off + window.height])

        pixels, hectares = zip(*each(draw, windows, threads, at_once=at_once), strict=True)
    return Coverage(model.estimator.classes_.tolist(), np.sum(pixels, axis=0), np.sum(hectares, axis=0))


def _coverage(numbers: Indices, classes: int, areas: Floats) -> tuple[Indices, Floats]:
    """Each class's pixels and hectares. The number after the last class is nodata, and `areas` are by row."""
    rows, bins = len(numbers), classes + 1
    by_row = np.bincount((numbers + bins * np.arange(rows)[:, None]).ravel(), minlength=bins * rows)
    by_row = by_row.reshape(rows, bins)[:, :classes]
    return by_row.sum(axis=0), (areas[:, None] * by_row).sum(axis=0) / 1e4
