"""Fits a calibrator of any kind, and scores one on rows that it has not seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.calibrator import KINDS, Calibrator
from keras_mixcal.calibration.calibrators.temperature import fit_temperature, require_objective
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.errors import InputError, no_calibration_warnings, require_among, warn

FOLDS = 5


def fit_calibrator(
    y_true: ArrayLike,
    logits: ArrayLike,
    method: str = "temperature",
    *,
    objective: str = "nll",
    num_bins: int = 15,
    penalty: float = 1.0,
) -> Calibrator:
    """Fit a map from logits to calibrated probabilities.

    Rows that are all classified correctly cannot show how confident a model should be. Every
    method then gives a temperature of 1, and a `CalibrationWarning`.

    Args:
        y_true: Class ids or one-hot rows that the model was not trained on.
        logits: `(rows, classes)`; a single column is the log-odds of class 1.
        method: `"temperature"`; `"temperature-bias"`, which adds a bias for each class;
            `"vector"`, a scale and a bias for each class; `"isotonic"`, a rising curve for each
            class; or `"auto"`, the simplest of these whose cross-validated NLL is within a
            standard error of the best.
        objective: What `"temperature"` minimises, `"nll"` or `"ece"`. The others take `"nll"`.
        num_bins: The bins of the `"ece"` objective.
        penalty: How strongly scales and biases are held to the plain temperature, as the precision
            of a Gaussian prior. At 0 they maximise the likelihood.

    Examples:
        >>> calibrator = fit_calibrator([0, 0, 0, 1], [[10.0, 0.0]] * 4)
        >>> calibrator([[10.0, 0.0]]).round(2)
        array([[0.75, 0.25]])
    """
    require_calibrator(method, objective)
    if not (math.isfinite(penalty) and penalty >= 0):
        raise InputError(f"`penalty` must not be negative. Received: penalty={penalty}")
    scores = inputs.as_logits(logits)
    labels = inputs.labels_for(y_true, scores)
    too_few_to_choose = method == "auto" and len(labels) < FOLDS
    if method == "temperature" or too_few_to_choose or (scores.argmax(axis=1) == labels).all():
        temperature = fit_temperature(labels, scores, objective, num_bins=num_bins)
        return Calibrator("temperature", {"temperature": temperature})
    if method == "auto":
        chosen, losses = _choose_method(labels, scores, penalty)
        fitted = fit_calibrator(labels, scores, chosen, penalty=penalty)
        return replace(fitted, cross_validated_nll=losses)

    inputs.warn_if_probabilities(scores)
    _warn_of_absent_classes(labels, scores.shape[1], method)
    return Calibrator(method, KINDS[method].fit(labels, scores, penalty))


def cross_fit(
    y_true: ArrayLike, logits: ArrayLike, method: str = "temperature", **options: Any
) -> np.ndarray:
    """Return calibrated probabilities, each from a calibrator that has not seen its row.

    The rows are dealt into five folds, and each fold is calibrated on the other four. Arguments
    are as for `fit_calibrator`.

    Examples:
        >>> cross_fit([0, 0, 0, 1] * 5, [[10.0, 0.0]] * 20)[0].round(2)
        array([0.75, 0.25])
    """
    scores = inputs.as_logits(logits)
    labels = inputs.labels_for(y_true, scores)
    inputs.warn_if_probabilities(scores)
    return out_of_fold(
        labels, scores, lambda kept: fit_calibrator(labels[kept], scores[kept], method, **options)
    )


def out_of_fold(
    labels: np.ndarray, logits: np.ndarray, fit: Callable[[np.ndarray], Calibrator]
) -> np.ndarray:
    """Calibrate each fold by what `fit` makes of the mask of the other rows."""
    probs = np.empty(logits.shape)
    with no_calibration_warnings():
        for held_out in folds(labels):
            probs[held_out] = fit(~held_out)(logits[held_out])
    return probs


def folds(labels: np.ndarray) -> list[np.ndarray]:
    """Return a mask of the rows of each fold, with each class in proportion. Always the same."""
    if len(labels) < 2:
        raise InputError("There is only one row, so none is left to fit a calibrator on.")
    shuffled = np.random.default_rng(0).permutation(len(labels))
    fold = np.empty(len(labels), np.int64)
    fold[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % FOLDS
    return [fold == index for index in range(min(FOLDS, len(labels)))]


def require_calibrator(method: str, objective: str) -> None:
    """Raise unless `method` can be fitted to `objective`."""
    require_objective(objective)
    require_among(method, [*KINDS, "auto"], "calibrator")
    if objective != "nll" and method != "temperature":
        raise InputError(
            f"Only a plain temperature can be fitted to {objective}. Leave out the objective, or "
            f"the calibrator {method!r}."
        )


def _choose_method(
    labels: np.ndarray, logits: np.ndarray, penalty: float
) -> tuple[str, dict[str, float]]:
    losses = {
        method: nll_by_row(labels, cross_fit(labels, logits, method, penalty=penalty))
        for method in KINDS
    }
    best = min(losses.values(), key=np.mean)
    chosen = next(
        method
        for method, loss in losses.items()
        if np.mean(loss - best) <= np.std(loss - best, ddof=1) / np.sqrt(len(labels))
    )
    return chosen, {method: float(loss.mean()) for method, loss in losses.items()}


def _warn_of_absent_classes(labels: np.ndarray, num_classes: int, method: str) -> None:
    absent = np.setdiff1d(np.arange(num_classes), labels)
    if len(absent):
        warn(
            f"{len(absent)} of the {num_classes} classes, the first being class {absent[0]}, have "
            f"no held-out row, so {method!r} cannot calibrate them. Hold out rows of every class, "
            "or use a plain temperature."
        )
