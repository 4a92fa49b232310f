"""What a file of anybody's logits or probabilities holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keras_mixcal.calibration.predictions import Predictions

GRADES = ("correct", "incorrect")  # the classes of a file that says only whether answers are right


@dataclass(frozen=True)
class PredictionFile:
    """The rows to score, those to fit a calibrator on if there are others, and the class names.

    Attributes:
        reading: How the file was read, by topic.
        doubts: Signs that it was meant otherwise.
        class_order: The class of each output as the labels spell it, which `class_order` can set.
        headings: The class that each output's heading names, as it is written there.
    """

    test: Predictions
    validation: Predictions | None
    class_names: Sequence[str]
    reading: Mapping[str, str] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    class_order: Sequence[str] = ()
    headings: Sequence[str] = ()

    @property
    def parts(self) -> list[Predictions]:
        """The validation rows, if there are any, and the test rows."""
        return [self.test] if self.validation is None else [self.validation, self.test]
