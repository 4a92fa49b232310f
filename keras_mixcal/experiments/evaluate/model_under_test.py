"""A saved model together with the rows that it is evaluated on."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.class_order import require_plausible_order, stated_order
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Dataset, Split, held_out
from keras_mixcal.data.grouping import with_places, without_near_copies
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.npz_arrays import numbered
from keras_mixcal.data.readers import reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import without_trained
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.settings import READING_OPTIONS, EvaluationSettings
from keras_mixcal.robustness.rows import require_no_written_rows
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.model_file import ModelFile


class ModelUnderTest:
    """A saved model and its `data`, whose labels are numbered as the model's outputs are.

    Making one raises if the two do not go together. Models that share `data_sets`, an empty dict
    at first, read each data set and each model once.

    Attributes:
        source: What the data is called, as `data` names it.
        model_ids: The model's output for each of the data's own class ids.
        unsplit: What was taken to test on, if the data has no test part.
        trained_on: The fingerprints of its training images, if they are known.
        all_classes: Its own, and then those that only its `rival` has. `keep` drops their rows.
        offered: How many test rows there were, with those that it was trained on.
    """

    def __init__(
        self, target: Path, settings: EvaluationSettings, data_sets: dict, rival: Path | None = None
    ) -> None:
        self.target = target
        self.settings = settings
        self._data_sets = data_sets
        self.file = file = self._file_of(target)
        self._group_by = settings.group_by or "auto"
        if settings.tests_robustness:
            require_no_written_rows(file.model)
        # Of the files or vectors that the run was fitted on, only its own test rows may be scored.
        needs_split = (
            settings.tests_robustness
            or file.takes_written_rows
            or reader_for(settings.data or "digits").reads_files
            or (len(file.row_shape or ()) == 1 and Path(settings.data or "").is_file())
        )
        fitted_on = store.config.fitted_on(target) if needs_split else None
        if settings.data is not None:
            self.source = settings.data
        elif fitted_on:
            with asking_for_data(fitted_on["source"]):
                self.source = store.run_data.source_of(target, fitted_on)
        else:
            raise InputError(f"{target} does not say what it was fitted on. Pass `data`.")
        self.trained_on = store.run_data.trained_on(file, self.source)
        runs_split = self._as_split_by_run(fitted_on) if fitted_on else None
        data, self.unsplit = self._held_out(fitted_on) if runs_split is None else (runs_split, None)
        data = data if data.rows_read else with_places(data)
        if isinstance(data.kind, Written) and not file.takes_written_rows:
            raise InputError(
                f"The model takes images or vectors, and {self.source} is read as {data.kind.name}."
            )
        data, self.model_ids = self._numbered_as_outputs(data, rival)
        self.offered = len(data.test)
        if data.test.repeats_are_chance:  # `evaluate` would drop equal rows behind our back
            file.model.trained_on = None
        store.model.complete(target, file.model, settings.policy(data.class_names))
        self.data = without_trained(data, self.trained_on, to_train_on=False)
        if runs_split is None and self.trained_on is not None and self._group_by != "none":
            training_rows = store.run_data.training_rows(file.path.parent, self.trained_on)
            self.data = without_near_copies(self.data, training_rows)

    def keep(self, is_kept: np.ndarray) -> np.ndarray:
        """Keep only some test rows, as far as the model has their class, and return which."""
        train, validation, test = self.data.parts
        classes = len(self.data.class_names)
        is_kept = is_kept & (test.labels < classes)
        if is_kept.sum() < 2:
            raise InputError(f"{self.source} has too few rows of the classes of {self.target}.")
        parts = train, validation.take(validation.labels < classes), test.take(is_kept)
        self.data = self.data.with_parts(parts)
        return is_kept

    def previews(self, rows: np.ndarray | slice) -> Any:
        """Return the pictures or texts of some test rows, from before any flattening."""
        return self.data.test.kind.previews(self.data.test.inputs[rows], self.data.column_names)

    def require_plausible_order(self, test: Predictions) -> None:
        """Raise if the model's outputs on the test rows speak for another order of the classes."""
        names = list(self.data.class_names)
        # Keras and torchvision number folders in this order, so here a hint is enough.
        usual = np.argsort(names) if self._order_from == "data" else None
        if self._order_from != "user":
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
        if self._group_by == "none":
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
        return by if self._group_by == "auto" else self._group_by

    def _file_of(self, target: Path) -> ModelFile:
        file = ModelFile(store.model.path_of(target), self.settings.input_range)
        return self._data_sets.setdefault(target, file)

    def _held_out(self, fitted_on: Mapping[str, Any] | None) -> tuple[Dataset, str | None]:
        """Read the source in the shape that the model takes, as `load_held_out` does."""
        settings = self.settings
        shape = self.file.row_shape
        height, width, channels = shape if shape and len(shape) == 3 else (None, None, None)
        request = Request(
            self.source,
            image_size=(height, width) if height and width else None,
            channels=channels if channels in (1, 3) else None,
            resized_side=LARGEST_KEPT_SIDE,
            bit_depth=settings.bit_depth or self.file.description.get("bit_depth"),
            crop=self.file.crop,
            class_level=settings.class_level,
            label_column=settings.label_column,
            group_by=self._group_by,
            to_train_on=False,
            by=settings.by,
        )
        if self.file.takes_written_rows:
            label_column = settings.label_column or (fitted_on or {}).get("label_column")
            form = self.file.input_form(bit_depth=settings.bit_depth)
            request = replace(request, image_size=None, label_column=label_column, form=form)
        if request not in self._data_sets:
            self._data_sets[request] = held_out.load_held_out(request, bool(settings.inference))
        return self._data_sets[request]

    def _numbered_as_outputs(self, data: Dataset, rival: Path | None) -> tuple[Dataset, np.ndarray]:
        """Return the `data` and the `model_ids`, and note where the classes' order comes from."""
        settings = self.settings
        sample = self.file.as_inputs(data.test.inputs[:1])
        reader = LogitsReader(self.file.model, sample, settings.from_logits, own_weights=False)
        classes = reader.num_classes
        names = self.file.description.get("class_names")
        self._order_from = "model" if names else "data"
        # Among several models, those that know their own order keep it.
        if settings.class_order is not None and not (names and len(settings.targets) > 1):
            names = stated_order(settings.class_order, classes)
            self._order_from = "user"
            if not data.class_names and set(names) == set(numbered(classes)):
                data = replace(data, class_names=numbered(classes))  # the names are the labels
        theirs = (self._file_of(rival).description.get("class_names") or ()) if rival else ()
        ours = {name.casefold() for name in names or ()}
        lacked = [name for name in theirs if name.casefold() not in ours]
        if len(lacked) < len(theirs):  # with no name in common, they may only call them otherwise
            names = [*(names or ()), *lacked]
        data, ids = held_out.for_classes(data, max(len(names or ()), classes), names)
        self.all_classes = data.class_names
        return replace(data, class_names=data.class_names[:classes]), ids

    def _as_split_by_run(self, fitted_on: Mapping[str, Any]) -> Dataset | None:
        """If this is the very data of the run, read as it was, its validation rows are known."""
        asked = {name: getattr(self.settings, name) for name in READING_OPTIONS}
        if self._group_by == "none":  # the rows are the same without their groups
            del asked["group_by"]
        if any(value not in (None, fitted_on.get(name)) for name, value in asked.items()):
            return None
        source = self.source
        key = source, fitted_on["sha256"]
        try:
            with asking_for_data(source):
                dataset = self._data_sets.get(key) or store.run_data.as_split_by_run(
                    self.target, source, self.trained_on, self.settings.by
                )
        except InputError:
            if self.settings.data is not None:
                return None
            raise
        self._data_sets[key] = dataset
        if not dataset.test:
            share = "a sample" if fitted_on.get("train_size") else "all"
            raise InputError(
                f"The run has learned from {share} of {source}, so none of it can test the model. "
                "Pass `data` with other rows. Evaluated as it is, the run gives its out-of-fold "
                "figures."
            )
        reading = (
            f"This is the run's own data, so its {len(dataset.test):,} test "
            f"{dataset.kind.row_word}s are scored, and the {len(dataset.train):,} that it was "
            "trained on are left out."
        )
        return replace(dataset, notes=(), reading=[reading], already_trained_on=0)


@contextlib.contextmanager
def asking_for_data(source: str) -> Iterator[None]:
    """Say what settles it, if a run's own data cannot be read within the block."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"The run was fitted on {source}. {error}\nPass `data` to say where the rows are."
        ) from error
