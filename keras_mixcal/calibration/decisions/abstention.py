"""How well confidence ranks right answers above wrong ones."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores
from keras_mixcal.calibration.inputs import require_share
from keras_mixcal.calibration.top_label import tied_groups, top_label
from keras_mixcal.errors import warn

_DOUBT = 0.1


@dataclass(frozen=True)
class Abstention(Decision):
    """No answer below this calibrated confidence. See `abstention_threshold`."""

    least_confidence: float
    output = "abstain"

    @classmethod
    def fit(cls, rows: HeldOutScores, max_error: float) -> Self:
        require_share(max_error, "max_error")
        threshold, answered, mistakes = _by_threshold(*rows.needed("answers"))
        keeps_to_it = scipy.special.bdtr(mistakes, answered, max_error) <= _DOUBT
        if not keeps_to_it.any():
            needed = math.ceil(math.log(_DOUBT) / math.log1p(-max_error))
            warn(
                f"No confidence keeps the error below {max_error:g} on the {answered[-1]:,} "
                f"held-out rows: that takes {needed:,} right answers at the top, or more. Every "
                "row abstains."
            )
            return cls(math.inf)
        return cls(0.0 if keeps_to_it[-1] else float(threshold[keeps_to_it][-1]))

    def __call__(self, raw: np.ndarray, calibrated: np.ndarray) -> np.ndarray:
        return calibrated.max(axis=1) < self.least_confidence


class RiskCoverage(NamedTuple):
    """Answering the rows of confidence ≥ `threshold` covers a share of them, at an error rate."""

    coverage: np.ndarray
    risk: np.ndarray
    threshold: np.ndarray


def risk_coverage(
    y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False
) -> RiskCoverage:
    """Return the risk-coverage curve, with a point for each distinct confidence, highest first.

    Examples:
        >>> curve = risk_coverage([0, 1], [[0.9, 0.1], [0.6, 0.4]])
        >>> curve.coverage.tolist(), curve.risk.tolist(), curve.threshold.tolist()
        ([0.5, 1.0], [0.0, 0.5], [0.9, 0.6])
    """
    threshold, answered, mistakes = _by_threshold(*top_label(y_true, probs, from_logits))
    return RiskCoverage(answered / answered[-1], mistakes / answered, threshold)


def aurc(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the area under the risk-coverage curve. Lower is better.

    It is the mean, over k from 1 to all rows, of the error rate of the k most confident rows. Tied
    rows share their mistakes, so their order does not matter.

    Examples:
        >>> aurc([0, 1], [[0.9, 0.1], [0.6, 0.4]])
        0.25
    """
    return area_under_risk(*top_label(y_true, probs, from_logits))


def abstention_threshold(y_true: ArrayLike, probs: ArrayLike, max_error: float) -> float:
    """Return the least confidence at which to answer, for an error rate of at most `max_error`.

    It is the lowest at which the one-sided 90% Clopper–Pearson bound on the error of these rows'
    answers keeps to the rate. That is a margin against chance, and no guarantee. Where none does,
    it is infinite, and a `CalibrationWarning` says so.

    Examples:
        >>> abstention_threshold([0] * 30 + [1] * 30, [[0.9, 0.1]] * 30 + [[0.6, 0.4]] * 30, 0.1)
        0.9
    """
    rows = HeldOutScores(answers=top_label(y_true, probs))
    return Abstention.fit(rows, max_error).least_confidence


def area_under_risk(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return `aurc` for each row's confidence and correctness."""
    _, answered, mistakes = _by_threshold(confidence, correct)
    k = np.arange(1, len(correct) + 1)
    return float(np.mean(np.interp(k, np.append(0, answered), np.append(0, mistakes)) / k))


def _by_threshold(
    confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values, group, ties = tied_groups(confidence)
    return values[::-1], np.cumsum(ties[::-1]), np.cumsum(np.bincount(group, ~correct)[::-1])
