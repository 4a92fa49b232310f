"""Says in plain words how several entries compare."""

from collections.abc import Sequence

import numpy as np

from keras_mixcal.reporting.entry import Entry

_BEST = {
    "calibrated_ece": "the lowest calibrated ECE",
    "calibrated_nll": "the lowest calibrated NLL",
    "calibrated_accuracy": "the highest accuracy",
    "ece": "the lowest raw ECE",
}


def findings(entries: Sequence[Entry]) -> list[str]:
    """Say which entries are best by each figure as shown, and which are too close to tell."""
    sentences = []
    for key, words in _BEST.items():
        values = {entry.name: entry.evaluation.metrics["test"][key] for entry in entries}
        if None in values.values():
            continue
        ends = {entry.name: entry.evaluation.metrics["intervals"][key] for entry in entries}
        best, *others = sorted(values, key=values.__getitem__, reverse=key.endswith("accuracy"))
        style = ".3f" if key.endswith("nll") else ".2%"
        value = format(values[best], style)
        close = [n for n in others if ends[n][0] <= ends[best][1] and ends[n][1] >= ends[best][0]]
        *tied, last = (name for name in values if format(values[name], style) == value)
        if tied:
            sentence = f"{', '.join(tied)} and {last} tie for {words}, {value}"
            if close := [name for name in close if name not in (*tied, last)]:
                sentence += f", and their intervals overlap that of {' and '.join(close)}"
            sentences.append(f"{sentence}.")
            continue
        if not close:
            rest = "and no other interval overlaps its own"
        elif len(close) == len(others) > 1:
            rest = "but its interval overlaps all the others"
        else:
            rest = f"but its interval overlaps that of {' and '.join(close)}"
        sentences.append(f"{best} has {words}, {value}, {rest}.")
    return sentences


def cautions(entries: Sequence[Entry]) -> list[str]:
    """Return each caution once, with whom it is about, after one on test rows that differ."""
    about: dict[str, list[str]] = {}
    for entry in entries:
        for caution in entry.cautions:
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
