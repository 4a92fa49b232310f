"""Reads the tables that say something of each class: what decisions cost, and its share."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.decisions.costs import require_classes
from keras_mixcal.data.cells import as_number, is_number, key_of
from keras_mixcal.data.csv_table import read_rows
from keras_mixcal.errors import InputError, some_of, warn

Entry = tuple[int, str, str]  # a line, a class and its number, as they are typed


class _Sheet:
    """A table's rows, any title among them, and the classes that its cells stand for."""

    def __init__(self, path: str | os.PathLike[str], class_names: Sequence[str]) -> None:
        self.path = Path(path)
        self.names = list(class_names)
        self._by_key = {key_of(name): name for name in self.names}
        wanted = f"table of the classes, which are {some_of(self.names, 12)}."
        self.rows = read_rows(self.path, self.is_class, wanted)

    def class_of(self, cell: str) -> str:
        """A cell stands for the class that it spells in any letter case, or else for itself."""
        return cell if cell in self.names else self._by_key.get(key_of(cell), cell)

    def is_class(self, cell: str) -> bool:
        return self.class_of(cell) in self.names

    def count(self, cells: Iterable[str]) -> int:
        """Return how many different classes the cells name."""
        return len({self.class_of(cell) for cell in cells} & set(self.names))

    def places(self, cells: Iterable[str], what: str) -> list[int]:
        """Return where each class stands among cells that name every class once, and no other."""
        classes = list(map(self.class_of, cells))
        require_classes(classes, self.names, str(self.path), what)
        return [classes.index(name) for name in self.names]

    def tell_of_notes(self, header: Sequence[str], columns: Iterable[int]) -> None:
        if titles := [repr(header[at]) if header[at] else f"column {at + 1}" for at in columns]:
            warn(f"Left out of {self.path}, for holding no numbers: {some_of(titles, 12)}.")

    def numbers(self, entries: Sequence[Entry]) -> np.ndarray:
        # Beside other numbers without a point, 1.200 is likelier a thousand than a fraction.
        has_points = all("." in cell for *_, cell in entries)
        marks = r",\d{3}" if has_points else r"(,\d{3}|\.\d\d0)"
        numbers = np.array([as_number(cell) for *_, cell in entries], float)
        for (line, heading, cell), number in zip(entries, numbers, strict=True):
            typed = repr(cell[:50]) if cell else "nothing"
            place = f"Line {line} of {self.path} has {typed} under {heading!r}"
            if re.fullmatch(rf"-?[1-9]\d{{0,2}}{marks}", cell):
                raise InputError(
                    f"{place}, which may be thousands or decimals. Write it such as 1200 or 1.2."
                )
            if not np.isfinite(number):
                raise InputError(f"{place}. Write a number there, such as 0.")
        return numbers


def load_costs(path: str | os.PathLike[str], class_names: Sequence[str]) -> np.ndarray:
    """Read a square CSV table with the classes along both edges, in any order.

    A row is the true class, and a column the decision. The result follows `class_names`. A column
    of notes is left out, with a warning.
    """
    sheet = _Sheet(path, class_names)
    (_, header), *rows = sheet.rows[_header_of_costs(sheet) :]
    cells = {at: [row[at] for _, row in rows] for at in range(len(header))}
    used = [at for at in cells if header[at] or any(cells[at])]
    spare = [at for at in used if not sheet.is_class(header[at]) and sheet.count(cells[at])]
    if not spare and sheet.count(header[used[0] :]) == len(sheet.names) == len(used):
        raise InputError(f"{path} needs the true classes in its first column, under an empty cell.")
    edge = max(spare, key=lambda at: sheet.count(cells[at]), default=used[0])
    others = [at for at in used if at != edge]
    notes = [at for at in others if not (sheet.is_class(header[at]) or _are_numbers(cells[at]))]
    others = [at for at in others if at not in notes]
    columns = sheet.places((header[at] for at in others), "column")
    truths = sheet.places(cells[edge], "row")
    costs = sheet.numbers([(line, header[at], row[at]) for line, row in rows for at in others])
    sheet.tell_of_notes(header, notes)
    return costs.reshape(len(rows), -1)[np.ix_(truths, columns)]


