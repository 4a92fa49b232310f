"""The held-out answers above each confidence, and the test of whether they keep to a rate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from keras_mixcal.calibration.decisions.decision import Answers
from keras_mixcal.calibration.design_effect import design_effect, earlier_in_group, typical_size

DOUBT = 0.1  # the chance that the margin fails, where no assurance is asked for
STARTS = np.array([0.03, 0.1, 0.25, 0.5, 1.0])  # the shares of the rows at which a search starts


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
    def of(cls, answers: Answers, groups: np.ndarray | None, weights: np.ndarray | None) -> Self:
        """Count the answers, of which there must be some."""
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
        starts = np.searchsorted(rows[at], STARTS * len(rows))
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
            passed = np.flatnonzero(chance <= DOUBT)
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
