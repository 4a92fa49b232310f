"""Every use of Keras that its public API does not cover."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import keras
from keras.src.backend.common.masking import get_keras_mask as get_mask  # noqa: F401
from keras.src.backend.common.masking import set_keras_mask as set_mask  # noqa: F401
from keras.src.saving import serialization_lib
from keras.src.trainers.compile_utils import MetricsList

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
    with contextlib.ExitStack() as on_exit:
        if deferral := getattr(serialization_lib, "DeferredBuildScope", None):
            on_exit.callback(deferral.set_state, deferral.get_state())
            deferral.set_state(None)
        return dict(keras.saving.deserialize_keras_object(config, custom_objects))


def compile_arguments(model: keras.Model) -> Mapping[str, Any]:
    """Return the objects that `compile` was last given. Each `compile` makes a new mapping."""
    return getattr(getattr(model, "_compile_config", None), "config", {})


def is_built_for(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> bool:
    """Whether the optimiser holds its state for exactly these variables."""
    return list(map(id, optimizer._trainable_variables)) == list(map(id, variables))


def optimizer_like(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Return an unbuilt optimiser with the same settings, also those that its config lacks."""
    config = optimizer.get_config()
    if callable(optimizer._learning_rate):  # a user's own schedule may not be registered
        config["learning_rate"] = optimizer._learning_rate
    fresh = type(optimizer).from_config(config)
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(optimizer, name):
            setattr(fresh, name, getattr(optimizer, name))
    return fresh


def extend_decay_exclusions(
    optimizer: keras.Optimizer, copies: Iterable[tuple[keras.Variable, keras.Variable]]
) -> None:
    """Exclude from weight decay the copy of each variable that is excluded."""
    if excluded := getattr(optimizer, "_exclude_from_weight_decay", None):
        key = optimizer._var_key
        added = {key(copy) for variable, copy in copies if key(variable) in excluded}
        optimizer._exclude_from_weight_decay = {*excluded, *added}


def revise_overflow_check(
    optimizer: keras.optimizers.LossScaleOptimizer, revise: Callable[[Any], Any]
) -> None:
    """Pass the optimiser's answer to "are the gradients finite?" through `revise`."""
    check = type(optimizer).check_finite
    optimizer.check_finite = lambda gradients: revise(check(optimizer, gradients))


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and every layer inside it."""
    return list(layer._flatten_layers())


def variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Return the position of `variable` in the list that the optimiser was built with."""
    return int(optimizer._get_variable_index(variable))
