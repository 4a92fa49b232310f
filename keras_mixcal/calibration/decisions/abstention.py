"""How well confidence ranks right answers above wrong ones."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.decisions.decision import (
    Answers,
    Decision,
    HeldOutScores,
    Policy,
    reaches,
)
from keras_mixcal.calibration.sampling_noise import exact_interval
from keras_mixcal.calibration.shift.scored import Scored
from keras_mixcal.calibration.top_label import tied_groups, top_label
from keras_mixcal.errors import warn

_DOUBT = 0.1
_STARTS = np.array([0.03, 0.1, 0.25, 0.5, 1.0])  # the shares of the rows at which a search starts


@dataclass(frozen=True)
class Abstention(Decision):
    """No answer below this calibrated confidence, or none at all where it is None."""

    least_confidence: float | None
    output = "abstain"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        floor, max_error = policy.min_confidence or 0.0, policy.max_error
        if max_error is None:
            return cls(floor) if floor else None
        confidence, correct = rows.needed("unseen_answers" if policy.assurance else "answers")
        answers = confidence[confidence >= floor], correct[confidence >= floor]
        least, lowest = _search(answers, max_error, policy.assurance)
        if least is None:
            doubt = (1 - policy.assurance) / len(_STARTS) if policy.assurance else _DOUBT
            needed = math.ceil(math.log(doubt) / math.log1p(-max_error))
            rate = math.ceil(lowest * 1000) / 1000
            warn(
                f"No confidence keeps the error below {max_error:g} on the {len(answers[0]):,} "
                f"held-out rows: that takes {needed:,} right answers at the top, or more. Every "
                "row abstains."
                + f" The lowest rate that can be had is `max_error={rate:g}`."
                * (rate < 1)
            )
        return cls(None if least is None else max(least, floor))

    @property
    def threshold(self) -> float:
        """The least confidence, which is infinite where every row abstains."""
        return math.inf if self.least_confidence is None else self.least_confidence

    def __call__(self, rows: Scored, ops: Any = np) -> Any:
        return ops.logical_not(
            reaches(ops.max(rows.calibrated, axis=1), min(self.threshold, 2), ops)
        )

    def outcome(
        self, answers: np.ndarray, labels: np.ndarray, predicted: np.ndarray
    ) -> dict[str, Any]:
        wrong = (predicted != labels)[~answers]
        return {
            "answered": float(np.mean(~answers)),
            "error": float(wrong.mean()) if wrong.size else None,
            "interval": list(exact_interval(wrong.sum(), wrong.size)),
        }


def _search(
    answers: Answers, max_error: float, assurance: float | None
) -> tuple[float | None, float]:
    """Return the least confidence that keeps to the rate, and the lowest rate that can be had."""
    if not len(answers[0]):
        return None, 1.0
    threshold, answered, mistakes = by_threshold(*answers)
    chance = scipy.special.bdtr(mistakes, answered, max_error)  # of so few, were the rate too high
    if assurance is None:
        starts, doubt, passed = np.arange(len(chance)), _DOUBT, np.flatnonzero(chance <= _DOUBT)
    else:
        starts = np.searchsorted(answered, _STARTS * answered[-1])
        doubt = (1 - assurance) / len(starts)
        passed = _passed_in_turn(chance, starts, doubt)
    wrong, right = mistakes[starts], (answered - mistakes)[starts]
    lowest = np.where(right > 0, scipy.special.betaincinv(wrong + 1, right, 1 - doubt), 1).min()
    if not passed.size:
        return None, lowest
    return 0.0 if passed[-1] == len(chance) - 1 else float(threshold[passed[-1]]), lowest


def _passed_in_turn(chance: np.ndarray, starts: np.ndarray, doubt: float) -> np.ndarray:
    """Test ever lower thresholds from each start, and stop at the first that fails.

    Each start has its share of the doubt, which a search that reaches the next one hands on. So the
    chance that any threshold passes wrongly is at most their sum, however the error runs.
    """
    passed, level = np.zeros(len(chance), bool), 0.0
    for start, stop in zip(starts, [*starts[1:], len(chance)], strict=True):
        level += doubt
        passed[start:stop] = np.logical_and.accumulate(chance[start:stop] <= level)
        level *= passed[start:stop].all()
    return np.flatnonzero(passed)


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
    threshold, answered, mistakes = by_threshold(*top_label(y_true, probs, from_logits))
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
    return least_confidence(rows, Policy(max_error=max_error))


def least_confidence(rows: HeldOutScores, policy: Policy) -> float:
    """Return the confidence from which a policy answers."""
    return (Abstention.fit(rows, policy) or Abstention(0.0)).threshold


def area_under_risk(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return `aurc` for each row's confidence and correctness."""
    _, answered, mistakes = by_threshold(confidence, correct)
    k = np.arange(1, len(correct) + 1)
    return float(np.mean(np.interp(k, np.append(0, answered), np.append(0, mistakes)) / k))


def by_threshold(
    confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct confidences, falling, with the rows and mistakes at each or above."""
    values, group, ties = tied_groups(confidence)
    return values[::-1], np.cumsum(ties[::-1]), np.cumsum(np.bincount(group, ~correct)[::-1])
