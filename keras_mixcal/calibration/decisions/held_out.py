"""Takes from held-out rows what decisions need, and tries a policy on test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import Fitting, folds
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.shift.scored import Scored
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

    A calibrator that can change answers flatters its own rows, so `unseen_answers` takes five more
    fits of it.
    """
    fitted = rows.to_calibrate
    answers = top_label(rows.labels, rows.scores_after(calibrator(fitted.logits)))
    unseen = answers if calibrator.keeps_classes or len(rows) < 2 else None
    if with_unseen and unseen is None:
        again = Fitting(calibrator.method).cross_fit(
            fitted.labels, fitted.logits, weights, rows.groups
        )
        unseen = top_label(rows.labels, rows.scores_after(again))
    label_probs = None if isinstance(rows, TopPredictions) else of_label(rows.labels, rows.probs)
    return HeldOutScores(label_probs, answers, rows.labels, unseen, class_names=class_names)


def try_policy(
    policy: Policy,
    test: Predictions,
    calibrated: np.ndarray,
    top: Top,
    held_out: HeldOutScores | None,
    class_names: Sequence[str],
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the answers for test rows, and each decision's numbers and outcome.

    Without `held_out`, each fold of the test rows gets a rule from the other folds.
    """
    raw = test.outputs if isinstance(test, TopPredictions) else test.probs
    if held_out is not None:
        rule = Rule.fit(held_out, policy)
        answers = rule(Scored(raw, calibrated))
    else:
        own = top_label(test.labels, top)
        label_probs = own[0] if isinstance(test, TopPredictions) else of_label(test.labels, raw)
        rows = HeldOutScores(label_probs, own, test.labels, own, class_names=class_names)
        rule, parts = Rule.fit(rows, policy), folds(test.labels, test.groups)
        with no_calibration_warnings():
            by_fold = [
                Rule.fit(rows.take(~p), policy)(Scored(raw[p], calibrated[p])) for p in parts
            ]
        order = np.argsort(np.concatenate(list(map(np.flatnonzero, parts))))
        answers = {key: np.concatenate([a[key] for a in by_fold])[order] for key in rule.decisions}
    return answers, {
        key: fitted | rule.decisions[key].outcome(answers[key], test.labels, top.predicted)
        for key, fitted in rule.get_config().items()
    }
