"""What a model is."""

from typing import Any

import numpy as np

from margent.estimators.classifiers import KernelClassifier
from margent.estimators.kernel_base import KernelEstimator
from margent.formats.scene_model import SceneModel
from margent.formats.table_model import TableModel, plain_estimator, task_of
from margent.formats.words import listed
from margent.kernels.kernel import PARAMETERS
from margent.theory.tables import Table
from margent.workflows.models import opened


def describe(model: Any) -> dict[str, Any]:
    """A fitted estimator, a `TableModel` or a model file, as plain data."""
    model = opened(model)
    estimator = plain_estimator(model)
    estimator._require_fit()
    params = estimator.get_params()
    facts = {"estimator": type(estimator).__name__, "task": task_of(estimator), "features": estimator.n_features_in_}
    parameters = {
        name: params[name] for name in ("C", "nu", "epsilon", "loss", "penalty", "probability") if name in params
    }
    if isinstance(model, TableModel):
        facts |= {"target": model.target, "columns": model.columns.names}
        parameters |= {"epsilon": parameters["epsilon"] * model.target_scale} if "epsilon" in parameters else {}
    if isinstance(model, SceneModel):
        facts |= {"bands": (model.bands + 1).tolist(), "spatial": model.spatial}
    if hasattr(estimator, "classes_"):
        facts["classes"] = estimator.classes_.tolist()
    if isinstance(estimator, KernelEstimator):
        kernel, facts["support_vectors"] = estimator._model.kernel, estimator.support_.size
        own = {name: getattr(kernel, name) for name in PARAMETERS.get(str(kernel.function), ())}
        parameters = {"kernel": str(kernel.function), **own, **parameters}
    if isinstance(estimator, KernelClassifier) and estimator._model.kernel.is_definite:
        facts["margin_widths"] = _margin_widths(estimator)
    certificate = {name: value for name, value in vars(estimator.certificate_).items() if name != "machines"}
    return facts | {"parameters": parameters, "certificate": certificate}


def _margin_widths(estimator: KernelClassifier) -> list[float] | None:
    """2 / |w| of each machine. For the hinge, the dual objective is sum(alpha) - |w|^2 / 2."""
    if estimator._is_squared:
        return None
    coefs, duals = estimator._model.coefficients, np.array([own.dual for own in estimator.certificate_.machines])
    squared_norms = 2 * np.maximum(np.bincount(coefs.machines, abs(coefs.values), duals.size) - duals, 0)
    with np.errstate(divide="ignore"):
        return (2 / np.sqrt(squared_norms)).tolist()


def description_tables(facts: dict[str, Any]) -> list[Table]:
    shown = {
        name: listed(facts[name]) if isinstance(facts[name], list) else facts[name]
        for name in ("estimator", "task", "target", "classes", "columns", "bands", "spatial", "features")
        if facts.get(name)
    }
    shown |= facts["parameters"] | ({"support vectors": facts["support_vectors"]} if "support_vectors" in facts else {})
    if widths := facts.get("margin_widths"):
        widest = f" to {max(widths):.4g}, over {len(widths)} machines" if len(widths) > 1 else ""
        shown["margin width"] = f"{min(widths):.4g}{widest}"
    certificate = {name.replace("kkt_", "KKT "): value for name, value in facts["certificate"].items()}
    return [Table.of_pairs("Model", shown), Table.of_pairs("Certificate", certificate)]
