"""Copies a model with its weights, layer by layer, so that subclasses can change it on the way."""

import functools
from typing import Any

import keras
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.models.graph import has_graph, input_structure, output_structure, trace_level
from keras_mixcal.tensor_types import Nested


def fresh_inputs(model: keras.Model) -> Nested:
    """Return new symbolic inputs like those of a model."""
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
        if id(op) in self._copies:
            return self._copies[id(op)](*args, **kwargs)
        if has_graph(op):
            self._copies[id(op)] = self.copy(op)
            return self._copies[id(op)](*args, **kwargs)
        # Nothing in these can change, and a config would lose their adapted vocabularies.
        if not getattr(op, "variables", None) or isinstance(op, keras.utils.FeatureSpace):
            return op(*args, **kwargs)

        twin = self._copies[id(op)] = self.make_twin(op)
        outputs = twin(*args, **kwargs)
        if twin is not op:
            _copy_weights(op, twin)
        return outputs

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        """Return an unbuilt layer like `layer`."""
        try:
            return type(layer).from_config(layer.get_config())
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"The layer {layer.name!r} cannot be copied. Give {type(layer).__name__} a "
                "`get_config` that `from_config` accepts, as saving it also requires."
            ) from error


def _copy_weights(source: keras.Layer, twin: keras.Layer) -> None:
    twin.set_weights(source.get_weights())
    for original, copied in zip(source.weights, twin.weights, strict=True):
        copied.trainable = original.trainable
    for layer in sublayers(twin):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # it computes with constants made from its weights
