"""Pictures of margins, risk and searches. Each function draws on `ax`, or on a new figure, and returns the axes."""

from margent.plot.search import search_map
from margent.plot.theory import boundary, margin_distribution, risk_curve

__all__ = ["boundary", "margin_distribution", "risk_curve", "search_map"]
