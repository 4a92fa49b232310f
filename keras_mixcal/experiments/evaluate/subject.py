"""A saved model together with the rows that it is evaluated on."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.class_order import require_plausible_order, stated_order
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import load_dataset
from keras_mixcal.data.held_out import HeldOut, load_held_out
from keras_mixcal.data.images.listing import Layout
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE, ShapeRule
from keras_mixcal.data.npz_arrays import numbered
from keras_mixcal.data.sources import kind_of
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import model_file
from keras_mixcal.experiments.evaluate.settings import READING_OPTIONS, EvaluationSettings
from keras_mixcal.experiments.store import run_data
from keras_mixcal.serving.logits_reader import LogitsReader


@dataclass(frozen=True)
class Subject:
    """The labels of `data` are numbered as the model's outputs are.

    Attributes:
        source: What the data is called, as `--data` takes it.
        row_shape: What the model takes, if it says.
        trained_on: The fingerprints of its training images, if they are known.
        order: Where the order of its classes comes from: the `"user"`, the `"model"` or the
            `"data"`.
    """

    target: Path
    model: keras.Model
    source: str
    data: HeldOut
    row_shape: tuple[int | None, ...] | None
    input_range: tuple[float, float] | None
    trained_on: np.ndarray | None
    order: str

    def require_plausible_order(self, test: Predictions) -> None:
        """Raise if the model's outputs on the test rows speak for another order of the classes."""
        names = list(self.data.class_names or ())
        # Keras and torchvision number folders in this order, so here a hint is enough.
        usual = np.argsort(names) if self.order == "data" else None
        if self.order != "user":
            require_plausible_order(test.labels, test.outputs, names, str(self.target), usual)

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
        path = model_file.model_path(target)
        model = model_file.load_with_loss(path)
        shape, described = model_file.row_shape(model), model_file.description(model, path)
        # Of a folder that the run was fitted on, only its own test images may be scored.
        needs_split = settings.tests_robustness or kind_of(settings.data or "digits") == "files"
        fitted_on = run_data.data_of_run(target) if needs_split else None
        source = settings.data or (fitted_on or {}).get("source")
        if source is None:
            raise InputError(f"{target} does not say what it was fitted on. Pass --data.")
        trained_on = run_data.trained_on(path, source, self._dataset)
        asked = {name: getattr(settings, name) for name in READING_OPTIONS}
        data = None
        if fitted_on and all(value in (None, fitted_on.get(key)) for key, value in asked.items()):
            data = self._as_split_by_run(source, fitted_on, trained_on)
        if data is None:
            depth = settings.bit_depth or described.get("bit_depth")
            layout = Layout(settings.class_level, settings.label_column)
            data = self._held_out(source, _rule_for(shape, depth), layout, bool(settings.inference))
        first = data.parts["test"].images[:1]
        sample = model_file.as_model_inputs(first, shape, settings.input_range)
        classes = LogitsReader(model, sample, settings.from_logits, own_weights=False).num_classes
        names = described.get("class_names")
        order = "model" if names else "data"
        # Among several models, those that know their own order keep it.
        if settings.class_order is not None and not (names and settings.targets[1:]):
            names, order = stated_order(settings.class_order, classes), "user"
            if data.class_names is None and set(names) == set(numbered(classes)):
                data = replace(data, class_names=numbered(classes))  # the names are the labels
        data = data.for_classes(classes, names).without(trained_on)
        return Subject(target, model, source, data, shape, settings.input_range, trained_on, order)

    def _as_split_by_run(
        self, source: str, fitted_on: Mapping[str, Any], trained_on: np.ndarray | None
    ) -> HeldOut | None:
        """If this is the very data of the run, its validation rows are known."""
        try:
            dataset = run_data.as_split_by_run(source, fitted_on, trained_on, self._dataset)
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
            reading=[
                f"This is the run's own data, so its {len(dataset.test):,} test images are scored, "
                f"and the {len(dataset.train):,} that it was trained on are left out."
            ],
        )


def _rule_for(shape: tuple[int | None, ...] | None, bit_depth: int | None) -> ShapeRule:
    height, width, channels = shape if shape and len(shape) == 3 else (None, None, None)
    size = (height, width) if height and width else None
    return ShapeRule(size, channels if channels in (1, 3) else None, LARGEST_KEPT_SIDE, bit_depth)
