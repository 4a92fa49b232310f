"""What texts and tables share: their rows are cells of text, under the names of their columns."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data import declared_groups, records, words
from keras_mixcal.data.csv_table import Table, content_of
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.kinds.base import InputBatch, InputForm, InputKind, is_path
from keras_mixcal.data.preparation import BATCH_ROWS
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, some_of

_SHOWN_LETTERS = 600
_FILES = "a CSV, Parquet or JSON Lines file"


class Written(InputKind):
    """Rows are arrays of `str` objects: `(rows,)` of texts, or `(rows, columns)` of trimmed cells.

    A model takes the numbers that its `Preparation` makes of them.

    Attributes:
        is_one_text: Whether a row is one text, and so has no axis for its columns.
    """

    is_one_text = False

    def form_of(self, column_names: Sequence[str]) -> InputForm:
        """Return what a model of these columns takes."""
        shape = () if self.is_one_text else (len(column_names),)
        return InputForm(self, shape, value_range=None, column_names=column_names)

    def completed(self, form: InputForm, image_size: int | None = None) -> InputForm:
        return replace(self.form_of(_names(form)), preparation=form.preparation)

    def previews(self, rows: Any, column_names: Sequence[str] | None = None) -> np.ndarray:
        texts = rows
        if not self.is_one_text:
            names = column_names or range(1, rows.shape[1] + 1)
            texts = ("; ".join(map("{}: {:.80}".format, names, row)) for row in rows)
        cut = [
            text[:_SHOWN_LETTERS] + "…" if len(text) > _SHOWN_LETTERS else text for text in texts
        ]
        return np.array(cut, object)

    def reading(self, form: InputForm) -> str:
        names = some_of(map(repr, _names(form)), 12)
        if self.is_one_text:
            return f"The texts are read from the column {names}."
        return f"These columns are read, in any order: {names}."

    def blank_rows(self, form: InputForm) -> np.ndarray:
        return np.full((1, *form.shape), "", object)

    def read(self, inputs: Any, form: InputForm, group_by: str = "none") -> Iterator[InputBatch]:
        """A row goes by its id, or else by its file's name with its line or number."""
        if isinstance(inputs, Iterator):
            inputs = list(inputs)
        if not (paths := _paths_among(inputs)):
            yield from self._batches(self._table_of(inputs, form), form, group_by, "inputs")
        for path in self.files_in(paths):
            prefix = f"{as_text(path)}: " if len(paths) > 1 else ""
            table = self._open(Path(path), form)
            yield from self._batches(table, form, group_by, as_text(path), prefix)

    def files_in(self, places: Sequence[str | os.PathLike[str]]) -> list[str]:
        for place in map(Path, places):
            if not place.exists():
                raise InputError(f"There is no file {place}. Name {_FILES} of {self.name}.")
            if not place.is_file() or place.suffix.lower() not in records.RECORD_ENDINGS:
                raise InputError(f"The model takes {self.name}. Name {_FILES}, and not {place}.")
        return [os.fspath(place) for place in places]

    def as_rows(self, inputs: Any, form: InputForm) -> np.ndarray:
        # No row may go missing here, so it is left to the preparation to refuse one.
        batches = self.read_rows(inputs, replace(form, preparation=None), "inputs")
        return np.concatenate([self.blank_rows(form)[:0], *(batch.inputs for batch in batches)])

    def read_rows(
        self, rows: Any, form: InputForm, name: str, groups: np.ndarray | None = None
    ) -> Iterator[InputBatch]:
        return self._batches(self._table_of(rows, form), form, "none", name)

    def _open(self, path: Path, form: InputForm) -> Table:
        keys = set(map(heading_key, _names(form)))
        if self.is_one_text and path.suffix.lower() == ".txt":
            lines = content_of(path).decode().rstrip().split("\n")
            if keys.isdisjoint(map(heading_key, re.split(r"[,;\t|]", lines[0]))):  # no header
                return records.table_of_rows(_names(form), ([line] for line in lines), path)
        return records.open_records(path, lambda heading: heading_key(heading) in keys)

    def _table_of(self, inputs: Any, form: InputForm) -> Table:
        """Values without the names of their columns are taken in the model's order."""
        names = _names(form)
        headings = list(getattr(inputs, "columns", ()))
        if any(isinstance(heading, str) or str(heading) in names for heading in headings):
            return records.table_of_frame(inputs)
        if hasattr(inputs, "to_frame") and not self.is_one_text:  # one row of a DataFrame
            inputs = dict(inputs)
        if isinstance(inputs, Mapping):
            if inputs and all(np.ndim(values) == 1 for values in inputs.values()):
                return records.table_of_rows(inputs, zip(*inputs.values(), strict=True), "`inputs`")
            inputs = [inputs]
        rows = np.atleast_1d(np.asarray(inputs, object))
        if rows.size and all(isinstance(row, Mapping) for row in rows):
            return records.table_of_mappings(list(rows), "`inputs`")
        if rows.ndim == 1 and (self.is_one_text or len(rows) in (0, len(names))):
            rows = rows.reshape(-1, len(names))
        if self.is_one_text:
            wanted = "texts"
            is_usable = all(
                isinstance(text, str) or not records.as_cell(text) for text in rows.flat
            )
        else:
            wanted = f"a DataFrame, or rows of the {len(names)} columns {some_of(map(repr, names))}"
            is_usable = all(np.ndim(value) == 0 for value in rows[:1].flat)
        if not is_usable or rows.shape[1:] != (len(names),):
            raise InputError(
                f"The model takes {wanted}. Received: {type(inputs).__name__} of shape {rows.shape}"
            )
        return records.table_of_rows(names, rows, "`inputs`")

    def _batches(
        self, table: Table, form: InputForm, group_by: str, name: str, id_prefix: str = ""
    ) -> Iterator[InputBatch]:
        places = places_of(_names(form), table)
        keys = {heading_key(h): at for at, h in enumerate(table.header) if at not in places}
        id_at = id_column(keys)
        group_at = next((keys[k] for k in declared_groups.group_words(group_by) if k in keys), None)
        if group_at is None and group_by not in ("auto", "none"):
            (group_at,) = places_of([group_by], table, "to take the groups from")
        while batch := list(itertools.islice(table.rows, BATCH_ROWS)):
            ids = [table.name_of(number, name) for number, _ in batch]
            cells = np.array([row for _, row in batch], object)
            if id_at is not None:
                pairs = zip(cells[:, id_at], ids, strict=True)
                ids = [id_prefix + cell if cell else by_number for cell, by_number in pairs]
            rows = cells[:, places].reshape(len(cells), *form.shape)
            errors = {} if form.preparation is None else form.preparation.faults(rows)
            is_read = np.isin(np.arange(len(rows)), list(errors), invert=True)
            groups = None
            if group_at is not None:
                names = declared_groups.names_of_cells(list(cells[is_read, group_at]))
                groups = np.array(names, object)
            yield InputBatch(ids, rows[is_read], errors, groups)


