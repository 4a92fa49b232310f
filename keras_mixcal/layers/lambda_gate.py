from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Nested, Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class LambdaGate(keras.Layer):
    """Scales and shifts each channel according to λ.

    output = h · sigmoid(gate_weight·λ + gate_bias) + shift_weight·λ

    The input is `[h, lam]`, with `lam` of shape `(batch,)` or `(batch, 1)`.

    Args:
        axis: The channel axis of `h`.
        initializer: Starts all three weights. With zeros the layer halves `h`.

    Example:
        >>> halved = mixcal.layers.LambdaGate()([np.full((1, 2), 3.0), np.ones(1)])
        >>> keras.ops.convert_to_numpy(halved).tolist()
        [[1.5, 1.5]]
    """

    def __init__(self, axis: int = -1, initializer: Any = "zeros", **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)  # λ stays float32
        super().__init__(**kwargs)
        self.axis = axis
        self.initializer = keras.initializers.get(initializer)
        self.supports_masking = True

    def build(self, input_shape: Sequence[Shape]) -> None:
        require_features_and_lambda(input_shape)
        channels = input_shape[0][self.axis]
        # One call, because a Keras initializer returns the same values each time it is called.
        start = self.initializer((3, channels), dtype=self.variable_dtype)
        self.gate_weight, self.gate_bias, self.shift_weight = (
            self.add_weight(
                name=name,
                shape=(channels,),
                initializer=lambda shape, dtype, row=row: ops.copy(start[row]),
                autocast=False,
            )
            for row, name in enumerate(("gate_weight", "gate_bias", "shift_weight"))
        )

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        features, lam = inputs
        lam = ops.reshape(ops.cast(lam, self.variable_dtype), (-1, 1))
        shape = [-1] + [1] * (len(features.shape) - 1)
        shape[self.axis] = self.gate_weight.shape[0]
        gate, shift = (
            ops.reshape(ops.cast(by_channel, self.compute_dtype), shape)
            for by_channel in (
                ops.sigmoid(lam * self.gate_weight + self.gate_bias),
                lam * self.shift_weight,
            )
        )
        return ops.cast(features, self.compute_dtype) * gate + shift

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return tuple(input_shape[0])

    def compute_mask(self, inputs: Nested, previous_mask: Nested) -> Tensor | None:
        return previous_mask[0] if previous_mask else None

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.initializer)
        return {**super().get_config(), "axis": self.axis, "initializer": initializer}


def require_features_and_lambda(input_shape: Nested) -> None:
    """Raise unless these are the shapes of `[x, lam]`."""
    is_pair = len(input_shape) == 2 and all(isinstance(s, list | tuple) for s in input_shape)
    if not is_pair or tuple(input_shape[1][1:]) not in ((), (1,)):
        raise InputError(
            "The input must be `[x, lam]`, with `lam` of shape (batch,) or (batch, 1). "
            f"Received: shapes {input_shape}"
        )
