"""What the user asks of `margent fit`, and the estimators that stand for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from margent.estimators.classifiers import SVC
from margent.estimators.novelty import OneClassSVM
from margent.estimators.parameters import COMMON
from margent.estimators.regressors import SVR
from margent.estimators.search import SVCCV, SVRCV
from margent.formats.table_model import TASKS
from margent.formats.words import listed
from margent.kernels.device import require_device
from margent.workflows.targets import class_weights

_KERNELS = ("rbf", "linear", "poly", "laplacian", "sigmoid")
_TASKS_OF_OPTIONS = {
    "hard_margin": ["classification"],
    "probability": ["classification"],
    "class_weight": ["classification"],
    "epsilon": ["regression"],
    "C": ["classification", "regression"],
}


@dataclass(frozen=True)
class Settings:
    """How to fit. C, gamma and epsilon are tuned unless given; `epsilon` is in the target's own units."""

    task: str | None = None
    kernel: str = "rbf"
    C: float | None = None
    gamma: float | None = None
    epsilon: float | None = None
    degree: int = 3
    nu: float = 0.05
    hard_margin: bool = False
    probability: bool = False
    class_weight: str | dict[str, float] | None = None
    max_time: float | None = None
    seed: int = 0
    verbose: bool = False
    device: str = "cpu"

    def check(self, task: str) -> None:
        if task not in TASKS or self.kernel not in _KERNELS:
            raise ValueError(f"The task must be one of {listed(TASKS)}, and the kernel one of {listed(_KERNELS)}.")
        if self.hard_margin and self.C is not None:
            raise ValueError("A hard margin has no C. Give one or the other.")
        COMMON["device"].check(self.device, "device", "fit")
        require_device(self.device)
        for name, tasks in _TASKS_OF_OPTIONS.items():
            value = getattr(self, name)
            if value is not None and value is not False and task not in tasks:
                raise ValueError(f"{name.replace('_', ' ')} applies to {' and '.join(tasks)}, but the task is {task}.")

    @property
    def is_tuned(self) -> bool:
        has_C, has_gamma = self.hard_margin or self.C is not None, self.gamma is not None or self.kernel == "linear"
        return self.task != "novelty" and not (has_C and has_gamma)

    def search(self, classes: NDArray[np.str_], target_scale: float) -> SVCCV | SVRCV:
        search = SVCCV() if self.task == "classification" else SVRCV()
        fixed = {f"{name}s": [value] for name, value in self._given(target_scale).items()}
        return search.set_params(**self._shared(classes), **fixed, max_time=self.max_time, random_state=self.seed)

    def estimator(self, classes: NDArray[np.str_], target_scale: float, tuned: dict[str, Any]) -> Any:
        parameters: dict[str, Any] = self._shared(classes) | tuned | self._given(target_scale)
        parameters["max_time"] = None if self.is_tuned else self.max_time
        if self.task == "classification":
            return SVC(probability=self.probability, **parameters)
        return SVR(**parameters) if self.task == "regression" else OneClassSVM(nu=self.nu, **parameters)

    def _shared(self, classes: NDArray[np.str_]) -> dict[str, Any]:
        shared: dict[str, Any] = {name: getattr(self, name) for name in ("kernel", "degree", "verbose", "device")}
        shared["coef0"] = 1.0 if self.kernel == "poly" else 0.0
        if self.task == "classification":
            shared["class_weight"] = class_weights(self.class_weight, classes)
        return shared

    def _given(self, target_scale: float) -> dict[str, float]:
        epsilon = None if self.epsilon is None else self.epsilon / target_scale
        given = {"C": np.inf if self.hard_margin else self.C, "gamma": self.gamma, "epsilon": epsilon}
        return {name: value for name, value in given.items() if value is not None}
