"""Residual networks for small images. Each returns logits.

Initial weights, padding and batch norm follow PyTorch, in which the papers' recipes were tuned.
Keras's batch-norm momentum of 0.99 leaves the statistics stale after a short run.
"""

import re
from collections.abc import Callable, Sequence

import keras
from keras import layers

from keras_mixcal.tensor_types import Tensor

ImageShape = tuple[int, int, int]


def resnet18(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the MIT paper's ResNet-18: a 3×3 stem, and four stages of two blocks.

    Args:
        input_shape: Height, width and channels. Past 64 pixels the stem takes a stride.
        num_classes: The number of logits.
        preprocessing: Layers to put before the stem.

    Example:
        >>> mixcal.models.resnet18((32, 32, 3), 10).output_shape
        (None, 10)
    """
    images, x = _start(input_shape, preprocessing)
    x = _conv(x, 64, 3, _stem_stride(input_shape, 64), "stem_conv")
    x = layers.ReLU(name="stem")(_norm(x, "stem_norm"))
    x = _stages(x, _basic_block, (64, 128, 256, 512), blocks=2)
    return keras.Model(images, _classify(x, num_classes), name="resnet18")


def preact_resnet18(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return the λ-mixup paper's PreActResNet-18. The arguments are those of `resnet18`."""
    images, x = _start(input_shape, preprocessing)
    x = _conv(x, 64, 3, _stem_stride(input_shape, 64), "stem")
    x = _stages(x, _preact_block, (64, 128, 256, 512), blocks=2)
    x = _norm_relu(x, "final")
    return keras.Model(images, _classify(x, num_classes), name="preact_resnet18")


def small_resnet(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return a pre-activation network for CPUs: one block each at widths 32, 64 and 128.

    The stem's stride brings the image down to about 16 pixels. The arguments are those of
    `resnet18`.
    """
    images, x = _start(input_shape, preprocessing)
    x = _conv(x, 32, 3, _stem_stride(input_shape, 16), "stem")
    x = _stages(x, _preact_block, (32, 64, 128), blocks=1)
    x = _norm_relu(x, "final")
    return keras.Model(images, _classify(x, num_classes), name="small_resnet")


NETWORKS: dict[str, Callable[..., keras.Model]] = {
    "small": small_resnet,
    "resnet18": resnet18,
    "preact-resnet18": preact_resnet18,
}


def stage_ends(network: keras.Model) -> list[str]:
    """Return the names of the layers that end the stem and each stage of one of these networks."""
    return [layer.name for layer in network.layers if re.fullmatch(r"stem|stage\d", layer.name)]


def _start(input_shape: ImageShape, preprocessing: Sequence[keras.Layer]) -> tuple[Tensor, Tensor]:
    x = images = keras.Input(input_shape, dtype="float32", name="images")
    for layer in preprocessing:
        x = layer(x)
    return images, x


def _stem_stride(input_shape: ImageShape, largest_side: int) -> int:
    return -(-min(input_shape[:2]) // largest_side)


def _stages(x: Tensor, block: Callable[..., Tensor], widths: Sequence[int], blocks: int) -> Tensor:
    """A stage's last layer is named `stage1`, `stage2` and so on, for use as a cut."""
    for stage, width in enumerate(widths, 1):
        for index in range(1, blocks + 1):
            name = f"stage{stage}_block{index}"
            stride = 2 if stage > 1 and index == 1 else 1
            x = block(x, width, stride, name, f"stage{stage}" if index == blocks else name)
    return x


def _basic_block(x: Tensor, width: int, stride: int, name: str, output_name: str) -> Tensor:
    y = _norm_relu(_conv(x, width, 3, stride, f"{name}_conv1"), f"{name}_1")
    y = _norm(_conv(y, width, 3, 1, f"{name}_conv2"), f"{name}_2_norm")
    if stride > 1 or x.shape[-1] != width:
        x = _norm(_conv(x, width, 1, stride, f"{name}_shortcut"), f"{name}_shortcut_norm")
    return layers.ReLU(name=output_name)(layers.Add(name=f"{name}_add")([x, y]))


def _preact_block(x: Tensor, width: int, stride: int, name: str, output_name: str) -> Tensor:
    y = _norm_relu(x, f"{name}_1")
    if stride > 1 or x.shape[-1] != width:
        x = _conv(y, width, 1, stride, f"{name}_shortcut")
    y = _norm_relu(_conv(y, width, 3, stride, f"{name}_conv1"), f"{name}_2")
    return layers.Add(name=output_name)([x, _conv(y, width, 3, 1, f"{name}_conv2")])


def _conv(x: Tensor, width: int, size: int, stride: int, name: str) -> Tensor:
    if size > 1:
        size = max(size, stride | 1)  # a stride past the kernel would skip pixels
    if stride > 1 and size > 1:
        # With a stride, "same" pads one side only, which shifts the block against its shortcut.
        x = layers.ZeroPadding2D(size // 2, data_format="channels_last", name=f"{name}_pad")(x)
    return layers.Conv2D(
        width,
        size,
        strides=stride,
        padding="same" if stride == 1 else "valid",
        data_format="channels_last",
        use_bias=False,
        kernel_initializer=_initializer(),
        name=name,
    )(x)


def _norm(x: Tensor, name: str) -> Tensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)


def _norm_relu(x: Tensor, name: str) -> Tensor:
    return layers.ReLU(name=f"{name}_relu")(_norm(x, f"{name}_norm"))


def _classify(x: Tensor, num_classes: int) -> Tensor:
    x = layers.GlobalAveragePooling2D(data_format="channels_last", name="pool")(x)
    head = layers.Dense(
        num_classes, kernel_initializer=_initializer(), dtype="float32", name="head"
    )
    return head(x)


def _initializer() -> keras.Initializer:
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
