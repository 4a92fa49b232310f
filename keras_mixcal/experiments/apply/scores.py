"""Applies a calibration's folder to files of new scores, without Keras."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.inputs import as_scores
from keras_mixcal.data.kinds.base import as_list, is_path
from keras_mixcal.data.predictions.new_scores import read_new_scores
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.predictor import Batch, PredictionSettings, Predictor


class ScorePredictor(Predictor):
    """Opens a folder from `calibrate`, and raises now if it cannot give what is asked for."""

    def __init__(self, settings: PredictionSettings, group_by: str | None = None) -> None:
        for name in ("image_size", "input_range", "bit_depth"):
            if getattr(settings, name) is not None:
                raise InputError(
                    f"{settings.target} takes scores, and no images. Leave out `{name}`."
                )
        self._group_by = group_by
        self._saved = saved = store.calibration.SavedCalibration(settings.target)
        words = CALIBRATOR_KINDS[saved.calibrator.method].words
        reading = (
            f"The classes are {some_of(saved.class_names, 12)}, and the calibrator is {words}."
        )
        super().__init__(saved, settings, reading)

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """A row of a file goes by its id; of several files, after the file's name."""
        inputs = as_list(inputs)
        if not (isinstance(inputs, list) and all(map(is_path, inputs))):
            yield from self._of_table(inputs)
            return
        for path in inputs:
            for batch in self._of_file(Path(path)):
                ids = [f"{path}: {name}" for name in batch.ids] if len(inputs) > 1 else batch.ids
                yield replace(batch, ids=ids)

    def _of_file(self, path: Path) -> Iterator[Batch]:
        asked = self.settings.from_logits, self.settings.class_order, self._group_by
        for rows in read_new_scores(path, self._saved.form, *asked):
            scored = self._saved.outputs(rows)
            yield Batch(rows.ids, scored, predicted=rows.predicted, groups=rows.groups)

    def _of_table(self, table: Any) -> Iterator[Batch]:
        """An array or a DataFrame is read as its file would be, with every check of that."""
        with tempfile.TemporaryDirectory() as folder:
            if any(isinstance(column, str) for column in getattr(table, "columns", ())):
                path = Path(folder, "inputs.csv")
                table.to_csv(path, index_label=None if "id" in table or table.index.name else "id")
            else:
                path = Path(folder, "inputs.npz")
                np.savez(path, scores=self._as_rows(table))
            try:
                yield from self._of_file(path)
            except InputError as error:
                message = str(error).replace(str(path), "`inputs`")
                if "line " in message.lower():
                    message += " The first row of `inputs` counts as line 2."
                raise InputError(message) from None

    def _as_rows(self, values: Any) -> np.ndarray:
        try:
            scores = as_scores(values, "`inputs`")
        except (TypeError, ValueError) as error:
            raise InputError(f"Pass files, an array or a DataFrame of scores. {error}") from error
        is_one_row = np.ndim(values) == 1 and len(self.class_names) > 2  # of two, it is a column
        return scores.T if is_one_row else scores
