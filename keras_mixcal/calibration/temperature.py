"""Fits the one number that logits are divided by."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.binning import binned_error
from keras_mixcal.errors import CalibrationWarning, InputError

MIN_TEMPERATURE = 0.01
MAX_TEMPERATURE = 100.0


def fit_temperature(
    y_true: ArrayLike, logits: ArrayLike, objective: str = "nll", *, num_bins: int = 15
) -> float:
    """Return the T for which softmax(logits / T) fits the labels best.

    T lies in [0.01, 100]. Rows that push it to either bound give a `CalibrationWarning`. So do
    rows that are all classified correctly: they would drive T to 0, so T stays 1.

    Args:
        y_true: Class ids or one-hot rows that the model was not trained on.
        logits: `(rows, classes)`; a single column is the log-odds of class 1.
        objective: `"nll"`, or `"ece"` for the equal-width ECE, as in the MIT paper.
        num_bins: The bins of the `"ece"` objective.

    Example:
        >>> round(fit_temperature([0, 0, 0, 1], [[10.0, 0.0]] * 4), 4)
        9.1024

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """
    require_objective(objective)
    inputs.require_binning(num_bins, "width")
    scores = inputs.as_logits(logits)
    labels = inputs.labels_for(y_true, scores)
    below_top = scores - scores.max(axis=1, keepdims=True)
    correct = scores.argmax(axis=1) == labels
    if correct.all():
        _warn(
            f"All {len(labels)} held-out rows are classified correctly, so they cannot show how "
            "confident the model should be. The temperature stays 1. Hold out more rows."
        )
        return 1.0

    temperature = _minimise_nll(below_top, below_top[np.arange(len(labels)), labels])
    if temperature in (MIN_TEMPERATURE, MAX_TEMPERATURE):
        _warn(
            f"The temperature stops at its bound, {temperature:g}, with {correct.mean():.0%} of "
            "the held-out rows correct. Check that the model is trained and the labels match."
        )
    elif objective == "ece":
        temperature = _minimise_ece(below_top, correct, num_bins, start=temperature)
    return temperature


def require_objective(objective: str) -> None:
    """Raise unless a temperature can be fitted to `objective`."""
    if objective not in ("nll", "ece"):
        raise InputError(f"`objective` must be 'nll' or 'ece'. Received: objective={objective!r}")


def _minimise_nll(below_top: np.ndarray, label_logits: np.ndarray) -> float:
    """The NLL is convex in 1/T, so its minimum is the one root of its derivative."""

    def slope(log_temperature: float) -> float:
        weights = np.exp(below_top / np.exp(log_temperature))
        expected_logits = np.einsum("rc,rc->r", weights, below_top) / weights.sum(axis=1)
        return float(np.mean(label_logits - expected_logits))

    low, high = np.log([MIN_TEMPERATURE, MAX_TEMPERATURE])
    if slope(high) <= 0:
        return MAX_TEMPERATURE
    if slope(low) >= 0:
        return MIN_TEMPERATURE
    return float(np.exp(optimize.brentq(slope, low, high, xtol=1e-9)))


def _minimise_ece(below_top: np.ndarray, correct: np.ndarray, num_bins: int, start: float) -> float:
    """The ECE jumps as rows change bins, so search ever finer grids around the best T so far."""

    def error(temperature: float) -> float:
        confidence = 1 / np.exp(below_top / temperature).sum(axis=1)
        return binned_error(confidence, correct, num_bins, "width")

    best = start
    for reach, points in ((10.0, 47), (1.2, 121), (1.005, 21)):
        grid = np.clip(best * reach ** np.linspace(-1, 1, points), MIN_TEMPERATURE, MAX_TEMPERATURE)
        best = min([best, *grid], key=error)
    return float(best)


def _warn(message: str) -> None:
    warnings.warn(message, CalibrationWarning, stacklevel=3)
