"""A saved model together with the rows that it is evaluated on."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.class_order import require_plausible_order, stated_order
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Dataset, Split, held_out
from keras_mixcal.data.grouping import without_near_copies
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.npz_arrays import numbered
from keras_mixcal.data.readers import reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import without_trained
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.settings import READING_OPTIONS, EvaluationSettings
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.model_file import ModelFile


@dataclass(frozen=True)
class ModelUnderTest:
    """A saved model and its `data`, whose labels are numbered as the model's outputs are.

    Attributes:
        source: What the data is called, as `data` names it.
        model_ids: The model's output for each of the data's own class ids.
        unsplit: What was taken to test on, if the data has no test part.
        trained_on: The fingerprints of its training images, if they are known.
        order: Where the order of its classes comes from: the `"user"`, the `"model"` or the
            `"data"`.
        group_by: What was asked of the rows' groups.
    """

    target: Path
    file: ModelFile
    source: str
    data: Dataset
    model_ids: np.ndarray
    unsplit: str | None
    trained_on: np.ndarray | None
    order: str
    group_by: str = "auto"

    def require_plausible_order(self, test: Predictions) -> None:
        """Raise if the model's outputs on the test rows speak for another order of the classes."""
        names = list(self.data.class_names)
        # Keras and torchvision number folders in this order, so here a hint is enough.
        usual = np.argsort(names) if self.order == "data" else None
        if self.order != "user":
            require_plausible_order(test.labels, test.outputs, names, str(self.target), usual)

    def test(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's inputs and the labels of the test rows."""
        return self.file.as_inputs(self.data.test.inputs), self.data.test.labels

    def validation(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows that the model is known not to have been trained on, if any."""
        rows = self.data.validation
        return (self.file.as_inputs(rows.inputs), rows.labels) if rows else None

    def groups_of(self, rows: Split) -> Any:
        """Return the `groups` for `mixcal.evaluate`: a run's own, the declared ones, or a word."""
        if self.group_by == "none":
            return "none"
        if self.data.grouping is not None:
            return rows.units()
        return "auto" if rows.groups is None else rows.groups

    def what_groups_are(self, by: str) -> str:
        """Return the `by` of `metrics.json`, given the one that `mixcal.evaluate` has stated."""
        if by != "group":
            return by
        if self.data.grouping is not None:
            return self.data.grouping.by
        return by if self.group_by == "auto" else self.group_by


class TargetLoader:
    """Opens targets, and reads each data set once."""

    def __init__(self, settings: EvaluationSettings) -> None:
        self._settings = settings
        self._held_out = functools.cache(held_out.load_held_out)
        self._data_of_runs: dict[tuple[str, str], Dataset] = {}  # by the source and its SHA-256

    def load(self, target: Path) -> ModelUnderTest:
        """Return a target with its test rows, or raise if the two do not go together."""
        settings = self._settings
        file = ModelFile(store.model.path_of(target), settings.input_range)
        # Of the files or vectors that the run was fitted on, only its own test rows may be scored.
        needs_split = (
            settings.tests_robustness
            or reader_for(settings.data or "digits").reads_files
            or (len(file.row_shape or ()) == 1 and Path(settings.data or "").is_file())
        )
        fitted_on = store.config.fitted_on(target) if needs_split else None
        source = settings.data
        if source is None and fitted_on:
            with _asking_for_data(fitted_on["source"]):
                source = store.run_data.source_of(target, fitted_on)
        if source is None:
            raise InputError(f"{target} does not say what it was fitted on. Pass `data`.")
        trained_on = store.run_data.trained_on(file, source)
        asked = {name: getattr(settings, name) for name in READING_OPTIONS}
        if settings.group_by == "none":  # the rows are the same without their groups
            del asked["group_by"]
        data = unsplit = None
        group_by = settings.group_by or "auto"
        if fitted_on and all(value in (None, fitted_on.get(key)) for key, value in asked.items()):
            data = self._as_split_by_run(target, source, fitted_on, trained_on)
        is_the_runs_split = data is not None
        if data is None:
            request = _request_for(source, file, settings)
            data, unsplit = self._held_out(request, bool(settings.inference))
        data, model_ids, order = self._numbered_as_outputs(data, file)
        store.model.complete(target, file.model, settings.policy(data.class_names))
        data = without_trained(data, trained_on, to_train_on=False)
        if not is_the_runs_split and trained_on is not None and group_by != "none":
            data = without_near_copies(
                data, store.run_data.training_rows(file.path.parent, trained_on)
            )
        return ModelUnderTest(
            target, file, source, data, model_ids, unsplit, trained_on, order, group_by
        )

    def _numbered_as_outputs(
        self, data: Dataset, file: ModelFile
    ) -> tuple[Dataset, np.ndarray, str]:
        """Return the `data`, the `model_ids` and the `order` of a `ModelUnderTest`."""
        settings = self._settings
        sample = file.as_inputs(data.test.inputs[:1])
        reader = LogitsReader(file.model, sample, settings.from_logits, own_weights=False)
        classes = reader.num_classes
        names = file.description.get("class_names")
        order = "model" if names else "data"
        # Among several models, those that know their own order keep it.
        if settings.class_order is not None and not (names and len(settings.targets) > 1):
            names = stated_order(settings.class_order, classes)
            order = "user"
            if not data.class_names and set(names) == set(numbered(classes)):
                data = replace(data, class_names=numbered(classes))  # the names are the labels
        return *held_out.for_classes(data, classes, names), order

    def _as_split_by_run(
        self, target: Path, source: str, fitted_on: Mapping[str, Any], trained_on: np.ndarray | None
    ) -> Dataset | None:
        """If this is the very data of the run, its validation rows are known."""
        key = source, fitted_on["sha256"]
        try:
            with _asking_for_data(source):
                dataset = self._data_of_runs.get(key) or store.run_data.as_split_by_run(
                    target, source, trained_on
                )
        except InputError:
            if self._settings.data is not None:
                return None
            raise
        self._data_of_runs[key] = dataset
        if not dataset.test:
            share = "a sample" if fitted_on.get("train_size") else "all"
            raise InputError(
                f"The run has learned from {share} of {source}, so none of it can test the model. "
                "Pass `data` with other rows. Evaluated as it is, the run gives its out-of-fold "
                "figures."
            )
        reading = (
            f"This is the run's own data, so its {len(dataset.test):,} test images are scored, "
            f"and the {len(dataset.train):,} that it was trained on are left out."
        )
        return replace(dataset, notes=(), reading=[reading], already_trained_on=0)


@contextlib.contextmanager
def _asking_for_data(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"The run was fitted on {source}. {error}\nPass `data` to say where the rows are."
        ) from error


def _request_for(source: str, file: ModelFile, settings: EvaluationSettings) -> Request:
    shape = file.row_shape
    height, width, channels = shape if shape and len(shape) == 3 else (None, None, None)
    return Request(
        source,
        image_size=(height, width) if height and width else None,
        channels=channels if channels in (1, 3) else None,
        resized_side=LARGEST_KEPT_SIDE,
        bit_depth=settings.bit_depth or file.description.get("bit_depth"),
        crop=file.crop,
        class_level=settings.class_level,
        label_column=settings.label_column,
        group_by=settings.group_by or "auto",
        to_train_on=False,
    )
