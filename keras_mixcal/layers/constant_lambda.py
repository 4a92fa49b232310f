from typing import Any

import keras
from keras import ops

from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConstantLambda(keras.Layer):
    """Returns the same λ for each row of its input, as float32 `(batch, 1)`.

    It turns a network that takes `[x, lam]` into one that takes `x`.

    Args:
        lam: The value of λ.
        adjustable: False if the network has seen no other λ, so `mixcal.inference` refuses it.

    Example:
        >>> keras.ops.convert_to_numpy(mixcal.layers.ConstantLambda(0.5)(np.ones((2, 3)))).tolist()
        [[0.5], [0.5]]
    """

    def __init__(self, lam: float = 1.0, adjustable: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.lam = float(lam)
        self.adjustable = adjustable

    def call(self, inputs: Tensor) -> Tensor:
        return ops.full((ops.shape(inputs)[0], 1), self.lam, dtype="float32")

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((inputs.shape[0], 1), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lam": self.lam, "adjustable": self.adjustable}
