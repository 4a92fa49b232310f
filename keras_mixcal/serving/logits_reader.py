"""Gets a classifier's logits, whatever its last layer is."""

import itertools
from collections.abc import Iterator

import keras
import numpy as np
from scipy import special

from keras_mixcal import devices
from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import as_functional, head_of
from keras_mixcal.models.graph import trace
from keras_mixcal.models.logits_copy import copy_to_logits
from keras_mixcal.tensor_types import Nested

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
    # Cut, because each replica of a TensorFlow strategy answers the whole batch.
    with devices.unsharded():
        parts = [(y.copy(), model.predict_on_batch(x)[: len(y)]) for x, y in batches]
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
        classifier = as_functional(model, sample)
        self._head = head_of(model, trace(classifier), from_logits)
        self.model = copy_to_logits(classifier, self._head, own_weights)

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
