"""The settings with which `predict`, `export` and `evaluate` are asked for decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.data import load_class_shares, load_costs
from keras_mixcal.data.kinds.base import is_path


@dataclass(frozen=True, kw_only=True)
class DecisionSettings:
    """The settings of `CalibratedClassifier.decide`. `costs` and `class_shares` may be files."""

    coverage: float | None = None
    per_class: bool = False
    non_empty: bool = False
    max_error: float | None = None
    assurance: float | None = None
    min_confidence: float | None = None
    costs: Any = None
    unknown_rate: float | None = None
    class_shares: Any = None

    def policy(self, class_names: Sequence[str]) -> Policy:
        """Return what is asked of a model of these classes."""
        return Policy(**self.decisions(class_names))

    def decisions(self, class_names: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `decide`."""
        asked = {field.name: getattr(self, field.name) for field in fields(Policy)}
        if is_path(self.costs):
            asked["costs"] = load_costs(self.costs, class_names)
        if is_path(self.class_shares) and self.class_shares != "auto":
            asked["class_shares"] = load_class_shares(self.class_shares, class_names)
        return asked
