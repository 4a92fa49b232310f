"""Reads labelled texts, or a table, and gives each column its role."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.label_text import marks_of_no_class
from keras_mixcal.data import by_column, declared_groups, input_columns, label_columns, words
from keras_mixcal.data.cells import as_number
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import Table
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.images.table import names_images
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.kinds.written import id_column, places_of
from keras_mixcal.data.part_columns import take_parts
from keras_mixcal.data.part_names import PARTS, in_words, part_named, parts_among
from keras_mixcal.data.records import RECORD_ENDINGS, open_records
from keras_mixcal.data.request import Request
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, count_of, listed

_LABEL = (*words.LABEL, *words.LABEL_OF_A_TEXT)
_SURELY_LABEL = ("label", "labels", "target")  # beside these, a `category` is an input
_FEWEST_GROUPS = 5  # one for each fold. With fewer, `group` is a category such as a treatment
_FEW_CLASSES = 20


def holds_written_rows(name: str) -> bool:
    """Whether a name stands for texts or a table: a file, or a folder with one for each part."""
    path = Path(name)
    if path.is_dir():
        return any(not names_images(file) for file in _files_of_parts(path))
    return name.lower().endswith(RECORD_ENDINGS) and not names_images(path)


def read_written(request: Request, in_memory: Table | None = None) -> Dataset:
    """Read the request's file or folder, or else a table that is `in_memory`."""
    files: Mapping[Path, str | None] = {request.path: None}
    if in_memory is None and request.path.is_dir():
        files = _files_of_parts(request.path)
    readings: list[_Reading] = []
    notes = []
    for path, part in files.items():
        table = in_memory or open_records(path, functools.partial(_is_key, request))
        if readings and not any(map(functools.partial(_is_label, request), table.header)):
            notes.append(f"{path.name} has no labels, and is not used.")
            continue
        readings.append(reading := _Reading(table, request, part))
        # The first file settles the roles.
        request = replace(request, form=reading.form, label_column=reading.label_heading)
    first = readings[0]
    sentences = first.sentences
    if len(readings) > 1:
        sentences.append(f"{in_words({r.columns.path.name: r.parts[0] for r in readings})}.")
    rows = functools.reduce(Split.joined, (reading.rows for reading in readings))
    assert rows.names is not None
    if len(set(rows.names)) < len(rows):  # each file may count from 1
        rows = replace(rows, names=np.concatenate([reading.places for reading in readings]))
    class_names, labels = _numbered(list(rows.labels))
    if request.to_train_on and len(class_names) < 2:
        raise InputError(
            f"A classifier needs two classes or more, and {first.columns.path} has only "
            f"{class_names[0]!r} under {first.label_heading!r}."
        )
    if rows.groups is not None and not any(rows.groups):
        rows = replace(rows, groups=None)
    parts = np.concatenate([reading.parts for reading in readings])
    if request.to_train_on and "train" not in parts:
        raise InputError(f"No row of {request.name} is in the training part.")
    train, validation, test = (replace(rows, labels=labels).take(parts == part) for part in PARTS)
    return Dataset(
        as_text(request.path.resolve().name if len(files) > 1 else request.path.stem),
        class_names,
        train,
        validation,
        test,
        notes=[*(note for reading in readings for note in reading.notes), *notes],
        reading=sentences,
        column_names=tuple(first.form.column_names or ()),
    )


