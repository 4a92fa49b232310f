"""The parts of the residual networks.

Initial weights, padding and batch norm follow PyTorch, in which the papers' recipes were tuned.
Keras's batch-norm momentum of 0.99 leaves the statistics stale after a short run.
"""

from collections.abc import Callable, Sequence

import keras
from keras import layers

from keras_mixcal.tensor_types import Tensor

ImageShape = tuple[int, int, int]
Block = Callable[..., Tensor]

WIDTHS = (64, 128, 256, 512)
# A network for ImageNet halves an image five times, which would leave one pixel of 32.
SMALLEST_SIDE = 64


def start(input_shape: ImageShape, preprocessing: Sequence[keras.Layer]) -> tuple[Tensor, Tensor]:
    x = images = keras.Input(input_shape, dtype="float32", name="images")
    for layer in preprocessing:
        x = layer(x)
    return images, x


def stem_stride(input_shape: ImageShape, largest_side: int) -> int:
    return -(-min(input_shape[:2]) // largest_side)


def stages(x: Tensor, block: Block, widths: Sequence[int], depths: Sequence[int]) -> Tensor:
    """A stage's last layer is named `stage1`, `stage2` and so on, for use as a cut."""
    for stage, (width, blocks) in enumerate(zip(widths, depths, strict=True), 1):
        for index in range(1, blocks + 1):
            name = f"stage{stage}_block{index}"
            stride = 2 if stage > 1 and index == 1 else 1
            x = block(x, width, stride, name, f"stage{stage}" if index == blocks else name)
    return x


def basic(x: Tensor, width: int, stride: int, name: str, output_name: str) -> Tensor:
    y = norm_relu(conv(x, width, 3, stride, f"{name}_conv1"), f"{name}_1")
    y = norm(conv(y, width, 3, 1, f"{name}_conv2"), f"{name}_2_norm")
    return _joined(x, y, stride, name, output_name)


def bottleneck(x: Tensor, width: int, stride: int, name: str, output_name: str) -> Tensor:
    y = norm_relu(conv(x, width, 1, 1, f"{name}_conv1"), f"{name}_1")
    y = norm_relu(conv(y, width, 3, stride, f"{name}_conv2"), f"{name}_2")
    y = norm(conv(y, 4 * width, 1, 1, f"{name}_conv3"), f"{name}_3_norm")
    return _joined(x, y, stride, name, output_name)


def _joined(x: Tensor, y: Tensor, stride: int, name: str, output_name: str) -> Tensor:
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = norm(conv(x, y.shape[-1], 1, stride, f"{name}_shortcut"), f"{name}_shortcut_norm")
    return layers.ReLU(name=output_name)(layers.Add(name=f"{name}_add")([x, y]))


def preact(x: Tensor, width: int, stride: int, name: str, output_name: str) -> Tensor:
    y = norm_relu(x, f"{name}_1")
    if stride > 1 or x.shape[-1] != width:
        x = conv(y, width, 1, stride, f"{name}_shortcut")
    y = norm_relu(conv(y, width, 3, stride, f"{name}_conv1"), f"{name}_2")
    return layers.Add(name=output_name)([x, conv(y, width, 3, 1, f"{name}_conv2")])


def pooled(x: Tensor, width: int, name: str) -> Tensor:
    """Pooling comes before the norm, which then has a quarter of the pixels to work on."""
    x = conv(x, width, 3, 1, f"{name}_widen")
    x = layers.MaxPooling2D(padding="same", data_format="channels_last", name=f"{name}_pool")(x)
    x = norm_relu(x, f"{name}_widen")
    y = norm_relu(conv(x, width, 3, 1, f"{name}_conv1"), f"{name}_1")
    y = norm_relu(conv(y, width, 3, 1, f"{name}_conv2"), f"{name}_2")
    return layers.Add(name=name)([x, y])


def conv(x: Tensor, width: int, size: int, stride: int, name: str) -> Tensor:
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


def norm(x: Tensor, name: str) -> Tensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)


def norm_relu(x: Tensor, name: str) -> Tensor:
    return layers.ReLU(name=f"{name}_relu")(norm(x, f"{name}_norm"))


def classify(x: Tensor, num_classes: int) -> Tensor:
    return linear_head(mean_of_maps(x), num_classes)


def mean_of_maps(x: Tensor) -> Tensor:
    return layers.GlobalAveragePooling2D(data_format="channels_last", name="pool")(x)


def linear_head(features: Tensor, num_classes: int) -> Tensor:
    return layers.Dense(
        num_classes, kernel_initializer=_initializer(), dtype="float32", name="head"
    )(features)


def _initializer() -> keras.Initializer:
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
