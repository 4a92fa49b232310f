"""Sigmoid and beta calibration: for each class, a logistic regression on its own probability."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators import scaling
from keras_mixcal.calibration.calibrators.isotonic import log_odds
from keras_mixcal.calibration.measures import softmax


def fit_sigmoid(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """Return each class's `slope` and `bias` for sigmoid(slope · log(p / (1 − p)) + bias)."""
    slope, bias = _fit([log_odds(logits)], labels, logits, weights, penalty)
    return {"slope": slope, "bias": bias}


def fit_beta(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """Return each class's `a`, `b` and `bias` for sigmoid(a · log p − b · log(1 − p) + bias)."""
    a, b, bias = _fit(_beta_terms(logits), labels, logits, weights, penalty)
    return {"a": a, "b": b, "bias": bias}


def apply_sigmoid(logits: np.ndarray, slope: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Return the calibrated probabilities."""
    return apply_beta(logits, slope, slope, bias)


def apply_beta(logits: np.ndarray, a: ArrayLike, b: ArrayLike, bias: ArrayLike) -> np.ndarray:
    """Return each class's curve, with each row scaled to sum to 1."""
    log_p, minus_log_rest = _beta_terms(logits)
    return softmax(scipy.special.log_expit(log_p * a + minus_log_rest * b + bias))


def _beta_terms(logits: np.ndarray) -> list[np.ndarray]:
    odds = log_odds(logits)
    return [scipy.special.log_expit(odds), -scipy.special.log_expit(-odds)]


def _fit(
    terms: list[np.ndarray],
    labels: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray,
    penalty: float,
) -> list[list[float]]:
    """Return a positive slope for each term, then a bias. Each is a list with an entry a class.

    As for vector scaling, the penalty holds the slopes near 1 / T, and the bias near 0.
    """
    start = 1 / scaling.fit_plain(labels, logits, weights, penalty)["temperature"]
    reach = np.append(np.full(len(terms), scaling.MAX_LOG_SCALE), np.inf)

    def curve(k: int) -> np.ndarray:
        x = start * np.stack([term[:, k] for term in terms], axis=1)
        is_label = labels == k

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            slopes = np.exp(parameters[:-1])
            odds = x @ slopes + parameters[-1]
            loss = weights @ np.logaddexp(0, np.where(is_label, -odds, odds))
            misses = weights * (scipy.special.expit(odds) - is_label)
            gradient = np.append(misses @ x * slopes, misses.sum())
            return loss + penalty / 2 * parameters @ parameters, gradient + penalty * parameters

        fitted = scaling.minimum(loss_and_gradient, reach)
        return np.append(start * np.exp(fitted[:-1]), fitted[-1])

    return np.transpose([curve(k) for k in range(logits.shape[1])]).tolist()
