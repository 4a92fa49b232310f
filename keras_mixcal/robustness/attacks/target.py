"""A classifier as an attack sees it: a function from inputs to logits, which changes nothing."""

from collections.abc import Sequence

import keras
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.layers import TemperatureScaling
from keras_mixcal.layers.predictions import invert_activation, with_every_class
from keras_mixcal.surgery.graph import Graph, trace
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
        # Whether the logits are logarithms of outputs that are only said to be probabilities.
        self.is_unchecked = self._head.still_applied is not None and self._head.calibrator is None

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
        # Pixels stay float, where a model that declares `uint8` would round the gradient away.
        if [slot.dtype for slot in graph.inputs] == ["uint8"]:
            values = {graph.inputs[0]: tree.flatten(inputs)[0]}
        elif any(slot.is_float for slot in graph.inputs):
            values = graph.start(inputs)
        else:
            raise InputError(
                "The model takes whole numbers or text, which cannot be changed by a small ε. "
                "Attack the part of it that follows the embedding."
            )
        for step in graph.steps:
            if step is self._head.calibrator:
                logits = step.op.as_logits(values[step.inputs[0]])
                is_temperature = isinstance(step.op, TemperatureScaling)
                return logits if is_temperature else step.op.calibrated_logits(logits)
            flag = {"training": False} if isinstance(step.op, keras.Layer) else {}
            if step is self._head.step:
                step.run(values, without_activation(step.op), **flag)
            elif step.enters_model and step.outputs[0].dtype == "uint8":
                step.run(values, lambda pixels, **_: pixels)
            else:
                step.run(values, step.op, **flag)
        outputs = values[graph.outputs[0]]
        return with_every_class(invert_activation(outputs, self._head.still_applied))
