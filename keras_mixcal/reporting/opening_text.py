"""The sentences that a result opens with: how good the model is, and what it can take over."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.sampling_noise import difference_interval
from keras_mixcal.data.predictions.rows import GRADES
from keras_mixcal.errors import advice, count_of
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.robustness_text import TextTable, accuracy_of


def on_use(evaluation: Evaluation) -> list[str]:
    """Return a line on the accuracy, one for each error rate, and one on the weakest class."""
    metrics = evaluation.metrics
    accuracy = metrics["test"]["calibrated_accuracy"]
    low, high = metrics["intervals"]["calibrated_accuracy"]
    lines = [f"Expect an accuracy of {accuracy:.1%} (95% interval: {low:.1%} to {high:.1%})."]
    lines += map(_on_operating_point, metrics["operating_points"])
    if tuple(evaluation.class_names) == GRADES:  # answers that are only graded have no classes
        return lines
    classes = [row for row in evaluation.by_class() if row["rows"]]
    weakest = min(classes, key=lambda row: (row["recall"], -row["rows"]))
    if weakest["recall"] == 1:
        return [*lines, "No class is the weakest, because no row is wrong."]
    found = f"{weakest['recall']:.1%} of its {count_of(weakest['rows'], 'row')}"
    return [*lines, f"The weakest class is {weakest['class']!r}: the model finds {found}."]


def _on_operating_point(point: Mapping[str, Any]) -> str:
    rate = f"At {point['max_error']:.0%} error"
    if point["reason"]:
        return f"{rate}, nothing can be promised: {point['reason']}."
    share, wrong = f"{point['answered']:.1%} of the rows", f"{point['error']:.1%} of those"
    if point["interval"][0] > point["max_error"]:
        return f"{rate}, the promise fails on these rows: {share} are answered, {wrong} wrongly."
    return f"{rate}, {share} can be automated ({wrong} were wrong)."


def segments(metrics: Mapping[str, Any], most: int | None = None) -> TextTable:
    """Return a row for each segment, or for the worst few."""
    rows = []
    for part in metrics["segments"][:most]:
        figures = f"{part['rows']:,}", accuracy_of(part), f"{part['mean_confidence']:.1%}"
        rows.append([part["name"], *figures, f"{part['status']}\n{part['reason']}".strip()])
    if more := len(metrics["segments"]) - len(rows):
        rows.append([f"and {more:,} more"])
    return TextTable([metrics["by"], "rows", "accuracy", "sure", "status"], rows)


def on_pair(entries: Sequence[Entry]) -> list[str]:
    """Say which of two models to ship, and then on what evidence."""
    if (paired := entries[-1].paired) is None:
        return [advice("To learn which to ship, score two on the same rows by `data`.")]
    old, new, fixed, broken, rows = (paired[k] for k in ("old", "new", "fixed", "broken", "rows"))
    choice = f"Keep {old} for now: these rows do not show that either is more accurate."
    if paired["better"]:
        choice = f"Ship {paired['better']}: it is the more accurate, by more than chance explains."
    elif fixed == broken:
        choice = f"Keep {old}: the two tie, with as many rows right."
    elif difference_interval(max(fixed, broken), min(fixed, broken), rows).low > 0:
        choice = advice(
            f"No winner yet: {new if fixed > broken else old} leads, but in too few groups to rule "
            "out luck. If new rows will come from these same groups, pass `group_by='none'`."
        )
    low, high = (f"{100 * end:+.1f}" for end in paired["accuracy_difference"])
    said = [
        f"On the same {rows:,} rows, {new} fixes {fixed:,} and breaks {broken:,}. That changes the "
        f"accuracy by {100 * (fixed - broken) / rows:+.1f} points (95% interval: {low} to {high})."
    ]
    if (worth := paired["effective_rows"]) < 0.9 * rows:
        said.append(f"They come in groups, and so tell as much as {worth:,} independent rows.")
    if left_out := paired["trained_rows_left_out"]:
        said.append(f"Left out for both, since either has seen them: {count_of(left_out, 'row')}.")
    for entry in entries:
        if lacked := rows - len(entry.evaluation.test):
            lack = f"{entry.name} lacks the class of {count_of(lacked, 'row')}"
            said.append(f"{lack}. Those count as its mistakes here, but not in its figures below.")
    return [choice, " ".join(said)]
