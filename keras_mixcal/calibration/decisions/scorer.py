"""The one way from inputs to decisions, for a model and for a calibration alike."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.costs import cost_table
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import Decisions, Rule
from keras_mixcal.calibration.shift.class_shares import weights_for
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs

MOST_RULES = 16


class Scorer:
    """Scores inputs, and decides by a rule that is fitted once for a policy. Threads may share one.

    A subclass says how inputs become outputs, and what is kept of the held-out rows. Neither may
    change, since the rules would go stale.
    """

    class_names: Sequence[str]
    known: KnownData | None

    def __init__(self) -> None:
        self._rules: dict[Hashable, Rule] = {}  # the last one used comes last
        self._fitting = threading.Lock()

    def outputs(self, inputs: Any) -> ModelOutputs:
        """Return the probabilities and the strangeness of some rows."""
        raise NotImplementedError

    def held_out(self, policy: Policy) -> HeldOutScores:
        """Return what a policy's rule is fitted on."""
        raise NotImplementedError

    def rule(self, policy: Policy) -> Rule:
        """Return the rule of a policy that does not estimate class shares. Only a new one warns."""
        key = _key_of(policy, self.class_names)
        with self._fitting:
            rule = self._rules.pop(key, None)
            if rule is None:
                rule = Rule.fit(self.held_out(policy), policy).flagging(self.known)
            self._rules[key] = rule
            if len(self._rules) > MOST_RULES:
                del self._rules[next(iter(self._rules))]
        return rule

    def decide(self, outputs: ModelOutputs, policy: Policy) -> Decisions:
        """Return the answers for some `outputs`. A row of NaN gets the cautious ones."""
        if policy.estimates_shares:  # such a rule holds for these rows alone
            scored = outputs.calibrated[~np.isnan(outputs.calibrated[:, 0])]
            rule = Rule.fit(self.held_out(policy), policy, scored)
        else:
            rule = self.rule(policy)
        decisions = rule.decide(outputs, self.known)
        return replace(decisions, classes=self.names_of(decisions.labels))

    def names_of(self, labels: np.ndarray) -> np.ndarray:
        """Return the class of each id, and None for the id after the last class."""
        return np.array([*self.class_names, None], object)[labels]


def _key_of(policy: Policy, class_names: Sequence[str]) -> Hashable:
    """Tables count by their content, because a caller may change one between two calls."""
    costs = shares = None
    if policy.costs is not None:
        costs = cost_table(policy.costs, class_names).tobytes()
    if policy.class_shares is not None:
        even = np.ones(len(class_names))
        shares = weights_for(policy.class_shares, even, class_names).tobytes()
    return replace(policy, costs=costs, class_shares=shares)
