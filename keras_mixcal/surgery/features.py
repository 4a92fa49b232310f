"""Brings out the vector from which a classifier makes its logits."""

from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.surgery.copying import fresh_inputs, freshly_named
from keras_mixcal.surgery.graph import Step, has_graph, trace_level
from keras_mixcal.tensor_types import Tensor


def with_features(model: keras.Model, layer: str | None = None) -> keras.Model | None:
    """Return a model on the same layers, which gives the output and then the features.

    Features are what the last layer with a kernel takes, or what the named `layer` gives, averaged
    over any pixels or tokens. A model without such a layer has none.
    """
    graph = trace_level(model)
    inputs = fresh_inputs(model)
    chosen = [s for s in graph.steps if (s.op.name == layer if layer else _is_learned(s))]
    if not chosen or len(graph.outputs) > 1:
        return None
    values = dict(zip(graph.inputs, tree.flatten(inputs), strict=True))
    features = None

    def tapped(*args: Any, **kwargs: Any) -> Tensor:
        nonlocal features
        op = chosen[-1].op
        if layer is None and has_graph(op) and (inner := with_features(op)) is not None:
            outputs, features = inner(*args, **kwargs)
            return outputs
        outputs = op(*args, **kwargs)
        features = outputs if layer else values[chosen[-1].inputs[0]]
        return outputs

    for step in graph.steps:
        step.run(values, tapped if step is chosen[-1] else freshly_named(step.op))
    outputs = values[graph.outputs[0]]
    if (vector := _as_vector(features)) is None:
        return None
    # An ensemble may call the model itself beside this one, so their names must differ.
    return keras.Model(inputs, [outputs, vector], name=f"{model.name}_with_features")


def _is_learned(step: Step) -> bool:
    return step.has_kernel or isinstance(step.op, keras.layers.Dense)


def _as_vector(x: Any) -> Tensor | None:
    if not (keras.backend.is_float_dtype(x.dtype) and len(x.shape) > 1 and x.shape[-1]):
        return None
    x = ops.cast(x, "float32")
    return ops.mean(x, axis=tuple(range(1, len(x.shape) - 1))) if len(x.shape) > 2 else x
