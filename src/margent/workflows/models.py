"""The model that a command is given."""

from typing import Any

from margent.estimators.parameters import COMMON
from margent.formats.files import is_path
from margent.formats.model_file import load
from margent.formats.table_model import plain_estimator
from margent.kernels.device import require_device


def opened(model: Any) -> Any:
    """A model, given itself or its file."""
    return load(model) if is_path(model) else model


def on_device(model: Any, device: str) -> Any:
    """A model or its file, set to predict on a device, which must be there."""
    COMMON["device"].check(device, "device", "predict")
    require_device(device)
    model = opened(model)
    if hasattr(estimator := plain_estimator(model), "device"):
        estimator.device = device
    return model
