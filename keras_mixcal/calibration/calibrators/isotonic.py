"""Fits, for each class, a rising curve from its log-odds to how often it is the label."""

import numpy as np
from scipy import special

# For a class without rows: a curve close to the sigmoid, which leaves its probability as it is.
_PLAIN_KNOTS = np.linspace(-16, 16, 33)
MAX_LOG_ODDS = 1e4


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Return log(p / (1 − p)) of softmax(logits), which still ranks rows where p rounds to 1."""
    values = logits.astype(np.float64)
    top = np.arange(len(values)), values.argmax(axis=1)
    log_probs = special.log_softmax(values, axis=1)
    top_log_prob = log_probs[top]
    log_probs[top] = -np.inf
    odds = log_probs - np.log1p(-np.exp(log_probs))
    odds[top] = top_log_prob - special.logsumexp(log_probs, axis=1)
    return np.clip(odds, -MAX_LOG_ODDS, MAX_LOG_ODDS)


def fit_curves(labels: np.ndarray, logits: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each class's knots, as log-odds, and the probabilities at them."""
    from sklearn.isotonic import IsotonicRegression  # slow to import, and needed only here

    # No class is ever ruled out, and all floors together add less than one row's worth.
    floor = 1 / logits.size
    knots, values = [], []
    for k, odds in enumerate(log_odds(logits).T):
        if (labels == k).any():
            curve = IsotonicRegression(y_min=floor).fit(odds, labels == k)
            knots.append(curve.X_thresholds_)
            values.append(curve.y_thresholds_)
        else:
            knots.append(_PLAIN_KNOTS)
            values.append(special.expit(_PLAIN_KNOTS))
    return knots, values


def apply_curves(
    logits: np.ndarray, knots: list[np.ndarray], values: list[np.ndarray]
) -> np.ndarray:
    """Return each class's curve at its log-odds, with each row scaled to sum to 1."""
    curves = zip(log_odds(logits).T, knots, values, strict=True)
    probs = np.stack([np.interp(*curve) for curve in curves], axis=1)
    return probs / probs.sum(axis=1, keepdims=True)
