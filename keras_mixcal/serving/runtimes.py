"""The formats of an export: how each is told from its name, written, and run once written."""

import importlib.util
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving.onnx_writing import write_onnx
from keras_mixcal.surgery.copying import is_users_own
from keras_mixcal.surgery.graph import input_structure
from keras_mixcal.tensor_types import Tensor

Inputs = list[np.ndarray]  # one for each of the model's, in Keras's flat order


@dataclass(frozen=True)
class Format:
    """One way to store a model.

    Attributes:
        ending: That of its files; "" for a folder.
        exporter: Its name in `keras.Model.export`, or None for `save`.
        run: Takes the path, the model that was written, and its inputs.
        packages: For each backend that can write it, what must be installed.
    """

    ending: str
    exporter: str | None
    run: Callable[[Path, keras.Model, Inputs], np.ndarray]
    packages: dict[str, Sequence[str]]

    def require_packages(self, name: str) -> None:
        """Raise if it cannot be written and run here."""
        if (backend := keras.backend.backend()) not in self.packages:
            raise InputError(
                f"The format {name} is not written on {backend}. A .keras file opens on any "
                "backend: export it with KERAS_BACKEND=tensorflow."
            )
        if missing := [p for p in self.packages[backend] if not importlib.util.find_spec(p)]:
            raise InputError(
                f"The format {name} needs more packages. Run `pip install {' '.join(missing)}`, "
                "or install the extra `export`."
            )

    def write(self, model: keras.Model, path: Path) -> None:
        """Write with Keras's own exporter."""
        if self.exporter is None:
            model.save(path)
        elif self.exporter == "onnx":
            write_onnx(model, path)
        else:
            model.export(str(path), self.exporter, verbose=False)

    def written_and_run(self, model: keras.Model, path: Path, inputs: Inputs) -> np.ndarray:
        """Write the model, and return what the file gives on the CPU."""
        self.write(model, path)
        with devices.on_cpu():
            return self.run(path, model, inputs)

    def try_out(self, model: keras.Model, inputs: Inputs) -> np.ndarray:
        """Return what a file of the model would give, and keep none."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return self.written_and_run(model, Path(folder, f"model{self.ending}"), inputs)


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


def _run_keras(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    own = {type(layer).__name__: type(layer) for layer in sublayers(model) if is_users_own(layer)}
    return predict_on_cpu(keras.saving.load_model(path, own, compile=False), inputs)


def _run_saved_model(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # `serve` alone does not keep the variables alive
    return np.asarray(loaded.serve(_nested(model, inputs)))


def _run_onnx(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return np.asarray(session.run(None, dict(zip(names, inputs, strict=True)))[0])


def _run_litert(path: Path, model: keras.Model, inputs: Inputs) -> np.ndarray:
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


FORMATS = {
    "keras": Format(".keras", None, _run_keras, {"tensorflow": (), "jax": (), "torch": ()}),
    "saved-model": Format("", "tf_saved_model", _run_saved_model, {"tensorflow": ()}),
    "onnx": Format(".onnx", "onnx", _run_onnx, {"tensorflow": ("onnxruntime", "tf2onnx")}),
    "litert": Format(".tflite", "litert", _run_litert, {"tensorflow": ("ai_edge_litert",)}),
}


def format_for(path: Path, name: str | None) -> Format:
    """Return the named format, or that of the path's ending."""
    by_ending = {each.ending: key for key, each in FORMATS.items()}
    name = name or by_ending.get(path.suffix)
    if name not in FORMATS:
        raise InputError(
            f"Cannot tell the format of {path}. End it in .keras, .onnx or .tflite, or give it no "
            f"ending for a SavedModel folder. The formats are: {', '.join(FORMATS)}."
        )
    if FORMATS[name].ending not in ("", path.suffix):
        raise InputError(f"The format {name} needs the ending {FORMATS[name].ending}: {path}")
    FORMATS[name].require_packages(name)
    return FORMATS[name]
