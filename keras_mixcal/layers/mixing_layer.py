"""The interface that mixing layers share."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import blend, per_row, take_rows
from keras_mixcal.layers.pipeline_layer import PipelineLayer
from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.tensor_types import Nested, Tensor


class MixingLayer(PipelineLayer):
    """Base class of layers that mix each row of a batch with a partner row.

    The input is a dict. Other keys than these pass through:

    | key | in | out |
    |---|---|---|
    | `"images"` | a batch of any shape, or a list or dict of them | mixed, in the compute dtype |
    | `"labels"` | optional: class ids, one-hot or soft rows | float32 `(batch, classes)` |
    | `"sample_weight"` | optional: `(batch,)` | λ·wᵢ + (1 − λ)·wⱼ |
    | `"lam"` | | float32 `(batch,)`, each row's own share |
    | `"partner"` | | int32 `(batch,)`, the row it was mixed with |

    With `"sample_weight"`, each label's share follows its weight, so the weighted cross-entropy
    is λ·wᵢ·L(yᵢ) + (1 − λ)·wⱼ·L(yⱼ). With `training=False`, λ is 1 and nothing is mixed.

    A subclass implements `mix`, and sets the attributes in which it differs from mixup.

    Args:
        num_classes: Needed when the labels are class ids.
        seed: Makes the draws repeatable.
    """

    mixes_inputs = True  # by λ
    mixes_labels = True
    mixes_every_input = True  # a wrapper may blend a model's further inputs by λ
    needs_labels = False  # `mix` reads the targets
    softens_labels = False  # `soften` changes them in a way that no partner describes

    def __init__(
        self, num_classes: int | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        if num_classes is not None and num_classes < 2:
            raise InputError(f"`num_classes` must be 2 or more. Received: {num_classes=}")
        self.num_classes = num_classes
        self.supports_masking = True

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        """Return the mixed images, λ and the partners, for float32 images and targets."""
        raise NotImplementedError

    def soften(self, targets: Tensor) -> Tensor:
        """Return the targets to train on, given the mixed targets."""
        return targets

    @property
    def needs_adapt(self) -> bool:
        """Whether the layer has yet to see the whole training set, through `adapt_to_batches`."""
        return False

    def adapt_to_batches(self, batches: Iterable[tuple[Any, Any]], classes: int | None) -> None:
        """Learn from one pass over (x, y). `classes` stands in for a missing `num_classes`."""

    def call(self, inputs: dict[str, Nested], training: bool = True) -> dict[str, Nested]:
        _require_images(inputs)
        images = tree.map_structure(lambda x: ops.cast(x, "float32"), inputs["images"])
        targets = as_targets(inputs["labels"], self.num_classes) if "labels" in inputs else None
        if training and targets is None and self.needs_labels:
            raise InputError(f'{type(self).__name__} needs "labels" beside the images.')
        images, lam, partner = self.mix(images, targets) if training else (images, *unmixed(images))

        images = tree.map_structure(lambda x: ops.cast(x, self.compute_dtype), images)
        outputs = {**inputs, "images": images, "lam": lam, "partner": partner}
        label_share = lam if self.mixes_labels else ops.ones_like(lam)
        if "sample_weight" in inputs:
            weight = ops.cast(per_row(inputs["sample_weight"], 1), "float32")
            total = blend(weight, take_rows(weight, partner), label_share)
            outputs["sample_weight"] = total
            weighted_share = ops.divide_no_nan(label_share * weight, total)
            label_share = ops.where(total > 0, weighted_share, label_share)
        if targets is not None:
            targets = blend(targets, take_rows(targets, partner), label_share)
            outputs["labels"] = self.soften(targets) if training else targets
        return outputs

    def compute_output_spec(
        self, inputs: dict[str, Nested], training: bool = True
    ) -> dict[str, Nested]:
        _require_images(inputs)
        rows = tree.flatten(inputs["images"])[0].shape[0]
        outputs = tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)
        outputs["images"] = tree.map_structure(
            lambda x: keras.KerasTensor(x.shape, self.compute_dtype), inputs["images"]
        )
        outputs["lam"] = keras.KerasTensor((rows,), "float32")
        outputs["partner"] = keras.KerasTensor((rows,), "int32")
        if "sample_weight" in inputs:
            outputs["sample_weight"] = keras.KerasTensor((rows,), "float32")
        if "labels" in inputs:
            classes = as_targets(inputs["labels"], self.num_classes).shape[1]
            outputs["labels"] = keras.KerasTensor((rows, classes), "float32")
        return outputs

    def compute_mask(self, inputs: Nested, previous_mask: Nested) -> None:
        """The mixed tensors already carry their joined masks."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_classes": self.num_classes}


def unmixed(images: Nested) -> tuple[Tensor, Tensor]:
    """Return the λ and the partners that leave every row as it is."""
    rows = ops.arange(ops.shape(tree.flatten(images)[0])[0], dtype="int32")
    return ops.ones_like(rows, dtype="float32"), rows


def _require_images(inputs: Nested) -> None:
    if not isinstance(inputs, dict) or "images" not in inputs:
        received = list(inputs) if isinstance(inputs, dict) else type(inputs).__name__
        raise InputError(
            f'A mixing layer takes a dict, {{"images": x, "labels": y}}. Received: {received}'
        )
    batches = [inputs[key] for key in ("images", "labels", "sample_weight") if key in inputs]
    sizes = {x.shape[0] for x in tree.flatten(batches)} - {None}
    if len(sizes) > 1:
        raise InputError(
            "Images and labels must be batches of one size: batch the data before mixing. "
            f"Received: sizes {sorted(sizes)}"
        )
