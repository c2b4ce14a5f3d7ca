"""Check what users pass, and bring it into the one form that the layers below accept.

Clean input takes short cuts, since scikit-learn's checks take longer than a small fit.
"""

import sys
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
from margent.kernels.sparse_rows import is_canonical
from margent.runtime.draws import irregular
from margent.runtime.threads import each

_MOST_ROWS = 2**30
_LARGEST = 1e100
_PLAIN_TYPES = (np.ndarray, sp.csr_array, sp.csr_matrix)


def checked_matrix(estimator: BaseEstimator, X: Any, reset: bool, threads: int, must_be_finite: bool = True) -> Matrix:
    """X as a float64 matrix. With `reset` the estimator learns its columns; otherwise they must match."""
    X = on_host(X)
    values, names = _values_and_names(X)
    known_names = estimator.feature_names_in_.tolist() if "feature_names_in_" in vars(estimator) else None
    is_plain = type(values) in _PLAIN_TYPES and values.ndim == 2 and all(values.shape) and values.dtype.kind in "fiub"
    if is_plain and reset:
        estimator.n_features_in_ = values.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names is not None:
            estimator.feature_names_in_ = np.array(names, object)
    elif not (is_plain and values.shape[1] == estimator.n_features_in_ and names == known_names):
        values = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=np.float64, order="C")
    if sp.issparse(values):
        return _canonical(values)
    values = np.ascontiguousarray(values, np.float64)
    if must_be_finite:
        require_finite(values, threads)
    return values if values.flags.aligned else values.copy()


def _values_and_names(X: Any) -> tuple[Any, list[str] | None]:
    """Of a pandas DataFrame that has distinct names and plain numbers. Anything else stays as it is."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(X) is not pandas.DataFrame or hasattr(X, "sparse"):
        return X, None
    names = X.columns.tolist()
    if set(map(type, names)) != {str} or len(set(names)) < len(names):
        return X, None
    values = X.to_numpy()
    return (values, names) if values.dtype.kind in "fiub" else (X, None)


def require_finite(X: Matrix, threads: int) -> None:
    values = X.data[:, None] if sp.issparse(X) else X
    if not all(each(lambda span: np.isfinite(values[span]).all(), row_ranges(*values.shape), threads)):
        raise ValueError(
            "Input X contains NaN. Drop the rows that have missing values, or fill them in, as SimpleImputer does."
            if np.isnan(values).any()
            else "Input X contains infinity or a value too large for dtype('float64')."
        )


def _canonical(X: Any) -> sp.csr_array:
    if is_canonical(X):
        return X if type(X) is sp.csr_array else sp.csr_array(X)
    X = sp.csr_array((X.data.astype(np.float64), X.indices.copy(), X.indptr.copy()), shape=X.shape)
    X.check_format(full_check=True)  # the compiled code trusts the indices
    X.sum_duplicates()
    X.eliminate_zeros()
    require_finite(X, 1)
    return X


def checked_column(estimator: BaseEstimator, y: Any, rows: int) -> NDArray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    y = on_host(y)
    if type(y).__name__ == "Series" and isinstance(y.dtype, np.dtype):
        y = y.to_numpy()
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiubUO"):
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


def fingerprint(X: Matrix | None, labels: Labels, threads: int) -> list[tuple[float, float, float]]:
    """Enough of X, of the labels and of the weights to notice others later: a count, a checksum, and its scale."""
    count = labels.numbers.size
    rows = np.zeros(count)
    if X is not None and sp.issparse(X):
        is_filled = np.diff(X.indptr) > 0
        rows[is_filled] = np.add.reduceat(X.data * irregular(X.indices + 1), X.indptr[:-1][is_filled])
    elif X is not None:
        of_columns = irregular(np.arange(X.shape[1]) + 1)
        each(lambda span: np.einsum("ij,j->i", X[span], of_columns, out=rows[span]), row_ranges(*X.shape), threads)
    marks = irregular(np.arange(count) + 1)
    return [
        (count, float(np.einsum("i,i", marks, own)), float(abs(own).sum()))
        for own in (rows, labels.numbers, labels.row_weights)
    ]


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
