"""ResNets with timm's ImageNet weights, from the Hugging Face hub or a folder."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import keras
import numpy as np
from keras import layers

from keras_mixcal.errors import InputError
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import ImageForm, as_rows_of_shape, standardiser
from keras_mixcal.models.hub import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    cached_file_of,
    file_of,
    names_source,
    read_weights,
)
from keras_mixcal.models.hub_config import HubConfig
from keras_mixcal.models.published import PublishedBackbone
from keras_mixcal.models.residual_blocks import SMALLEST_SIDE, ImageShape

_EXAMPLE = "timm/resnet18.a1_in1k"
_NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")


def pretrained_resnet(
    source: str | Path,
    input_shape: ImageShape,
    num_classes: int | None = None,
    preprocessing: Sequence[keras.Layer] = (),
) -> keras.Model:
    """Return a pretrained ResNet that gives logits. Its depth is read from the weights.

    It expects channels that are standardised by the `mean` and `std` in its `config.json`. That
    file must name a plain ResNet, since others have weights of the same names and shapes.

    Args:
        source: A name on the hub, such as `"timm/resnet50.a1_in1k"`, or a folder that holds its
            `model.safetensors` and `config.json`.
        input_shape: Height, width, and one channel or three. A shorter side than 64 is enlarged.
        num_classes: The logits of a new head. None keeps the pretrained one.
        preprocessing: Layers to put before the stem.
    """
    return _resnet(source, input_shape, preprocessing, has_head=True, num_classes=num_classes)


def _resnet(
    source: str | Path,
    input_shape: ImageShape,
    preprocessing: Sequence[keras.Layer],
    has_head: bool,
    num_classes: int | None = None,
) -> keras.Model:
    if input_shape[2] not in (1, 3):
        raise InputError(f"A pretrained ResNet takes grey or RGB images. Received: {input_shape}")
    config, weights = read_config(source), read_weights(source)
    found = {
        tuple(map(int, m.groups())) for k in weights if (m := re.match(r"layer(\d)\.(\d+)", k))
    }
    depths = [sum(stage == number for stage, _ in found) for number in range(1, 5)]
    if not all(depths):
        raise _unlike(source, "it lacks layer1 to layer4")
    block = blocks.bottleneck if "layer1.0.conv3.weight" in weights else blocks.basic
    keeps_head = has_head and num_classes is None
    if config and keeps_head and config.pooling != "avg":
        raise _unlike(source, f"its {CONFIG_FILE} sets global_pool to {config.pooling!r}")

    images, x = blocks.start(input_shape, preprocessing)
    if (factor := SMALLEST_SIDE / min(input_shape[:2])) > 1:
        size = (round(factor * side) for side in input_shape[:2])
        x = layers.Resizing(*size, data_format="channels_last", name="enlarge")(x)
    x = blocks.norm_relu(blocks.conv(x, 64, 7, 2, "stem_conv"), "stem")
    # After a ReLU, zeros are as good a border as −∞.
    x = layers.ZeroPadding2D(1, data_format="channels_last", name="stem_pool_pad")(x)
    x = layers.MaxPooling2D(3, 2, data_format="channels_last", name="stem")(x)
    x = blocks.mean_of_maps(blocks.stages(x, block, blocks.WIDTHS, depths))
    if has_head:
        x = blocks.linear_head(x, num_classes or len(weights.get("fc.bias", [0])))
    model = keras.Model(images, x, name="pretrained_resnet")
    _load(model, dict(weights), keeps_head, source)
    _shrink_kernels(model)
    depth = 2 + sum(depths) * (3 if block is blocks.bottleneck else 2)
    if config is None or config.depth not in (None, depth):
        warnings.warn(
            f"{source} has no {CONFIG_FILE} that describes its {depth} layers, so it is taken for "
            "a plain ResNet unchecked. Add the one that timm wrote with the weights.",
            stacklevel=2,
        )
    return model


class HubResNet(PublishedBackbone):
    """A `pretrained_resnet`, whose images are standardised as those of its own training were."""

    def claims_its_name(self) -> bool:
        return names_source(self.model)

    def checked(self) -> Self:
        checked = super().checked()
        read_config(self.model)
        return checked

    def fitted_to(self, images: ImageForm, side: int | None) -> Self:
        fitted = super().fitted_to(images, side)
        if (config := read_config(self.model)) is None:
            return fitted
        if images.value_range is None:
            warnings.warn(
                "The pixels do not tell what black and white are, so they are standardised by "
                "their own mean and deviation, and not by the model's. Save them as uint8.",
                stacklevel=2,
            )
            return fitted
        return fitted.with_moments(config.mean, config.deviation, images.value_range)

    def features(self, images: ImageForm, first: Sequence[keras.Layer]) -> keras.Model:
        first = list(first)
        if self.pixel_mean and self.pixel_deviation:
            if len(self.pixel_mean) == 3:
                first.append(lambda x: as_rows_of_shape(x, (None, None, 3), "The model"))
            first.append(standardiser(self.pixel_mean, np.square(self.pixel_deviation)))
        else:
            first.append(standardiser(*images.channel_moments()))
        return _resnet(self.model, images.image_shape, first, has_head=False)


def read_config(source: str | Path) -> HubConfig | None:
    """Return what a model's `config.json` says, if it has one. Raise unless the ResNet is plain."""
    try:
        path = file_of(source, CONFIG_FILE)
    except InputError:
        if cached_file_of(source, WEIGHTS_FILE) is None:
            raise
        return None
    config = HubConfig.read(path) if path else None
    if config and config.fault:
        raise _unlike(source, f"its {CONFIG_FILE} {config.fault}")
    return config


