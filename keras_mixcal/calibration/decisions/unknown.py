"""Flags inputs that are unlike the known data."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy
from keras_mixcal.calibration.shift.known_data import HOW_TO_ADD, ROUNDING, KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError, warn

NO_DESCRIPTION = f"The model has no description of its known data. {HOW_TO_ADD}"
_NEVER = 1e30  # but for an input that is not finite, whose strangeness is `HUGE`


@dataclass(frozen=True)
class Unknown(Decision):
    """Flags the rows of a higher strangeness, whose familiarity is at most the rate."""

    highest_strangeness: float
    output = "unknown"
    field = "unknown"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        if policy.unknown_rate is None:
            return None
        if rows.known is None:
            raise InputError(NO_DESCRIPTION)
        if sentence := too_few_for(rows.known, policy.unknown_rate):
            warn(sentence)
        return cls.at(rows.known, policy.unknown_rate)

    @classmethod
    def at(cls, known: KnownData, rate: float) -> Self:
        """Return the decision that flags this share of ordinary inputs, at most."""
        passed = int(rate * (len(known.strangeness) + 1) + 1e-9)
        highest = float(np.sort(known.strangeness)[-passed]) + ROUNDING if passed else _NEVER
        return cls(min(highest, _NEVER))

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        # NaN must be unknown. Converters turn "not less" into "greater or equal", which passes it.
        is_familiar = ops.less(rows.strangeness, self.highest_strangeness)
        return ops.less(ops.where(is_familiar, 1.0, 0.0), 0.5)


def too_few_for(known: KnownData, rate: float) -> str:
    """Say so if the held-out rows are too few to flag anything at a rate."""
    rows = len(known.strangeness)
    if rate * (rows + 1) + 1e-9 >= 1:
        return ""
    return (
        f"With {rows} held-out rows, no input can be flagged as unknown at a rate of {rate:g}. The "
        f"lowest that works is `unknown_rate={math.ceil(1000 / (rows + 1)) / 1000:g}`."
    )
