"""How well confidence ranks right answers above wrong ones."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.decisions.decision import (
    Decision,
    HeldOutScores,
    Policy,
    has_nan,
    reaches,
)
from keras_mixcal.calibration.decisions.error_record import DOUBT, STARTS, ErrorRecord
from keras_mixcal.calibration.groups import group_ids, groups_among
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.calibration.top_label import tied_groups, top_label
from keras_mixcal.errors import warn


@dataclass(frozen=True)
class Abstention(Decision):
    """No answer below this calibrated confidence, or none at all where it is None."""

    least_confidence: float | None
    output = "abstain"
    field = "abstain"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        floor = policy.min_confidence or 0.0
        max_error = policy.max_error
        if max_error is None:
            return cls(floor) if floor else None
        confidence, correct = rows.needed("unseen_answers" if policy.assurance else "answers")
        weights = rows.weights
        counts = confidence >= floor
        if weights is not None:
            counts &= weights > 0
            weights = weights[counts]
        record = least = None
        if counts.any():
            answers = confidence[counts], correct[counts]
            record = ErrorRecord.of(answers, groups_among(rows.groups, counts), weights)
            least = record.least_confidence(max_error, policy.assurance)
        if least is None:
            warn(_what_it_takes(record, int(counts.sum()), max_error, policy.assurance))
            return cls(None)
        return cls(max(least, floor))

    @property
    def threshold(self) -> float:
        """The least confidence, which is infinite where every row abstains."""
        return math.inf if self.least_confidence is None else self.least_confidence

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        is_sure = reaches(ops.max(rows.calibrated, axis=1), min(self.threshold, 2), ops)
        return ops.logical_or(ops.logical_not(is_sure), has_nan(rows, ops)[:, 0])

    def outcome(
        self,
        answers: np.ndarray,
        labels: np.ndarray,
        predicted: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> dict[str, Any]:
        wrong = (predicted != labels)[~answers]
        return {
            "answered": float(np.mean(~answers)),
            "error": float(wrong.mean()) if wrong.size else None,
            "interval": list(share_interval(wrong, groups_among(groups, ~answers))),
        }


def _what_it_takes(
    record: ErrorRecord | None, rows: int, max_error: float, assurance: float | None
) -> str:
    """Say why every row abstains, and what would change that."""
    failure = f"No confidence keeps the error below {max_error:g} on the {rows:,} held-out rows"
    if record is None:
        return f"{failure}. Every row abstains."
    doubt = (1 - assurance) / len(STARTS) if assurance else DOUBT
    fewest = math.ceil(math.log(doubt) / math.log1p(-max_error))
    takes = f"{fewest:,} right answers at the top, or more"
    if record.groups is not None:
        count = int(record.groups[-1])
        failure += f" in {count:,} groups"
        needed = _first(
            range(count + 1, 1000 * count),
            lambda more: record.times(more / count).least_confidence(max_error, assurance),
        )
        takes = f"right answers at the top in {fewest:,} groups, or more"
        if needed:
            takes = f"about {needed:,} groups like these"
    rate = _first(range(1, 1000), lambda mille: record.least_confidence(mille / 1000, assurance))
    way_out = f" The lowest rate that can be had is `max_error={rate / 1000:g}`." if rate else ""
    return f"{failure}: that takes {takes}. Every row abstains.{way_out}"


def _first(values: range, threshold_for: Callable[[int], float | None]) -> int | None:
    place = bisect.bisect_left(values, True, key=lambda value: threshold_for(value) is not None)
    return values[place] if place < len(values) else None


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


def abstention_threshold(
    y_true: ArrayLike, probs: ArrayLike, max_error: float, *, groups: ArrayLike | None = None
) -> float:
    """Return the least confidence at which to answer, for an error rate of at most `max_error`.

    It is the lowest at which the one-sided 90% Clopper–Pearson bound on the error of these rows'
    answers keeps to the rate. That is a margin against chance, and no guarantee. Where none does,
    it is infinite, and a `CalibrationWarning` says so. The margin counts `groups`, a value for each
    row, if they are given.

    Examples:
        >>> abstention_threshold([0] * 30 + [1] * 30, [[0.9, 0.1]] * 30 + [[0.6, 0.4]] * 30, 0.1)
        0.9
    """
    answers = top_label(y_true, probs)
    rows = HeldOutScores(answers=answers, groups=group_ids(groups, len(answers[0])))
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
