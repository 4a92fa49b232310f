"""Reads labels from a table that has a column of ones and zeros for each class."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data.csv_table import TRUTH, as_number, heading_key, is_number
from keras_mixcal.data.part_names import part_named
from keras_mixcal.errors import InputError, some_of

_PREFIX = re.compile(r"(label|class|category|target|true|y|is)[_ .:=](?=.)", re.IGNORECASE)


def marks_a_class(heading: str, cells: Sequence[str]) -> bool:
    """Whether a column has only truth values, and is no mark of a part such as `is_valid`."""
    values = set(map(_truth, set(cells)))
    is_part = re.match(r"(is|in|for)_?[a-z]", heading_key(heading)) and part_named(heading)
    return bool(heading) and not is_part and None not in values and True in values


def is_one_hot(columns: Sequence[Sequence[str]]) -> bool:
    """Whether each row is true in exactly one of these columns of truth values."""
    return bool((_marks(columns).sum(axis=0) == 1).all())


def labels_of(
    header: Sequence[str],
    columns: Mapping[int, Sequence[str]],
    lines: Sequence[int],
    source: object,
) -> list[str]:
    """Return the heading under which each row is true, without a prefix such as `label_`."""
    names, marks = [header[at] for at in columns], _marks(list(columns.values()))
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two columns for one class. Keep one.")
    for row in np.flatnonzero(marks.sum(axis=0) != 1).tolist():
        own = [repr(names[at]) for at in np.flatnonzero(marks[:, row])]
        raise InputError(
            f"Line {lines[row]} of {source} is true under {' and '.join(own[:3]) or 'none'} of the "
            f"columns {some_of(map(repr, names), 12)}, but a row has one class. Correct the row, "
            "remove the columns that are no class, or name the labels' column by `label_column`."
        )
    if all(map(_PREFIX.match, names)):
        names = [_PREFIX.sub("", name, count=1) for name in names]
    return [names[at] for at in marks.argmax(axis=0)]


def _marks(columns: Sequence[Sequence[str]]) -> np.ndarray:
    truths = {cell: _truth(cell) for cell in set().union(*columns)}
    return np.array([[truths[cell] for cell in cells] for cells in columns])


def _truth(cell: str) -> bool | None:
    """A gap marks no class. `numpy.savetxt` writes 1 as 1.000e+00."""
    if is_missing(cell):
        return False
    return (
        {0.0: False, 1.0: True}.get(as_number(cell))
        if is_number(cell)
        else TRUTH.get(cell.casefold())
    )
