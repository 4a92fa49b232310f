"""Gets a classifier's logits, whatever its last layer is."""

import itertools
from collections.abc import Iterator

import keras
import numpy as np
from scipy import special

from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.layers.predictions import activation_for
from keras_mixcal.models.graph import has_graph, trace
from keras_mixcal.models.head import Head, choose_head, count_outputs, read_head
from keras_mixcal.models.logits_copy import copy_to_logits
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training import MixingWrapper
from keras_mixcal.training.compile_checks import expects_logits

Batches = Iterator[tuple[Nested, np.ndarray]]


def peek(batches: Batches) -> tuple[Nested, Batches]:
    """Return the first batch's inputs, and all the batches."""
    first = next(batches, None)
    if first is None:
        raise InputError("There are no rows. Pass held-out data.")
    return first[0], itertools.chain([first], batches)


def predict_labelled(model: keras.Model, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
    """Return all labels and outputs. No input is kept past its batch."""
    # Copied, because a label that is a view of its batch would keep the whole batch alive.
    parts = [(labels.copy(), model.predict_on_batch(inputs)) for inputs, labels in batches]
    labels, outputs = map(np.concatenate, zip(*parts, strict=True))
    return labels, outputs


class LogitsReader:
    """Holds a version of a classifier that returns logits.

    Args:
        model: A wrapper, or any Keras classifier.
        sample: A batch of its inputs.
        from_logits: Whether it returns logits. None reads its last layer, or else its loss.
        own_weights: Whether to copy the weights. Otherwise they follow those of `model`.
    """

    def __init__(
        self, model: keras.Model, sample: Nested, from_logits: bool | None, own_weights: bool
    ) -> None:
        if not isinstance(model, keras.Model):
            raise InputError(f"`model` must be a keras.Model. Received: {type(model).__name__}")
        classifier = _as_functional(model, sample)
        self._head = _head_of(classifier, model, from_logits)
        self.model = copy_to_logits(classifier, self._head, own_weights)
        if self._head.activation == "sigmoid" and self.model.output_shape[-1] != 1:
            raise InputError(
                "The model ends in several sigmoids, so it gives each row several labels. "
                "Calibration needs a softmax, logits or a single sigmoid unit."
            )

    @property
    def num_classes(self) -> int:
        """Two for a single unit."""
        return max(self.model.output_shape[-1], 2)

    def read(self, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
        """Return all labels and logits."""
        labels, logits = predict_labelled(self.model, batches)
        were_probabilities = self._head.still_applied and logits.shape[1] > 1
        if were_probabilities and np.abs(special.logsumexp(logits, 1)).max() > ROW_SUM_TOLERANCE:
            raise InputError(
                "The model's outputs were taken for probabilities, but do not sum to 1. "
                "If they are logits, pass `from_logits=True`."
            )
        return labels, logits


def _as_functional(model: keras.Model, sample: Nested) -> keras.Model:
    if has_graph(model):
        return model
    wrapper = model if isinstance(model, MixingWrapper) else None
    if wrapper is not None and has_graph(wrapper.network) and not wrapper.takes_lambda:
        return wrapper.network
    inputs = wrapper.symbolic_inputs() if wrapper is not None else None
    if inputs is None:
        inputs = keras.tree.map_structure(_input_like, sample)
    return keras.Model(inputs, model(inputs) if wrapper is None else wrapper.classify(inputs))


def _input_like(batch: Nested) -> keras.KerasTensor:
    dtype = dtype_of(batch)
    is_real = dtype == "uint8" or keras.backend.is_float_dtype(dtype)
    return keras.Input(tuple(batch.shape[1:]), dtype="float32" if is_real else dtype)


def _head_of(classifier: keras.Model, model: keras.Model, from_logits: bool | None) -> Head:
    graph = trace(classifier)
    read = read_head(graph)
    if from_logits is None and isinstance(model, MixingWrapper):
        from_logits = model.from_logits
    elif from_logits is None and read is None:
        from_logits = expects_logits(keras.tree.flatten(model.loss)[0])
    head = choose_head(read, from_logits, activation_for(count_outputs(graph)))
    if head is None:
        raise InputError(
            "Cannot tell whether the model returns logits or probabilities. "
            "Pass `from_logits=True` or `False`; to mixcal-cli, --outputs logits or probs."
        )
    return head
