import math
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import NonFiniteLossError


class NonFiniteLossGuard(keras.callbacks.Callback):
    """Stops training when the loss turns NaN or infinite, and raises `NonFiniteLossError`.

    It also raises at the end of an epoch that has left NaN or infinity in the trained weights or in
    batch norm's statistics, which the loss may not show.

    The wrappers add it to `fit` unless `keras.callbacks.TerminateOnNaN` is among the callbacks.
    """

    async_safe = True  # lets Keras start the next step without waiting for this one's loss

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if not _loss_is_finite(logs):
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        # The logged loss is the epoch's mean, so one bad step is still visible here.
        if not _loss_is_finite(logs):
            raise NonFiniteLossError(
                f"The loss became NaN or infinite in epoch {epoch + 1}, and training stopped. "
                "Lower the learning rate, and check the data for NaN and labels out of range."
            )
        # Any other weight may hold infinity on purpose, as a mask does.
        trained = [w for w in self.model.weights if w.trainable or w.name.startswith("moving_")]
        finite = [ops.all(ops.isfinite(weight)) for weight in trained]
        # Stacked, so that the host waits for the device once.
        if finite and not (found := ops.convert_to_numpy(ops.stack(finite))).all():
            raise NonFiniteLossError(
                f"The weight {trained[found.argmin()].path} became NaN or infinite in epoch "
                f"{epoch + 1}, and training stopped. Lower the learning rate, and check the scale "
                "of the data."
            )


def _loss_is_finite(logs: dict[str, Any] | None) -> bool:
    return math.isfinite((logs or {}).get("loss", 0.0))
