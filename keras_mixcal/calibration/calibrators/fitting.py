"""Fits a calibrator of any kind, and scores one on rows that it has not seen."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS, Calibrator
from keras_mixcal.calibration.calibrators.temperature import best_temperature, require_objective
from keras_mixcal.calibration.checks import classes_off
from keras_mixcal.calibration.folds import FOLDS, deal_folds
from keras_mixcal.calibration.groups import count_groups, measured_effect
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.errors import (
    CalibrationWarning,
    InputError,
    no_calibration_warnings,
    require_among,
    some_of,
    warn,
)

IDENTITY = Calibrator("temperature", {"temperature": 1.0})
HARM = 1.02  # the rise of the NLL that counts as harm
_FEW_GROUPS = 2000  # on more, one number cannot overfit by that much
_STANDARD_ERRORS = 2.0
_WITH_BIAS = "A temperature alone left a class miscalibrated, so each class also has a bias."


def fit_calibrator(
    y_true: ArrayLike,
    logits: ArrayLike,
    method: str | None = "temperature",
    *,
    objective: str = "nll",
    num_bins: int = 15,
    penalty: float = 1.0,
    sample_weight: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    groups: ArrayLike | None = None,
) -> Calibrator:
    """Fit a map from logits to calibrated probabilities.

    Rows that are all classified correctly cannot show how confident a model should be. Every
    method then gives a temperature of 1, and a `CalibrationWarning`. A temperature that leaves a
    class miscalibrated gives one too.

    Args:
        y_true: Class ids, one-hot rows or names, of rows that the model was not trained on.
        logits: `(rows, classes)`; a single column is the log-odds of class 1.
        method: One of `CALIBRATORS`; or `"auto"`, the simplest that no other beats in
            cross-validation by more than noise, which may be none at all. None is what
            `calibrate` and `fit` take: a temperature, with a bias for each class if one needs it.
        objective: What `"temperature"` minimises: `"nll"`, or `"ece"` for the equal-width ECE, as
            in the MIT paper. The others take `"nll"`.
        num_bins: The bins of the `"ece"` objective.
        penalty: How strongly scales and biases are held to the plain temperature, as the precision
            of a Gaussian prior. At 0 they maximise the likelihood.
        sample_weight: How many rows each row counts as.
        class_names: The class of each column, for labels that are names. The default is the
            labels in sorted order.
        groups: A value for each row, which rows of one patient or scene share. Folds keep each
            group whole, and a choice between calibrators counts groups.

    Examples:
        >>> calibrator = fit_calibrator([0, 0, 0, 1], [[10.0, 0.0]] * 4)
        >>> calibrator([[10.0, 0.0]]).round(2)
        array([[0.75, 0.25]])
    """
    fitter = CalibratorFitter(method, objective, num_bins, penalty)
    rows = WeightedRows.of(y_true, logits, sample_weight, class_names, groups)
    fitted = fitter(rows)
    names = inputs.named_labels(y_true, rows.logits.shape[1], class_names)[1]
    warn_of_poor_fit(fitted, method, rows, names)
    return fitted


def warn_of_poor_fit(
    fitted: Calibrator, method: str | None, rows: WeightedRows, class_names: Sequence[str] | None
) -> None:
    """Warn of logits that look like probabilities, or of classes that a temperature leaves off."""
    inputs.warn_if_probabilities(rows.logits, stacklevel=4)
    if method != "temperature" or inputs.look_like_probabilities(rows.logits):
        return
    off = classes_off(rows, fitted(rows.logits))
    if off.size:
        names = inputs.class_names_or_numbers(class_names, rows.logits.shape[1])
        warnings.warn(
            f"A temperature leaves classes miscalibrated: {some_of(repr(names[k]) for k in off)}. "
            "Take the calibrator 'temperature-bias', which has a bias for each class.",
            CalibrationWarning,
            stacklevel=3,  # the user's call
        )


@dataclass(frozen=True)
class CalibratorFitter:
    """The settings of `fit_calibrator`. Call it on rows to fit a calibrator.

    Attributes:
        near: The temperature of much the same rows, from which the search starts.
    """

    method: str | None
    objective: str = "nll"
    num_bins: int = inputs.NUM_BINS
    penalty: float = 1.0
    near: float | None = None

    def __post_init__(self) -> None:
        require_calibrator(self.method, self.objective)
        inputs.require_binning(self.num_bins, "width")
        if not (math.isfinite(self.penalty) and self.penalty >= 0):
            raise InputError(f"`penalty` must not be negative. Received: penalty={self.penalty}")

    def __call__(self, rows: WeightedRows) -> Calibrator:
        if not rows.weights.any():
            return IDENTITY
        rows = rows[slice(None) if rows.weights.all() else rows.weights > 0]
        is_few = self.method in ("auto", None) and len(rows.labels) < FOLDS
        if self.method == "temperature" or is_few or (rows.logits.argmax(1) == rows.labels).all():
            best = best_temperature(rows, self.objective, self.num_bins, self.near)
            return Calibrator("temperature", {"temperature": best}, is_chosen=self.method == "auto")
        if self.method is None:
            return self._as_needed(rows)
        if self.method == "auto":
            return replace(self._chosen(rows), is_chosen=True)
        classes = rows.logits.shape[1]
        if len(absent := np.setdiff1d(np.arange(classes), rows.labels)):
            warn(
                f"{len(absent)} of the {classes} classes, the first being class {absent[0]}, have "
                f"no held-out row, so {self.method!r} cannot calibrate them. Hold out rows of "
                "every class, or use a plain temperature."
            )
        return Calibrator(self.method, CALIBRATOR_KINDS[self.method].fit(rows, self.penalty))

    def cross_fit(self, rows: WeightedRows) -> np.ndarray:
        """Calibrate each fold by a fit on the others."""
        return out_of_fold(rows, lambda others: self(rows[others]))

    def _unseen_losses(self, method: str, rows: WeightedRows) -> np.ndarray:
        return nll_by_row(rows.labels, replace(self, method=method).cross_fit(rows))

    def _as_needed(self, rows: WeightedRows) -> Calibrator:
        fitted = replace(self, method="temperature")(rows)
        if self.objective != "nll":
            return fitted
        needs_bias = classes_off(rows, fitted(rows.logits)).size > 0
        # On few rows that test sees only gross faults, and even one number can overfit.
        if not needs_bias and count_groups(rows.groups, len(rows.labels)) < _FEW_GROUPS:
            scaled = self._unseen_losses("temperature", rows)
            gains = scaled - self._unseen_losses("temperature-bias", rows)
            needs_bias = _is_clear_gain(gains, rows.weights, rows.groups, _STANDARD_ERRORS)
            raw = nll_by_row(rows.labels, IDENTITY(rows.logits))
            if not needs_bias and rows.weights @ scaled > HARM * (rows.weights @ raw):
                return _left_as_they_are("a temperature raised the NLL in cross-validation")
        if needs_bias:
            return replace(replace(self, method="temperature-bias")(rows), notice=_WITH_BIAS)
        return fitted

    def _chosen(self, rows: WeightedRows) -> Calibrator:
        losses = {"identity": nll_by_row(rows.labels, IDENTITY(rows.logits))}
        means = {}
        for name, kind in CALIBRATOR_KINDS.items():
            if rows.logits.shape[1] <= kind.tried_up_to:
                losses[name] = self._unseen_losses(name, rows)
                means[name] = float(np.average(losses[name], weights=rows.weights))

        def beats(other: str, name: str) -> bool:
            # One number overfits so little that the identity yields to a smaller gain.
            margin = 1 if name == "identity" else _STANDARD_ERRORS
            # Folds by group have already tested the temperature's one number.
            groups = None if other == "temperature" else rows.groups
            return _is_clear_gain(losses[name] - losses[other], rows.weights, groups, margin)

        chosen = next(name for name in losses if not any(beats(other, name) for other in losses))
        if chosen == "identity":
            cause = "no calibrator lowered the NLL in cross-validation by more than noise"
            fitted = _left_as_they_are(cause)
        else:
            fitted = replace(self, method=chosen)(rows)
        return replace(fitted, cross_validated_nll=means)


def _is_clear_gain(
    gains: np.ndarray, weights: np.ndarray, groups: np.ndarray | None, margin: float
) -> bool:
    """Whether the mean of the rows' gains exceeds so many of its standard errors."""
    shares = weights / weights.sum()
    mean = gains @ shares
    error = np.linalg.norm((gains - mean) * shares)
    effect = measured_effect(gains * shares, groups, shares, margin)
    return bool(mean > margin * error * effect**0.5)


