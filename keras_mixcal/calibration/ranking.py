"""For two classes: how well the probability of one ranks its rows above the others."""

from typing import Any, NamedTuple

import numpy as np

from keras_mixcal.calibration.decisions.abstention import by_threshold


class Ranking(NamedTuple):
    """What flagging the rows at each threshold or above gives, from the highest down."""

    recall: np.ndarray
    precision: np.ndarray
    false_alarms: np.ndarray


def ranking(labels: np.ndarray, probs: np.ndarray, positive: int) -> Ranking:
    """Return the curves of the `positive` class. Both classes must have rows."""
    _, flagged, false = by_threshold(probs[:, positive], labels == positive)
    hits = flagged - false
    return Ranking(hits / hits[-1], hits / flagged, false / false[-1])


def areas(labels: np.ndarray, probs: np.ndarray | None) -> dict[str, Any] | None:
    """Return the areas under the ROC curve and, in steps, under the precision–recall curve.

    The positive class is class 1, unless class 0 has under a third of the rows.
    """
    if probs is None or probs.shape[1] != 2 or not np.ptp(labels):
        return None
    positive = int(np.mean(labels == 0) >= 1 / 3)
    curves = ranking(labels, probs, positive)
    scores = probs[:, positive]
    return {
        "positive": positive,
        "roc_auc": roc_auc(scores[labels != positive], scores[labels == positive]),
        "average_precision": float(np.diff(curves.recall, prepend=0) @ curves.precision),
    }


def roc_auc(low: np.ndarray, high: np.ndarray) -> float:
    """Return how often a score of `high` is above one of `low`. A tie counts half."""
    ordered = np.sort(low)
    places = np.searchsorted(ordered, high, "left") + np.searchsorted(ordered, high, "right")
    return float(np.mean(places) / 2 / len(low))
