"""A classifier's uncalibrated outputs on labelled rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.groups import group_ids, groups_among
from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.calibration.top_label import Top
from keras_mixcal.errors import InputError

# A zero has no logit. Taken as the smallest float, one such label would decide the temperature.
ZERO_PROBABILITY = 1e-6


@dataclass(frozen=True)
class WeightedRows:
    """The rows that a calibrator is fitted on. `weights` say how many rows each counts as."""

    labels: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        y_true: ArrayLike,
        logits: ArrayLike,
        sample_weight: ArrayLike | None = None,
        class_names: Sequence[str] | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Check the arguments of `fit_calibrator`."""
        scores = inputs.as_logits(logits)
        ids = inputs.labels_for(
            inputs.named_labels(y_true, scores.shape[1], class_names)[0], scores
        )
        weights = inputs.as_weights(sample_weight, len(ids))
        return cls(ids, scores, weights, group_ids(groups, len(ids)))

    def __getitem__(self, rows: np.ndarray | slice) -> "WeightedRows":
        groups = groups_among(self.groups, rows)
        return WeightedRows(self.labels[rows], self.logits[rows], self.weights[rows], groups)


@dataclass(frozen=True)
class Predictions:
    """Checked labels, `(rows,)`, and outputs, `(rows, classes)`. `Predictions.of` makes them.

    Attributes:
        outputs: Logits or probabilities, as they were given.
        row_names: What the user calls each row, such as a file name.
        groups: A number for each row, which rows that resemble each other share. None if all
            rows are independent.
    """

    labels: np.ndarray
    outputs: np.ndarray
    from_logits: bool
    row_names: Sequence[str] | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        y_true: ArrayLike,
        outputs: ArrayLike,
        from_logits: bool = True,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Check labels and outputs, in any form that the measures take."""
        values = inputs.as_logits(outputs) if from_logits else inputs.as_probabilities(outputs)
        labels = inputs.labels_for(y_true, values)
        return cls(labels, values, from_logits, groups=group_ids(groups, len(values)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return int(self.outputs.shape[1])

    @property
    def mistakes(self) -> int:
        """How many rows are classified wrongly."""
        return int(np.sum(self.outputs.argmax(axis=1) != self.labels))

    @property
    def at_zero(self) -> np.ndarray:
        """Whether each row gives its label a probability of exactly 0."""
        rows = self.to_calibrate
        if rows.from_logits:
            return np.zeros(len(rows), bool)
        return of_label(rows.labels, rows.outputs) == 0

    @property
    def scores(self) -> np.ndarray | Top:
        """What the top-label measures take."""
        return self.probs

    @property
    def to_calibrate(self) -> "Predictions":
        """The rows as a calibrator sees them."""
        return self

    def weighted(self, weights: np.ndarray | None = None) -> WeightedRows:
        """Return the rows to fit a calibrator on. Without `weights`, each counts as one."""
        rows = self.to_calibrate
        weights = np.ones(len(rows)) if weights is None else weights
        return WeightedRows(rows.labels, rows.logits, weights, rows.groups)

    def kept_of(self, probs: np.ndarray) -> np.ndarray:
        """Return the columns of a calibrator's probabilities that stand for the `outputs`."""
        return probs[:, -self.outputs.shape[1] :]

    def scores_after(self, calibrated: np.ndarray) -> np.ndarray | Top:
        """Return what `scores` becomes by calibration."""
        return calibrated

    def name_of(self, row: int) -> str:
        """Return what to call a row."""
        return f"row {row}" if self.row_names is None else self.row_names[row]

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """Probabilities, none of them below the `floor` if they were given."""
        return softmax(self.outputs) if self.from_logits else self.outputs.clip(self.floor, 1)

    @property
    def floor(self) -> float:
        """What a given probability of zero counts as: 1e-6, or half the smallest other."""
        smallest = self.outputs.min(where=self.outputs > 0, initial=1)
        return float(min(ZERO_PROBABILITY, smallest / 2) or smallest)

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """Logits, or the logarithms of the probabilities."""
        return self.outputs if self.from_logits else np.log(self.probs, dtype=np.float64)


@dataclass(frozen=True)
class TopPredictions(Predictions):
    """Rows of which only the `predicted` class and its confidence are known.

    `outputs` holds that confidence, `(rows, 1)`. There are no `probs` or `logits`.
    """

    predicted: np.ndarray = field(kw_only=True)
    classes: int = field(kw_only=True)

    @property
    def num_classes(self) -> int:
        return self.classes

    @property
    def mistakes(self) -> int:
        return int(np.sum(self.predicted != self.labels))

    @property
    def probs(self) -> np.ndarray:
        raise InputError("These rows have only the confidence of the predicted class.")

    @property
    def scores(self) -> np.ndarray | Top:
        return Top(self.predicted, self.outputs[:, 0])

    def scores_after(self, calibrated: np.ndarray) -> np.ndarray | Top:
        return Top(self.predicted, calibrated[:, -1])

    @functools.cached_property
    def to_calibrate(self) -> Predictions:
        """The rows as two classes, of which class 1 means that the prediction is right."""
        return Predictions.of(self.predicted == self.labels, self.outputs, False, self.groups)
