"""Calibrates predictions and scores them, always on rows that the calibrator has not seen."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import fit_calibrator, folds, out_of_fold
from keras_mixcal.calibration.decisions.decision import HeldOutScores
from keras_mixcal.calibration.decisions.sets import Sets
from keras_mixcal.calibration.evaluation import Evaluation, calibrated_scores
from keras_mixcal.calibration.figures import score_before_and_after, score_sets
from keras_mixcal.calibration.inputs import COVERAGE, NUM_BINS
from keras_mixcal.calibration.measures import brier, of_label
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.errors import InputError, no_calibration_warnings

_NAMED_ROWS = 5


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

    Examples:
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
    if isinstance(test, TopPredictions) and test.num_classes > 2 and objective == "nll":
        # A temperature alone would hold a confidence of one half in its place.
        method = "temperature-bias" if method == "temperature" else method
    fit = functools.partial(_fit, method=method, objective=objective, num_bins=num_bins)
    calibrator, left_out = fit(fitted_on, np.ones(len(fitted_on), bool))
    logits = _to_calibrate(test).logits
    if validation is None:
        calibrated = out_of_fold(
            _to_calibrate(test).labels, logits, lambda kept: fit(test, kept)[0]
        )
    else:
        calibrated = calibrator(logits)
    if isinstance(test, TopPredictions):
        calibrated = calibrated[:, 1:]
    source = "cross-fit" if validation is None else "validation"
    record = describe_calibrator(calibrator, source, fitted_on, objective)
    if left_out.size:
        names = [fitted_on.name_of(row) for row in left_out[:_NAMED_ROWS]]
        record["left_out"] = {"rows": len(left_out), "first": names}
    return score(test, calibrated, record, validation=validation, num_bins=num_bins, **options)


def _to_calibrate(rows: Predictions) -> Predictions:
    return rows.right_or_wrong if isinstance(rows, TopPredictions) else rows


def _fit(given: Predictions, kept: np.ndarray, **options: Any) -> tuple[Calibrator, np.ndarray]:
    """Return a calibrator for the `kept` rows, and those of them that it was fitted without.

    A label at probability 0 has no finite loss, so one such row can outweigh a hundred others. But
    where zeros come from rounding or votes, those rows are the very mistakes to learn from. The
    Brier score, which is bounded, tells the two cases apart.
    """
    rows = _to_calibrate(given)
    labels, logits, possible = rows.labels[kept], rows.logits[kept], ~rows.at_zero[kept]
    if isinstance(given, TopPredictions) and labels.all():  # no mistake to learn from
        return Calibrator("temperature", {"temperature": 1.0}), np.array([], int)
    on_all = fit_calibrator(labels, logits, **options)
    if possible.any() and not possible.all():
        with no_calibration_warnings():
            without = fit_calibrator(labels[possible], logits[possible], **options)
        if brier(labels, without(logits)) < brier(labels, on_all(logits)):
            return without, np.flatnonzero(kept & rows.at_zero)
    return on_all, np.array([], int)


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
    inputs.require_share(coverage, "coverage")
    names = inputs.class_names_or_numbers(class_names, test.num_classes)
    sets, conformal = np.zeros((len(test), 0), bool), None
    figures = score_before_and_after(test, calibrated_scores(test, calibrated), num_bins)
    if not isinstance(test, TopPredictions):
        if label_probs is None and validation is not None:
            label_probs = of_label(validation.labels, validation.probs)
        sets, threshold = _conformal_sets(test, label_probs, coverage)
        conformal = {"target": coverage, "threshold": threshold, **score_sets(test.labels, sets)}
        if calibrator["method"] == "temperature" and calibrator["fitted_on"] != "cross-fit":
            # The search is a grid, and may miss a temperature that is known to do better.
            scores = figures["test"]
            scores["optimal_ece"] = min(scores["optimal_ece"], scores["calibrated_ece"])
    at_zero = np.flatnonzero(test.at_zero)
    metrics = {
        "num_bins": num_bins,
        "temperature": calibrator["parameters"].get("temperature"),
        "num_classes": test.num_classes,
        "test_rows": len(test),
        "top_label_only": isinstance(test, TopPredictions),
        "labels_at_zero": len(at_zero),
        "first_at_zero": [test.name_of(row) for row in at_zero[:_NAMED_ROWS]],
        **figures,
        "conformal": conformal,
        "calibrator": dict(calibrator),
    }
    return Evaluation(test, calibrated, sets, names, metrics, validation)


def _conformal_sets(
    test: Predictions, label_probs: np.ndarray | None, coverage: float
) -> tuple[np.ndarray, float]:
    if label_probs is not None:
        fitted = Sets.fit(HeldOutScores(label_probs), coverage)
        return fitted(test.probs), fitted.least_probability
    own, sets = of_label(test.labels, test.probs), np.empty(test.probs.shape, bool)
    with no_calibration_warnings():
        for fold in folds(test.labels):
            sets[fold] = Sets.fit(HeldOutScores(own[~fold]), coverage)(test.probs[fold])
    return sets, Sets.fit(HeldOutScores(own), coverage).least_probability
