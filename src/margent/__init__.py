"""Fast, exact support vector machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from margent.estimators.classifiers import SVC as SVC
    from margent.machines.certificate import Certificate as Certificate

# Importing scikit-learn and Numba takes a second, which `margent --help` should not wait for.
_HOMES = {
    "SVC": "estimators.classifiers",
    "Certificate": "machines.certificate",
}

__all__ = list(_HOMES)
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'margent' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"margent.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
