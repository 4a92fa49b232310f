"""Scores the test rows after each epoch, which the papers' own protocols need."""

from typing import Any

import keras

from keras_mixcal import calibration
from keras_mixcal.data import ImageDataset, Split
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.training.batches import labelled_batches

PREFIX = "test_"


class EpochScores(keras.callbacks.Callback):
    """Logs `test_accuracy` and the like. Nothing in training reads them."""

    async_safe = True

    def __init__(self, dataset: ImageDataset, objective: str) -> None:
        super().__init__()
        self._dataset, self._objective = dataset, objective

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        sample = self._dataset.test.images[:1]
        self._reader = LogitsReader(self.model, sample, from_logits=None, own_weights=False)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        validation, (labels, logits) = map(
            self._read, (self._dataset.validation, self._dataset.test)
        )
        with no_calibration_warnings():
            temperature = calibration.fit_temperature(*validation, self._objective)
            optimal = calibration.fit_temperature(labels, logits, "ece")
        raw, calibrated, best = (calibration.softmax(logits, t) for t in (1, temperature, optimal))
        errors = [calibration.ece(labels, probs) for probs in (raw, calibrated, best)]
        figures = {
            "accuracy": calibration.accuracy(labels, raw),
            "ece": errors[0],
            "ece_mass": calibration.ece(labels, raw, binning="mass"),
            "calibrated_ece": errors[1],
            "optimal_ece": min(errors),
        }
        logs.update({PREFIX + key: value for key, value in figures.items()})

    def _read(self, rows: Split) -> tuple[Any, Any]:
        return self._reader.read(labelled_batches(rows.images, rows.labels, 128))
