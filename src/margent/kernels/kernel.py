"""The kernel functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

KernelFunction = Callable[[Any, Any], Any]  # two collections of rows to the matrix between them
KERNEL_NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed")

PARAMETERS = {  # that matter to each kernel, in the order of LIBSVM's files
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}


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

    @property
    def is_definite(self) -> bool:
        """As far as its name tells."""
        return not (self.function == "sigmoid" or (self.function == "poly" and self.coef0 < 0 and self.degree > 1))

    def require_feature_space(self, purpose: str) -> None:
        """Refuse a named kernel that is not positive semi-definite."""
        if not self.is_definite:
            name = "sigmoid kernel" if self.function == "sigmoid" else "poly kernel with coef0 < 0"
            raise indefinite(name, purpose)

    def dimension(self, features: int) -> float:
        """Of the feature space; infinite where it is, or is not known."""
        if self.function == "poly":
            return math.comb(features + self.degree - (self.coef0 == 0), self.degree)
        return features if self.function == "linear" else math.inf

    def of_products(self, products: NDArray) -> NDArray:
        """The values of a dot-product kernel, from x.z."""
        if self.function == "linear":
            return products
        with np.errstate(over="ignore"):
            inner = self.gamma * products + self.coef0
            return inner**self.degree if self.function == "poly" else np.tanh(inner)

    def overflow(self) -> ValueError:
        name = self.function if isinstance(self.function, str) else "callable"
        if name == "sigmoid":  # its values are bounded, but it is indefinite
            return ValueError(
                "With the sigmoid kernel the objective has no bound, or the rows' products overflow. "
                "Use loss='hinge' or a lower C, or scale the features."
            )
        remedy = "Scale the features" + (", or lower gamma or degree." if name == "poly" else ".")
        return ValueError(f"The {name} kernel overflows on this data: its values are not finite in float64. {remedy}")


def indefinite(name: str, purpose: str) -> ValueError:
    return ValueError(f"The {name} is indefinite: it has no feature space, and so no {purpose}.")
