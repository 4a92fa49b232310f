"""What the calibrators share: reading a classifier's outputs, and saving fitted numbers."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_mixcal.errors import InputError
from keras_mixcal.layers.predictions import activation_for, invert_activation, with_every_class
from keras_mixcal.tensor_types import Tensor


class CalibratorLayer(keras.Layer):
    """Base class of layers that turn a classifier's outputs into calibrated probabilities.

    A single unit is class 1 of two, whose logits are [0, unit], and gives a single probability.
    The output is float32 under any dtype policy. The fitted numbers are part of the config, not
    weights, so no optimiser moves them.

    Attributes:
        method: Its name in `mixcal.calibrate`.
        num_classes: The classes that it was fitted for, or None if it suits any number.
    """

    method: str
    num_classes: int | None = None

    def __init__(self, from_logits: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def calibrate(self, logits: Tensor) -> Tensor:
        """Return probabilities for float32 logits of two classes or more."""
        return ops.softmax(self.calibrated_logits(logits))

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        """Return logits of those probabilities. A subclass implements this or `calibrate`."""
        return invert_activation(self.calibrate(logits), "softmax")

    def as_logits(self, inputs: Tensor) -> Tensor:
        """Return the layer's inputs as float32 logits of two classes or more."""
        activation = None if self.from_logits else activation_for(inputs.shape[-1])
        return with_every_class(invert_activation(inputs, activation))

    def fitted_parameters(self) -> dict[str, Any]:
        """Return the constructor's own arguments, as plain numbers and lists."""
        raise NotImplementedError

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        width = input_shape[-1]
        if width is not None and self.num_classes not in (None, max(width, 2)):
            raise InputError(
                f"The calibrator has {self.num_classes} classes. Received: {width} outputs"
            )

    def call(self, inputs: Tensor) -> Tensor:
        probs = self.calibrate(self.as_logits(inputs))
        return probs[..., 1:] if inputs.shape[-1] == 1 else probs

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.fitted_parameters(), "from_logits": self.from_logits}


def as_temperature(temperature: float) -> float:
    """Return a float that logits can be divided by, or raise."""
    if not (math.isfinite(temperature) and temperature > 0):
        raise InputError(f"`temperature` must be positive and finite. Received: {temperature=}")
    return float(temperature)


def as_vector(values: ArrayLike, name: str) -> np.ndarray:
    """Return a list of finite numbers as an array, or raise."""
    vector = np.array(values, np.float64)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"`{name}` must be a list of finite numbers. Received: {name}={values!r}")
    return vector


def constant(values: np.ndarray) -> Tensor:
    """Return fitted numbers as a float32 tensor."""
    return ops.convert_to_tensor(values.astype(np.float32))
