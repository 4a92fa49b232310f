"""What a file of anybody's logits or probabilities holds, and the words it may use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.errors import InputError

# Scoring holds several float64 copies, and draws the rows some hundred times.
MAX_FILE_BYTES = 2**30
MAX_ROWS = 5_000_000
TOO_LARGE = "A random sample of the rows calibrates as well."

# In order of preference, where a file has several that agree.
LABEL_WORDS = (
    *("label", "labels", "y", "y_true", "true_label", "target", "targets", "true_class", "truth"),
    *("ground_truth", "actual", "class", "true_labels", "label_id", "label_ids", "y_test", "true"),
    *("actual_label", "actual_class", "groundtruth", "gt", "gold", "gold_label", "obs", "observed"),
)
# Whether the model's answer was right, where a file has no classes.
GRADE_WORDS = ("correct", "is_correct", "was_correct", "correctness", "right", "is_right", "hit")
GRADES = ("correct", "incorrect")  # the classes of such a file
PREDICTED_WORDS = (
    *("predicted", "predicted_label", "predicted_class", "pred_label", "pred_class", "predict"),
    *("prediction_label", "predicted_labels", "pred_labels", "scored_labels", "label_pred"),
    *("y_pred", "y_hat", "yhat", "prediction", "predictions", "pred", "preds", "response"),
)
LOGIT_WORDS = ("logits", "logit")
PROBABILITY_WORDS = ("probabilities", "probability", "probas", "proba", "probs", "prob")
CONFIDENCE_WORDS = ("confidences", "confidence", "conf")
SCORE_WORDS = ("scores", "score", "outputs", "output", "risk")  # logits or probabilities
PART_WORDS = {
    **dict.fromkeys(("val", "valid", "validation", "dev", "cal", "calib", "calibration"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SHOWN = 30


@dataclass(frozen=True)
class PredictionFile:
    """The rows to score, those to fit a calibrator on if there are others, and the class names.

    Attributes:
        reading: How the file was read, by topic.
        doubts: Signs that it was meant otherwise.
        class_order: The class of each output as the labels spell it, which `class_order` can set.
        by_position: Whether only their order tied the outputs' headings to the labels.
        headings: The class that each output's heading names, as it is written there.
    """

    test: Predictions
    validation: Predictions | None
    class_names: Sequence[str]
    reading: Mapping[str, str] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    class_order: Sequence[str] = ()
    by_position: bool = False
    headings: Sequence[str] = ()


def listed(names: Iterable[str], separator: str = ", ") -> str:
    """Join the first thirty names, and count the others."""
    every = list(names)
    more = [f"… and {len(every) - _SHOWN:,} more"] if every[_SHOWN:] else []
    return separator.join([*every[:_SHOWN], *more])


def require_few_rows(rows: int, path: Path) -> None:
    """Raise if a file has more rows than the limit."""
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. {TOO_LARGE}")
