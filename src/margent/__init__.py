"""Fast, exact support vector machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from margent.estimators.analysis import margins as margins
    from margent.estimators.analysis import risk_bounds as risk_bounds
    from margent.estimators.analysis import structure as structure
    from margent.estimators.classifiers import SVC as SVC
    from margent.estimators.classifiers import NuSVC as NuSVC
    from margent.estimators.linear import LinearSVC as LinearSVC
    from margent.estimators.linear import LinearSVR as LinearSVR
    from margent.estimators.linear import l1_min_c as l1_min_c
    from margent.estimators.novelty import SVDD as SVDD
    from margent.estimators.novelty import OneClassSVM as OneClassSVM
    from margent.estimators.regressors import SVR as SVR
    from margent.estimators.regressors import NuSVR as NuSVR
    from margent.estimators.search import SVCCV as SVCCV
    from margent.estimators.search import SVRCV as SVRCV
    from margent.formats.model_file import load as load
    from margent.formats.model_file import save as save
    from margent.formats.scene_model import SceneModel as SceneModel
    from margent.formats.table_model import TableModel as TableModel
    from margent.machines.certificate import Certificate as Certificate
    from margent.machines.hard_margin import NotSeparableError as NotSeparableError
    from margent.theory.hyperplane import Hyperplane as Hyperplane
    from margent.theory.margins import Margins as Margins
    from margent.theory.risk import RiskBounds as RiskBounds
    from margent.theory.structure import Structure as Structure
    from margent.workflows.describe import describe as describe
    from margent.workflows.export import export as export
    from margent.workflows.fit import FitResult as FitResult
    from margent.workflows.fit import fit_table as fit_table
    from margent.workflows.maps.land_cover import map_scene as map_scene
    from margent.workflows.maps.mapping import predict_scene as predict_scene
    from margent.workflows.predict import evaluate_table as evaluate_table
    from margent.workflows.predict import predict_table as predict_table
    from margent.workflows.report import write_report as write_report

# Importing scikit-learn and Numba takes a second, which `margent --help` should not wait for.
_NAMES_BY_MODULE = {
    "estimators.analysis": ("margins", "risk_bounds", "structure"),
    "estimators.classifiers": ("SVC", "NuSVC"),
    "estimators.linear": ("LinearSVC", "LinearSVR", "l1_min_c"),
    "estimators.novelty": ("OneClassSVM", "SVDD"),
    "estimators.regressors": ("SVR", "NuSVR"),
    "estimators.search": ("SVCCV", "SVRCV"),
    "formats.model_file": ("load", "save"),
    "formats.scene_model": ("SceneModel",),
    "formats.table_model": ("TableModel",),
    "machines.certificate": ("Certificate",),
    "machines.hard_margin": ("NotSeparableError",),
    "theory.hyperplane": ("Hyperplane",),
    "theory.margins": ("Margins",),
    "theory.risk": ("RiskBounds",),
    "theory.structure": ("Structure",),
    "workflows.describe": ("describe",),
    "workflows.export": ("export",),
    "workflows.fit": ("FitResult", "fit_table"),
    "workflows.maps.land_cover": ("map_scene",),
    "workflows.maps.mapping": ("predict_scene",),
    "workflows.predict": ("evaluate_table", "predict_table"),
    "workflows.report": ("write_report",),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = [name for name in _MODULES if not name.endswith("_scene")]  # those two need the `raster` extra
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("margent.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'margent' has no attribute {name!r}")
    try:
        return globals().setdefault(name, getattr(import_module(f"margent.{_MODULES[name]}"), name))
    except ImportError as error:
        if name in __all__:
            raise
        raise ValueError("Maps need rasterio, pyogrio and shapely: install margent with its `raster` extra.") from error


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
