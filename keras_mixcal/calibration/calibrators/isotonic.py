"""Fits, for each class, a rising curve from its log-odds to how often it is the label."""

from typing import Any

import numpy as np
import scipy

from keras_mixcal.calibration.top_label import tied_groups

# For a class without rows: a curve close to the sigmoid, which leaves its probability as it is.
_PLAIN_KNOTS = np.linspace(-16, 16, 33)
MAX_LOG_ODDS = 1e4


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Return log(p / (1 − p)) of softmax(logits), which still ranks rows where p rounds to 1."""
    values = logits.astype(np.float64)
    top = np.arange(len(values)), values.argmax(axis=1)
    log_probs = scipy.special.log_softmax(values, axis=1)
    top_log_prob = log_probs[top]
    log_probs[top] = -np.inf
    odds = log_probs - np.log1p(-np.exp(log_probs))
    odds[top] = top_log_prob - scipy.special.logsumexp(log_probs, axis=1)
    return np.clip(odds, -MAX_LOG_ODDS, MAX_LOG_ODDS)


def fit(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """Return each class's `knots`, as log-odds, and the probabilities at them, its `values`."""
    # No class is ever ruled out, and all floors together add less than one row's worth.
    floor = 1 / (max(weights.sum(), len(weights)) * logits.shape[1])
    curves = [
        _curve(odds, labels == k, weights, floor) for k, odds in enumerate(log_odds(logits).T)
    ]
    return {"knots": [x.tolist() for x, _ in curves], "values": [y.tolist() for _, y in curves]}


def _curve(
    odds: np.ndarray, is_label: np.ndarray, weights: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    if not is_label.any():
        return _PLAIN_KNOTS, scipy.special.expit(_PLAIN_KNOTS)
    knots, group, _ = tied_groups(odds.round(14))  # closer ones differ by rounding alone
    rows, hits = np.bincount(group, weights), np.bincount(group, weights * is_label)
    values = scipy.optimize.isotonic_regression(hits / rows, weights=rows).x
    values = np.maximum(values, floor)
    steps = np.diff(values) != 0
    is_corner = np.append(True, steps) | np.append(steps, True)
    return knots[is_corner], values[is_corner]


def apply(logits: np.ndarray, knots: list[list[float]], values: list[list[float]]) -> np.ndarray:
    """Return each class's curve at its log-odds, with each row scaled to sum to 1."""
    curves = zip(log_odds(logits).T, knots, values, strict=True)
    probs = np.stack([np.interp(*curve) for curve in curves], axis=1)
    return probs / probs.sum(axis=1, keepdims=True)
