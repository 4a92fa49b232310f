from typing import Any

import keras
from numpy.typing import ArrayLike

from keras_mixcal.errors import InputError
from keras_mixcal.layers.calibrator_layer import CalibratorLayer, as_vector, constant
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class VectorScaling(CalibratorLayer):
    """A scale and a bias for each class: softmax(scale · logits + bias).

    For a single sigmoid unit this is Platt scaling. It may change the predicted class.

    Args:
        scale: One for each class; two for a single sigmoid unit.
        bias: As many.
        from_logits: Whether the inputs are logits. `False` takes probabilities, whose logarithms
            are then the logits; fit the scales on those.

    Example:
        >>> layer = mixcal.layers.VectorScaling([0.5, 1.0], [0.0, 0.0])
        >>> keras.ops.convert_to_numpy(layer(np.log([[9.0, 1.0]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """

    method = "vector"

    def __init__(
        self, scale: ArrayLike, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.scale, self.bias = as_vector(scale, "scale"), as_vector(bias, "bias")
        if len(self.scale) != len(self.bias):
            raise InputError(
                "Each class needs a scale and a bias. "
                f"Received: {len(self.scale)} scales and {len(self.bias)} biases"
            )
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits * constant(self.scale) + constant(self.bias)

    def fitted_parameters(self) -> dict[str, Any]:
        return {"scale": self.scale.tolist(), "bias": self.bias.tolist()}
