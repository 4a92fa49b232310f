"""Mixes a batch with any mixing layer, and learns λ and the partner of each row."""

import keras
from keras import ops

from keras_mixcal.layers import MixingLayer
from keras_mixcal.layers.blending import blend, carry_mask, dtype_of, per_row, take_rows
from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.tensor_types import Tensor


def mix_tensors(
    mixer: keras.Layer, tensors: list[Tensor], labels: Tensor, num_outputs: int | None
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Return the mixed tensors, λ and the partners.

    The mixer gets the first tensor. The others are blended with the same λ and partner.
    """
    first, *others = tensors
    if isinstance(mixer, MixingLayer):
        batch = {"images": first}
        if num_outputs is not None and num_outputs > 1:
            batch["labels"] = as_targets(labels, num_outputs)
        mixed = mixer(batch, training=True)
    else:
        mixed = _mix_by_soft_labels(mixer, first)

    lam = per_row(ops.cast(mixed["lam"], "float32"), 1)
    partner = ops.cast(mixed["partner"], "int32")
    lam = lam * ops.ones_like(partner, dtype="float32")
    images = ops.cast(mixed["images"], dtype_of(first))
    carry_mask(images, first, partner, lam)
    return [images, *(blend(x, take_rows(x, partner), lam) for x in others)], lam, partner


def _mix_by_soft_labels(mixer: keras.Layer, images: Tensor) -> dict[str, Tensor]:
    """Give each row a class of its own: the mixed labels then show λ and the partner."""
    rows = ops.arange(ops.shape(images)[0], dtype="int32")
    identity = ops.cast(ops.equal(rows[:, None], rows[None, :]), "float32")
    mixed = dict(mixer({"images": images, "labels": identity}, training=True))
    if "lam" not in mixed or "partner" not in mixed:
        shares = ops.cast(mixed["labels"], "float32")
        mixed["lam"] = ops.sum(shares * identity, axis=1)
        mixed["partner"] = ops.argmax(shares * (1 - identity), axis=1)
    return mixed
