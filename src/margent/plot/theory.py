"""The boundary in two dimensions, the distribution of margins, and risk against capacity."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike, NDArray

from margent.estimators.analysis import margins
from margent.plot.style import COLOURS, INK, axes, literal
from margent.theory.margins import Margins
from margent.theory.structure import Structure

_GRID = 300


def boundary(
    model: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """A classifier of two features with its training rows and support vectors.

    Two classes also get their margins, and a line from each row that has slack to the margin it falls short of.
    """
    points, labels = X.toarray() if sp.issparse(X) else np.asarray(X, float), np.ravel(y)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"A boundary can be drawn for two features; X has shape {points.shape}.")
    found, ax = margins(model, X, y, sample_weight), axes(ax)
    pad = 0.15 * np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1)
    grid = np.stack(np.meshgrid(*np.linspace(points.min(axis=0) - pad, points.max(axis=0) + pad, _GRID).T), axis=-1)
    colours = [COLOURS[number % len(COLOURS)] for number in range(len(model.classes_))]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if isinstance(found, Margins):
            _draw_margins(ax, grid, model.decision_function(grid.reshape(-1, 2)).reshape(_GRID, _GRID), points, found)
        else:
            regions = model.classes_.searchsorted(model.predict(grid.reshape(-1, 2))).reshape(_GRID, _GRID)
            ax.pcolormesh(
                *grid.transpose(2, 0, 1),
                regions,
                cmap=ListedColormap(colours),
                vmin=0,
                vmax=len(colours) - 1,
                alpha=0.15,
            )
    size = float(np.clip(4000 / len(points), 4, 36))
    for number, (label, colour) in enumerate(zip(model.classes_, colours, strict=True)):
        xs, ys = points[labels == label].T
        ax.scatter(xs, ys, s=size, c=colour, marker="os^vDP"[number % 6], label=literal(label), zorder=3)
    support = np.unique(np.concatenate([own.rows[own.alpha > 0] for own in _all(found)]))
    xs, ys = points[support].T
    ax.scatter(xs, ys, s=4 * size, facecolors="none", edgecolors=INK, linewidths=0.7, label="support vector")
    names = getattr(model, "feature_names_in_", ("feature 1", "feature 2"))
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]), aspect="equal" if 0.3 < pad[0] / pad[1] < 3 else "auto")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _all(found: Margins | Mapping[Any, Margins]) -> list[Margins]:
    return [found] if isinstance(found, Margins) else list(found.values())


def _draw_margins(ax: Axes, grid: NDArray, scores: NDArray, points: NDArray, found: Margins) -> None:
    xs, ys = grid.transpose(2, 0, 1)
    ax.contourf(xs, ys, scores.clip(-2, 2), [-3, -1, 1, 3], colors=[COLOURS[0], "white", COLOURS[1]], alpha=0.1)
    lines = ax.contour(xs, ys, scores, [-1, 0, 1], colors=INK, linestyles=["--", "-", "--"], linewidths=[0.8, 1.5, 0.8])
    ax.plot([], [], "-", color=INK, label="boundary")
    ax.plot([], [], "--", color=INK, linewidth=0.8, label="margin")
    slacks = []
    for row in np.flatnonzero((found.alpha > 0) & np.isin(found.role, ("inside", "misclassified"))):
        margin = np.asarray(lines.get_paths()[found.y[row] + 1].vertices)
        if len(margin):
            slacks.append([points[row], margin[((margin - points[row]) ** 2).sum(axis=1).argmin()]])
    if slacks:
        ax.add_collection(LineCollection(slacks, colors=COLOURS[6], linewidths=0.9, label="slack"))


def margin_distribution(found: Margins | Mapping[Any, Margins], *, ax: Axes | None = None) -> Axes:
    """A histogram of the functional margins in a result of `margent.margins`, stacked by role."""
    ax, everything = axes(ax), _all(found)
    values, roles = (np.concatenate([getattr(own, name) for own in everything]) for name in ("functional", "role"))
    low, high = min(values.min(), -0.2), max(np.quantile(values, 0.99), 1.5)
    width = 2.0 ** np.ceil(np.log2((high - low) / 60))
    edges = 1 + width * (np.arange(np.floor((low - 1) / width), np.ceil((high - 1) / width) + 2) - 0.5)
    colours = {"misclassified": COLOURS[1], "inside": COLOURS[4], "on the margin": INK, "outside": COLOURS[0]}
    groups = [values[roles == role].clip(low, high) for role in colours]
    labels = [f"{role} ({len(group):,})" for role, group in zip(colours, groups, strict=True)]
    ax.hist(groups, edges.tolist(), stacked=True, color=list(colours.values()), label=labels)
    for level, style in ((0, "-"), (1, "--")):
        ax.axvline(level, color=INK, linestyle=style, linewidth=0.8)
    ax.set(xlabel="functional margin, y f(x)", ylabel="rows" if len(everything) == 1 else "rows, over all machines")
    ax.legend(framealpha=1, edgecolor="none")
    return ax


def risk_curve(found: Structure, *, ax: Axes | None = None) -> Axes:
    """The bound and its two parts along a result of `margent.structure`."""
    if not isinstance(found, Structure):
        raise TypeError(
            "risk_curve draws one machine's structure. Of a multiclass result, pass result[class, against]."
        )
    ax, capacity = axes(ax), found.squared_norm
    for name, colour in (("empirical_risk", COLOURS[0]), ("confidence_term", COLOURS[1]), ("risk_bound", INK)):
        ax.plot(capacity, getattr(found, name), marker=".", color=colour, label=name.replace("_", " "))
    best = f"best: C = {found.best_C:.3g}, VC dimension {found.vc_dimension[found.best]}"
    ax.plot(capacity[found.best], found.risk_bound[found.best], "*", markersize=14, color=COLOURS[2], label=best)
    ax.axhline(1, color=COLOURS[6], linestyle=":", label="vacuous above")
    ax.set(xscale="log", xlabel="capacity, $|w|^2$", ylabel="risk", ylim=(0, None))
    ax.legend(frameon=False)
    return ax
