"""How well each of SVCCV's criteria chooses: test accuracy and seconds, on up to 4,000 training rows.

python benchmarks/criteria.py DATA
"""

import sys
import time
from pathlib import Path

import numpy as np
from datasets import CASES, load

from margent import SVCCV

CRITERIA = ("cv", "span", "radius_margin", "vc")

if __name__ == "__main__":
    print("| Set | " + " | ".join(f"`{name}`" for name in CRITERIA) + " |\n|---|" + "--:|" * len(CRITERIA))
    for name in ("svmguide1", "satimage", "magic", "a9a", "ijcnn1", "letter"):
        X, y, X_test, y_test = load(Path(sys.argv[1]), CASES[name])
        rows, cells = np.random.default_rng(0).permutation(len(y))[:4000], []
        for criterion in CRITERIA:
            SVCCV([1], [1], criterion=criterion).fit(X[rows[:1000]], y[rows[:1000]])  # loads the compiled code
            start = time.perf_counter()
            search = SVCCV(criterion=criterion).fit(X[rows], y[rows])
            seconds = time.perf_counter() - start
            cells.append(f"{search.score(X_test, y_test):.1%} in {seconds:.2f} s")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
