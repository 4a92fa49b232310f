"""Everything that is known of a classifier's calibration on a test set."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.findings import IN_PYTHON, Commands
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.top_label import Top, top_of
from keras_mixcal.calibration.verdict import Verdict, judge, verdict_as_json

SHOWN_MISTAKES = 24


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `mixcal.evaluate` and `evaluate_predictions` return, and a report shows.

    Attributes:
        test: The labels and uncalibrated outputs that were scored.
        calibrated: Their calibrated probabilities, `(rows, classes)`. Where only the top label is
            known, its calibrated confidence, `(rows, 1)`.
        sets: Whether each class is in each row's conformal set. The top label alone gives none.
        metrics: The content of `metrics.json`.
        validation: The rows that the calibrator was fitted on, where they are others.
        mistake_images: The inputs of `confident_mistakes()`, where they are images.
        mistake_texts: The start of each, where they are texts or the rows of a table.
        commands: How the reader does each next step.
    """

    test: Predictions
    calibrated: np.ndarray
    sets: np.ndarray
    class_names: Sequence[str]
    metrics: Mapping[str, Any]
    validation: Predictions | None = None
    mistake_images: np.ndarray | None = None
    mistake_texts: np.ndarray | None = None
    commands: Commands = IN_PYTHON

    @property
    def verdict(self) -> Verdict:
        """What the figures say, in plain words."""
        return judge(self.metrics)

    @property
    def stages(self) -> tuple[np.ndarray | Top, np.ndarray | Top]:
        """The test rows before and after calibration, as top-label measures and plots take them."""
        return self.test.scores, self.test.scores_after(self.calibrated)

    @functools.cached_property
    def tops(self) -> tuple[Top, Top]:
        """The likeliest class of each test row, before and after calibration."""
        return top_of(self.stages[0]), top_of(self.stages[1])

    def with_commands(self, commands: Commands) -> Self:
        """Return a copy whose findings name these as the next steps."""
        others = {key: value for key, value in self.metrics.items() if key != "verdict"}
        metrics = {"verdict": verdict_as_json(others, commands), **others}
        return replace(self, metrics=metrics, commands=commands)

    def confident_mistakes(self) -> np.ndarray:
        """Return the rows, at most 24, where the calibrated model is wrong and most sure."""
        return confident_mistakes(self.test.labels, self.tops[1], SHOWN_MISTAKES)

    def with_images(self, pictures: np.ndarray | None) -> Self:
        """Return a copy that keeps its mistakes' pictures or texts, given one for each test row."""
        if pictures is None:
            return self
        if pictures.dtype == np.dtype(object):
            return replace(self, mistake_texts=pictures[self.confident_mistakes()].astype(str))
        return replace(self, mistake_images=pictures[self.confident_mistakes()])

    def by_class(self) -> list[dict[str, Any]]:
        """Return a row for each class. A figure is None where no row counts towards it.

        `recall` is over the class's `rows`. `precision` and both confidences are over the rows
        that the calibrated model `predicted` as the class.
        """
        labels = self.test.labels
        classes = len(self.class_names)
        predicted, confidence = self.tops[1]
        raw = self.test.scores
        before = raw.confidence if isinstance(raw, Top) else of_label(predicted, raw)

        def mean_by(ids: np.ndarray, values: np.ndarray) -> list[float | None]:
            sums = np.bincount(ids, values, classes), np.bincount(ids, minlength=classes)
            return [float(total / n) if n else None for total, n in zip(*sums, strict=True)]

        columns: dict[str, Sequence[Any]] = {
            "class": self.class_names,
            "rows": np.bincount(labels, minlength=classes).tolist(),
            "recall": mean_by(labels, predicted == labels),
            "predicted": np.bincount(predicted, minlength=classes).tolist(),
            "precision": mean_by(predicted, predicted == labels),
            "confidence": mean_by(predicted, before),
            "calibrated_confidence": mean_by(predicted, confidence),
        }
        return [{key: column[k] for key, column in columns.items()} for k in range(classes)]

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.test):,} rows: {self.verdict.headline}>"


def confident_mistakes(labels: np.ndarray, probs: np.ndarray | Top, count: int) -> np.ndarray:
    """Return up to `count` wrongly classified rows, the most confident first."""
    predicted, confidence = top_of(probs)
    wrong = np.flatnonzero(predicted != labels)
    return wrong[np.argsort(-confidence[wrong], kind="stable")[:count]]
