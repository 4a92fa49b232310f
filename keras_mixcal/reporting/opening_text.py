"""The sentences that a result opens with: how good the model is, and what it can take over."""

from collections.abc import Mapping
from typing import Any

from keras_mixcal.calibration import Evaluation
from keras_mixcal.data.predictions.rows import GRADES
from keras_mixcal.errors import count_of


def on_accuracy(evaluation: Evaluation) -> str:
    """Say how often the calibrated model is right."""
    accuracy = evaluation.metrics["test"]["calibrated_accuracy"]
    low, high = evaluation.metrics["intervals"]["calibrated_accuracy"]
    return f"Expect an accuracy of {accuracy:.1%} (95% interval: {low:.1%} to {high:.1%})."


def on_use(evaluation: Evaluation) -> list[str]:
    """Return a line for each error rate, and one on the class that is found least often."""
    lines = list(map(_on_operating_point, evaluation.metrics["operating_points"]))
    if not has_classes(evaluation):
        return lines
    classes = [row for row in evaluation.by_class() if row["rows"]]
    weakest = min(classes, key=lambda row: (row["recall"], -row["rows"]))
    if weakest["recall"] == 1:
        return [*lines, "No class is the weakest, because no row is wrong."]
    found = f"{weakest['recall']:.1%} of its {count_of(weakest['rows'], 'row')}"
    return [*lines, f"The weakest class is {weakest['class']!r}: the model finds {found}."]


def has_classes(evaluation: Evaluation) -> bool:
    """Whether the rows have classes, which answers that are only graded do not."""
    return tuple(evaluation.class_names) != GRADES


def _on_operating_point(point: Mapping[str, Any]) -> str:
    rate = f"At {point['max_error']:.0%} error"
    if point["reason"]:
        return f"{rate}, nothing can be promised: {point['reason']}."
    share = f"{point['answered']:.1%} of the rows"
    if point["interval"][0] > point["max_error"]:
        return (
            f"{rate}, the promise fails on these rows: the model answers {share}, and is wrong in "
            f"{point['error']:.1%} of those."
        )
    return f"{rate}, {share} can be automated ({point['error']:.1%} of those were wrong)."
