"""Read a scene, given as one raster or as one for each band, a window at a time."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import warp
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window
from scipy.ndimage import correlate1d

from margent.formats.files import PathLike
from margent.kernels.gram import Floats, Indices

TILE = 256
MOST_BANDS, MOST_PIXELS = 5000, 10**11
_VALUES_PER_WINDOW = 2**21
_GDAL_CACHE = 2**28  # bytes; its default is a share of the machine's memory
_ALPHA_SAMPLE = 32  # pixels each way
_EARTH_CENTRED = "EPSG:4978"
_NEGLIGIBLE_DISTORTION = 0.01  # of an area


def open_raster(path: PathLike, *args: Any, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(path, *args, **options)


@contextmanager
def open_scene(paths: Sequence[PathLike], bands: int | None = None) -> Iterator["Scene"]:
    try:
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE), ExitStack() as stack:
            yield Scene([stack.enter_context(open_raster(path)) for path in paths], bands)
    except RasterioError as error:
        raise ValueError(f"A raster cannot be used: {error.__cause__ or error}") from None


def same_grid(first: Any, second: Any) -> str | None:
    """None, or what differs."""
    corners = [(0, 0), (first.width, 0), (0, first.height)]
    drift = max(np.hypot(*np.subtract(~first.transform @ (second.transform @ corner), corner)) for corner in corners)
    differences = {
        f"size ({first.width} x {first.height} against {second.width} x {second.height})": first.shape != second.shape,
        f"coordinate system ({first.crs} against {second.crs})": first.crs != second.crs,
        "origin or pixel size": drift > 0.01,
    }
    return next((name for name, differs in differences.items() if differs), None)


def _alpha_bands(raster: Any) -> list[int]:
    roles = zip(raster.indexes, raster.colorinterp, raster.dtypes, strict=True)
    return [index for index, role, dtype in roles if role == ColorInterp.alpha and dtype == "uint8"]


def _is_mostly_opaque(raster: Any, index: int) -> bool:
    """GDAL tags the fourth of four 8-bit bands as alpha, even when it is the near infrared."""
    sample = raster.read(index, out_shape=tuple(min(side, _ALPHA_SAMPLE) for side in raster.shape))
    return bool(2 * np.count_nonzero(sample == 255) >= np.count_nonzero(sample))


class Scene:
    """The number of `bands` that it should have, if known, tells whether a band that is tagged as alpha is one."""

    def __init__(self, rasters: list[Any], bands: int | None = None) -> None:
        if not rasters:
            raise ValueError("A scene needs at least one file.")
        self.grid, self._lock = rasters[0], threading.Lock()
        for raster in rasters:
            if difference := same_grid(self.grid, raster):
                raise ValueError(
                    f"{self.grid.name} and {raster.name} are on different grids: they differ in {difference}."
                )
            if not raster.count or any("complex" in dtype for dtype in raster.dtypes):
                raise ValueError(f"{raster.name} has no bands of real numbers.")
        self.files = [name for raster in rasters for name in raster.files]
        has_masks = bands != sum(raster.count for raster in rasters)
        self._masks = {
            raster: [
                index for index in _alpha_bands(raster) if has_masks and (bands or _is_mostly_opaque(raster, index))
            ]
            for raster in rasters
        }
        self._bands = [(own, index) for own in rasters for index in own.indexes if index not in self._masks[own]]
        self.band_names = [raster.descriptions[index - 1] or "" for raster, index in self._bands]
        if len(self._bands) > MOST_BANDS or self.grid.width * self.grid.height > MOST_PIXELS:
            raise ValueError(
                f"{self.grid.name} is too large: a scene may have {MOST_BANDS:,} bands and {MOST_PIXELS:,} pixels."
            )

    def windows(self, features: int) -> list[Window]:
        """They cover whole tiles, row by row."""
        height = TILE if features * TILE**2 <= 2 * _VALUES_PER_WINDOW else TILE // 4
        width, grid = TILE * max(1, _VALUES_PER_WINDOW // (features * TILE**2)), self.grid
        return [
            Window(left, top, min(width, grid.width - left), min(height, grid.height - top))
            for top in range(0, grid.height, height)
            for left in range(0, grid.width, width)
        ]

    def read(
        self, bands: Indices, window: Window | None = None, shape: tuple[int, int] | None = None
    ) -> tuple[NDArray, NDArray[np.bool_]]:
        """Values by band, row and column, with their scale and offset applied, and which of them are data."""
        chosen, parts, masks = [self._bands[band] for band in bands], [], []
        with self._lock:
            for raster, run in groupby(chosen, key=lambda band: (band[0], band[0].dtypes[band[1] - 1])):
                indexes, raster = [index for _, index in run], raster[0]
                own_values, own_mask = self._read_run(raster, indexes, window, shape)
                parts.append(own_values)
                masks.append(own_mask)
        values, is_data = np.concatenate(parts), np.concatenate(masks)
        return values, is_data & np.isfinite(values) if values.dtype.kind == "f" else is_data

    def _read_run(
        self, raster: Any, indexes: list[int], window: Window | None, shape: tuple[int, int] | None
    ) -> tuple[NDArray, NDArray[np.bool_]]:
        options = {"window": window, "out_shape": shape and (len(indexes), *shape)}
        values, places = raster.read(indexes, **options), np.subtract(indexes, 1)
        flags = raster.mask_flag_enums
        is_all_valid = all(  # an 8-bit alpha band is applied below, or is data
            flags[place] == [MaskFlags.all_valid] or (MaskFlags.alpha in flags[place] and _alpha_bands(raster))
            for place in places
        )
        is_data = np.ones(values.shape, bool) if is_all_valid else raster.read_masks(indexes, **options) > 0
        for index in self._masks[raster]:
            is_data &= raster.read(index, window=window, out_shape=shape) > 0
        scales, offsets = np.array([raster.scales, raster.offsets])[:, places, None, None]
        return values * scales + offsets if (scales != 1).any() or offsets.any() else values, is_data

    def features(self, bands: Indices, spatial: int, window: Window) -> tuple[Floats, NDArray[np.bool_]]:
        """A row for each pixel of the window that has data in all the bands, and which pixels those are.

        The window is read with a rim, so that a neighbourhood's mean is the same whichever window it is in.
        """
        rim = spatial // 2
        top, left = max(0, window.row_off - rim), max(0, window.col_off - rim)
        bottom = min(self.grid.height, window.row_off + window.height + rim)
        right = min(self.grid.width, window.col_off + window.width + rim)
        values, is_data = self.read(bands, Window(left, top, right - left, bottom - top))
        is_data, down, across = np.asarray(is_data.all(axis=0)), window.row_off - top, window.col_off - left
        inner = np.s_[..., down : down + window.height, across : across + window.width]
        if rim:
            sums = np.concatenate([np.where(is_data, values, 0), is_data[None]], dtype=float)
            for axis in (1, 2):
                sums = correlate1d(sums, np.ones(spatial), axis, mode="constant")
            values = np.concatenate([values, sums[:-1] / np.maximum(sums[-1], 1)])
        pixels, is_data = values[inner].reshape(len(values), -1).T, is_data[inner]
        return (pixels if is_data.all() else pixels[is_data.ravel()]).astype(float, order="C"), is_data

    def pixel_areas(self) -> Floats:
        """Square metres for each row, or NaN: the nominal area, unless that on the ground is far from it."""
        crs, transform, height = self.grid.crs, self.grid.transform, self.grid.height
        nominal, ground = np.nan, np.full(height, np.nan)
        if crs and crs.is_projected:
            nominal = abs(transform.determinant) * crs.linear_units_factor[1] ** 2
        # Half a pixel across and half a pixel down, around the middle of each row.
        cols = np.repeat(self.grid.width / 2 + np.array([-0.25, 0.25, 0, 0]), height)
        rows = np.add.outer([0.5, 0.5, 0.25, 0.75], np.arange(height)).ravel()
        with suppress(Exception), np.errstate(invalid="ignore"):  # GDAL's errors have no public class
            points = warp.transform(crs, _EARTH_CENTRED, *transform @ (cols, rows), zs=0 * rows)
            left, right, top, bottom = np.transpose(points).reshape(4, height, 3)
            ground = 4 * np.linalg.norm(np.cross(right - left, bottom - top), axis=1)
        return np.where(np.isfinite(ground) & ~(abs(ground / nominal - 1) < _NEGLIGIBLE_DISTORTION), ground, nominal)
