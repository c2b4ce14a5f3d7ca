"""Labelled pixels of a scene, from polygons, points or a label raster."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import scipy.sparse as sp
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import Affine, features, warp
from rasterio.crs import CRS
from rasterio.errors import RasterioIOError
from rasterio.vrt import WarpedVRT
from scipy.sparse.csgraph import connected_components

from margent.formats.cells import Rows
from margent.formats.files import MOST_CLASSES, PathLike
from margent.formats.scene import Scene, open_raster, same_grid
from margent.formats.table import Table
from margent.formats.words import listed, spelling
from margent.kernels.gram import Indices

_FIELD_NAMES = ("class", "label", "cover", "landcover", "class_name", "classname")
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_MOST_PER_PATCH = 20_000  # pixels of one class from one polygon or window
_TALLIES = {
    "outside": "labelled pixels lie outside the scene",
    "disputed": "pixels are claimed by two classes",
    "unlabelled": "shapes have no class or no geometry",
    "thinned": "pixels of very large labelled areas are surplus",
}


@dataclass(frozen=True)
class GroundTruth:
    """`pixels` count along the scene's rows. Each has a row of `labels`, in its column "class"."""

    pixels: Indices
    labels: Rows
    polygons: Indices | None  # overlapping polygons count as one
    notes: list[str]


def files_of(path: PathLike) -> list[Path]:
    return [
        Path(path),
        *(Path(path).with_suffix(part) for part in _SHAPEFILE_PARTS if Path(path).suffix.lower() == ".shp"),
    ]


def read_ground_truth(path: PathLike, field: str | None, scene: Scene) -> GroundTruth:
    if not Path(path).exists():
        raise FileNotFoundError(2, "No such file or directory", str(path))
    tally, notes = Counter[str](), list[str]()
    try:
        layers = [name for name, kind in pyogrio.list_layers(path) if kind]
    except DataSourceError:
        layers = []
    pixels, labels, polygons = (
        _from_shapes(path, layers, field, scene, tally, notes) if layers else _from_raster(path, scene, tally)
    )
    if not pixels.size:
        raise ValueError(
            f"The labels in {path} miss the scene: none lies within its bounds, {tuple(scene.grid.bounds)} in "
            f"{scene.grid.crs or 'no coordinate system'}. "
            "Check that both cover the same place, and their coordinate systems."
        )
    distinct, first, place = np.unique(pixels, return_index=True, return_inverse=True)
    typed, numbers = np.unique(labels, return_inverse=True)
    numbers = np.unique([spelling(str(label)) for label in typed], return_inverse=True)[1][numbers]
    is_agreed = np.bincount(place, numbers != numbers[first][place]) == 0
    tally["disputed"], kept = int((~is_agreed).sum()), first[is_agreed]
    if polygons is not None:
        links = (polygons[is_agreed[place]], polygons[first][place][is_agreed[place]])
        polygons = connected_components(
            sp.coo_array((np.ones(links[0].size), links), shape=(polygons.max() + 1,) * 2), False
        )[1][polygons[kept]]
    notes += [f"{tally[key]:,} {words}, and are left out." for key, words in _TALLIES.items() if tally[key]]
    if not kept.size:
        raise ValueError(f"Every labelled pixel in {path} is claimed by two classes.")
    return GroundTruth(distinct[is_agreed], Table.in_memory({"class": labels[kept]}).read(), polygons, notes)


def _thinned(pixels: Indices, tally: Counter[str]) -> Indices:
    if pixels.size <= _MOST_PER_PATCH:
        return pixels
    tally["thinned"] += pixels.size - _MOST_PER_PATCH
    return np.random.default_rng(0).choice(pixels, _MOST_PER_PATCH, replace=False)


def _in_pixels(coordinates: NDArray, crs: Any, grid: Any) -> NDArray:
    """(x, y) as (column, row) of the scene."""
    xs, ys = coordinates.T
    if crs and grid.crs and crs != grid.crs and xs.size:
        try:
            xs, ys = map(np.array, warp.transform(crs, grid.crs, xs, ys))
        except Exception as error:  # GDAL's own errors have no public class
            raise ValueError(
                f"The labels miss the scene: they cannot be moved from {crs} to {grid.crs} ({error})."
            ) from None
    return np.nan_to_num(np.stack(~grid.transform @ (xs, ys), axis=1), nan=-1e9, posinf=-1e9, neginf=-1e9)


