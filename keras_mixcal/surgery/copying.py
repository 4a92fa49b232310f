"""Copies a model with its weights, layer by layer, so that subclasses can change it on the way."""

import functools
import inspect
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.surgery.graph import has_graph, input_structure, output_structure, trace_level
from keras_mixcal.tensor_types import Nested

_FUNCTIONS = ("activation", "constraint", "initializer", "regularizer")
_PLAIN = (bool, int, float, str, np.number, np.ndarray)


def fresh_inputs(model: keras.Model) -> Nested:
    """Return new symbolic inputs like a model's."""
    return tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, sparse=x.sparse, name=x.name),
        input_structure(model),
    )


def freshly_named(op: Any) -> Any:
    """Return a layer as it is, and a `keras.ops` step under a new name.

    Keras numbers steps anew in each process, so a loaded `cast_1` may clash with one added later.
    """
    if isinstance(op, keras.Layer):
        return op
    return type(op).from_config({k: v for k, v in op.get_config().items() if k != "name"})


class ModelCopier:
    """Makes Functional copies. Nesting, names, shared layers and frozen weights are kept."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def copy(self, model: keras.Model) -> keras.Model:
        """Return a copy of a model that `has_graph`."""
        inputs = fresh_inputs(model)
        copy = keras.Model(inputs, self.replay(model, inputs), name=model.name)
        if not model.trainable and not copy.trainable_weights:
            copy.trainable = False
        return copy

    def replay(self, model: keras.Model, inputs: Nested) -> Nested:
        """Send symbolic inputs through `self.call` of each of the model's steps."""
        graph = trace_level(model)
        values = dict(zip(graph.inputs, tree.flatten(inputs), strict=True))
        for step in graph.steps:
            step.run(values, functools.partial(self.call, step.op))
        outputs = [values[slot] for slot in graph.outputs]
        return tree.pack_sequence_as(output_structure(model), outputs)

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        """Call the copy of `op`, which is made on first use."""
        if has_graph(op) and id(op) not in self._copies:
            self._copies[id(op)] = self.copy(op)
        if id(op) in self._copies:
            return self._copies[id(op)](*args, **kwargs)
        # Nothing in these can change, and a config would lose their adapted vocabularies.
        if not getattr(op, "variables", None) or isinstance(op, keras.utils.FeatureSpace):
            return op(*args, **kwargs)

        twin = self._copies[id(op)] = self.make_twin(op)
        outputs = twin(*args, **kwargs)
        if twin is not op:
            copy_state(op, twin)
        return outputs

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        """Return an unbuilt layer like `layer`."""
        try:
            return type(layer).from_config(config_of(layer))
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"The layer {layer.name!r} cannot be copied. Give {type(layer).__name__} a "
                "`get_config` that `from_config` accepts, as saving it also requires."
            ) from error


def config_of(layer: keras.Layer) -> dict[str, Any]:
    """Return a layer's config. A stock one holds the user's functions, registered or not."""
    config = dict(layer.get_config())
    if not type(layer).__module__.startswith("keras."):
        return config
    for key in config:
        if key.endswith(_FUNCTIONS) and callable(getattr(layer, key, None)):
            config[key] = getattr(layer, key)
    return config


def is_users_own(layer: keras.Layer) -> bool:
    """Whether a layer's class is neither Keras's nor this package's."""
    return not type(layer).__module__.startswith(("keras.", "keras_mixcal."))


def plain_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return the numbers, texts and arrays that a layer holds beside those of every layer.

    For a user's own layer, whose config may leave them out, its plain functions count too.
    """

    def is_plain(value: Any) -> bool:
        if inspect.isfunction(value):
            return is_users_own(layer) and value.__closure__ is None
        leaves = value if isinstance(value, list | tuple) and value else [value]
        return all(isinstance(leaf, _PLAIN) for leaf in leaves)

    return {
        name: value
        for name, value in vars(layer).items()
        # TensorFlow's tracking starts its names so.
        if name not in _of_every_layer() and not name.startswith("_self_") and is_plain(value)
    }


def copy_state(source: keras.Layer, twin: keras.Layer) -> None:
    """Give a built twin the weights of a layer, and all that was set on it after its config."""
    inner = list(zip(sublayers(source), sublayers(twin), strict=False))
    for original, copied in inner:  # such as the projections of an attention layer
        if type(original) is not type(copied):
            continue
        if original.quantization_mode and not copied.quantization_mode:
            copied.quantize(original.quantization_mode, config=original.quantization_config)
        if getattr(original, "lora_enabled", False) and not copied.lora_enabled:
            copied.enable_lora(original.lora_rank, original.lora_alpha)
        if not has_graph(original):
            for name, value in plain_attributes(original).items():
                setattr(copied, name, value)
        copied.trainable = original.trainable
    if [w.shape for w in source.weights] != [w.shape for w in twin.weights]:
        raise InputError(
            f"The layer {source.name!r} cannot be copied: its config makes other weights. Give "
            f"{type(source).__name__} a `get_config` with all its arguments, as saving requires."
        )
    twin.set_weights(source.get_weights())
    for original, copied in zip(source.weights, twin.weights, strict=True):
        copied.trainable = original.trainable
        copied.regularizer, copied.constraint = original.regularizer, original.constraint
    for layer in sublayers(twin):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # it computes with constants made from its weights


@functools.cache
def _of_every_layer() -> frozenset[str]:
    return frozenset(vars(keras.Model(name="blank")))
