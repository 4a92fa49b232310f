"""Strong augmentation, as one pass of tensor operations over a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError, require_among
from keras_mixcal.layers.pipeline_layer import PipelineLayer
from keras_mixcal.tensor_types import Tensor

WARPS = ("rotate", "shear_x", "shear_y", "zoom")
_MAX_ANGLE = math.radians(30)
_MAX_SHEAR = 0.3
_MAX_ZOOM = 0.3
_MAX_NOISE = 0.15


def _away_from(plain: Tensor, x: Tensor, amount: Tensor) -> Tensor:
    return x + amount * (x - plain)


def _stretched(x: Tensor) -> Tensor:
    low, high = ops.min(x, (1, 2), keepdims=True), ops.max(x, (1, 2), keepdims=True)
    return ops.where(high > low, (x - low) / ops.maximum(high - low, 1e-6), x)


def _smoothed(x: Tensor) -> Tensor:
    """The mean of each 3×3 square, with the edges repeated."""
    x = ops.concatenate([x[:, :1], x, x[:, -1:]], axis=1)
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    x = ops.concatenate([x[:, :, :1], x, x[:, :, -1:]], axis=2)
    return (x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]) / 9


def _posterized(x: Tensor, strength: Tensor) -> Tensor:
    steps = ops.round(2 ** (5 - 3.5 * ops.abs(strength)))
    return ops.where(strength == 0, x, ops.round(x * steps) / steps)


# Each takes images from 0 to 1, and a strength from −1 to 1 for each. At 0 it changes nothing.
_TONES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": lambda x, s: x * (1 + 0.7 * s),
    "contrast": lambda x, s: _away_from(ops.mean(x, (1, 2, 3), keepdims=True), x, 0.9 * s),
    "saturation": lambda x, s: _away_from(ops.mean(x, 3, keepdims=True), x, s),
    "autocontrast": lambda x, s: _away_from(_stretched(x), x, -ops.abs(s)),
    "posterize": _posterized,
    "solarize": lambda x, s: ops.where((s != 0) & (x > 1 - ops.abs(s) / 2), 1 - x, x),
    "sharpness": lambda x, s: _away_from(_smoothed(_smoothed(x)), x, s),
}
OPERATIONS = (*WARPS, *_TONES, "noise")


@keras.saving.register_keras_serializable(package="keras_mixcal")
class RandomDistortion(PipelineLayer):
    """Changes each image by a few operations, drawn at random, each at a random strength.

    As in TrivialAugment there is nothing to tune. Every image has its own draws, and the layer
    compiles under XLA. Images are `(batch, height, width, channels)`. It acts only with
    `training=True`.

    Args:
        value_range: The values of black and white.
        count: How many operations are drawn for an image. One that is drawn twice acts once.
        operations: The names to draw from. The default is all of `rotate`, `shear_x`, `shear_y`,
            `zoom`, `brightness`, `contrast`, `saturation`, `autocontrast`, `posterize`,
            `solarize`, `sharpness`, which also blurs, and `noise`.

    Examples:
        >>> layer = mixcal.layers.RandomDistortion((0, 255))
        >>> tuple(layer(np.ones((2, 32, 32, 3), "uint8"), training=True).shape)
        (2, 32, 32, 3)

    References:
        Müller and Hutter, "TrivialAugment", 2021.
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        count: int = 2,
        operations: Sequence[str] = OPERATIONS,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if len(value_range) != 2 or not -math.inf < value_range[0] < value_range[1] < math.inf:
            raise InputError(f"`value_range` must be black, then white. Received: {value_range=}")
        if not (isinstance(count, int) and count > 0 and operations):
            raise InputError(f"Draw one operation or more. Received: {count=}, {operations=}")
        for name in operations:
            require_among(name, OPERATIONS, "operation")
        self.value_range = tuple(map(float, value_range))
        self.count = count
        self.operations = tuple(dict.fromkeys(operations))
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return ops.cast(inputs, self.compute_dtype)
        black, white = self.value_range
        x = (ops.cast(inputs, "float32") - black) / (white - black)
        strengths = self._strengths(ops.shape(x)[0])
        if strengths.keys() & WARPS:
            x = _warped(x, *(strengths.get(name, 0 * x[:, :1, :1, :1]) for name in WARPS))
        for name, change in _TONES.items():
            if name in strengths:
                x = ops.clip(change(x, strengths[name]), 0, 1)
        if "noise" in strengths:
            noise = keras.random.normal(ops.shape(x), dtype="float32", seed=self.seed_generator)
            x = ops.clip(x + _MAX_NOISE * strengths["noise"] * noise, 0, 1)
        return ops.cast(black + x * (white - black), self.compute_dtype)

    def _strengths(self, images: Tensor) -> dict[str, Tensor]:
        """Return each operation's strengths, `(batch, 1, 1, 1)`, with 0 where it was not drawn."""
        kinds = len(self.operations)
        draws = keras.random.uniform(
            (self.count + kinds, images, 1, 1, 1), dtype="float32", seed=self.seed_generator
        )
        drawn = ops.cast(draws[kinds:] * kinds, "int32")
        return {
            name: ops.where(ops.any(drawn == k, axis=0), 2 * draws[k] - 1, 0.0)
            for k, name in enumerate(self.operations)
        }

    def compute_output_spec(self, inputs: Tensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("value_range", "count", "operations")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _warped(x: Tensor, rotate: Tensor, shear_x: Tensor, shear_y: Tensor, zoom: Tensor) -> Tensor:
    """Sample each image bilinearly, about its centre. Past the edge, the edge goes on."""
    count, height, width, channels = ops.shape(x)
    last_row, last_column = (ops.cast(side - 1, "float32") for side in (height, width))
    down = ops.reshape(ops.arange(height, dtype="float32"), (1, -1, 1, 1)) - last_row / 2
    across = ops.reshape(ops.arange(width, dtype="float32"), (1, 1, -1, 1)) - last_column / 2
    scale = ops.exp(_MAX_ZOOM * zoom)
    angle = _MAX_ANGLE * rotate
    cos, sin = scale * ops.cos(angle), scale * ops.sin(angle)
    rows = ops.clip(cos * down + (_MAX_SHEAR * shear_y + sin) * across + last_row / 2, 0, last_row)
    columns = ops.clip(
        cos * across + (_MAX_SHEAR * shear_x - sin) * down + last_column / 2, 0, last_column
    )
    pixels = ops.reshape(x, (-1, channels))
    image = ops.reshape(ops.arange(count, dtype="int32"), (-1, 1, 1, 1))

    def along(row: Tensor) -> Tensor:
        start = (image * height + ops.cast(row, "int32")) * width
        left, right = (
            ops.take(pixels, (start + ops.cast(whole(columns), "int32"))[..., 0], axis=0)
            for whole in (ops.floor, ops.ceil)
        )
        return left + (columns - ops.floor(columns)) * (right - left)

    upper, lower = along(ops.floor(rows)), along(ops.ceil(rows))
    return upper + (rows - ops.floor(rows)) * (lower - upper)
