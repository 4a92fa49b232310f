"""Takes a table's labels from one column, or from a column of ones and zeros for each class."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from keras_mixcal.calibration.inputs import first_row
from keras_mixcal.calibration.label_text import is_missing, require_one_class_each
from keras_mixcal.data.cells import as_number, key_of, plain
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.part_names import part_marked_by
from keras_mixcal.data.words import TRUTH
from keras_mixcal.errors import InputError, listed

_PREFIX = re.compile(r"(label|class|category|target|true|y|is)[_ .:=](?=.)", re.IGNORECASE)


def take_label_column(columns: Columns, candidates: Sequence[int]) -> int | None:
    """Take the first of the columns that could hold the labels, unless another disagrees."""
    first = columns.take_first(candidates, unique=True)
    for other in candidates[1:]:
        require_one_truth({columns.title(at): columns.text(at) for at in (candidates[0], other)})
    return first


def require_one_truth(columns: Mapping[str, Sequence[str]]) -> None:
    """Raise if two columns of labels differ in more than spelling, as a name and a number do."""
    first, second = columns.values()
    pairs = {(key_of(one), key_of(other)) for one, other in set(zip(first, second, strict=True))}
    ones, others = map(set, zip(*pairs, strict=True))
    in_step = len(pairs) == len(ones) == len(others)
    agree = in_step and (ones != others or all(one == other for one, other in pairs))
    holds_no_classes = others == {""} or len(others) > max(2 * len(ones), 10)  # such as row numbers
    if not (agree or holds_no_classes):
        raise InputError(
            f"The true labels could be {' or '.join(columns)}, which differ. Name the right one by "
            "`label_column`."
        )


def check_labels(columns: Columns, labels: list[str], proven: Collection[str] = ()) -> list[str]:
    """Refuse what is no class, and return a note on what may be none, unless it is `proven` one."""

    def blame(label: str) -> str:
        line = columns.place(labels.index(label))
        return f"{line} of {columns.path} has the label {label[:50]!r}"

    require_one_class_each(filter(None, labels), blame, proven)
    distinct = set(labels)
    notes = []
    for label in sorted(distinct - {"", *proven}):
        bare = unicodedata.normalize("NFKC", label).rstrip(".\0")
        if bare in distinct and len(bare) > 2 and as_label(bare) != as_label(label):
            raise InputError(f"{blame(label)}, beside {bare!r}. Spell them alike, or rename one.")
        if is_missing(label):
            notes.append(
                f"The label {label!r} is taken for a class. If it marks rows without one, remove "
                "them."
            )
    return notes


def as_label(cell: str) -> str:
    """Return a cell's class. A spreadsheet may save 3 as 3.0, and a space as a no-break one."""
    return plain(" ".join(as_text(cell).split()))


def class_key(label: str) -> str:
    """Return what the spellings of one class share. `Spam` is `spam`, but `A` is not `a`."""
    return label.casefold() if len(label) > 1 else label


def class_columns(columns: Columns, other_roles: Collection[str]) -> list[int]:
    """Return the free columns of truth values, but for `other_roles` and the likes of `is_test`."""
    marking = []
    for at in columns.free:
        heading = columns.header[at]
        if heading and columns.keys[at] not in other_roles and not part_marked_by(heading):
            truths = set(map(_truth, set(columns.text(at))))
            if True in truths and None not in truths:
                marking.append(at)
    return marking


def is_one_hot(columns: Columns, classes: Sequence[int]) -> bool:
    """Whether each row is true in exactly one of some `class_columns`."""
    return bool((_marks([columns.text(at) for at in classes]).sum(axis=0) == 1).all())


def take_one_hot_labels(columns: Columns, classes: Sequence[int]) -> tuple[list[str], str]:
    """Return each row's true heading, without a prefix such as `label_`, and the way in words."""
    names = [columns.header[at] for at in classes]
    if len(set(names)) < len(names):
        raise InputError(f"{columns.path} has two columns for one class. Keep one.")
    marks = _marks([columns.take(at) for at in classes])
    titles = listed(map(repr, names))
    if (row := first_row(marks.sum(axis=0) != 1)) is not None:
        true = " and ".join(repr(names[k]) for k in np.flatnonzero(marks[:, row])[:3])
        raise InputError(
            f"{columns.place(row)} of {columns.path} is true under {true or 'none'} of the columns "
            f"{titles}, but a row has one class. Correct the row, remove the columns that are no "
            "class, or name the labels' column by `label_column`."
        )
    if all(map(_PREFIX.match, names)):
        names = [_PREFIX.sub("", name, count=1) for name in names]
    return [names[k] for k in marks.argmax(axis=0)], f"the one of {titles} that is true"


def _marks(columns: Sequence[Sequence[str]]) -> np.ndarray:
    truths = {cell: _truth(cell) for cell in set().union(*columns)}
    return np.array([[truths[cell] for cell in cells] for cells in columns])


def _truth(cell: str) -> bool | None:
    """A gap marks no class. `numpy.savetxt` writes 1 as 1.000e+00."""
    if is_missing(cell):
        return False
    if (number := as_number(cell)) is not None:
        return {0.0: False, 1.0: True}.get(number)
    return TRUTH.get(cell.casefold())
