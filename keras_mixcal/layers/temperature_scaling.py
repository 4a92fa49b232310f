from typing import Any

import keras

from keras_mixcal.layers.calibrator_layer import CalibratorLayer, as_temperature
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TemperatureScaling(CalibratorLayer):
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

    method = "temperature"

    def __init__(self, temperature: float = 1.0, from_logits: bool = True, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.temperature = as_temperature(temperature)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits / self.temperature

    def fitted_parameters(self) -> dict[str, Any]:
        return {"temperature": self.temperature}
