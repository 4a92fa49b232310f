"""The layers through which λ-mixup tells a network its λ."""

from collections.abc import Sequence
from typing import Any, Self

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

    Examples:
        >>> halved = mixcal.layers.LambdaGate()([np.full((1, 2), 3.0), np.ones(1)])
        >>> keras.ops.convert_to_numpy(halved).tolist()
        [[1.5, 1.5]]
    """

    WEIGHT_NAMES = ("gate_weight", "gate_bias", "shift_weight")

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
            for row, name in enumerate(self.WEIGHT_NAMES)
        )

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        features, lam = inputs
        lam = ops.reshape(ops.cast(lam, self.variable_dtype), (-1, 1))
        shape = [-1] + [1] * (len(features.shape) - 1)
        shape[self.axis] = self.gate_weight.shape[0]
        gate = ops.sigmoid(lam * self.gate_weight + self.gate_bias)
        shift = lam * self.shift_weight
        gate, shift = (ops.reshape(ops.cast(x, self.compute_dtype), shape) for x in (gate, shift))
        return ops.cast(features, self.compute_dtype) * gate + shift

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return tuple(input_shape[0])

    def compute_mask(self, inputs: Nested, previous_mask: Nested) -> Tensor | None:
        return previous_mask[0] if previous_mask else None

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.initializer)
        return {**super().get_config(), "axis": self.axis, "initializer": initializer}


def require_features_and_lambda(input_shape: Nested) -> None:
    """Raise unless the shapes fit the input `[x, lam]`."""
    is_pair = len(input_shape) == 2 and all(isinstance(s, list | tuple) for s in input_shape)
    if not is_pair or tuple(input_shape[1][1:]) not in ((), (1,)):
        raise InputError(
            "The input must be `[x, lam]`, with `lam` of shape (batch,) or (batch, 1). "
            f"Received: shapes {input_shape}"
        )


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

    Examples:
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

    def __init__(self, layer_class: type[keras.Layer], activation: Any, **kwargs: Any) -> None:
        outer_keys = ("gate_initializer", "name", "dtype", "trainable", "activity_regularizer")
        outer = {key: kwargs.pop(key) for key in outer_keys if key in kwargs}
        layer = layer_class(**kwargs, dtype=outer.get("dtype"), name="layer")
        super().__init__(layer, activation, **outer)

    def get_config(self) -> dict[str, Any]:
        config = {**self.layer.get_config(), **super().get_config()}
        del config["layer"]
        return config


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConcatSquashDense(ConcatSquashOf):
    """A `ConcatSquash` of a dense layer, whose weights are kernel, bias, w_g, b_g and w_s.

    It takes the arguments of `keras.layers.Dense`, and `gate_initializer`.

    Examples:
        >>> layer = mixcal.layers.ConcatSquashDense(4)
        >>> tuple(layer([np.ones((2, 3)), np.array([0.6, 1.0])]).shape)
        (2, 4)
    """

    def __init__(self, units: int, activation: Any = None, **kwargs: Any) -> None:
        super().__init__(keras.layers.Dense, activation, units=units, **kwargs)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConcatSquashConv2D(ConcatSquashOf):
    """A `ConcatSquash` of a 2D convolution, whose weights are kernel, bias, w_g, b_g and w_s.

    It takes the arguments of `keras.layers.Conv2D`, and `gate_initializer`.

    Examples:
        >>> layer = mixcal.layers.ConcatSquashConv2D(4, 3, padding="same")
        >>> tuple(layer([np.ones((2, 8, 8, 3)), np.array([0.6, 1.0])]).shape)
        (2, 8, 8, 4)
    """

    def __init__(
        self, filters: int, kernel_size: int | Shape, *, activation: Any = None, **kwargs: Any
    ) -> None:
        kwargs.update(filters=filters, kernel_size=kernel_size)
        super().__init__(keras.layers.Conv2D, activation, **kwargs)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConstantLambda(keras.Layer):
    """Returns the same λ for each row of its input, as float32 `(batch, 1)`.

    It turns a network that takes `[x, lam]` into one that takes `x`.

    Args:
        adjustable: False if the network has seen no other λ, so `mixcal.inference` refuses it.

    Examples:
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
