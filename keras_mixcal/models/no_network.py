"""The encoder for rows that are vectors already."""

from collections.abc import Sequence

import keras

from keras_mixcal.models.backbone import ImageForm
from keras_mixcal.models.published import PublishedBackbone


class NoNetwork(PublishedBackbone):
    """The rows are their own features."""

    prefers_frozen = True

    def claims_its_name(self) -> bool:
        return self.model == "none"

    def features(self, images: ImageForm, first: Sequence[keras.Layer]) -> keras.Model:
        rows = keras.Input(images.image_shape, name="rows")
        return keras.Model(rows, keras.layers.Flatten(name="features")(rows))
