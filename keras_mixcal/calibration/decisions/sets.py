"""Split conformal prediction: sets of classes that hold the label at a chosen rate."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy, reaches
from keras_mixcal.calibration.measures import labels_and_probabilities, of_label
from keras_mixcal.calibration.sampling_noise import exact_interval
from keras_mixcal.calibration.shift.scored import Scored
from keras_mixcal.errors import some_of, warn


@dataclass(frozen=True)
class Sets(Decision):
    """The classes of at least this uncalibrated probability.

    The calibrator has seen the held-out rows, so its probabilities would void the guarantee.
    """

    least_probability: float | list[float]  # for all classes, or for each
    non_empty: bool = False
    output = "set"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        if (coverage := policy.coverage) is None:
            return None
        label_probs = rows.needed("label_probs")
        if not policy.per_class:
            return cls(_least_of_all(label_probs, coverage), policy.non_empty)
        labels, names, needed = rows.needed("labels"), rows.class_names, _rows_for(coverage)
        own = [label_probs[labels == k] for k in range(len(names))]
        if few := [
            f"{name!r} has {len(p)}" for name, p in zip(names, own, strict=True) if len(p) < needed
        ]:
            warn(
                f"A coverage of {coverage:g} for each class needs {needed} held-out rows of each, "
                f"and {some_of(few)}. Such a class is in every set."
            )
        return cls([_least(probs, coverage) for probs in own], policy.non_empty)

    def __call__(self, rows: Scored, ops: Any = np) -> Any:
        sets = reaches(rows.raw, self.least_probability, ops)
        if not self.non_empty:
            return sets
        is_top = ops.greater_equal(
            rows.calibrated, ops.max(rows.calibrated, axis=1, keepdims=True) - 1e-6
        )
        is_empty = ops.logical_not(ops.any(sets, axis=1, keepdims=True))
        return ops.logical_or(sets, ops.logical_and(is_empty, is_top))

    def outcome(
        self, answers: np.ndarray, labels: np.ndarray, predicted: np.ndarray
    ) -> dict[str, Any]:
        sizes, held = np.count_nonzero(answers, axis=1), of_label(labels, answers)
        by_class = (np.bincount(labels, counted, answers.shape[1]) for counted in (held, None))
        return {
            "coverage": float(held.mean()),
            "interval": list(exact_interval(held.sum(), len(held))),
            "mean_size": float(sizes.mean()),
            "single": float(np.mean(sizes == 1)),
            "empty": float(np.mean(sizes == 0)),
            "by_class": [float(hits / n) if n else None for hits, n in zip(*by_class, strict=True)],
        }


def _least(label_probs: np.ndarray, coverage: float) -> float:
    missed = len(label_probs) - max(_round_up((len(label_probs) + 1) * coverage), 1)
    return 0.0 if missed < 0 else float(np.partition(label_probs, missed)[missed])


def _least_of_all(label_probs: np.ndarray, coverage: float) -> float:
    if len(label_probs) < (needed := _rows_for(coverage)):
        warn(
            f"A coverage of {coverage:g} needs {needed} held-out rows, and there are "
            f"{len(label_probs)}. Every prediction set holds every class."
        )
    return _least(label_probs, coverage)


def _rows_for(coverage: float) -> int:
    return _round_up(coverage / (1 - coverage))


def conformal_threshold(
    y_true: ArrayLike, probs: ArrayLike, coverage: float = inputs.COVERAGE
) -> float:
    """Return the probability from which a class belongs in a prediction set.

    On new rows that are exchangeable with these, the sets then hold the label at least `coverage`
    of the time, on average over both. Nothing that made `probs`, a calibrator included, may have
    been fitted on these rows. With too few rows for the coverage the threshold is 0, so that
    every set holds every class, and a `CalibrationWarning` says so.

    Examples:
        >>> conformal_threshold([0] * 4, [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.2, 0.8]], 0.6)
        0.7

    References:
        Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with Bounded Error
        Levels", JASA 2019.
    """
    inputs.require_share(coverage, "coverage")
    return _least_of_all(of_label(*labels_and_probabilities(y_true, probs)), coverage)


def prediction_sets(probs: ArrayLike, threshold: float) -> np.ndarray:
    """Return whether each class is in each row's set, `(rows, classes)`. A set may be empty.

    Examples:
        >>> prediction_sets([[0.6, 0.3, 0.1]], threshold=0.25)
        array([[ True,  True, False]])
    """
    return inputs.as_probabilities(probs) >= threshold


def _round_up(value: float) -> int:
    return math.ceil(round(value, 9))  # 10 · 0.7 is a hair above 7
