"""For two classes: how well the probability of one ranks its rows above the others."""

from typing import Any, NamedTuple

import numpy as np

from keras_mixcal.calibration.decisions.abstention import by_threshold


class Ranking(NamedTuple):
    """What flagging the rows at each `threshold` or above gives, from the highest down."""

    threshold: np.ndarray
    recall: np.ndarray
    precision: np.ndarray
    false_alarms: np.ndarray


def positive_class(labels: np.ndarray) -> int:
    """Class 1, unless class 0 is the rare one, with under a third of the rows."""
    return int(np.mean(labels == 0) >= 1 / 3)


def ranking(labels: np.ndarray, probs: np.ndarray | None) -> Ranking | None:
    """Return the curves of the `positive_class`, if there are two classes and both have rows."""
    if probs is None or probs.shape[1] != 2 or not np.ptp(labels):
        return None
    positive = positive_class(labels)
    threshold, flagged, false = by_threshold(probs[:, positive], labels == positive)
    found = flagged - false
    return Ranking(threshold, found / found[-1], found / flagged, false / false[-1])


def areas(labels: np.ndarray, probs: np.ndarray | None) -> dict[str, Any] | None:
    """Return the areas under the ROC curve and, in steps, under the precision–recall curve."""
    if (curves := ranking(labels, probs)) is None:
        return None
    assert probs is not None
    positive = positive_class(labels)
    return {
        "positive": positive,
        "roc_auc": roc_auc(
            probs[labels != positive, positive], probs[labels == positive, positive]
        ),
        "average_precision": float(np.diff(curves.recall, prepend=0) @ curves.precision),
    }


def roc_auc(low: np.ndarray, high: np.ndarray) -> float:
    """Return how often a score of `high` is above one of `low`. A tie counts half."""
    ordered = np.sort(low)
    places = np.searchsorted(ordered, high, "left") + np.searchsorted(ordered, high, "right")
    return float(np.mean(places) / 2 / len(low))
