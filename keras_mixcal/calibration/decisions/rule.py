"""The table of decisions, and the rule that applies those that a user asks for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.abstention import Abstention
from keras_mixcal.calibration.decisions.costs import LeastCost
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy
from keras_mixcal.calibration.decisions.sets import Sets
from keras_mixcal.calibration.decisions.unknown import Unknown
from keras_mixcal.calibration.shift.class_shares import adapted, estimated_shares, weights_for
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE, KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError

FEWEST_TO_ESTIMATE = 20
# In the order of an export's outputs.
DECISIONS: dict[str, type[Decision]] = {
    kind.output: kind for kind in (Sets, Abstention, LeastCost, Unknown)
}


@dataclass(frozen=True, eq=False)
class Decisions:
    """What `decide` and `Run.predict` return. What was not asked for is None.

    Attributes:
        probabilities: The calibrated ones, `(rows, classes)`.
        labels: The id of each row's likeliest class or, with `costs`, of its cheapest.
        sets: Whether each class is in each row's set.
        abstain: Whether each row should go unanswered.
        unknown: Whether it is unlike the known data, for a model that has a description of that.
        familiarity: The share of known inputs that are as strange as it, or more.
        classes: The name of each of the `labels`.
        ids: From `Run.predict`, each row's path, or its name in its file, or its number.
        errors: Why an input cannot be read, by its row. Such a row has NaN for probabilities, None
            for a class, the id after the last class, and the cautious answers.
        top: With `top_k`, the names of each row's likeliest classes, `(rows, top_k)`.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    sets: np.ndarray | None = None
    abstain: np.ndarray | None = None
    unknown: np.ndarray | None = None
    familiarity: np.ndarray | None = None
    classes: Any = None
    ids: Any = None
    errors: Mapping[int, str] = field(default_factory=dict)
    top: np.ndarray | None = None


@dataclass(frozen=True)
class Rule:
    """Fitted decisions, by their `output`, and the `class_weights` for other class shares."""

    decisions: Mapping[str, Decision]
    class_weights: list[float] | None = None

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy, new: np.ndarray | None = None) -> Self:
        """Fit what the policy asks for. `new` probabilities serve to estimate class shares."""
        weights = None
        if policy.class_shares is not None:
            weights = _weights(rows, policy.class_shares, new)
            rows = _under_shares(rows, weights, with_answers=policy.max_error is not None)
        fitted = {output: kind.fit(rows, policy) for output, kind in DECISIONS.items()}
        return cls({output: decision for output, decision in fitted.items() if decision}, weights)

    def flagging(self, known: KnownData | None) -> Self:
        """Return a rule that flags unknown inputs, at the usual rate unless it has another."""
        if known is None or Unknown.output in self.decisions:
            return self
        return replace(
            self, decisions={**self.decisions, Unknown.output: Unknown.at(known, UNKNOWN_RATE)}
        )

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> dict[str, Any]:
        """Return the `probabilities`, and then each decision's answers, by its `output`."""
        if self.class_weights is not None:
            rows = replace(rows, calibrated=adapted(rows.calibrated, self.class_weights, ops))
        answers = {output: decision(rows, ops) for output, decision in self.decisions.items()}
        return {"probabilities": rows.calibrated, **answers}

    def decide(self, rows: ModelOutputs, known: KnownData | None = None) -> Decisions:
        """Return the answers for rows in memory, and their familiarity if something is `known`."""
        answers = self.flagging(known)(rows)
        probs = answers.pop("probabilities")
        fields: dict[str, Any] = {
            "labels": np.where(np.isnan(probs[:, 0]), probs.shape[1], probs.argmax(axis=1))
        }
        fields |= {DECISIONS[output].field: answer for output, answer in answers.items()}
        if known is not None:
            fields["familiarity"] = known.familiarity(rows.strangeness)
        return Decisions(probs, **fields)

    def get_config(self) -> dict[str, Any]:
        """Return the fitted numbers, as JSON can hold them."""
        config: dict[str, Any] = {key: asdict(decision) for key, decision in self.decisions.items()}
        if self.class_weights:
            config["class_weights"] = self.class_weights
        return config


def _counted_shares(rows: HeldOutScores) -> np.ndarray:
    labels = rows.needed("labels")
    return np.bincount(labels, minlength=len(rows.class_names)) / len(labels)


def _fitted_shares(rows: HeldOutScores) -> np.ndarray:
    return _counted_shares(rows) if rows.fitted_shares is None else rows.fitted_shares


def _under_shares(rows: HeldOutScores, weights: list[float], with_answers: bool) -> HeldOutScores:
    """Return the rows weighed to the new shares, and answered by the adapted probabilities."""
    counted = _counted_shares(rows)
    by_class = _fitted_shares(rows) * weights / np.where(counted > 0, counted, 1)
    rows = replace(rows, class_weights=by_class)
    if not with_answers:
        return rows
    probs = adapted(rows.needed("likeliest").dense(len(weights)), weights)
    answers = probs.max(axis=1).astype(float), probs.argmax(axis=1) == rows.labels
    return replace(rows, answers=answers, unseen_answers=answers)


def _weights(rows: HeldOutScores, shares: Any, new: np.ndarray | None) -> list[float]:
    before = _fitted_shares(rows)
    if isinstance(shares, str):
        if shares != "auto" or new is None:
            raise InputError(
                "`class_shares` must be a share for each class here. Only with inputs to estimate "
                "them from, and so not in an export, may it be 'auto'."
            )
        if len(new) < FEWEST_TO_ESTIMATE:
            raise InputError(
                f"It takes {FEWEST_TO_ESTIMATE} rows to estimate class shares, and there are "
                f"{len(new)}. Pass more, or the shares themselves."
            )
        # The description's mean is over rows that count alike.
        known = rows.known if rows.fitted_shares is None else None
        shares = estimated_shares(new, known.mean_probabilities if known else before, before)
    return weights_for(shares, before, rows.class_names).tolist()
