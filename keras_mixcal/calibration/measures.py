"""Measures of a classifier's predictions.

Labels are class ids, `(rows,)` or `(rows, 1)`, or one-hot rows. Predictions are
`(rows, classes)`; a single column stands for class 1 of two. Every result is a plain float, and
rates are fractions.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.binning import binned_error
from keras_mixcal.errors import InputError


def softmax(logits: ArrayLike, temperature: float = 1.0) -> np.ndarray:
    """Return softmax(logits / temperature), `(rows, classes)`.

    >>> softmax(np.log([[0.9, 0.1]]), temperature=2).round(2)
    array([[0.75, 0.25]])
    """
    if not temperature > 0:
        raise InputError(f"`temperature` must be positive. Received: temperature={temperature}")
    return special.softmax(inputs.as_logits(logits) / temperature, axis=1)


def accuracy(y_true: ArrayLike, probs: ArrayLike) -> float:
    """Return the share of rows whose most probable class is the label.

    >>> accuracy([0, 0], [[0.8, 0.2], [0.4, 0.6]])
    0.5
    """
    scores = inputs.as_probabilities(probs)
    return float(np.mean(scores.argmax(axis=1) == inputs.labels_for(y_true, scores)))


def ece(y_true: ArrayLike, probs: ArrayLike, num_bins: int = 15, binning: str = "width") -> float:
    """Return the expected calibration error of the top label.

    ECE = Σ over bins of (rows in bin / rows) · |accuracy in bin − mean confidence in bin|.

    Args:
        y_true: The labels.
        probs: The predicted probabilities.
        num_bins: How many bins of confidence there are.
        binning: `"width"` for equal intervals (low, high], as in the MIT paper, or `"mass"` for
            equally many rows in each bin, as in the λ-mixup paper.

    Example:
        >>> round(ece([0, 1], [[0.95, 0.05], [1.0, 0.0]], num_bins=10), 3)
        0.475
    """
    inputs.require_binning(num_bins, binning)
    scores = inputs.as_probabilities(probs)
    correct = scores.argmax(axis=1) == inputs.labels_for(y_true, scores)
    return binned_error(scores.max(axis=1), correct, num_bins, binning)


def nll(y_true: ArrayLike, probs: ArrayLike) -> float:
    """Return the mean of −log p(label). A zero counts as the smallest normal float of its type.

    >>> round(nll([0], [[0.8, 0.2]]), 4)
    0.2231
    """
    scores = inputs.as_probabilities(probs)
    of_label = scores[np.arange(len(scores)), inputs.labels_for(y_true, scores)]
    floored = np.maximum(of_label, np.finfo(scores.dtype).tiny)
    return float(-np.log(floored, dtype=np.float64).mean())


def brier(y_true: ArrayLike, probs: ArrayLike) -> float:
    """Return the mean of Σ over classes of (p − one-hot label)², from 0 to 2.

    >>> round(brier([0], [[0.8, 0.2]]), 2)
    0.08
    """
    errors = inputs.as_probabilities(probs).astype(np.float64)
    errors[np.arange(len(errors)), inputs.labels_for(y_true, errors)] -= 1
    return float(np.square(errors).sum(axis=1).mean())
