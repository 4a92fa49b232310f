"""A fitted map from logits to calibrated probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.isotonic import apply_curves
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.errors import InputError


@dataclass(frozen=True)
class Calibrator:
    """What `fit_calibrator` returns. Call it on logits to get `(rows, classes)` probabilities.

    Attributes:
        method: `"temperature"`, `"temperature-bias"`, `"vector"` or `"isotonic"`.
        parameters: Plain numbers and lists, which are also the arguments of the method's layer:
            `temperature`, `bias` and `scale`, or `knots` and `values`.
        cross_validated_nll: Where `"auto"` chose the method, what each one scored.

    Example:
        >>> Calibrator("temperature", {"temperature": 2.0})(np.log([[0.9, 0.1]])).round(2)
        array([[0.75, 0.25]])
    """

    method: str
    parameters: Mapping[str, Any]
    cross_validated_nll: Mapping[str, float] = field(default_factory=dict)

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by, if the method has one such number."""
        return self.parameters.get("temperature")

    def __call__(self, logits: ArrayLike) -> np.ndarray:
        scores, given = inputs.as_logits(logits), self.parameters
        by_class = given.get("bias", given.get("knots"))
        if by_class is None:
            return softmax(scores, given["temperature"])
        if len(by_class) != scores.shape[1]:
            raise InputError(
                f"The calibrator has {len(by_class)} classes, and the logits {scores.shape[1]}."
            )
        if self.method == "isotonic":
            return apply_curves(scores, given["knots"], given["values"])
        scale = given["scale"] if self.method == "vector" else 1 / given["temperature"]
        return softmax(scores * np.asarray(scale, np.float64) + given["bias"])
