"""A classifier followed by its calibrator, with what it keeps of its held-out rows."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal import layers
from keras_mixcal.calibration.calibrators.calibrator import KINDS, Calibrator
from keras_mixcal.calibration.decisions.abstention import Abstention
from keras_mixcal.calibration.decisions.decision import HeldOutScores
from keras_mixcal.calibration.decisions.sets import Sets
from keras_mixcal.calibration.inputs import COVERAGE, class_names_or_numbers
from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.top_label import top_label
from keras_mixcal.data import digests
from keras_mixcal.keras_internals import deserialize_built
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.tensor_types import Nested

# The rows kept for sets and abstention. A random subset is as valid, and keeps the file small.
MAX_CONFORMAL_ROWS = 20_000


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CalibratedClassifier(keras.Model):
    """A Functional model that returns calibrated probabilities. `mixcal.calibrate` makes one.

    Args:
        logits_model: Takes the inputs and returns uncalibrated logits.
        calibrator: Takes the logits and returns probabilities.
        class_names: One name for each class, kept in the saved file.
        label_probs: The uncalibrated probability that each held-out row gave its label, from which
            `predict_sets` takes its threshold.
        confidences: The calibrated confidence of each held-out row, negated where the answer was
            wrong, from which `abstention_threshold` is found.
        trained_on: The fingerprints of the images that it was trained on, from
            `Split.fingerprints`. `calibrate` and `evaluate` leave those images out.
        bit_depth: How many bits were in use in the 16-bit files that it was trained on.
    """

    def __init__(
        self,
        logits_model: keras.Model,
        calibrator: keras.Layer,
        class_names: Sequence[str] | None = None,
        label_probs: ArrayLike | None = None,
        name: str = "calibrated",
        confidences: ArrayLike | None = None,
        trained_on: np.ndarray | None = None,
        bit_depth: int | None = None,
    ) -> None:
        if class_names is not None:
            class_names = class_names_or_numbers(class_names, max(logits_model.output_shape[-1], 2))
        inputs = fresh_inputs(logits_model)
        # Stated, because Keras's augmentation layers act when `model(x)` leaves the mode open.
        outputs = calibrator(logits_model(inputs, training=False))
        super().__init__(inputs=inputs, outputs=outputs, name=name)
        self.logits_model = logits_model
        self.calibrator = calibrator
        self._class_names = class_names
        self.label_probs = None if label_probs is None else np.sort(np.asarray(label_probs, float))
        self.confidences = None if confidences is None else np.sort(np.asarray(confidences, float))
        self.trained_on = trained_on
        self.bit_depth = bit_depth

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by; None under vector scaling or isotonic regression."""
        return getattr(self.calibrator, "temperature", None)

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if names were given."""
        return None if self._class_names is None else list(self._class_names)

    def predict_sets(self, x: Nested, coverage: float = COVERAGE, **kwargs: Any) -> np.ndarray:
        """Return whether each class is in each row's conformal set, `(rows, classes)`.

        On rows like the held-out ones, the sets hold the label at least `coverage` of the time.
        They rank classes by uncalibrated probability: the calibrator has seen the held-out rows,
        which would void that guarantee. One sigmoid unit gives two columns.

        Args:
            x: As `predict` takes it.
            coverage: Between 0 and 1.
            kwargs: For `predict`.
        """
        sets = Sets.fit(held_out_scores(self), coverage)
        return sets(softmax(self.logits_model.predict(x, **{"verbose": 0, **kwargs})))

    def abstention_threshold(self, max_error: float) -> float:
        """Return the confidence below which to abstain, for at most this rate of wrong answers.

        It is `calibration.abstention_threshold` on the held-out rows.
        """
        return Abstention.fit(held_out_scores(self), max_error).least_confidence

    def get_config(self) -> dict[str, Any]:
        return {
            "logits_model": keras.saving.serialize_keras_object(self.logits_model),
            "calibrator": keras.saving.serialize_keras_object(self.calibrator),
            "class_names": self.class_names,
            "label_probs": None if self.label_probs is None else self.label_probs.tolist(),
            "confidences": None if self.confidences is None else self.confidences.tolist(),
            "trained_on": None if self.trained_on is None else digests.as_text(self.trained_on),
            "bit_depth": self.bit_depth,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        # Before the depth was recorded, every 16-bit file was read at its full depth.
        arguments = {"bit_depth": 16, **deserialize_built(config, custom_objects)}
        if arguments.get("trained_on") is not None:
            arguments["trained_on"] = digests.from_text(arguments["trained_on"])
        return cls(**arguments)


def held_out_scores(model: keras.Model) -> HeldOutScores:
    """Return what a model keeps for its decisions. A file holds a mistake as a minus sign."""
    if not isinstance(model, CalibratedClassifier):
        return HeldOutScores()
    signed = model.confidences
    return HeldOutScores(model.label_probs, None if signed is None else (abs(signed), signed > 0))


def with_calibrator(
    logits_model: keras.Model,
    calibrator: Calibrator,
    held_out: Predictions,
    class_names: Sequence[str] | None,
    **record: Any,
) -> CalibratedClassifier:
    """Return `logits_model` followed by the layer of a calibrator fitted on `held_out`."""
    make = getattr(layers, KINDS[calibrator.method].layer)
    layer = make(**calibrator.parameters, name=calibrator.method.replace("-", "_"))
    kept = np.random.default_rng(0).permutation(len(held_out))[:MAX_CONFORMAL_ROWS]
    label_probs = of_label(held_out.labels, held_out.probs)[kept]
    confidence, correct = top_label(held_out.labels[kept], calibrator(held_out.logits[kept]))
    signed = np.where(correct, confidence, -confidence)
    return CalibratedClassifier(
        logits_model, layer, class_names, label_probs, confidences=signed, **record
    )
