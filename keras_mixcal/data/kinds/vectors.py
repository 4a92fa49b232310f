"""Rows of numbers, such as measurements or the features that a network gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mixcal.data.groups.vectors import VectorSearch, repeats_are_chance
from keras_mixcal.data.kinds.base import InputForm, InputKind
from keras_mixcal.errors import InputError, some_of


class Vectors(InputKind):
    """Vectors come as arrays, `.npz` files, or DataFrames of numbers."""

    name = "vectors"
    noun = "features"
    row_axes = 1
    search = VectorSearch

    def repeats_are_chance(self, rows: np.ndarray) -> bool:
        return len(rows) > 1 and repeats_are_chance(rows)

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.float32, copy=False)

    def as_rows(self, inputs: Any, form: InputForm) -> np.ndarray:
        if hasattr(inputs, "to_frame"):  # one row of a DataFrame, whose index has the columns
            inputs = inputs.to_frame().T
        return super().as_rows(in_column_order(inputs, form.column_names), form)


VECTORS = Vectors()


def in_column_order(x: Any, column_names: Sequence[str] | None) -> Any:
    """Return the named columns of a DataFrame as an array, and anything else as it is."""
    columns = list(getattr(x, "columns", ()))
    if not column_names or not any(isinstance(column, str) for column in columns):
        return x
    if missing := [repr(name) for name in column_names if name not in columns]:
        raise InputError(
            f"The table lacks the column {some_of(missing)}, which the model was fitted on. Its "
            f"columns are {some_of(map(repr, columns), 12)}."
        )
    if twice := [repr(name) for name in column_names if columns.count(name) > 1]:
        raise InputError(f"The table has two columns {some_of(twice)}. Keep one.")
    try:
        return np.asarray(x[list(column_names)], np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The table's columns must hold numbers, none missing: {error}") from error