def places_of(
    names: Sequence[str], table: Table, purpose: str = "that the model was fitted on"
) -> list[int]:
    """Return where each named column is. Letter case and spacing count only to tell two apart."""
    places_by_heading: dict[str, list[int]] = {}
    places_by_key: dict[str, list[int]] = {}
    for at, heading in enumerate(table.header):
        places_by_heading.setdefault(heading, []).append(at)
        if heading not in names:
            places_by_key.setdefault(heading_key(heading), []).append(at)
    places = {n: places_by_heading.get(n) or places_by_key.get(heading_key(n), []) for n in names}
    if missing := [repr(name) for name in names if not places[name]]:
        noun = "column" if len(missing) == 1 else "columns"
        raise InputError(
            f"{table.path} lacks the {noun} {some_of(missing, 12)} {purpose}. Its columns are "
            f"{some_of((repr(heading[:40]) for heading in table.header), 12)}."
        )
    if twice := [repr(name) for name in names if len(places[name]) > 1]:
        raise InputError(f"Two columns of {table.path} are named {some_of(twice)}. Keep one.")
    return [places[name][0] for name in names]


def id_column(spare: Mapping[str, int]) -> int | None:
    """Return which of the spare columns, given by their `heading_key`, names the rows."""
    named = [key for key in words.ROW_NAME if key in spare]
    named += [key for key in spare if words.ID.fullmatch(key)]
    return spare[named[0]] if named else None


def _names(form: InputForm) -> Sequence[str]:
    assert form.column_names is not None
    return form.column_names


def _paths_among(inputs: Any) -> list[Any]:
    """A string is a text unless it names a table's file. Those in an array are always texts."""
    if isinstance(inputs, str) and re.fullmatch(r"\S+", inputs):  # a missing file is no text
        return [os.path.expanduser(inputs)] if _has_ending(inputs) else []
    values = [inputs] if is_path(inputs) else inputs
    if isinstance(values, list | tuple) and all(map(_is_file, values)):
        return list(values)
    return []


def _is_file(value: Any) -> bool:
    if isinstance(value, str):
        return _has_ending(value) and os.path.isfile(value)
    return isinstance(value, os.PathLike)


def _has_ending(text: str) -> bool:
    return text.lower().endswith(records.RECORD_ENDINGS)
