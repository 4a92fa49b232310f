"""Gets a classifier's logits, whatever its last layer is."""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar

import keras
import numpy as np
from scipy import special

from keras_mixcal import devices
from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.shift.distance import MAX_ROWS
from keras_mixcal.calibration.shift.known_data import MAX_WIDTH
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.preparation import Preparation, through
from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import as_functional, head_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers.predictions import SMALLEST_PROBABILITY
from keras_mixcal.serving.backbone_cut import Encode, above_backbone
from keras_mixcal.surgery.copying import is_users_own
from keras_mixcal.surgery.graph import trace
from keras_mixcal.surgery.head import copy_to_logits, with_features
from keras_mixcal.tensor_types import Nested

_FARTHEST_LOGIT = 1e-3 - np.log(SMALLEST_PROBABILITY)

Batches = Iterator[tuple[Nested, np.ndarray]]

_encode: ContextVar[Encode | None] = ContextVar("encode", default=None)


@contextlib.contextmanager
def reading_through(encode: Encode | None) -> Iterator[None]:
    """Within the block, and in this thread, readers call `encode` in place of their backbone.

    So the block must read only the model whose `frozen_backbone` that stands for.
    """
    token = _encode.set(encode)
    try:
        yield
    finally:
        _encode.reset(token)


def peek(batches: Batches) -> tuple[Nested, Batches]:
    """Return the first batch's inputs, and all the batches."""
    first = next(batches, None)
    if first is None:
        raise InputError("There are no rows. Pass held-out data.")
    return first[0], itertools.chain([first], batches)


class LogitsReader:
    """Holds a version of a classifier that returns logits.

    `sample` is a batch of its inputs, and `from_logits` is as for `calibrate`.

    Args:
        own_weights: Whether to copy the weights. Otherwise they follow those of `model`.
        preparation: Where the inputs are raw texts or cells, what makes numbers of them. The
            default is the model's own.
    """

    def __init__(
        self,
        model: keras.Model,
        sample: Nested,
        from_logits: bool | None,
        own_weights: bool,
        preparation: Preparation | None = None,
    ) -> None:
        self._preparation = preparation or getattr(model, "preparation", None)
        if self._preparation is not None:
            sample = self._preparation(sample[:1])
        classifier = as_functional(model, sample)
        self._head = head_of(model, trace(classifier), from_logits)
        self.model = copy_to_logits(classifier, self._head, own_weights)
        if own_weights and (custom := list(filter(is_users_own, sublayers(classifier)))):
            _require_same(self.model, copy_to_logits(classifier, self._head, False), sample, custom)

    @property
    def num_classes(self) -> int:
        """The number of classes, which is two for a single unit."""
        return max(self.model.output_shape[-1], 2)

    def read(self, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
        """Return all labels and logits. No input is kept past its batch."""
        labels, logits, _ = self.read_with_features(batches, rows=0)
        return labels, logits

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return the softmax of logits that `self.model` gave, once they are checked."""
        return softmax(self._checked(logits))

    def read_with_features(
        self, batches: Batches, layer: str | None = None, rows: int = MAX_ROWS
    ) -> tuple[np.ndarray, np.ndarray, Sample | None]:
        """Return all labels and logits, and any features of at most so many `rows`, in one pass."""
        network, sample = self.model, None
        preparation = self._preparation
        if (encode := _encode.get()) is not None:
            preparation = None  # the encoder has its own
            network = above_backbone(network)
            batches = ((encode(np.asarray(x)), y) for x, y in batches)
        tapped = with_features(network, layer) if rows else None
        if tapped is not None and tapped.outputs[1].shape[1] <= MAX_WIDTH:
            network, sample = tapped, Sample(rows)

        def predict(x: Nested) -> list[np.ndarray]:
            return keras.tree.flatten(network.predict_on_batch(x))

        parts = []
        with devices.unsharded():
            for x, y in batches:
                logits, *features = through(predict, x, preparation)
                # Copied, because a label that is a view of its batch would keep that alive.
                # Cut, because each replica of a TensorFlow strategy answers the whole batch.
                parts.append((y.copy(), logits[: len(y)]))
                if sample is not None and len(features[0]) == len(logits):
                    sample.add(features[0][: len(y)])
                else:
                    sample = None  # mixup inference has several features for each row
        labels, logits = map(np.concatenate, zip(*parts, strict=True))
        return labels, self._checked(logits), sample

    def _checked(self, logits: np.ndarray) -> np.ndarray:
        were_probabilities = self._head.still_applied and logits.shape[1] > 1
        if were_probabilities and np.abs(special.logsumexp(logits, 1)).max() > ROW_SUM_TOLERANCE:
            raise InputError(
                "The model's outputs were taken for probabilities, but do not sum to 1. "
                "If they are logits, pass `from_logits=True`."
            )
        # Only a single output outside [0, 1] has log-odds beyond those of the smallest float.
        if self._head.still_applied and np.abs(logits).max() > _FARTHEST_LOGIT:
            raise InputError(
                "The model's output was taken for a probability, but leaves the range 0 to 1. "
                "If it is a logit, pass `from_logits=True`."
            )
        return logits


def _require_same(
    copy: keras.Model, original: keras.Model, sample: Nested, suspects: list[keras.Layer]
) -> None:
    """A user's own layer may hold something that neither its config nor its weights do."""
    rows = len(keras.tree.flatten(sample)[0])
    with devices.unsharded():
        first, again, copied = (
            m.predict_on_batch(sample)[:rows] for m in (original, original, copy)
        )
    is_steady = np.array_equal(first, again)
    if is_steady and not np.allclose(copied, first, rtol=0.02, atol=0.02):
        names = ", ".join(dict.fromkeys(type(layer).__name__ for layer in suspects))
        raise InputError(
            f"A copy of the model gives other outputs than the model. Give {names} a `get_config` "
            "with all its arguments, and keep all its state in weights, as saving also requires."
        )
