"""From a scene and some labelled pixels to a map with an honest accuracy."""

import re
from collections.abc import Sequence

import numpy as np

from margent.formats.files import PathLike, check_outputs
from margent.formats.ground_truth import files_of, read_ground_truth
from margent.formats.map_file import sidecar_of
from margent.formats.model_file import save
from margent.formats.scene import open_scene
from margent.formats.scene_model import SceneModel
from margent.formats.words import listed
from margent.kernels.gram import Indices
from margent.workflows.maps.assessment import Learner, assess_at_random, assess_spatially
from margent.workflows.maps.mapping import Paths, as_paths, write_map
from margent.workflows.maps.pixels import labelled_pixels
from margent.workflows.maps.result import MapResult
from margent.workflows.scores import Scores

_WIDEST_NEIGHBOURHOOD = 101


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
        pixels = labelled_pixels(source, truth, wanted, spatial, max_pixels, seed)
        given = {name: value for name, value in (("C", C), ("gamma", gamma)) if value is not None}
        learner = Learner(pixels, given, bool(confidence), device, seed)
        found = assess_spatially(learner, spatial, verbose) if share is None else assess_at_random(learner, share)
        estimator, means, scales, search = found.fit
        estimator.classes_ = np.array(pixels.classes)
        fitted = SceneModel(estimator, source.band_names, pixels.bands, spatial, means, scales, _codes(pixels.classes))
        coverage = write_map(fitted, source, output, confidence, verbose)
    notes, untested = pixels.notes + found.notes, _untested(pixels.classes, found.scores)
    if untested:
        notes.append(f"Cannot be tested, since all their pixels lie together and must train: {listed(untested)}.")
    scores = found.scores, found.scored_on, found.optimistic, untested
    result = MapResult(fitted, *scores, coverage, notes, search, as_paths(scene), output)
    if model:
        save(fitted, model)
    if report:
        from margent.workflows.maps.report import write_map_report  # Matplotlib is slow to import

        write_map_report(result, report)
    return result


def _untested(classes: list[str], scores: Scores | None) -> list[str]:
    return list(classes) if scores is None else scores.absent_classes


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
