import keras
from keras import ops, tree

from keras_mixcal.layers.blending import blend, per_row, take_rows
from keras_mixcal.layers.mix_up import MixUp
from keras_mixcal.tensor_types import Nested, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CutMix(MixUp):
    """Pastes a box from a random partner into each row, and mixes the labels by area.

    The box is meant to cover 1 − λ of the image, and may lie partly outside it. `"lam"` is the
    share that truly remains, so the layer also suits `LambdaMixupTraining`. In a signal or a table,
    the box is a run of steps or columns. Further inputs are blended with that λ.

    The arguments are those of `MixUp`.

    Example:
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
    """Return the images with their partners' boxes, and the share of each that is its own.

    Args:
        images: A batch.
        partner: `(rows,)`.
        centres: `(spatial axes, rows)`, as shares of each axis.
        sides: `(rows,)`, likewise.
    """
    rank, inside, area = len(images.shape), True, 1.0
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
