"""ResNets with timm's ImageNet weights, from the Hugging Face hub or a folder."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import layers

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError
from keras_mixcal.models import hub
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import as_rows_of_shape, standardiser
from keras_mixcal.models.hub import CONFIG_FILE
from keras_mixcal.models.published import PublishedBackbone
from keras_mixcal.models.residual_blocks import SMALLEST_SIDE, ImageShape

_NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")
# Names are listed as plain, and not as unlike: `resnetaa50` differs in no key or shape.
_PLAIN_NAME = re.compile(r"(?:tv_|ssl_|swsl_|gluon_)?resnet(\d+)(?:_v1b)?(?:\..+)?")
# The values with which an argument of timm's `ResNet` leaves it plain. Others may not be given.
_PLAIN_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "act_layer": ("relu",),
    "norm_layer": ("batchnorm", "batchnorm2d"),
    "output_stride": (32,),
    "avg_down": (False,),
    "replace_stem_pool": (False,),
    "stem_type": ("",),
    "block_args": ({},),
}
# These act in training or after the last stage only, or show in the shapes of the weights.
_HARMLESS_ARGUMENTS = {
    *("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "device", "dtype"),
    *("num_classes", "global_pool", "in_chans", "layers", "channels", "cardinality", "base_width"),
    *("stem_width", "block_reduce_first", "down_kernel_size"),
}
# What PyTorch calls the layers of a block, and then the other layers that have weights.
_IN_BLOCK = {"shortcut": "downsample.0", "shortcut_norm": "downsample.1"}
_IN_BLOCK |= {f"{number}_norm": f"bn{number}" for number in (1, 2, 3)}
_OUTSIDE_BLOCKS = {"stem_conv": "conv1", "stem_norm": "bn1", "head": "fc"}


class HubConfig(NamedTuple):
    """What the weights of a ResNet do not show, and timm writes into `config.json`."""

    depth: int | None  # the number in its name, unless an argument sets the depth
    pooling: str
    mean: tuple[float, ...]  # of each channel, for pixels from 0 to 1
    deviation: tuple[float, ...]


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
        num_classes: The logits of a new head. None keeps the pretrained one, and 0 gives features.
        preprocessing: Layers to put before the stem.
    """
    if input_shape[2] not in (1, 3):
        raise InputError(f"A pretrained ResNet takes grey or RGB images. Received: {input_shape}")
    config, weights = read_config(source), hub.read_weights(source)
    numbers = {match.groups() for key in weights if (match := re.match(r"layer(\d)\.(\d+)", key))}
    depths = [sum(stage == number for stage, _ in numbers) for number in "1234"]
    if not all(depths):
        raise _unlike(source, "it lacks layer1 to layer4")
    block = blocks.bottleneck if "layer1.0.conv3.weight" in weights else blocks.basic
    keeps_head = num_classes is None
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
    if num_classes != 0:
        x = blocks.linear_head(x, num_classes or len(weights.get("fc.bias", [0])))
    model = keras.Model(images, x, name="pretrained_resnet")
    _load(model, weights, keeps_head, source)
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
        return hub.names_source(self.model)

    def checked(self) -> Self:
        checked = super().checked()
        read_config(self.model)
        return checked

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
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

    def features(self, images: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        first = list(first)
        if self.pixel_mean and self.pixel_deviation:
            if len(self.pixel_mean) == 3:
                first.append(lambda x: as_rows_of_shape(x, (None, None, 3), "The model"))
            first.append(standardiser(self.pixel_mean, np.square(self.pixel_deviation)))
        else:
            first.append(standardiser(*images.channel_moments()))
        return pretrained_resnet(self.model, images.image_shape, 0, first)


def read_config(source: str | Path) -> HubConfig | None:
    """Return what a model's `config.json` says, if it has one. Raise unless the ResNet is plain."""
    try:
        path = hub.file_of(source, CONFIG_FILE)
    except InputError:
        if hub.cached_file_of(source, hub.WEIGHTS_FILE) is None:
            raise
        return None
    config = hub.read_json(source, CONFIG_FILE) if path else {}
    if not (name := config.get("architecture") or config.get("architectures")):
        return None  # any file of that name describes something else
    if not (plain := _PLAIN_NAME.fullmatch(str(name))):
        raise _unlike(source, f"its {CONFIG_FILE} names the architecture {name}")
    try:
        arguments = dict(config.get("model_args") or {})
        inputs = config.get("pretrained_cfg", config)  # early versions wrote one flat table
        moments = hub.checked_moments(
            inputs.get("mean", hub.IMAGENET_MEAN), inputs.get("std", hub.IMAGENET_DEVIATION)
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch it again.") from error
    for key, value in arguments.items():
        if key not in _HARMLESS_ARGUMENTS and value not in (None, *_PLAIN_ARGUMENTS.get(key, ())):
            raise _unlike(source, f"its {CONFIG_FILE} sets {key} to {value}")
    pooling = arguments.get("global_pool", config.get("global_pool", "avg"))
    return HubConfig(None if "layers" in arguments else int(plain[1]), pooling, *moments)


def _load(
    model: keras.Model, weights: dict[str, np.ndarray], keeps_head: bool, source: str | Path
) -> None:
    for layer in model.layers:
        prefix = _OUTSIDE_BLOCKS.get(layer.name)
        if block := re.fullmatch(r"stage(\d)_block(\d+)_(.+)", layer.name):
            prefix = f"layer{block[1]}.{int(block[2]) - 1}.{_IN_BLOCK.get(block[3], block[3])}"
        if not (prefix and layer.weights) or (prefix == "fc" and not keeps_head):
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


def _unlike(source: str | Path, fault: str) -> InputError:
    return InputError(
        f"{source} is not a plain ResNet: {fault}. Choose one like timm/resnet18.a1_in1k."
    )
