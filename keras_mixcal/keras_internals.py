"""Every use of Keras that its public API does not cover."""

import keras
from keras.src.backend.common.masking import get_keras_mask as get_mask
from keras.src.backend.common.masking import set_keras_mask as set_mask

__all__ = [
    "RECORDED_TRAINING_FLAG_WINS",
    "LowerIsBetter",
    "get_mask",
    "set_mask",
    "sublayers",
    "variable_index",
]

# From 3.16, `layer(x, training=False)` in a Functional model holds during `fit`. Earlier versions
# override it, and record each layer's default as if the user had passed it.
RECORDED_TRAINING_FLAG_WINS = tuple(map(int, keras.version().split(".")[:2])) >= (3, 16)


class LowerIsBetter:
    """Lets `ModelCheckpoint` and `EarlyStopping` monitor a metric with `mode="auto"`."""

    _direction = "down"


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and every layer inside it."""
    return list(layer._flatten_layers())


def variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Return the position of `variable` in the list that the optimiser was built with."""
    return int(optimizer._get_variable_index(variable))
