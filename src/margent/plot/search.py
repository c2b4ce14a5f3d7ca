"""The map of a search."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from margent.plot.style import INK, axes


def search_map(search: Any, *, ax: Axes | None = None) -> Axes:
    """A heat map of a fitted `SVCCV` or `SVRCV`: C against gamma, at the best epsilon of each cell.

    Cells that were dropped early are dotted, and show their mean over the folds that they got.
    """
    results, ax = search.cv_results_, axes(ax)
    folds = np.ma.masked_invalid([results[f"split{fold}_test_score"] for fold in range(search.n_splits_)])
    cells = [(own["C"], own.get("gamma", "")) for own in results["params"]]
    Cs, gammas = (
        sorted(set(values), key=lambda value: (isinstance(value, str), value)) for values in zip(*cells, strict=True)
    )
    grid, is_dropped = np.full((len(Cs), len(gammas)), np.nan), np.zeros((len(Cs), len(gammas)), bool)
    means, is_whole = folds.mean(axis=0).filled(np.nan), np.isfinite(results["mean_test_score"])
    for index in np.lexsort((np.nan_to_num(means, nan=-np.inf), is_whole)):
        place = Cs.index(cells[index][0]), gammas.index(cells[index][1])
        grid[place], is_dropped[place] = means[index], not is_whole[index]
    lowest = np.quantile(grid[np.isfinite(grid)], 0.2) if np.isfinite(grid).any() else None  # detail near the top
    image = ax.imshow(grid, origin="lower", aspect="auto", cmap="viridis", vmin=lowest)
    criterion = getattr(search, "criterion", "cv")
    name = search.scoring if isinstance(search.scoring, str) else "score"
    ax.figure.colorbar(
        image, ax=ax, extend="min", label=f"cross-validated {name}" if criterion == "cv" else f"minus {criterion}"
    )
    if is_dropped.any():
        ax.plot(
            *is_dropped.nonzero()[::-1], ".", color="white", markeredgecolor=INK, markersize=9, label="dropped early"
        )
    C, gamma = cells[search.best_index_]
    ax.plot(gammas.index(gamma), Cs.index(C), "*", color="white", markeredgecolor=INK, markersize=16, label="best")
    ax.set_xticks(
        range(len(gammas)), [value if isinstance(value, str) else f"{value:.3g}" for value in gammas], rotation=45
    )
    ax.set_yticks(range(len(Cs)), [f"{value:.5g}" for value in Cs])
    ax.set(xlabel="" if gammas == [""] else "gamma", ylabel="C")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax
