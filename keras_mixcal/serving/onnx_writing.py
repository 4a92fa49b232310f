"""Mends what tf2onnx cannot convert of Keras's stock layers."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.keras_internals import sublayers
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.tensor_types import Nested


def write_onnx(model: keras.Model, path: Path) -> None:
    """Write with Keras's exporter, on TensorFlow."""
    import tensorflow as tf
    from tf2onnx.handler import tf_op

    tf_op("Erfc")(_Erfc)
    for layer in sublayers(model):
        if isinstance(layer, keras.layers.Normalization):  # tf2onnx makes inputs of its tensors
            layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)
    model = _WithArrays().copy(model)
    model(fresh_inputs(model))  # Keras exports only a model that has been called
    before = tf.config.functions_run_eagerly()
    # This inlines the XLA function that Keras puts around a grouped convolution.
    tf.config.run_functions_eagerly(True)
    try:
        model.export(str(path), "onnx", verbose=False)
    finally:
        tf.config.run_functions_eagerly(before)


class _WithArrays(ModelCopier):
    """Shares the layers, and passes constants as arrays: tf2onnx makes inputs of tensors."""

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        args, kwargs = keras.tree.map_structure(
            lambda leaf: np.asarray(leaf) if keras.ops.is_tensor(leaf) else leaf, (args, kwargs)
        )
        return super().call(op, *args, **kwargs) if has_graph(op) else op(*args, **kwargs)


class _Erfc:
    """1 − erf(x), in which TensorFlow writes GELU."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
        (x,) = node.input
        one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", [x]).output[0]])
