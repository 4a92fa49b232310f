"""What a model makes of some rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.shift.known_data import KnownData


@dataclass(frozen=True)
class ModelOutputs:
    """What a model makes of some rows, as arrays or as the tensors of a graph.

    Attributes:
        raw: The uncalibrated probabilities.
        strangeness: By the model's `KnownData`, if it has one. `features` are what that took.
    """

    raw: Any
    calibrated: Any
    strangeness: Any = None
    features: Any = None

    @classmethod
    def of(
        cls, raw: Any, calibrated: Any, known: KnownData | None, features: Any = None, ops: Any = np
    ) -> Self:
        """Return them with their strangeness, where something is `known`."""
        return cls(raw, calibrated, known and known(raw, features, ops), features)
