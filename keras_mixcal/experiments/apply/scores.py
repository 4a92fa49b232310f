"""Applies a calibration's folder to files of new scores, without Keras."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.predictions.new_scores import read_new_scores
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.records import Batch, PredictionSettings, Predictor


class ScorePredictor(Predictor):
    """Opens a folder from `calibrate`, and raises now if it cannot give what is asked for."""

    def __init__(self, settings: PredictionSettings, group_by: str | None = None) -> None:
        for name in ("image_size", "input_range", "bit_depth"):
            if getattr(settings, name) is not None:
                raise InputError(
                    f"{settings.target} takes scores, and no images. Leave out `{name}`."
                )
        self._settings, self._saved = settings, store.calibration.read(settings.target)
        config, self._group_by = store.config.read(settings.target), group_by
        self._form = replace(
            self._saved.form,
            group_by=config.get("group_by", ""),
            has_stated_order=" --class-order " in config.get("command", ""),
            has_negative_outputs=bool(self._saved.rows.outputs.min() < 0),
        )
        names, words = (
            self._saved.form.class_names,
            CALIBRATOR_KINDS[self._saved.calibrator.method].words,
        )
        reading = f"The classes are {some_of(names, 12)}, and the calibrator is {words}."
        policy = settings.policy(names)
        super().__init__(self._saved.held_out(policy), policy, settings.top_k, reading)

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        """A row goes by its id; of several files, after the file's name."""
        asked = self._settings.from_logits, self._settings.class_order, self._group_by
        for path in paths:
            for rows in read_new_scores(Path(path), self._form, *asked):
                scored = ModelOutputs.of(
                    *self._saved.apply(rows.outputs, rows.from_logits), self.known
                )
                ids = [f"{path}: {name}" for name in rows.ids] if paths[1:] else rows.ids
                yield Batch(ids, scored, predicted=rows.predicted, groups=rows.groups)
