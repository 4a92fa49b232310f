"""What a model makes of some rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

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
        joined = {}
        for name in ("raw", "calibrated", "strangeness"):
            if getattr(parts[0], name) is not None:
                values = np.concatenate([getattr(part, name) for part in parts])
                joined[name] = np.full((len(is_scored), *values.shape[1:]), np.nan, values.dtype)
                joined[name][is_scored] = values
        return cls(**joined)


def has_nan(rows: ModelOutputs, ops: Any) -> Any:
    """Whether each row has a probability that is NaN, `(rows, 1)`.

    LiteRT's converter turns "not at least" into "less", and ONNX's turns `where` into products.
    Both go wrong on a NaN, so the comparison becomes a number before it is negated.
    """
    sums = [ops.sum(probs, axis=1, keepdims=True) for probs in (rows.raw, rows.calibrated)]
    return ops.less(ops.where(ops.greater_equal(sums[0] + sums[1], 0), 1.0, 0.0), 0.5)


def reaches(probs: Any, least: ArrayLike, ops: Any) -> Any:
    """Whether probabilities are at a threshold or above, allowing for float32's rounding.

    A threshold is the very probability of a held-out row, and rounded scores repeat it often.
    """
    least = np.asarray(least, float)
    lowered = least * (1 - 2e-7 - 2e-5 * np.maximum(1 - least, 0))
    return ops.greater_equal(probs, ops.array(lowered, dtype=probs.dtype))
