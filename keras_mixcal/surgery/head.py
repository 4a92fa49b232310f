"""Reads how a classifier ends, and gets at its logits and features."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.layers.predictions import activation_for, invert_activation
from keras_mixcal.surgery.copying import (
    ModelCopier,
    config_of,
    fresh_inputs,
    freshly_named,
    is_users_own,
)
from keras_mixcal.surgery.graph import Graph, Slot, Step, has_graph, trace_level
from keras_mixcal.tensor_types import Nested, Tensor

# By class name, because a layer and its `keras.ops` twin share one, and only the layer is public.
_KEEPS_VALUES = {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze"}
_ONLY_ACTIVATES = {"Activation", "Sigmoid", "Softmax"}
_AVERAGES = {f"GlobalAveragePooling{rank}D" for rank in (1, 2, 3)}
_GIVES_LOGITS = {"BatchNormalization", "LayerNormalization"}
_APPLIES = {
    **dict.fromkeys(("ReLU", "Relu", "Relu6"), "relu"),
    **dict.fromkeys(("LeakyReLU", "LeakyRelu", "PReLU"), "leaky_relu"),
    **dict.fromkeys(("ELU", "Elu"), "elu"),
    **{kind: kind.lower() for kind in ("Gelu", "Selu", "Sigmoid", "Silu", "Softplus", "Tanh")},
    "LogSoftmax": "log_softmax",
}


@dataclass(frozen=True)
class Head:
    """How a classifier's outputs come from its logits."""

    activation: str | None  # "softmax", "sigmoid", or None when the outputs are the logits
    step: Step | None = None  # the step that applies it, if it can be left out
    calibrator: Step | None = None  # the calibrator layer that applies it, if one does
    last_layer: Any = None  # the layer with a kernel whose channels are the logits, if one is
    normalises: bool = False  # the logits leave a log-softmax, on which a loss may rely

    @property
    def from_logits(self) -> bool:
        return self.activation is None

    @property
    def still_applied(self) -> str | None:
        """The activation that cannot be left out, and has to be inverted."""
        return self.activation if self.step is None else None


def count_outputs(graph: Graph) -> int | None:
    """Return the width of a classifier's output; raise if it is not one `(batch, classes)`."""
    shapes = [slot.shape for slot in graph.outputs]
    if len(shapes) != 1 or len(shapes[0]) != 2:
        way_out = (
            "Pass `keras.Model(model.input, model.outputs[i])`, which shares its weights."
            if len(shapes) > 1
            else "Pool or flatten before the head. To calibrate a class for each pixel or step, "
            "give `mixcal.calibration.fit_calibrator` one row for each."
        )
        raise InputError(
            "The model must be a classifier with one output of shape (batch, classes). "
            f"{way_out} Received: outputs of shape {', '.join(map(str, shapes))}"
        )
    return shapes[0][1]


def read_head(graph: Graph) -> Head | None:
    """Return the head that the last layers show, or None if they do not tell."""
    width = count_outputs(graph)
    averaged = False
    for step in _last_steps(graph):
        kind = type(step.op).__name__
        activation = _activation_of(step)
        if isinstance(step.op, CalibratorLayer):
            return Head(activation_for(width), calibrator=step)
        if activation in ("softmax", "sigmoid"):
            called_once = sum(other.op is step.op for other in graph.steps) == 1
            return Head(activation, step if called_once and not averaged else None)
        if activation == "log_softmax" or kind in _GIVES_LOGITS:
            return Head(None, normalises=activation == "log_softmax" and not averaged)
        if activation == "linear" and step.has_kernel:
            by_channel = getattr(step.op, "data_format", "channels_last") == "channels_last"
            return Head(None, last_layer=step.op if by_channel else None)
        if not _passes_on(step):
            break
        averaged |= kind in _AVERAGES
    return None


def final_activations(graph: Graph) -> list[tuple[str, str]]:
    """Return the layer and the name of each activation after the last kernel, the last first."""
    activations = []
    for step in _last_steps(graph):
        kind = type(step.op).__name__
        activation = _activation_of(step)
        if activation not in (None, "linear"):
            activations.append((step.path, str(activation)))
        if not (_passes_on(step) or kind in _ONLY_ACTIVATES or kind in _APPLIES):
            break
    return activations


def choose_head(read: Head | None, from_logits: bool | None, activation: str) -> Head | None:
    """Let the caller's `from_logits` override what was read. Probabilities mean `activation`."""
    if from_logits is None or (read is not None and read.from_logits == from_logits):
        return read
    return Head(None if from_logits else activation)


