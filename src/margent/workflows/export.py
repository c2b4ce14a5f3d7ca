"""Hand a model to other software."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from margent.estimators.linear import LinearEstimator
from margent.formats.files import PathLike, check_outputs, is_path, writing
from margent.formats.libsvm_data import WIDTH
from margent.formats.libsvm_model import LibsvmModel
from margent.formats.libsvm_range import Ranges
from margent.formats.preprocessing import Columns, SparseColumns
from margent.formats.scene_model import SceneModel
from margent.formats.table_model import TableModel, plain_estimator
from margent.formats.words import listed
from margent.kernels.kernel import Kernel
from margent.machines.model import Model
from margent.machines.samples import Coefficients
from margent.workflows.models import opened

_SVM_TYPES = {
    "SVC": "c_svc",
    "LinearSVC": "c_svc",
    "NuSVC": "nu_svc",
    "OneClassSVM": "one_class",
    "SVR": "epsilon_svr",
    "LinearSVR": "epsilon_svr",
    "NuSVR": "nu_svr",
}


def export(model: Any, path: PathLike, format: str) -> list[Path]:
    """Write a model, or a model file's, as "onnx" or "libsvm". Returns the files written.

    ONNX includes a `TableModel`'s preprocessing. For LIBSVM, that goes to `path` + ".range", for `svm-scale -r`.
    """
    if format not in ("onnx", "libsvm"):
        raise ValueError(f"The format must be 'onnx' or 'libsvm'; got {format!r}.")
    inputs, model = [model] if is_path(model) else [], opened(model)
    if isinstance(model, SceneModel):
        raise ValueError(
            "A land-cover model cannot be exported: neither format can express its bands and neighbourhoods."
        )
    estimator, table = plain_estimator(model), model if isinstance(model, TableModel) else None
    estimator._require_fit()
    if callable(getattr(estimator, "kernel", None)):
        raise ValueError("A callable kernel is Python code, which no other format can express.")
    paths = [Path(path), Path(f"{path}.range")] if format == "libsvm" and table is not None else [Path(path)]
    check_outputs(paths, inputs)
    if format == "libsvm":
        converted, ranges = _to_libsvm(estimator, table), table and _ranges(table.columns)
        converted.write(path)
        if ranges:
            ranges.write(paths[1])
        return paths
    try:
        from margent.formats.onnx_graph import to_onnx
    except ImportError:
        raise ValueError("The ONNX export needs the onnx package: install margent with its `onnx` extra.") from None
    data = to_onnx(estimator, table).SerializeToString()
    with writing(path, "wb") as file:
        file.write(data)
    return paths


def _refuse(what: str) -> ValueError:
    return ValueError(f"LIBSVM's format cannot express {what}.")


def _ranges(columns: Columns | SparseColumns) -> Ranges:
    if isinstance(columns, SparseColumns):
        varies = np.isfinite(columns.scales)
        return Ranges((-1.0, 1.0), columns.indices[varies], -columns.scales[varies], columns.scales[varies])
    if columns.categories:
        raise _refuse(f"categories: {listed([own.name for own in columns.categories])}")
    means, scales = np.array([(own.mean, own.scale) for own in columns.numbers]).T
    return Ranges((-1.0, 1.0), 1 + np.arange(means.size), means - scales, means + scales)


def _to_libsvm(estimator: Any, table: TableModel | None) -> LibsvmModel:
    if type(estimator).__name__ not in _SVM_TYPES:
        raise _refuse(type(estimator).__name__)
    labels = _integers(estimator.classes_.tolist()) if hasattr(estimator, "classes_") else None
    if labels and len(labels) > 2 and not getattr(estimator, "_has_pairs", False):
        raise _refuse(f"multi_class={estimator.multi_class!r}, only one-vs-one")
    if isinstance(estimator, LinearEstimator):  # w itself serves as the one support vector
        w, one = sp.csr_array(estimator.coef_.reshape(1, -1)), np.zeros(1, np.intp)
        model = Model(
            Kernel("linear"),
            one,
            w,
            Coefficients(one, one, np.ones(1)),
            np.atleast_1d(estimator.intercept_),
            sigmoids=getattr(estimator, "_sigmoids", None),
        )
        classes = one
    else:
        model, classes = estimator._model, np.arange(estimator.n_support_.size).repeat(estimator.n_support_)
    if model.kernel.function == "laplacian":
        raise _refuse("the laplacian kernel")
    if estimator.n_features_in_ >= WIDTH // 16:
        raise _refuse(f"{estimator.n_features_in_:,} features")
    # With two classes ours is positive for the second, and LIBSVM's for the first.
    is_flipped = labels is not None and len(labels) == 2
    scale, shift = (-1.0, 0.0) if is_flipped else (table.target_scale, table.target_mean) if table else (1.0, 0.0)
    sigmoids = model.sigmoids * (1, -1) if is_flipped and model.sigmoids is not None else model.sigmoids
    coefs = model.coefficients._replace(values=scale * model.coefficients.values)
    model = replace(model, coefficients=coefs, intercepts=scale * model.intercepts + shift, sigmoids=sigmoids)
    columns = (
        table.columns.indices
        if table and isinstance(table.columns, SparseColumns)
        else 1 + np.arange(estimator.n_features_in_)
    )
    return LibsvmModel.of(_SVM_TYPES[type(estimator).__name__], model, columns, labels, classes)


def _integers(labels: list[Any]) -> list[int]:
    try:
        numbers = [float(label) for label in labels]
    except (TypeError, ValueError):
        numbers = [0.5]
    if not all(number.is_integer() and abs(number) < WIDTH for number in numbers):
        raise _refuse(f"labels that are not integers: {listed(labels)}")
    return list(map(int, numbers))
