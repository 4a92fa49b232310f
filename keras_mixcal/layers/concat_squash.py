from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers.lambda_gate import LambdaGate, require_features_and_lambda
from keras_mixcal.tensor_types import Nested, Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConcatSquash(keras.Layer):
    """Makes a dense or convolution layer depend on λ.

    output = activation(layer(x) · sigmoid(w_g·λ + b_g) + w_s·λ)

    There is one gate and one shift for each channel; they are the weights of `self.gate`. The
    input is `[x, lam]`, with `lam` of shape `(batch,)` or `(batch, 1)`.

    Args:
        layer: A dense, convolution, depthwise or separable layer with no activation of its own.
        activation: Applied after the gate and shift.
        gate_initializer: Starts w_g, b_g and w_s.

    Example:
        >>> layer = mixcal.layers.ConcatSquash(keras.layers.Conv1D(4, 3), activation="relu")
        >>> tuple(layer([np.ones((2, 10, 3)), np.array([0.6, 1.0])]).shape)
        (2, 8, 4)

    References:
        Hu, Han and Guo, "Interpolation-aware models for train-test consistency in Mixup".
    """

    def __init__(
        self,
        layer: keras.Layer,
        activation: Any = None,
        gate_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("autocast", False)  # λ stays float32
        kwargs.setdefault("dtype", layer.dtype_policy)
        super().__init__(**kwargs)
        if getattr(layer, "activation", keras.activations.linear) is not keras.activations.linear:
            raise InputError(
                "The gate comes before the activation, so pass the activation to ConcatSquash "
                f"and not to its layer. Received: layer={layer.name}"
            )
        self.layer = layer
        self.gate = LambdaGate(
            axis=1 if getattr(layer, "data_format", None) == "channels_first" else -1,
            initializer=gate_initializer,
            dtype=self.dtype_policy,
            name="gate",
        )
        self.activation = keras.activations.get(activation)
        self.supports_masking = layer.supports_masking
        if not self.trainable:
            self.layer.trainable = self.gate.trainable = False

    def build(self, input_shape: Sequence[Shape]) -> None:
        require_features_and_lambda(input_shape)
        if not self.layer.built:
            self.layer.build(tuple(input_shape[0]))
        self.gate.build([self.compute_output_shape(input_shape), input_shape[1]])

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        x, lam = inputs
        return self.activation(self.gate([self.layer(x), lam]))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return tuple(self.layer.compute_output_shape(tuple(input_shape[0])))

    def compute_mask(self, inputs: Nested, previous_mask: Nested) -> Tensor | None:
        return previous_mask[0] if previous_mask else None

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layer": keras.saving.serialize_keras_object(self.layer),
            "activation": keras.activations.serialize(self.activation),
            "gate_initializer": keras.initializers.serialize(self.gate.initializer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if "layer" in config:
            config = {**config, "layer": keras.saving.deserialize_keras_object(config["layer"])}
        return cls(**config)


class ConcatSquashOf(ConcatSquash):
    """Base of the ConcatSquash layers that make their own inner layer from its usual arguments."""

    _SHARED_ARGUMENTS = ("name", "dtype", "trainable", "activity_regularizer")

    def __init__(
        self, layer_class: type[keras.Layer], activation: Any, gate_initializer: Any, **kwargs: Any
    ) -> None:
        own = {key: kwargs.pop(key) for key in self._SHARED_ARGUMENTS if key in kwargs}
        layer = layer_class(**kwargs, dtype=own.get("dtype"), name="layer")
        super().__init__(layer, activation, gate_initializer, **own)

    def get_config(self) -> dict[str, Any]:
        own = super().get_config()
        del own["layer"]
        return {**self.layer.get_config(), **own}
