"""Writes a model in a format, and runs the file in that format's own runtime, on the CPU."""

import tempfile
from pathlib import Path

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving.formats import Format
from keras_mixcal.serving.onnx_writing import write_onnx
from keras_mixcal.surgery.copying import is_users_own
from keras_mixcal.surgery.graph import input_structure
from keras_mixcal.tensor_types import Tensor

Inputs = list[np.ndarray]  # one for each of the model's, in Keras's flat order


def write(format: Format, model: keras.Model, path: Path) -> None:
    """Write with Keras's own exporter."""
    if format.exporter is None:
        model.save(path)
    elif format.exporter == "onnx":
        write_onnx(model, path)
    else:
        model.export(str(path), format.exporter, verbose=False)


def written_and_run(format: Format, model: keras.Model, path: Path, inputs: Inputs) -> np.ndarray:
    """Write the model, and return what the file gives."""
    write(format, model, path)
    with devices.on_cpu():
        return format.run(path, model, inputs)


def try_out(format: Format, model: keras.Model, inputs: Inputs) -> np.ndarray:
    """Return what a file of the model would give, and keep none."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return written_and_run(format, model, Path(folder, f"model{format.ending}"), inputs)


def predict_on_cpu(model: keras.Model, inputs: Inputs) -> np.ndarray:
    """Return a model's one output in inference."""
    with devices.on_cpu(model):
        tensors = list(map(keras.ops.convert_to_tensor, inputs))
        (outputs,) = keras.tree.flatten(model(_nested(model, tensors), training=False))
        return as_array(outputs)


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values, with floats as float32."""
    is_float = keras.backend.is_float_dtype(tensor.dtype)
    return np.asarray(
        keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32") if is_float else tensor)
    )


def run_keras(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    own = {type(layer).__name__: type(layer) for layer in sublayers(model) if is_users_own(layer)}
    return predict_on_cpu(keras.saving.load_model(path, own, compile=False), inputs)


def run_saved_model(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # `serve` alone does not keep the variables alive
    return np.asarray(loaded.serve(_nested(model, inputs)))


def run_onnx(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return np.asarray(session.run(None, dict(zip(names, inputs, strict=True)))[0])


def run_litert(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    serve = interpreter.get_signature_runner(next(iter(interpreter.get_signature_list())))
    names = [tensor.name for tensor in model.inputs]
    if set(names) != set(stored := sorted(serve.get_input_details())):
        names = stored
    (outputs,) = serve(**dict(zip(names, inputs, strict=True))).values()
    return np.asarray(outputs)


def _nested(model: keras.Model, inputs: Inputs) -> object:
    return keras.tree.pack_sequence_as(input_structure(model), inputs)
