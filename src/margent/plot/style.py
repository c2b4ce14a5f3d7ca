"""What the pictures share."""

from typing import Any

from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#6a3d9a")
INK = "#222222"


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    return ax


def literal(label: Any) -> str:
    """A user's label as text that Matplotlib neither typesets as mathematics nor hides from a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
