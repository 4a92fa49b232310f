"""Copies a model into stock layers for inference: λ goes into the weights, and training aids go."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from keras_mixcal import layers
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import ConcatSquash, LambdaGate
from keras_mixcal.surgery import copying
from keras_mixcal.surgery.conditioning import LAST_KERNEL, has_plain_kernel
from keras_mixcal.surgery.graph import has_graph, in_structure, input_structure, is_held_in_training
from keras_mixcal.tensor_types import Nested, Tensor

# They may be classes that a server lacks, and inference uses none of them.
_TRAINING_OPTIONS = ("_regularizer", "_constraint")
_IDLE_IN_INFERENCE = (layers.RandomCropFlip, layers.RandomDistortion, layers.TrainingOnly)
# Beside the classes whose names start with "Random". `RandomCrop` stays, for its shape.
_KERAS_AUGMENTATION = ("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment")
_HALF_PRECISION = ("float16", "bfloat16")


@dataclass(frozen=True)
class _Fixed:
    """Takes the place of the tensor λ."""

    lam: float


def folded_copy(
    model: keras.Model, lam: float | None = None, *, to_serve: bool = False
) -> keras.Model:
    """Return a float32 copy in which each `ConcatSquash` is the plain layer that it is at one λ.

    Args:
        model: One that `has_graph`, and gets any λ from a `ConstantLambda`.
        lam: In place of the λ of those layers.
        to_serve: Also leave out Keras's augmentation, and the regularisers and constraints.
    """
    inputs = copying.fresh_inputs(model)
    folder = _ServingFolder(lam) if to_serve else _Folder(lam)
    return keras.Model(inputs, folder.replay(model, inputs), name=model.name)


def scale_outputs(layer: keras.Layer, scale: np.ndarray, shift: np.ndarray) -> None:
    """Change the weights of a layer that `has_plain_kernel`, to give scale · output + shift."""
    kernel = getattr(layer, LAST_KERNEL[type(layer)][0])
    is_depthwise = LAST_KERNEL[type(layer)][1] == "depthwise"
    kernel.assign(kernel.numpy() * (scale.reshape(kernel.shape[-2:]) if is_depthwise else scale))
    if layer.bias is not None:
        layer.bias.assign(layer.bias.numpy() * scale + shift)


class _Folder(copying.ModelCopier):
    def __init__(self, lam: float | None) -> None:
        super().__init__()
        self._lam = lam
        self._folded: dict[tuple[Any, ...], keras.Layer] = {}

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if isinstance(op, layers.ConstantLambda):
            return _Fixed(op.lam if self._lam is None else self._lam)
        inputs: Nested = args[0] if args else next(iter(kwargs.values()), None)
        if isinstance(op, _IDLE_IN_INFERENCE):
            return _as_float32(inputs)
        if isinstance(op, layers.CalibratorLayer):
            return op.call(inputs)  # as `keras.ops` steps
        if any(isinstance(leaf, _Fixed) for leaf in tree.flatten((args, kwargs))):
            return self._call_at_lambda(op, inputs, kwargs)
        if not isinstance(op, keras.Layer):
            return copying.freshly_named(op)(*args, **kwargs)
        if op.compute_dtype in _HALF_PRECISION and not (has_graph(op) or op.variables):
            return self._once((id(op),), lambda: self.make_twin(op))(*args, **kwargs)
        return super().call(op, *args, **kwargs)

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        try:
            return type(layer).from_config(self.config(layer))
        except (NotImplementedError, TypeError, ValueError):
            return super().make_twin(layer)

    def config(self, layer: keras.Layer) -> dict[str, Any]:
        """Return the config of a layer's copy."""
        config = copying.config_of(layer)
        if layer.compute_dtype in _HALF_PRECISION:  # which most servers' processors would emulate
            config["dtype"] = re.sub(r"(mixed_)?b?float16$", "float32", layer.dtype_policy.name)
        return config

    def _call_at_lambda(self, op: Any, inputs: Nested, kwargs: dict[str, Any]) -> Nested:
        if not (has_graph(op) or isinstance(op, ConcatSquash | LambdaGate)):
            raise InputError(
                f"λ cannot be folded into {op.name!r}. Only `ConcatSquash` and `LambdaGate` layers "
                "of a Functional model may take it."
            )
        if has_graph(op):
            inputs = in_structure(input_structure(op), inputs)
        leaves = tree.flatten(inputs)
        tensors = [leaf for leaf in leaves if not isinstance(leaf, _Fixed)]
        key = (id(op), *(leaf for leaf in leaves if isinstance(leaf, _Fixed)))
        build = self._nested_model if has_graph(op) else self._plain_layer
        plain = self._once(key, lambda: build(op, leaves))
        options = {"training": kwargs["training"]} if "training" in kwargs else {}
        return plain(tensors if len(tensors) > 1 else tensors[0], **options)

    def _once(self, key: tuple[Any, ...], make: Callable[[], keras.Layer]) -> keras.Layer:
        """Return the layer for a key. One that is called at several λs has a name for each."""
        if key not in self._folded:
            layer = make()
            if earlier := sum(other[0] == key[0] for other in self._folded):
                layer.name += f"_at_{earlier}"
            self._folded[key] = layer
        return self._folded[key]

    def _nested_model(self, model: keras.Model, leaves: list[Any]) -> keras.Model:
        fresh = zip(leaves, tree.flatten(copying.fresh_inputs(model)), strict=True)
        given = [leaf if isinstance(leaf, _Fixed) else tensor for leaf, tensor in fresh]
        inputs = [leaf for leaf in given if not isinstance(leaf, _Fixed)]
        outputs = self.replay(model, given)
        return keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs, name=model.name)

    def _plain_layer(self, op: ConcatSquash | LambdaGate, leaves: list[Any]) -> keras.Layer:
        x, fixed = leaves
        gate = op if isinstance(op, LambdaGate) else op.gate
        scale = special.expit(gate.gate_weight.numpy() * fixed.lam + gate.gate_bias.numpy())
        shift = gate.shift_weight.numpy() * fixed.lam
        if isinstance(op, LambdaGate):
            return _by_channel(scale, shift, gate.axis, x, op.name)
        if not has_plain_kernel(op.layer):
            twin = self.make_twin(op.layer)
            inner = twin(keras.Input(batch_shape=x.shape))
            copying.copy_state(op.layer, twin)
            steps = [twin, _by_channel(scale, shift, gate.axis, inner, "gate")]
            return keras.Sequential([*steps, keras.layers.Activation(op.activation)], name=op.name)
        changes = {"name": op.name, "activation": op.activation, "use_bias": True}
        layer = type(op.layer).from_config(_without_rules(self.config(op.layer)) | changes)
        layer.build(x.shape)
        new_bias = [] if op.layer.use_bias else [np.zeros_like(shift)]
        layer.set_weights([*op.layer.get_weights(), *new_bias])
        scale_outputs(layer, scale, shift)
        return layer


