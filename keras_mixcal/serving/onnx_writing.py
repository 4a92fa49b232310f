"""Mends what tf2onnx cannot convert of Keras's stock layers."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.keras_internals import sublayers


def write_onnx(model: keras.Model, path: Path) -> None:
    """Write with Keras's exporter, on TensorFlow."""
    import tensorflow as tf
    from tf2onnx.handler import tf_op

    tf_op("Erfc")(_Erfc)
    for layer in sublayers(model):
        if isinstance(layer, keras.layers.Normalization):  # tf2onnx makes inputs of its tensors
            layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)
    before = tf.config.functions_run_eagerly()
    # This inlines the XLA function that Keras puts around a grouped convolution.
    tf.config.run_functions_eagerly(True)
    try:
        model.export(str(path), "onnx", verbose=False)
    finally:
        tf.config.run_functions_eagerly(before)


class _Erfc:
    """1 − erf(x), in which TensorFlow writes GELU."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
        (x,) = node.input
        one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", [x]).output[0]])
