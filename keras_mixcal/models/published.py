"""A published network without its head: frozen as an encoder, or trained under a new head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Backbone, ImageForm
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.tensor_types import Tensor


class PublishedBackbone(Backbone):
    """A row of `ENCODERS`. A subclass gives `claims_its_name` and `features`."""

    @property
    def can_be_frozen(self) -> bool:
        return self.is_trained

    def features(self, images: ImageForm, first: Sequence[keras.Layer]) -> keras.Model:
        """Return a network from raw inputs, through the `first` layers, to a vector for each."""
        raise NotImplementedError

    def head(self, features: Tensor, num_classes: int) -> Tensor:
        """Return the logits of a new head."""
        return blocks.linear_head(features, num_classes)

    def network(self, dataset: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        body = self.features(dataset, first)
        logits = self.head(body.output, len(dataset.class_names))
        return keras.Model(body.input, logits, name="network")

    def encoder(self, images: ImageForm) -> Encoder:
        model = self.features(images, self.resizing())
        model.name = "backbone"
        return Encoder(model)


def load_backbone(
    name: str | Path = "facebook/dinov2-small", image_size: int = 224, *, weights: str | None = None
) -> keras.Model:
    """Return a frozen pretrained network, from RGB pixels of 0 to 255 to a vector for each image.

    Args:
        name: A DINOv2, a ViT or a timm ResNet, by its name on the Hugging Face hub or its folder;
            or a network of `keras.applications`.
        image_size: The side of the images. For a transformer it is a multiple of the patch's.
        weights: For `keras.applications`: `"imagenet"`, which is the default, or a file.
    """
    backbone = backbone_named(str(name), weights=weights).checked()
    if not (isinstance(backbone, PublishedBackbone) and backbone.can_be_frozen):
        raise InputError(f"{name} is no published network. Name one such as facebook/dinov2-small.")
    images = _AnyPhotos((image_size, image_size, 3))
    model = backbone.fitted_to(images, image_size).encoder(images).model
    model.trainable = False
    return model


@dataclass(frozen=True)
class _AnyPhotos:
    """8-bit pixels of which nothing else is known, so that each level is as likely."""

    image_shape: tuple[int, int, int]
    value_range: tuple[float, float] = (0.0, 255.0)

    def channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        levels = np.arange(256)
        return np.full(3, levels.mean()), np.full(3, levels.var())
