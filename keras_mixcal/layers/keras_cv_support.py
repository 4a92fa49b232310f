"""What KerasCV's preprocessing layers need, which compute in TensorFlow whatever the backend."""

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Nested


def is_from_keras_cv(layer: object) -> bool:
    """Whether this is one of them. KerasCV itself is never imported here."""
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
