"""`predict_proba`, for classifiers that were fitted with `probability=True`."""

from abc import ABCMeta, abstractmethod
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from margent.estimators.lazy import lazy_on_dask
from margent.kernels.gram import Floats


def _asks_for_probabilities(estimator: "ProbabilityMixin") -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class ProbabilityMixin(metaclass=ABCMeta):
    probability: bool

    @abstractmethod
    def _probabilities(self, X: Any) -> Floats | None:
        """None if the model has no sigmoids."""

    @available_if(_asks_for_probabilities)
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, of shape (n_samples, n_classes). `predict` gives the likeliest."""
        probabilities = self._probabilities(X)
        if probabilities is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return probabilities

    @available_if(_asks_for_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
