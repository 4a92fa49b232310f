"""A head of dense layers in NumPy: its logits, its gradient, and its twin in Keras.

Keras would take longer to compile such a head than NumPy takes to train it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_mixcal.experiments.fit.heads.batches import Batch, blend
from keras_mixcal.layers import ConcatSquashDense, ConstantLambda
from keras_mixcal.tensor_types import Tensor

_DEEPEST_LOGIT = -30.0  # further down come subnormal numbers, which slow a processor a hundredfold


@dataclass(frozen=True)
class Dense:
    """x · kernel + bias, and with λ-mixup's gates that times 2·sigmoid(w_g·λ + b_g), plus w_s·λ.

    Attributes:
        gates: The rows w_g, b_g and w_s. While they are zero, the gates change nothing.
    """

    kernel: np.ndarray
    bias: np.ndarray
    gates: np.ndarray | None = None

    def gate(self, lam: np.ndarray | float) -> np.ndarray:
        """Return what the gates multiply by."""
        assert self.gates is not None
        return 1 + np.tanh(lam * (self.gates[0] / 2) + self.gates[1] / 2)  # NumPy's fastest form

    def folded(self) -> "Dense":
        """Return the layer without gates that does the same at λ = 1."""
        if self.gates is None:
            return self
        return Dense(self.kernel * self.gate(1.0), self.bias * self.gate(1.0) + self.gates[2])

    def applied_to(self, x: Tensor, activation: str | None = None) -> Tensor:
        """Return the outputs of a new Keras layer with these weights."""
        options = {"kernel_initializer": "zeros", "dtype": "float32"}
        if self.gates is None:
            layer = keras.layers.Dense(len(self.bias), activation, **options)
            outputs, weights = layer(x), [self.kernel, self.bias]
        else:
            layer = ConcatSquashDense(len(self.bias), activation, **options)
            outputs = layer([x, ConstantLambda(1.0)(x)])
            weights = [2 * self.kernel, 2 * self.bias, *self.gates]
        layer.set_weights(weights)
        return outputs


@dataclass(frozen=True)
class DenseHead:
    """A `FittedHead` whose layers have a ReLU between them."""

    layers: Sequence[Dense]

    def logits(self, x: np.ndarray) -> np.ndarray:
        *hidden, last = (layer.folded() for layer in self.layers)
        for layer in hidden:
            x = np.maximum(x @ layer.kernel + layer.bias, 0)
        return x @ last.kernel + last.bias

    def applied_to(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer.applied_to(x, "relu")
        return self.layers[-1].applied_to(x)


def backpropagate(layers: Sequence[Dense], batch: Batch, gradients: Sequence[Dense]) -> None:
    """Write the gradient of the batch's summed loss into arrays of the layers' shapes."""
    x = batch.inputs
    passed: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []
    lam = np.ones((len(x), 1), x.dtype) if batch.lam is None else batch.lam
    for layer in layers:
        inputs = np.maximum(x, 0, out=x) if passed else x
        x = ungated = inputs @ layer.kernel + layer.bias
        gate = None
        if layer.gates is not None:
            gate = layer.gate(lam)
            x = ungated * gate + lam * layer.gates[2]
        passed.append((inputs, ungated, gate))

    slopes = _slopes_of_loss(x, batch)
    for depth in reversed(range(len(layers))):
        (inputs, ungated, gate), gradient = passed[depth], gradients[depth]
        if gate is not None:
            assert gradient.gates is not None
            gradient.gates[2] = lam.T @ slopes
            slopes = slopes * gate
            of_sigmoid = slopes * ungated * (1 - gate / 2)
            gradient.gates[0] = lam.T @ of_sigmoid
            gradient.gates[1] = of_sigmoid.sum(axis=0)
        np.matmul(inputs.T, slopes, out=gradient.kernel)
        slopes.sum(axis=0, out=gradient.bias)
        if depth:
            slopes = (slopes @ layers[depth].kernel.T) * (inputs > 0)


def _slopes_of_loss(logits: np.ndarray, batch: Batch) -> np.ndarray:
    own = batch.own_logits
    if own is not None:
        logits = blend(logits, own)
    slopes = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _DEEPEST_LOGIT))
    slopes *= batch.targets.sum(axis=1, keepdims=True) / slopes.sum(axis=1, keepdims=True)
    slopes -= batch.targets
    if own is None:
        return slopes
    return own * slopes + ((1 - own) * slopes)[::-1]
