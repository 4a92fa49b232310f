"""Takes from held-out rows what decisions need, and tries a policy on test rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Likeliest, Policy, Truth
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.calibration.top_label import Top, top_label
from keras_mixcal.errors import no_calibration_warnings


def scores_of(
    rows: Predictions,
    calibrator: Calibrator,
    class_names: Sequence[str],
    with_unseen: bool = True,
    weights: np.ndarray | None = None,
) -> HeldOutScores:
    """Return the scores of the rows that a calibrator was fitted on, with those `weights`.

    A calibrator that can change answers flatters its own rows, so `unseen_answers` and `likeliest`
    take five more fits of it. They are left out unless `with_unseen`.
    """
    fitted = rows.weighted(weights)
    probs = calibrator(fitted.logits)
    answers = top_label(rows.labels, rows.scores_after(probs))
    shares = None
    if weights is not None and np.ptp(weights) > 0:
        shares = np.bincount(rows.labels, weights, rows.num_classes) / weights.sum()
    scores = HeldOutScores(
        None,
        answers,
        rows.labels,
        class_names=class_names,
        groups=groups_among(rows.groups, slice(None)),
        fitted_shares=shares,
    )
    if with_unseen:
        if not calibrator.keeps_classes and len(rows) > 1:
            probs = CalibratorFitter(calibrator.method).cross_fit(fitted)
        scores = replace(scores, unseen_answers=top_label(rows.labels, rows.scores_after(probs)))
    if isinstance(rows, TopPredictions):
        return scores
    likeliest = Likeliest.of(probs) if with_unseen else None
    return replace(scores, label_probs=of_label(rows.labels, rows.probs), likeliest=likeliest)


def try_policy(
    policy: Policy,
    test: Predictions,
    calibrated: np.ndarray,
    top: Top,
    held_out: HeldOutScores,
    is_cross_fitted: bool,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the answers for test rows, and each decision's numbers and outcome.

    The numbers are those that `predict` uses. Where the test rows are the `held_out` ones, the
    answers for each fold of them come from a rule of the other folds.
    """
    raw = test.outputs if isinstance(test, TopPredictions) else test.probs
    rule = Rule.fit(held_out, policy)
    groups = groups_among(test.groups, slice(None))
    if not is_cross_fitted:
        answers = rule(ModelOutputs(raw, calibrated))
    else:
        parts = deal_folds(test.labels, groups)
        given = top_label(test.labels, top)
        label_probs = given[0] if isinstance(test, TopPredictions) else of_label(test.labels, raw)
        names = held_out.class_names
        rows = HeldOutScores(
            label_probs, given, test.labels, given, class_names=names, groups=groups
        )
        with no_calibration_warnings():
            by_fold = [
                Rule.fit(rows.take(~p), policy)(ModelOutputs(raw[p], calibrated[p])) for p in parts
            ]
        order = np.argsort(np.concatenate(list(map(np.flatnonzero, parts))))
        answers = {key: np.concatenate([a[key] for a in by_fold])[order] for key in rule.decisions}
        if "abstain" in answers and rule.get_config()["abstain"]["least_confidence"] is None:
            answers["abstain"][:] = True  # whatever the folds would do, `predict` answers nothing
    truth = Truth(test.labels, top.predicted, groups)
    return answers, {
        key: fitted | rule.decisions[key].outcome(answers[key], truth)
        for key, fitted in rule.get_config().items()
    }
