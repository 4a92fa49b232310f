"""Cuts a model above its frozen backbone, so that the backbone's outputs can come from a cache."""

from collections.abc import Callable

import keras
import numpy as np

from keras_mixcal.surgery.copying import freshly_named
from keras_mixcal.surgery.graph import has_graph, trace_level

BACKBONE = "backbone"

# Gives a backbone's outputs on a batch of its inputs.
Encode = Callable[[np.ndarray], np.ndarray]


def frozen_backbone(model: keras.Model) -> keras.Model | None:
    """Return the frozen nested model `backbone`, if a model's inputs go to it and nowhere else."""
    if not has_graph(model) or BACKBONE not in [layer.name for layer in model.layers]:
        return None
    graph = trace_level(model)
    first, *later = graph.steps
    backbone = first.op
    if backbone.name != BACKBONE or not has_graph(backbone) or backbone.trainable_weights:
        return None
    is_chain = len(graph.inputs) == len(first.outputs) == len(graph.outputs) == 1
    if not is_chain or any(graph.inputs[0] in step.inputs for step in later):
        return None
    is_steady = not first.kwargs.get("training") and None not in first.outputs[0].shape[1:]
    return backbone if is_steady else None


def above_backbone(model: keras.Model) -> keras.Model:
    """Return a model on the same layers, which takes the outputs of the `frozen_backbone`.

    A layer of the backbone's name hands those on, so `with_features` finds every layer in it.
    """
    graph = trace_level(model)
    first, *later = graph.steps
    (cut,) = first.outputs
    inputs = keras.Input(batch_shape=cut.shape, dtype=cut.dtype, name="backbone_outputs")
    values = {cut: keras.layers.Identity(name=BACKBONE, dtype=cut.dtype)(inputs)}
    for step in later:
        step.run(values, freshly_named(step.op))
    return keras.Model(inputs, values[graph.outputs[0]], name=model.name)
