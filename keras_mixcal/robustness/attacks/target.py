"""A classifier as an attack sees it: a function from inputs to logits, which changes nothing."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.layers import CalibratorLayer, TemperatureScaling
from keras_mixcal.layers.predictions import invert_activation, with_every_class
from keras_mixcal.surgery.graph import Graph, Step, Values, trace
from keras_mixcal.surgery.head import without_activation
from keras_mixcal.tensor_types import Nested, Tensor

# Variables with the values to use for them, where JAX has taken those out of the model.
Weights = Sequence[tuple[keras.Variable, Tensor]]


class Target:
    """Runs a model in inference mode, up to its logits.

    A softmax or a temperature at the end is left out: neither changes the predicted class, and
    both can round the gradient to zero. Any other calibrator may change the class, and stays.
    """

    def __init__(self, model: keras.Model, from_logits: bool | None) -> None:
        declared = declared_layers(model)
        self.model = model
        self._graph = None if declared is None else trace(declared)
        self._head = head_of(model, self._graph, from_logits)

    @property
    def ends_in_unchecked_probabilities(self) -> bool:
        """Whether the logits are logarithms of outputs that are only said to be probabilities."""
        return self._head.still_applied is not None and self._head.calibrator is None

    def logits(self, inputs: Nested, weights: Weights = ()) -> Tensor:
        """Return float32 `(rows, classes)`, with two columns for a single unit."""
        # The scope drops every update, so even a batch norm held in training mode stays as it is.
        with keras.StatelessScope(state_mapping=weights):
            if self._graph is not None:
                return self._run(self._graph, inputs)
            outputs = self.model(inputs, training=False)
        if tree.is_nested(outputs) or len(outputs.shape) != 2:
            raise InputError("The model must be a classifier with one output, (batch, classes).")
        return with_every_class(invert_activation(outputs, self._head.activation))

    def _run(self, graph: Graph, inputs: Nested) -> Tensor:
        values = _start(graph, inputs)
        for step in graph.steps:
            if step is self._head.calibrator:
                return _through_calibrator(step.op, values[step.inputs[0]])
            flag = {"training": False} if isinstance(step.op, keras.Layer) else {}
            step.run(values, self._stand_in(step), **flag)
        outputs = values[graph.outputs[0]]
        return with_every_class(invert_activation(outputs, self._head.still_applied))

    def _stand_in(self, step: Step) -> Any:
        if step is self._head.step:
            return without_activation(step.op)
        if step.enters_model and step.outputs[0].dtype == "uint8":
            return lambda pixels, **_: pixels
        return step.op


def _start(graph: Graph, inputs: Nested) -> Values:
    """Pixels stay float, where a model that declares `uint8` would round the gradient away."""
    if [slot.dtype for slot in graph.inputs] == ["uint8"]:
        return {graph.inputs[0]: tree.flatten(inputs)[0]}
    if not any(slot.is_float for slot in graph.inputs):
        raise InputError(
            "The model takes whole numbers or text, which cannot be changed by a small ε. "
            "Attack the part of it that follows the embedding."
        )
    return graph.start(inputs)


def _through_calibrator(calibrator: CalibratorLayer, outputs: Tensor) -> Tensor:
    logits = calibrator.as_logits(outputs)
    is_temperature = isinstance(calibrator, TemperatureScaling)
    return logits if is_temperature else calibrator.calibrated_logits(logits)
