"""The scorer of a Keras classifier."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mixcal import devices
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.preparation import Preparation, through
from keras_mixcal.errors import InputError
from keras_mixcal.serving.backbone_cut import Encode, above_backbone
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.head import with_features
from keras_mixcal.tensor_types import Nested

BATCH_SIZE = 64


class ModelScorer(Scorer):
    """Scores with a network that returns logits, which `calibrate` turns into probabilities."""

    def __init__(
        self,
        logits_model: keras.Model,
        calibrate: Callable[[np.ndarray], np.ndarray],
        held_out: HeldOutScores,
        preparation: Preparation | None = None,
    ) -> None:
        super().__init__()
        self.class_names = held_out.class_names
        self.known = held_out.known
        self._logits_model = logits_model
        self._calibrate = calibrate
        self._held_out = held_out
        self._preparation = preparation
        self._running = threading.Lock()  # Keras keeps the state of a pass in the model

    def held_out(self, policy: Policy) -> HeldOutScores:
        return self._held_out

    def outputs(self, inputs: Nested, **predict_options: Any) -> ModelOutputs:
        """Run the network on anything that Keras's `predict` takes. Values must be finite.

        With a preparation, the inputs are raw rows.
        """
        if self._preparation is not None and not len(inputs):
            raise InputError("There are no rows. Pass one at least.")
        # Setting up `predict` takes longer than a small network's whole pass.
        is_one_batch = isinstance(inputs, np.ndarray) and 0 < len(inputs) <= BATCH_SIZE
        with self._running:
            if self._preparation is not None:
                with devices.unsharded():
                    results = through(self._network.predict_on_batch, inputs, self._preparation)
            elif is_one_batch and not predict_options:
                with devices.unsharded():
                    results = self._network.predict_on_batch(inputs)
                # Each replica of a TensorFlow strategy answers the whole batch.
                results = [result[: len(inputs)] for result in results]
            else:
                results = self._network.predict(inputs, **{"verbose": 0, **predict_options})
        are_finite, logits, *features = results
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind == "f":  # before any cast
            are_finite = are_finite & np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1)
        if not are_finite.all():
            raise InputError(
                f"`x` has a value that is missing or infinite in {np.sum(~are_finite):,} of its "
                f"rows, first in row {are_finite.argmin()}. Fill those in, or leave the rows out."
            )
        return ModelOutputs.of(softmax(logits), self._calibrate(logits), self.known, *features)

    def outputs_through(self, encode: Encode, inputs: np.ndarray) -> ModelOutputs:
        """Score one batch of finite values, with `encode` in place of the frozen backbone."""
        with self._running, devices.unsharded():
            results = keras.tree.flatten(self._above_backbone.predict_on_batch(encode(inputs)))
        logits, *features = (result[: len(inputs)] for result in results)
        return ModelOutputs.of(softmax(logits), self._calibrate(logits), self.known, *features)

    @functools.cached_property
    def _above_backbone(self) -> keras.Model:
        return tapped_for(above_backbone(self._logits_model), self.known)

    @functools.cached_property
    def _network(self) -> keras.Model:
        """A model that gives whether each row's inputs are finite, its logits, and any features.

        The logits cannot tell, because a ReLU or a clip may turn a NaN into a number.
        """
        network = tapped_for(self._logits_model, self.known)
        inputs = fresh_inputs(network)
        outputs = keras.tree.flatten(network(inputs, training=False))
        are_finite = ops.ones_like(outputs[0][:, 0], "bool")
        for x in keras.tree.flatten(inputs):
            if "float" in x.dtype and not x.sparse:
                axes = tuple(range(1, x.ndim))
                in_input = ops.all(ops.isfinite(x), axis=axes) if axes else ops.isfinite(x)
                are_finite = ops.logical_and(are_finite, in_input)
        return keras.Model(inputs, [are_finite, *outputs])


def tapped_for(logits_model: keras.Model, known: KnownData | None) -> keras.Model:
    """Return a model that gives the logits, and then the features if `known` describes any."""
    if known is None or known.distance is None:
        return logits_model
    return with_features(logits_model, known.layer) or logits_model
