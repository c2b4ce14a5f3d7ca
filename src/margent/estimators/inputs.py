"""Check what users pass, and bring it into the one form that the layers below accept.

Clean input takes short cuts, since scikit-learn's checks take longer than a small fit.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from margent.kernels.device import on_host
from margent.kernels.gram import Floats, Indices
from margent.kernels.layout import Matrix, row_ranges
from margent.runtime.threads import each

_MOST_ROWS = 2**30
_LARGEST = 1e100


def checked_matrix(estimator: BaseEstimator, X: Any, reset: bool, threads: int) -> Matrix:
    """X as a finite float64 matrix. With `reset` the estimator learns its columns; otherwise they must match."""
    X = on_host(X)
    is_array = type(X) in (np.ndarray, sp.csr_array, sp.csr_matrix)
    is_plain = is_array and X.ndim == 2 and X.size and X.dtype.kind in "fiub"
    if is_plain and not hasattr(estimator, "feature_names_in_") and (reset or X.shape[1] == estimator.n_features_in_):
        X = _canonical(X) if sp.issparse(X) else np.ascontiguousarray(X, np.float64)
        if sp.issparse(X) or (X.flags.aligned and _is_finite(X, threads)):
            if reset:
                estimator.n_features_in_ = X.shape[1]
            return X
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=np.float64, order="C")
    return _canonical(X) if sp.issparse(X) else np.require(X, requirements=["C", "A", "E"])


def _is_finite(X: Floats, threads: int) -> bool:
    return all(each(lambda span: np.isfinite(X[slice(*span)]).all(), row_ranges(*X.shape), threads))


def _canonical(X: Any) -> sp.csr_array:
    X = sp.csr_array((X.data.astype(np.float64), X.indices.copy(), X.indptr.copy()), shape=X.shape)
    X.check_format(full_check=True)  # the compiled code trusts the indices
    X.sum_duplicates()
    X.eliminate_zeros()
    if not np.isfinite(X.data).all():
        assert_all_finite(X.data, input_name="X")
    return X


def checked_column(estimator: BaseEstimator, y: Any, rows: int) -> NDArray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    y = on_host(y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiubU"):
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(y)}.")
    if rows > _MOST_ROWS:
        raise ValueError(f"X has {rows:,} rows; the most that margent accepts is {_MOST_ROWS:,}.")
    return y


def checked_targets(estimator: BaseEstimator, y: Any, rows: int) -> Floats:
    targets = checked_column(estimator, y, rows).astype(np.float64)
    if not np.isfinite(targets).all():
        assert_all_finite(targets, input_name="y")
    if abs(targets).max() > _LARGEST:
        raise ValueError(f"y holds {abs(targets).max():g}; targets may be at most {_LARGEST:g} in size.")
    return targets


def checked_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    """A fresh array of weights. A negative one counts as zero, as in scikit-learn."""
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(on_host(sample_weight), dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if weights.max() > _LARGEST:
        raise ValueError(f"sample_weight holds {weights.max():g}; weights may be at most {_LARGEST:g}.")
    return np.maximum(weights, 0)


class Labels(NamedTuple):
    """The classes that have weight, and each row's number among them (-1 where its class has none)."""

    classes: NDArray
    numbers: Indices
    class_weights: Floats
    row_weights: Floats  # the sample weight times the class's

    @classmethod
    def of(cls, y: NDArray, weights: Floats, class_weight: dict | str | None) -> "Labels":
        classes, numbers = _classes(y)
        totals = np.bincount(numbers, weights)
        if class_weight == "balanced":
            factors = np.divide(totals.sum() / np.count_nonzero(totals), totals, out=0 * totals, where=totals > 0)
        else:
            factors = _class_weights(class_weight, classes) if class_weight else np.ones(classes.size)
        is_kept = totals * factors > 0
        if np.count_nonzero(is_kept) < 2:
            if classes.size < 2:
                raise ValueError(f"The number of classes has to be greater than one; got {classes.size} class.")
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
        renumbered = np.where(is_kept, is_kept.cumsum() - 1, -1)
        return cls(classes[is_kept], renumbered[numbers], factors[is_kept], weights * factors[numbers])


def fingerprint(X: Matrix | None, labels: Labels) -> list[tuple[float, float, float]]:
    """Enough of X, of the labels and of the weights to notice others later: a count, a checksum, and its scale."""
    count = labels.numbers.size
    if X is None:
        rows = np.zeros(count)
    elif sp.issparse(X):
        rows = sp.csr_array(
            (X.data * _irregular(X.indices), np.zeros(X.nnz, X.indptr.dtype), X.indptr), shape=(count, 1)
        ) @ np.ones(1)
    else:
        rows = np.einsum("ij,j->i", X, _irregular(np.arange(X.shape[1])))
    marks = _irregular(np.arange(count))
    return [
        (count, float(np.einsum("i,i", marks, own)), float(abs(own).sum()))
        for own in (rows, labels.numbers, labels.row_weights)
    ]


def _irregular(numbers: NDArray) -> Floats:
    spread = (numbers + 1) * 0.6180339887498949
    return spread - np.floor(spread)


def _classes(y: NDArray) -> tuple[NDArray, Indices]:
    if y.dtype.kind == "O":
        return _classes_of_objects(y)
    if y.dtype.kind not in "iubUSMm" and not (
        y.dtype.kind == "f" and np.isfinite(y).all() and (y == np.floor(y)).all()
    ):
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    classes = np.unique(y)
    return classes, classes.searchsorted(y)


def _classes_of_objects(y: NDArray) -> tuple[NDArray, Indices]:
    labels = y.tolist()
    distinct = set(labels)
    if any(label is None or not isinstance(label == label, bool | np.bool_) or label != label for label in distinct):
        raise ValueError("y contains a missing label (None or NaN).")
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError("y mixes text and numbers; give all labels one type.")
    classes = np.fromiter(sorted(distinct), object)
    if not isinstance(classes[0], str):
        check_classification_targets(classes)
    number_of = {label: number for number, label in enumerate(classes)}
    return classes, np.fromiter(map(number_of.__getitem__, labels), np.intp)


def _class_weights(class_weight: dict | str, classes: NDArray) -> Floats:
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers from 0 up. Got {class_weight!r} instead.")
    return factors
