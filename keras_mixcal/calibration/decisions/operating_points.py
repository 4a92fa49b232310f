"""How much of the work a model can take over, at each of a few error rates."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.abstention import ErrorRecord, fewest_answers
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.held_out import try_policy
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.top_label import Top
from keras_mixcal.errors import no_calibration_warnings


def operating_points(
    test: Predictions, calibrated: np.ndarray, top: Top, held_out: HeldOutScores, in_folds: bool
) -> Iterator[dict[str, Any]]:
    """Yield the threshold that `predict` takes for each rate, and what it does on the test rows."""
    record = ErrorRecord.of(held_out.needed("answers"), held_out.groups, None)
    for max_error in (0.01, 0.03, 0.05):
        policy = Policy(max_error=max_error)
        by_fold = in_folds and record.least_confidence(max_error, None) is not None
        with no_calibration_warnings():
            answers, tried = try_policy(policy, test, calibrated, top, held_out, by_fold)
        yield {
            "max_error": max_error,
            **tried["abstain"],
            "reason": _why_none(record, max_error) if answers["abstain"].all() else None,
            "by_class": _by_class(test.labels, top, ~answers["abstain"], held_out.class_names),
        }


def _why_none(record: ErrorRecord, max_error: float) -> str:
    if record.least_confidence(max_error, None) is not None:
        return "the held-out rows only just give a threshold, and no test row bears it out"
    fewest, worth = fewest_answers(max_error), int(record.answered.max())
    if worth < fewest:
        there = "there are" if record.groups is None else "in their groups these are worth"
        return f"it takes {fewest:,} held-out rows or more, and {there} {worth:,}"
    lowest = record.lowest_rate(None)
    shown = f", and the lowest rate that they show is {lowest:.1%}" if lowest else ""
    return f"too few of the surest held-out answers are right{shown}"


def _by_class(labels: np.ndarray, top: Top, is_answered: np.ndarray, names: Sequence[str]) -> dict:
    is_wrong = is_answered & (top.predicted != labels)
    counts = (np.bincount(labels, rows, len(names)) for rows in (None, is_answered, is_wrong))
    return {
        name: {"answered": answered / rows, "error": wrong / answered if answered else None}
        for name, rows, answered, wrong in zip(names, *counts, strict=True)
        if rows
    }
