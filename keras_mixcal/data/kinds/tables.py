"""Rows of a table, whose cells are numbers, categories, dates and the like, as people save them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mixcal.data.column_rules import NUMBER, Category, Column, Date, key_of
from keras_mixcal.data.groups.vectors import VectorSearch, repeats_are_chance
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.table_preparation import TablePreparation, column_types

_RARELY_OTHER = 0.95  # a column with one value in this share of the rows is in order by chance
_GIANT = 0.1


class TableSearch(VectorSearch):
    """The search among vectors, with a number for each cell."""

    def __init__(self, sketches: np.ndarray) -> None:
        columns = column_types([""] * sketches.shape[1], sketches)
        self._is_date = np.array([isinstance(column, Date) for column in columns])
        super().__init__(_as_numbers(sketches, columns))

    def runs(self, labels: np.ndarray) -> np.ndarray:
        """Find runs as among vectors. In a sorted table, they must also share their class.

        Sorting makes neighbours alike in every column that goes with the key, as new rows are too.
        """
        runs, singles = super().runs(labels), np.arange(len(labels))
        classes = np.unique(labels, return_inverse=True)[1]
        steps = np.diff(self.sketches[np.argsort(classes, kind="stable")], axis=0)
        fewer, more = np.sort([np.sum(steps > 0, axis=0), np.sum(steps < 0, axis=0)], axis=0)
        # A category that comes in long stretches is as good as sorted.
        is_key = (more > 0) & ((fewer <= classes.max() + more / 30) | (more < len(labels) / 30))
        is_key &= np.mean(self.sketches == np.median(self.sketches, axis=0), axis=0) < _RARELY_OTHER
        is_inside, is_change = np.diff(runs) == 0, np.diff(classes) != 0
        if not (is_key.any() and is_inside.any()):
            return runs
        if is_change.sum() == classes.max():  # sorted by class, so only time can show a run
            are_real = self._is_date[is_key].all()
        else:
            by_chance = 1 - np.sum((np.bincount(classes) / len(classes)) ** 2)
            are_real = is_change[is_inside].mean() < by_chance / 2
        return runs if are_real and np.bincount(runs).max() < _GIANT * len(runs) else singles


class Tables(Written):
    """Tables come as files, DataFrames or lists."""

    name = "tables"
    noun = "columns"
    default_encoder = "columns"
    search = TableSearch

    def preparation_from(self, record: Mapping[str, Any]) -> TablePreparation:
        return TablePreparation.from_json(record)

    def repeats_are_chance(self, rows: np.ndarray) -> bool:
        return len(rows) > 1 and repeats_are_chance(TableSearch(rows).sketches)

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        return rows


TABLES = Tables()


def _as_numbers(rows: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return a number for each cell, so that a column by which the rows are sorted is in order."""
    numbers = np.zeros(rows.shape, np.float32)
    for at, column in enumerate(columns):
        if column.roles[:1] == (NUMBER,):
            values, is_gap = np.nan_to_num(column.read(rows[:, at])).T[:2]
            numbers[:, at] = np.where(is_gap, np.median(values[is_gap == 0]), values)
        else:
            keys = {cell: Category.value_in(key_of(cell)) for cell in set(rows[:, at])}
            ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
            numbers[:, at] = [ranks[keys[cell]] for cell in rows[:, at]]
    return numbers
