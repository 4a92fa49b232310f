"""The base of the callbacks that measure every few epochs."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.keras_internals import declare_directions
from keras_mixcal.serving.logits_reader import peek
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import labelled_batches


class PeriodicLogger(keras.callbacks.Callback):
    """Base class of callbacks that measure every few epochs, and log NaN between.

    The first epoch is always measured, because Keras's monitors never get over a NaN that comes
    first. So is the last. A key that is in the logs already stays. `directions` says for each key
    whether "up" or "down" is better, or None.
    """

    async_safe = True
    measures_first_epoch = True  # a resumed run has had its first

    def __init__(
        self, x: Nested, y: Nested, batch_size: int, directions: Mapping[str, Any], every: int
    ) -> None:
        super().__init__()
        require_count(every, "every")
        self._x = x
        self._y = y
        self.batch_size = batch_size
        self._directions = directions
        self.every = every

    def sample(self) -> Nested:
        """Return a batch of the inputs."""
        return peek(labelled_batches(self._x, self._y, self.batch_size))[0]

    def prepare(self) -> None:
        """Get ready for `self.model`, and raise now if it does not suit the data."""
        raise NotImplementedError

    def measure(self) -> dict[str, float]:
        """Return the figures by key."""
        raise NotImplementedError

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if not self.model.built:
            self.model(self.sample())
        self.prepare()
        self._has_measured = not self.measures_first_epoch
        declared = {key.removeprefix("val_"): way for key, way in self._directions.items() if way}
        declare_directions(self.model, declared)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        is_last = epoch + 1 == self.params.get("epochs")
        is_due = (epoch + 1) % self.every == 0 or is_last or not self._has_measured
        figures = self.measure() if is_due else {}
        for key in self._directions:
            logs.setdefault(key, figures.get(key, math.nan))
        self._has_measured = True
