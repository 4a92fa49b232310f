"""Classifies new inputs with a run's model, or any saved one."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.decisions.unknown import NO_DESCRIPTION
from keras_mixcal.calibration.inputs import class_names_or_numbers
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.kinds.base import InputBatch
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.predictor import Batch, PredictionSettings, Predictor
from keras_mixcal.models.encoder import encoder_in
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.model_file import ModelFile, mapped_pixels
from keras_mixcal.serving.model_scorer import ModelScorer

_PIXELS = (0, 255)


class FilePredictor(Predictor):
    """Opens a model, unless it is given, and raises now if it cannot give what is asked for."""

    scorer: ModelScorer

    def __init__(
        self, settings: PredictionSettings, group_by: str = "none", model: keras.Model | None = None
    ) -> None:
        self._group_by = group_by
        self._completing = threading.Lock()
        path = store.model.path_of(settings.target)
        self._file = file = ModelFile(path, settings.input_range, model)
        self.form = file.input_form(settings.image_size, settings.bit_depth)
        self._run_range = _PIXELS if settings.input_range else range_of_run(settings.target)
        if self._run_range != _PIXELS:
            self.form = replace(self.form, value_range=self._run_range)
        self.kind = self.form.kind
        self.column_names = self.form.column_names
        self.preparation = self.form.preparation
        self._encoder = encoder_in(file.model)

        if isinstance(file.model, CalibratedClassifier):
            classes = len(file.model.scorer().class_names)
        else:
            sample = file.as_inputs(self.kind.blank_rows(self.form))
            reader = LogitsReader(file.model, sample, settings.from_logits, own_weights=False)
            classes = reader.num_classes
        stated_names = file.description.get("class_names")
        if settings.class_order is not None:
            stated_names = stated_order(settings.class_order, classes)
        names = class_names_or_numbers(stated_names, classes)
        reading = self.kind.reading(self.form)
        if stated_names:
            reading += f" The outputs are {some_of(names, 12)}."
        else:
            reading += (
                " The model keeps no class names, so a class is the position of its output, "
                "from 0. Name them by `class_order`."
            )

        if isinstance(file.model, CalibratedClassifier):
            scorer = file.model.scorer(names)
            if scorer.known is None:
                reading += f" It cannot flag unknown inputs. {NO_DESCRIPTION}"
        else:
            no_scores = HeldOutScores(class_names=names)
            scorer = ModelScorer(reader.model, reader.probabilities, no_scores)
        if not file.description.get("calibrator"):
            warnings.warn(f"{path} holds no calibrator, so its confidence is raw.", stacklevel=2)
        super().__init__(scorer, settings, reading)

    def scorer_for(self, policy: Policy) -> Scorer:
        if isinstance(model := self._file.model, CalibratedClassifier):
            with self._completing:
                store.model.complete(self.settings.target, model, policy)
                self.scorer = model.scorer(self.class_names)
        return self.scorer

    def files_in(self, places: Sequence[Path]) -> list[str]:
        return self.kind.files_in(places)

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """A row of an `.npz` goes by the file's name, with its number in brackets."""
        return self._scored(self.kind.read(inputs, self.form, self._group_by))

    def of_arrays(self, rows: np.ndarray, name: str) -> Iterator[Batch]:
        """Score rows in memory, which messages call by a `name`."""
        return self._scored(self.kind.read_rows(rows, self.form, name))

    def outputs(self, inputs: np.ndarray) -> ModelOutputs:
        """Score one batch in the model's own scale. A frozen backbone goes by the cache."""
        if self._encoder is None or not self.uses_cache:
            return self.scorer.outputs(inputs)
        return self.scorer.outputs_through(self._encoder.encode, inputs)

    def _scored(self, batches: Iterable[InputBatch]) -> Iterator[Batch]:
        for batch in batches:
            scored = self.outputs(self._scaled(batch.inputs)) if len(batch.inputs) else None
            yield Batch(batch.ids, scored, batch.errors, inputs=batch.inputs, groups=batch.groups)

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        """Pixels are brought to the range of the run's data. Other numbers are in it already."""
        if rows.dtype == np.uint8 and self._run_range != _PIXELS:
            if self._run_range is None:
                raise InputError(
                    f"{self.settings.target} was fitted on numbers that are not 8-bit pixels. Pass "
                    "their values for black and white, such as `input_range=(0, 1)`."
                )
            rows = mapped_pixels(rows, self._run_range)
        return self._file.as_inputs(rows)


def range_of_run(target: Path) -> tuple[float, float] | None:
    """Return the values that black and white had in a run's data, or None if it did not tell."""
    data = store.config.fitted_on(target) or {}
    ends = data.get("value_range", _PIXELS) if len(data.get("image_shape", ())) > 1 else _PIXELS
    return None if ends is None else (ends[0], ends[1])
