"""How well a score ranks rows: right answers above wrong ones, or one class above the other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.top_label import tied_groups, top_label


class RiskCoverage(NamedTuple):
    """Answering the rows of confidence ≥ `threshold` covers a share of them, at an error rate."""

    coverage: np.ndarray
    risk: np.ndarray
    threshold: np.ndarray


def risk_coverage(
    y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False
) -> RiskCoverage:
    """Return the risk-coverage curve, with a point for each distinct confidence, highest first.

    Examples:
        >>> curve = risk_coverage([0, 1], [[0.9, 0.1], [0.6, 0.4]])
        >>> curve.coverage.tolist(), curve.risk.tolist(), curve.threshold.tolist()
        ([0.5, 1.0], [0.0, 0.5], [0.9, 0.6])
    """
    threshold, answered, mistakes = _by_threshold(*top_label(y_true, probs, from_logits))
    return RiskCoverage(answered / answered[-1], mistakes / answered, threshold)


def aurc(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the area under the risk-coverage curve. Lower is better.

    It is the mean, over k from 1 to all rows, of the error rate of the k most confident rows. Tied
    rows share their mistakes, so their order does not matter.

    Examples:
        >>> aurc([0, 1], [[0.9, 0.1], [0.6, 0.4]])
        0.25
    """
    return area_under_risk(*top_label(y_true, probs, from_logits))


def area_under_risk(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return `aurc` for each row's confidence and correctness."""
    _, answered, mistakes = _by_threshold(confidence, correct)
    k = np.arange(1, len(correct) + 1)
    return float(np.mean(np.interp(k, np.append(0, answered), np.append(0, mistakes)) / k))


def _by_threshold(
    confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct confidences, falling, with the rows and mistakes at each or above."""
    values, group, ties = tied_groups(confidence)
    return values[::-1], np.cumsum(ties[::-1]), np.cumsum(np.bincount(group, ~correct)[::-1])


class Ranking(NamedTuple):
    """What flagging the rows at each threshold or above gives, from the highest down."""

    recall: np.ndarray
    precision: np.ndarray
    false_alarms: np.ndarray


def ranking(labels: np.ndarray, probs: np.ndarray, positive: int) -> Ranking:
    """Return the curves of the `positive` class. Both classes must have rows."""
    _, flagged, false = _by_threshold(probs[:, positive], labels == positive)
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
