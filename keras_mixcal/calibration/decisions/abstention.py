"""Leaves the unsure rows unanswered, so that the answers keep to an error rate."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy, Truth
from keras_mixcal.calibration.groups import (
    design_effect,
    earlier_in_group,
    group_ids,
    groups_among,
    typical_size,
)
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs, has_nan, reaches
from keras_mixcal.calibration.top_label import top_label
from keras_mixcal.errors import warn

_DOUBT = 0.1  # the chance that the margin fails, where no assurance is asked for
_STARTS = np.array([0.03, 0.1, 0.25, 0.5, 1.0])  # the shares of the rows at which a search starts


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

    def outcome(self, answers: np.ndarray, truth: Truth) -> dict[str, Any]:
        wrong = (truth.predicted != truth.labels)[~answers]
        return {
            "answered": float(np.mean(~answers)),
            "error": float(wrong.mean()) if wrong.size else None,
            "interval": list(share_interval(wrong, groups_among(truth.groups, ~answers))),
        }


@dataclass(frozen=True)
class ErrorRecord:
    """What the answers at each distinct `confidence` or above show, from the highest down.

    Attributes:
        answered: As many independent rows as they are worth. So are the `mistakes`.
        starts: The places from which a search under an assurance goes down.
        groups: How many groups they lie in, if the rows have groups.
        foreseen: The error rate that their confidence promises.
    """

    confidence: np.ndarray
    answered: np.ndarray
    mistakes: np.ndarray
    starts: np.ndarray
    groups: np.ndarray | None
    foreseen: np.ndarray

    @classmethod
    def of(
        cls, answers: Sequence[np.ndarray], groups: np.ndarray | None, weights: np.ndarray | None
    ) -> Self:
        """Count some answers, given as their confidences and whether each is right."""
        order = np.argsort(-answers[0], kind="stable")
        rows = np.arange(1, len(order) + 1)
        confidence, correct = answers[0][order], answers[1][order]
        ids = rows if groups is None else groups[order]
        counted = np.ones(len(rows)) if weights is None else weights[order]
        answered, mistakes = rows, np.cumsum(~correct)
        if groups is not None or weights is not None:
            answered, mistakes = _worth(confidence, correct, ids, counted)
        seen = np.cumsum(earlier_in_group(np.ones(len(rows)), ids) == 0)
        foreseen = np.cumsum(counted * (1 - confidence)) / np.cumsum(counted)
        at = np.append(np.diff(confidence) != 0, True)  # the last of each run of ties
        starts = np.searchsorted(rows[at], _STARTS * len(rows))
        in_groups = None if groups is None else seen[at]
        return cls(confidence[at], answered[at], mistakes[at], starts, in_groups, foreseen[at])

    def times(self, factor: float) -> Self:
        """Return the record of so many times as many rows like these."""
        groups = None if self.groups is None else factor * self.groups
        answered, mistakes = factor * self.answered, factor * self.mistakes
        return replace(self, answered=answered, mistakes=mistakes, groups=groups)

    def least_confidence(self, max_error: float, assurance: float | None) -> float | None:
        """Return the lowest confidence from which the error is shown to keep to a rate, if any."""
        right = self.answered - self.mistakes
        # The chance of so few mistakes at too high a rate: a binomial's tail, for real counts.
        chance = np.where(
            right > 0, scipy.special.betainc(right, self.mistakes + 1, 1 - max_error), 1
        )
        if assurance is None:
            passed = np.flatnonzero(chance <= _DOUBT)
        else:
            starts = self.starts
            if self.groups is not None:
                # Whatever the rows show, groups that are wrong as a whole may all have been missed.
                all_missed = (1 - max_error) ** self.groups
                chance = np.maximum(chance, all_missed)
                starts = self._hopeful_starts(all_missed, max_error, 1 - assurance)
            passed = _passed_in_turn(chance, starts, (1 - assurance) / len(starts))
        if not passed.size:
            return None
        return 0.0 if passed[-1] == len(chance) - 1 else float(self.confidence[passed[-1]])

    def lowest_rate(self, assurance: float | None) -> float | None:
        """Return the lowest error rate, in thousandths, for which there is a threshold."""
        mille = _first(range(1, 1000), lambda n: self.least_confidence(n / 1000, assurance))
        return mille and mille / 1000

    def _hopeful_starts(self, all_missed: np.ndarray, max_error: float, doubt: float) -> np.ndarray:
        """Groups are scarce, so no doubt goes to a start that is too unsure or has too few.

        The labels have no say in this, which would void the guarantee.
        """
        starts = self.starts[self.foreseen[self.starts] < 2 * max_error]
        if not starts.size or all_missed[starts[-1]] > doubt:
            starts = self.starts
        while len(starts) > 1 and all_missed[starts[0]] > doubt / len(starts):
            starts = starts[1:]
        return starts


def _worth(
    confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the mistakes so far, each divided by their design effect.

    That allows for one more group than was seen, whose rows go wrong together as far as rows do at
    any confidence. The surest rows alone hold too few mistakes to show that.
    """

    def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Σ over the groups of (Σ a)(Σ b), as the rows come in."""
        return np.cumsum(a * earlier_in_group(b, groups) + b * earlier_in_group(a, groups) + a * b)

    wrong = np.where(correct, 0, weights)
    residuals = correct - confidence
    answered = np.cumsum(weights)
    squares = products(weights, weights)
    rate = np.cumsum(wrong) / answered
    spread = products(wrong, wrong) - 2 * rate * products(wrong, weights) + rate**2 * squares
    overall = design_effect(residuals - residuals.mean(), groups)
    correlation = min((overall - 1) / max(typical_size(groups) - 1, 1e-9), 1)
    unseen = (correlation * squares + (1 - correlation) * np.cumsum(weights**2)) / answered
    effect = (spread + unseen**2) / (answered * rate * (1 - rate) + unseen)
    worth = np.minimum(answered / effect, np.arange(1, len(weights) + 1))
    return worth, worth * rate


def _passed_in_turn(chance: np.ndarray, starts: np.ndarray, doubt: float) -> np.ndarray:
    """Test ever lower thresholds from each start, and stop at the first that fails.

    Each start has its share of the doubt, which a search that reaches the next one hands on. So the
    chance that any threshold passes wrongly is at most their sum, however the error runs.
    """
    passed = np.zeros(len(chance), bool)
    level = 0.0
    for start, stop in zip(starts, [*starts[1:], len(chance)], strict=True):
        level += doubt
        passed[start:stop] = np.logical_and.accumulate(chance[start:stop] <= level)
        if not passed[start:stop].all():
            level = 0.0
    return np.flatnonzero(passed)


def fewest_answers(max_error: float, assurance: float | None = None) -> int:
    """Return how many independent answers show a rate, if all of them are right."""
    doubt = (1 - assurance) / len(_STARTS) if assurance else _DOUBT
    return math.ceil(math.log(doubt) / math.log1p(-max_error))


def _what_it_takes(
    record: ErrorRecord | None, rows: int, max_error: float, assurance: float | None
) -> str:
    """Say why every row abstains, and what would change that."""
    failure = f"No confidence keeps the error below {max_error:g} on the {rows:,} held-out rows"
    if record is None:
        return f"{failure}. Every row abstains."
    fewest = fewest_answers(max_error, assurance)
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
    rate = record.lowest_rate(assurance)
    way_out = f" The lowest rate that can be had is `max_error={rate:g}`." if rate else ""
    return f"{failure}: that takes {takes}. Every row abstains.{way_out}"


def _first(values: range, threshold_for: Callable[[int], float | None]) -> int | None:
    place = bisect.bisect_left(values, True, key=lambda value: threshold_for(value) is not None)
    return values[place] if place < len(values) else None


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
