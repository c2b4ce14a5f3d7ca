"""A stand-in for random numbers that needs no seed."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def irregular(numbers: NDArray[np.integer]) -> NDArray[np.float64]:
    """A fraction for each number. Those of any run of numbers are spread evenly over [0, 1)."""
    multiples = numbers * _GOLDEN_RATIO
    return multiples - np.floor(multiples)
