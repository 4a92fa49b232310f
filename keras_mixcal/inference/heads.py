"""Finds the layers that a model's `predict` runs, and what they end in."""

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.layers.predictions import activation_for
from keras_mixcal.surgery.graph import Graph, has_graph
from keras_mixcal.surgery.head import Head, choose_head, count_outputs, read_head
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training import MixingWrapper
from keras_mixcal.training.compile_checks import (
    expects_logits,
    require_sound_head,
    warn_of_own_steps,
)


def declared_layers(model: keras.Model) -> keras.Model | None:
    """Return a model that `has_graph` and predicts as `model` does, or None if it is subclassed."""
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a keras.Model. Received: {type(model).__name__}")
    if has_graph(model):
        return model
    if not (isinstance(model, MixingWrapper) and has_graph(model.network)):
        return None
    model.follow_base()
    if not model.takes_lambda:
        return model.network
    inputs = model.symbolic_inputs()
    return keras.Model(inputs, model.classify(inputs))


def as_functional(model: keras.Model, sample: Nested) -> keras.Model:
    """Return the `declared_layers`, or a subclassed model as one step on inputs like `sample`."""
    if (declared := declared_layers(model)) is not None:
        return declared
    inputs = keras.tree.map_structure(_input_like, sample)
    classify = model.classify if isinstance(model, MixingWrapper) else model
    return keras.Model(inputs, classify(inputs))


def head_of(model: keras.Model, graph: Graph | None, from_logits: bool | None) -> Head:
    """Go by `from_logits`, or else the last steps of the model's graph, or else its loss."""
    read = None if graph is None else read_head(graph)
    width = None if graph is None else count_outputs(graph)
    trained = model
    declared = from_logits
    if isinstance(model, MixingWrapper):
        trained = model if model.compiled else model.network
        if from_logits is None:
            from_logits, declared = model.from_logits, model.declared_from_logits
    else:
        warn_of_own_steps(model, ["predict_step"])
    loss = keras.tree.flatten(trained.loss)[0]
    if from_logits is None and read is None:
        from_logits = expects_logits(loss)
    head = choose_head(read, from_logits, activation_for(width))
    require_sound_head(graph, head, loss, declared, one_label=True)
    if head is None:
        raise InputError(
            "Cannot tell whether the model returns logits or probabilities. "
            "Pass `from_logits=True` or `from_logits=False`."
        )
    return head


def _input_like(batch: Nested) -> keras.KerasTensor:
    dtype = dtype_of(batch)
    is_real = dtype == "uint8" or keras.backend.is_float_dtype(dtype)
    return keras.Input(tuple(batch.shape[1:]), dtype="float32" if is_real else dtype)
