"""Applies files of labels to texts, tables and arrays. A `Listing` does so for image files."""

import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.kinds.base import InputForm, rows_of_npz
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.label_files import Answer
from keras_mixcal.data.relabelling import Relabelling, Row
from keras_mixcal.errors import InputError

_ROW_OF_ARRAY = re.compile(r"(.*\.npz)\[(\d+)\]", re.IGNORECASE)


def with_labels(data: Dataset, files: Sequence[str] | None) -> Dataset:
    """Return the data with rows corrected and dropped in any part, and added to the first."""
    if not files:
        return data
    old = data.all_rows()
    names = [f"row {at}" for at in range(len(old))] if old.names is None else list(old.names)
    keys: list[Hashable] = list(range(len(old)))
    if is_written := isinstance(data.kind, Written):
        cells = map(tuple, old.inputs.reshape(len(old), -1))
        keys = [
            key_of_cells(*row, old.repeats_are_chance) for row in zip(names, cells, strict=True)
        ]

    def key_of(answer: Answer) -> Hashable:
        if is_written:
            return answer.cells and key_of_cells(answer.path, answer.cells, old.repeats_are_chance)
        of_array = _ROW_OF_ARRAY.fullmatch(answer.file)
        return answer.file if os.path.isfile(of_array[1] if of_array else answer.file) else None

    labels = (data.class_names[k] for k in old.labels)
    edit = Relabelling([Row(*row) for row in zip(names, keys, labels, strict=True)], key_of)
    edit.apply(files, data.column_names or () if is_written else ())

    added = [row.added_by for row in edit.rows if row.added_by]
    present = dict.fromkeys(row.label for row in edit.rows if row.label)
    classes = dict.fromkeys([*(name for name in data.class_names if name in present), *present])
    if len(classes) < 2:
        raise InputError("The files of labels leave one class, and a classifier needs two.")
    ids = {name: number for number, name in enumerate(classes)}
    groups = [*([""] * len(old) if old.groups is None else old.groups), *(a.group for a in added)]
    rows = Split(
        np.concatenate([old.inputs, *_inputs_of(added, data)]),
        np.array([ids[row.label] if row.label else -1 for row in edit.rows], np.int64),
        np.array([row.name for row in edit.rows], object),
        groups=np.array(groups, object) if any(groups) else None,
        input_kind=old.input_kind,
        segments=None if old.segments is None else np.append(old.segments, [""] * len(added)),
        only_trains=np.array([row.only_trains for row in edit.rows]),
    )
    part = np.repeat([0, 1, 2, 0], [*map(len, data.parts), len(added)])
    return replace(
        data.with_parts(rows.take((part == at) & (rows.labels >= 0)) for at in range(3)),
        class_names=tuple(classes),
        reading=[*data.reading, *edit.reading],
        notes=[*data.notes, *edit.notes()],
    )


def key_of_cells(name: str, cells: tuple[str, ...], repeats_are_chance: bool) -> Hashable:
    """Return what a text or a table's row is known by. Two customers may have equal cells."""
    return (name, cells) if repeats_are_chance else cells


def _inputs_of(answers: Sequence[Answer], data: Dataset) -> list[np.ndarray]:
    """Return a batch of one row for each answer."""
    known = data.train.inputs
    form = InputForm(data.kind, known.shape[1:], bit_depth=data.bit_depth, crop=data.crop)
    arrays: dict[str, np.ndarray] = {}
    batches = []
    for answer in answers:
        source: object = answer.file
        if answer.cells is not None:
            batches.append(np.array(answer.cells, object).reshape(1, *form.shape))
            continue
        if of_array := _ROW_OF_ARRAY.fullmatch(answer.file):
            file, row = of_array[1], int(of_array[2])
            if file not in arrays:
                arrays[file] = rows_of_npz(file)
            if row >= len(arrays[file]):
                raise InputError(f"{answer.where} names a row past the last of {file}.")
            source = arrays[file][row : row + 1]
        elif data.value_range != form.value_range:
            raise InputError(f"{answer.where} names a file, but the data is no 8-bit pixels.")
        (batch,) = data.kind.read(source, form)
        if batch.errors:
            raise InputError(f"{answer.where} cannot be read: {batch.errors[0]}. Remove the line.")
        batches.append(batch.inputs.astype(known.dtype))
        if known.dtype == np.uint8 and not np.array_equal(batches[-1], batch.inputs):
            raise InputError(f"{answer.where} has no 8-bit pixels, as the data has.")
    return batches
