"""A folder from `calibrate`, read as what it can do to new scores. It has no file of its own."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS, Calibrator
from keras_mixcal.calibration.decisions.decision import NEEDS_EVERY_CLASS, HeldOutScores, Policy
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.predictions import TopPredictions
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.predictions.new_scores import KnownScores, NewScores
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, evidence, model, predictions


class SavedCalibration(Scorer):
    """A folder's calibrator, the `rows` that it was fitted on, and the `form` of its scores."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        record = evidence.read_calibrator(folder)
        if record["method"] not in CALIBRATOR_KINDS:
            raise InputError(f"{folder} has a calibrator of a later version. Upgrade keras-mixcal.")
        self.calibrator = Calibrator(record["method"], record["parameters"])
        self.has_held_out = record["fitted_on"] != "model"
        saved = predictions.read(folder)
        self.class_names = saved.class_names
        self.rows = saved.test if saved.validation is None else saved.validation
        asked = config.read(folder)
        self.form = KnownScores(
            saved.class_names,
            self.rows.from_logits,
            asked.get("headings", ()),
            is_top_only=isinstance(self.rows, TopPredictions),
            group_by=asked.get("group_by", ""),
            has_stated_order=" --class-order " in asked.get("command", ""),
            has_negative_outputs=bool(self.rows.outputs.min() < 0),
        )
        self._scores: dict[bool, HeldOutScores] = {}  # by whether they have the unseen answers

    @property
    def floor(self) -> float:
        """What a probability of zero counts as. It never depends on the other new rows."""
        return 1e-30 if self.rows.from_logits else self.rows.to_calibrate.floor

    @functools.cached_property
    def known(self) -> KnownData | None:  # type: ignore[override]
        """Scores hold no features, so this describes only how sure the model was."""
        if self.form.is_top_only or not self.has_held_out:
            return None
        return KnownData.fit(self.rows.labels, self.rows.probs, self.calibrator(self.rows.logits))

    def outputs(self, inputs: NewScores) -> ModelOutputs:
        return ModelOutputs.of(*self.apply(inputs.outputs, inputs.from_logits), self.known)

    def held_out(self, policy: Policy) -> HeldOutScores:
        """Return what a policy needs of the calibrator's rows."""
        if self.form.is_top_only and (
            policy.coverage
            or policy.unknown_rate
            or policy.costs is not None
            or policy.class_shares is not None
        ):
            raise InputError(NEEDS_EVERY_CLASS)
        if not self.has_held_out:
            return HeldOutScores(class_names=self.class_names)
        has_shares = policy.class_shares is not None
        with_unseen = bool(policy.assurance or (policy.max_error and has_shares))
        if with_unseen not in self._scores:
            scores = scores_of(self.rows, self.calibrator, self.class_names, with_unseen)
            self._scores[with_unseen] = replace(scores, known=self.known)
        return self._scores[with_unseen]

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
