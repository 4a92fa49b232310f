"""Split conformal prediction: sets of classes that hold the label at a chosen rate."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores
from keras_mixcal.calibration.measures import labels_and_probabilities, of_label
from keras_mixcal.errors import warn


@dataclass(frozen=True)
class Sets(Decision):
    """The classes of at least this uncalibrated probability.

    The calibrator has seen the held-out rows, so its probabilities would void the guarantee.
    """

    least_probability: float
    output = "set"

    @classmethod
    def fit(cls, rows: HeldOutScores, coverage: float) -> Self:
        inputs.require_share(coverage, "coverage")
        label_probs = rows.needed("label_probs")
        count = len(label_probs)
        missed = count - max(_round_up((count + 1) * coverage), 1)
        if missed < 0:
            warn(
                f"A coverage of {coverage:g} needs {_round_up(coverage / (1 - coverage))} held-out "
                f"rows, and there are {count}. Every prediction set holds every class."
            )
            return cls(0.0)
        return cls(float(np.partition(label_probs, missed)[missed]))

    def __call__(self, raw: np.ndarray, calibrated: np.ndarray | None = None) -> np.ndarray:
        return raw >= self.least_probability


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
    rows = HeldOutScores(of_label(*labels_and_probabilities(y_true, probs)))
    return Sets.fit(rows, coverage).least_probability


def prediction_sets(probs: ArrayLike, threshold: float) -> np.ndarray:
    """Return whether each class is in each row's set, `(rows, classes)`. A set may be empty.

    Examples:
        >>> prediction_sets([[0.6, 0.3, 0.1]], threshold=0.25)
        array([[ True,  True, False]])
    """
    return Sets(threshold)(inputs.as_probabilities(probs))


def _round_up(value: float) -> int:
    return math.ceil(round(value, 9))  # 10 · 0.7 is a hair above 7
