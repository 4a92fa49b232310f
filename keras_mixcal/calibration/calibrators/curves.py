"""The calibrators that give each class a rising curve of its own probability."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators import scaling
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.calibration.top_label import tied_groups

# For a class without rows: a curve close to the sigmoid, which leaves its probability as it is.
_PLAIN_KNOTS = np.linspace(-16, 16, 33)
MAX_LOG_ODDS = 1e4


def fit_sigmoid(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """Return each class's `slope` and `bias` for sigmoid(slope · log(p / (1 − p)) + bias)."""
    slope, bias = _fit_logistic([log_odds(rows.logits)], rows, penalty)
    return {"slope": slope, "bias": bias}


def fit_beta(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """Return each class's `a`, `b` and `bias` for sigmoid(a · log p − b · log(1 − p) + bias)."""
    a, b, bias = _fit_logistic(_beta_terms(rows.logits), rows, penalty)
    return {"a": a, "b": b, "bias": bias}


def apply_sigmoid(logits: np.ndarray, slope: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Return the probabilities by each class's sigmoid, which is a beta curve with a = b."""
    return apply_beta(logits, slope, slope, bias)


def apply_beta(logits: np.ndarray, a: ArrayLike, b: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Return each class's curve, with each row scaled to sum to 1."""
    log_p, minus_log_rest = _beta_terms(logits)
    return softmax(scipy.special.log_expit(log_p * a + minus_log_rest * b + bias))


def _beta_terms(logits: np.ndarray) -> list[np.ndarray]:
    odds = log_odds(logits)
    return [scipy.special.log_expit(odds), -scipy.special.log_expit(-odds)]


def _fit_logistic(terms: list[np.ndarray], rows: WeightedRows, penalty: float) -> list[list[float]]:
    """Return a positive slope for each term, then a bias. Each is a list with an entry a class.

    As for vector scaling, the penalty holds the slopes near 1 / T, and the bias near 0.
    """
    start = 1 / scaling.fit_plain(rows, penalty)["temperature"]
    reach = np.append(np.full(len(terms), scaling.MAX_LOG_SCALE), np.inf)

    def curve(k: int) -> np.ndarray:
        x = start * np.stack([term[:, k] for term in terms], axis=1)
        is_label = rows.labels == k

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            slopes = np.exp(parameters[:-1])
            odds = x @ slopes + parameters[-1]
            loss = rows.weights @ np.logaddexp(0, np.where(is_label, -odds, odds))
            misses = rows.weights * (scipy.special.expit(odds) - is_label)
            gradient = np.append(misses @ x * slopes, misses.sum())
            return loss + penalty / 2 * parameters @ parameters, gradient + penalty * parameters

        fitted = scaling.minimum(loss_and_gradient, reach)
        return np.append(start * np.exp(fitted[:-1]), fitted[-1])

    return np.transpose([curve(k) for k in range(rows.logits.shape[1])]).tolist()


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


def fit_isotonic(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """Return each class's `knots`, as log-odds, and the probabilities at them, its `values`."""
    # No class is ever ruled out, and all floors together add less than one row's worth.
    floor = 1 / (max(rows.weights.sum(), len(rows.weights)) * rows.logits.shape[1])
    columns = enumerate(log_odds(rows.logits).T)
    curves = [_isotonic_curve(odds, rows.labels == k, rows.weights, floor) for k, odds in columns]
    return {"knots": [x.tolist() for x, _ in curves], "values": [y.tolist() for _, y in curves]}


def _isotonic_curve(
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


def apply_isotonic(logits: np.ndarray, knots: list[Any], values: list[Any]) -> np.ndarray:
    """Return each class's curve at its log-odds, with each row scaled to sum to 1."""
    curves = zip(log_odds(logits).T, knots, values, strict=True)
    probs = np.stack([np.interp(*curve) for curve in curves], axis=1)
    return probs / probs.sum(axis=1, keepdims=True)
