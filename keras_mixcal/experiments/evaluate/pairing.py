"""Brings an old and a new model to the same rows, and finds what the new one fixes and breaks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.groups import design_effect
from keras_mixcal.calibration.sampling_noise import difference_interval
from keras_mixcal.data.predictions.rows import GRADES
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest
from keras_mixcal.reporting import Entry, tables

Keys = Sequence[np.ndarray]  # for each model, the name and class of each row that it scores
_EXAMPLES = 12


def on_shared_rows(both: Sequence[ModelUnderTest]) -> Keys:
    """Leave each model the rows that neither was trained on, and that have one of its classes."""
    # One reading may skip the training part, so places count from the end.
    names: list[Any] = [np.array(t.data.test.places) - t.data.rows_read for t in both]
    if all(tested.data.test.names is not None for tested in both):
        names = [tested.data.test.names for tested in both]
    keys = [_keys(n, t.data.test.labels, t.all_classes) for n, t in zip(names, both, strict=True)]
    # A run's files of labels may have corrected a few rows, which then count for neither.
    shared = np.intersect1d(keys[0], keys[1])
    if len(shared) < max(2, 0.8 * len(set(names[0]) & set(names[1]))):
        raise InputError(
            f"Only {len(shared):,} rows of {both[0].source} are new to both models, and have the "
            "same class for both. Pass `data` with other rows, that names their classes."
        )
    return [k[tested.keep(np.isin(k, shared))] for tested, k in zip(both, keys, strict=True)]


def stored_keys(targets: Sequence[Path], entries: Sequence[Entry]) -> Keys | None:
    """Match two folders' rows where they had the same data, or files with the same ids."""
    proofs, keys = set(), []
    for config, entry in zip(map(store.config.read, targets), entries, strict=True):
        test, classes = entry.evaluation.test, entry.evaluation.class_names
        classes = ("", "") if tuple(classes) == GRADES else classes  # a grade belongs to one model
        keys.append(_keys(map(test.name_of, range(len(test))), test.labels, classes))
        if not ("recipe" in config or "reading" in config) or len(set(keys[-1])) < len(test):
            return None
        proofs.add("ids" if "Row names" in config.get("reading", ()) else config["data"]["sha256"])
    return keys if len(proofs) == 1 and set(keys[0]) == set(keys[1]) else None


def _keys(names: Any, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    return np.array([f"{n} {classes[k].casefold()}" for n, k in zip(names, labels, strict=True)])


def paired(entries: Sequence[Entry], keys: Keys, both: Sequence[ModelUnderTest]) -> Entry:
    """Return the new entry with the comparison. A model is wrong where it lacks the row's class."""
    is_right = [e.evaluation.tops[1].predicted == e.evaluation.test.labels for e in entries]
    old, new = (entry.name for entry in entries)
    figures: dict[str, Any] = {"old": old, "new": new}
    effects, examples = [], {}
    for change, own, other in (("fixed", 1, 0), ("broken", 0, 1)):
        test, loser = entries[own].evaluation.test, entries[other].evaluation
        lead = is_right[own] - np.isin(keys[own], keys[other][is_right[other]]).astype(float)
        # Each model finds its own groups, and the more cautious count holds.
        effects.append(design_effect(lead, test.groups))
        figures[change] = int(np.sum(lead > 0))
        lost = np.flatnonzero(np.isin(keys[other], keys[own][lead > 0]))
        shown = lost[np.argsort(-loser.tops[1].confidence[lost], kind="stable")[:_EXAMPLES]]
        previews = both[other].previews(shown) if both else None
        examples[change] = list(tables.mistakes(loser, shown, previews))
    rows = figures["rows"] = len(set(keys[0]) | set(keys[1]))
    low, high = difference_interval(figures["fixed"], figures["broken"], rows, max(effects))
    figures |= {
        "effective_rows": round(rows / max(effects)),
        "trained_rows_left_out": max((tested.offered for tested in both), default=rows) - rows,
        "accuracy_difference": [low, high],
        "better": new if low > 0 else old if high < 0 else None,
    }
    return replace(entries[1], paired=figures, changed_rows=examples)
