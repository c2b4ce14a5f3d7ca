"""One self-contained HTML page."""

import base64
import io
from collections.abc import Callable
from html import escape

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from margent.formats.files import PathLike, writing

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
main { display: flex; flex-wrap: wrap; gap: 0 3rem }
section { max-width: 100%; overflow-x: auto; margin-bottom: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
img { width: 28rem; max-width: 100% }
"""


def picture(title: str, draw: Callable[[Axes], object]) -> str:
    figure, png = Figure((5.6, 4), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<p><b>{title}</b></p><img alt="{title}" src="{source}">'


def write_page(path: PathLike, title: str, notes: list[str], sections: list[str]) -> None:
    """`sections` are HTML; the rest is text."""
    title = escape(title)
    with writing(path) as file:
        file.write(
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>'
            f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>"
            f"<main>{''.join(f'<section>{section}</section>' for section in sections)}</main></html>"
        )