def _left_as_they_are(cause: str) -> Calibrator:
    return replace(IDENTITY, notice=f"The probabilities are left as they are: {cause}.")


def cross_fit(
    y_true: ArrayLike,
    logits: ArrayLike,
    method: str | None = "temperature",
    *,
    sample_weight: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    groups: ArrayLike | None = None,
    **options: Any,
) -> np.ndarray:
    """Return calibrated probabilities, each from a calibrator that has not seen its row.

    The rows are dealt into five folds, and each fold is calibrated on the other four. Arguments
    are as for `fit_calibrator`.

    Examples:
        >>> cross_fit([0, 0, 0, 1] * 5, [[10.0, 0.0]] * 20)[0].round(2)
        array([0.75, 0.25])
    """
    rows = WeightedRows.of(y_true, logits, sample_weight, class_names, groups)
    inputs.warn_if_probabilities(rows.logits)
    return CalibratorFitter(method, **options).cross_fit(rows)


def out_of_fold(rows: WeightedRows, fit: Callable[[np.ndarray], Calibrator]) -> np.ndarray:
    """Calibrate each fold by what `fit` makes of the mask of the other rows."""
    probs = np.empty(rows.logits.shape)
    with no_calibration_warnings():
        for held_out in deal_folds(rows.labels, rows.groups):
            probs[held_out] = fit(~held_out)(rows.logits[held_out])
    return probs


def require_calibrator(method: str | None, objective: str) -> None:
    """Raise unless `method` can be fitted to `objective`."""
    require_objective(objective)
    if method in (None, "temperature"):
        return
    require_among(method, [*CALIBRATOR_KINDS, "auto"], "calibrator")
    if objective != "nll":
        raise InputError(
            f"Only a plain temperature can be fitted to {objective}. Leave out the objective, or "
            f"the calibrator {method!r}."
        )
