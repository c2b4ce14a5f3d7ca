"""What all estimators share."""

import math
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from margent.estimators.parameters import COMMON, Allowed, check_parameters
from margent.estimators.progress import progress_bar
from margent.kernels.device import require_device
from margent.machines.certificate import Certificate
from margent.runtime.threads import thread_count
from margent.solver.control import UNLIMITED, Control
from margent.solver.problem import NO_MARGIN, OUT_OF_STEPS, OUT_OF_TIME
from margent.theory.hyperplane import Hyperplane

_WIDE_ROW = 256


class Estimator(BaseEstimator):
    tol: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool
    certificate_: Certificate
    _rules: ClassVar[Mapping[str, Allowed]] = COMMON

    def _keep_parameters(self, given: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, as scikit-learn asks."""
        self.__dict__.update((name, value) for name, value in given.items() if name not in ("self", "__class__"))

    @contextmanager
    def _fitting(self) -> Iterator[Control]:
        """The frame of every `fit`. One that fails or is interrupted leaves the estimator as it was."""
        check_parameters(self, self._rules)
        before = vars(self).copy()
        control = Control(
            threads=thread_count(self.n_jobs),
            most_steps=UNLIMITED if self.max_iter == -1 else min(int(self.max_iter), UNLIMITED),
            deadline=time.monotonic() + (self.max_time or math.inf),
            device_name=vars(self).get("device", "cpu"),
        )
        require_device(control.device_name)
        try:
            with progress_bar(f"Fitting {type(self).__name__}", bool(self.verbose)) as control.on_progress:
                yield control
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _warn_unless_converged(self, statuses: NDArray) -> None:
        if self.certificate_.converged:
            return
        if NO_MARGIN in statuses:
            message = (
                f"nu={self.get_params()['nu']:g} leaves no margin in {np.count_nonzero(statuses == NO_MARGIN)} of "
                f"{statuses.size} machines, which then give a constant answer: their classes overlap by more than "
                "that share of the rows, as far as this kernel can tell. Raise nu."
            )
            warn(message)
            return
        if OUT_OF_TIME in statuses:
            cause, remedy = f"Solver terminated early (max_time={self.max_time})", "Allow more time"
        elif OUT_OF_STEPS in statuses:
            cause, remedy = f"Solver terminated early (max_iter={self.max_iter})", "Allow more iterations"
        else:
            cause, remedy = "Solver stopped at the limit of float64's precision on this problem", "Lower C, raise tol"
        found = f"the KKT violation is {self.certificate_.kkt_violation:.3g}, with tol={self.tol:g}"
        warn(f"{cause}: {found}. {remedy}, or scale the features.")

    @property
    def hyperplane_(self) -> Hyperplane | tuple[Hyperplane, ...]:
        """The hyperplane of a linear model; for several machines, one for each."""
        normals, classes = self.coef_, getattr(self, "classes_", None)
        normals = np.atleast_2d(normals.toarray() if sp.issparse(normals) else normals)
        if not normals.any(axis=1).all():
            raise AttributeError("hyperplane_ is not available: w is zero, which defines no hyperplane.")
        sides = classes.tolist() if classes is not None and len(normals) == 1 else None
        planes = tuple(
            Hyperplane(w, b, sides)
            for w, b in zip(normals, np.broadcast_to(self.intercept_, len(normals)), strict=True)
        )
        return planes[0] if len(planes) == 1 else planes

    def _threads_for(self, X: Any) -> int:
        """One narrow row is scored in less time than it takes to count the cores."""
        shape: tuple[int, ...] = getattr(X, "shape", ())
        return 1 if len(shape) == 2 and shape[0] == 1 and shape[1] < _WIDE_ROW else thread_count(self.n_jobs)

    def _require_fit(self) -> None:
        if "certificate_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")


def warn(message: str) -> None:
    """A ConvergenceWarning that points at the first frame outside the estimators."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = list(takewhile(lambda frame: frame.f_globals.get("__package__") == __package__, frames))
    warnings.warn(message, ConvergenceWarning, stacklevel=len(inside) + 1)


def as_configured(matrix: Any) -> Any:
    """A sparse matrix in the interface that scikit-learn is set to return."""
    wants_matrix = sp.issparse(matrix) and get_config().get("sparse_interface", "spmatrix") == "spmatrix"
    return sp.csr_matrix(matrix) if wants_matrix else matrix
