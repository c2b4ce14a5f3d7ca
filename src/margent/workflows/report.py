"""A fit's results as one self-contained page."""

import base64
import io
from collections.abc import Callable
from html import escape

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from margent import plot
from margent.formats.files import PathLike, writing
from margent.plot.style import COLOURS, INK
from margent.workflows.fit import FitResult

_MOST_POINTS = 5000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
main { display: flex; flex-wrap: wrap; gap: 0 3rem }
section { max-width: 100%; overflow-x: auto; margin-bottom: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
img { width: 28rem; max-width: 100% }
"""


def _picture(title: str, draw: Callable[[Axes], object]) -> str:
    figure, png = Figure((5.6, 4), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<p><b>{title}</b></p><img alt="{title}" src="{source}">'


def write_report(result: FitResult, path: PathLike) -> None:
    """Write the scores, the model, the search's map and the margins as HTML."""
    sections, margins, pairs = [table.as_html() for table in result.tables()], result.margins(), result.scores.pairs
    if result.search is not None:
        sections.append(_picture("The search", lambda ax: plot.search_map(result.search, ax=ax)))
    if margins is not None:
        sections.append(_picture("Margins of the training rows", lambda ax: plot.margin_distribution(margins, ax=ax)))
    if pairs is not None:

        def draw_errors(ax: Axes) -> None:
            truth, predictions = pairs[:, :: 1 + pairs.shape[1] // _MOST_POINTS]
            ax.scatter(truth, predictions, s=8, alpha=0.5, color=COLOURS[0])
            ax.axline((truth[0], truth[0]), slope=1, color=INK, linewidth=0.8)
            ax.set(xlabel="true value", ylabel="prediction")

        sections.append(_picture("Predictions against the truth", draw_errors))
    title = escape(f"A model of {result.model.target}" if result.model.target else "A novelty model")
    with writing(path) as file:
        file.write(
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>'
            f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in result.notes)}</ul>"
            f"<main>{''.join(f'<section>{section}</section>' for section in sections)}</main></html>"
        )