def _from_raster(path: PathLike, scene: Scene, tally: Counter[str]) -> tuple[Indices, NDArray, None]:
    try:
        source, grid = open_raster(path), scene.grid
    except RasterioIOError:
        raise ValueError(
            f"{path} is neither a raster nor a file of polygons or points that GDAL can read whole."
        ) from None

    def labelled(raster: Any) -> Iterator[tuple[Indices, Indices, NDArray]]:
        for window in (own := Scene([raster])).windows(1):
            values, is_data = own.read(np.zeros(1, np.intp), window)
            rows, cols = (is_data[0] & (values[0] != 0)).nonzero()
            yield rows + window.row_off, cols + window.col_off, values[0, rows, cols]

    with source:
        if source.count != 1:
            raise ValueError(f"A label raster must have one band; {path} has {source.count}.")
        is_aligned = same_grid(grid, source) is None or (source.shape == grid.shape and source.transform.is_identity)
        if not is_aligned and not (source.crs and grid.crs):
            raise ValueError(
                f"{path} and the scene are on different grids, and one has no coordinate system to align them by."
            )
        for rows, cols, _ in () if is_aligned else labelled(source):
            places = _in_pixels(np.stack(source.transform @ (cols + 0.5, rows + 0.5), axis=1), source.crs, grid)
            tally["outside"] += int(((places < 0) | (places >= (grid.width, grid.height))).any(axis=1).sum())
        pixels = [np.empty(0, np.intp)]
        labels = [np.empty(0, np.int64)]
        target = {name: getattr(grid, name) for name in ("crs", "transform", "width", "height")}
        with nullcontext(source) if is_aligned else WarpedVRT(source, **target) as aligned:
            for rows, cols, values in labelled(aligned):
                classes = np.unique(values)
                if (classes % 1).any() or classes.size > MOST_CLASSES:
                    raise ValueError(f"{path} is no label raster: its values are not a few whole numbers.")
                for value in classes:
                    pixels.append(_thinned((rows * grid.width + cols)[values == value], tally))
                    labels.append(np.full(pixels[-1].size, value, np.int64))
    return np.concatenate(pixels), np.concatenate(labels), None


def _from_shapes(
    path: PathLike, layers: list[str], field: str | None, scene: Scene, tally: Counter[str], notes: list[str]
) -> tuple[Indices, NDArray, Indices | None]:
    if len(layers) > 1:
        raise ValueError(f"{path} has several layers ({listed(layers)}). Save the labels' layer in a file of its own.")
    try:
        meta, _, geometries, columns = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    names = meta["fields"].tolist()
    if field is None:
        likely = names if len(names) == 1 else [name for name in names if name.lower() in _FIELD_NAMES]
        if len(likely) != 1:
            raise ValueError(
                f"Name the field that holds the class with --field. {path} has {listed(names) or 'no fields'}."
            )
        field = likely[0]
        notes.append(f"Took the classes from the field {field!r}.")
    table = Table.in_memory(
        {name: pa.array(column, from_pandas=True) for name, column in zip(names, columns, strict=True)}, str(path)
    )
    labels = table.read().texts(table.find([field])[field]).to_pylist()
    if scene.grid.crs and not meta["crs"]:
        notes.append(f"{path} has no coordinate system, so the scene's is assumed.")
    crs = meta["crs"] and CRS.from_user_input(meta["crs"])
    shapes = shapely.transform(
        shapely.from_wkb(geometries, on_invalid="ignore"), lambda xy: _in_pixels(xy, crs, scene.grid)
    )
    usable = [
        k
        for k, (shape, label) in enumerate(zip(shapes, labels, strict=True))
        if label is not None and shape is not None and not shape.is_empty
    ]
    tally["unlabelled"], patches = len(shapes) - len(usable), [_covered(shapes[k], scene.grid, tally) for k in usable]
    if not usable:
        raise ValueError(f"No shape in {path} has a value in the field {field!r}.")
    owners = np.repeat(usable, [patch.size for patch in patches])
    has_areas = (shapely.get_dimensions(shapes[usable]) > 0).any()
    return np.concatenate(patches), np.array([label or "" for label in labels])[owners], owners if has_areas else None


def _covered(shape: Any, grid: Any, tally: Counter[str]) -> Indices:
    """The pixels whose centres a shape holds. One that is too small to hold any gets the pixel that it is in."""
    size, inside = np.array([grid.width, grid.height]), np.empty((0, 2), np.intp)
    if shapely.get_dimensions(shape) > 0:
        low = np.floor(shape.bounds[:2]).clip(0, size).astype(int)
        high = np.ceil(shape.bounds[2:]).clip(0, size).astype(int)
        if (high > low).all():
            mask = features.rasterize(
                [shape], (high - low)[::-1].tolist(), transform=Affine.translation(*low), dtype="uint8"
            )
            rows, cols = np.divmod(_thinned(np.flatnonzero(mask), tally), mask.shape[1])
            inside = np.stack([cols, rows], axis=1) + low
        beyond = shapely.make_valid(shape).difference(shapely.box(0, 0, *size)).area
        tally["outside"] += round(beyond)
        if inside.size or beyond >= 1:
            return inside[:, 1] * grid.width + inside[:, 0]
        shape = shapely.make_valid(shape).representative_point()
    points = np.floor(shapely.get_coordinates(shape)).astype(np.intp)
    is_inside = ((points >= 0) & (points < size)).all(axis=1)
    tally["outside"] += int((~is_inside).sum())
    return points[is_inside, 1] * grid.width + points[is_inside, 0]
