"""Fits a calibrator to a trained model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import fit_calibrator, require_calibrator
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.top_label import top_label
from keras_mixcal.layers import (
    BiasedTemperatureScaling,
    IsotonicCalibration,
    TemperatureScaling,
    VectorScaling,
)
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader, peek
from keras_mixcal.serving.unseen_rows import unseen_rows
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import labelled_batches

# The rows kept for sets and abstention. A random subset is as valid, and keeps the file small.
MAX_CONFORMAL_ROWS = 20_000

_LAYERS = {
    layer.method: layer
    for layer in (TemperatureScaling, BiasedTemperatureScaling, VectorScaling, IsotonicCalibration)
}


def calibrate(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    method: str = "temperature",
    from_logits: bool | None = None,
    objective: str = "nll",
    class_names: Sequence[str] | None = None,
    batch_size: int = 128,
) -> CalibratedClassifier:
    """Return a copy of a classifier that gives calibrated probabilities.

    The copy has its own weights, so training `model` further leaves it as it is. Of a model from
    `mixcal-cli fit`, the images that it was trained on are left out, with a warning.

    Args:
        model: A wrapper, or any Keras classifier. A λ-mixup wrapper is calibrated at λ = 1.
        x: Held-out inputs that the model was not trained on; or batches of (x, y) from `tf.data`,
            a PyDataset or any other iterable. Sample weights in the batches are not used.
        y: Class ids or one-hot rows, when `x` holds arrays.
        method: `"temperature"`, `"temperature-bias"`, `"vector"`, `"isotonic"`, or `"auto"` to
            choose by cross-validation on these rows. See `calibration.fit_calibrator`.
        from_logits: Whether the model returns logits. By default its last layer tells, or else its
            compiled loss.
        objective: What a plain temperature minimises: `"nll"` or `"ece"`.
        class_names: Kept in the model, and in its saved file, as `class_names`.
        batch_size: The rows in one pass, when `x` holds arrays.

    Example:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> calibrated = mixcal.calibrate(base, np.array([[10.0, 0.0]] * 4), [0, 0, 0, 1])
        >>> round(calibrated.temperature, 4)
        9.1024
    """
    require_calibrator(method, objective)
    sample, batches = peek(unseen_rows(model, labelled_batches(x, y, batch_size)))
    reader = LogitsReader(model, sample, from_logits, own_weights=True)
    held_out = Predictions.of(*reader.read(batches))
    calibrator = fit_calibrator(held_out.labels, held_out.logits, method, objective=objective)
    return attach_calibrator(reader.model, calibrator, held_out, class_names, **record_of(model))


def record_of(model: keras.Model) -> dict[str, Any]:
    """Return what a model knows of its training images, which its recalibrated copy keeps."""
    return {key: getattr(model, key, None) for key in ("trained_on", "bit_depth")}


def attach_calibrator(
    logits_model: keras.Model,
    calibrator: Calibrator,
    held_out: Predictions,
    class_names: Sequence[str] | None,
    **record: Any,
) -> CalibratedClassifier:
    """Return `logits_model` followed by the layer of a calibrator fitted on `held_out`."""
    name = calibrator.method.replace("-", "_")
    layer = _LAYERS[calibrator.method](**calibrator.parameters, name=name)
    kept = np.random.default_rng(0).permutation(len(held_out))[:MAX_CONFORMAL_ROWS]
    label_probs = of_label(held_out.labels, held_out.probs)[kept]
    confidence, correct = top_label(held_out.labels[kept], calibrator(held_out.logits[kept]))
    signed = np.where(correct, confidence, -confidence)
    return CalibratedClassifier(
        logits_model, layer, class_names, label_probs, confidences=signed, **record
    )
