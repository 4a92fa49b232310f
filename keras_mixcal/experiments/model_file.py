"""Opens anybody's `.keras` classifier, and brings data to the form that it takes."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import run_folder
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.exporting import description_path
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.training import MixingWrapper


def model_path(target: Path) -> Path:
    """Return the `.keras` file that a run's folder, or a file, stands for."""
    if not target.exists():
        raise InputError(f"{target} does not exist. Name a run's folder or a .keras file.")
    if target.is_dir() and not (target / run_folder.MODEL).exists():
        unfinished = (target / run_folder.CHECKPOINT).exists()
        way_out = "Finish it with `fit --resume`." if unfinished else "Name a run's folder."
        raise InputError(f"{target} has no {run_folder.MODEL}. {way_out}")
    return target / run_folder.MODEL if target.is_dir() else target


def load_classifier(path: Path) -> keras.Model:
    """Load a model in Keras's safe mode, which runs no code from the file."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras file, or is cut short. Write it with `save`.")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    # The file decides what is built, and each layer may raise anything.
    except Exception as error:
        cause = str(error).strip().splitlines()[-1].split(". ")[0][:300].rstrip(".")
        raise InputError(
            f"Keras cannot open {path}: {cause}.\nA model with layers or lambdas of your own needs "
            "your code: load it in Python, and call `mixcal.evaluate`."
        ) from error


def load_with_loss(path: Path) -> keras.Model:
    """Also give it its loss, if that is a stock one, which shows a regression or several labels."""
    model = load_classifier(path)
    loss = (stored_config(path).get("compile_config") or {}).get("loss")
    is_stock = isinstance(loss, dict) and loss.get("module") == "keras.losses"
    if has_graph(model) and (is_stock or isinstance(loss, str)):
        model.loss = keras.saving.deserialize_keras_object(loss, safe_mode=True)
    return model


def stored_config(path: Path) -> Mapping[str, Any]:
    """Return what a `.keras` file says of its model, with nothing built."""
    with zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("config.json")))


def description(model: keras.Model, path: Path) -> Mapping[str, Any]:
    """Return the `class_names`, `calibrator` and `bit_depth` that a model or an export states."""
    if isinstance(model, CalibratedClassifier):
        return {"class_names": model.class_names, "calibrator": True, "bit_depth": model.bit_depth}
    if not (described := description_path(path)).exists():
        return {}
    try:
        return {"bit_depth": 16, **json.loads(described.read_bytes())}  # as for a model
    except (ValueError, TypeError) as error:
        raise InputError(f"{described} is damaged. Export the model again.") from error


def row_shape(model: keras.Model) -> tuple[int | None, ...] | None:
    """Return the shape of one input row, or None if the model does not state it."""
    if isinstance(model, MixingWrapper):
        inputs = [x for x in keras.tree.flatten(model.symbolic_inputs()) if x is not None]
    else:
        inputs = model.inputs if has_graph(model) else []
    if len(inputs) > 1:
        raise InputError("The model has several inputs. Call `mixcal.evaluate` from Python.")
    return tuple(inputs[0].shape[1:]) if inputs else None


def mapped_pixels(x: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """Return float32 values in which 0 and 255 have become the two `ends`."""
    low, high = ends
    return x * np.float32((high - low) / 255) + np.float32(low)


def as_model_inputs(
    x: np.ndarray, shape: tuple[int | None, ...] | None, input_range: tuple[float, float] | None
) -> np.ndarray:
    """Map 8-bit pixels to `input_range`, and add or drop axes where no value changes its place."""
    if input_range is not None:
        if x.dtype != np.uint8:
            raise InputError(
                "--input-range maps 8-bit pixels, and this data has none. Leave it out."
            )
        x = mapped_pixels(x, input_range)
    if shape is None:
        return x
    given, squeezed = x.shape[1:], tuple(size for size in x.shape[1:] if size != 1)
    for candidate in (given, squeezed, (*squeezed, 1), (math.prod(given),)):
        if len(candidate) == len(shape) and all(
            s in (None, c) for s, c in zip(shape, candidate, strict=True)
        ):
            return x.reshape(len(x), *candidate)
    raise InputError(
        f"The model takes rows of shape {shape}, and the data has {given}. "
        "Choose the data that the model was made for, or save it in that shape as an .npz."
    )
