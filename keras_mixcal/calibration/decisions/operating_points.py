"""How much of the work a model can take over, at each of a few error rates."""

from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.abstention import Abstention, ErrorRecord, fewest_answers
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Truth
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs

ERROR_RATES = (0.01, 0.03, 0.05)


def operating_points(
    truth: Truth, confidence: np.ndarray, held_out: HeldOutScores, is_cross_fitted: bool
) -> list[dict[str, Any]]:
    """Return the threshold that `predict` takes for each rate, and what it does on the test rows.

    Where those are the `held_out` rows, each fold is answered by a threshold from the others.
    """
    correct = truth.predicted == truth.labels
    shipped = ErrorRecord.of(held_out.needed("answers"), held_out.groups, None)
    records = [(np.ones(len(correct), bool), shipped)]
    if is_cross_fitted:
        records = []
        for fold in deal_folds(truth.labels, truth.groups):
            others = confidence[~fold], correct[~fold]
            records.append((fold, ErrorRecord.of(others, groups_among(truth.groups, ~fold), None)))
    points = []
    for max_error in ERROR_RATES:
        rule = Abstention(shipped.least_confidence(max_error, None))
        abstains = np.ones(len(correct), bool)
        if rule.least_confidence is not None:
            for rows, record in records:
                top = confidence[rows, None]
                of_rows = Abstention(record.least_confidence(max_error, None))
                abstains[rows] = of_rows(ModelOutputs(top, top))
        points.append(
            {
                "max_error": max_error,
                "least_confidence": rule.least_confidence,
                **rule.outcome(abstains, truth),
                "reason": _why_none(shipped, rule, max_error) if abstains.all() else None,
                "by_class": _by_class(truth, ~abstains, len(held_out.class_names)),
            }
        )
    return points


def _why_none(record: ErrorRecord, rule: Abstention, max_error: float) -> str:
    if rule.least_confidence is not None:
        return "the held-out rows only just give a threshold, and no test row bears it out"
    fewest, worth = fewest_answers(max_error), int(record.answered.max())
    if worth < fewest:
        there = "there are" if record.groups is None else "in their groups these are worth"
        return f"it takes {fewest:,} held-out rows or more, and {there} {worth:,}"
    lowest = record.lowest_rate(None)
    shown = f", and the lowest rate that they show is {lowest:.1%}" if lowest else ""
    return f"too few of the surest held-out answers are right{shown}"


def _by_class(truth: Truth, is_answered: np.ndarray, classes: int) -> list[dict[str, Any]]:
    """A class counts the rows that are labelled so. A figure is None where it has none."""
    is_wrong = is_answered & (truth.predicted != truth.labels)
    counts = (np.bincount(truth.labels, rows, classes) for rows in (None, is_answered, is_wrong))
    return [
        {
            "answered": float(answered / rows) if rows else None,
            "error": float(wrong / answered) if answered else None,
        }
        for rows, answered, wrong in zip(*counts, strict=True)
    ]
