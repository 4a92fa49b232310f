"""Tells which of a table's columns are inputs, and whether they make texts or a table."""

import sys
from collections import Counter

import numpy as np

from keras_mixcal.data import words
from keras_mixcal.data.cells import as_number
from keras_mixcal.data.column_types import is_free_text, is_id
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import Table
from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.errors import InputError, advice, some_of

_FEW_COLUMNS = 10
_FEW_CATEGORIES = 20


def inputs_in(table: Table, labels: list[str]) -> tuple[np.ndarray, InputForm, list[str]]:
    """Return the raw rows of a table that has only inputs and ids, their form, and any notes."""
    columns, notes = Columns(table), list[str]()
    inputs, form = take_inputs(columns, labels, notes)
    return cells_of(columns, inputs, form), form, notes


def cells_of(columns: Columns, inputs: list[int], form: InputForm) -> np.ndarray:
    """Return the raw rows of the `inputs`."""
    cells = np.empty((len(columns.lines), len(inputs)), object)
    for column, at in enumerate(inputs):
        cells[:, column] = list(map(sys.intern, columns.text(at)))  # most cells repeat
    return cells.reshape(len(cells), *form.shape)


def take_inputs(
    columns: Columns, labels: list[str], notes: list[str]
) -> tuple[list[int], InputForm]:
    """Take the free columns but the ids, and add to the `notes` what is left out."""
    texts = [at for at in columns.free if columns.header[at] and holds_texts(columns, at)]
    texts = texts or _lone_phrases(columns)
    ids = [at for at in columns.free if at not in texts and holds_ids(columns, at)]
    inputs = [at for at in columns.free if at not in ids]
    if ids:
        titles = some_of(map(columns.title, ids), 12)
        notes.append(f"Left out, because an id says nothing of a new row: {titles}.")
    if not inputs:
        raise InputError(f"{columns.path} has no column to learn from, beside its labels.")
    texts = [at for at in texts if not _adds_nothing(columns.text(at), labels)] or texts
    others = [at for at in inputs if at not in texts]
    kind: Written = TABLES
    if len(texts) == 1 and all(_adds_nothing(columns.text(at), labels) for at in others):
        kind, inputs = TEXTS, texts
        if others:
            titles = some_of(map(columns.title, others), 12)
            notes.append(f"Left out, as nearly empty, constant or the label again: {titles}.")
    names = [columns.header[at] for at in inputs]
    if twice := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two columns of {columns.path} are named {some_of(twice)}. Keep one.")
    columns.free = [at for at in columns.free if at not in inputs]
    return inputs, kind.form_of(names)


def notes_on_texts_in_a_table(columns: Columns, inputs: list[int]) -> list[str]:
    """Return a note if a few other columns have made a table of what may be meant as texts."""
    if not 1 < len(inputs) <= _FEW_COLUMNS:
        return []
    letters = {
        at: sum(map(len, columns.text(at))) for at in inputs if is_free_text(columns.text(at))
    }
    if not letters:
        return []
    longest = max(letters, key=letters.__getitem__)
    others = [columns.header[at] for at in inputs if at != longest]
    note = (
        f"In a table, only the frequent words of {columns.title(longest)} count. To read it with "
        f"a language model, pass `drop_columns={others!r}`."
    )
    return [advice(note)]


def holds_ids(columns: Columns, at: int) -> bool:
    """Whether a column names its rows. One without a heading, such as an index, counts too."""
    heading = columns.header[at]
    return not heading or is_id(heading, columns.text(at))


def holds_texts(columns: Columns, at: int) -> bool:
    """Whether a column has free text. Under a heading such as `text`, single words count too."""
    cells = columns.text(at)
    if columns.keys[at] in words.TEXT and len(set(cells)) > 1:
        return any(cell and as_number(cell) is None for cell in cells[:1000])
    return is_free_text(cells)


def _lone_phrases(columns: Columns) -> list[int]:
    """Return the only column beside the ids if it has many names, such as those of products."""
    named = [
        at for at in columns.free if columns.keys[at] and not words.ID.fullmatch(columns.keys[at])
    ]
    if len(named) != 1:
        return []
    phrases = {cell for cell in columns.text(named[0]) if any(map(str.isalpha, cell))}
    return named if len(phrases) > max(_FEW_CATEGORIES, len(columns.lines) / 5) else []


def _adds_nothing(cells: list[str], labels: list[str]) -> bool:
    """Whether a column is nearly empty, is constant, or has a value for each class."""
    if sum(map(bool, cells)) < len(cells) / 10:
        return True
    pairs = {pair for pair in zip(cells, labels, strict=True) if pair[1]}
    values, classes = map(set, zip(*pairs, strict=True))
    return len(values) == 1 or len(pairs) == len(values) == len(classes)
