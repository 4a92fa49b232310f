"""Rows of a table, whose cells are numbers, categories, dates and the like, as people save them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mixcal.data.column_rules import NUMBER, Category
from keras_mixcal.data.groups.vectors import VectorSearch, repeats_are_chance
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.table_preparation import TablePreparation, column_types
from keras_mixcal.data.written_values import key_of


class TableSearch(VectorSearch):
    """The search among vectors, with a number for each cell."""

    def __init__(self, sketches: np.ndarray) -> None:
        super().__init__(as_numbers(sketches) if sketches.dtype == object else sketches)


class Tables(Written):
    """Tables come as files, DataFrames or lists."""

    name = "tables"
    noun = "columns"
    default_encoder = "columns"
    search = TableSearch

    def preparation_from(self, record: Mapping[str, Any]) -> TablePreparation:
        return TablePreparation.from_json(record)

    def repeats_are_chance(self, rows: np.ndarray) -> bool:
        return len(rows) > 1 and repeats_are_chance(as_numbers(rows))

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        return rows


TABLES = Tables()


def as_numbers(rows: np.ndarray) -> np.ndarray:
    """Return a number for each cell, so that a column by which the rows are sorted is in order."""
    numbers = np.zeros(rows.shape, np.float32)
    for at, column in enumerate(column_types([""] * rows.shape[1], rows)):
        if column.roles[:1] == (NUMBER,):
            values, is_gap = TablePreparation([column]).read(rows[:, [at]])[0].T[:2]
            numbers[:, at] = np.where(is_gap, np.median(values[is_gap == 0]), values)
        else:
            keys = {cell: Category.value_in(key_of(cell)) for cell in set(rows[:, at])}
            ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
            numbers[:, at] = [ranks[keys[cell]] for cell in rows[:, at]]
    return numbers
