"""The rows of the report's tables."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_mixcal.calibration import Evaluation
from keras_mixcal.reporting.charts import SHOWN_CLASSES
from keras_mixcal.reporting.entry import Entry

_FLAGGED_FROM = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
TOP_LABEL_ONLY = (
    "Only the confidence of the predicted class is known. NLL, the Brier score, class-wise ECE and "
    "conformal sets need a probability for every class."
)


@dataclass(frozen=True)
class Measure:
    """How to show a figure of `metrics.json`."""

    title: str
    meaning: str
    style: str = ".2%"

    def show(self, value: float | None) -> str:
        """Return the value as text, or a dash for a figure that the rows cannot give."""
        return "–" if value is None else format(value, self.style)


MEASURES = {
    "accuracy": Measure("Accuracy", "the share of rows that are right"),
    "balanced_accuracy": Measure("Balanced accuracy", "the same, with each class counting alike"),
    "mean_confidence": Measure("Mean confidence", "should equal the accuracy"),
    "signed_ece": Measure("Signed ECE", "confidence − accuracy; above 0 is over-confident", "+.2%"),
    "ece": Measure("ECE", "the mean gap between confidence and accuracy, in equal-width bins"),
    "ece_mass": Measure("ECE, equal-mass", "the same, with equally many rows in each bin"),
    "smooth_ece": Measure("Smooth ECE", "the same, with a kernel in place of bins"),
    "ace": Measure("ACE", "the plain mean of the bins' gaps, as in the MIT paper"),
    "mce": Measure("Maximum error", "the gap of the worst bin, however few its rows"),
    "classwise_ece": Measure("Class-wise ECE", "the ECE of each class's probability, averaged"),
    "nll": Measure("NLL", "the mean of −log p(label)", ".3f"),
    "brier": Measure("Brier score", "the squared error of all probabilities, 0 to 2", ".3f"),
    "aurc": Measure("AURC", "the area under the risk-coverage curve"),
}


def percent(value: float | None, digits: int = 1) -> str:
    """Return a share as text, or a dash for one that the rows cannot give."""
    return "–" if value is None else f"{value:.{digits}%}"


def flagging(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    """For two classes, yield what flagging the positive one from some probabilities on gives."""
    positive = evaluation.metrics["binary"]["positive"]
    is_positive = evaluation.test.labels == positive
    for threshold in _FLAGGED_FROM:
        flagged = evaluation.calibrated[:, positive] >= threshold
        yield {
            "threshold": threshold,
            "flagged": flagged.mean(),
            "recall": flagged[is_positive].mean(),
            "precision": is_positive[flagged].mean() if flagged.any() else None,
            "false_alarms": flagged[~is_positive].mean(),
        }


def confusion(evaluation: Evaluation) -> dict[str, Any]:
    """Return the counts by true and predicted class. Of many, it has the most confused pairs."""
    labels, predicted = evaluation.test.labels, evaluation.tops[1].predicted
    names = evaluation.class_names
    shown = list(range(len(names)))
    has_others = len(names) > SHOWN_CLASSES
    if has_others:
        wrong = labels != predicted
        pairs = collections.Counter(zip(labels[wrong], predicted[wrong], strict=True))
        worst = (k for pair, _ in pairs.most_common() for k in pair)
        shown = list(dict.fromkeys([*worst, *shown]))[:SHOWN_CLASSES]
    place = np.full(len(names), len(shown))  # the last stands for all the others
    place[shown] = range(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (place[labels], place[predicted]), 1)
    counts = counts[:-1] if has_others else counts[:-1, :-1]
    shades = np.ceil(4 * np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)))
    return {
        "names": [names[k] for k in shown],
        "has_others": has_others,
        "cells": np.stack([counts, shades.astype(int)], axis=-1).tolist(),
    }


def mistakes(evaluation: Evaluation, rows: np.ndarray, previews: Any) -> Iterator[dict[str, Any]]:
    """Yield what was said of some rows, with the picture or text of each if there are any."""
    top = evaluation.tops[1]
    names = evaluation.class_names
    for at, row in enumerate(rows):
        yield {
            "preview": None if previews is None else previews[at],
            "path": evaluation.test.name_of(row),
            "label": names[evaluation.test.labels[row]],
            "predicted": names[top.predicted[row]],
            "confidence": top.confidence[row],
        }


def worst_first(classes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Order the rows of `by_class` by how many standard errors confidence lies from precision."""

    def surprise(row: dict[str, Any]) -> float:
        if not row["predicted"]:
            return np.inf if row["rows"] else -1.0
        expected = row["calibrated_confidence"]
        variance = max(expected * (1 - expected), 1e-12) / row["predicted"]
        return float(abs(expected - row["precision"]) / np.sqrt(variance))

    return sorted(classes, key=surprise, reverse=True)


def recall_by_class(entries: Sequence[Entry]) -> list[tuple[str, list[float | None]]]:
    """Return each class's name with each entry's recall, or nothing if their classes differ."""
    if len({tuple(entry.evaluation.class_names) for entry in entries}) > 1:
        return []
    by_class = zip(*(entry.evaluation.by_class() for entry in entries), strict=True)
    return [(rows[0]["class"], [row["recall"] for row in rows]) for rows in by_class]
