"""Reads whether a classifier ends in logits or probabilities, and gets at its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.layers.predictions import activation_for
from keras_mixcal.models.graph import Graph, Step
from keras_mixcal.tensor_types import Tensor

# By class name, because a layer and its `keras.ops` twin share one, and only the layer is public.
_KEEPS_VALUES = {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze"}
_ONLY_ACTIVATES = {"Activation", "Sigmoid", "Softmax"}
_NO_ACTIVATION = ("Activation", "linear")
_AVERAGES = {f"GlobalAveragePooling{rank}D" for rank in (1, 2, 3)}
_GIVES_LOGITS = {"BatchNormalization", "LayerNormalization", "LogSoftmax"}


@dataclass(frozen=True)
class Head:
    """How a classifier's outputs come from its logits."""

    activation: str | None  # "softmax", "sigmoid", or None when the outputs are the logits
    step: Step | None = None  # the step that applies it, if it can be left out
    calibrator: Step | None = None  # the calibrator layer that applies it, if one does
    last_layer: Any = None  # the layer with a kernel whose channels are the logits, if one is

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
        raise InputError(
            "The model must be a classifier with one output of shape (batch, classes). "
            f"Received: outputs of shape {', '.join(map(str, shapes))}"
        )
    return shapes[0][1]


def read_head(graph: Graph) -> Head | None:
    """Return the head that the last layers show, or None if they do not tell."""
    width = count_outputs(graph)
    producers = {slot: step for step in graph.steps for slot in step.outputs}
    slot = graph.outputs[0]
    averaged = False
    while (step := producers.get(slot)) and slot.shape[-1] == width:
        kind, activation = type(step.op).__name__, _activation_of(step)
        if isinstance(step.op, CalibratorLayer):
            return Head(activation_for(width), calibrator=step)
        if activation in ("softmax", "sigmoid"):
            called_once = sum(other.op is step.op for other in graph.steps) == 1
            return Head(activation, step if called_once and not averaged else None)
        if activation == "log_softmax" or kind in _GIVES_LOGITS:
            return Head(None)
        if activation == "linear" and step.has_kernel:
            by_channel = getattr(step.op, "data_format", "channels_last") == "channels_last"
            return Head(None, last_layer=step.op if by_channel else None)
        passes_on = kind in _KEEPS_VALUES | _AVERAGES or (kind, activation) == _NO_ACTIVATION
        if not (passes_on or step.enters_model) or len(step.inputs) != 1:
            break
        averaged |= kind in _AVERAGES
        slot = step.inputs[0]
    return None


def choose_head(read: Head | None, from_logits: bool | None, activation: str) -> Head | None:
    """Let the caller's `from_logits` override what was read. Probabilities mean `activation`."""
    if from_logits is None or (read is not None and read.from_logits == from_logits):
        return read
    return Head(None if from_logits else activation)


def only_activates(op: Any) -> bool:
    """Whether leaving out the activation leaves nothing of this layer or op."""
    return type(op).__name__ in _ONLY_ACTIVATES


def without_activation(op: Any) -> Callable[..., Tensor]:
    """Return a callable that runs the head's step up to its logits, on the same weights."""

    def call(inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if only_activates(op):
            return inputs
        activation, op.activation = op.activation, keras.activations.linear
        try:
            return op(inputs, *args, **kwargs)
        finally:
            op.activation = activation

    return call


def _activation_of(step: Step) -> str | None:
    """Name the last thing a step does. A custom layer may use `activation` in any way."""
    op = step.op
    if not type(op).__module__.startswith(("keras.", "keras_mixcal.")):
        return None
    kind = type(op).__name__
    if kind == "Softmax":
        last_axis = op.axis in (-1, len(step.outputs[0].shape) - 1)
        return "softmax" if last_axis and len(step.inputs) == 1 else None
    if kind == "Sigmoid":
        return "sigmoid"
    if isinstance(op, keras.layers.RNN):
        return None
    return getattr(getattr(op, "activation", None), "__name__", None)
