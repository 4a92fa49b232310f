"""Opens anybody's `.keras` classifier, and brings data to the form that it takes."""

import functools
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.table import kind_of_model
from keras_mixcal.errors import InputError
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.formats import description_path
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.training import MixingWrapper

_PIXELS = (0, 255)


@dataclass(frozen=True)
class ModelFile:
    """A saved classifier, with all that is known of how it takes its inputs.

    Attributes:
        input_range: What the pixels 0 and 255 become for the model. The default is what the
            description of an export states.
        loaded: The file's model, if it is in memory already.
    """

    path: Path
    input_range: tuple[float, float] | None = None
    loaded: keras.Model | None = None

    @functools.cached_property
    def stored(self) -> Mapping[str, Any]:
        """What the file says of its model, with nothing built."""
        with zipfile.ZipFile(self.path) as archive:
            return dict(json.loads(archive.read("config.json")))

    @functools.cached_property
    def model(self) -> keras.Model:
        """The model with its loss, if that is stock: a loss shows a regression or many labels."""
        if self.loaded is not None:
            return self.loaded
        model = load_classifier(self.path)
        loss = (self.stored.get("compile_config") or {}).get("loss")
        is_stock = isinstance(loss, dict) and loss.get("module") == "keras.losses"
        if has_graph(model) and (is_stock or isinstance(loss, str)):
            model.loss = keras.saving.deserialize_keras_object(loss, safe_mode=True)
        return model

    @functools.cached_property
    def description(self) -> Mapping[str, Any]:
        """The `class_names`, `calibrator` and `bit_depth` that a model or an export states."""
        if isinstance(model := self.model, CalibratedClassifier):
            return {
                "class_names": model.class_names,
                "calibrator": True,
                "bit_depth": model.bit_depth,
            }
        if not (described := description_path(self.path)).exists():
            return {}
        try:
            description = {"bit_depth": 16, **json.loads(described.read_bytes())}
        except (ValueError, TypeError) as error:
            raise InputError(f"{described} is damaged. Export the model again.") from error
        if kind := description.get("input_kind"):
            raise InputError(
                f"{self.path} is an export, which takes numbers in place of {kind}, as "
                f"{described.name} says. Name the run's folder."
            )
        return description

    @property
    def takes_written_rows(self) -> bool:
        """Whether the model takes texts or the rows of a table."""
        return getattr(self.model, "preparation", None) is not None

    @property
    def crop(self) -> bool:
        """Whether the model was trained on the centres of image files, and not on the whole."""
        if isinstance(self.model, CalibratedClassifier):
            return self.model.crop
        return self._preprocessing.get("crop") == "center"

    @functools.cached_property
    def row_shape(self) -> tuple[int | None, ...] | None:
        """The shape of one input row, or None if the model does not state it."""
        if isinstance(self.model, MixingWrapper):
            inputs = [x for x in keras.tree.flatten(self.model.symbolic_inputs()) if x is not None]
        else:
            inputs = self.model.inputs if has_graph(self.model) else []
        if len(inputs) > 1:
            raise InputError("The model has several inputs. Call `mixcal.evaluate` from Python.")
        return tuple(inputs[0].shape[1:]) if inputs else None

    def input_form(self, image_size: int | None = None, bit_depth: int | None = None) -> InputForm:
        """Return what new inputs are brought to. With `image_size`, vectors are flat images."""
        shape = self.row_shape or ()
        stated = getattr(self.model, "input_kind", None)
        kind = kind_of_model(shape, stated)
        if self.takes_written_rows and (image_size or bit_depth or self.input_range):
            raise InputError(
                f"The model takes {kind.name}. Leave out `image_size`, `input_range` and "
                "`bit_depth`."
            )
        if image_size:
            kind = IMAGES
        is_unscaled = self._preprocessing.get("kind") == "arrays" and self.input_range is None
        has_pixel_range = not is_unscaled or len(shape) < 2
        form = InputForm(
            kind,
            shape,
            value_range=self.range_for(_PIXELS) if has_pixel_range else None,
            bit_depth=bit_depth or self.description.get("bit_depth"),
            crop=self.crop,
            column_names=getattr(self.model, "column_names", None),
            preparation=getattr(self.model, "preparation", None),
        )
        return kind.completed(form, image_size)

    @property
    def _preprocessing(self) -> Mapping[str, Any]:
        return self.description.get("preprocessing", {})

    @property
    def _stated_range(self) -> tuple[float, float] | None:
        """Black and white by an export's description, where they are not 0 and 255."""
        low, high = self._preprocessing.get("value_range") or _PIXELS
        return None if (low, high) == _PIXELS else (low, high)

    def range_for(self, ends: tuple[float, float]) -> tuple[float, float]:
        """Return what the data's lowest and highest value become."""
        is_8_bit = tuple(ends) == _PIXELS
        if (target := self.input_range or (self._stated_range if is_8_bit else None)) is None:
            return ends
        low, high = mapped_pixels(np.array(ends, np.float32), target)
        return float(low), float(high)

    def as_inputs(self, x: np.ndarray) -> np.ndarray:
        """Bring rows from the data's scale and shape to the model's. Texts and cells stay raw."""
        if x.dtype == object:
            return x
        if self.input_range is not None:
            if x.dtype != np.uint8:
                raise InputError(
                    "`input_range` maps 8-bit pixels, and this data has none. Leave it out."
                )
            x = mapped_pixels(x, self.input_range)
        elif (ends := self._stated_range) and x.dtype == np.uint8:
            x = mapped_pixels(x, ends)
        elif ends and x.size and _lie_far_above(x, ends):
            raise InputError(
                f"{self.path} takes values from {ends[0]:g} to {ends[1]:g}, and the data has far "
                "higher ones. Bring them to that range, or save 8-bit pixels as uint8."
            )
        return x.reshape(len(x), *fitting_shape(x.shape[1:], self.row_shape))


def _lie_far_above(x: np.ndarray, ends: tuple[float, float]) -> bool:
    """Most rows must, so that one broken row is not taken for another scale."""
    highest = x.reshape(len(x), -1).max(axis=1)
    return bool(np.mean(np.isfinite(highest) & (highest > max(ends) + np.ptp(ends))) > 0.5)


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


def mapped_pixels(x: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """Return float32 values in which 0 and 255 have become the two `ends`."""
    low, high = ends
    return x * np.float32((high - low) / 255) + np.float32(low)


def fitting_shape(given: tuple[int, ...], shape: tuple[int | None, ...] | None) -> tuple[int, ...]:
    """Return the form of a row that a model takes, where no value has to change its place."""
    squeezed = tuple(size for size in given if size != 1)
    for candidate in (given, squeezed, (*squeezed, 1), (math.prod(given),)):
        if shape is None or (
            len(candidate) == len(shape)
            and all(s in (None, c) for s, c in zip(shape, candidate, strict=True))
        ):
            return candidate
    raise InputError(
        f"The model takes rows of shape {shape}, and the data has {given}. "
        "Choose the data that the model was made for, or save it in that shape as an .npz."
    )
