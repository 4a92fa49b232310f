"""Mixup, and the two regularisers that it is usually compared with."""

from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import blend, per_row, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
from keras_mixcal.layers.mixing_layer import MixingLayer, unmixed
from keras_mixcal.tensor_types import Nested, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUp(MixingLayer):
    """Blends each row of a batch, and its label, with a random partner row.

    x̃ᵢ = λᵢ·xᵢ + (1 − λᵢ)·xⱼ and ỹᵢ = λᵢ·yᵢ + (1 − λᵢ)·yⱼ, with λᵢ from Beta(α, α). The partners
    are a permutation of the batch. `MixingLayer` describes the dict that goes in and out.

    Args:
        alpha: α. At 0 nothing is mixed, and at 1 λ is uniform.
        num_classes: Needed when the labels are class ids.
        fold: Fold λ to [0.5, 1], so that each row outweighs its partner.
        per_sample: Draw a λ for each row. `False` draws one for the batch.
        seed: Makes the draws repeatable.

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

    Args:
        images: A batch.
        partner: `(rows,)`.
        centres: `(spatial axes, rows)`, as shares of each axis.
        sides: `(rows,)`, likewise.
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
        smoothing: That share, from 0 to below 1.
        num_classes: Needed when the labels are class ids.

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
        if not 0 <= smoothing < 1:
            raise InputError(f"`smoothing` must be from 0 to below 1. Received: {smoothing=}")
        super().__init__(num_classes, **kwargs)
        self.smoothing = float(smoothing)

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        return images, *unmixed(images)

    def soften(self, targets: Tensor) -> Tensor:
        return (1 - self.smoothing) * targets + self.smoothing / targets.shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "smoothing": self.smoothing}
