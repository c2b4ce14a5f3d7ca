"""What each parameter may be."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from margent.kernels.kernel import KERNEL_NAMES


class Allowed(NamedTuple):
    wording: str
    test: Callable[[Any], bool]

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(f"{self.wording}, or {other.wording}", lambda value: self.test(value) or other.test(value))

    def check(self, value: Any, name: str, owner: str) -> None:
        if not self.test(value):
            raise ValueError(f"The {name!r} parameter of {owner} must be {self.wording}. Got {value!r} instead.")


def number(wording: str, test: Callable[[Any], bool]) -> Allowed:
    return Allowed(wording, lambda value: isinstance(value, (float, int, Real)) and test(value))


def integer(wording: str, test: Callable[[Any], bool]) -> Allowed:
    return Allowed(wording, lambda value: isinstance(value, (int, Integral)) and test(value))


def one_of(*names: str) -> Allowed:
    wording = f"one of {', '.join(map(repr, names))}" if len(names) > 1 else repr(names[0])
    return Allowed(wording, lambda value: isinstance(value, str) and value in names)


NONE = Allowed("None", lambda value: value is None)
FLAG = Allowed("True or False", lambda value: isinstance(value, (bool, np.bool_)))
POSITIVE = number("a finite number above 0", lambda value: 0 < value < math.inf)
POSITIVE_OR_INFINITE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a finite number from 0 up", lambda value: 0 <= value < math.inf)
COUNT = integer("an integer from 0 up", lambda value: value >= 0)

COMMON: dict[str, Allowed] = {
    "C": POSITIVE,
    "break_ties": FLAG,
    "cache_size": POSITIVE,
    "class_weight": Allowed("a dict", lambda value: isinstance(value, dict)) | one_of("balanced") | NONE,
    "coef0": number("a finite number", math.isfinite),
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": integer("an integer from 0 up", lambda value: 0 <= value < 2**31),
    "device": one_of("cpu", "cuda"),
    "dual": FLAG | one_of("auto"),
    "epsilon": NOT_NEGATIVE,
    "fit_intercept": FLAG,
    "gamma": NOT_NEGATIVE | one_of("scale", "auto"),
    "intercept_scaling": POSITIVE | NONE,
    "kernel": one_of(*KERNEL_NAMES) | Allowed("a function", callable),
    "max_iter": COUNT | integer("-1 for no limit", lambda value: value == -1),
    "max_time": number("seconds above 0", lambda value: value > 0) | NONE,
    "multi_class": one_of("ovo", "ovr"),
    "n_jobs": integer("an integer other than 0", lambda value: value != 0) | NONE,
    "nu": number("a number above 0 and at most 1", lambda value: 0 < value <= 1),
    "penalty": one_of("l2", "l1"),
    "probability": FLAG,
    "random_state": NONE | COUNT | Allowed("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
    "shrinking": FLAG,
    "tol": POSITIVE,
    "verbose": FLAG | COUNT,
    "warm_start": FLAG,
}


def check_parameters(estimator: object, rules: Mapping[str, Allowed]) -> None:
    for name, value in vars(estimator).items():
        if name in rules and not rules[name].test(value):
            rules[name].check(value, name, type(estimator).__name__)
