"""Says in plain words how several entries compare."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.tables import MEASURES

_BEST = {
    "calibrated_ece": "the lowest calibrated ECE",
    "calibrated_nll": "the lowest calibrated NLL",
    "calibrated_accuracy": "the highest accuracy",
    "ece": "the lowest raw ECE",
}


def findings(entries: Sequence[Entry]) -> list[str]:
    """Say which entries are best by each figure as shown, and which are too close to tell."""
    runs = {entry.name: entry.evaluation.metrics for entry in entries}
    known = [key for key in _BEST if all(run["test"][key] is not None for run in runs.values())]
    return [_best_by(key, runs) for key in known]


def _best_by(key: str, runs: Mapping[str, Mapping[str, Any]]) -> str:
    values = {name: run["test"][key] for name, run in runs.items()}
    ends = {name: run["intervals"][key] for name, run in runs.items()}
    best, *others = sorted(values, key=values.__getitem__, reverse=key.endswith("accuracy"))
    show = MEASURES[key.removeprefix("calibrated_")].show
    words = f"{_BEST[key]}, {show(values[best])}"
    leaders = [name for name in values if show(values[name]) == show(values[best])]
    low, high = ends[best]
    close = [n for n in others if n not in leaders and ends[n][0] <= high and ends[n][1] >= low]
    if len(leaders) > 1:
        rest = f", and their intervals overlap that of {' and '.join(close)}" if close else ""
        return f"{', '.join(leaders[:-1])} and {leaders[-1]} tie for {words}{rest}."
    if not close:
        return f"{best} has {words}, and no other interval overlaps its own."
    if len(close) == len(others) > 1:
        return f"{best} has {words}, but its interval overlaps all the others."
    return f"{best} has {words}, but its interval overlaps that of {' and '.join(close)}."


def cautions(entries: Sequence[Entry]) -> list[str]:
    """Return each caution once, with whom it is about, after one on test rows that differ."""
    about: dict[str, list[str]] = {}
    for entry in entries:
        for caution in (*entry.evaluation.verdict.cautions, *entry.remarks):
            about.setdefault(caution, []).append(entry.name)
    sentences = [f"{', '.join(names)}: {caution}" for caution, names in about.items()]
    first, *others = (entry.evaluation.test.labels for entry in entries)
    if all(np.array_equal(first, labels) for labels in others):
        return sentences
    differ = "The test rows differ between these models, so their figures may not be comparable."
    return [differ, *sentences]


def recall_by_class(entries: Sequence[Entry]) -> list[tuple[str, list[float | None]]]:
    """Return each class's name with each entry's recall, or nothing if their classes differ."""
    if len({tuple(entry.evaluation.class_names) for entry in entries}) > 1:
        return []
    by_class = zip(*(entry.evaluation.by_class() for entry in entries), strict=True)
    return [(rows[0]["class"], [row["recall"] for row in rows]) for rows in by_class]
