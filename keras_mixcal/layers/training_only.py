from typing import Any, Self

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers.keras_cv_support import call_in_training, is_from_keras_cv
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TrainingOnly(keras.Layer):
    """Applies an augmentation layer in training, and passes the images on otherwise.

    KerasCV's augmentation layers have no inference mode: inside a model they would also change the
    images that it predicts on. The wrappers start mixing after this layer.

    Args:
        layer: Must keep the shape of the images.

    Example:
        >>> layer = mixcal.layers.TrainingOnly(keras.layers.Rescaling(2.0))
        >>> [float(layer(np.ones((1, 1)), training=mode)[0, 0]) for mode in (True, False)]
        [2.0, 1.0]
    """

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = layer
        self.supports_jit = layer.supports_jit and not is_from_keras_cv(layer)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        changed = call_in_training(self.layer, images)
        sizes = zip(images.shape[1:], changed.shape[1:], strict=False)
        if any(None not in pair and pair[0] != pair[1] for pair in sizes):
            raise InputError(
                f"{self.layer.name} changes the shape of the images, which inference would then "
                "get wrong. Apply it in the data pipeline."
            )
        return ops.reshape(ops.cast(changed, images.dtype), ops.shape(images))

    def compute_output_spec(self, images: Tensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(images.shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})
