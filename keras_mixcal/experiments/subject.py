"""A saved model together with the rows that it is evaluated on."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.data import load_dataset
from keras_mixcal.data.held_out import HeldOut, load_held_out
from keras_mixcal.data.pixel_cache import LARGEST_KEPT_SIDE, ShapeRule
from keras_mixcal.data.sources import kind_of
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import model_file, run_folder
from keras_mixcal.experiments.evaluation_settings import EvaluationSettings
from keras_mixcal.experiments.run_settings import DATA_OPTIONS
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader


@dataclass(frozen=True)
class Subject:
    """The labels of `data` are numbered as the model's outputs are.

    Attributes:
        source: What the data is called, as `--data` takes it.
        row_shape: What the model takes, if it says.
    """

    target: Path
    model: keras.Model
    source: str
    data: HeldOut
    row_shape: tuple[int | None, ...] | None
    input_range: tuple[float, float] | None

    def as_inputs(self, images: np.ndarray) -> np.ndarray:
        """Bring rows from the data's scale and shape to the model's."""
        return model_file.as_model_inputs(images, self.row_shape, self.input_range)

    def labelled(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's inputs and the labels of `"test"` or `"val"`."""
        return self.as_inputs(self.data.parts[part].images), self.data.parts[part].labels

    def validation(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows that the model is known not to have been trained on, if any."""
        return self.labelled("val") if "val" in self.data.parts else None


class SubjectLoader:
    """Opens targets, and reads each data set once."""

    def __init__(self, settings: EvaluationSettings) -> None:
        self._settings = settings
        self._held_out = functools.cache(load_held_out)
        self._dataset = functools.cache(load_dataset)

    def load(self, target: Path) -> Subject:
        """Raise if the model and the data do not go together."""
        settings = self._settings
        model = model_file.load_classifier(model_file.model_path(target))
        shape = model_file.row_shape(model)
        # Of a folder that the run was fitted on, only its own test images may be scored.
        needs_split = settings.tests_robustness or kind_of(settings.data or "digits") == "files"
        fitted_on = data_of_run(target) if needs_split else None
        source = settings.data or (fitted_on or {}).get("source")
        if source is None:
            raise InputError(f"{target} does not say what it was fitted on. Pass --data.")
        data = self._as_split_by_run(source, fitted_on) if fitted_on else None
        data = data or self._held_out(source, _rule_for(shape), bool(settings.inference))
        first = data.parts["test"].images[:1]
        sample = model_file.as_model_inputs(first, shape, settings.input_range)
        classes = LogitsReader(model, sample, settings.from_logits, own_weights=False).num_classes
        names = model.class_names if isinstance(model, CalibratedClassifier) else None
        data = data.for_classes(classes, names)
        return Subject(target, model, source, data, shape, settings.input_range)

    def _as_split_by_run(self, source: str, fitted_on: Mapping[str, Any]) -> HeldOut | None:
        """If this is the very data of the run, its validation rows are known."""
        try:
            reading = {name: fitted_on[name] for name in DATA_OPTIONS}
            if (kind := kind_of(source)) != "tfds":
                height, width, channels = fitted_on["image_shape"]
                of_files = {"image_size": (height, width), "channels": channels}
                reading |= of_files if kind == "files" else {"image_size": None}
            dataset = self._dataset(source, **reading)
            if dataset.fingerprint() != fitted_on["sha256"]:
                raise InputError("It has changed since.")
        except InputError as error:
            if self._settings.data is not None:
                return None
            raise InputError(
                f"The run was fitted on {source}. {error}\nPass --data to say where the rows are."
            ) from error
        return HeldOut(
            {"test": dataset.test.in_memory(), "val": dataset.validation.in_memory()},
            dataset.class_names,
            train_images=dataset.train.images,
        )


def _rule_for(shape: tuple[int | None, ...] | None) -> ShapeRule:
    height, width, channels = shape if shape and len(shape) == 3 else (None, None, None)
    size = (height, width) if height and width else None
    return ShapeRule(size, channels if channels in (1, 3) else None, LARGEST_KEPT_SIDE)


def data_of_run(target: Path) -> Mapping[str, Any] | None:
    """Return what a run's `config.json` says of the data that its model was fitted on."""
    config = run_folder.read_json(target, run_folder.CONFIG) if target.is_dir() else {}
    return config["data"] if "source" in config.get("data", ()) else None
