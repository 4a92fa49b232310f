"""A shallow, wide network behind a frozen stem that whitens patches, after Jordan's airbench."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.residual_blocks import ImageShape
from keras_mixcal.tensor_types import Tensor

WHITENING = "whitening"
WIDTHS = (64, 256, 256)
_DIRECTIONS = 12  # all that a 2×2 patch of three channels has
_PATCHES = 500_000
_LEAST_VARIANCE = 5e-4


def wide_convnet(
    input_shape: ImageShape, num_classes: int, preprocessing: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return three pairs of convolutions, of widths 64, 256 and 256, that start as the identity.

    The stem is frozen, so call `whiten_stem` before training. Its stride brings the image down to
    about 32 pixels. The arguments are those of `resnet18`.

    References:
        Jordan, "94% on CIFAR-10 in 3.29 seconds on a single GPU", 2024.
    """
    images, x = blocks.start(input_shape, preprocessing)
    stride = blocks.stem_stride(input_shape, 32)
    patch = [min(stride + 1, side) for side in input_shape[:2]]
    x = layers.Conv2D(
        2 * min(patch[0] * patch[1] * x.shape[-1], _DIRECTIONS),
        patch,
        stride,
        data_format="channels_last",
        activation="gelu",
        use_bias=False,
        trainable=False,
        name=WHITENING,
    )(x)
    # MIT-A mixes where a stage ends. The third pair is none, because only the head follows it.
    for width, name in zip(WIDTHS, ("stage1", "stage2", "top"), strict=True):
        x = blocks.conv(x, width, 3, 1, f"{name}_widen")
        pool = [min(side, 2) for side in x.shape[1:3]]
        x = layers.MaxPooling2D(pool, data_format="channels_last", name=f"{name}_pool")(x)
        x = _activated(x, f"{name}_widen_gelu")
        x = _activated(blocks.conv(x, width, 3, 1, f"{name}_conv"), name)
    x = layers.GlobalMaxPooling2D(data_format="channels_last", name="pool")(x)
    x = layers.Rescaling(1 / 8, name="damp")(x)  # maxima are large, and the head would overshoot
    start = keras.initializers.RandomNormal(stddev=1 / 32)
    head = layers.Dense(num_classes, kernel_initializer=start, dtype="float32", name="head")
    network = keras.Model(images, head(x), name="wide_convnet")
    for layer in network.layers:
        if isinstance(layer, layers.Conv2D) and layer.trainable:
            _start_as_identity(layer)
    return network


def whiten_stem(network: keras.Model, images: np.ndarray) -> None:
    """Set the stem of a `wide_convnet`, so that its outputs on such images are uncorrelated.

    Args:
        network: One whose stem gets the patches' widest directions, each with both signs.
        images: A few hundred of the training images, as the network takes them.

    Examples:
        >>> network = mixcal.models.wide_convnet((8, 8, 1), 10)
        >>> mixcal.models.whiten_stem(network, mixcal.data.load_dataset("digits").train.images)
    """
    stem = network.get_layer(WHITENING)
    x = keras.ops.convert_to_numpy(keras.Model(network.input, stem.input)(images.astype("float32")))
    down, across = stem.strides
    windows = sliding_window_view(x, stem.kernel_size, (1, 2))[:, ::down, ::across]
    windows = windows[: max(_PATCHES // (windows.shape[1] * windows.shape[2]), 1)]
    patches = np.moveaxis(windows, 3, -1).reshape(-1, np.prod(stem.kernel.shape[:3])).astype(float)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / np.sqrt(variances.clip(0) + _LEAST_VARIANCE))[:, -stem.filters // 2 :]
    stem.kernel.assign(np.hstack([filters, -filters]).reshape(stem.kernel.shape))


def _start_as_identity(layer: layers.Conv2D) -> None:
    """The first filters pass their channels on, so that the network starts as a shallow one."""
    kernel = np.array(layer.kernel.numpy())
    channels = kernel.shape[2]
    kernel[..., :channels] = 0
    kernel[1, 1, :, :channels] = np.eye(channels)
    layer.kernel.assign(kernel)


def _activated(x: Tensor, name: str) -> Tensor:
    norm = layers.BatchNormalization(momentum=0.6, epsilon=1e-5, scale=False, name=f"{name}_norm")
    return layers.Activation("gelu", name=name)(norm(x))
