"""Checks arrays before `fit` trains on them, and the loss while it does."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import as_array, require_class_ids, require_finite
from keras_mixcal.errors import InputError, NonFiniteLossError
from keras_mixcal.tensor_types import Nested


def check_arrays(
    x: Nested,
    y: Nested,
    sample_weight: Nested = None,
    *,
    num_outputs: int | None = None,
    ignore_class: int | None = None,
    prefix: str = "",
    one_label: bool = False,
) -> None:
    """Raise on unequal lengths, NaN, or labels out of range. Streams are left unread.

    Labels are checked if `num_outputs` is known, and with `one_label` a row may have only one.
    `prefix` goes before each array's name in a message.
    """
    arrays = [
        (f"{prefix}{name}", as_array(leaf))
        for name, nested in (("x", x), ("y", y), ("sample_weight", sample_weight))
        for leaf in keras.tree.flatten(nested)
        if isinstance(leaf, np.ndarray) or hasattr(leaf, "to_numpy")
    ]
    if len({len(array) for _, array in arrays}) > 1:
        lengths = ", ".join(f"{name} has {len(array)} rows" for name, array in arrays)
        raise InputError(f"The lengths differ: {lengths}. Give one label for each row.")
    for name, array in arrays:
        require_finite(array, name)
        if name == f"{prefix}y" and num_outputs is not None:
            _check_labels(array, num_outputs, ignore_class, name)
            if one_label and array.ndim == 2 and (several := (array >= 1).sum(axis=1) > 1).any():
                raise InputError(
                    f"Row {several.argmax()} of {name} has several labels, and the loss takes one "
                    "class a row. For a multi-label model, pass `compile` a binary cross-entropy."
                )


def _check_labels(y: np.ndarray, num_outputs: int, ignore_class: int | None, name: str) -> None:
    if y.dtype.kind not in "biuf":
        raise InputError(f"{name} must be class ids or one-hot rows, not text. Number the classes.")
    if y.shape[1:] not in ((), (1,), (num_outputs,)):
        raise InputError(
            f"{name} has shape {y.shape}, but the model has {num_outputs} outputs. "
            "Give class ids, or one column for each output."
        )
    if num_outputs == 1:
        # Hinge losses take −1 and 1, and soft labels lie between.
        require_class_ids(np.where(np.abs(y) <= 1, 0, y).reshape(-1), 2, name)
    elif y.shape[1:] != (num_outputs,):
        require_class_ids(np.where(y == ignore_class, 0, y).reshape(-1), num_outputs, name)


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
        if not finite:
            return
        is_finite = ops.convert_to_numpy(ops.stack(finite))  # the host waits for the device once
        if not is_finite.all():
            raise NonFiniteLossError(
                f"The weight {trained[is_finite.argmin()].path} became NaN or infinite in epoch "
                f"{epoch + 1}, and training stopped. Lower the learning rate, and check the scale "
                "of the data."
            )


def _loss_is_finite(logs: dict[str, Any] | None) -> bool:
    return math.isfinite((logs or {}).get("loss", 0.0))
