"""How well confidence ranks right answers above wrong ones."""

import bisect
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
    are_numbers,
    reaches,
)
from keras_mixcal.calibration.decisions.worth import answers_in_effect
from keras_mixcal.calibration.groups import count_groups, group_ids, groups_of
from keras_mixcal.calibration.sampling_noise import share_interval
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
        weights = rows.weights
        kept = confidence >= floor if weights is None else (confidence >= floor) & (weights > 0)
        weights = None if weights is None else weights[kept]
        least = _search(
            (confidence[kept], correct[kept]),
            groups_of(rows.groups, kept),
            weights,
            max_error,
            policy.assurance,
        )
        return cls(None if least is None else max(least, floor))

    @property
    def threshold(self) -> float:
        """The least confidence, which is infinite where every row abstains."""
        return math.inf if self.least_confidence is None else self.least_confidence

    def __call__(self, rows: Scored, ops: Any = np) -> Any:
        probs = ops.where(are_numbers(rows, ops), rows.calibrated, -1.0)
        return ops.logical_not(reaches(ops.max(probs, axis=1), min(self.threshold, 2), ops))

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
            "interval": list(share_interval(wrong, groups_of(groups, ~answers))),
        }


def _search(
    answers: Answers,
    groups: np.ndarray | None,
    weights: np.ndarray | None,
    max_error: float,
    assurance: float | None,
) -> float | None:
    """Return the least confidence that keeps to the rate. If none does, say what it would take."""
    rows = len(answers[0])
    doubt = (1 - assurance) / len(_STARTS) if assurance else _DOUBT
    fewest = math.ceil(math.log(doubt) / math.log1p(-max_error))
    failure = f"No confidence keeps the error below {max_error:g} on the {rows:,} held-out rows"
    if not rows:
        warn(f"{failure}. Every row abstains.")
        return None
    threshold, answered, mistakes = by_threshold(*answers)
    starts = np.searchsorted(answered, _STARTS * rows) if assurance else np.arange(len(threshold))
    tried, level = starts, doubt
    if groups is not None or weights is not None:
        answered, mistakes, seen = answers_in_effect(*answers, groups, weights, bool(assurance))
        if assurance:  # a start in too few groups to pass would only waste its share of the doubt
            while len(tried) > 1 and (1 - max_error) ** seen[tried[0]] > level:
                tried, level = tried[1:], (1 - assurance) / (len(tried) - 1)
    chance = _chance_of_so_few(mistakes, answered, max_error)
    passed = _passed_in_turn(chance, tried, level) if assurance else np.flatnonzero(chance <= level)
    if passed.size:
        return 0.0 if passed[-1] == len(chance) - 1 else float(threshold[passed[-1]])

    takes = f"{fewest:,} right answers at the top, or more"
    if groups is not None:
        count, growth = (
            count_groups(groups, rows),
            _growth(mistakes[starts], answered[starts], max_error, doubt),
        )
        failure += f" in {count:,} groups"
        takes = f"right answers at the top in {fewest:,} groups, or more"
        if growth is not None:
            takes = f"about {max(math.ceil(growth * count), fewest):,} groups like these"
    wrong, right = mistakes[tried], (answered - mistakes)[tried]
    lowest = np.where(right > 0, scipy.special.betaincinv(wrong + 1, right, 1 - level), 1).min()
    rate = math.ceil(lowest * 1000) / 1000
    way_out = f" The lowest rate that can be had is `max_error={rate:g}`." if rate < 1 else ""
    warn(f"{failure}: that takes {takes}. Every row abstains.{way_out}")
    return None


def _chance_of_so_few(mistakes: np.ndarray, answered: np.ndarray, rate: float) -> np.ndarray:
    """The binomial's lower tail, for counts that need not be whole."""
    right = answered - mistakes
    return np.where(right > 0, scipy.special.betainc(right, mistakes + 1, 1 - rate), 1)


def _growth(mistakes: np.ndarray, answered: np.ndarray, rate: float, doubt: float) -> float | None:
    """By what factor such answers must grow for any to pass, if a thousand is enough."""

    def passes(factor: float) -> bool:
        return _chance_of_so_few(factor * mistakes, factor * answered, rate).min() <= doubt

    factors = np.geomspace(1, 1000, 1000)
    place = bisect.bisect_left(factors, True, key=passes)
    return float(factors[place]) if place < len(factors) else None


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
