"""Pictures of margins, risk and searches. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("margent.plot needs Matplotlib: install margent with its `plot` extra.") from error

from margent.plot.search import search_map
from margent.plot.theory import boundary, margin_distribution, risk_curve

__all__ = ["boundary", "margin_distribution", "risk_curve", "search_map"]
