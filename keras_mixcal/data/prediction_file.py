"""What a file of anybody's logits or probabilities holds, and the words it may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.errors import InputError

# Scoring holds several float64 copies, and draws the rows some hundred times.
MAX_FILE_BYTES = 2**30
MAX_ROWS = 5_000_000
TOO_LARGE = "A random sample of the rows calibrates as well."

LABEL_WORDS = ("label", "labels", "y", "y_true", "true_label", "target", "targets", "true_class")
LOGIT_WORDS = ("logits", "logit")
PROBABILITY_WORDS = ("probabilities", "probability", "probas", "proba", "probs", "prob")
PART_WORDS = {
    **dict.fromkeys(("val", "valid", "validation", "dev", "cal", "calibration"), "val"),
    "test": "test",
}


@dataclass(frozen=True)
class PredictionFile:
    """The rows to score, those to fit a calibrator on if there are others, and the class names."""

    test: Predictions
    validation: Predictions | None
    class_names: Sequence[str]


def require_few_rows(rows: int, path: Path) -> None:
    """Raise if a file has more rows than the limit."""
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. {TOO_LARGE}")
