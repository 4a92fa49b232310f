from typing import Any

import keras
from numpy.typing import ArrayLike

from keras_mixcal.layers.calibrator_layer import (
    CalibratorLayer,
    as_temperature,
    as_vector,
    constant,
)
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BiasedTemperatureScaling(CalibratorLayer):
    """A temperature and a bias for each class: softmax(logits / T + bias).

    The biases undo what class weights or resampling did to the probabilities, which a temperature
    cannot. They may change the predicted class.

    Args:
        temperature: T.
        bias: One for each class; two for a single sigmoid unit.
        from_logits: Whether the inputs are logits. `False` takes probabilities.

    Example:
        >>> layer = mixcal.layers.BiasedTemperatureScaling(1.0, [np.log(3), 0])
        >>> keras.ops.convert_to_numpy(layer(np.zeros((1, 2)))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Alexandari, Kundaje and Shrikumar, "Maximum Likelihood with Bias-Corrected Calibration is
        Hard-To-Beat at Label Shift Adaptation", ICML 2020.
    """

    method = "temperature-bias"

    def __init__(
        self, temperature: float, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.temperature = as_temperature(temperature)
        self.bias = as_vector(bias, "bias")
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits / self.temperature + constant(self.bias)

    def fitted_parameters(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "bias": self.bias.tolist()}
