"""The base of the calibrators' layers, and those that scale logits."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import require_positive, require_share
from keras_mixcal.errors import InputError
from keras_mixcal.layers.predictions import activation_for, invert_activation, with_every_class
from keras_mixcal.tensor_types import Tensor


class CalibratorLayer(keras.Layer):
    """Base class of layers that turn a classifier's outputs into calibrated probabilities.

    A single unit is class 1 of two, whose logits are [0, unit], and gives a single probability.
    The output is float32 under any dtype policy. The fitted numbers are part of the config, not
    weights, so no optimiser moves them.

    Attributes:
        method: The calibrator's name in `mixcal.calibrate`.
        parameter_names: The attributes that hold the fitted numbers.
        num_classes: How many classes the calibrator was fitted for, or None if any number suits.
    """

    method: str
    parameter_names: tuple[str, ...]
    num_classes: int | None = None

    def __init__(self, from_logits: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def calibrate(self, logits: Tensor) -> Tensor:
        """Return probabilities for float32 logits of two classes or more."""
        return ops.softmax(self.calibrated_logits(logits))

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        """Return logits of the calibrated probabilities. A subclass gives this or `calibrate`."""
        return invert_activation(self.calibrate(logits), "softmax")

    def as_logits(self, inputs: Tensor) -> Tensor:
        """Return the layer's inputs as float32 logits of two classes or more."""
        activation = None if self.from_logits else activation_for(inputs.shape[-1])
        return with_every_class(invert_activation(inputs, activation))

    def fitted_parameters(self) -> dict[str, Any]:
        """Return the fitted arguments of the constructor, as plain numbers and lists."""
        return {name: np.asarray(getattr(self, name)).tolist() for name in self.parameter_names}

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
    require_positive(temperature, "temperature")
    return float(temperature)


def as_vector(values: ArrayLike, name: str) -> np.ndarray:
    """Return a list of finite numbers as an array, or raise."""
    vector = np.array(values, np.float64)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise InputError(f"`{name}` must be a list of finite numbers. Received: {name}={values!r}")
    return vector


def by_class(**lists: ArrayLike) -> list[np.ndarray]:
    """Return lists with one number for each class as arrays, or raise."""
    vectors = {name: as_vector(values, name) for name, values in lists.items()}
    if len(set(map(len, vectors.values()))) > 1:
        lengths = " and ".join(f"{len(vector)} of `{name}`" for name, vector in vectors.items())
        raise InputError(f"Each class needs a {' and a '.join(lists)}. Received: {lengths}")
    return list(vectors.values())


def constant(values: np.ndarray) -> Tensor:
    """Return fitted numbers as a float32 tensor."""
    return ops.convert_to_tensor(values.astype(np.float32))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TemperatureScaling(CalibratorLayer):
    """Turns a classifier's outputs into calibrated probabilities, softmax(logits / T).

    A single unit gives sigmoid(logit / T). The output is float32 under any dtype policy, and the
    predicted class never changes.

    Args:
        temperature: T. Above 1 it lowers confidence, and below 1 it raises it.

    Examples:
        >>> layer = mixcal.layers.TemperatureScaling(2.0, from_logits=False)
        >>> keras.ops.convert_to_numpy(layer(np.array([[0.9, 0.1]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """

    method = "temperature"
    parameter_names = ("temperature",)

    def __init__(self, temperature: float = 1.0, from_logits: bool = True, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.temperature = as_temperature(temperature)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits / self.temperature


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BiasedTemperatureScaling(CalibratorLayer):
    """A temperature and a bias for each class: softmax(logits / T + bias).

    The biases undo what class weights or resampling did to the probabilities, which a temperature
    cannot. They may change the predicted class.

    Args:
        bias: One for each class; two for a single sigmoid unit.

    Examples:
        >>> layer = mixcal.layers.BiasedTemperatureScaling(1.0, [np.log(3), 0])
        >>> keras.ops.convert_to_numpy(layer(np.zeros((1, 2)))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Alexandari, Kundaje and Shrikumar, "Maximum Likelihood with Bias-Corrected Calibration is
        Hard-To-Beat at Label Shift Adaptation", ICML 2020.
    """

    method = "temperature-bias"
    parameter_names = ("temperature", "bias")

    def __init__(
        self, temperature: float, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.temperature = as_temperature(temperature)
        self.bias = as_vector(bias, "bias")
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits / self.temperature + constant(self.bias)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class VectorScaling(CalibratorLayer):
    """A scale and a bias for each class: softmax(scale · logits + bias).

    For a single sigmoid unit this is Platt scaling. It may change the predicted class.

    Args:
        scale: One for each class; two for a single sigmoid unit.
        bias: As many.
        from_logits: Whether the inputs are logits. `False` takes probabilities, whose logarithms
            are then the logits; fit the scales on those.

    Examples:
        >>> layer = mixcal.layers.VectorScaling([0.5, 1.0], [0.0, 0.0])
        >>> keras.ops.convert_to_numpy(layer(np.log([[9.0, 1.0]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """

    method = "vector"
    parameter_names = ("scale", "bias")

    def __init__(
        self, scale: ArrayLike, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.scale, self.bias = by_class(scale=scale, bias=bias)
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits * constant(self.scale) + constant(self.bias)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class StructuredScaling(CalibratorLayer):
    """A matrix over the classes, softmax(matrix · x + bias), for those that are confused.

    Here x = log((1 − smoothing) · softmax(logits / T) + smoothing / k). It may change the predicted
    class.

    Args:
        smoothing: The share of uniform probability over the k classes, which bounds x.
        matrix: `(classes, classes)`.
        bias: One for each class.

    Examples:
        >>> layer = mixcal.layers.StructuredScaling(1.0, 0.5, [[0, 1], [1, 0]], [0, 0])
        >>> keras.ops.convert_to_numpy(layer(np.array([[50.0, 0.0]]))).round(2).tolist()
        [[0.25, 0.75]]

    References:
        Berta, Holzmüller, Jordan and Bach, "Structured Matrix Scaling for Multi-Class
        Calibration", 2025.
    """

    method = "structured"
    parameter_names = ("temperature", "smoothing", "matrix", "bias")

    def __init__(
        self,
        temperature: float,
        smoothing: float,
        matrix: Sequence[ArrayLike],
        bias: ArrayLike,
        from_logits: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, **kwargs)
        require_share(smoothing, "smoothing")
        self.temperature = as_temperature(temperature)
        self.smoothing = float(smoothing)
        self.bias = as_vector(bias, "bias")
        rows = [as_vector(row, "matrix") for row in matrix]
        self.num_classes = len(self.bias)
        if list(map(len, rows)) != [self.num_classes] * self.num_classes:
            raise InputError("`matrix` must have a row and a column for each value of `bias`.")
        self.matrix = np.array(rows)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        probs = ops.softmax(logits / self.temperature)
        x = ops.log(probs * (1 - self.smoothing) + self.smoothing / len(self.bias))
        return ops.matmul(x, constant(self.matrix.T)) + constant(self.bias)
