"""Converts between class ids and targets, and between logits and probabilities, on the device."""

import numpy as np
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Tensor

SMALLEST_PROBABILITY = float(np.finfo(np.float32).tiny)


def holds_class_ids(labels: Tensor) -> bool:
    """Tell `(rows,)` and `(rows, 1)` labels from one-hot or soft rows."""
    return len(labels.shape) == 1 or labels.shape[-1] == 1


def is_valid_id(ids: Tensor, num_classes: int) -> Tensor:
    """Return, for each float id, whether it is a whole number in [0, num_classes)."""
    return ops.equal(ids, ops.clip(ops.round(ids), 0, num_classes - 1))


def as_targets(labels: Tensor, num_classes: int | None) -> Tensor:
    """Return float32 `(rows, classes)` targets for class ids, one-hot rows or soft rows.

    Compiled code cannot raise on a value, so an id out of range gives a row of NaN. A row of
    zeros, the usual result, would drop out of training unnoticed.
    """
    labels = ops.cast(labels, "float32")
    if not holds_class_ids(labels):
        if len(labels.shape) != 2 or (num_classes and labels.shape[1] not in (None, num_classes)):
            raise InputError(
                "Labels must be class ids, or rows with one value for each class. "
                f"Received: shape {tuple(labels.shape)} for num_classes={num_classes}"
            )
        return labels
    if num_classes is None:
        raise InputError("The labels are class ids. Pass `num_classes`, or make them one-hot.")
    ids = ops.reshape(labels, (-1, 1))
    one_hot = ops.cast(ops.equal(ids, ops.arange(num_classes, dtype="float32")), "float32")
    return ops.where(is_valid_id(ids, num_classes), one_hot, float("nan"))


def activation_for(num_outputs: int | None) -> str:
    """Return the activation that turns this many logits into probabilities."""
    return "sigmoid" if num_outputs == 1 else "softmax"


def activate(logits: Tensor, activation: str | None) -> Tensor:
    """Apply `"softmax"`, `"sigmoid"` or nothing."""
    if activation is None:
        return logits
    return ops.sigmoid(logits) if _is_sigmoid(logits, activation) else ops.softmax(logits, axis=-1)


def invert_activation(outputs: Tensor, activation: str | None) -> Tensor:
    """Return float32 logits for which `activate` gives these outputs."""
    outputs = ops.cast(outputs, "float32")
    if activation is None:
        return outputs
    logits = ops.log(ops.maximum(outputs, SMALLEST_PROBABILITY))
    if _is_sigmoid(outputs, activation):
        return logits - ops.log(ops.maximum(1 - outputs, SMALLEST_PROBABILITY))
    return logits


def with_every_class(logits: Tensor) -> Tensor:
    """Return one logit a class: a single unit becomes [0, unit]."""
    if logits.shape[-1] != 1:
        return logits
    return ops.concatenate([ops.zeros_like(logits), logits], axis=-1)


def _is_sigmoid(tensor: Tensor, activation: str) -> bool:
    # The width of a subclassed model is unknown until it runs, and one unit has no softmax.
    return "sigmoid" in (activation, activation_for(tensor.shape[-1]))
