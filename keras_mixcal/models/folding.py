"""Copies a model into stock layers for inference: λ goes into the weights, and training aids go."""

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from keras_mixcal.errors import InputError
from keras_mixcal.layers import (
    CalibratorLayer,
    ConcatSquash,
    ConstantLambda,
    LambdaGate,
    RandomCropFlip,
    TrainingOnly,
)
from keras_mixcal.models.conditioning import LAST_KERNEL
from keras_mixcal.models.copying import ModelCopier, fresh_inputs, freshly_named
from keras_mixcal.models.graph import has_graph, in_structure, input_structure
from keras_mixcal.tensor_types import Nested, Tensor

# They may be classes that a server lacks, and inference uses none of them.
_TRAINING_OPTIONS = ("_regularizer", "_constraint")
_IDLE_IN_INFERENCE = (RandomCropFlip, TrainingOnly)
_HALF_PRECISION = ("float16", "bfloat16")


@dataclass(frozen=True)
class _Fixed:
    """Takes the place of the tensor λ."""

    lam: float


def folded_copy(model: keras.Model, lam: float | None = None) -> keras.Model:
    """Return a float32 copy in which each `ConcatSquash` is the plain layer that it is at one λ.

    Args:
        model: One that `has_graph`, and gets any λ from a `ConstantLambda`.
        lam: In place of the λ of those layers.
    """
    inputs = fresh_inputs(model)
    return keras.Model(inputs, _Folder(lam).replay(model, inputs), name=model.name)


def scale_outputs(layer: keras.Layer, scale: np.ndarray, shift: np.ndarray) -> None:
    """Change a dense or convolution layer's weights, so that it gives scale · output + shift."""
    kernel = getattr(layer, LAST_KERNEL[type(layer)][0])
    is_depthwise = LAST_KERNEL[type(layer)][1] == "depthwise"
    kernel.assign(kernel.numpy() * (scale.reshape(kernel.shape[-2:]) if is_depthwise else scale))
    if layer.bias is not None:
        layer.bias.assign(layer.bias.numpy() * scale + shift)


class _Folder(ModelCopier):
    def __init__(self, lam: float | None) -> None:
        super().__init__()
        self._lam = lam
        self._folded: dict[tuple[Any, ...], keras.Layer] = {}
        self._versions: collections.Counter[int] = collections.Counter()

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if isinstance(op, ConstantLambda):
            return _Fixed(op.lam if self._lam is None else self._lam)
        inputs: Nested = args[0] if args else next(iter(kwargs.values()), None)
        if isinstance(op, _IDLE_IN_INFERENCE):
            return inputs if inputs.dtype == "float32" else ops.cast(inputs, "float32")
        if isinstance(op, CalibratorLayer):
            return op.call(inputs)  # as `keras.ops` steps
        if any(isinstance(leaf, _Fixed) for leaf in tree.flatten((args, kwargs))):
            return self._call_at_lambda(op, inputs, kwargs)
        if not isinstance(op, keras.Layer):
            return freshly_named(op)(*args, **kwargs)
        if op.compute_dtype in _HALF_PRECISION and not (has_graph(op) or op.variables):
            return self._once((id(op),), lambda: self.make_twin(op))(*args, **kwargs)
        return super().call(op, *args, **kwargs)

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        try:
            return type(layer).from_config(_for_inference(layer))
        except (NotImplementedError, TypeError, ValueError):
            return super().make_twin(layer)

    def _call_at_lambda(self, op: Any, inputs: Nested, kwargs: dict[str, Any]) -> Nested:
        if not (has_graph(op) or isinstance(op, ConcatSquash | LambdaGate)):
            raise InputError(
                f"λ cannot be folded into {op.name!r}. Only `ConcatSquash` and `LambdaGate` layers "
                "of a Functional model may take it."
            )
        leaves = tree.flatten(
            in_structure(input_structure(op), inputs) if has_graph(op) else inputs
        )
        tensors = [leaf for leaf in leaves if not isinstance(leaf, _Fixed)]
        key = (id(op), *(leaf for leaf in leaves if isinstance(leaf, _Fixed)))
        build = self._nested_model if has_graph(op) else self._plain_layer
        plain = self._once(key, lambda: build(op, leaves))
        options = {"training": kwargs["training"]} if "training" in kwargs else {}
        return plain(tensors if tensors[1:] else tensors[0], **options)

    def _once(self, key: tuple[Any, ...], make: Callable[[], keras.Layer]) -> keras.Layer:
        """A layer that is called at several λs has a version for each, with its own name."""
        if key not in self._folded:
            layer = self._folded[key] = make()
            if earlier := self._versions[key[0]]:
                layer.name += f"_at_{earlier}"
            self._versions[key[0]] += 1
        return self._folded[key]

    def _nested_model(self, model: keras.Model, leaves: list[Any]) -> keras.Model:
        fresh = zip(leaves, tree.flatten(fresh_inputs(model)), strict=True)
        given = [leaf if isinstance(leaf, _Fixed) else tensor for leaf, tensor in fresh]
        inputs = [leaf for leaf in given if not isinstance(leaf, _Fixed)]
        outputs = self.replay(model, given)
        return keras.Model(inputs if inputs[1:] else inputs[0], outputs, name=model.name)

    def _plain_layer(self, op: ConcatSquash | LambdaGate, leaves: list[Any]) -> keras.Layer:
        x, fixed = leaves
        gate = op if isinstance(op, LambdaGate) else op.gate
        scale = special.expit(gate.gate_weight.numpy() * fixed.lam + gate.gate_bias.numpy())
        shift = gate.shift_weight.numpy() * fixed.lam
        if isinstance(op, LambdaGate):
            return _by_channel(scale, shift, gate.axis, x, op.name)
        if type(op.layer) not in LAST_KERNEL:
            steps = [self.make_twin(op.layer)]
            inner = steps[0](keras.Input(batch_shape=x.shape))
            steps[0].set_weights(op.layer.get_weights())
            steps += [_by_channel(scale, shift, gate.axis, inner, "gate")]
            return keras.Sequential([*steps, keras.layers.Activation(op.activation)], name=op.name)
        own = {"name": op.name, "activation": op.activation, "use_bias": True}
        layer = type(op.layer).from_config({**_for_inference(op.layer), **own})
        layer.build(x.shape)
        new_bias = [] if op.layer.use_bias else [np.zeros_like(shift)]
        layer.set_weights([*op.layer.get_weights(), *new_bias])
        scale_outputs(layer, scale, shift)
        return layer


def _for_inference(layer: keras.Layer) -> dict[str, Any]:
    config = {
        key: None if key.endswith(_TRAINING_OPTIONS) else value
        for key, value in layer.get_config().items()
    }
    if layer.compute_dtype in _HALF_PRECISION:  # which most servers' processors would emulate
        config["dtype"] = "float32"
    return config


def _by_channel(
    scale: np.ndarray, shift: np.ndarray, axis: int, x: Tensor, name: str
) -> keras.Layer:
    """Frozen batch norm is the stock layer that scales and shifts along any axis."""
    layer = keras.layers.BatchNormalization(axis, trainable=False, dtype="float32", name=name)
    layer.build(x.shape)
    layer.set_weights([scale, shift, np.zeros_like(scale), np.full_like(scale, 1 - layer.epsilon)])
    return layer
