"""Save and load models. docs/files.md describes the format; a change to it needs a new version and a migration."""

from dataclasses import astuple
from operator import attrgetter
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.estimators.classifiers import SVC, KernelClassifier, NuSVC
from margent.estimators.kernel_base import KernelEstimator
from margent.estimators.linear import LinearSVC, LinearSVR
from margent.estimators.novelty import SVDD, NoveltyDetector, OneClassSVM
from margent.estimators.parameters import COMMON, check_parameters
from margent.estimators.regressors import SVR, NuSVR
from margent.estimators.search import SVCCV, SVRCV, SearchEstimator
from margent.formats.archive import read_archive, write_archive
from margent.formats.files import PathLike
from margent.formats.preprocessing import Category, Columns, Number, SparseColumns
from margent.formats.scene_model import SceneModel
from margent.formats.table_model import TableModel, task_of
from margent.kernels.kernel import KERNEL_NAMES, Kernel
from margent.machines.certificate import Certificate
from margent.machines.model import Model
from margent.machines.novelty import Boundary
from margent.machines.samples import Coefficients
from margent.solver.linear.problem import Loss

Node = dict[str, Any]

_ESTIMATORS = {
    cls.__name__: cls for cls in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVDD, LinearSVC, LinearSVR, SVCCV, SVRCV)
}
_MOST_DUAL_COEFS = 2**31
_CERTIFIED = attrgetter("converged", "kkt_violation", "primal", "dual", "gap")


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator, a `TableModel` or a `SceneModel` to one file of plain data, atomically."""
    if isinstance(model, SceneModel):
        write_archive(path, vars(model) | {"class": "SceneModel", "estimator": _estimator_node(model.estimator)})
    else:
        write_archive(path, _table_node(model) if isinstance(model, TableModel) else _estimator_node(model))


def load(path: PathLike) -> Any:
    """Read what `save` wrote. A file that is damaged, inconsistent or too new raises a ValueError."""
    with read_archive(path) as node:
        return {"TableModel": _table, "SceneModel": _scene}.get(node["class"], _estimator)(node)


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} does not fit the rest")


def _floats(node: Node, name: str, *shape: int | None) -> Any:
    """A finite float64 array or sparse matrix. None in the shape allows any length."""
    value = node[name]
    fits = len(value.shape) == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, value.shape, strict=True)
    )
    _require(
        fits and value.dtype == np.float64 and np.isfinite(value.data if sp.issparse(value) else value).all(), name
    )
    return value


def _indices(node: Node, name: str, count: int | None, stop: int) -> NDArray[np.intp]:
    value = node[name]
    _require(
        value.dtype.kind == "i"
        and value.ndim == 1
        and count in (None, value.size)
        and ((value >= 0) & (value < stop)).all(),
        name,
    )
    return value.astype(np.intp, copy=False)


def _labels(value: Any) -> NDArray:
    labels = value if isinstance(value, np.ndarray) else np.fromiter(value, object)
    _require(labels.ndim == 1 and len(set(labels.tolist())) == labels.size, "list of names")
    return labels


def _estimator_node(model: Any) -> Node:
    if _ESTIMATORS.get(type(model).__name__) is not type(model):
        raise TypeError(
            f"Only margent's own estimators can be saved; got {type(model).__name__}. Use pickle for others."
        )
    model._require_fit()
    params = model.get_params()
    if callable(params.get("kernel")):
        raise ValueError(
            "A callable kernel is code, and a model file holds only data. Use pickle, or a precomputed kernel."
        )
    for name in (
        "cv",
        "scoring",
        "random_state",
    ):  # objects here have done their work, and predictions do not need them
        if not isinstance(params.get(name), str | int | np.integer | None):
            params[name] = None
    if isinstance(params.get("class_weight"), dict):
        params["class_weight"] = list(params["class_weight"].items())
    node = {"class": type(model).__name__, "params": params}
    if isinstance(model, SearchEstimator):
        results = {
            key: np.ma.getdata(value) if key.startswith("param_") else value for key, value in model.cv_results_.items()
        }
        found = {name: getattr(model, f"{name}_") for name in ("best_index", "n_splits", "refit_time", "timed_out")}
        return node | found | {"results": results, "best": _estimator_node(model.best_estimator_)}
    node |= {
        "features": model.n_features_in_,
        "feature_names": getattr(model, "feature_names_in_", None),
        "certificates": np.array(list(map(_CERTIFIED, model.certificate_.machines)), float),
        "steps": model.n_iter_,
    }
    if hasattr(model, "classes_"):
        node |= {"classes": model.classes_, "fingerprint": np.array(model._fingerprint)}
    return node | (_kernel_node(model) if isinstance(model, KernelEstimator) else _linear_node(model))


def _estimator(node: Node) -> Any:
    params = dict(node["params"])
    if isinstance(params.get("class_weight"), list):
        params["class_weight"] = dict(params["class_weight"])
    model = _ESTIMATORS[node["class"]](**params)
    check_parameters(model, model._rules)
    if isinstance(model, SearchEstimator):
        results = {
            key: np.ma.array(_as_array(value), mask=False) if key.startswith("param_") else value
            for key, value in node["results"].items()
        }
        best = _estimator(node["best"])
        _require(type(best) is type(model._plain()), "best estimator")
        model._adopt_results(results, int(node["best_index"]), int(node["n_splits"]), bool(node["timed_out"]))
        model._adopt_best(best, float(node["refit_time"]))
        return model
    model.n_features_in_ = features = node["features"]
    _require(isinstance(features, int) and 0 < features < 2**62, "number of features")
    if node["feature_names"] is not None:
        model.feature_names_in_ = _labels(node["feature_names"])
        _require(model.feature_names_in_.size == features, "feature_names")
    certificate = Certificate.of_machines(node["certificates"].reshape(-1, 5))
    if isinstance(model, KernelClassifier | LinearSVC):
        model.classes_, model._fingerprint = _labels(node["classes"]), node["fingerprint"].reshape(3, 3).tolist()
        _require(model.classes_.size >= 2, "classes")
    (_restore_kernel if isinstance(model, KernelEstimator) else _restore_linear)(model, node, certificate)
    return model


def _as_array(value: Any) -> NDArray:
    return value if isinstance(value, np.ndarray) else np.array(value, object)


def _kernel_node(estimator: Any) -> Node:
    model = estimator._model
    node = {
        "kernel": astuple(model.kernel),
        "rows": estimator.shape_fit_[0],
        "support": model.support,
        "vectors": model.vectors,
    }
    node |= dict(zip(("coef_vectors", "coef_machines", "coef_values"), model.coefficients, strict=True))
    node |= {"intercepts": model.intercepts, "normals": model.normals, "sigmoids": model.sigmoids}
    if isinstance(estimator, KernelClassifier):
        node |= {"has_pairs": estimator._has_pairs, "is_squared": estimator._is_squared, "costs": estimator._costs}
        node |= {"class_weights": estimator.class_weight_, "support_counts": estimator.n_support_}
    return node | ({"boundary": astuple(estimator._boundary)} if isinstance(estimator, NoveltyDetector) else {})


def _restore_kernel(estimator: Any, node: Node, certificate: Certificate) -> None:
    function, gamma, degree, coef0 = node["kernel"]
    is_valid = all(COMMON[name].test(value) for name, value in (("gamma", gamma), ("degree", degree), ("coef0", coef0)))
    _require(function in KERNEL_NAMES and is_valid, "kernel")
    kernel = Kernel(function, float(gamma), degree, float(coef0))
    features = estimator.n_features_in_
    machines = 1
    classes = 2
    if isinstance(estimator, KernelClassifier):
        classes = estimator.classes_.size
        machines = 1 if classes == 2 else classes * (classes - 1) // 2 if node["has_pairs"] else classes
    support = _indices(node, "support", None, min(node["rows"], 2**31) if kernel.has_coordinates else features)
    _require(len(certificate.machines) == machines and classes * support.size <= _MOST_DUAL_COEFS, "number of machines")
    values = _floats(node, "coef_values", None)
    coefs = Coefficients(
        _indices(node, "coef_vectors", values.size, support.size),
        _indices(node, "coef_machines", values.size, machines),
        values,
    )
    vectors = _floats(node, "vectors", support.size, features) if kernel.has_coordinates else None
    normals = _floats(node, "normals", machines, features) if function == "linear" else None
    sigmoids = None if node["sigmoids"] is None else _floats(node, "sigmoids", machines, 2)
    model = Model(kernel, support, vectors, coefs, _floats(node, "intercepts", machines), normals, sigmoids)
    estimator._adopt(model, certificate, (int(node["rows"]), features))
    if isinstance(estimator, KernelClassifier):
        counts = _indices(node, "support_counts", classes, support.size + 1)
        _require(counts.sum() == support.size and node["costs"].shape == (machines,), "support_counts")
        estimator._has_pairs, estimator._is_squared = bool(node["has_pairs"]) and classes > 2, bool(node["is_squared"])
        estimator._costs, estimator.class_weight_ = node["costs"], _floats(node, "class_weights", classes)
        estimator._lay_out_classes(np.arange(classes).repeat(counts), _indices(node, "steps", machines, 2**31))
    else:
        estimator._lay_out_single(int(node["steps"]))
    if isinstance(estimator, NoveltyDetector):
        offset, rounding, is_ball, diagonal = node["boundary"]
        _require(
            np.isfinite([offset, rounding, diagonal or 0]).all() and is_ball is isinstance(estimator, SVDD), "boundary"
        )
        _require(not is_ball or (offset <= 0 and (diagonal is not None or kernel.has_coordinates)), "boundary")
        estimator._adopt_boundary(Boundary(offset, rounding, is_ball, diagonal))


def _linear_node(model: Any) -> Node:
    node = {"normals": model.coef_, "intercepts": model.intercept_}
    if isinstance(model, LinearSVC):
        node |= {"sigmoids": model._sigmoids, "is_joint": model._is_joint, "problem": model._fitted_with}
    return node


def _restore_linear(model: Any, node: Node, certificate: Certificate) -> None:
    machines, features = 1, model.n_features_in_
    if isinstance(model, LinearSVC):
        machines, (loss, *rest) = 1 if model.classes_.size == 2 else model.classes_.size, node["problem"]
        model._sigmoids = None if node["sigmoids"] is None else _floats(node, "sigmoids", machines, 2)
        C, tol, intercept_penalty, is_l1 = rest
        model._is_joint = bool(node["is_joint"]) and machines > 1
        model._fitted_with = (
            Loss(int(loss[0]), bool(loss[1])),
            float(C),
            float(tol),
            float(intercept_penalty),
            bool(is_l1),
        )
    model.coef_ = _floats(node, "normals", *((machines, features) if isinstance(model, LinearSVC) else (features,)))
    model.intercept_ = (
        0.0
        if isinstance(node["intercepts"], float) and not node["intercepts"]
        else _floats(node, "intercepts", machines)
    )
    model.certificate_, model.n_iter_ = certificate, int(node["steps"])


def _table_node(model: TableModel) -> Node:
    node = {
        "class": "TableModel",
        "estimator": _estimator_node(model.estimator),
        "task": model.task,
        "target": model.target,
    }
    return node | {"target_scaling": np.array([model.target_mean, model.target_scale]), "columns": vars(model.columns)}


def _table(node: Node) -> TableModel:
    estimator, stored = _estimator(node["estimator"]), node["columns"]
    columns: Columns | SparseColumns
    if "indices" in stored:
        columns = SparseColumns(_indices(stored, "indices", None, 2**31), stored["scales"].astype(float))
        _require(
            (np.diff(columns.indices) > 0).all()
            and columns.scales.shape == columns.indices.shape
            and (columns.scales > 0).all(),
            "columns",
        )
    else:
        columns = Columns([Number(*own) for own in stored["numbers"]], [Category(*own) for own in stored["categories"]])
        texts = [*columns.names, *(level for own in columns.categories for level in own.levels if level is not None)]
        _require(all(np.isfinite(own[1:]).all() and own.scale > 0 for own in columns.numbers), "scaling")
        _require(all(isinstance(text, str) for text in texts), "columns")
    _require(columns.width == estimator.n_features_in_ and task_of(estimator) == node["task"], "estimator")
    _require(isinstance(node["target"], str) or node["task"] == "novelty", "target")
    return TableModel(estimator, columns, node["task"], node["target"], *_floats(node, "target_scaling", 2).tolist())


def _scene(node: Node) -> SceneModel:
    estimator, names, spatial = _estimator(node["estimator"]), node["band_names"], node["spatial"]
    bands, features = _indices(node, "bands", None, len(names)), estimator.n_features_in_
    _require(isinstance(estimator, SVC) and all(isinstance(name, str) for name in names), "estimator")
    _require(spatial in range(1, 1000, 2) and features == bands.size * (1 + (spatial > 1)), "neighbourhood")
    means, scales = _floats(node, "means", features), _floats(node, "scales", features)
    _require((scales > 0).all(), "scaling")
    return SceneModel(
        estimator, names, bands, int(spatial), means, scales, _indices(node, "codes", estimator.classes_.size, 65535)
    )
