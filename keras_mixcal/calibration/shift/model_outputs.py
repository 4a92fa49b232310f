"""What a model makes of some rows."""

from collections.abc import Sequence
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
        """Return the outputs with their strangeness, where something is `known`."""
        strangeness = None if known is None else known(raw, features, ops)
        return cls(raw, calibrated, strangeness, features)

    @classmethod
    def joined(cls, parts: Sequence[Self], is_scored: np.ndarray) -> Self:
        """Return the parts' rows without features, and a row of NaN wherever `is_scored` is not."""

        def spread(arrays: list[Any]) -> np.ndarray | None:
            if arrays[0] is None:
                return None
            values = np.concatenate(arrays)
            rows = np.full((len(is_scored), *values.shape[1:]), np.nan, values.dtype)
            rows[is_scored] = values
            return rows

        return cls(
            spread([part.raw for part in parts]),
            spread([part.calibrated for part in parts]),
            spread([part.strangeness for part in parts]),
        )
