"""Residual networks for small images. Each returns logits."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from keras_mixcal.data import Dataset
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Backbone, standardiser
from keras_mixcal.models.backbones import NETWORKS
from keras_mixcal.models.residual_blocks import ImageShape
from keras_mixcal.models.wide import WHITENING, whiten_stem


def resnet18(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the MIT paper's ResNet-18: a 3×3 stem, and four stages of two blocks.

    Args:
        input_shape: Height, width and channels. Past 64 pixels the stem takes a stride.
        preprocessing: Layers to put before the stem.

    Examples:
        >>> mixcal.models.resnet18((32, 32, 3), 10).output_shape
        (None, 10)
    """
    return _resnet(18, blocks.basic, (2, 2, 2, 2), input_shape, num_classes, preprocessing)


def resnet50(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the MIT paper's ResNet-50. The stem and the arguments are those of `resnet18`."""
    return _resnet(50, blocks.bottleneck, (3, 4, 6, 3), input_shape, num_classes, preprocessing)


def resnet110(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the MIT paper's ResNet-110, which is not the three-stage network of that name."""
    return _resnet(110, blocks.bottleneck, (3, 4, 26, 3), input_shape, num_classes, preprocessing)


def resnet152(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the MIT paper's ResNet-152. The stem and the arguments are those of `resnet18`."""
    return _resnet(152, blocks.bottleneck, (3, 8, 36, 3), input_shape, num_classes, preprocessing)


def preact_resnet18(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the λ-mixup paper's PreActResNet-18. The arguments are those of `resnet18`."""
    images, x = blocks.start(input_shape, preprocessing)
    x = blocks.conv(x, 64, 3, blocks.stem_stride(input_shape, 64), "stem")
    x = blocks.stages(x, blocks.preact, blocks.WIDTHS, (2, 2, 2, 2))
    x = blocks.norm_relu(x, "final")
    return keras.Model(images, blocks.classify(x, num_classes), name="preact_resnet18")


def small_resnet(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return a pre-activation network for CPUs: one block each at widths 32, 64 and 128.

    The stem's stride brings the image down to about 16 pixels. The arguments are those of
    `resnet18`.
    """
    images, x = blocks.start(input_shape, preprocessing)
    x = blocks.conv(x, 32, 3, blocks.stem_stride(input_shape, 16), "stem")
    x = blocks.stages(x, blocks.preact, (32, 64, 128), (1, 1, 1))
    x = blocks.norm_relu(x, "final")
    return keras.Model(images, blocks.classify(x, num_classes), name="small_resnet")


def compact_resnet(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return a network that learns fast on a CPU: a stem, and two stages that pool as they widen.

    The widths are 32, 48 and 96. The stem and the arguments are those of `small_resnet`.
    """
    images, x = blocks.start(input_shape, preprocessing)
    x = blocks.conv(x, 32, 3, blocks.stem_stride(input_shape, 16), "stem_conv")
    x = layers.ReLU(name="stem")(blocks.norm(x, "stem_norm"))
    for stage, width in enumerate((48, 96), 1):
        x = blocks.pooled(x, width, f"stage{stage}")
    return keras.Model(images, blocks.classify(x, num_classes), name="compact_resnet")


class OwnNetwork(Backbone):
    """One of `NETWORKS`, from scratch."""

    is_trained = False

    def claims_its_name(self) -> bool:
        return self.model in NETWORKS

    def network(self, dataset: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        first = [*first, standardiser(*dataset.channel_moments())]
        network = NETWORKS[self.model](dataset.image_shape, len(dataset.class_names), first)
        if any(layer.name == WHITENING for layer in network.layers):
            rows = np.linspace(0, len(dataset.train) - 1, min(len(dataset.train), 500), dtype=int)
            whiten_stem(network, dataset.train.inputs[rows])
        return network


def _resnet(
    depth: int,
    block: blocks.Block,
    depths: Sequence[int],
    input_shape: ImageShape,
    num_classes: int,
    preprocessing: Sequence[keras.Layer],
) -> keras.Model:
    images, x = blocks.start(input_shape, preprocessing)
    x = blocks.conv(x, 64, 3, blocks.stem_stride(input_shape, 64), "stem_conv")
    x = layers.ReLU(name="stem")(blocks.norm(x, "stem_norm"))
    x = blocks.stages(x, block, blocks.WIDTHS, depths)
    return keras.Model(images, blocks.classify(x, num_classes), name=f"resnet{depth}")
