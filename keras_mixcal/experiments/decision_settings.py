"""The settings with which `predict`, `export` and `evaluate` are asked for decisions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.data import load_class_shares, load_costs


@dataclass(frozen=True, kw_only=True)
class DecisionSettings:
    """As in `CalibratedClassifier.decide`, but `costs` may be a file.

    A subclass adds `coverage` and `max_error`, which have their places among its arguments, and
    perhaps `unknown_rate` and `class_shares`, which may be a file too.
    """

    per_class: bool = False
    non_empty: bool = False
    assurance: float | None = None
    min_confidence: float | None = None
    costs: Any = None

    def policy(self, class_names: Sequence[str]) -> Policy:
        """Return what is asked of a model of these classes."""
        return Policy(**self.decisions(class_names))

    def decisions(self, class_names: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `decide`."""
        asked = {field.name: getattr(self, field.name, None) for field in fields(Policy)}
        if isinstance(self.costs, str | os.PathLike):
            asked["costs"] = load_costs(self.costs, class_names)
        shares = asked["class_shares"]
        if isinstance(shares, str | os.PathLike) and shares != "auto":
            asked["class_shares"] = load_class_shares(shares, class_names)
        return asked
