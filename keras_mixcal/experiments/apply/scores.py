"""Applies a calibration's folder to files of new scores, without Keras."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_mixcal.calibration.calibrators.calibrator import KINDS
from keras_mixcal.data.predictions.new_scores import read_new_scores
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.records import PredictionSettings, Predictor


class ScorePredictor(Predictor):
    """Opens a folder from `calibrate`, and raises now if it cannot give what is asked for."""

    def __init__(self, settings: PredictionSettings) -> None:
        for name in ("image_size", "input_range", "bit_depth"):
            if getattr(settings, name) is not None:
                raise InputError(
                    f"{settings.target} takes scores, and no images. Leave out `{name}`."
                )
        self._settings, self._saved = settings, store.calibration.read(settings.target)
        names, words = self._saved.known.class_names, KINDS[self._saved.calibrator.method].words
        reading = f"The classes are {some_of(names, 12)}, and the calibrator is {words}."
        super().__init__(names, self._saved.rule(settings.policy(names)), settings.top_k, reading)

    def predict(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield a record for each row. Its `path` is its id; of several files, after the name."""
        asked = self._settings.from_logits, self._settings.class_order
        files = [read_new_scores(Path(path), self._saved.known, *asked) for path in paths]
        for path, rows in zip(paths, files, strict=True):
            records = self._records(
                *self._saved.apply(rows.outputs, rows.from_logits), rows.predicted
            )
            for name, record in zip(rows.ids, records, strict=True):
                yield {"path": f"{path}: {name}" if paths[1:] else name, **record}
