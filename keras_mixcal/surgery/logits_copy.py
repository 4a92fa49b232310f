"""Makes a copy of a classifier that returns logits."""

import warnings
from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers.predictions import invert_activation
from keras_mixcal.surgery.copying import ModelCopier, config_of, fresh_inputs, freshly_named
from keras_mixcal.surgery.head import Head, only_activates, without_activation
from keras_mixcal.tensor_types import Nested, Tensor


def copy_to_logits(model: keras.Model, head: Head, own_weights: bool = True) -> keras.Model:
    """Return a copy of `model` whose output is float32 logits.

    The head's activation is left out where it can be, because a saturated softmax has lost the
    logits that a temperature would need. Without `own_weights` the copy shares its layers with
    `model`, and cannot be saved.
    """
    inputs = fresh_inputs(model)
    copier = _ActivationRemover if own_weights else _ActivationSkipper
    outputs = copier(head.step.op if head.step else None).replay(model, inputs)
    logits = invert_activation(keras.tree.flatten(outputs)[0], head.still_applied)
    return keras.Model(inputs, logits, name="logits_model")


class _ActivationRemover(ModelCopier):
    def __init__(self, head_op: Any) -> None:
        super().__init__()
        self._head_op = head_op

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if op is self._head_op and only_activates(op):
            return keras.layers.Identity(name=op.name, dtype="float32")(args[0])
        return super().call(freshly_named(op), *args, **kwargs)

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        if layer is self._head_op:
            return type(layer).from_config({**config_of(layer), "activation": None})
        try:
            return super().make_twin(layer)
        except InputError as error:
            warnings.warn(
                f"{error} Until then the calibrated model shares its weights, and further "
                "training spoils the calibration.",
                stacklevel=2,
            )
            return layer


class _ActivationSkipper(_ActivationRemover):
    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        return _BeforeActivation(layer) if layer is self._head_op else layer


class _BeforeActivation(keras.Layer):
    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(name=layer.name, dtype=layer.dtype_policy, autocast=False)
        self.layer = layer
        self.built = True

    def call(self, inputs: Nested) -> Tensor:
        return without_activation(self.layer)(inputs)