class _ServingFolder(_Folder):
    """Also removes Keras's augmentation, which acts when a converter gives no `training`."""

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if not isinstance(op, keras.Layer) or is_held_in_training(kwargs):
            return super().call(op, *args, **kwargs)
        inputs = args[0] if args else next(iter(kwargs.values()), None)
        if type(op) is keras.layers.Pipeline:
            for layer in op.layers:
                inputs = self.call(layer, inputs)
            return inputs
        if _is_keras_augmentation(op) and isinstance(inputs, keras.KerasTensor):
            return _as_float32(inputs)
        if kwargs.get("training") or (not has_graph(op) and any(map(_acts_unasked, sublayers(op)))):
            kwargs["training"] = False
        return super().call(op, *args, **kwargs)

    def config(self, layer: keras.Layer) -> dict[str, Any]:
        return _without_rules(super().config(layer))


def _is_keras_augmentation(layer: keras.Layer) -> bool:
    kind = type(layer).__name__
    is_random = kind in _KERAS_AUGMENTATION or (kind.startswith("Random") and kind != "RandomCrop")
    return is_random and type(layer).__module__.startswith("keras.")


def _acts_unasked(layer: keras.Layer) -> bool:
    training = inspect.signature(layer.call).parameters.get("training")
    return training is not None and training.default is True


def _as_float32(x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else ops.cast(x, "float32")


def _without_rules(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: None if key.endswith(_TRAINING_OPTIONS) else value for key, value in config.items()
    }


def _by_channel(
    scale: np.ndarray, shift: np.ndarray, axis: int, x: Tensor, name: str
) -> keras.Layer:
    """Frozen batch norm is the stock layer that scales and shifts along any axis."""
    layer = keras.layers.BatchNormalization(axis, trainable=False, dtype="float32", name=name)
    layer.build(x.shape)
    layer.set_weights([scale, shift, np.zeros_like(scale), np.full_like(scale, 1 - layer.epsilon)])
    return layer
