"""Fits the one number that logits are divided by."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.calibration.top_label import Bins, softmax_blocks, softmax_peak
from keras_mixcal.errors import InputError, warn

MIN_TEMPERATURE = 0.01
MAX_TEMPERATURE = 100.0
_MANY_LOGITS = 2_000_000


def fit_temperature(
    y_true: ArrayLike,
    logits: ArrayLike,
    objective: str = "nll",
    *,
    num_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
) -> float:
    """Return the T for which softmax(logits / T) fits the labels best.

    T lies in [0.01, 100]. Rows that push it to either bound give a `CalibrationWarning`. So do
    rows that are all classified correctly: they would drive T to 0, so T stays 1. Arguments are
    as for `fit_calibrator`.

    Examples:
        >>> round(fit_temperature([0, 0, 0, 1], [[10.0, 0.0]] * 4), 4)
        9.1024

    References:
        Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.
    """
    require_objective(objective)
    inputs.require_binning(num_bins, "width")
    rows = WeightedRows.of(y_true, logits, sample_weight, class_names)
    inputs.warn_if_probabilities(rows.logits)
    return best_temperature(rows, objective, num_bins)


def best_temperature(
    rows: WeightedRows, objective: str = "nll", num_bins: int = 15, near: float | None = None
) -> float:
    """Return `fit_temperature` of checked rows. A T that is `near` the NLL's best saves passes."""
    predicted = rows.logits.argmax(axis=1)
    top = of_label(predicted, rows.logits)
    correct = predicted == rows.labels
    if correct[rows.weights > 0].all():
        warn(
            f"All {len(correct)} held-out rows are classified correctly, so they cannot show how "
            "confident the model should be. The temperature stays 1. Hold out more rows."
        )
        return 1.0

    temperature = _minimise_nll(rows, top, near)
    if temperature in (MIN_TEMPERATURE, MAX_TEMPERATURE):
        warn(
            f"The temperature stops at its bound, {temperature:g}, with {correct.mean():.0%} of "
            "the held-out rows correct. Check that the model is trained and the labels match."
        )
    elif objective == "ece":
        temperature = _minimise_ece(rows, top, correct, num_bins, start=temperature)
    return temperature


def require_objective(objective: str) -> None:
    """Raise unless a temperature can be fitted to `objective`."""
    if objective not in ("nll", "ece"):
        raise InputError(f"`objective` must be 'nll' or 'ece'. Received: objective={objective!r}")


def _minimise_nll(rows: WeightedRows, top: np.ndarray, near: float | None) -> float:
    """The NLL is convex in 1/T, so its minimum is the one root of its derivative."""
    shares = rows.weights / rows.weights.sum()
    label_below_top = np.sum(shares * (of_label(rows.labels, rows.logits) - top))

    @functools.cache
    def slope(log_temperature: float) -> float:
        temperature = np.exp(log_temperature)
        expected_exponents = [
            np.einsum("rc,rc->r", powers, exponents) / np.einsum("rc->r", powers)
            for exponents, powers in softmax_blocks(rows.logits, top, temperature)
        ]
        expected = np.sum(shares * np.concatenate(expected_exponents))
        return float(label_below_top - temperature * expected)

    # Each slope is a pass over all logits, so widen the bracket only as far as needed.
    start = inner = np.log(near or 1.0)
    bound = MAX_TEMPERATURE if slope(start) <= 0 else MIN_TEMPERATURE
    reaches = [0.002, 0.1, 0.3, 1] if near else [0.1, 0.3, 1]
    for outer in start + (np.log(bound) - start) * np.array(reaches):
        if slope(outer) * (outer - start) > 0:
            if near and inner == start:  # so short a stretch is straight, to 1e-5 of T
                step = slope(inner) * (outer - inner) / (slope(outer) - slope(inner))
                return float(np.exp(inner - step))
            return float(np.exp(scipy.optimize.brentq(slope, inner, outer, xtol=1e-7)))
        inner = outer
    return bound


def _minimise_ece(
    rows: WeightedRows, top: np.ndarray, correct: np.ndarray, num_bins: int, start: float
) -> float:
    """The ECE jumps as rows change bins, so search ever finer grids around the best T so far."""
    logits = rows.logits
    shares = rows.weights / rows.weights.sum()

    def search(best: float, reach: float, points: int, among: slice = slice(None)) -> float:
        def error(temperature: float) -> float:
            confidence = peak(temperature)
            gaps = shares[among] * (correct[among] - confidence)
            return float(np.abs(Bins(confidence, num_bins).sum(gaps)).sum())

        grid = np.clip(best * reach ** np.linspace(-1, 1, points), MIN_TEMPERATURE, MAX_TEMPERATURE)
        return float(min([best, *grid], key=error))

    # Of many logits a sample serves the wide grid, and a few passes serve both fine ones.
    some = slice(None, None, 1 + logits.size // _MANY_LOGITS)
    peak: Callable[[float], np.ndarray] = functools.partial(softmax_peak, logits[some], top[some])
    best = search(start, 10.0, 47, some)
    if logits.size >= _MANY_LOGITS:
        peak = _peaks_near(logits, top, best)
    return search(search(best, 1.2, 121), 1.005, 21)


def _peaks_near(
    logits: np.ndarray, top: np.ndarray, centre: float
) -> Callable[[float], np.ndarray]:
    """Within a fifth of `centre`, a row's log-confidence is a polynomial in log T, to 1e-4."""
    nodes = np.log(centre) + 0.19 * np.polynomial.chebyshev.chebpts1(5)
    known = [np.log(softmax_peak(logits, top, np.exp(node)), dtype=float) for node in nodes]
    curves = scipy.interpolate.BarycentricInterpolator(nodes, known)
    return lambda temperature: np.exp(np.minimum(curves(np.log(temperature)), 0))
