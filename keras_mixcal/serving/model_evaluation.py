"""Scores a model's calibration on labelled rows."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration import scoring
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.decisions.sets import COVERAGE
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.figures import NUM_BINS
from keras_mixcal.calibration.inputs import require_binning, require_share
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader, peek
from keras_mixcal.serving.unseen_rows import unseen_rows
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import as_x_and_y, labelled_batches


def evaluate(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    validation_data: Nested = None,
    from_logits: bool | None = None,
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
    batch_size: int = 128,
) -> Evaluation:
    """Score a classifier on test rows, before and after calibration.

    A model from `calibrate` is scored with its own calibrator. Any other is scored with a
    temperature, to show how well it could be calibrated; the model itself is not changed. Of a
    model from `mixcal-cli fit`, the images that it was trained on are left out, with a warning.

    Args:
        model: Any Keras classifier.
        x: Test inputs, or batches of (x, y). From an array of images, the result keeps the most
            confident mistakes.
        y: Class ids or one-hot rows, when `x` holds arrays.
        validation_data: `(x, y)` or batches to fit that temperature on. Without them it is
            cross-fitted on the test rows.
        from_logits: As for `calibrate`.
        class_names: For the report. The default is the model's own.
        num_bins: The bins of the calibration errors.
        coverage: That of the conformal sets.
        batch_size: The rows in one pass, when `x` holds arrays.

    Example:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> result = mixcal.evaluate(base, np.array([[10.0, 0.0]] * 20), [0, 0, 0, 1] * 5)
        >>> round(result.metrics["test"]["ece"], 2)
        0.25
    """
    require_binning(num_bins, "width")
    require_share(coverage, "coverage")
    kept: list[bool] = []
    sample, batches = peek(unseen_rows(model, labelled_batches(x, y, batch_size), kept))
    if class_names is None and isinstance(model, CalibratedClassifier):
        class_names = model.class_names
    options: dict[str, Any] = {
        "class_names": class_names,
        "num_bins": num_bins,
        "coverage": coverage,
    }
    reader, calibrator = uncalibrated(model, sample, from_logits)
    if calibrator is not None:
        test = Predictions.of(*reader.read(batches))
        record = scoring.describe_calibrator(calibrator, "model")
        result = scoring.score(
            test, calibrator(test.logits), record, label_probs=model.label_probs, **options
        )
    else:
        validation = None
        if validation_data is not None:
            _, held_out = peek(labelled_batches(*as_x_and_y(validation_data), batch_size))
            validation = Predictions.of(*reader.read(held_out))
        test = Predictions.of(*reader.read(batches))
        result = scoring.calibrate_and_score(test, validation, **options)
    if not isinstance(x, np.ndarray):
        return result
    return result.with_images(x if all(kept) else x[kept])


def uncalibrated(
    model: keras.Model, sample: Nested, from_logits: bool | None
) -> tuple[LogitsReader, Calibrator | None]:
    """Return the reader of a model's raw logits, and the calibrator that it has, if any."""
    if isinstance(model, CalibratedClassifier) and isinstance(model.calibrator, CalibratorLayer):
        calibrator = Calibrator(model.calibrator.method, model.calibrator.fitted_parameters())
        return LogitsReader(model.logits_model, sample, True, own_weights=False), calibrator
    return LogitsReader(model, sample, from_logits, own_weights=False), None
