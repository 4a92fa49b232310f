"""Reads the tables that say something of each class: what decisions cost, and its share."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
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
    class_of = _class_finder(names)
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
            [_number(row[at], line, table.header[at], path, has_points) for at in others]
            for line, row in rows
        ]
    )
    return costs[np.ix_(*([found.index(name) for name in names] for found in (truths, columns)))]


def load_class_shares(path: str | os.PathLike[str], class_names: Sequence[str]) -> np.ndarray:
    """Read each class's share, percentage or count, and return the shares of `class_names`.

    The table has a column of classes beside one of numbers, or a row of classes above one.
    """
    path, names = Path(path), list(class_names)
    class_of = _class_finder(names)
    wanted = f"table of the classes, which are {some_of(names, 12)}."
    # The first row with a class is taken for the header, so that a real one may be there or not.
    table = read_table(
        content_of(path), path, lambda cell: class_of(cell) in names, wanted, False, False
    )
    lines = [(line, [cell for cell in cells if cell]) for line, cells in table.rows]
    pairs: list[tuple[int, Sequence[str]]]
    head = [cell for cell in table.header if cell]
    if len(lines) == 1 and sorted(map(class_of, head)) == sorted(names):
        pairs = [
            (lines[0][0], pair) for pair in itertools.zip_longest(head, lines[0][1], fillvalue="")
        ]
    else:
        pairs = [(table.line, head), *lines]
    for line, cells in pairs:
        if len(cells) != 2:
            raise InputError(f"Line {line} of {path} must have a class and its share, and no more.")
    known = [sum(class_of(cells[at]) in names for _, cells in pairs) for at in (0, 1)]
    if known[0] == 0 < known[1]:
        pairs = [(line, cells[::-1]) for line, cells in pairs]
    found = [class_of(name) for _, (name, _) in pairs]
    require_classes(found, names, str(path), "share")
    has_points = all("." in share for _, (_, share) in pairs)
    shares = np.array(
        [_number(share, line, name, path, has_points) for line, (name, share) in pairs]
    )
    if shares.min() < 0 or not shares.any():
        raise InputError(f"The shares of {path} must not be negative, or all 0.")
    if 0 < sum("%" in share for _, (_, share) in pairs) < np.count_nonzero(shares):
        raise InputError(f"Only some shares of {path} have a percent sign. Write them all alike.")
    return shares[[found.index(name) for name in names]] / shares.sum()


def _class_finder(names: list[str]) -> Callable[[str], str]:
    """A cell stands for the class that it spells in any letter case, or else for itself."""
    by_key = {key_of(name): name for name in names}
    return lambda cell: cell if cell in names else by_key.get(key_of(cell), cell)


def _number(cell: str, line: int, heading: str, path: Path, has_points: bool) -> float:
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
    raise InputError(f"{place}. Write a number there, such as 0.")
