"""The table of an export's formats."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.lazy import on_demand


@dataclass(frozen=True)
class Format:
    """One way to store a model.

    Attributes:
        ending: The ending of its files; "" for a folder.
        exporter: The format's name in `Model.export`, which needs TensorFlow, or None for `save`.
        run: Takes the path, the model that was written, and its inputs.
        packages: What must be installed.
    """

    ending: str
    exporter: str | None
    run: Callable[..., Any]
    packages: Sequence[str] = ()


def _runtime(name: str) -> Callable[..., Any]:
    return on_demand(f"serving.runtimes:run_{name}")


FORMATS = {
    "keras": Format(".keras", None, _runtime("keras")),
    "saved-model": Format("", "tf_saved_model", _runtime("saved_model")),
    "onnx": Format(".onnx", "onnx", _runtime("onnx"), ("onnxruntime", "tf2onnx")),
    "litert": Format(".tflite", "litert", _runtime("litert"), ("ai_edge_litert",)),
}


def format_for(path: Path, name: str | None, backend: str) -> Format:
    """Return the named format, or that of the path's ending. Raise unless it works here."""
    name = name or {format.ending: key for key, format in FORMATS.items()}.get(path.suffix)
    if name not in FORMATS:
        raise InputError(
            f"Cannot tell the format of {path}. End it in .keras, .onnx or .tflite, or give it no "
            f"ending for a SavedModel folder. The formats are: {', '.join(FORMATS)}."
        )
    format = FORMATS[name]
    if format.ending not in ("", path.suffix):
        raise InputError(f"The format {name} needs the ending {format.ending}: {path}")
    if format.exporter and backend != "tensorflow":
        raise InputError(
            f"The format {name} is not written on {backend}. A .keras file opens on any "
            "backend: export it with KERAS_BACKEND=tensorflow."
        )
    if missing := [p for p in format.packages if not importlib.util.find_spec(p)]:
        raise InputError(
            f"The format {name} needs more packages. Run `pip install {' '.join(missing)}`, "
            "or install the extra `export`."
        )
    return format


def description_path(path: Path) -> Path:
    """Return where the class names of an export are."""
    return path.with_name(f"{path.name}.json")
