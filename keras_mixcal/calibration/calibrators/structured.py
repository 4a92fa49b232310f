"""Structured matrix scaling: a matrix over the classes, held near a plain temperature."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators import scaling
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.errors import InputError

MAX_CLASSES = 1000


def fit(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """Return the parameters of softmax(matrix · x + bias), where x is `_smoothed`.

    For k classes, the summed NLL is penalised by k times the squares of the bias and of what the
    diagonal differs from 1, and by k(k − 1) times the squares off the diagonal.
    """
    classes = logits.shape[1]
    if classes > MAX_CLASSES:
        raise InputError(
            f"Structured scaling takes at most {MAX_CLASSES:,} classes, and there are "
            f"{classes:,}. Take the calibrator 'vector'."
        )
    first = scaling.fit_plain(labels, logits, weights, penalty)
    first["smoothing"] = float(1 / (max(weights.sum(), len(weights)) + 1))
    x = np.column_stack([_smoothed(logits, **first), np.ones(len(logits))])
    identity = np.eye(classes, classes + 1)  # the last column is the bias
    costs = np.where(identity, classes, classes * (classes - 1.0))
    costs[:, -1] = classes
    costs *= penalty
    # In these units every parameter bends the loss alike, which saves most of the iterations.
    probs = np.exp(x[:, :-1])
    unit = 1 / np.sqrt((weights[:, None] * probs * (1 - probs)).T @ x**2 + 2 * costs + 1e-6)

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        change = steps.reshape(unit.shape) * unit
        loss, slopes = scaling.summed_nll(labels, x @ (identity + change).T, weights)
        gradient = slopes.T @ x + 2 * costs * change
        return loss + float(np.sum(costs * change**2)), (gradient * unit).ravel()

    steps = scaling.minimum(loss_and_gradient, np.full(unit.size, np.inf))
    fitted = identity + steps.reshape(unit.shape) * unit
    return {**first, "matrix": fitted[:, :-1].tolist(), "bias": fitted[:, -1].tolist()}


def apply(
    logits: np.ndarray, temperature: float, smoothing: float, matrix: ArrayLike, bias: ArrayLike
) -> np.ndarray:
    """Return the calibrated probabilities."""
    return softmax(_smoothed(logits, temperature, smoothing) @ np.transpose(matrix) + bias)


def _smoothed(logits: np.ndarray, temperature: float, smoothing: float) -> np.ndarray:
    """The logarithm of the temperature's probabilities, mixed with a share of the uniform ones."""
    return np.log((1 - smoothing) * softmax(logits, temperature) + smoothing / logits.shape[1])
