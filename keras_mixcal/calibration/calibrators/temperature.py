"""Fits the one number that logits are divided by."""

import functools

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.top_label import Bins, softmax_blocks, softmax_peak
from keras_mixcal.errors import InputError, warn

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

    Examples:
        >>> round(fit_temperature([0, 0, 0, 1], [[10.0, 0.0]] * 4), 4)
        9.1024

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """
    require_objective(objective)
    inputs.require_binning(num_bins, "width")
    scores = inputs.as_logits(logits)
    labels = inputs.labels_for(y_true, scores)
    inputs.warn_if_probabilities(scores)
    rows, predicted = np.arange(len(labels)), scores.argmax(axis=1)
    top, correct = scores[rows, predicted], predicted == labels
    if correct.all():
        warn(
            f"All {len(labels)} held-out rows are classified correctly, so they cannot show how "
            "confident the model should be. The temperature stays 1. Hold out more rows."
        )
        return 1.0

    temperature = _minimise_nll(scores, top, np.mean(scores[rows, labels] - top, dtype=np.float64))
    if temperature in (MIN_TEMPERATURE, MAX_TEMPERATURE):
        warn(
            f"The temperature stops at its bound, {temperature:g}, with {correct.mean():.0%} of "
            "the held-out rows correct. Check that the model is trained and the labels match."
        )
    elif objective == "ece":
        temperature = _minimise_ece(scores, top, correct, num_bins, start=temperature)
    return temperature


def require_objective(objective: str) -> None:
    """Raise unless a temperature can be fitted to `objective`."""
    if objective not in ("nll", "ece"):
        raise InputError(f"`objective` must be 'nll' or 'ece'. Received: objective={objective!r}")


def _minimise_nll(logits: np.ndarray, top: np.ndarray, label_below_top: float) -> float:
    """The NLL is convex in 1/T, so its minimum is the one root of its derivative."""

    @functools.cache
    def slope(log_temperature: float) -> float:
        temperature, expected_exponent = np.exp(log_temperature), 0.0
        for exponents, weights in softmax_blocks(logits, top, temperature):
            by_row = np.einsum("rc,rc->r", weights, exponents) / np.einsum("rc->r", weights)
            expected_exponent += by_row.sum(dtype=np.float64)
        return float(label_below_top - temperature * expected_exponent / len(logits))

    # Each slope is a pass over all logits, so widen the bracket from T = 1 only as far as needed.
    bound = MAX_TEMPERATURE if slope(0.0) <= 0 else MIN_TEMPERATURE
    near = 0.0
    for far in np.log(bound) * np.array([0.1, 0.3, 1.0]):
        if slope(far) * np.sign(far) > 0:
            return float(np.exp(scipy.optimize.brentq(slope, near, far, xtol=1e-7)))
        near = far
    return bound


def _minimise_ece(
    logits: np.ndarray, top: np.ndarray, correct: np.ndarray, num_bins: int, start: float
) -> float:
    """The ECE jumps as rows change bins, so search ever finer grids around the best T so far."""

    def error(temperature: float) -> float:
        return Bins(softmax_peak(logits, top, temperature), num_bins).expected_error(correct)

    best = start
    for reach, points in ((10.0, 47), (1.2, 121), (1.005, 21)):
        grid = np.clip(best * reach ** np.linspace(-1, 1, points), MIN_TEMPERATURE, MAX_TEMPERATURE)
        best = min([best, *grid], key=error)
    return float(best)
