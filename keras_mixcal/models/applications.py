"""A network of `keras.applications` under a new head, fed as its weights expect."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import keras
import numpy as np
from keras import layers, ops

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError, first_line
from keras_mixcal.files import sha256_of
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Size, as_body, as_rows_of_shape
from keras_mixcal.models.published import PublishedBackbone
from keras_mixcal.models.residual_blocks import SMALLEST_SIDE
from keras_mixcal.tensor_types import Tensor

# The networks of `keras.applications` that refuse a side of 64.
SMALLEST_SIDES = {"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71}
_SPELLINGS = {name.lower(): name for name in dir(keras.applications) if name[0].isupper()}


class Application(PublishedBackbone):
    """A network of `keras.applications`. The `weights` are `"imagenet"`, `"none"` or a file."""

    takes = frozenset({"weights", "input_range"})

    def claims_its_name(self) -> bool:
        return self.model.lower() in _SPELLINGS

    @property
    def is_trained(self) -> bool:
        return self.weights != "none"

    def image_shape(self, side: int | None) -> tuple[Size | None, int | None]:
        return super().image_shape(side)[0], 3

    def checked(self) -> Self:
        named = replace(super().checked(), model=_SPELLINGS[self.model.lower()])
        weights = self.weights or "imagenet"
        if weights.lower() in ("imagenet", "none"):
            return replace(named, weights=weights.lower())
        if not Path(weights).is_file():
            raise InputError(f"`weights` is imagenet, none or a file. Received: {weights}")
        return replace(named, model_sha256=sha256_of(Path(weights)))

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        fitted = super().fitted_to(images, side)
        height, width, _ = images.image_shape
        least, shorter = SMALLEST_SIDES.get(self.model, SMALLEST_SIDE), min(height, width)
        if side or shorter >= least:
            return fitted
        return replace(fitted, resize_to=(height * least // shorter, width * least // shorter))

    def features(self, images: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        name = self.model
        weights = self.weights if self.is_trained else None
        inputs, x = blocks.start(images.image_shape, first)
        x = as_rows_of_shape(x, (None, None, 3), name)
        x = self.in_its_range(x) if self.input_range else _as_it_expects(x, name)
        try:
            build = getattr(keras.applications, name)
            body = build(include_top=False, input_shape=x.shape[1:], weights=weights)
        # Keras reports a failed download as a bare Exception.
        except Exception as error:
            cause = first_line(error).rstrip(".")
            way_out = (
                "Pass `image_size`."
                if "size" in cause.lower()
                else "To work offline, pass `weights` with a file of its weights without the top, "
                "or `weights='none'` to start from scratch."
            )
            raise InputError(
                f"Cannot make {name} with the weights {self.weights}: {cause}. {way_out}"
            ) from error
        return keras.Model(inputs, blocks.mean_of_maps(as_body(body)(x)))


def _as_it_expects(x: Tensor, name: str) -> Tensor:
    """Each `preprocess_input` scales and shifts the channels, and some reverse them."""
    # Not every network is listed in the public module that has its function.
    preprocess = sys.modules[getattr(keras.applications, name).__module__].preprocess_input
    black_then_primaries = 255 * np.eye(4, 3, -1).reshape(1, 1, 4, 3)
    offset, *primaries = np.asarray(preprocess(black_then_primaries, "channels_last"))[0, 0]
    matrix = (np.array(primaries) - offset) / 255
    if not matrix[0, 0]:
        x, matrix = ops.flip(x, axis=-1), matrix[::-1]
    if np.array_equal(matrix, np.eye(3)) and not offset.any():
        return x
    scale = np.diag(matrix).tolist()
    return layers.Rescaling(scale, offset.tolist(), dtype="float32", name="to_range")(x)
