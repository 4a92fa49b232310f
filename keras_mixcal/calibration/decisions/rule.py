"""The table of decisions, and the rule that applies those that a user asks for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.abstention import Abstention
from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores
from keras_mixcal.calibration.decisions.sets import Sets

# By the setting that asks for each.
DECISIONS: dict[str, type[Decision]] = {"coverage": Sets, "max_error": Abstention}


@dataclass(frozen=True)
class Rule:
    """Fitted decisions, by the setting that asked for each."""

    decisions: Mapping[str, Decision]

    @classmethod
    def fit(cls, rows: HeldOutScores, **asked: Any) -> Self:
        """Fit a decision for each setting that is not None."""
        return cls({k: DECISIONS[k].fit(rows, v) for k, v in asked.items() if v is not None})

    def __call__(self, raw: np.ndarray, calibrated: np.ndarray) -> dict[str, np.ndarray]:
        """Return each decision's answers, by its `output`."""
        return {each.output: each(raw, calibrated) for each in self.decisions.values()}

    def get_config(self) -> dict[str, Any]:
        """Return the fitted numbers."""
        return {key: asdict(each) for key, each in self.decisions.items()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls({key: DECISIONS[key](**fitted) for key, fitted in config.items()})
