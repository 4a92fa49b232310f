"""The settings with which `predict`, `export` and `evaluate` are asked for decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.data import load_class_shares, load_costs


@dataclass(frozen=True, kw_only=True)
class DecisionSettings:
    """As in `CalibratedClassifier.decide`, but `costs` is a file.

    A subclass adds `coverage` and `max_error`, which have their places among its arguments, and
    perhaps `unknown_rate` and `class_shares`, which is a file or `"auto"`.
    """

    per_class: bool = False
    non_empty: bool = False
    assurance: float | None = None
    min_confidence: float | None = None
    costs: Path | None = None

    def policy(self, class_names: Sequence[str]) -> Policy:
        """Return what is asked of a model of these classes."""
        return Policy(**self.decisions(class_names))

    def decisions(self, class_names: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `decide`."""
        asked = {each.name: getattr(self, each.name, None) for each in fields(Policy)}
        if (shares := asked["class_shares"]) not in (None, "auto"):
            asked["class_shares"] = load_class_shares(shares, class_names)
        return asked | {"costs": self.costs and load_costs(self.costs, class_names)}