def _load(
    model: keras.Model, weights: dict[str, np.ndarray], keeps_head: bool, source: str | Path
) -> None:
    for layer in model.layers:
        prefix = _their_name(layer.name)
        if prefix is None or (prefix == "fc" and not keeps_head):
            continue
        names = [f"{prefix}.{part}" for part in _NORM_WEIGHTS[: len(layer.weights)]]
        if missing := [name for name in names if name not in weights]:
            raise _unlike(source, f"it lacks {missing[0]}")
        values = [weights.pop(name).astype(np.float32) for name in names]
        if values[0].ndim > 1:  # PyTorch has (out, in, height, width)
            values[0] = values[0].transpose(*range(2, values[0].ndim), 1, 0)
        if prefix == "conv1" and layer.kernel.shape[2] == 1:  # grey is the same in all three
            values[0] = values[0].sum(axis=2, keepdims=True)
        if [value.shape for value in values] != [tuple(w.shape) for w in layer.weights]:
            raise _unlike(source, f"{names[0]} has another shape")
        layer.set_weights(values)
    if unused := [name for name in weights if not re.search(r"^fc\.|num_batches_tracked$", name)]:
        raise _unlike(source, f"it also has {unused[0]}")


def _shrink_kernels(model: keras.Model) -> None:
    """Bring the kernels to the scale of He's initialiser. Their norm layers keep the function.

    Before a batch norm, the learning rate acts as if divided by the kernel's squared norm. timm's
    kernels are up to ten times as large as those that SGD trains, and would barely move.
    """
    for conv in (layer for layer in model.layers if isinstance(layer, layers.Conv2D)):
        norm = model.get_layer(re.sub(r"_conv$|conv(?=\d$)", "", conv.name) + "_norm")
        (kernel,), (gamma, beta, mean, variance) = conv.get_weights(), norm.get_weights()
        scale = min(1.0, np.sqrt(2 * kernel.shape[-1]) / np.linalg.norm(kernel))
        shrunk = scale**2 * variance
        gamma = gamma * np.sqrt((shrunk + norm.epsilon) / (variance + norm.epsilon)) / scale
        conv.set_weights([scale * kernel])
        norm.set_weights([gamma, beta, scale * mean, shrunk])


def _their_name(name: str) -> str | None:
    """Return what PyTorch calls one of our layers with weights."""
    if name in (outer := {"stem_conv": "conv1", "stem_norm": "bn1", "head": "fc"}):
        return outer[name]
    parts = {r"conv(\d)": r"conv\1", r"(\d)_norm": r"bn\1"}
    parts |= {"shortcut": "downsample.0", "shortcut_norm": "downsample.1"}
    if block := re.fullmatch(r"stage(\d)_block(\d+)_(.+)", name):
        for ours, theirs in parts.items():
            if part := re.fullmatch(ours, block[3]):
                return f"layer{block[1]}.{int(block[2]) - 1}.{part.expand(theirs)}"
    return None


def _unlike(source: str | Path, fault: str) -> InputError:
    return InputError(f"{source} is not a plain ResNet: {fault}. Choose one like {_EXAMPLE}.")
