"""Takes a DataFrame as data to train on: as a table of image files, or as labelled vectors."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.inputs import as_float32_columns
from keras_mixcal.calibration.label_text import require_one_class_each
from keras_mixcal.data import declared_groups, words
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.file_tree import is_image
from keras_mixcal.data.images.pixel_cache import cache_folder
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.files import written_whole

_NAME = "dataframe"
# These number the rows. They measure nothing, and give the class away where rows are sorted by it.
_ROW_NUMBER = re.compile(r"id|sample_id|index|unnamed_0(_\d+)?")


def as_table_of_files(frame: Any) -> Path | None:
    """Return a CSV file with the frame's rows, or None if none of its columns names image files.

    The file lies in the cache, where a run's command and `evaluate` find it again.
    """
    if not hasattr(frame, "iloc"):
        raise InputError("`data` must be a DataFrame of pandas. Convert it, as by `to_pandas()`.")
    if frame.columns.has_duplicates:
        raise InputError("Two columns of the DataFrame have one name. Rename one.")
    of_files = [
        name for name in frame if any(map(is_image, map(str, frame[name].dropna().head(1))))
    ]
    if not of_files:
        return None
    table = frame.copy()
    for name in of_files:
        table[name] = table[name].map(_absolute, na_action="ignore")
    content = table.to_csv(index=False).encode()
    path = cache_folder() / "tables" / hashlib.sha256(content).hexdigest()[:16] / f"{_NAME}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path, shared=True) as partial:
            partial.write_bytes(content)
    return path


def as_vectors(frame: Any, label_column: str | None, group_by: str | None) -> Dataset:
    """Return a frame's rows, whose columns are numbers but for the labels and the groups."""
    group_by = group_by or "auto"
    keys = words.LABEL if label_column is None else [words.heading_key(str(label_column))]
    label_columns = [label_column] if label_column in frame else _columns_called(frame, keys)
    if len(label_columns) != 1:
        raise InputError(
            f"Name the DataFrame's column of labels by `label_column`. It has {_titles(frame)}."
        )
    group_columns = _columns_called(frame, declared_groups.group_words(group_by))[:1]
    if not group_columns and group_by not in ("auto", "none"):
        raise InputError(f"The DataFrame has no column {group_by!r}, only {_titles(frame)}.")
    unused_groups = _columns_called(frame, words.GROUP)  # a group's number is no measurement
    row_numbers = [name for name in frame if _ROW_NUMBER.fullmatch(words.heading_key(str(name)))]
    numbers = frame.drop(columns=[*label_columns, *group_columns, *unused_groups, *row_numbers])
    others = numbers.select_dtypes(exclude=["number", "bool"])
    if others.shape[1] or numbers.empty:
        raise InputError(
            "Beside its labels, a DataFrame needs rows with a column of image files, or with only "
            f"columns of numbers. Drop or encode the others: {_titles(others) or 'it has none'}."
        )
    x = numbers.to_numpy(np.float64, na_value=np.nan)
    is_gap = np.column_stack([~np.isfinite(x), frame[label_columns].isna()])
    if is_gap.any():
        row, column = np.argwhere(is_gap)[0]
        name = [*numbers, *label_columns][column]
        raise InputError(f"Row {frame.index[row]} has no value under {name!r}. Fill in or drop it.")

    labels, classes = frame[label_columns[0]].factorize(sort=True)
    class_names = tuple(map(str, classes))
    require_one_class_each(class_names, lambda label: f"The DataFrame has the label {label!r}")
    if len(class_names) < 2:
        raise InputError("A classifier needs two classes or more, and these rows have one class.")
    groups = None
    if group_columns:
        values = frame[group_columns[0]].to_numpy()
        groups = declared_groups.names_of_array(values, len(frame), group_columns[0])
    rows = Split(as_float32_columns(x, "the DataFrame"), labels, groups=groups)
    reading = [
        f"The labels are under {label_columns[0]!r}, and the inputs under {_titles(numbers)}."
    ]
    names = tuple(numbers) if all(isinstance(name, str) for name in numbers) else None
    parts = rows, rows.emptied(), rows.emptied()
    return Dataset(_NAME, class_names, *parts, reading=reading, column_names=names)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path))) if path else ""


def _columns_called(frame: Any, keys: Sequence[str]) -> list[Any]:
    return [name for key in keys for name in frame if words.heading_key(str(name)) == key]


def _titles(frame: Any) -> str:
    return some_of(map(repr, frame), 12)
