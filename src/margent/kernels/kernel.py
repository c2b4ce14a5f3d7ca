"""The kernel functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

KernelFunction = Callable[[Any, Any], Any]  # two collections of rows to the matrix between them
KERNEL_NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed")


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters.

    ============  ==============================
    linear        x.z
    poly          (gamma x.z + coef0) ** degree
    rbf           exp(-gamma |x - z|_2 ** 2)
    laplacian     exp(-gamma |x - z|_1)
    sigmoid       tanh(gamma x.z + coef0)
    precomputed   x[index of z]
    ============  ==============================
    """

    function: str | KernelFunction
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def is_radial(self) -> bool:
        """Whether it depends on x - z alone."""
        return self.function in ("rbf", "laplacian")

    @property
    def has_coordinates(self) -> bool:
        """Whether rows are points in space, and not opaque objects or kernel values."""
        return isinstance(self.function, str) and self.function != "precomputed"

    def of_products(self, products: NDArray) -> NDArray:
        """The values of a dot-product kernel, from x.z."""
        if self.function == "linear":
            return products
        with np.errstate(over="ignore"):
            inner = self.gamma * products + self.coef0
            return inner**self.degree if self.function == "poly" else np.tanh(inner)

    def overflow(self) -> ValueError:
        name = self.function if isinstance(self.function, str) else "callable"
        remedy = "Scale the features" + (", or lower gamma or degree." if name == "poly" else ".")
        return ValueError(f"The {name} kernel overflows on this data: its values are not finite in float64. {remedy}")
