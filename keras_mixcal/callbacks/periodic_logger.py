import math
from typing import Any

import keras

from keras_mixcal.keras_internals import declare_directions
from keras_mixcal.robustness.attack import require_count
from keras_mixcal.tensor_types import Nested


class PeriodicLogger(keras.callbacks.Callback):
    """Base class of callbacks that log one costly accuracy every few epochs, and NaN between.

    The first epoch is always measured, because Keras's monitors never get over a NaN that comes
    first. So is the last.
    """

    async_safe = True

    def __init__(self, key: str, every: int, from_logits: bool | None, batch_size: int) -> None:
        super().__init__()
        require_count(every, "every")
        self.key, self.every = key, every
        self.from_logits, self.batch_size = from_logits, batch_size

    def sample(self) -> Nested:
        """Return a batch of model inputs, to build a model that is not yet built."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Get ready for `self.model`, and raise now if it does not suit the data."""
        raise NotImplementedError

    def measure(self) -> float:
        """Return the accuracy."""
        raise NotImplementedError

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if not self.model.built:
            self.model(self.sample())
        self.prepare()
        self._has_measured = False
        declare_directions(self.model, {self.key.removeprefix("val_"): "up"})

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        is_last = epoch + 1 == self.params.get("epochs")
        is_due = (epoch + 1) % self.every == 0 or is_last or not self._has_measured
        logs[self.key] = self.measure() if is_due else math.nan
        self._has_measured = True
