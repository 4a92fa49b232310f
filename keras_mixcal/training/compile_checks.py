"""Reads what a user's loss and metrics expect of the model's outputs."""

import functools
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.class_crossentropy import ClassCrossentropy


def option_of(scorer: Any, name: str) -> Any:
    """Return an argument that a loss or metric was made with, or None."""
    if isinstance(scorer, functools.partial):
        return scorer.keywords.get(name)
    if hasattr(scorer, name):
        return getattr(scorer, name)
    has_config = is_stock(scorer) and hasattr(scorer, "get_config")
    return scorer.get_config().get(name) if has_config else None


def is_stock(scorer: Any) -> bool:
    """Whether a loss or metric is one of Keras's own."""
    function = getattr(scorer, "func", scorer)
    return isinstance(scorer, str) or getattr(function, "__module__", "").startswith("keras.")


def for_only_output(setting: Any) -> Any:
    """Return what a dict gives a model's one output, under whichever name, and anything else."""
    is_named = isinstance(setting, dict) and len(setting) == 1
    return next(iter(setting.values())) if is_named else setting


def name_of(scorer: Any) -> str:
    """Return a name by which users know a loss or metric."""
    if isinstance(scorer, str):
        return scorer
    scorer = getattr(scorer, "func", scorer)
    return str(getattr(scorer, "__name__", type(scorer).__name__))


def expects_logits(scorer: Any) -> bool | None:
    """Return the `from_logits` of a loss or metric, or None if it has no such thing."""
    if (declared := option_of(scorer, "from_logits")) is not None:
        return bool(declared)
    name = name_of(scorer).lower()
    is_crossentropy = "crossentropy" in name or name in ("ce", "bce", "cce")
    return False if is_stock(scorer) and is_crossentropy else None


def require_agreement(scorers: Nested, from_logits: bool) -> None:
    """Raise if a loss or metric takes logits for probabilities, or the other way round."""
    for scorer in keras.tree.flatten(scorers):
        if expects_logits(scorer) == (not from_logits):
            returned, expected = ("logits", "probabilities")[:: 1 if from_logits else -1]
            raise InputError(
                f"The model returns {returned}, but {name_of(scorer)} expects {expected}. "
                f"Construct it with `from_logits={from_logits}`."
            )


def for_soft_targets(loss: Any) -> Any:
    """Return the loss, or for the sparse cross-entropy the same function that takes soft rows."""
    (only,) = keras.tree.flatten(loss)
    is_sparse = isinstance(only, keras.losses.SparseCategoricalCrossentropy)
    is_sparse |= name_of(only) == "sparse_categorical_crossentropy"
    if is_sparse and option_of(only, "ignore_class") is None:
        reduction = getattr(only, "reduction", "sum_over_batch_size")
        return ClassCrossentropy(bool(expects_logits(only)), reduction=reduction)
    if is_sparse or "sparse" in name_of(only).lower():
        raise InputError(
            f"This method trains on soft targets, which {name_of(only)} cannot take as it is set "
            "up. Leave out the loss, or give one for one-hot rows."
        )
    return loss


def require_loss_by_row(loss: Any, y_true: Tensor, y_pred: Tensor) -> None:
    """Raise if a user's loss averages over the batch itself: λ could not weigh its rows."""
    if isinstance(loss, str) or loss is None:
        return
    by_row = loss.call if isinstance(loss, keras.Loss) else loss
    if len(by_row(ops.cast(y_true, "float32"), y_pred).shape) == 0:
        raise InputError(
            f"The loss {name_of(loss)} returns one number for the whole batch, but mixup weighs "
            "each row by its λ. Return one value a row; Keras takes the mean."
        )
