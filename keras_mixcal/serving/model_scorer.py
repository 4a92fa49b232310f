"""The scorer of a Keras classifier."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.serving.model_inputs import require_finite_rows, with_finite_check
from keras_mixcal.surgery.features import with_features
from keras_mixcal.tensor_types import Nested

BATCH_SIZE = 64


class ModelScorer(Scorer):
    """Scores with a network that returns logits, which `calibrate` turns into probabilities."""

    def __init__(
        self,
        logits_model: keras.Model,
        calibrate: Callable[[np.ndarray], np.ndarray],
        held_out: HeldOutScores,
    ) -> None:
        super().__init__()
        self.class_names = held_out.class_names
        self.known = held_out.known
        self._logits_model = logits_model
        self._calibrate = calibrate
        self._held_out = held_out
        self._running = threading.Lock()  # Keras keeps the state of a pass in the model

    def held_out(self, policy: Policy) -> HeldOutScores:
        return self._held_out

    def outputs(self, inputs: Nested, **predict_options: Any) -> ModelOutputs:
        """Run the network on anything that Keras's `predict` takes. Values must be finite."""
        # Setting up `predict` takes longer than a small network's whole pass.
        is_one_batch = isinstance(inputs, np.ndarray) and 0 < len(inputs) <= BATCH_SIZE
        with self._running:
            if is_one_batch and not predict_options:
                with devices.unsharded():
                    results = self._network.predict_on_batch(inputs)
                # Each replica of a TensorFlow strategy answers the whole batch.
                results = [result[: len(inputs)] for result in results]
            else:
                results = self._network.predict(inputs, **{"verbose": 0, **predict_options})
        are_finite, logits, *features = results
        require_finite_rows(inputs, are_finite)
        return ModelOutputs.of(softmax(logits), self._calibrate(logits), self.known, *features)

    @functools.cached_property
    def _network(self) -> keras.Model:
        """A model that gives whether each row is finite, its logits, and any features."""
        return with_finite_check(tapped_for(self._logits_model, self.known) or self._logits_model)


def tapped_for(logits_model: keras.Model, known: KnownData | None) -> keras.Model | None:
    """Return the model that also gives the features of a description, if that has any."""
    if known is None or known.distance is None:
        return None
    return with_features(logits_model, known.layer)
