"""Fits a calibrator of any kind, and scores one on rows that it has not seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS, Calibrator
from keras_mixcal.calibration.calibrators.poor_fit import warn_of_poor_fit
from keras_mixcal.calibration.calibrators.temperature import best_temperature, require_objective
from keras_mixcal.calibration.checks import classes_off
from keras_mixcal.calibration.design_effect import measured_effect
from keras_mixcal.calibration.folds import FOLDS, deal_folds
from keras_mixcal.calibration.groups import count_groups, group_ids, groups_among
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.errors import InputError, no_calibration_warnings, require_among, warn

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
        objective: What `"temperature"` minimises, `"nll"` or `"ece"`. The others take `"nll"`.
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
    labels, scores, weights = inputs.weighted_rows(y_true, logits, sample_weight, class_names)
    ids = group_ids(groups, len(labels))
    fitted = fitter(labels, scores, weights, ids)
    names = inputs.named_labels(y_true, scores.shape[1], class_names)[1]
    warn_of_poor_fit(fitted, method, labels, scores, weights, ids, names)
    return fitted


@dataclass(frozen=True)
class CalibratorFitter:
    """The settings of `fit_calibrator`. Call it on checked labels, logits, weights and groups.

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

    def __call__(
        self,
        labels: np.ndarray,
        logits: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Calibrator:
        weights = np.ones(len(labels)) if weights is None else weights
        if not weights.any():
            return IDENTITY
        if not weights.all():
            rows = weights > 0
            return self(labels[rows], logits[rows], weights[rows], groups_among(groups, rows))
        groups = groups_among(groups, slice(None))
        too_few_to_choose = self.method in ("auto", None) and len(labels) < FOLDS
        if self.method == "temperature" or too_few_to_choose or (logits.argmax(1) == labels).all():
            best = best_temperature(
                labels, logits, weights, self.objective, self.num_bins, self.near
            )
            return Calibrator("temperature", {"temperature": best}, is_chosen=self.method == "auto")
        if self.method is None:
            return self._as_needed(labels, logits, weights, groups)
        if self.method == "auto":
            return replace(self._chosen(labels, logits, weights, groups), is_chosen=True)
        _warn_of_absent_classes(labels, logits.shape[1], self.method)
        parameters = CALIBRATOR_KINDS[self.method].fit(labels, logits, weights, self.penalty)
        return Calibrator(self.method, parameters)

    def cross_fit(
        self,
        labels: np.ndarray,
        logits: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """Calibrate each fold by a fit on the others."""
        counts = np.ones(len(labels)) if weights is None else weights
        return out_of_fold(
            labels,
            logits,
            lambda rows: self(labels[rows], logits[rows], counts[rows], groups_among(groups, rows)),
            groups,
        )

    def _as_needed(
        self, labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
    ) -> Calibrator:
        plain = replace(self, method="temperature")
        fitted = plain(labels, logits, weights)
        if self.objective != "nll":
            return fitted
        with_bias = replace(self, method="temperature-bias")
        needs_bias = classes_off(labels, fitted(logits), weights, groups).size > 0
        # On few rows that test sees only gross faults, and even one number can overfit.
        if not needs_bias and count_groups(groups, len(labels)) < _FEW_GROUPS:
            scaled, biased = (
                nll_by_row(labels, fitter.cross_fit(labels, logits, weights, groups))
                for fitter in (plain, with_bias)
            )
            needs_bias = _is_clear_gain(scaled - biased, weights, groups)
            raw = nll_by_row(labels, IDENTITY(logits))
            if not needs_bias and weights @ scaled > HARM * (weights @ raw):
                return _left_as_they_are("a temperature raised the NLL in cross-validation")
        if needs_bias:
            return replace(with_bias(labels, logits, weights), notice=_WITH_BIAS)
        return fitted

    def _chosen(
        self, labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
    ) -> Calibrator:
        losses = {"identity": nll_by_row(labels, IDENTITY(logits))}
        for name, kind in CALIBRATOR_KINDS.items():
            if logits.shape[1] <= kind.tried_up_to:
                probs = replace(self, method=name).cross_fit(labels, logits, weights, groups)
                losses[name] = nll_by_row(labels, probs)

        def is_beaten(name: str) -> bool:
            # One number overfits so little that the identity yields to a smaller gain.
            margin = 1 if name == "identity" else _STANDARD_ERRORS
            for other, loss in losses.items():
                # Folds by group have already tested the temperature's one number.
                counted = None if other == "temperature" else groups
                if _is_clear_gain(losses[name] - loss, weights, counted, margin):
                    return True
            return False

        chosen = next(name for name in losses if not is_beaten(name))
        if chosen == "identity":
            cause = "no calibrator lowered the NLL in cross-validation by more than noise"
            fitted = _left_as_they_are(cause)
        else:
            fitted = replace(self, method=chosen)(labels, logits, weights)
        del losses["identity"]
        means = {name: float(np.average(loss, weights=weights)) for name, loss in losses.items()}
        return replace(fitted, cross_validated_nll=means)


def _is_clear_gain(
    gains: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    margin: float = _STANDARD_ERRORS,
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
    labels, scores, weights = inputs.weighted_rows(y_true, logits, sample_weight, class_names)
    inputs.warn_if_probabilities(scores)
    ids = group_ids(groups, len(labels))
    return CalibratorFitter(method, **options).cross_fit(labels, scores, weights, ids)


def out_of_fold(
    labels: np.ndarray,
    logits: np.ndarray,
    fit: Callable[[np.ndarray], Calibrator],
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Calibrate each fold by what `fit` makes of the mask of the other rows."""
    probs = np.empty(logits.shape)
    with no_calibration_warnings():
        for held_out in deal_folds(labels, groups):
            probs[held_out] = fit(~held_out)(logits[held_out])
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


def _warn_of_absent_classes(labels: np.ndarray, num_classes: int, method: str) -> None:
    absent = np.setdiff1d(np.arange(num_classes), labels)
    if len(absent):
        warn(
            f"{len(absent)} of the {num_classes} classes, the first being class {absent[0]}, have "
            f"no held-out row, so {method!r} cannot calibrate them. Hold out rows of every class, "
            "or use a plain temperature."
        )
