from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal import calibration
from keras_mixcal.calibration.calibrators.temperature import require_objective
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.inputs import as_class_ids, require_binning
from keras_mixcal.callbacks.periodic_logger import PeriodicLogger
from keras_mixcal.errors import InputError, no_calibration_warnings
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import labelled_batches

_BETTER = {
    "accuracy": "up",
    "ece": "down",
    "nll": "down",
    "calibrated_ece": "down",
    "calibrated_nll": "down",
    "mean_confidence": None,
    "temperature": None,
}


class CalibrationLogger(PeriodicLogger):
    """Logs after each epoch how calibrated the model is, and how well it could be calibrated.

    It adds `val_accuracy`, `val_ece`, `val_nll`, `val_calibrated_ece`, `val_calibrated_nll`,
    `val_mean_confidence` and `val_temperature` to the logs, except those that are there already.
    The temperature is that of all rows. The calibrated figures are cross-fitted: no row is scored
    with a temperature that it helped to fit. The model is not changed.

    List it before the callbacks that read its keys, because Keras calls them in order. Other
    arguments are as for `mixcal.calibrate`.

    Args:
        x: Held-out inputs; or batches of (x, y) that can be read again each epoch.
        y: Class ids or one-hot rows, when `x` holds arrays.
        num_bins: The equal-width bins of the ECE.
        prefix: What the keys start with. Give each of several loggers its own.
        every: Measure after the first epoch, every nth and the last, and log NaN between.
        groups: A value for each row, in the order of reading. Rows that share one share a fold.

    Examples:
        >>> x, y = np.eye(2)[[0, 1] * 5], np.array([0, 1] * 5)
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
        >>> model.compile("sgd", "sparse_categorical_crossentropy")
        >>> callbacks = [
        ...     mixcal.callbacks.CalibrationLogger(x, y),
        ...     keras.callbacks.EarlyStopping("val_calibrated_nll"),
        ... ]
        >>> "val_temperature" in model.fit(x, y, callbacks=callbacks, verbose=0).history
        True
    """

    def __init__(
        self,
        x: Nested,
        y: Nested = None,
        *,
        from_logits: bool | None = None,
        objective: str = "nll",
        num_bins: int = 15,
        batch_size: int = 128,
        prefix: str = "val_",
        every: int = 1,
        groups: ArrayLike | None = None,
    ) -> None:
        super().__init__(x, y, batch_size, {prefix + k: way for k, way in _BETTER.items()}, every)
        require_objective(objective)
        require_binning(num_bins, "width")
        if isinstance(x, Iterator):
            raise InputError(
                "A generator can be read only once. Pass arrays, `tf.data` or a PyDataset."
            )
        self.from_logits = from_logits
        self.objective = objective
        self.num_bins = num_bins
        self.prefix = prefix
        self._groups = groups if y is None else group_ids(groups, len(y))

    def prepare(self) -> None:
        self._reader = LogitsReader(self.model, self.sample(), self.from_logits, own_weights=False)
        if self._y is not None:
            as_class_ids(self._y, self._reader.num_classes, "y")

    def measure(self) -> dict[str, float]:
        return self._score(*self._reader.read(labelled_batches(self._x, self._y, self.batch_size)))

    def _score(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        """A run's training loop overrides this, to see whether the logits have diverged."""
        if not np.isfinite(logits).all():
            return {}
        fitting: dict[str, Any] = {"objective": self.objective, "num_bins": self.num_bins}
        with no_calibration_warnings():  # early epochs would repeat them
            temperature = calibration.fit_temperature(labels, logits, **fitting)
        raw = calibration.softmax(logits)
        calibrated = calibration.cross_fit(labels, logits, groups=self._groups, **fitting)
        figures = {
            "accuracy": calibration.accuracy(labels, raw),
            "ece": calibration.ece(labels, raw, self.num_bins),
            "nll": calibration.nll(labels, raw),
            "calibrated_ece": calibration.ece(labels, calibrated, self.num_bins),
            "calibrated_nll": calibration.nll(labels, calibrated),
            "mean_confidence": calibration.mean_confidence(raw),
            "temperature": temperature,
        }
        return {self.prefix + key: value for key, value in figures.items()}
