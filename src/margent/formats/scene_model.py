"""A land-cover model: a classifier with the bands, neighbourhood and scaling that feed it."""

from dataclasses import dataclass
from typing import Any

from margent.kernels.gram import Floats, Indices


@dataclass(frozen=True)
class SceneModel:
    """The estimator's `classes_` are the classes' names, and `codes` their values in a map."""

    estimator: Any
    band_names: list[str]  # one for every band of the scene that it was fitted on; empty where a band has none
    bands: Indices  # those in use, from 0
    spatial: int  # the neighbourhood's side; 1 for spectra alone
    means: Floats
    scales: Floats
    codes: Indices

    @property
    def nodata(self) -> int:
        """0, unless a class has that code."""
        return 0 if self.codes.min() > 0 else 255 if self.codes.max() < 255 else 65535
