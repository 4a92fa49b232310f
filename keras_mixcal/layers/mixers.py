"""The base of the mixing layers, mixup, and the two regularisers that it is compared with."""

from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.calibration.inputs import require_below_one
from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import blend, per_row, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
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


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUp(MixingLayer):
    """Blends each row of a batch, and its label, with a random partner row.

    x̃ᵢ = λᵢ·xᵢ + (1 − λᵢ)·xⱼ and ỹᵢ = λᵢ·yᵢ + (1 − λᵢ)·yⱼ, with λᵢ from Beta(α, α). The partners
    are a permutation of the batch. `MixingLayer` describes the dict that goes in and out.

    Args:
        alpha: α. At 0 nothing is mixed, and at 1 λ is uniform.
        fold: Fold λ to [0.5, 1], so that each row outweighs its partner.
        per_sample: Draw a λ for each row. `False` draws one for the batch.

    Examples:
        >>> batch = {"images": np.ones((4, 8, 8, 3), "uint8"), "labels": np.array([0, 3, 5, 9])}
        >>> mixed = mixcal.layers.MixUp(alpha=1.0, num_classes=10)(batch, training=True)
        >>> sorted(mixed), tuple(mixed["labels"].shape)
        (['images', 'labels', 'lam', 'partner'], (4, 10))

    References:
        Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        *,
        fold: bool = False,
        per_sample: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes=num_classes, seed=seed, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold)
        self.alpha = float(alpha)
        self.fold = fold
        self.per_sample = per_sample

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        lam, partner = self.draw(ops.shape(tree.flatten(images)[0])[0], targets)
        if self.mixes_inputs:
            images = tree.map_structure(lambda x: blend(x, take_rows(x, partner), lam), images)
        return images, lam, partner

    def draw(self, rows: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return each row's λ and partner."""
        partner = random_partners(rows, self.seed_generator)
        lam = self._draw_lambda(rows if self.per_sample else 1, self.seed_generator)
        return lam * ops.ones_like(partner, dtype="float32"), partner

    def get_config(self) -> dict[str, Any]:
        settings = {"alpha": self.alpha, "fold": self.fold, "per_sample": self.per_sample}
        return {**super().get_config(), **settings}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CutMix(MixUp):
    """Pastes a box from a random partner into each row, and mixes the labels by area.

    The box is meant to cover 1 − λ of the image, and may lie partly outside it. `"lam"` is the
    share that truly remains, so the layer also suits `LambdaMixupTraining`. In a signal or a table,
    the box is a run of steps or columns. Further inputs are blended with that λ.

    The arguments are those of `MixUp`.

    Examples:
        >>> images = np.arange(4.0).reshape(4, 1, 1, 1) * np.ones((4, 8, 8, 1))
        >>> mixed = mixcal.layers.CutMix(num_classes=4)({"images": images, "labels": np.arange(4)})
        >>> images, labels = (keras.ops.convert_to_numpy(mixed[k]) for k in ("images", "labels"))
        >>> np.allclose(images.mean(axis=(1, 2, 3)), labels @ np.arange(4))
        True

    References:
        Yun et al., "CutMix: Regularization Strategy to Train Strong Classifiers with Localizable
        Features", ICCV 2019.
    """

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        first, *others = tree.flatten(images)
        lam, partner = self.draw(ops.shape(first)[0], targets)
        axes = len(_spatial_axes(first))
        shape = (axes, ops.shape(first)[0] if self.per_sample else 1)
        centres = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        pasted, lam = paste_boxes(first, partner, centres, ops.power(1 - lam, 1 / axes))
        blended = (blend(x, take_rows(x, partner), lam) for x in others)
        return tree.pack_sequence_as(images, [pasted, *blended]), lam, partner


def paste_boxes(
    images: Tensor, partner: Tensor, centres: Tensor, sides: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the images with their partners' boxes, and the share of each image that is left.

    `centres`, `(spatial axes, rows)`, and `sides`, `(rows,)`, are shares of each axis.
    """
    rank = len(images.shape)
    inside = True
    area = 1.0
    for number, axis in enumerate(_spatial_axes(images)):
        size = ops.cast(ops.shape(images)[axis], "float32")
        places = (ops.arange(ops.shape(images)[axis], dtype="float32") + 0.5) / size
        places = ops.reshape(places, [-1 if other == axis else 1 for other in range(rank)])
        along = ops.abs(places - per_row(centres[number], rank)) < per_row(sides, rank) / 2
        inside = ops.logical_and(inside, along)
        area = area * per_row(ops.mean(ops.cast(along, "float32"), axis=axis), 1)
    return ops.where(inside, ops.take(images, partner, axis=0), images), 1 - area


def _spatial_axes(images: Tensor) -> range:
    rank = len(images.shape)
    if rank == 2:
        return range(1, 2)
    is_channels_first = keras.config.image_data_format() == "channels_first"
    return range(2, rank) if is_channels_first else range(1, rank - 1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class LabelSmoothing(MixingLayer):
    """Spreads a share of each target evenly over all classes, and leaves the inputs alone.

    Args:
        smoothing: The share that is spread, from 0 to below 1.

    Examples:
        >>> layer = mixcal.layers.LabelSmoothing(0.5, num_classes=2)
        >>> keras.ops.convert_to_numpy(layer({"images": np.eye(1), "labels": np.ones(1)})["labels"])
        array([[0.25, 0.75]], dtype=float32)

    References:
        Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", CVPR 2016.
    """

    softens_labels = True

    def __init__(
        self, smoothing: float = 0.1, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        require_below_one(smoothing, "smoothing")
        super().__init__(num_classes, **kwargs)
        self.smoothing = float(smoothing)

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        return images, *unmixed(images)

    def soften(self, targets: Tensor) -> Tensor:
        return (1 - self.smoothing) * targets + self.smoothing / targets.shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "smoothing": self.smoothing}
