"""What a reader finds in a CSV or `.npz` file of scores, and what that turns out to mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data.predictions.text_labels import Classes
from keras_mixcal.errors import InputError, listed

GRADES = ("correct", "incorrect")  # the classes of a file that says only whether answers are right


@dataclass(frozen=True)
class Stated:
    """The arguments of `load_predictions`. A stored file has no limits, and no doubtful order."""

    path: Path
    from_logits: bool | None = None
    order: Sequence[str] | None = None
    group_by: str = "auto"
    label_column: str | None = None
    is_stored: bool = False
    by: str | None = None


@dataclass
class Rows:
    """What a reader has found so far. New scores have nothing from `labels` on.

    Attributes:
        outputs: Finite numbers, `(rows, columns)`, which messages call by their `headings`.
        names: The class that each heading names; "" for a lone `prob`.
        kind: What `source` calls the outputs: "logits", "probs", "confidence", or "".
        place: Says where a row is, as `label_place` does for its label.
        predicted: The class that the model named in each row, under `predicted_heading`.
        groups: The name of each row's group, or "". `segments` has its cell under `by`.
        reading: As in `PredictionFile`, like `doubts`.
        classes: The classes, where the file itself ties them to the labels.
    """

    stated: Stated
    outputs: np.ndarray
    headings: Sequence[str]
    names: Sequence[str]
    kind: str
    place: Callable[[int], str]
    source: str = "their headings"
    predicted: Sequence[str] = ()
    predicted_heading: str = ""
    groups: np.ndarray | None = None
    segments: np.ndarray | None = None
    row_names: Sequence[str] = ()
    labels: Sequence[str] = ()
    label_place: Callable[[int], str] | None = None
    is_validation: np.ndarray | bool = False
    reading: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    classes: Classes | None = None

    @property
    def is_lone(self) -> bool:
        """Whether a row has only one output."""
        return bool(self.outputs.shape[1] == 1)

    def blame(self, label: str) -> str:
        """Say where the file first has a true or predicted class."""
        if label in self.labels:
            place = self.label_place or self.place
            return f"{place(self.labels.index(label))} has the label {label[:50]!r}"
        where = self.place(self.predicted.index(label))
        return f"{where} has {label[:50]!r} under {self.predicted_heading}"

    def probabilities(self) -> np.ndarray:
        """Return the outputs as checked probabilities, with a column for each class."""
        probs = np.hstack([1 - self.outputs, self.outputs]) if self.is_lone else self.outputs
        if fault := inputs.find_non_distribution(probs, probs.min()):
            row, cause = fault
            if self.is_lone:
                cause = f"holds {self.outputs[row, 0]:.6g}"
            raise InputError(
                f"{self.place(row)} {cause}, but probabilities lie in [0, 1] and sum to 1. Check "
                f"that the outputs ({listed(self.headings)}) are one model's, with one for each "
                "class. If they are logits, pass `from_logits=True`."
            )
        return probs.clip(0, 1)


@dataclass(frozen=True)
class PredictionFile:
    """The rows to score, those to fit a calibrator on if there are others, and the class names.

    Attributes:
        reading: How the file was read, by topic.
        doubts: Signs that it was meant otherwise.
        class_order: The class of each output as the labels spell it, which `class_order` can set.
        headings: The class that each output's heading names, as it is written there.
        segments: The cell of each test row in the column `by`.
    """

    test: Predictions
    validation: Predictions | None
    class_names: Sequence[str]
    reading: Mapping[str, str] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    class_order: Sequence[str] = ()
    headings: Sequence[str] = ()
    segments: np.ndarray | None = None

    @property
    def parts(self) -> list[Predictions]:
        """The validation rows, if there are any, and the test rows."""
        return [self.test] if self.validation is None else [self.validation, self.test]
