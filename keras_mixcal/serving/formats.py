"""The table of an export's formats."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.lazy import on_demand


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
    run: Callable[..., Any]
    packages: Mapping[str, Sequence[str]]


def _format(ending: str, exporter: str | None, run: str, **packages: Sequence[str]) -> Format:
    return Format(ending, exporter, on_demand(f"serving.runtimes:{run}"), packages)


FORMATS = {
    "keras": _format(".keras", None, "run_keras", tensorflow=(), jax=(), torch=()),
    "saved-model": _format("", "tf_saved_model", "run_saved_model", tensorflow=()),
    "onnx": _format(".onnx", "onnx", "run_onnx", tensorflow=("onnxruntime", "tf2onnx")),
    "litert": _format(".tflite", "litert", "run_litert", tensorflow=("ai_edge_litert",)),
}


def format_for(path: Path, name: str | None, backend: str) -> Format:
    """Return the named format, or that of the path's ending. Raise unless it works here."""
    name = name or {each.ending: key for key, each in FORMATS.items()}.get(path.suffix)
    if name not in FORMATS:
        raise InputError(
            f"Cannot tell the format of {path}. End it in .keras, .onnx or .tflite, or give it no "
            f"ending for a SavedModel folder. The formats are: {', '.join(FORMATS)}."
        )
    found = FORMATS[name]
    if found.ending not in ("", path.suffix):
        raise InputError(f"The format {name} needs the ending {found.ending}: {path}")
    if backend not in found.packages:
        raise InputError(
            f"The format {name} is not written on {backend}. A .keras file opens on any "
            "backend: export it with KERAS_BACKEND=tensorflow."
        )
    if missing := [p for p in found.packages[backend] if not importlib.util.find_spec(p)]:
        raise InputError(
            f"The format {name} needs more packages. Run `pip install {' '.join(missing)}`, "
            "or install the extra `export`."
        )
    return found
