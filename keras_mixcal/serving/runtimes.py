"""Writes a model in a format, and runs the file in that format's own runtime, on the CPU.

The outputs bear the model's `output_names` in every format, and are returned in that order.
"""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving.formats import Format
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs, is_users_own
from keras_mixcal.surgery.graph import has_graph, input_structure
from keras_mixcal.tensor_types import Nested, Tensor

Inputs = list[np.ndarray]  # one for each of the model's, in Keras's flat order
Outputs = list[np.ndarray]


def write(format: Format, model: keras.Model, path: Path) -> None:
    """Write with Keras's own exporter."""
    if format.exporter is None:
        model.save(path)
    elif format.exporter == "onnx":
        _write_onnx(model, path)
    elif format.exporter == "litert":
        # Keras's own specs leave the number of rows open, even where the model fixes it.
        specs = [keras.InputSpec(x.dtype, x.shape, name=x.name) for x in model.inputs]
        _by_name(model).export(str(path), "litert", False, [nested(model, specs)])
    elif len(model.outputs) > 1:
        _by_name(model).export(str(path), format.exporter, verbose=False)
    else:
        _write_with_bare_endpoint(model, path)


def _by_name(model: keras.Model) -> keras.Model:
    """A signature keeps the keys of a dict, and numbers anything else."""
    return keras.Model(model.input, dict(zip(model.output_names, model.outputs, strict=True)))


def _write_with_bare_endpoint(model: keras.Model, path: Path) -> None:
    """Write a SavedModel whose `serve` returns the one tensor, and whose signatures name it."""
    import tensorflow as tf

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model.export(folder, "tf_saved_model", verbose=False)
        loaded = tf.saved_model.load(folder)
        (name,) = model.output_names
        named = tf.function(lambda inputs: {name: loaded.serve(inputs)}, autograph=False)
        signature = named.get_concrete_function(*loaded.serve.input_signature)
        tf.saved_model.save(loaded, str(path), {"serve": signature, "serving_default": signature})


def written_and_run(format: Format, model: keras.Model, path: Path, inputs: Inputs) -> Outputs:
    """Write the model, and return what the file gives."""
    write(format, model, path)
    with devices.on_cpu():
        return format.run(path, model, inputs)


def outputs_on_cpu(model: keras.Model, inputs: Inputs) -> Outputs:
    """Return a model's outputs in inference."""
    with devices.on_cpu(model):
        tensors = list(map(keras.ops.convert_to_tensor, inputs))
        outputs = model(nested(model, tensors), training=False)
        return [as_array(output) for output in keras.tree.flatten(outputs)]


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values, with floats as float32."""
    if keras.backend.is_float_dtype(tensor.dtype):
        tensor = keras.ops.cast(tensor, "float32")
    return np.asarray(keras.ops.convert_to_numpy(tensor))


def run_keras(path: Path, model: keras.Model, inputs: Inputs) -> Outputs:
    custom = {type(op).__name__: type(op) for op in sublayers(model) if is_users_own(op)}
    return outputs_on_cpu(keras.saving.load_model(path, custom, compile=False), inputs)


def run_saved_model(path: Path, model: keras.Model, inputs: Inputs) -> Outputs:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # `serve` alone does not keep the variables alive
    return _in_order(loaded.serve(nested(model, inputs)), model)


def run_onnx(path: Path, model: keras.Model, inputs: Inputs) -> Outputs:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [tensor.name for tensor in session.get_inputs()]
    return list(session.run(None, dict(zip(names, inputs, strict=True))))


def run_litert(path: Path, model: keras.Model, inputs: Inputs) -> Outputs:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    serve = interpreter.get_signature_runner(next(iter(interpreter.get_signature_list())))
    names = [tensor.name for tensor in model.inputs]
    if set(names) != set(stored := sorted(serve.get_input_details())):
        names = stored
    return _in_order(serve(**dict(zip(names, inputs, strict=True))), model)


def _in_order(outputs: Nested, model: keras.Model) -> Outputs:
    if len(model.outputs) > 1:
        outputs = [outputs[name] for name in model.output_names]
    return list(map(np.asarray, keras.tree.flatten(outputs)))


def nested(model: keras.Model, inputs: list[Any]) -> Nested:
    """Return a flat list in the structure of the model's inputs."""
    return keras.tree.pack_sequence_as(input_structure(model), inputs)


def _write_onnx(model: keras.Model, path: Path) -> None:
    """Write with Keras's exporter, and mend what tf2onnx cannot convert of stock layers."""
    import onnx
    import tensorflow as tf
    import tf2onnx.onnx_opset  # noqa: F401  (registers its own handlers, which ours then replace)
    from tf2onnx.handler import tf_op

    tf_op("Erfc")(_Erfc)
    tf_op("SelectV2")(_Where)
    for layer in sublayers(model):
        if isinstance(layer, keras.layers.Normalization):  # tf2onnx makes inputs of its tensors
            layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)
    names = model.output_names
    model = _WithArrays().copy(model)
    model(fresh_inputs(model))  # Keras exports only a model that has been called
    before = tf.config.functions_run_eagerly()
    # This inlines the XLA function that Keras puts around a grouped convolution.
    tf.config.run_functions_eagerly(True)
    try:
        model.export(str(path), "onnx", verbose=False)
    finally:
        tf.config.run_functions_eagerly(before)
    stored = onnx.load(path)
    for output, name in zip(stored.graph.output, names, strict=True):
        if output.name != name:
            stored.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
            output.name = name
    onnx.save(stored, path)


class _WithArrays(ModelCopier):
    """Shares the layers, and passes constants as arrays: tf2onnx makes inputs of tensors."""

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        args, kwargs = keras.tree.map_structure(
            lambda leaf: np.asarray(leaf) if keras.ops.is_tensor(leaf) else leaf, (args, kwargs)
        )
        return super().call(op, *args, **kwargs) if has_graph(op) else op(*args, **kwargs)


class _Where:
    """tf2onnx would multiply by the condition, through which a NaN that is not chosen leaks."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
        from onnx import TensorProto
        from tf2onnx.onnx_opset.controlflow import Select

        if graph.get_dtype(node.output[0]) == TensorProto.FLOAT:
            node.type = "Where"
        else:
            Select.version_9(graph, node, **kwargs)


class _Erfc:
    """1 − erf(x), in which TensorFlow writes GELU."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
        (x,) = node.input
        one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", [x]).output[0]])
