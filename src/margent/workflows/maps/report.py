"""A map's results as one self-contained page."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import NDArray

from margent import plot
from margent.formats.files import PathLike
from margent.formats.map_file import colours_of
from margent.formats.scene import open_scene
from margent.plot.style import literal
from margent.workflows.maps.result import MapResult
from margent.workflows.page import picture, write_page

_PREVIEW = 900  # pixels along the longer side
_MOST_IN_LEGEND = 40


def _preview(paths: list[PathLike], bands: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
    with open_scene(paths) as scene:
        step = -(-max(scene.grid.shape) // _PREVIEW)
        values, is_data = scene.read(bands, shape=(-(-scene.grid.height // step), -(-scene.grid.width // step)))
    return values, np.asarray(is_data.all(axis=0))


def draw_scene(result: MapResult, ax: Axes) -> None:
    """Three of the bands, each stretched between its 2nd and 98th percentile."""
    used = result.model.bands
    bands = (
        used[np.minimum([2, 1, 0], used.size - 1)] if used.size <= 12 else used[np.array([3, 2, 1]) * used.size // 8]
    )
    values, is_data = _preview(result.scene, bands)
    low, high = np.percentile(values[:, is_data], [2, 98], axis=1)[:, :, None, None] if is_data.any() else (0, 1)
    colours = np.where(is_data, (values - low) / np.maximum(high - low, 1e-300), 0).clip(0, 1)
    ax.imshow(np.dstack([*colours, is_data]))
    ax.set(xticks=[], yticks=[], xlabel=f"bands {', '.join(map(str, bands + 1))} as red, green and blue")


def draw_map(result: MapResult, ax: Axes) -> None:
    names, codes = result.coverage.classes, result.model.codes
    colours, palette = np.array(colours_of(names)) / 255, np.zeros((max(codes.max(), result.model.nodata) + 1, 4))
    palette[codes] = np.c_[colours, np.ones(codes.size)]
    ax.imshow(palette[_preview([result.output], np.zeros(1, np.intp))[0][0]], interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    shown = zip(names[:_MOST_IN_LEGEND], colours, strict=False)
    handles = [Patch(color=colour, label=literal(name)) for name, colour in shown]
    ax.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=1 + len(handles) // 21,
    )


def write_map_report(result: MapResult, path: PathLike) -> None:
    sections = [
        picture("The scene", lambda ax: draw_scene(result, ax)),
        picture("The map", lambda ax: draw_map(result, ax)),
    ]
    sections += [table.as_html() for table in result.tables()]
    if result.search is not None:
        sections.append(picture("The search", lambda ax: plot.search_map(result.search, ax=ax)))
    write_page(path, "A land-cover map", result.notes, sections)
