"""Turns a network and its held-out logits into a calibrated classifier."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.decisions.decision import (
    Answers,
)
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier, calibrator_of, layer_of

# The rows kept for sets and abstention. A random subset is as valid, and keeps the file small.
MAX_CONFORMAL_ROWS = 20_000


def with_calibrator(
    logits_model: keras.Model,
    calibrator: Calibrator,
    held_out: Predictions,
    class_names: Sequence[str] | None,
    weights: np.ndarray | None = None,
    **record: Any,
) -> CalibratedClassifier:
    """Return `logits_model` followed by the layer of a calibrator fitted on `held_out`."""
    model = CalibratedClassifier(logits_model, layer_of(calibrator), class_names, **record)
    model.calibrator_is_chosen = calibrator.is_chosen
    keep_held_out(model, held_out, weights)
    return model


def describe_known_data(
    model: CalibratedClassifier,
    held_out: Predictions,
    features: Sample | np.ndarray | None,
    **options: Any,
) -> None:
    """Give a model the description of its held-out rows. `options` are for `KnownData.fit`."""
    rows, features = features.taken() if isinstance(features, Sample) else (slice(None), features)
    calibrator = calibrator_of(model)
    assert calibrator is not None
    labels, raw, logits = held_out.labels[rows], held_out.probs[rows], held_out.logits[rows]
    by_direction = len(model.inputs[0].shape) > 2  # a table's outliers differ in size too
    groups = None if held_out.groups is None else held_out.groups[rows]
    model.known = KnownData.fit(
        labels, raw, calibrator(logits), features, by_direction, groups=groups, **options
    )


def keep_held_out(
    model: CalibratedClassifier, held_out: Predictions, weights: np.ndarray | None = None
) -> None:
    """Give a model what its decisions need of the rows that its calibrator was fitted on."""
    kept = np.random.default_rng(0).permutation(len(held_out))[:MAX_CONFORMAL_ROWS]
    kept = kept[np.argsort(of_label(held_out.labels, held_out.probs)[kept], kind="stable")]
    calibrator = calibrator_of(model)
    assert calibrator is not None
    scores = scores_of(held_out, calibrator, (), weights=weights).take(kept)
    model.label_probs, model.label_classes = scores.label_probs, scores.labels
    model.label_groups, model.fitted_shares = scores.groups, scores.fitted_shares
    model.likeliest = scores.likeliest
    model.confidences = _signed(scores.needed("answers"))
    if not calibrator.keeps_classes:
        model.unseen_confidences = _signed(scores.needed("unseen_answers"))


def _signed(answers: Answers) -> np.ndarray:
    """A file holds a mistake as a minus sign."""
    return np.where(answers[1], answers[0], -answers[0])
