"""DINOv2 and ViT in stock Keras layers, with the weights that `transformers` publishes."""

import math
import re
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import layers

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError
from keras_mixcal.models import hub
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Size, as_rows_of_shape, new_head, standardiser
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.models.published import PublishedBackbone
from keras_mixcal.models.transformer_layers import TransformerBuilder, applied
from keras_mixcal.serving.backbone_cut import BACKBONE
from keras_mixcal.tensor_types import Tensor

SIDE = 224
_SUMMARIES = 4  # of evenly spaced blocks
_INPUTS_FILE = "preprocessor_config.json"
# The mean and deviation of each channel, where that file is silent.
_MOMENTS = {"dinov2": (hub.IMAGENET_MEAN, hub.IMAGENET_DEVIATION), "vit": ((0.5,) * 3, (0.5,) * 3)}
# Other values would need other layers.
_PLAIN = {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "num_channels": 3}
# What DINOv2 calls the parts of ViT.
_RENAMED = {
    r"^(vit|dinov2)\.": "",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    r"intermediate\.dense": "mlp.fc1",
    r"(?<=\d\.)output\.dense": "mlp.fc2",
}


class VisionTransformer(PublishedBackbone):
    """DINOv2 or ViT. The features are the class token beside the mean of the patches' tokens.

    Its encoder goes on with the patches' deviation, and with all three of some earlier blocks.
    """

    prefers_frozen = True
    head = staticmethod(new_head)

    @property
    def _config(self) -> dict[str, Any]:
        return hub.read_json(self.model, hub.CONFIG_FILE)

    def claims_its_name(self) -> bool:
        if not hub.names_source(self.model):
            return False
        try:
            config = self._config
        except InputError as error:
            if "dinov3" in self.model.lower():  # gated, and access to it would not help
                raise self._unsupported("DINOv3") from error
            if "resnet" in self.model.lower():  # whose weights may be cached without a config
                return False
            raise
        kind, of_timm = config.get("model_type"), str(config.get("architecture", ""))
        if "dinov3" in f"{kind} {of_timm}":
            raise self._unsupported("DINOv3")
        if of_timm.startswith("vit_"):
            raise self._unsupported(f"timm's {of_timm}")
        if not of_timm and kind not in (None, "resnet", *_MOMENTS):
            raise self._unsupported(f"a model of the type {kind}")
        return kind in _MOMENTS

    def checked(self) -> Self:
        for key, plain in _PLAIN.items():
            if (value := self._config.get(key, plain)) != plain:
                raise InputError(f"{self.model} sets {key} to {value}, which is not supported.")
        self._moments()
        return super().checked()

    def image_shape(self, side: int | None) -> tuple[Size | None, int | None]:
        patch = self._config.get("patch_size", 16)
        if (side := side or SIDE // patch * patch) % patch:
            raise InputError(
                f"{self.model} cuts images into patches of {patch} pixels. Give `image_size` a "
                f"multiple of that, such as {max(round(side / patch), 1) * patch}."
            )
        return (side, side), 3

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        if images.value_range is None:
            raise InputError(
                f"{self.model} must know what black and white are. Save the images as uint8."
            )
        mean, deviation = self._moments()
        return super().fitted_to(images, side).with_moments(mean, deviation, images.value_range)

    def features(self, images: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        return self._model(images, first, is_wide=False)

    def encoder(self, images: Dataset) -> Encoder:
        model = self._model(images, self.resizing(), is_wide=True)
        model.name = BACKBONE
        return Encoder(model, main_width=2 * model.get_layer("block0").output.shape[-1])

    def _model(self, images: Dataset, first: Sequence[keras.Layer], is_wide: bool) -> keras.Model:
        config, weights = self._config, hub.read_weights(self.model)
        for theirs, ours in _RENAMED.items():
            weights = {re.sub(theirs, ours, name): value for name, value in weights.items()}
        inputs, x = blocks.start(images.image_shape, first)
        x = as_rows_of_shape(x, (None, None, 3), self.model)
        mean, deviation = 255 * np.array(_MOMENTS[config["model_type"]])
        x = standardiser(self.pixel_mean or mean, np.square(self.pixel_deviation or deviation))(x)
        with hub.matching_its_config(self.model):
            builder = _Builder(weights, config["num_attention_heads"], config["layer_norm_eps"])
            features = builder.features(x, config["num_hidden_layers"], is_wide)
        return keras.Model(inputs, features)

    def _moments(self) -> list[list[float]]:
        """Return the means and deviations that do to pixels of 0 to 1 what its processor does."""
        stated = hub.read_json(self.model, _INPUTS_FILE)
        stated = {key: value for key, value in stated.items() if value is not None}
        mean, deviation = _MOMENTS[self._config["model_type"]]
        moments = stated.get("image_mean", mean), stated.get("image_std", deviation)
        if not stated.get("do_normalize", True):
            moments = 0, 1
        factor = stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
        try:
            both = np.array(hub.checked_moments(*moments)) * (1 / (255 * factor))
            return [*np.broadcast_to(both, (2, 3)).tolist()]
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"Cannot read {_INPUTS_FILE} of {self.model}: {error}.") from error

    def _unsupported(self, kind: str) -> InputError:
        return InputError(
            f"{self.model} is {kind}, which is not supported. Choose a DINOv2 or a ViT as "
            "transformers saves them, such as facebook/dinov2-small, or a ResNet of timm."
        )


class _Builder(TransformerBuilder):
    """A block's last layer is `block1`, `block2`…"""

    def features(self, images: Tensor, depth: int, is_wide: bool) -> Tensor:
        tokens = [self._tokens(images)]
        for index in range(depth):
            tokens.append(self._block(tokens[-1], f"encoder.layer.{index}", f"block{index + 1}"))
        last_norm = self.pair("layernorm")
        if not is_wide:
            x = self.norm(tokens[-1], last_norm, "norm")
            return layers.Concatenate(name="features")([x[:, 0], _mean_token(x[:, 1:], "pool")])

        summaries = []
        tapped = {math.ceil(depth * step / _SUMMARIES) for step in range(1, _SUMMARIES + 1)}
        for n in sorted(tapped, reverse=True):
            x = self.norm(tokens[n], last_norm, f"summary{n}_norm")
            patches = x[:, 1:]
            mean = _mean_token(patches, f"summary{n}_mean")
            apart = layers.Subtract(name=f"summary{n}_apart")([patches, mean[:, None]])
            squares = layers.Multiply(name=f"summary{n}_squares")([apart, apart])
            variance = _mean_token(squares, f"summary{n}_variance")
            deviation = keras.ops.sqrt(variance + 1e-8)  # a root has no gradient at 0
            summaries.append(layers.Concatenate(name=f"summary{n}")([x[:, 0], mean, deviation]))
        return layers.Concatenate(name="features")(summaries) if summaries[1:] else summaries[0]

    def _tokens(self, images: Tensor) -> Tensor:
        kernel, bias = self.pair("embeddings.patch_embeddings.projection")
        patch, _, _, width = kernel.shape
        conv = layers.Conv2D(width, patch, patch, data_format="channels_last", name="patches")
        x = applied(conv, [kernel.swapaxes(0, 1), bias], images)
        stored = self.weights["embeddings.position_embeddings"][0]
        class_row = stored[:1] + self.weights["embeddings.cls_token"][0]
        places = np.vstack([class_row, _resized(stored[1:], x.shape[1:3])])
        x = layers.Reshape((-1, width), name="patch_rows")(x)
        x = layers.ZeroPadding1D((1, 0), data_format="channels_last", name="class_row")(x)
        # No stock layer only adds a table. This one has a bias for each place and channel.
        add = layers.EinsumDense(
            "bnc,cd->bnd", places.shape, bias_axes="nd", trainable=False, name="block0"
        )
        return applied(add, [np.eye(width), places], x)

    def _block(self, x: Tensor, theirs: str, name: str) -> Tensor:
        output = self._scaled(f"{theirs}.attention.output.dense", f"{theirs}.layer_scale1")
        y = self.norm(x, self.pair(f"{theirs}.norm1"), f"{name}_norm1")
        y = self.attention(y, f"{theirs}.attention.attention", output, f"{name}_attention")
        x = layers.Add(name=f"{name}_add")([x, y])

        y = self.norm(x, self.pair(f"{theirs}.norm2"), f"{name}_norm2")
        y = self.dense(y, self.pair(f"{theirs}.mlp.fc1"), f"{name}_widen", "gelu")
        narrowed = self._scaled(f"{theirs}.mlp.fc2", f"{theirs}.layer_scale2")
        return layers.Add(name=name)([x, self.dense(y, narrowed, f"{name}_narrow")])

    def _scaled(self, dense: str, scale: str) -> list[np.ndarray]:
        """DINOv2 scales each channel of a branch, which its last kernel can do."""
        return [part * self.weights.get(f"{scale}.lambda1", 1) for part in self.pair(dense)]


def _mean_token(tokens: Tensor, name: str) -> Tensor:
    return layers.GlobalAveragePooling1D(data_format="channels_last", name=name)(tokens)


def _resized(places: np.ndarray, grid: Size) -> np.ndarray:
    """Bring a square grid of embeddings to another size, as PyTorch's bicubic mode does."""
    side = round(len(places) ** 0.5)

    def along(size: int) -> np.ndarray:
        centres = (np.arange(size) + 0.5) * side / size - 0.5
        taps = np.floor(centres)[:, None] + np.arange(-1, 3)
        far = np.abs(taps - centres[:, None])
        inner, outer = (1.25 * far - 2.25) * far**2 + 1, -0.75 * (far - 1) * (far - 2) ** 2
        shares = np.where(far <= 1, inner, outer)
        return np.einsum("st,stp->sp", shares, np.eye(side)[taps.clip(0, side - 1).astype(int)])

    square = places.reshape(side, side, -1)
    resized = np.einsum("hi,wj,ijc->hwc", *map(along, grid), square, optimize=True)
    return resized.reshape(-1, places.shape[1])
