import math
from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers.predictions import activate, activation_for, invert_activation
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TemperatureScaling(keras.Layer):
    """Turns a classifier's outputs into calibrated probabilities, softmax(logits / T).

    A single unit gives sigmoid(logit / T). The output is float32 under any dtype policy, and the
    predicted class never changes.

    Args:
        temperature: T. Above 1 it lowers confidence, and below 1 it raises it.
        from_logits: Whether the inputs are logits. `False` takes probabilities.

    Example:
        >>> layer = mixcal.layers.TemperatureScaling(2.0, from_logits=False)
        >>> keras.ops.convert_to_numpy(layer(np.array([[0.9, 0.1]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """

    def __init__(self, temperature: float = 1.0, from_logits: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        if not (math.isfinite(temperature) and temperature > 0):
            raise InputError(f"`temperature` must be positive and finite. Received: {temperature=}")
        self.temperature = float(temperature)
        self.from_logits = from_logits

    def call(self, inputs: Tensor) -> Tensor:
        activation = activation_for(inputs.shape[-1])
        logits = invert_activation(inputs, None if self.from_logits else activation)
        return activate(logits / self.temperature, activation)

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def get_config(self) -> dict[str, Any]:
        own = {"temperature": self.temperature, "from_logits": self.from_logits}
        return {**super().get_config(), **own}
