"""Split conformal prediction: sets of classes that hold the label at a chosen rate."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy, Truth
from keras_mixcal.calibration.groups import count_groups, group_ids, groups_among, share_effect
from keras_mixcal.calibration.measures import labels_and_probabilities, of_label
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs, has_nan, reaches
from keras_mixcal.errors import some_of, warn


@dataclass(frozen=True)
class Sets(Decision):
    """The classes of at least this uncalibrated probability.

    The calibrator has seen the held-out rows, so its probabilities would void the guarantee.
    """

    least_probability: float | list[float]  # for all classes, or for each
    non_empty: bool = False
    output = "set"
    field = "sets"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        if (coverage := policy.coverage) is None:
            return None
        if policy.per_class:
            return cls(_least_by_class(rows, coverage), policy.non_empty)
        least = _least_of_all(rows, coverage)
        return cls(least[0] if rows.class_weights is None else least, policy.non_empty)

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        sets = ops.logical_or(reaches(rows.raw, self.least_probability, ops), has_nan(rows, ops))
        if not self.non_empty:
            return sets
        is_top = ops.greater_equal(
            rows.calibrated, ops.max(rows.calibrated, axis=1, keepdims=True) - 1e-6
        )
        is_empty = ops.logical_not(ops.any(sets, axis=1, keepdims=True))
        return ops.logical_or(sets, ops.logical_and(is_empty, is_top))

    def outcome(self, answers: np.ndarray, truth: Truth) -> dict[str, Any]:
        sizes = np.count_nonzero(answers, axis=1)
        held = of_label(truth.labels, answers)
        by_class = (
            np.bincount(truth.labels, counted, answers.shape[1]) for counted in (held, None)
        )
        return {
            "coverage": float(held.mean()),
            "interval": list(share_interval(held, truth.groups)),
            "mean_size": float(sizes.mean()),
            "single": float(np.mean(sizes == 1)),
            "empty": float(np.mean(sizes == 0)),
            "by_class": [float(hits / n) if n else None for hits, n in zip(*by_class, strict=True)],
        }


def _least(
    label_probs: np.ndarray, coverage: float, unseen: float, weights: np.ndarray | None = None
) -> float | None:
    """The probability that so many rows reach, had `unseen` more rows missed it; if any does."""
    order = np.argsort(-label_probs, kind="stable")
    covered = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    wanted = round((covered.max(initial=0) + unseen) * coverage, 9)
    place = np.searchsorted(covered, wanted)
    return float(label_probs[order[place]]) if place < len(order) else None


def _missed_together(label_probs: np.ndarray, coverage: float, groups: np.ndarray | None) -> float:
    """How many rows one new miss stands for. Where a group's rows are copies, it is all of them."""
    if groups is None:
        return 1.0
    return share_effect(label_probs < np.quantile(label_probs, 1 - coverage), groups)


def _least_of_all(rows: HeldOutScores, coverage: float) -> list[float]:
    """One threshold, or under other class shares one for each class, whose new row weighs so."""
    label_probs = rows.needed("label_probs")
    together = _missed_together(label_probs, coverage, rows.groups)
    new_rows = [1] if rows.class_weights is None else rows.class_weights
    least = [_least(label_probs, coverage, together * new, rows.weights) for new in new_rows]
    if all(threshold is None for threshold in least):
        count = count_groups(rows.groups, len(label_probs))
        warn(
            f"A coverage of {coverage:g} needs {_needed(rows, coverage)}, and there are "
            f"{count}. Every prediction set holds every class."
        )
    return [threshold or 0.0 for threshold in least]


def _least_by_class(rows: HeldOutScores, coverage: float) -> list[float]:
    label_probs, labels = rows.needed("label_probs"), rows.needed("labels")
    least, few = [], []
    for k, name in enumerate(rows.class_names):
        probs = label_probs[labels == k]
        groups = groups_among(rows.groups, labels == k)
        threshold = _least(probs, coverage, _missed_together(probs, coverage, groups))
        least.append(threshold or 0.0)
        if threshold is None:
            few.append(f"{name!r} has {count_groups(groups, len(probs))}")
    if few:
        warn(
            f"A coverage of {coverage:g} for each class needs {_needed(rows, coverage)} of each, "
            f"and {some_of(few)}. Such a class is in every set."
        )
    return least


def _needed(rows: HeldOutScores, coverage: float) -> str:
    count = math.ceil(round(coverage / (1 - coverage), 9))  # 0.9 / 0.1 is a hair above 9
    return f"{count} held-out {'rows' if rows.groups is None else 'groups of a like size'}"


def conformal_threshold(
    y_true: ArrayLike,
    probs: ArrayLike,
    coverage: float = inputs.COVERAGE,
    *,
    groups: ArrayLike | None = None,
) -> float:
    """Return the probability from which a class belongs in a prediction set.

    On new rows that are exchangeable with these, the sets then hold the label at least `coverage`
    of the time, on average over both. Nothing that made `probs`, a calibrator included, may have
    been fitted on these rows. With too few rows for the coverage the threshold is 0, so that
    every set holds every class, and a `CalibrationWarning` says so. With `groups`, a value for
    each row, it is for rows from new groups.

    Examples:
        >>> conformal_threshold([0] * 4, [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.2, 0.8]], 0.6)
        0.7

    References:
        Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with Bounded Error
        Levels", JASA 2019.
    """
    inputs.require_share(coverage, "coverage")
    label_probs = of_label(*labels_and_probabilities(y_true, probs))
    rows = HeldOutScores(label_probs, groups=group_ids(groups, len(label_probs)))
    return _least_of_all(rows, coverage)[0]


def prediction_sets(probs: ArrayLike, threshold: float) -> np.ndarray:
    """Return whether each class is in each row's set, `(rows, classes)`. A set may be empty.

    Examples:
        >>> prediction_sets([[0.6, 0.3, 0.1]], threshold=0.25)
        array([[ True,  True, False]])
    """
    return inputs.as_probabilities(probs) >= threshold
