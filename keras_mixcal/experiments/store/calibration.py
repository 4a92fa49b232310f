"""A folder from `calibrate`, read as what it can do to new scores. It has no file of its own."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS, Calibrator
from keras_mixcal.calibration.decisions.decision import NEEDS_EVERY_CLASS, HeldOutScores, Policy
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.data.predictions.new_scores import KnownScores
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, evidence, model, predictions


@dataclass(frozen=True)
class SavedCalibration:
    """A calibrator, the `rows` that it was fitted on, and what its scores look like."""

    calibrator: Calibrator
    rows: Predictions
    form: KnownScores
    has_held_out: bool

    @property
    def floor(self) -> float:
        """What a probability of zero counts as. It never depends on the other new rows."""
        return 1e-30 if self.rows.from_logits else self.rows.to_calibrate.floor

    @functools.cached_property
    def known_data(self) -> KnownData | None:
        """Scores hold no features, so it knows only how sure the model was."""
        if self.form.is_top_only or not self.has_held_out:
            return None
        return KnownData.fit(self.rows.labels, self.rows.probs, self.calibrator(self.rows.logits))

    def held_out(self, policy: Policy) -> HeldOutScores:
        """Return what a policy needs of the calibrator's rows."""
        if self.form.is_top_only and (
            policy.coverage
            or policy.unknown_rate
            or policy.costs is not None
            or policy.class_shares is not None
        ):
            raise InputError(NEEDS_EVERY_CLASS)
        names = self.form.class_names
        if not self.has_held_out:
            return HeldOutScores(class_names=names)
        with_unseen = policy.assurance or (policy.max_error and policy.class_shares is not None)
        scores = scores_of(self.rows, self.calibrator, names, bool(with_unseen))
        return replace(scores, known=self.known_data)

    def apply(self, outputs: np.ndarray, from_logits: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw and the calibrated probabilities of checked outputs."""
        if self.form.is_top_only:
            outputs = np.hstack([1 - outputs, outputs])
        raw = softmax(outputs) if from_logits else outputs
        if from_logits and self.rows.from_logits:
            return raw, self.calibrator(outputs)
        if self.rows.from_logits and self.calibrator.method == "vector":
            raise InputError(
                "Vector scaling was fitted on logits, so it cannot take probabilities."
            )
        raw = raw.clip(self.floor, 1)
        return raw, self.rows.kept_of(self.calibrator(np.log(raw, dtype=float)))


def is_one(target: Path) -> bool:
    """Whether a path is a finished folder that has scores and no model."""
    return target.is_dir() and evidence.is_finished(target) and not model.file_in(target).exists()


def read(folder: Path) -> SavedCalibration:
    """Read any finished folder that holds the evidence of one model."""
    record, saved = evidence.read_calibrator(folder), predictions.read(folder)
    rows = saved.test if saved.validation is None else saved.validation
    if record["method"] not in CALIBRATOR_KINDS:
        raise InputError(f"{folder} has a calibrator of a later version. Upgrade keras-mixcal.")
    headings, is_top_only = (
        config.read(folder).get("headings", ()),
        isinstance(rows, TopPredictions),
    )
    known = KnownScores(saved.class_names, rows.from_logits, headings, is_top_only)
    calibrator = Calibrator(record["method"], record["parameters"])
    return SavedCalibration(calibrator, rows, known, record["fitted_on"] != "model")
