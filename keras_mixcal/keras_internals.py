"""Every use of Keras that its public API does not cover."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import keras
from keras.src.backend.common.masking import get_keras_mask as get_mask
from keras.src.backend.common.masking import set_keras_mask as set_mask
from keras.src.saving import serialization_lib
from keras.src.trainers.compile_utils import MetricsList

__all__ = [
    "RECORDED_TRAINING_FLAG_WINS",
    "LowerIsBetter",
    "declare_directions",
    "deserialize_built",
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


class _Directions(MetricsList):
    """Has no state and no result. Monitors look here for the direction of a key."""

    def result(self) -> dict[str, Any]:
        return {}

    def reset_state(self) -> None:
        pass


def declare_directions(model: keras.Model, directions: Mapping[str, str]) -> None:
    """Let `mode="auto"` know, of keys that a callback logs, whether "up" or "down" is better.

    The declaration is not saved with the model.
    """
    keys = [SimpleNamespace(name=key, _direction=way) for key, way in directions.items()]
    if not any(isinstance(m, _Directions) and m.metrics == keys for m in model._metrics):
        model._metrics.append(_Directions(keys))


def deserialize_built(config: dict[str, Any], custom_objects: Any) -> dict[str, Any]:
    """Deserialise a constructor's arguments, with every model among them built.

    From 3.16, Keras builds nested models only once the outermost constructor has returned, which
    is too late for a constructor that traces them.
    """
    deferral = getattr(serialization_lib, "DeferredBuildScope", None)
    if deferral is None:
        return dict(keras.saving.deserialize_keras_object(config, custom_objects))
    outer = deferral.get_state()
    deferral.set_state(None)
    try:
        return dict(keras.saving.deserialize_keras_object(config, custom_objects))
    finally:
        deferral.set_state(outer)


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and every layer inside it."""
    return list(layer._flatten_layers())


def variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Return the position of `variable` in the list that the optimiser was built with."""
    return int(optimizer._get_variable_index(variable))
