"""Calibrates predictions and scores them, always on rows that the calibrator has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs, ranking
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import IDENTITY, CalibratorFitter, out_of_fold
from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.held_out import scores_of, try_policy
from keras_mixcal.calibration.decisions.operating_points import operating_points
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.figures import score_before_and_after
from keras_mixcal.calibration.findings import IN_PYTHON
from keras_mixcal.calibration.groups import count_groups
from keras_mixcal.calibration.inputs import COVERAGE, NUM_BINS
from keras_mixcal.calibration.measures import brier
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.top_label import Stage
from keras_mixcal.errors import InputError, no_calibration_warnings, warn

_NAMED_ROWS = 5


def evaluate_predictions(
    y_true: ArrayLike,
    outputs: ArrayLike,
    *,
    from_logits: bool,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    method: str | None = None,
    objective: str = "nll",
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
    groups: ArrayLike | None = None,
    validation_groups: ArrayLike | None = None,
) -> Evaluation:
    """Score any classifier's outputs, as they are and calibrated.

    Other arguments are as for `mixcal.calibrate` and `mixcal.evaluate`.

    Args:
        y_true: The labels of the test rows, as class ids, one-hot rows or names.
        outputs: Their logits or probabilities.
        from_logits: Which of the two.
        validation: The labels and outputs to fit the calibrator on. Without them, the test rows
            are cross-fitted.
        groups: A value for each test row, which rows of one patient or scene share. Folds keep
            each group whole, and the intervals and the verdict count groups.
        validation_groups: The same for the validation rows.

    Examples:
        >>> result = evaluate_predictions([0, 0, 0, 1] * 50, [[10.0, 0.0]] * 200, from_logits=True)
        >>> result.verdict.status, result.verdict.rows_needed
        ('inconclusive', 1500)
    """
    classes = max(inputs.as_scores(outputs, "outputs").shape[1], 2)
    y_true, class_names = inputs.named_labels(y_true, classes, class_names)
    if validation is not None:
        validation = inputs.named_labels(validation[0], classes, class_names)[0], validation[1]
    result = calibrate_and_score(
        Predictions.of(y_true, outputs, from_logits, groups),
        None if validation is None else Predictions.of(*validation, from_logits, validation_groups),
        method=method,
        objective=objective,
        class_names=class_names,
        num_bins=num_bins,
        coverage=coverage,
    )
    for finding in result.verdict.findings:
        if finding.kind == "class_share" and method == "temperature":
            warn(f"{finding.text} {finding.next_step}")
    return result


def calibrate_and_score(
    test: Predictions,
    validation: Predictions | None,
    *,
    method: str | None = None,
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
        method = "temperature-bias" if method in ("temperature", None) else method
    fitter = CalibratorFitter(method, objective, num_bins)
    calibrator, left_out = _fit(fitter, fitted_on, slice(None))
    rows = test.weighted()
    if validation is not None or (method is None and calibrator.parameters == IDENTITY.parameters):
        calibrated = calibrator(rows.logits)
    else:
        # Whether a class needs a bias is one answer for all folds, or they would score a mixture.
        again = replace(fitter, method=method or calibrator.method, near=calibrator.temperature)
        calibrated = out_of_fold(rows, lambda others: _fit(again, test, others)[0])
    source = "cross-fit" if validation is None else "validation"
    record = describe_calibrator(calibrator, source, fitted_on, objective)
    if left_out.size:
        names = [fitted_on.name_of(row) for row in left_out[:_NAMED_ROWS]]
        record["left_out"] = {"rows": len(left_out), "first": names}
    calibrated = test.kept_of(calibrated)
    return score(test, calibrated, record, validation=validation, num_bins=num_bins, **options)


def _fit(
    fitter: CalibratorFitter, given: Predictions, chosen: np.ndarray | slice
) -> tuple[Calibrator, np.ndarray]:
    """Return a calibrator for the `chosen` rows, and which of those it was fitted without.

    A label at probability 0 has no finite loss, so one such row can outweigh a hundred others. But
    where zeros come from rounding or votes, those rows are the very mistakes to learn from. The
    Brier score, which is bounded, tells the two cases apart.
    """
    rows = given.weighted()[chosen]
    if isinstance(given, TopPredictions) and rows.labels.all():  # no mistake to learn from
        return IDENTITY, np.array([], int)
    on_all = fitter(rows)
    at_zero = given.at_zero[chosen]
    if at_zero.any() and not at_zero.all():
        with no_calibration_warnings():
            without = fitter(rows[~at_zero])
        if brier(rows.labels, without(rows.logits)) < brier(rows.labels, on_all(rows.logits)):
            return without, np.flatnonzero(at_zero)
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
        "is_chosen": calibrator.is_chosen,
        "notice": calibrator.notice,
        "parameters": dict(calibrator.parameters),
    }


def score(
    test: Predictions,
    calibrated: np.ndarray,
    calibrator: Mapping[str, Any],
    *,
    validation: Predictions | None = None,
    held_out: HeldOutScores | None = None,
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
    policy: Policy | None = None,
    groups: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Score test rows that are calibrated already, and say what a `policy` would do with them.

    Sets and other decisions are fitted on `held_out`, which is what the model keeps, or else on
    `validation` or the test rows. Their outcome is cross-fitted where the calibrator is.
    `groups` says what the rows' groups are `by`, and may give the `accuracy_among_look_alikes` and
    the `single_scene_classes`.
    """
    names = inputs.class_names_or_numbers(class_names, test.num_classes)
    is_top_only = isinstance(test, TopPredictions)
    was_cross_fitted = calibrator["fitted_on"] == "cross-fit"
    temperature = calibrator["parameters"].get("temperature")
    before, after = Stage.of(test.scores), Stage.of(test.scores_after(calibrated))
    figures = score_before_and_after(test, before, after, num_bins, temperature)
    if calibrator["method"] == "temperature" and not was_cross_fitted and not is_top_only:
        # The search is a grid, and may miss a temperature that is known to do better.
        scores = figures["test"]
        scores["optimal_ece"] = min(scores["optimal_ece"], scores["calibrated_ece"])

    policy = (policy or Policy(coverage)).for_rows(is_top_only)
    is_cross_fitted = validation is None and (held_out is None or was_cross_fitted)
    if held_out is None:
        fitted = Calibrator(calibrator["method"], calibrator["parameters"])
        held_out = scores_of(validation or test, fitted, names, with_unseen=bool(policy.assurance))
    held_out = replace(held_out, class_names=names)
    answers, decisions = try_policy(policy, test, calibrated, after.top, held_out, is_cross_fitted)
    conformal = decisions.pop("set", None)
    if conformal is not None:
        threshold = conformal.pop("least_probability")
        conformal = {"target": policy.coverage, "threshold": threshold, **conformal}
    at_zero = np.flatnonzero(test.at_zero)
    points = operating_points(test, calibrated, after.top, held_out, is_cross_fitted)
    metrics = {
        "num_bins": num_bins,
        "temperature": temperature,
        "num_classes": test.num_classes,
        "test_rows": len(test),
        "groups": {
            "by": "none" if test.groups is None else "group",
            "accuracy_among_look_alikes": None,
            **(groups or {}),
            "count": count_groups(test.groups, len(test)),
        },
        "top_label_only": is_top_only,
        "labels_at_zero": len(at_zero),
        "first_at_zero": [test.name_of(row) for row in at_zero[:_NAMED_ROWS]],
        **figures,
        "binary": ranking.areas(test.labels, after.probs),
        "checks": {
            "before": run_checks(test.labels, before, names, test.groups),
            "after": run_checks(test.labels, after, names, test.groups),
        },
        "conformal": conformal,
        "decisions": {"asked": policy.asked(), **decisions},
        "operating_points": list(points),
        "calibrator": dict(calibrator),
    }
    sets = answers.get("set", np.zeros((len(test), 0), bool))
    return Evaluation(test, calibrated, sets, names, metrics, validation).with_commands(IN_PYTHON)
