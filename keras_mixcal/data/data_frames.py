"""Takes a DataFrame, or a list of texts, as data to train on."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.inputs import as_float32_columns
from keras_mixcal.data import records, words
from keras_mixcal.data.cache import cache_folder
from keras_mixcal.data.csv_table import Table
from keras_mixcal.data.dataset import Dataset
from keras_mixcal.data.file_tree import is_image
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.request import Request
from keras_mixcal.data.written_rows import read_written
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.files import written_whole

_NAME = "dataframe"
_STAND_IN = "mixcal vector"


def as_table_of_files(frame: Any) -> Path | None:
    """Return a CSV file with the frame's rows, or None if none of its columns names image files.

    The file lies in the cache, where a run's command and `evaluate` find it again.
    """
    if not hasattr(frame, "iloc"):
        raise InputError("`data` must be a DataFrame of pandas. Convert it, as by `to_pandas()`.")
    if frame.columns.has_duplicates:
        raise InputError("Two columns of the DataFrame have one name. Rename one.")
    of_files = [
        name for name in frame if any(map(_is_image_file, map(str, frame[name].dropna().head(1))))
    ]
    if not any(words.heading_key(str(name)) in words.PATH for name in of_files):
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


def as_dataset(frame: Any, request: Request) -> Dataset:
    """Return a frame's rows as its file would be read. Floats without a gap are vectors."""
    if request.label_column is not None:
        request = replace(request, label_column=str(request.label_column))
    floats = frame.select_dtypes("floating")
    # Such columns may be thousands, as those of embeddings are, and so never become text.
    roles = [request.label_column or "", *(request.drop_columns or ())]
    roles += [*words.LABEL, *words.GROUP, *words.ROW_NAME, request.group_by]
    keys = set(map(words.heading_key, roles))
    names = [name for name in floats if words.heading_key(str(name)) not in keys]
    x = floats[names].to_numpy(np.float64, na_value=np.nan)
    if names and np.isfinite(x).all():
        stand_in = frame.drop(columns=names).assign(**{_STAND_IN: np.arange(len(frame)) + 0.5})
        with contextlib.suppress(InputError):  # it comes again below, with the true headings
            dataset = _read(records.table_of_frame(stand_in), request)
            if dataset.column_names == (_STAND_IN,):
                return _with_vectors(dataset, as_float32_columns(x, "the DataFrame"), names)
    return _read(records.table_of_frame(frame), request)


def as_texts(texts: Any, labels: Any, request: Request) -> Dataset:
    """Return a list of texts with their labels."""
    if not are_texts(texts):
        raise InputError(
            "`data` is a name, a path, a DataFrame or a list of texts. Received: "
            f"{type(texts).__name__}. For arrays, use `MixcalClassifier`, or save them as an .npz."
        )
    if np.ndim(labels) != 1 or len(labels) != len(texts):
        raise InputError(f"Pass `labels`, with one class for each of the {len(texts):,} texts.")
    table = records.table_of_rows(["text", "label"], zip(texts, labels, strict=True), "`data`")
    return _read(table, replace(request, form=TEXTS.form_of(["text"])))


def are_texts(values: Any) -> bool:
    """Whether a list or a column holds texts, and perhaps gaps."""
    if not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1):
        return False
    others = (value for value in values if not isinstance(value, str))
    return not any(map(records.as_cell, others)) and any(isinstance(v, str) for v in values)


def _read(table: Table, request: Request) -> Dataset:
    return replace(read_written(request, table), name=_NAME)


def _with_vectors(dataset: Dataset, x: np.ndarray, names: Sequence[Any]) -> Dataset:
    """Put the vectors in place of the stand-in, whose cells are the numbers of their rows."""
    parts = []
    for part in dataset.parts:
        rows = part.inputs[:, 0].astype(float).astype(int)
        parts.append(replace(part, inputs=x[rows], names=None, input_kind=None))
    of_inputs = f"The inputs are the vectors under {some_of(map(repr, names), 12)}."
    return replace(
        dataset.with_parts(parts),
        reading=[dataset.reading[0].partition(", and ")[0] + ".", of_inputs, *dataset.reading[1:]],
        column_names=tuple(names) if all(isinstance(name, str) for name in names) else None,
    )


def _is_image_file(cell: str) -> bool:
    return is_image(cell) and "://" not in cell


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path))) if path else ""
