"""Everything that is known of a classifier's calibration on a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.verdict import Verdict, judge

SHOWN_MISTAKES = 24


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `mixcal.evaluate` and `evaluate_predictions` return, and a report shows.

    Attributes:
        test: The labels and uncalibrated outputs that were scored.
        calibrated: Their calibrated probabilities, `(rows, classes)`.
        sets: Whether each class is in each row's conformal set.
        class_names: One for each class.
        metrics: The content of `metrics.json`.
        validation: The rows that the calibrator was fitted on, where they are others.
        mistake_images: The inputs of `confident_mistakes()`, where they are images.
    """

    test: Predictions
    calibrated: np.ndarray
    sets: np.ndarray
    class_names: Sequence[str]
    metrics: Mapping[str, Any]
    validation: Predictions | None = None
    mistake_images: np.ndarray | None = None

    @property
    def verdict(self) -> Verdict:
        """What the figures say, in plain words."""
        return judge(self.metrics)

    def confident_mistakes(self) -> np.ndarray:
        """Return the rows, at most 24, where the calibrated model is wrong and most sure."""
        return confident_mistakes(self.test.labels, self.calibrated, SHOWN_MISTAKES)

    def with_images(self, inputs: np.ndarray) -> Self:
        """Return a copy that keeps the pictures of its mistakes, if the test inputs are images."""
        if not are_images(inputs):
            return self
        return replace(self, mistake_images=inputs[self.confident_mistakes()])

    def by_class(self) -> list[dict[str, Any]]:
        """Return a row for each class. A figure is None where no row counts towards it.

        `recall` is over the class's `rows`. `precision` and both confidences are over the rows
        that the calibrated model `predicted` as the class.
        """
        labels, predicted = self.test.labels, self.calibrated.argmax(axis=1)
        rows, classes = np.arange(len(labels)), len(self.class_names)

        def mean_by(groups: np.ndarray, values: np.ndarray) -> list[float | None]:
            sums = np.bincount(groups, values, classes), np.bincount(groups, minlength=classes)
            return [float(total / n) if n else None for total, n in zip(*sums, strict=True)]

        columns: dict[str, Sequence[Any]] = {
            "class": self.class_names,
            "rows": np.bincount(labels, minlength=classes).tolist(),
            "recall": mean_by(labels, predicted == labels),
            "predicted": np.bincount(predicted, minlength=classes).tolist(),
            "precision": mean_by(predicted, predicted == labels),
            "confidence": mean_by(predicted, self.test.probs[rows, predicted]),
            "calibrated_confidence": mean_by(predicted, self.calibrated[rows, predicted]),
        }
        return [{key: column[k] for key, column in columns.items()} for k in range(classes)]

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.test):,} rows: {self.verdict.headline}>"


def are_images(inputs: np.ndarray) -> bool:
    """Whether rows can be shown as pictures."""
    return inputs.ndim == 4 and inputs.shape[3] in (1, 3, 4) and min(inputs.shape[1:3]) > 1


def confident_mistakes(labels: np.ndarray, probs: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` wrongly classified rows, the most confident first."""
    wrong = np.flatnonzero(probs.argmax(axis=1) != labels)
    return wrong[np.argsort(-probs.max(axis=1)[wrong], kind="stable")[:count]]