def without_activation(op: Any) -> Callable[..., Tensor]:
    """Return a callable that runs the head's step up to its logits, on the same weights."""

    def call(inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        penalty = getattr(op, "activity_regularizer", None)
        if type(op).__name__ in _ONLY_ACTIVATES:
            if penalty is not None:
                op(inputs, *args, **kwargs)  # adds the penalty
            return inputs
        activation, op.activation = op.activation, keras.activations.linear
        if penalty is not None:
            op.activity_regularizer = lambda logits: penalty(activation(logits))
        try:
            return op(inputs, *args, **kwargs)
        finally:
            op.activation, op.activity_regularizer = activation, penalty

    return call


def _last_steps(graph: Graph) -> Iterator[Step]:
    """Yield the steps from the output backwards, while they form a chain of its width."""
    producers = {slot: step for step in graph.steps for slot in step.outputs}
    slot = graph.outputs[0]
    while (step := producers.get(slot)) and slot.shape[-1] == graph.outputs[0].shape[-1]:
        yield step
        if len(step.inputs) != 1:
            return
        slot = step.inputs[0]


def _passes_on(step: Step) -> bool:
    kind = type(step.op).__name__
    is_idle = (kind, _activation_of(step)) == ("Activation", "linear")
    return kind in _KEEPS_VALUES | _AVERAGES or is_idle or step.enters_model


def _activation_of(step: Step) -> str | None:
    """Name the last thing a step does. A custom layer may use `activation` in any way."""
    op = step.op
    if is_users_own(op):
        return None
    kind = type(op).__name__
    if kind == "Softmax":
        last_axis = op.axis in (-1, len(step.outputs[0].shape) - 1)
        if op.axis == 0:
            return "a softmax across the rows"
        return "softmax" if last_axis and len(step.inputs) == 1 else None
    if kind in _APPLIES:
        return None if getattr(op, "max_value", None) == 1 else _APPLIES[kind]
    activation = getattr(op, "activation", None)
    is_stock = str(getattr(activation, "__module__", "")).startswith("keras.")
    name = getattr(activation, "__name__", None)
    is_known = is_stock or name in ("linear", "softmax", "sigmoid", "log_softmax")
    return name if is_known and not isinstance(op, keras.layers.RNN) else None


def copy_to_logits(model: keras.Model, head: Head, own_weights: bool = True) -> keras.Model:
    """Return a copy of `model` whose output is float32 logits.

    The head's activation is left out where it can be, because a saturated softmax has lost the
    logits that a temperature would need. Without `own_weights` the copy shares its layers with
    `model`, and cannot be saved.
    """
    inputs = fresh_inputs(model)
    remover = _ActivationRemover(head.step.op if head.step else None, own_weights)
    outputs = remover.replay(model, inputs)
    logits = invert_activation(keras.tree.flatten(outputs)[0], head.still_applied)
    return keras.Model(inputs, logits, name="logits_model")


class _ActivationRemover(ModelCopier):
    def __init__(self, head_op: Any, own_weights: bool) -> None:
        super().__init__()
        self._head_op = head_op
        self._own_weights = own_weights

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if op is self._head_op and type(op).__name__ in _ONLY_ACTIVATES:
            return keras.layers.Identity(name=op.name, dtype="float32")(args[0])
        return super().call(freshly_named(op), *args, **kwargs)

    def make_twin(self, layer: keras.Layer) -> keras.Layer:
        if not self._own_weights:
            return _BeforeActivation(layer) if layer is self._head_op else layer
        if layer is self._head_op:
            return type(layer).from_config({**config_of(layer), "activation": None})
        try:
            return super().make_twin(layer)
        except InputError as error:
            warnings.warn(
                f"{error} Until then the calibrated model shares its weights, and further "
                "training spoils the calibration.",
                stacklevel=2,
            )
            return layer


class _BeforeActivation(keras.Layer):
    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(name=layer.name, dtype=layer.dtype_policy, autocast=False)
        self.layer = layer
        self.built = True

    def call(self, inputs: Nested) -> Tensor:
        return without_activation(self.layer)(inputs)


def with_features(model: keras.Model, layer: str | None = None) -> keras.Model | None:
    """Return a model on the same layers, which gives the output and then the features.

    Features are what the last layer with a kernel takes, or what the named `layer` gives, averaged
    over any pixels or tokens. A model without such a layer has none.
    """
    graph = trace_level(model)
    inputs = fresh_inputs(model)
    if layer:
        chosen = [s for s in graph.steps if s.op.name == layer]
    else:
        chosen = [s for s in graph.steps if s.has_kernel or isinstance(s.op, keras.layers.Dense)]
    if not chosen or len(graph.outputs) > 1:
        return None
    last = chosen[-1]
    source = last.outputs[0] if layer else last.inputs[0]
    if layer is None and has_graph(last.op) and (inner := with_features(last.op)) is not None:
        source = Slot(inner.outputs[1].shape, "float32")
        last = replace(last, op=inner, outputs=(*last.outputs, source))
    if not (source.is_float and len(source.shape) > 1 and source.shape[-1]):
        return None
    values = dict(zip(graph.inputs, keras.tree.flatten(inputs), strict=True))
    for recorded in graph.steps:
        step = last if recorded is chosen[-1] else recorded
        step.run(values, freshly_named(step.op))
    features = ops.cast(values[source], "float32")
    if len(source.shape) > 2:
        features = ops.mean(features, axis=tuple(range(1, len(source.shape) - 1)))
    # An ensemble may call the model itself beside this one, so their names must differ.
    name = f"{model.name}_with_features"
    return keras.Model(inputs, [values[graph.outputs[0]], features], name=name)
