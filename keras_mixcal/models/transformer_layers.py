"""Stock Keras layers that are given the weights of a model of `transformers`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_mixcal.tensor_types import Tensor


class TransformerBuilder:
    """Applies layers, whose values it takes out of the `weights` by their PyTorch names."""

    def __init__(self, weights: dict[str, np.ndarray], heads: int, epsilon: float) -> None:
        self.weights, self.heads, self.epsilon = weights, heads, epsilon

    def pair(self, theirs: str) -> list[np.ndarray]:
        """Return a layer's kernel, from inputs to outputs, and its bias."""
        return [self.weights.pop(f"{theirs}.{part}").T for part in ("weight", "bias")]

    def norm(self, x: Tensor, weights: Sequence[np.ndarray], name: str) -> Tensor:
        """Apply a layer norm."""
        return applied(layers.LayerNormalization(epsilon=self.epsilon, name=name), weights, x)

    def dense(
        self, x: Tensor, weights: Sequence[np.ndarray], name: str, activation: str | None = None
    ) -> Tensor:
        """Apply a dense layer."""
        layer = layers.Dense(len(weights[1]), activation, kernel_initializer="zeros", name=name)
        return applied(layer, weights, x)

    def attention(
        self, x: Tensor, theirs: str, output: Sequence[np.ndarray], name: str, **masks: Tensor
    ) -> Tensor:
        """Apply self-attention, whose last kernel and bias are the `output`."""
        heads, width = self.heads, x.shape[-1]
        values = [
            part.reshape(*part.shape[:-1], heads, -1)
            for role in ("query", "key", "value")
            for part in self.pair(f"{theirs}.{role}")
        ]
        values += [output[0].reshape(heads, -1, width), output[1]]
        layer = layers.MultiHeadAttention(
            heads, width // heads, kernel_initializer="zeros", name=name
        )
        return applied(layer, values, x, x, **masks)


def applied(
    layer: keras.Layer, weights: Sequence[np.ndarray], *inputs: Tensor, **options: Any
) -> Tensor:
    """Apply a new layer, and give it these weights."""
    outputs = layer(*inputs, **options)
    layer.set_weights([np.asarray(weight, np.float32) for weight in weights])
    return outputs
