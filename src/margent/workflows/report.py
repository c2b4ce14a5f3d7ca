"""A fit's results as one self-contained page."""

from matplotlib.axes import Axes

from margent import plot
from margent.formats.files import PathLike
from margent.plot.style import COLOURS, INK
from margent.workflows.fit import FitResult
from margent.workflows.page import picture, write_page

_MOST_POINTS = 5000


def write_report(result: FitResult, path: PathLike) -> None:
    """Write the scores, the model, the search's map and the margins as HTML."""
    sections, margins, pairs = [table.as_html() for table in result.tables()], result.margins(), result.scores.pairs
    if result.search is not None:
        sections.append(picture("The search", lambda ax: plot.search_map(result.search, ax=ax)))
    if margins is not None:
        sections.append(picture("Margins of the training rows", lambda ax: plot.margin_distribution(margins, ax=ax)))
    if pairs is not None:

        def draw_errors(ax: Axes) -> None:
            truth, predictions = pairs[:, :: 1 + pairs.shape[1] // _MOST_POINTS]
            ax.scatter(truth, predictions, s=8, alpha=0.5, color=COLOURS[0])
            ax.axline((truth[0], truth[0]), slope=1, color=INK, linewidth=0.8)
            ax.set(xlabel="true value", ylabel="prediction")

        sections.append(picture("Predictions against the truth", draw_errors))
    title = f"A model of {result.model.target}" if result.model.target else "A novelty model"
    write_page(path, title, result.notes, sections)
