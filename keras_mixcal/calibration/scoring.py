"""Calibrates predictions and scores them, always on rows that the calibrator has not seen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrator import Calibrator
from keras_mixcal.calibration.conformal import COVERAGE, threshold_for
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.figures import NUM_BINS, score_before_and_after, score_sets
from keras_mixcal.calibration.fitting import cross_fit, fit_calibrator, folds
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.errors import InputError, no_calibration_warnings


def evaluate_predictions(
    y_true: ArrayLike,
    outputs: ArrayLike,
    *,
    from_logits: bool,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    method: str = "temperature",
    objective: str = "nll",
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
) -> Evaluation:
    """Score any classifier's outputs, as they are and calibrated.

    Args:
        y_true: The labels of the test rows.
        outputs: Their logits or probabilities.
        from_logits: Which of the two.
        validation: The labels and outputs to fit the calibrator on. Without them, the test rows
            are cross-fitted.
        method: The calibrator, as for `fit_calibrator`.
        objective: What a plain temperature minimises.
        class_names: For the report.
        num_bins: The bins of the calibration errors.
        coverage: That of the conformal sets.

    Example:
        >>> result = evaluate_predictions([0, 0, 0, 1] * 50, [[10.0, 0.0]] * 200, from_logits=True)
        >>> result.verdict.headline
        'Over-confident by 25.0 points before calibration; within the noise floor after it.'
    """
    return calibrate_and_score(
        Predictions.of(y_true, outputs, from_logits),
        None if validation is None else Predictions.of(*validation, from_logits),
        method=method,
        objective=objective,
        class_names=class_names,
        num_bins=num_bins,
        coverage=coverage,
    )


def calibrate_and_score(
    test: Predictions,
    validation: Predictions | None,
    *,
    method: str = "temperature",
    objective: str = "nll",
    num_bins: int = NUM_BINS,
    **options: Any,
) -> Evaluation:
    """Fit a calibrator on `validation`, or cross-fit it, and `score` the test rows."""
    fitted_on = test if validation is None else validation
    if fitted_on.num_classes != test.num_classes:
        raise InputError(
            f"The validation rows have {fitted_on.num_classes} classes, and the test rows "
            f"{test.num_classes}. Give the outputs of one model."
        )
    fitting: dict[str, Any] = {"method": method, "objective": objective, "num_bins": num_bins}
    calibrator = fit_calibrator(fitted_on.labels, fitted_on.logits, **fitting)
    if validation is None:
        calibrated = cross_fit(test.labels, test.logits, **fitting)
    else:
        calibrated = calibrator(test.logits)
    source = "cross-fit" if validation is None else "validation"
    record = describe_calibrator(calibrator, source, fitted_on, objective)
    return score(test, calibrated, record, validation=validation, num_bins=num_bins, **options)


def describe_calibrator(
    calibrator: Calibrator,
    fitted_on: str,
    rows: Predictions | None = None,
    objective: str | None = None,
) -> dict[str, Any]:
    """Return the `calibrator` entry of `metrics.json`."""
    return {
        "method": calibrator.method,
        "objective": objective,
        "fitted_on": fitted_on,
        "rows": None if rows is None else len(rows),
        "mistakes": None if rows is None else rows.mistakes,
        "cross_validated_nll": dict(calibrator.cross_validated_nll),
        "parameters": dict(calibrator.parameters),
    }


def score(
    test: Predictions,
    calibrated: np.ndarray,
    calibrator: Mapping[str, Any],
    *,
    validation: Predictions | None = None,
    label_probs: np.ndarray | None = None,
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
) -> Evaluation:
    """Score test rows that are calibrated already.

    The conformal threshold comes from `label_probs`, or from `validation`, or is cross-fitted.
    """
    names = inputs.class_names_or_numbers(class_names, test.num_classes)
    if label_probs is None and validation is not None:
        label_probs = of_label(validation.labels, validation.probs)
    sets, threshold = _conformal_sets(test, label_probs, coverage)
    figures = score_before_and_after(test, calibrated, num_bins)
    if calibrator["method"] == "temperature" and calibrator["fitted_on"] != "cross-fit":
        # The search is a grid, and may miss a temperature that is known to do better.
        scores = figures["test"]
        scores["optimal_ece"] = min(scores["optimal_ece"], scores["calibrated_ece"])
    zeros = 0 if test.from_logits else int(np.sum(of_label(test.labels, test.outputs) == 0))
    metrics = {
        "num_bins": num_bins,
        "temperature": calibrator["parameters"].get("temperature"),
        "num_classes": test.num_classes,
        "test_rows": len(test),
        "labels_at_zero": zeros,
        **figures,
        "conformal": {"target": coverage, "threshold": threshold, **score_sets(test.labels, sets)},
        "calibrator": dict(calibrator),
    }
    return Evaluation(test, calibrated, sets, names, metrics, validation)


def _conformal_sets(
    test: Predictions, label_probs: np.ndarray | None, coverage: float
) -> tuple[np.ndarray, float]:
    """The sets use uncalibrated probabilities, because the calibrator has seen `label_probs`."""
    if label_probs is not None:
        threshold = threshold_for(label_probs, coverage)
        return test.probs >= threshold, threshold
    own, thresholds = of_label(test.labels, test.probs), np.empty((len(test), 1))
    with no_calibration_warnings():
        for held_out in folds(test.labels):
            thresholds[held_out] = threshold_for(own[~held_out], coverage)
    return test.probs >= thresholds, threshold_for(own, coverage)
