"""A classifier's uncalibrated outputs on labelled rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.measures import softmax

# A zero has no logit. Taken as the smallest float, one such label would decide the temperature.
ZERO_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Predictions:
    """Checked labels, `(rows,)`, and outputs, `(rows, classes)`. `Predictions.of` makes them.

    Attributes:
        outputs: Logits or probabilities, as they were given.
        row_names: What the user calls each row, such as a file name.
    """

    labels: np.ndarray
    outputs: np.ndarray
    from_logits: bool
    row_names: Sequence[str] | None = None

    @classmethod
    def of(cls, y_true: ArrayLike, outputs: ArrayLike, from_logits: bool = True) -> Self:
        """Check labels and outputs, in any form that the measures take."""
        values = inputs.as_logits(outputs) if from_logits else inputs.as_probabilities(outputs)
        return cls(inputs.labels_for(y_true, values), values, from_logits)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return int(self.outputs.shape[1])

    @property
    def mistakes(self) -> int:
        """How many rows are classified wrongly."""
        return int(np.sum(self.outputs.argmax(axis=1) != self.labels))

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """Probabilities. A given zero counts as 1e-6, or half the smallest other value if less."""
        if self.from_logits:
            return softmax(self.outputs)
        smallest = self.outputs.min(where=self.outputs > 0, initial=1)
        return np.maximum(self.outputs, min(ZERO_PROBABILITY, smallest / 2) or smallest)

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """Logits, or the logarithms of the probabilities."""
        return self.outputs if self.from_logits else np.log(self.probs, dtype=np.float64)
