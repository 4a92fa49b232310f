"""Turns a network and its held-out logits into a calibrated classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.decisions.decision import Answers
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier, calibrator_of, layer_of

# The rows kept for sets and abstention. A random subset is as valid, and keeps the file small.
MAX_CONFORMAL_ROWS = 20_000


@dataclass(frozen=True)
class HeldOut:
    """A network's logits on rows that it has not learned from, and what else is known of those.

    Attributes:
        features: The rows' features, or those of a sample, from which unknown inputs are told.
        layer: The name of the layer that gives the features, unless it is the one before the head.
        weights: How many rows each row counts as, for the calibrator.
        folds: A mask of each fold's rows, if the logits were cross-fitted.
        familiar: The rows that the `features` belong to, if those are not the `rows`.
    """

    rows: Predictions
    features: Sample | np.ndarray | None = None
    layer: str | None = None
    weights: np.ndarray | None = None
    folds: Sequence[np.ndarray] = ()
    familiar: Predictions | None = None


def finish(
    logits_model: keras.Model,
    held_out: HeldOut,
    class_names: Sequence[str] | None,
    method: str | None = None,
    objective: str = "nll",
    **record: Any,
) -> tuple[CalibratedClassifier, Calibrator]:
    """Fit a calibrator, and return a model with it and all that decisions need, and the calibrator.

    `method` and `objective` are as for `fit_calibrator`. The `record` is what else the
    `CalibratedClassifier` is to keep.
    """
    calibrator = CalibratorFitter(method, objective)(held_out.rows.weighted(held_out.weights))
    model = CalibratedClassifier(
        logits_model,
        layer_of(calibrator),
        class_names,
        calibrator_is_chosen=calibrator.is_chosen,
        **record,
    )
    keep_held_out(model, held_out.rows, held_out.weights)
    model.known = _known_data(model, calibrator, held_out)
    return model, calibrator


def _known_data(
    model: CalibratedClassifier, calibrator: Calibrator, held_out: HeldOut
) -> KnownData | None:
    rows = held_out.rows if held_out.familiar is None else held_out.familiar
    taken: np.ndarray | slice = slice(None)
    features = held_out.features
    if isinstance(features, Sample):
        taken, features = features.taken()
    return KnownData.fit(
        rows.labels[taken],
        rows.probs[taken],
        calibrator(rows.logits[taken]),
        features,
        # A vector's outliers differ in size too.
        by_direction=kind_of(model.inputs[0].shape[1:], model.input_kind) not in (VECTORS, TABLES),
        groups=None if rows.groups is None else rows.groups[taken],
        folds=held_out.folds,
        layer=held_out.layer,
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
