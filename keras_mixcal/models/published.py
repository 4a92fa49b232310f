"""A published network without its head: frozen as an encoder, or trained under a new head."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.errors import InputError
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.backbone import Backbone
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving.backbone_cut import BACKBONE


class PublishedBackbone(Backbone):
    """A row of `ENCODERS`. A subclass gives `claims_its_name` and `features`."""

    head = staticmethod(blocks.linear_head)  # from features to logits

    @property
    def can_be_frozen(self) -> bool:
        return self.is_trained

    def features(self, images: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        """Return a network from raw inputs, through the `first` layers, to a vector for each."""
        raise NotImplementedError

    def network(self, dataset: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        body = self.features(dataset, first)
        logits = self.head(body.output, len(dataset.class_names))
        return keras.Model(body.input, logits, name="network")

    def encoder(self, images: Dataset) -> Encoder:
        model = self.features(images, self.resizing())
        model.name = BACKBONE
        return Encoder(model)


class NoNetwork(PublishedBackbone):
    """The encoder for rows that are vectors already, and so their own features."""

    prefers_frozen = True

    def claims_its_name(self) -> bool:
        return self.model == "none"

    def features(self, images: Dataset, first: Sequence[keras.Layer]) -> keras.Model:
        rows = keras.Input(images.image_shape, name="rows")
        return keras.Model(rows, keras.layers.Flatten(name="features")(rows))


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
    backbone.require_kind(IMAGES)
    # Nothing is known of the photos, so each 8-bit level is as likely.
    levels = np.arange(256, dtype=np.uint8)
    rows = Split(np.broadcast_to(levels, (3, image_size, image_size, 256)).T, levels)
    images = Dataset("photos", (), rows, rows, rows)
    backbone = backbone.fitted_to(images, image_size)
    model = backbone.features(images, backbone.resizing())
    model.name = BACKBONE
    model.trainable = False
    return model
