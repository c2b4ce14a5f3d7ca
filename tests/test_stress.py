"""A quick slice of the stress run. `python tests/test_stress.py 0 5000` runs any range of seeds."""

import sys
import time
import traceback
from collections import Counter

import pytest
from problems import check


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_random_problems(first):
    outcomes = Counter(check(seed) for seed in range(first, first + 20))
    assert outcomes["solved"] >= 12


@pytest.mark.parametrize("seed", [251, 271, 318, 835, 875, 1168, 1625, 1802, 3090, 3225, 3579, 3819, 3841, 4178])
def test_problems_that_are_hard_to_certify(seed):
    assert check(seed) == "solved"


if __name__ == "__main__":
    outcomes, slowest = Counter(), (0.0, 0)
    for seed in range(*map(int, sys.argv[1:])):
        start = time.perf_counter()
        try:
            outcome = check(seed, max_time=20)
        except Exception as error:
            outcome = "failed"
            print(seed, repr(error)[:100], traceback.extract_tb(error.__traceback__)[-1].line[:100], flush=True)
        outcomes[outcome] += 1
        slowest = max(slowest, (time.perf_counter() - start, seed))
        if outcome in ("late", "warned"):
            print(seed, outcome, flush=True)
    print(dict(outcomes), "slowest: {:.1f} s, seed {}".format(*slowest))
