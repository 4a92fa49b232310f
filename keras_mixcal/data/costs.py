"""Reads a table of what each decision costs."""

import contextlib
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.decisions.costs import require_classes
from keras_mixcal.data.csv_table import as_number, read_table
from keras_mixcal.data.predictions.csv_file import content_of
from keras_mixcal.data.predictions.text_labels import key_of
from keras_mixcal.errors import InputError, some_of


def load_costs(path: str | os.PathLike[str], class_names: Sequence[str]) -> np.ndarray:
    """Read a square CSV table with the classes along both edges, in any order.

    A row is the true class, and a column the decision. The result follows `class_names`.
    """
    path, names = Path(path), list(class_names)
    by_key = {key_of(name): name for name in names}

    def class_of(cell: str) -> str:
        return cell if cell in names else by_key.get(key_of(cell), cell)

    wanted = f"header with the classes, which are {some_of(names, 12)}."
    table = read_table(content_of(path), path, lambda cell: class_of(cell) in names, wanted, False)
    rows = list(table.rows)
    used = [at for at, cell in enumerate(table.header) if cell or any(row[at] for _, row in rows)]
    edge, *others = used
    columns, truths = (
        [class_of(table.header[at]) for at in others],
        [class_of(row[edge]) for _, row in rows],
    )
    if sorted(map(class_of, table.header)) == sorted(names):
        raise InputError(f"{path} needs the true classes in its first column, under an empty cell.")
    require_classes(columns, names, str(path), "column")
    require_classes(truths, names, str(path), "row")
    has_points = all("." in row[at] for _, row in rows for at in others)
    costs = np.array(
        [
            [_cost(row[at], line, table.header[at], path, has_points) for at in others]
            for line, row in rows
        ]
    )
    return costs[np.ix_(*([found.index(name) for name in names] for found in (truths, columns)))]


def _cost(cell: str, line: int, heading: str, path: Path, has_points: bool) -> float:
    place = f"Line {line} of {path} has {repr(cell[:50]) if cell else 'nothing'} under {heading!r}"
    # Beside other numbers without a point, 1.200 is likelier a thousand than a fraction.
    marks = r",\d{3}" if has_points else r"(,\d{3}|\.\d\d0)"
    if re.fullmatch(rf"-?[1-9]\d{{0,2}}{marks}", cell):
        raise InputError(
            f"{place}, which may be thousands or decimals. Write it such as 1200 or 1.2."
        )
    with contextlib.suppress(ValueError):
        if math.isfinite(cost := as_number(cell)):
            return cost
    raise InputError(f"{place}. Write a number there, such as 0 for no cost.")
