"""Layers that change images in training only."""

import warnings
from typing import Any, Self

import keras
from keras import ops

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.layers.pipeline_layer import PipelineLayer
from keras_mixcal.tensor_types import Nested, Tensor


def is_from_keras_cv(layer: object) -> bool:
    """Whether a layer is one of KerasCV's preprocessing layers. KerasCV is never imported here."""
    modules = (kind.__module__ for kind in type(layer).__mro__)
    return any(module.startswith("keras_cv.src.layers.preprocessing") for module in modules)


def call_in_training(layer: keras.Layer, inputs: Nested) -> Nested:
    """Call any layer with `training=True`, inside a training step too."""
    if not is_from_keras_cv(layer):
        return layer(inputs, training=True)
    if keras.backend.backend() != "tensorflow":
        raise InputError("KerasCV's layers need the TensorFlow backend. Use those of Keras itself.")
    import tensorflow as tf

    if tf.executing_eagerly():
        return layer(keras.tree.map_structure(tf.convert_to_tensor, inputs))
    # They branch on tensors in Python, and Keras turns AutoGraph off inside its steps.
    return tf.function(lambda batch: layer(batch))(inputs)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TrainingOnly(keras.Layer):
    """Applies an augmentation layer in training, and passes the images on otherwise.

    KerasCV's augmentation layers have no inference mode: inside a model they would also change the
    images that it predicts on. The wrappers start mixing after this layer.

    Args:
        layer: Must keep the shape of the images.

    Examples:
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


@keras.saving.register_keras_serializable(package="keras_mixcal")
class RandomCropFlip(PipelineLayer):
    """Pads with zeros, crops back to size and mirrors, with one draw for each image.

    `keras.layers.RandomCrop` shares one offset over the batch; this layer does not. Images are
    `(batch, height, width, channels)`. Like dropout, it acts only with `training=True`, so pass
    that in `tf.data`.

    Args:
        padding: The largest shift, in pixels, along each axis.
        flip: Mirror half of the images left to right.
        reflect: Pad with the image's reflection, in place of zeros.

    Examples:
        >>> layer = mixcal.layers.RandomCropFlip(padding=4)
        >>> tuple(layer(np.ones((2, 32, 32, 3), "uint8"), training=True).shape)
        (2, 32, 32, 3)
    """

    def __init__(
        self,
        padding: int = 4,
        flip: bool = True,
        seed: int | None = None,
        reflect: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        require_count(padding, "padding", lowest=0)
        self.padding = padding
        self.flip = flip
        self.reflect = reflect
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        images = ops.cast(inputs, self.compute_dtype)
        if not training:
            return images
        count, height, width, channels = ops.shape(images)
        pad = self.padding
        draws = keras.random.uniform((3, count, 1, 1), dtype="float32", seed=self.seed_generator)
        top, left = (ops.cast(draws[axis] * (2 * pad + 1), "int32") for axis in (0, 1))
        rows = ops.reshape(ops.arange(height, dtype="int32"), (1, -1, 1))
        columns = ops.reshape(ops.arange(width, dtype="int32"), (1, 1, -1))
        if self.flip:
            columns = ops.where(draws[2] < 0.5, width - 1 - columns, columns)

        # One gather from the flattened batch crops and mirrors every image.
        image = ops.reshape(ops.arange(count, dtype="int32"), (-1, 1, 1))
        pixel = (image * (height + 2 * pad) + top + rows) * (width + 2 * pad) + left + columns
        mode = "reflect" if self.reflect else "constant"
        padded = ops.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)), mode)
        return ops.take(ops.reshape(padded, (-1, channels)), pixel, axis=0)

    def compute_output_spec(self, inputs: Tensor, training: bool = False) -> keras.KerasTensor:
        if inputs.shape[1] in (1, 3) and (inputs.shape[3] or 0) > 4:
            warnings.warn(
                f"{self.name} takes the last axis for the channels, and its images have the shape "
                f"{inputs.shape[1:]}. If the channels come first, put it between `Permute` layers.",
                stacklevel=2,
            )
        return keras.KerasTensor(inputs.shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        settings = {"padding": self.padding, "flip": self.flip, "reflect": self.reflect}
        return {**super().get_config(), **settings}