def load_class_shares(path: str | os.PathLike[str], class_names: Sequence[str]) -> np.ndarray:
    """Read each class's share, percentage or count, and return the shares of `class_names`.

    The table has a column of classes beside one of numbers, or a row of classes above one. A
    column of notes is left out, with a warning.
    """
    sheet = _Sheet(path, class_names)
    first = next(at for at, (_, cells) in enumerate(sheet.rows) if sheet.count(cells))
    rows = sheet.rows[first:]
    is_wide = len(rows) == 2 and _is_wide(sheet, rows[0][1], rows[1][1])
    typed = _side_by_side(sheet, rows[0][1], *rows[1]) if is_wide else _one_a_row(sheet, first)
    places = sheet.places((name for _, name, _ in typed), "share")
    shares = sheet.numbers(typed)
    if shares.min() < 0 or not shares.any():
        raise InputError(f"The shares of {path} must not be negative, or all 0.")
    if 0 < sum("%" in share for *_, share in typed) < np.count_nonzero(shares):
        raise InputError(f"Only some shares of {path} have a percent sign. Write them all alike.")
    return shares[places] / shares.sum()


def _header_of_costs(sheet: _Sheet) -> int:
    """The first row with the most classes; or the one above, if it misspells them all."""
    counts = [sheet.count(cells) if sum(map(bool, cells)) > 1 else 0 for _, cells in sheet.rows]
    best = counts.index(max(counts))
    has_costs = counts[best] == 1 and any(map(is_number, sheet.rows[best][1]))
    return best - 1 if best and has_costs else best


def _is_wide(sheet: _Sheet, header: list[str], below: list[str]) -> bool:
    has_shares = any(is_number(cell) and not sheet.is_class(cell) for cell in header)
    return sheet.count(header) == len(sheet.names) or not (has_shares or sheet.count(below))


def _side_by_side(sheet: _Sheet, header: list[str], line: int, cells: list[str]) -> list[Entry]:
    used = [at for at, cell in enumerate(cells) if cell or header[at]]
    notes = [at for at in used if not (sheet.is_class(header[at]) or is_number(cells[at]))]
    sheet.tell_of_notes(header, notes)
    # A number under no heading is the index that pandas writes.
    return [(line, header[at], cells[at]) for at in used if at not in notes and (at or header[at])]


def _one_a_row(sheet: _Sheet, first: int) -> list[Entry]:
    """A row above the `first` known class is a header, unless it may misspell a missing class."""
    edge = next((at for at, cell in enumerate(sheet.rows[first][1]) if sheet.is_class(cell)), 0)
    earliest = max(len(sheet.rows) - len(sheet.names), 0)
    while first > earliest and any(map(is_number, sheet.rows[first - 1][1])):
        first -= 1
    rows = sheet.rows[first:]
    cells = dict(enumerate(zip(*(row for _, row in rows), strict=True)))
    others = [at for at in cells if at != edge and any(cells[at])]
    numbers = [at for at in others if _are_numbers(cells[at])] or others[:1]
    if len(numbers) != 1:
        raise InputError(
            f"Line {rows[0][0]} of {sheet.path} must have a class and one number, its share. "
            "Remove any other column of numbers."
        )
    header = sheet.rows[first - 1][1] if first else [""] * len(cells)
    sheet.tell_of_notes(header, (at for at in others if at not in numbers))
    return [(line, row[edge], row[numbers[0]]) for line, row in rows]


def _are_numbers(cells: Sequence[str]) -> bool:
    """One stray number beside blanks counts: it may be the half of 0,5 after its comma."""
    return 2 * sum(map(is_number, cells)) >= max(sum(map(bool, cells)), 1)
