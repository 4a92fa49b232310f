"""The table of calibrators, and a fitted one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators import curves, scaling
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.errors import InputError


@dataclass(frozen=True)
class CalibratorKind:
    """One way to calibrate. Its parameters are plain numbers, and lists with an entry a class.

    Attributes:
        fit: Takes the rows and the `penalty`, and returns the parameters.
        function: Takes logits and the parameters, and returns probabilities.
        layer: The class in `mixcal.layers` that does the same with the same parameters.
        words: What a sentence calls it.
        scale_and_bias: For a kind that is softmax(scale · logits + bias), takes the parameters and
            returns the two. An export folds them into the last kernel.
        tried_up_to: The most classes for which `auto` tries it.
    """

    fit: Callable[[WeightedRows, float], dict[str, Any]]
    function: Callable[..., np.ndarray]
    layer: str
    words: str
    scale_and_bias: Callable[..., tuple[ArrayLike, ArrayLike]] | None = None
    tried_up_to: float = math.inf


def _scaling(fit: Callable[..., dict[str, Any]], layer: str, words: str) -> CalibratorKind:
    return CalibratorKind(fit, scaling.apply_scaling, layer, words, scaling.scale_and_bias)


# Simplest first, which is the order in which `auto` prefers them.
CALIBRATOR_KINDS = {
    "temperature": _scaling(scaling.fit_plain, "TemperatureScaling", "a temperature"),
    "temperature-bias": _scaling(
        scaling.fit_biased, "BiasedTemperatureScaling", "a temperature and a bias for each class"
    ),
    "vector": _scaling(scaling.fit_vector, "VectorScaling", "a scale and a bias for each class"),
    "sigmoid": CalibratorKind(
        curves.fit_sigmoid,
        curves.apply_sigmoid,
        "SigmoidCalibration",
        "a sigmoid for each class",
        tried_up_to=10,
    ),
    "beta": CalibratorKind(
        curves.fit_beta,
        curves.apply_beta,
        "BetaCalibration",
        "beta calibration",
        tried_up_to=10,
    ),
    "structured": CalibratorKind(
        scaling.fit_structured,
        scaling.apply_structured,
        "StructuredScaling",
        "structured matrix scaling",
        tried_up_to=100,
    ),
    "isotonic": CalibratorKind(
        curves.fit_isotonic, curves.apply_isotonic, "IsotonicCalibration", "isotonic regression"
    ),
}
CALIBRATORS = tuple(CALIBRATOR_KINDS)


@dataclass(frozen=True)
class Calibrator:
    """What `fit_calibrator` returns. Call it on logits to get `(rows, classes)` probabilities.

    Attributes:
        method: One of `CALIBRATORS`.
        parameters: Plain numbers and lists, which are also the arguments of the method's layer.
        cross_validated_nll: Where `"auto"` chose the method, what each one scored.
        notice: Why the calibrator is not the one to expect, if so: such as a temperature of 1.
        is_chosen: Whether `"auto"` was asked for, even if the rows left it no choice.

    Examples:
        >>> Calibrator("temperature", {"temperature": 2.0})(np.log([[0.9, 0.1]])).round(2)
        array([[0.75, 0.25]])
    """

    method: str
    parameters: Mapping[str, Any]
    cross_validated_nll: Mapping[str, float] = field(default_factory=dict)
    notice: str = ""
    is_chosen: bool = field(default=False, compare=False)

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by, if the method has one such number."""
        return self.parameters.get("temperature")

    @property
    def keeps_classes(self) -> bool:
        """Whether the calibrator changes no prediction, and learns one number at most."""
        return self.method == "temperature"

    def __call__(self, logits: ArrayLike) -> np.ndarray:
        scores = inputs.as_logits(logits)
        for by_class in self.parameters.values():
            if isinstance(by_class, list | tuple | np.ndarray) and len(by_class) != scores.shape[1]:
                raise InputError(
                    f"The calibrator has {len(by_class)} classes, and the logits {scores.shape[1]}."
                )
        return CALIBRATOR_KINDS[self.method].function(scores, **self.parameters)
