"""Matches labels that were typed as text to the classes that a table's columns name."""

import contextlib
import unicodedata

import numpy as np

from keras_mixcal.data.csv_table import as_number
from keras_mixcal.errors import InputError

_TRUTH = {"false": "0", "true": "1", "no": "0", "yes": "1"}


def match_labels(
    labels: list[str], column_classes: list[str], lines: list[int]
) -> tuple[np.ndarray, list[str]]:
    """Return the class id of each label, and the class names.

    A label is a class's name in any letter case. Where no name is a number, it may also be the
    position of the class's column, from 0. A single column is class 1 of two.
    """
    names = column_classes if len(column_classes) > 1 else _two_classes(labels, column_classes[0])
    keys = list(map(_key, names))
    ids = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
    if not any(key.isdecimal() for key in keys):
        ids = {str(index): index for index in range(len(names))} | ids
    if len(names) == 2:
        ids = {word: ids[number] for word, number in _TRUTH.items() if number in ids} | ids
    found = {
        label: names.index(label) if label in names else ids.get(_key(label), -1)
        for label in set(labels)
    }
    matched = np.array([found[label] for label in labels], np.int64)
    if (matched < 0).any():
        row = int(np.argmax(matched < 0))
        has = (
            f"the label {labels[row][:50]!r}, which is no column's class"
            if labels[row]
            else "no label"
        )
        shown = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        raise InputError(
            f"Line {lines[row]} has {has}. The {len(names)} classes are {shown}. Correct the "
            "label, or add the missing column."
        )
    return matched, names


def _two_classes(labels: list[str], named: str) -> list[str]:
    """A single column is for the class that it names, if that is a label, or else for class 1."""
    spelled = {_key(label): label for label in reversed(labels) if label}
    if _key(named) not in spelled:
        return ["1", "0"] if _key(named) == "0" else ["0", "1"]
    other = next(
        (label for label in labels if label and _key(label) != _key(named)), f"not {named}"
    )
    return [_key(other) if _key(other).isdecimal() else other, named]


def _key(text: str) -> str:
    """Spell alike what differs only in case, spacing, or how a whole number is written."""
    with contextlib.suppress(ValueError):
        if (number := as_number(text)).is_integer():
            return str(int(number))
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
