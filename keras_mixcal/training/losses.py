"""The default loss, and the terms that a training pass hands to any loss and to the metrics."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import keras
from keras import ops

from keras_mixcal.layers.blending import take_rows
from keras_mixcal.layers.predictions import as_targets, holds_class_ids, is_valid_id
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ClassCrossentropy(keras.Loss):
    """Cross-entropy for class ids, one-hot or soft rows alike, and for a single sigmoid unit.

    It is the wrappers' loss when `compile` is given none.

    Examples:
        >>> loss = mixcal.training.ClassCrossentropy()
        >>> round(float(loss(np.array([0]), np.array([[0.8, 0.2]]))), 4)
        0.2231
    """

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if y_pred.shape[-1] == 1:
            targets = ops.reshape(y_true, (-1, 1))
            return ops.binary_crossentropy(targets, y_pred, self.from_logits)[:, 0]
        targets = as_targets(y_true, y_pred.shape[-1])
        return ops.categorical_crossentropy(targets, y_pred, self.from_logits)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}


class MixedBatch(TypedDict):
    """The terms of a mixed loss: Σₖ sharesₖ · w[rowsₖ] · L(y[rowsₖ], logitsₖ) over the batch size.

    Each row of the batch has a few terms. Their shares add up to 1, unless one is an added penalty.
    """

    logits: Tensor  # (terms, classes), float32
    rows: Tensor  # (terms,): the row whose label and weight each term takes
    shares: Tensor  # (terms,)
    metric_rows: Tensor  # (batch,): the labels that metrics hold the first logits against
    targets: NotRequired[Tensor]  # (batch, classes): soft rows that the loss takes in place of y


def of_pairs(logits: Tensor, lam: Tensor, partner: Tensor) -> MixedBatch:
    """Return the terms of the mixup loss. Metrics take the label with the larger share."""
    row_ids = ops.arange(ops.shape(partner)[0], dtype="int32")
    return MixedBatch(
        logits=ops.concatenate([logits, logits]),
        rows=ops.concatenate([row_ids, partner]),
        shares=ops.concatenate([lam, 1 - lam]),
        metric_rows=ops.where(lam >= 0.5, row_ids, partner),
    )


def loss_terms(
    batch: MixedBatch, y: Tensor, sample_weight: Tensor | None, loss_sums: bool
) -> tuple[Tensor, Tensor]:
    """Return the label and the weight of each term, for a loss that sums or averages them."""
    weight = batch["shares"]
    if not loss_sums:
        # A mean over terms must be a mean over rows.
        terms, rows = (ops.cast(ops.shape(t)[0], "float32") for t in (weight, batch["metric_rows"]))
        weight = weight * ops.divide_no_nan(terms, rows)  # a replica may get no rows
    if sample_weight is not None:
        by_row = ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        weight = weight * take_rows(by_row, batch["rows"])
    return take_rows(batch.get("targets", y), batch["rows"]), weight


def spread_class_weights(
    y: Tensor, weight: Tensor, class_weight: Mapping[int, float]
) -> tuple[Tensor, Tensor]:
    """Give each class of a soft label its own weight, where Keras used the largest class's."""
    if holds_class_ids(y):
        return y, weight
    y = ops.cast(y, "float32")
    table = [class_weight.get(index, 1.0) for index in range(y.shape[1])]
    by_class = ops.convert_to_tensor(table, "float32")
    mean_weight = ops.divide_no_nan(ops.sum(y * by_class, axis=1), ops.sum(y, axis=1))
    given = ops.take(by_class, ops.argmax(y, axis=1))
    spread = ops.divide_no_nan(y * by_class, mean_weight[:, None])
    return spread, weight * ops.divide_no_nan(mean_weight, given)


def nan_if_out_of_range(y: Tensor, num_outputs: int, ignore_class: int | None) -> Tensor:
    """Return NaN if a class id is out of range, else 0. XLA would skip such a row in silence."""
    if num_outputs == 1 or not holds_class_ids(y):
        return 0.0
    ids = ops.cast(y, "float32")
    valid = is_valid_id(ids, num_outputs)
    if ignore_class is not None:
        valid = ops.logical_or(valid, ops.equal(ids, ignore_class))
    return ops.where(ops.all(valid), 0.0, float("nan"))
