"""Write a map as a tiled, compressed GeoTIFF."""

import colorsys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from margent.formats.files import PathLike, replacing, writing
from margent.formats.scene import TILE, Scene, open_raster
from margent.formats.scene_model import SceneModel

Colour = tuple[int, int, int]

_USUAL_COLOURS: dict[str, Colour] = {
    "water": (43, 108, 196), "forest": (27, 104, 51), "urban": (205, 45, 45), "built": (205, 45, 45),
    "barren": (186, 164, 128), "bare": (186, 164, 128), "herb": (163, 205, 96), "grass": (163, 205, 96),
    "crop": (233, 196, 74), "wetland": (86, 180, 176), "snow": (232, 240, 247), "cloud": (208, 208, 208),
}  # fmt: skip


def colours_of(names: list[str]) -> list[Colour]:
    """The customary colour where a name suggests one, and otherwise hues that lie far apart."""
    colours: list[Colour] = []
    for number, name in enumerate(names):
        usual = [colour for word, colour in _USUAL_COLOURS.items() if word in name.lower() and colour not in colours]
        red, green, blue = colorsys.hls_to_rgb((0.08 + number * 0.381966) % 1, (0.5, 0.7, 0.35)[number % 3], 0.7)
        colours.append(usual[0] if usual else (round(255 * red), round(255 * green), round(255 * blue)))
    return colours


def sidecar_of(path: PathLike) -> Path:
    """A GeoTIFF has no place for class names. GDAL and QGIS look for them here."""
    return Path(f"{path}.aux.xml")


@contextmanager
def new_raster(path: PathLike, scene: Scene, dtype: str, nodata: float) -> Iterator[Any]:
    """One band on the scene's grid, which replaces `path` only once it is whole."""
    grid = {name: getattr(scene.grid, name) for name in ("width", "height", "crs", "transform")}
    layout = {
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "if_safer",
    }
    with replacing(path) as draft:
        with open_raster(draft, "w", driver="GTiff", count=1, dtype=dtype, nodata=nodata, **grid, **layout) as raster:
            yield raster
        with open_raster(draft) as raster:  # GDAL reports a full disk at closing only in its log
            for _, window in raster.block_windows():
                raster.read(1, window=window)
    for stale in (sidecar_of(path), Path(f"{path}.ovr")):  # they describe the file that was replaced
        stale.unlink(missing_ok=True)


@contextmanager
def new_map(path: PathLike, scene: Scene, model: SceneModel) -> Iterator[Any]:
    names = dict(zip(model.codes.tolist(), model.estimator.classes_.tolist(), strict=True))
    with new_raster(path, scene, "uint8" if max(*names, model.nodata) < 256 else "uint16", model.nodata) as raster:
        colours = {code: (*colour, 255) for code, colour in zip(names, colours_of(list(names.values())), strict=True)}
        raster.write_colormap(1, {model.nodata: (0, 0, 0, 0)} | colours)
        raster.update_tags(1, **{f"CLASS_{code}": name for code, name in names.items()})
        yield raster
    root = ElementTree.Element("PAMDataset")
    categories = ElementTree.SubElement(ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for code in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(code, "")
    with writing(sidecar_of(path)) as file:
        file.write(ElementTree.tostring(root, encoding="unicode") + "\n")
