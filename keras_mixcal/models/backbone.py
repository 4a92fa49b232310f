"""What a run must know of the network that it starts from, and the parts that kinds share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np
from keras import layers

from keras_mixcal.data import Dataset
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving.model_file import ModelFile, fitting_shape
from keras_mixcal.tensor_types import Tensor

# With Keras's 0.99 or an application's 0.999, a short run ends with stale statistics.
BATCH_NORM_MOMENTUM = 0.9

Size = tuple[int, int]


@dataclass(frozen=True)
class Backbone:
    """The network that a run starts from. A subclass gives `claims_its_name` and `network`.

    Attributes:
        model: A key of `NETWORKS`, a `.keras` file, or the name or folder of a published network.
        weights: What a network of `keras.applications` starts from.
        input_range: What the pixels 0 and 255 become before a file's or an application's network.
        resize_to: The height and width that the model brings its images to, if they have others.
        model_sha256: The digest of the model's or the weights' file.
        pixel_mean: What a pretrained network subtracts from each channel, in the data's scale.
            Without it, a ResNet's images are standardised by their own moments.
        pixel_deviation: What the network then divides each channel by.
        takes: Which of `weights` and `input_range` a user may set.
        prefers_frozen: Whether the network is meant for the recipe `transfer`, whatever the method.
        takes_precision: Whether its layers follow the global dtype policy.
        takes_texts: Whether it reads texts, and nothing else.
    """

    model: str
    weights: str | None = None
    input_range: tuple[float, float] | None = None
    resize_to: Size | None = None
    model_sha256: str | None = None
    pixel_mean: tuple[float, ...] | None = None
    pixel_deviation: tuple[float, ...] | None = None

    takes = frozenset[str]()
    prefers_frozen = False
    takes_precision = True
    takes_texts = False

    def claims_its_name(self) -> bool:
        """Whether `model` names a network of this kind."""
        raise NotImplementedError

    def network(self, dataset: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        """Return a network from the data's raw pixels, through the `first` layers, to logits."""
        raise NotImplementedError

    def encoder(self, images: Dataset) -> Encoder | None:
        """Return the part of the network whose features were learned without these classes."""
        return None

    def reading(self, dataset: Dataset) -> list[str]:
        """Return sentences for a run's summary, on what `fitted_to` has made of the data."""
        return []

    def resizing(self) -> list[keras.Layer]:
        """Return the layer that brings images to `resize_to`, if they need one."""
        if self.resize_to is None:
            return []
        return [layers.Resizing(*self.resize_to, dtype="float32", name="resize")]

    @property
    def is_trained(self) -> bool:
        """Whether the network starts from weights that have learned something."""
        return True

    @property
    def can_be_frozen(self) -> bool:
        """Whether the recipe `transfer` can learn from the network's `encoder`."""
        return False

    @property
    def file(self) -> ModelFile | None:
        """The `.keras` file that the network is read from, which may know its training images."""
        return None

    def image_shape(self, side: int | None) -> tuple[Size | None, int | None]:
        """Return the size and the channels that images must have, given the user's `side`."""
        size = (side, side) if side else None
        return size, None

    def require_kind(self, kind: InputKind) -> None:
        """Raise if the network is for texts and the rows are none, or the other way round."""
        if self.takes_texts != (kind is TEXTS):
            takes = "only texts" if self.takes_texts else "no texts"
            raise InputError(
                f"The model {self.model} takes {takes}, and was given {kind.name}. Leave out "
                "`model`, or name another."
            )

    def checked(self) -> Self:
        """Return the backbone with all that is known without data, or raise if a field is wrong."""
        if self.weights is not None and "weights" not in self.takes:
            raise InputError(
                "`weights` is for a network of keras.applications, as Keras spells it: ResNet50, "
                "not resnet50. Leave it out."
            )
        if (ends := self.input_range) is not None:
            if not (np.isfinite(ends).all() and np.ptp(ends)):
                raise InputError(f"`input_range` needs two different numbers. Received: {ends}")
            if "input_range" not in self.takes:
                raise InputError(
                    f"{self.model} standardises its images itself. Leave out `input_range`."
                )
        return self

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        """Return the backbone with the fields that depend on the images."""
        if (self.weights or self.input_range) and images.value_range is None:
            raise InputError(
                "`input_range` and keras.applications map 8-bit pixels, and this data has none. "
                "Save it as uint8."
            )
        size, _ = self.image_shape(side)
        return replace(self, resize_to=None if size == images.image_shape[:2] else size)

    def with_moments(
        self, mean: Iterable[float], deviation: Iterable[float], value_range: tuple[float, float]
    ) -> Self:
        """Return the backbone with moments of pixels from 0 to 1, in the scale of the data."""
        black, white = value_range
        return replace(
            self,
            pixel_mean=tuple(round(black + (white - black) * x, 6) for x in mean),
            pixel_deviation=tuple(round((white - black) * x, 6) for x in deviation),
        )

    def in_its_range(self, x: Tensor) -> Tensor:
        """Return 8-bit pixels as `input_range` maps them."""
        if self.input_range is None:
            return x
        low, high = self.input_range
        return layers.Rescaling((high - low) / 255, low, dtype="float32", name="to_range")(x)


def standardiser(
    mean: Iterable[float], variance: Iterable[float], name: str | None = "standardise"
) -> keras.Layer:
    """Return the layer that gives each channel a mean of 0 and a variance of 1."""
    moments = {"mean": list(map(float, mean)), "variance": [float(v) or 1.0 for v in variance]}
    return layers.Normalization(**moments, dtype="float32", name=name)


def as_rows_of_shape(x: Tensor, shape: tuple[int | None, ...], name: str) -> Tensor:
    """Return images as rows of this shape. Grey is the same in all three channels."""
    given = tuple(x.shape[1:])
    if given[2] == 1 and shape[2:] == (3,):
        x = layers.Concatenate(dtype="float32", name="to_rgb")([x] * 3)
    try:
        row = fitting_shape(tuple(x.shape[1:]), shape)
    except InputError as error:
        raise InputError(
            f"{name} takes rows of shape {shape}, and the images are {given}."
        ) from error
    return x if row == x.shape[1:] else layers.Reshape(row, name="to_shape")(x)


def as_body(model: keras.Model) -> keras.Model:
    """Return the model, ready to be trained inside a run's network."""
    model.name = "body"
    for layer in sublayers(model):
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = min(layer.momentum, BATCH_NORM_MOMENTUM)
    return model


def new_head(features: Tensor, num_classes: int) -> Tensor:
    """Return logits from vectors or feature maps."""
    if len(features.shape) == 4:
        return blocks.classify(features, num_classes)
    if len(features.shape) != 2:
        raise InputError(f"The model must end in features or classes. Received: {features.shape}")
    return layers.Dense(num_classes, dtype="float32", name="head")(features)
