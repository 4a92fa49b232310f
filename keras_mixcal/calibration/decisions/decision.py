"""What every kind of decision is fitted on, and what it answers."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from keras_mixcal.errors import InputError


@dataclass(frozen=True)
class HeldOutScores:
    """What is kept of the held-out rows. An older model may lack either part.

    Attributes:
        label_probs: The uncalibrated probability that each row gave its label.
        answers: Each row's calibrated confidence, and whether it was right.
    """

    label_probs: np.ndarray | None = None
    answers: tuple[np.ndarray, np.ndarray] | None = None

    def needed(self, part: str) -> Any:
        """Return one of the attributes, or raise if it was not kept."""
        if (kept := getattr(self, part)) is None:
            raise InputError(
                "Sets and abstention need held-out rows, and the model keeps none. Take a run's "
                "model, or one from `mixcal.calibrate`."
            )
        return kept


@dataclass(frozen=True)
class Decision:
    """One fitted way to act on probabilities. Its fields are plain numbers, so it can be saved.

    Attributes:
        output: What a record of `predict` calls its answer.
    """

    output: ClassVar[str]

    @classmethod
    def fit(cls, rows: HeldOutScores, asked: Any) -> Self:
        """Return the one that keeps to what was `asked` on rows like these."""
        raise NotImplementedError

    def __call__(self, raw: np.ndarray, calibrated: np.ndarray) -> np.ndarray:
        """Return an answer for each row of probabilities, or for each of its classes."""
        raise NotImplementedError
