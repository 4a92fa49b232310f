"""The table of decisions, and the rule that applies those that a user asks for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.abstention import Abstention
from keras_mixcal.calibration.decisions.costs import LeastCost
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy
from keras_mixcal.calibration.decisions.sets import Sets

# In the order of an export's outputs.
DECISIONS: dict[str, type[Decision]] = {each.output: each for each in (Sets, Abstention, LeastCost)}


@dataclass(frozen=True, eq=False)
class Decisions:
    """What `decide` returns. What was not asked for is None.

    Attributes:
        probabilities: The calibrated ones, `(rows, classes)`.
        labels: The id of each row's likeliest class or, with `costs`, of its cheapest.
        sets: Whether each class is in each row's set.
        abstain: Whether each row should go unanswered.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    sets: np.ndarray | None = None
    abstain: np.ndarray | None = None


@dataclass(frozen=True)
class Rule:
    """Fitted decisions, by their `output`."""

    decisions: Mapping[str, Decision]

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self:
        """Fit each decision that the policy asks for."""
        fitted = {output: kind.fit(rows, policy) for output, kind in DECISIONS.items()}
        return cls({output: each for output, each in fitted.items() if each is not None})

    def __call__(self, raw: Any, calibrated: Any, ops: Any = np) -> dict[str, Any]:
        """Return each decision's answers, by its `output`."""
        return {output: each(raw, calibrated, ops) for output, each in self.decisions.items()}

    def decide(self, raw: np.ndarray, calibrated: np.ndarray) -> Decisions:
        """Return the answers beside the probabilities."""
        answers = self(raw, calibrated)
        labels = answers.get("decision", calibrated.argmax(axis=1))
        return Decisions(calibrated, labels, answers.get("set"), answers.get("abstain"))

    def get_config(self) -> dict[str, Any]:
        """Return the fitted numbers, as JSON can hold them."""
        return {output: asdict(each) for output, each in self.decisions.items()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls({output: DECISIONS[output](**fitted) for output, fitted in config.items()})
