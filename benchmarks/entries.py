"""Where a kernel fit's time goes: the entries that it computes, and the time that each takes.

python benchmarks/entries.py DATA kernel large

The least that a solution needs is each machine's rows against its support vectors, with a pair that several
machines share counted once. The machine's limit is a float32 matrix product of the rows' non-zero width, on all cores.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from datasets import CASES, load
from race import best_time

import margent
from margent.kernels.layout import Layout
from margent.kernels.tiles import Scratch

KERNEL_FUNCTION = 8  # multiply-adds that take as long as the exponential and the weighted sum


def entries_computed(fit):
    """A float64 entry counts twice."""
    scratches, make = [], Scratch.for_panels
    Scratch.for_panels = lambda *args: scratches.append(make(*args)) or scratches[-1]
    try:
        fit()
    finally:
        Scratch.for_panels = make
    return sum(int(own.entries[0]) * own.values.itemsize // 4 for own in scratches)


def entries_needed(model, y):
    sizes, coefs = np.unique(y, return_counts=True)[1], model._model.coefficients
    pairs = np.array(list(combinations(range(sizes.size), 2)))
    meets = np.zeros((model.support_.size, sizes.size), bool)
    meets[coefs.rows[:, None], pairs[coefs.machines]] = True
    return int((meets @ sizes).sum())


if __name__ == "__main__":
    square = np.ones((3000, 3000), np.float32)
    multiply_add = best_time(lambda: square @ square) / 3000**3
    print("| Case | Needed, millions | Computed | Time per entry, ns | Limit, ns |\n|---|--:|--:|--:|--:|")
    for name, case in CASES.items():
        if case["model"] == "SVC" and (name in sys.argv or case["suite"] in sys.argv):
            X, y, *_ = load(Path(sys.argv[1]), case)
            X, model = X.astype(float), margent.SVC(**case["params"])
            computed = entries_computed(lambda X=X, y=y, model=model: model.fit(X, y))
            seconds, needed = best_time(lambda X=X, y=y, model=model: model.fit(X, y)), entries_needed(model, y)
            layout = Layout.choose(X, np.arange(y.size), centred=True)
            limit = multiply_add * (layout.entries_per_row + KERNEL_FUNCTION)
            figures = (
                f"{needed / 1e6:,.0f} | {computed / needed:.1f}x | {seconds / computed * 1e9:.2f} | {limit * 1e9:.2f}"
            )
            print(f"| {name} | {figures} |", flush=True)
