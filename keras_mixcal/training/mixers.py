"""Mixes a batch with any mixing layer, and learns λ and the partner of each row."""

from typing import NamedTuple

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers import MixingLayer
from keras_mixcal.layers.augmentation import call_in_training
from keras_mixcal.layers.blending import blend, carry_mask, dtype_of, per_row, take_rows
from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.tensor_types import Tensor


class Mixture(NamedTuple):
    """What a mixer made of a batch. The labels follow λ unless the mixer says otherwise."""

    tensors: list[Tensor]
    lam: Tensor
    label_share: Tensor
    partner: Tensor


def mix_tensors(
    mixer: keras.Layer, tensors: list[Tensor], labels: Tensor, num_outputs: int | None
) -> Mixture:
    """The mixer gets the first tensor. The others are blended with the same λ and partner."""
    first, *others = tensors
    ours = mixer if isinstance(mixer, MixingLayer) else MixingLayer
    if others and not ours.mixes_every_input:
        raise InputError(f"{type(mixer).__name__} takes one input, and the model mixes several.")
    if isinstance(mixer, MixingLayer):
        batch = {"images": first}
        if mixer.needs_labels or (num_outputs or 0) > 1:
            batch["labels"] = as_targets(labels, num_classes(mixer, num_outputs))
        mixed = mixer(batch, training=True)
    else:
        mixed = _mix_by_soft_labels(mixer, first)

    lam = per_row(ops.cast(mixed["lam"], "float32"), 1)
    partner = ops.cast(mixed["partner"], "int32")
    whole = ops.ones_like(partner, dtype="float32")
    lam = lam * whole
    input_share = lam if ours.mixes_inputs else whole
    images = ops.cast(mixed["images"], dtype_of(first))
    carry_mask(images, first, partner, input_share)
    blended = (blend(x, take_rows(x, partner), input_share) for x in others)
    return Mixture([images, *blended], lam, lam if ours.mixes_labels else whole, partner)


def num_classes(mixer: MixingLayer, num_outputs: int | None) -> int | None:
    """Two for a single unit. For a subclassed model, only the mixer may know."""
    return mixer.num_classes if num_outputs is None else max(num_outputs, 2)


def _mix_by_soft_labels(mixer: keras.Layer, images: Tensor) -> dict[str, Tensor]:
    """Give each row a class of its own: the mixed labels then show λ and the partner."""
    rows = ops.arange(ops.shape(images)[0], dtype="int32")
    identity = ops.cast(ops.equal(rows[:, None], rows[None, :]), "float32")
    mixed = dict(call_in_training(mixer, {"images": images, "labels": identity}))
    if "lam" not in mixed or "partner" not in mixed:
        shares = ops.cast(mixed["labels"], "float32")
        mixed["lam"] = ops.sum(shares * identity, axis=1)
        mixed["partner"] = ops.argmax(shares * (1 - identity), axis=1)
    return mixed