class _Reading:
    """The labelled rows of one table. Each role takes its column, and the inputs are what is left.

    Attributes:
        rows: The rows that have a label, which is still its text.
        parts: The part of each of the `rows`.
        places: What each of the `rows` goes by without its id.
    """

    def __init__(self, table: Table, request: Request, part: str | None) -> None:
        """`part` is that of the whole file, if its name tells one."""
        self.columns = columns = Columns(table)
        self.notes: list[str] = []
        self.sentences: list[str] = []
        known = [] if request.form is None else places_of(request.form.column_names or (), table)
        dropped = [] if request.form else places_of(request.drop_columns or (), table, "to drop")
        columns.free = [at for at in columns.free if at not in known + dropped]
        label_at = self._take_label_column(request, table)
        self.label_heading = columns.header[label_at]
        labels = self._labels(label_at)
        groups = self._take_groups(request.group_by)
        parts = self._take_parts() if part is None else [part] * len(labels)
        if request.form is not None:
            inputs, self.form = known, request.form
        else:
            inputs, self.form = input_columns.take_inputs(columns, labels, self.notes)
            self.notes += input_columns.notes_on_texts_in_a_table(columns, inputs)
            if request.group_by == "auto" and not groups:
                ids = [
                    at for at in [*columns.free, *inputs] if words.ID.fullmatch(columns.keys[at])
                ]
                self.notes += filter(None, [declared_groups.offer(columns, ids, labels)])
        of_inputs = f"and {count_of(len(inputs), 'other')} the inputs"
        if self.form.kind is TEXTS:
            of_inputs = f"and {columns.title(inputs[0])} the text"
        self.sentences.insert(0, f"The column {columns.title(label_at)} is the class, {of_inputs}.")

        places = np.array(
            [table.name_of(n, as_text(table.path.name)) for n in columns.lines], object
        )
        id_at = id_column({columns.keys[at]: at for at in columns.free})
        rows = Split(
            input_columns.cells_of(columns, inputs, self.form),
            np.array(labels, object),
            names=places if id_at is None else np.array(columns.text(id_at), object),
            groups=np.array(groups or [""] * len(labels), object),
            input_kind=self.form.kind.name,
            segments=by_column.cells_of(columns, request.by),
        )
        has_label = rows.labels != ""
        self.rows = rows.take(has_label)
        self.parts = np.array(parts)[has_label]
        self.places = places[has_label]
        if self.form.preparation and (faults := self.form.preparation.faults(self.rows.inputs)):
            row = min(faults)
            raise InputError(f"{self.places[row]} cannot be read: {faults[row]}. Correct it.")

    def _take_label_column(self, request: Request, table: Table) -> int:
        columns, stated = self.columns, request.label_column
        if stated is not None:
            candidates = places_of([stated], table, "to take the labels from (`label_column`)")
            if candidates[0] not in columns.free:
                raise InputError(f"The column {stated!r} is an input or is dropped, and no label.")
        elif not (candidates := columns.named(_SURELY_LABEL) or columns.named(_LABEL)):
            # The text is an input, and a model has taken its inputs already.
            spare = [at for at in columns.free if not input_columns.holds_ids(columns, at)]
            candidates = spare
            if request.form is None:
                candidates = [at for at in spare if not input_columns.holds_texts(columns, at)]
            if len(candidates) != 1 or len(spare) != (1 if request.form else 2):
                raise InputError(
                    f"No column of {columns.path} is called `label` or the like. Name the labels' "
                    f"column by `label_column`. It has {listed(map(columns.title, columns.free))}."
                )
        at = label_columns.take_label_column(columns, candidates)
        assert at is not None
        return at

    def _labels(self, at: int) -> list[str]:
        """Return each row's label, or "" where it has none."""
        columns = self.columns
        cells = columns.text(at)
        gaps = marks_of_no_class(cells)
        spellings = {
            cell: "" if cell in gaps else label_columns.as_label(cell) for cell in set(cells)
        }
        labels = [spellings[cell] for cell in cells]
        classes = set(labels) - {""}
        if not classes:
            raise InputError(f"No row of {columns.path} has a label under {columns.title(at)}.")
        are_measurements = any((as_number(label) or 0) % 1 > 0 for label in classes)
        most = _FEW_CLASSES if are_measurements else max(_FEW_CLASSES, 0.9 * len(labels))
        if len(classes) > most and (are_measurements or len(labels) > 10 * _FEW_CLASSES):
            raise InputError(
                f"The column {columns.title(at)} of {columns.path} has {len(classes):,} different "
                f"values in {len(labels):,} rows, so they are no classes. Name the labels' column "
                "by `label_column`, or cut a measurement into ranges."
            )
        self.notes += label_columns.check_labels(columns, labels)
        if unlabelled := labels.count(""):
            self.notes.append(
                f"Left out, because they have no label: {count_of(unlabelled, 'row')} of "
                f"{columns.path.name}, from {columns.place(labels.index('')).lower()}."
            )
        return labels

    def _take_groups(self, group_by: str) -> list[str]:
        columns = self.columns
        if group_by == "folder":
            raise InputError(f"{columns.path} has no folders. Name a column by `group_by`.")
        at = declared_groups.take_stated_column(columns, group_by)
        for named in columns.named(words.GROUP):  # a group's number is no input, even if unused
            if len(set(columns.text(named))) >= _FEWEST_GROUPS:
                columns.free.remove(named)
                if at is None and group_by == "auto":
                    at = named
        if at is None:
            return []
        groups = declared_groups.names_of_cells(columns.text(at))
        self.sentences.append(
            f"Rows that share the column {columns.title(at)} stay together: "
            f"{declared_groups.counted(groups)}."
        )
        return groups

    def _take_parts(self) -> list[str]:
        """A column such as `part` or `set` is an input unless some cell names a part."""
        columns = self.columns
        inputs = [
            at
            for at in columns.named(words.SPLIT)
            if not any(map(part_named, set(columns.text(at))))
        ]
        columns.free = [at for at in columns.free if at not in inputs]
        parts, sentences = take_parts(columns)
        columns.free = sorted(columns.free + inputs)
        self.sentences += sentences
        return parts


def _files_of_parts(folder: Path) -> dict[Path, str]:
    """Return a folder's files such as `train.csv` and `test.csv` with their parts, in order."""
    files: dict[str, Path] = {}
    with contextlib.suppress(OSError):
        tables = [
            name for name in sorted(os.listdir(folder)) if name.lower().endswith(RECORD_ENDINGS)
        ]
        # Beside folders of images, such files only list them.
        if tables and not any(
            entry.is_dir() and entry.name[0] != "." for entry in folder.iterdir()
        ):
            files = {os.path.splitext(name)[0]: folder / name for name in tables}
    parts = parts_among(files)
    if "train" not in parts.values():
        return {}
    return {files[stem]: part for part in PARTS for stem in parts if parts[stem] == part}


def _is_label(request: Request, heading: str) -> bool:
    keys = _LABEL if request.label_column is None else [heading_key(request.label_column)]
    return heading_key(heading) in keys


def _is_key(request: Request, heading: str) -> bool:
    """Whether a cell shows that its row is the header. `Y` is more often a truth value."""
    is_key = _is_label(request, heading) or heading_key(heading) in words.TEXT
    return is_key and heading.casefold() not in words.TRUTH


def _numbered(labels: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes in order, and each row's."""
    spellings: dict[str, str] = {}
    names = {
        label: spellings.setdefault(label_columns.class_key(label), label)
        for label, _ in Counter(labels).most_common()
    }
    classes = sorted(spellings.values())
    if all(as_number(name) is not None for name in classes):
        classes.sort(key=lambda name: as_number(name) or 0)
    ids = {name: number for number, name in enumerate(classes)}
    return tuple(classes), np.array([ids[names[label]] for label in labels], np.int64)
