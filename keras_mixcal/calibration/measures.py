"""Measures of a classifier's predictions.

Labels are class ids, `(rows,)` or `(rows, 1)`, or one-hot rows. Predictions are probabilities, or
logits with `from_logits=True`, of shape `(rows, classes)`; a single column stands for class 1 of
two. Every result is a plain float, and rates are fractions.
"""

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.top_label import top_label, top_of
from keras_mixcal.errors import InputError


def softmax(logits: ArrayLike, temperature: float = 1.0) -> np.ndarray:
    """Return softmax(logits / temperature), `(rows, classes)`.

    Examples:
        >>> softmax(np.log([[0.9, 0.1]]), temperature=2).round(2)
        array([[0.75, 0.25]])
    """
    if not temperature > 0:
        raise InputError(f"`temperature` must be positive. Received: temperature={temperature}")
    scaled = np.divide(inputs.as_logits(logits), inputs.as_array(temperature), dtype=np.float64)
    for block in np.array_split(scaled, 1 + scaled.size // 2**16):  # which stays in the cache
        block -= block.max(axis=1, keepdims=True, initial=-np.inf)
        np.exp(block, out=block)
        block /= block.sum(axis=1, keepdims=True)
    return scaled


def accuracy(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the share of rows whose most probable class is the label.

    Examples:
        >>> accuracy([0, 0], [[0.8, 0.2], [0.4, 0.6]])
        0.5
    """
    return float(top_label(y_true, probs, from_logits)[1].mean())


def balanced_accuracy(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the mean recall of the classes that occur among the labels.

    Examples:
        >>> balanced_accuracy([0, 0, 0, 1], [[0.8, 0.2]] * 4)
        0.5
    """
    labels, probs = labels_and_probabilities(y_true, probs, from_logits)
    return mean_recall(labels, probs.argmax(axis=1) == labels)


def mean_recall(labels: np.ndarray, correct: np.ndarray) -> float:
    """Return `balanced_accuracy` for each row's class id and correctness."""
    rows = np.bincount(labels)
    return float(np.mean(np.bincount(labels, correct)[rows > 0] / rows[rows > 0]))


def mean_confidence(probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the mean probability of the most probable class.

    Examples:
        >>> mean_confidence([[0.8, 0.2], [0.4, 0.6]])
        0.7
    """
    return float(top_of(probs, from_logits).confidence.mean(dtype=np.float64))


def nll(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the mean of −log p(label). A zero counts as the smallest normal float of its type.

    Examples:
        >>> round(nll([0], [[0.8, 0.2]]), 4)
        0.2231
    """
    return float(nll_by_row(*labels_and_probabilities(y_true, probs, from_logits)).mean())


def brier(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the mean of Σ over classes of (p − one-hot label)², from 0 to 2.

    Examples:
        >>> round(brier([0], [[0.8, 0.2]]), 2)
        0.08
    """
    return float(brier_by_row(*labels_and_probabilities(y_true, probs, from_logits)).mean())


def labels_and_probabilities(
    y_true: ArrayLike, probs: ArrayLike, from_logits: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return checked class ids, `(rows,)`, and probabilities, `(rows, classes)`."""
    values = softmax(probs) if from_logits else inputs.as_probabilities(probs)
    return inputs.labels_for(y_true, values), values


def of_label(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return the probability that each row gives its label."""
    return probs[np.arange(len(labels)), labels]


def nll_by_row(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return each row's −log p(label), for checked inputs."""
    floored = np.maximum(of_label(labels, probs), np.finfo(probs.dtype).tiny)
    return -np.log(floored, dtype=np.float64)


def brier_by_row(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return each row's Brier score, for checked inputs."""
    squares = np.einsum("rc,rc->r", probs, probs, dtype=np.float64)
    return np.maximum(squares - 2 * of_label(labels, probs).astype(np.float64) + 1, 0)
