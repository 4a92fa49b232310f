"""Turns a table's cells into a model's input, by rules that are settled once and stored."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.shift.known_columns import KnownColumn
from keras_mixcal.data import column_rules as rules
from keras_mixcal.data.column_bins import bins_of, known_column
from keras_mixcal.data.column_code import fewest_rows
from keras_mixcal.data.column_rules import COLUMN_TYPES, Category, Column, FreeText
from keras_mixcal.data.column_types import counts_of, decimal_marks, doubt_about, type_of
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.data.words import TRUTH
from keras_mixcal.errors import InputError, capital, some_of

_MOST_VALUES = 5000
_MOST_WORDS, _MOST_WORD_FLAGS = 600, 15_000_000  # over all columns; the latter over all rows too
_NAMED = 40


@dataclass(frozen=True)
class TablePreparation(Preparation):
    """The `Preparation` of a table: the values of its `columns`, one after the other."""

    columns: Sequence[Column]
    known: Sequence[KnownColumn] = ()

    @classmethod
    def of(cls, names: Sequence[str], rows: np.ndarray, learned: np.ndarray) -> Self:
        """Tell the types from all the `rows`, and list what is common among the `learned` ones."""
        columns = column_types(names, rows)
        texts = sum(isinstance(column, FreeText) for column in columns)
        words = min(_MOST_WORDS, _MOST_WORD_FLAGS // len(rows)) // max(texts, 1)
        pairs = zip(columns, learned.T, strict=True)
        return cls([_with_common_values(column, cells, words) for column, cells in pairs])

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Read what `as_json` gave."""
        columns = [COLUMN_TYPES[rule.pop("type")](**rule) for rule in map(dict, record["columns"])]
        return cls(columns, [KnownColumn(**known) for known in record["known"]])

    def as_json(self) -> dict[str, Any]:
        columns = [{"type": column.type, **asdict(column)} for column in self.columns]
        return {"columns": columns, "known": list(map(asdict, self.known))}

    def for_export(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return all that it takes to prepare a row without this package. That needs no file."""
        steps = [
            "Take the cell of each of the `columns`, by its name.",
            "Bring it to Unicode's NFKC and to lower case (casefold), with single spaces between "
            "its words. If it is then one of the `gaps`, it is a gap.",
            "Turn it into values by the one of the `rules` that its column's `type` names.",
            "Join the values in the order of the columns, as float32.",
        ]
        record = {
            "kind": "tables",
            "steps": steps,
            "rules": {name: column.rule for name, column in COLUMN_TYPES.items()},
            "gaps": sorted(rules.GAPS),
            "true": [word for word, is_true in TRUTH.items() if is_true],
            "false": [word for word, is_true in TRUTH.items() if word and not is_true],
            "word": rules.WORD_PATTERN,
            "columns": self.as_json()["columns"],
        }
        return record, {}

    @property
    def roles(self) -> list[str]:
        """What each value of a prepared row is."""
        return [role for column in self.columns for role in column.roles]

    def by_column(self, rows: np.ndarray) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """Yield each column that is used, with its cells among the rows and their values."""
        for column, cells in zip(self.columns, rows.T, strict=True):
            if column.roles:
                yield column, cells, column.read(cells)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the values of some rows, or refuse the first that cannot be read."""
        x = np.hstack([values for _, _, values in self.by_column(rows)])
        if np.isnan(x).any():
            row, fault = min(self.faults(rows).items())
            raise InputError(f"Row {row} cannot be read: {fault}.")
        return x

    def faults(self, rows: np.ndarray) -> dict[int, str]:
        """Say why some of the rows cannot be read, by their places."""
        return {
            row: f"{cells[row][:40]!r} is not like the {column.noun} under {_title(column)}, "
            f"which can be written as {column.example}"
            for column, cells, values in self.by_column(rows)
            for row in np.flatnonzero(np.isnan(values[:, 0])).tolist()
        }

    def known_from(self, rows: np.ndarray, groups: np.ndarray) -> Self:
        """Return the preparation with what `monitor` needs to know of the training rows."""
        return replace(self, known=[known_column(*used, groups) for used in self.by_column(rows)])

    def bins(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's bin in each of the `known` columns."""
        pairs = zip(self.known, self.by_column(rows), strict=True)
        return np.column_stack([bins_of(known, *used) for known, used in pairs])

    def reading(self, rows: np.ndarray) -> list[str]:
        """Say how each column of the rows is read."""
        sentences = []
        for kind in COLUMN_TYPES.values():
            if titles := [_title(column) for column in self.columns if type(column) is kind]:
                sentences.append(f"{capital(kind.noun)}: {some_of(titles, _NAMED)}.")
        pairs = zip(self.columns, rows.T, strict=True)
        doubts = (doubt_about(column, counts_of(cells)) for column, cells in pairs)
        return [*sentences, *filter(None, doubts)]


def column_types(names: Sequence[str], rows: np.ndarray) -> list[Column]:
    """Return the rule of each column, as yet without categories or words."""
    counts = [counts_of(cells) for cells in rows.T]
    # What 1,234 means in one column, the others may show.
    shown = {mark for cells in counts if len(marks := decimal_marks(cells)) == 1 for mark in marks}
    mark = "," if shown == {","} else "."
    return [type_of(name, cells, mark) for name, cells in zip(names, counts, strict=True)]


def _with_common_values(column: Column, cells: np.ndarray, most_words: int) -> Column:
    """Return the column with its categories or words, or as unused if it tells no rows apart."""
    keys = Counter[str]()
    for cell, count in Counter(cells).items():
        keys[Category.value_in(rules.key_of(cell))] += count
    least = fewest_rows(len(cells))
    if len(keys) < 2:
        return Column(column.name)
    if isinstance(column, FreeText):
        words = Counter(word for key in keys for word in set(rules.words_in(key)))
        return replace(column, words=_commonest(words, least)[:most_words])
    if isinstance(column, Category):
        values = _commonest(keys, least)[:_MOST_VALUES]
        return replace(column, values=values) if values else Column(column.name)
    return column


def _commonest(counts: Counter[str], least: int) -> list[str]:
    common = sorted(value for value, count in counts.items() if count >= least)
    return sorted(common, key=counts.__getitem__, reverse=True)


def _title(column: Column) -> str:
    return f"{column.name!r} ({column.remark})" if column.remark else repr(column.name)
