"""The geometry of a hyperplane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from margent.kernels.gram import Floats


class Hyperplane:
    """The points x with w.x + b = 0.

    Parameters
    ----------
    w : array-like of shape (n_features,)
        The normal, which points to the positive side.
    b : float
    classes : pair, optional
        The labels of the negative and the positive side. By default they are -1 (or 0) and 1.
    """

    def __init__(self, w: ArrayLike, b: float, classes: Sequence[Any] | None = None) -> None:
        self.w = np.atleast_1d(np.squeeze(np.array(w, float)))
        self.b = np.asarray(b, float).item()
        self.classes = classes
        if self.w.ndim != 1 or not np.isfinite(self.w).all() or not np.isfinite(self.b):
            raise ValueError("A hyperplane needs one finite vector w and a finite b.")
        if not self.w.any():
            raise ValueError("w is zero, which defines no hyperplane.")
        self.w.flags.writeable = False

    def __repr__(self) -> str:
        return f"Hyperplane(w={np.array2string(self.w, precision=6, separator=', ', threshold=12)}, b={self.b:.6g})"

    @property
    def norm(self) -> float:
        """|w|."""
        return float(np.hypot.reduce(self.w, initial=0))

    def distance(self, X: Any) -> Floats:
        """From each row to the hyperplane, unsigned."""
        return abs(self._values(self._rows(X))) / self.norm

    def project(self, X: Any) -> Floats:
        """Each row's nearest point on the hyperplane."""
        X = self._rows(X)
        return (X.toarray() if sp.issparse(X) else X) - np.outer(self._values(X) / self.norm, self.w / self.norm)

    def functional_margin(self, X: Any, y: ArrayLike) -> Floats:
        """y (w.x + b) for each row: negative on the wrong side."""
        values = self._values(self._rows(X))
        return self._signs(y, values.size) * values

    def geometric_margin(self, X: Any, y: ArrayLike) -> Floats:
        """Each row's distance, negative on the wrong side."""
        return self.functional_margin(X, y) / self.norm

    def canonical(self, X: Any, y: ArrayLike) -> "Hyperplane":
        """The same hyperplane, scaled so that the least functional margin is 1."""
        margins = self.functional_margin(X, y)
        if margins.min() <= 0:
            raise ValueError(
                f"The hyperplane does not separate the rows, so it has no canonical form: row {margins.argmin()} has a "
                f"functional margin of {margins.min():.6g}."
            )
        return Hyperplane(self.w / margins.min(), self.b / margins.min(), self.classes)

    def _rows(self, X: Any) -> Any:
        X = sp.csr_array(X, dtype=float) if sp.issparse(X) else np.atleast_2d(np.asarray(X, float))
        if X.ndim != 2 or X.shape[1] != self.w.size or not X.shape[0]:
            raise ValueError(f"X has shape {X.shape}, but the hyperplane needs rows of {self.w.size} features.")
        if not np.isfinite(X.data if sp.issparse(X) else X).all():
            raise ValueError("X contains NaN or infinity.")
        return X

    def _values(self, X: Any) -> Floats:
        return X @ self.w + self.b

    def _signs(self, y: ArrayLike, count: int) -> Floats:
        y = np.ravel(y)
        if y.size != count:
            raise ValueError(f"X has {count} rows, but y has {y.size} labels.")
        for negative, positive in ([] if self.classes is None else [self.classes]) + [(-1, 1), (0, 1)]:
            if ((y == negative) | (y == positive)).all():
                return np.where(y == positive, 1.0, -1.0)
        expected = "-1 and 1" if self.classes is None else "{!r} and {!r}".format(*self.classes)
        raise ValueError(f"y must hold the labels of the two sides, {expected}.")
